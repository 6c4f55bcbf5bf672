//! The expected output of each task, and readers that resume from their cursors.

use std::collections::{BTreeMap, BTreeSet};

use handlers::output;

use crate::{
    prelude::*,
    service::{Service, root_caller},
    snapshot::Snapshot,
};

/// Small, so that pages end inside chunks.
const PAGE_SIZE: i32 = 2;

/// A chunk of a call that succeeded.
#[derive(Clone)]
pub struct SentChunk {
    pub lease: Lease,
    pub chunk: OutputChunk,
    /// Set for a Finalize or a Pause, which stores its chunk only if it ends the attempt.
    pub is_final: bool,
}

#[derive(Default)]
pub struct OutputModel {
    /// By lease token and writer id.
    record_counts: BTreeMap<(String, String), usize>,
    readers_by_task: BTreeMap<Id, Reader>,
    /// The tasks with a call since the last check.
    unchecked_task_ids: BTreeSet<Id>,
}

#[derive(Default)]
struct Reader {
    cursor: String,
    /// The attempt and the text of each record after `cursor`.
    expected_records: Vec<(i32, String)>,
}

impl OutputModel {
    /// `has_events` is `true` if the call recorded any event.
    pub fn record_chunk(&mut self, sent: &SentChunk, has_events: bool) {
        let SentChunk { lease, chunk, .. } = sent;
        let task_id = lease.id().parse().unwrap();
        self.unchecked_task_ids.insert(task_id);
        if sent.is_final && !has_events {
            return;
        }
        let writer = (lease.token.clone(), chunk.writer_id.clone());
        let record_count = self.record_counts.entry(writer).or_default();
        let duplicate_count = record_count
            .checked_sub(chunk.offset as usize)
            .expect("an append skipped records");
        let reader = self.readers_by_task.entry(task_id).or_default();
        for record in chunk.records.iter().skip(duplicate_count) {
            let attempt = lease.task().attempt;
            reader.expected_records.push((attempt, record.text.clone()));
            *record_count += 1;
        }
    }

    /// Each reader receives exactly the records that were accepted since its last read.
    pub fn check_new_records(&mut self, service: &Service, snapshot: &Snapshot) {
        for task_id in std::mem::take(&mut self.unchecked_task_ids) {
            if !snapshot.tasks.contains_key(&task_id) || snapshot.is_damaged_id(task_id) {
                continue;
            }
            let reader = self.readers_by_task.entry(task_id).or_default();
            let mut actual_records = Vec::new();
            loop {
                let request = ListOutputRequest {
                    page_size: PAGE_SIZE,
                    page_token: reader.cursor.clone(),
                    ..list_output_request(&task_id.to_string())
                };
                let read = service.read(|tx| output::list_output(tx, &root_caller(), &request));
                let page = read.unwrap();
                let records = page.records.into_iter();
                actual_records.extend(records.map(|record| (record.attempt, record.text)));
                reader.cursor = page.cursor;
                if page.next_page_token.is_empty() {
                    break;
                }
            }
            let expected_records = std::mem::take(&mut reader.expected_records);
            assert_eq!(actual_records, expected_records, "the output of {task_id}");
        }
    }
}
