//! Checks the limits of queues, and the order in which Claim dispatches tasks.

use std::collections::BTreeMap;

use tasklease::internal::model::{ServiceTime, StoreMetadata, event::TaskEvent, task::State};

use crate::{prelude::*, snapshot::Snapshot};

/// The limits of every queue that has any.
pub const MAX_RUNNING: i32 = 4;
pub const RATE_COUNT: i32 = 6;
pub const RATE_PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct QueueModel {
    /// As of the previous commit.
    metadata: StoreMetadata,
    start_times_by_queue: BTreeMap<String, Vec<ServiceTime>>,
}

impl QueueModel {
    /// `snapshot` includes the commit. `claims` holds the new leases of each of its Claim calls.
    pub fn check_commit(
        &mut self,
        metadata: &StoreMetadata,
        snapshot: &Snapshot,
        events: &[TaskEvent],
        claims: &[&[Lease]],
    ) {
        let previous = std::mem::replace(&mut self.metadata, metadata.clone());
        let is_reindexed = previous.reindex_pass.is_none() && metadata.reindex_pass.is_none();
        let undamaged_tasks = || {
            let tasks = snapshot.live_tasks();
            tasks.filter(|task| !task.is_controller() && !snapshot.is_damaged(&task.spec))
        };
        for TaskEvent { spec, entry } in events {
            if entry.event_type != EventType::Started || spec.is_controller() {
                continue;
            }
            let queue = spec.queue();
            let [before, after] = [&previous, metadata].map(|row| row.get_queue_settings(queue));
            if before.rate.is_some() && after.rate.is_some() {
                self.check_rate(queue, metadata.to_service_time(entry.time));
            }
            if is_reindexed && before.max_running > 0 && after.max_running > 0 {
                let is_running = |task: &&Task| task.status == Running && *task.queue == *queue;
                let running_count = undamaged_tasks().filter(is_running).count();
                assert!(
                    running_count <= MAX_RUNNING as usize,
                    "{running_count} tasks run on the queue {queue}"
                );
            }
        }
        if !is_reindexed {
            return;
        }
        for task in undamaged_tasks().filter(|task| task.status != Paused) {
            check_key_fields(task, metadata.get_queue_settings(&task.queue));
        }
        let is_unchanged = |task: &&Task| events.iter().all(|event| event.spec.id != task.id);
        for waiting in undamaged_tasks()
            .filter(|task| task.is_ready())
            .filter(is_unchanged)
        {
            for leases in claims {
                check_dispatch_order(waiting, leases, snapshot);
            }
        }
    }

    fn check_rate(&mut self, queue: &str, now: ServiceTime) {
        let start_times = self.start_times_by_queue.entry(queue.into()).or_default();
        start_times.retain(|&time| time + RATE_PERIOD > now);
        start_times.push(now);
        assert!(
            start_times.len() <= RATE_COUNT as usize,
            "the queue {queue} exceeded its rate: {start_times:?}"
        );
    }
}

fn check_key_fields(task: &Task, settings: QueueSettings) {
    let is_limited = settings.max_running > 0 || settings.max_queued_per_owner > 0;
    assert_eq!(task.is_queue_limited, is_limited, "{task}");
    if task.status == Queued {
        assert_eq!(task.is_fair, !settings.fifo, "{task}");
        assert_eq!(&*task.queued_owner, task.spec.owner(), "{task}");
    }
}

/// `waiting` was ready before and after the Claim that returned `leases`.
fn check_dispatch_order(waiting: &Task, leases: &[Lease], snapshot: &Snapshot) {
    let is_competitor =
        |task: &State| task.queue == waiting.queue && task.sticky_host == waiting.sticky_host;
    let leased = leases
        .iter()
        .filter_map(|lease| snapshot.tasks.get(&lease.id().parse().unwrap()));
    let mut owners = Vec::new();
    for task in leased.filter(|task| is_competitor(task)) {
        let owner = task.spec.owner();
        assert!(
            task.priority >= waiting.priority,
            "{task} overtook {waiting}"
        );
        if task.priority > waiting.priority {
            continue;
        }
        if !waiting.is_fair || owner == waiting.spec.owner() {
            assert!(task.id < waiting.id, "{task} overtook {waiting}");
        } else if owners.contains(&owner) {
            // The tasks of FIFO queues share the turn of the empty owner.
            let has_had_turn = |lease| get_owner(lease) == waiting.spec.owner();
            assert!(
                waiting.spec.owner().is_empty() || leases.iter().any(has_had_turn),
                "{owner:?} had two turns before {waiting}"
            );
        }
        owners.push(owner);
    }
}
