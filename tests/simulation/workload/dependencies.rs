//! The calls that create tasks with dependencies, and BatchRetry.

use handlers::task;

use super::Workload;
use crate::{
    call::{Call, Reply},
    prelude::*,
    snapshot::Snapshot,
};

/// Exceeds the depth of one handler's cascade, so that the sweeper continues it.
const LONG_CHAIN_LENGTH: usize = 19;

impl Workload {
    pub(super) fn create_dependent(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let mut spec = self.generate_spec(snapshot);
        for _ in 0..self.rng.usize(1..=3) {
            let id = self.choose_task_id(snapshot, |task| !task.is_unsuccessful())?;
            spec.depends_on.push(id);
        }
        Some(Call::new(&self.root, task::create_queued, create_request(spec)).idempotent())
    }

    /// Each item depends on the previous one, and sometimes on another earlier one.
    pub(super) fn create_graph(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let task_count = if self.one_in(12) {
            LONG_CHAIN_LENGTH
        } else {
            3
        };
        let mut tasks = vec![self.generate_spec(snapshot)];
        for index in 1..task_count {
            let other_index = self.generate_optional(4, |workload| workload.rng.usize(..index));
            let indexes = other_index.into_iter().chain([index - 1]);
            tasks.push(TaskSpec {
                depends_on: indexes.map(|index| format!("#{index}")).collect(),
                parent_id: tasks[0].parent_id.clone(),
                ..spec_with_run_id(&self.generate_name())
            });
        }
        let request = BatchCreateQueuedRequest { tasks };
        Some(Call::new(&self.root, task::batch_create_queued, request).idempotent())
    }

    pub(super) fn retry_batch(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let task_ids = Vec::from_iter(snapshot.tasks.keys().rev().copied());
        let request = BatchRetryRequest {
            filter: Some(TaskFilter {
                statuses: vec![self.choose(&[Failed, Cancelled, Lost]).into()],
                ..default()
            }),
            dry_run: false,
        };
        Some(Call::from_closure("batch retry", move |tx| {
            task::retry_batch(tx, &request, &task_ids).map(|_| Reply::Other)
        }))
    }
}
