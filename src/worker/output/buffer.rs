//! The records of one attempt that the server has not acknowledged.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep_until};

use crate::proto::{OutputChunk, OutputRecord};
use crate::worker::Job;

/// Writers wait while the buffer is larger.
const MAX_BUFFERED_BYTES: usize = 4 << 20;
/// Below the server's limit on one chunk, and above the size of any record.
const MAX_CHUNK_BYTES: usize = 512 << 10;
/// Counted for each record beyond its encoded size. It bounds the memory of tiny records, and their
/// number in one request.
const RECORD_OVERHEAD_BYTES: usize = 128;
/// A shorter attempt needs no AppendOutput, because its result carries its output.
const FIRST_APPEND_DELAY: Duration = Duration::from_millis(50);
/// A lease has one worker, so the id need not be unique.
const WRITER_ID: &str = "worker";

#[derive(Default)]
pub(in crate::worker) struct OutputBuffer {
    state: Mutex<BufferState>,
    /// Notified when `size_bytes` decreases.
    drained: Notify,
}

#[derive(Default)]
struct BufferState {
    records: VecDeque<OutputRecord>,
    /// The number of acknowledged records, which precede `records`.
    offset: i64,
    size_bytes: usize,
    /// `None` if the buffer is not open, in which case it discards records.
    queue: Option<AppendQueue>,
    /// Set from when the job is queued until its append has been answered.
    is_queued: bool,
}

struct AppendQueue {
    sender: UnboundedSender<Job>,
    first_append_time: Instant,
}

impl OutputBuffer {
    /// From now on, the job is sent to `sender` whenever it has records to append.
    pub(in crate::worker) fn open(&self, sender: UnboundedSender<Job>) {
        self.state.lock().queue = Some(AppendQueue {
            sender,
            first_append_time: Instant::now() + FIRST_APPEND_DELAY,
        });
    }

    pub(in crate::worker) async fn wait_for_capacity(&self) {
        self.wait_until_within(MAX_BUFFERED_BYTES).await;
    }

    /// Waits until the server has acknowledged or rejected every record, and closes the buffer.
    pub(in crate::worker) async fn flush(&self) {
        self.wait_until_within(0).await;
        self.close();
    }

    /// Waits until the records fit in one chunk, closes the buffer and returns them. They may
    /// overlap an append in flight, which the server deduplicates.
    pub(in crate::worker) async fn take_final_chunk(&self) -> Option<OutputChunk> {
        self.wait_until_within(MAX_CHUNK_BYTES).await;
        let chunk = self.peek_chunk(MAX_CHUNK_BYTES);
        self.close();
        chunk
    }

    /// `job` must be the owner of this buffer.
    pub(super) fn push_records(&self, job: &Job, records: Vec<OutputRecord>) {
        let mut state = self.state.lock();
        if state.queue.is_none() {
            return;
        }
        state.size_bytes += records.iter().map(get_size_bytes).sum::<usize>();
        state.records.extend(records);
        state.enqueue_job(job);
    }

    pub(super) fn get_next_chunk_bytes(&self) -> usize {
        self.state.lock().size_bytes.min(MAX_CHUNK_BYTES)
    }

    /// Copies the oldest records that fit in `max_bytes`. Returns `None` if there are none.
    pub(super) fn peek_chunk(&self, max_bytes: usize) -> Option<OutputChunk> {
        let state = self.state.lock();
        let mut size_bytes = 0;
        let records = state.records.iter().take_while(|record| {
            size_bytes += get_size_bytes(record);
            size_bytes <= max_bytes
        });
        let records: Vec<_> = records.cloned().collect();
        (!records.is_empty()).then(|| OutputChunk {
            writer_id: WRITER_ID.to_owned(),
            offset: state.offset,
            records,
        })
    }

    /// Completes an append: removes the oldest `record_count` records, and requeues `job` if
    /// others remain.
    pub(super) fn acknowledge_records(&self, job: &Job, record_count: usize) {
        let mut state = self.state.lock();
        let end_offset = state.offset + record_count as i64;
        while state.offset < end_offset
            && let Some(record) = state.records.pop_front()
        {
            state.offset += 1;
            state.size_bytes -= get_size_bytes(&record);
        }
        state.is_queued = false;
        state.enqueue_job(job);
        self.drained.notify_waiters();
    }

    /// Discards the buffered and all later records. Returns `false` if the buffer was not open.
    pub(in crate::worker) fn close(&self) -> bool {
        let previous_state = std::mem::take(&mut *self.state.lock());
        self.drained.notify_waiters();
        previous_state.queue.is_some()
    }

    async fn wait_until_within(&self, max_bytes: usize) {
        loop {
            let drained = self.drained.notified();
            if self.state.lock().size_bytes <= max_bytes {
                return;
            }
            drained.await;
        }
    }
}

impl BufferState {
    fn enqueue_job(&mut self, job: &Job) {
        let Some(queue) = &self.queue else {
            return;
        };
        if self.is_queued || self.records.is_empty() {
            return;
        }
        self.is_queued = true;
        let append_time = queue.first_append_time;
        if append_time <= Instant::now() {
            let _ = queue.sender.send(job.clone());
            return;
        }
        let sender = queue.sender.clone();
        let job = job.clone();
        tokio::spawn(async move {
            sleep_until(append_time).await;
            let _ = sender.send(job);
        });
    }
}

fn get_size_bytes(record: &OutputRecord) -> usize {
    record.encoded_len() + RECORD_OVERHEAD_BYTES
}
