//! Writes and follows output through faults, and checks it against the store.

use std::collections::BTreeMap;

use crate::{
    clients::{Clients, SHELL_QUEUE},
    prelude::*,
};

/// Each attempt appends this many records, and its Finalize has one more.
const APPENDED_RECORD_COUNT: usize = 3;

#[derive(Default)]
pub struct OutputHistory {
    /// By task id and attempt.
    acknowledged_counts: BTreeMap<(String, i32), usize>,
    /// What a follower received up to the end of each task, across reconnections.
    followed_records: BTreeMap<String, Vec<OutputRecord>>,
}

/// Sizes vary, so that some records are stored inline and some in chunks.
fn create_texts(attempt: i32) -> Vec<String> {
    let to_text = |index: usize| format!("{attempt}.{index} ").repeat(1 + 200 * index);
    (0..=APPENDED_RECORD_COUNT).map(to_text).collect()
}

/// Repeats the appended records, as a worker does if an append is in flight.
pub fn create_final_chunk(lease: &Lease) -> OutputChunk {
    output_chunk(0, &create_texts(lease.task().attempt))
}

impl Clients {
    pub fn write_output(&self, lease: &Lease) -> Option<()> {
        let attempt = lease.task().attempt;
        for (index, text) in create_texts(attempt)[..APPENDED_RECORD_COUNT]
            .iter()
            .enumerate()
        {
            let request = append_output_request(lease, output_chunk(index as i64, &[text]));
            if let Some(refusal) = &self.call_with_retry(request)?.unwrap().items[0].refusal {
                assert_eq!(refusal.reason, "LEASE_LOST");
                break;
            }
            let counts = &mut self.lock_history().output.acknowledged_counts;
            counts.insert((lease.id().into(), attempt), index + 1);
        }
        Some(())
    }

    /// Follows the newest task that a worker has leased, one at a time.
    pub fn run_output_follower(&self) {
        while self.is_running() {
            let newest_id = {
                let history = self.lock_history();
                let newest_id = history.lease_tokens.keys().next_back().map(|(id, _)| id);
                newest_id
                    .filter(|id| !history.output.followed_records.contains_key(*id))
                    .cloned()
            };
            match newest_id {
                Some(id) => self.follow_output(id),
                None => sleep_ms(5),
            }
        }
    }

    fn follow_output(&self, task_id: String) {
        let mut records = Vec::new();
        let mut cursor = String::new();
        let mut has_ended = false;
        while !has_ended && self.is_running() {
            self.read_stream(follow_output_request(&task_id, &cursor), |message| {
                records.extend(message.records);
                cursor = message.cursor;
                has_ended = message.ended;
            });
        }
        if has_ended {
            let output = &mut self.lock_history().output;
            output.followed_records.insert(task_id, records);
        }
    }
}

pub fn check_output(client: &TestClient, history: &OutputHistory, tasks: &[Task]) {
    assert!(!history.followed_records.is_empty());
    let has_writer = |task: &&Task| ["default", SHELL_QUEUE].contains(&task.spec().queue.as_str());
    for task in tasks.iter().filter(has_writer) {
        let id = &task.id;
        let records = client.list_output(id);
        let has_succeeded = task.status() == Succeeded;
        assert!(
            records.is_sorted_by_key(|record| record.attempt),
            "task {id}"
        );
        if let Some(followed) = history.followed_records.get(id) {
            // The worker of a cancelled task may append after its end.
            assert!(records.starts_with(followed), "the follower of task {id}");
            assert!(
                !has_succeeded || records == *followed,
                "the follower of task {id}"
            );
        }
        for attempt in 1..=task.attempt {
            let attempt_records = records.iter().filter(|record| record.attempt == attempt);
            let texts: Vec<_> = attempt_records.map(|record| record.text.clone()).collect();
            let is_complete = has_succeeded && attempt == task.attempt;
            if task.spec().queue == SHELL_QUEUE {
                let result = client.get_task(id).result;
                assert!(
                    !is_complete || texts.concat() == result,
                    "the stdout of task {id}"
                );
                continue;
            }
            let min_count = if is_complete {
                APPENDED_RECORD_COUNT + 1
            } else {
                let key = (id.clone(), attempt);
                history.acknowledged_counts.get(&key).copied().unwrap_or(0)
            };
            assert!(
                texts.len() >= min_count,
                "attempt {attempt} of task {id} lost output"
            );
            assert!(
                create_texts(attempt).starts_with(&texts),
                "attempt {attempt} of task {id}"
            );
        }
    }
}
