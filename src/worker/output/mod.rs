//! Buffers the output that handlers write, and appends that of many attempts in one call.

mod buffer;
mod record;

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;
use tracing::warn;

pub(super) use buffer::OutputBuffer;

use super::Job;
use super::batch::{receive_chunks, split_into_batches};
use super::retry::is_retryable;
use super::state::WorkerState;
use crate::client::Error;
use crate::proto::{AppendOutputRequest, OutputChunk, OutputRecord, append_output_request::Item};

/// Lets one batch fill while another commits.
const CONCURRENT_BATCHES: usize = 2;
const REFUSAL_RETRY_DELAY: Duration = Duration::from_millis(250);

impl Job {
    /// Appends `record` to the task's output, split into several if its text exceeds 64 KiB.
    ///
    /// Returns immediately unless 4 MiB are waiting for the server, as in an outage. Records are
    /// sent in the background, and the last ones with the result.
    pub async fn write_output(&self, record: OutputRecord) {
        self.output().wait_for_capacity().await;
        self.push_output(record);
    }

    /// Like [`Self::write_output`], for a caller that waits for capacity itself.
    pub(super) fn push_output(&self, record: OutputRecord) {
        self.output().push_records(self, record.split_to_limits());
    }
}

/// Sends the buffered output of each job from `receiver`.
pub(super) async fn run_output_loop(state: &WorkerState, receiver: UnboundedReceiver<Job>) -> ! {
    receive_chunks(receiver)
        .map(|jobs| {
            let sized_jobs = jobs.into_iter().map(|job| {
                let max_bytes = job.output().get_next_chunk_bytes();
                (job, max_bytes)
            });
            split_into_batches(sized_jobs.collect(), |&(_, max_bytes)| max_bytes)
        })
        .flat_map(stream::iter)
        .for_each_concurrent(CONCURRENT_BATCHES, |batch| append_batch(state, batch))
        .await;
    std::future::pending().await
}

/// Appends a `chunk` that is no longer in the buffer of `job`.
pub(super) async fn append_chunk(state: &WorkerState, job: &Job, chunk: OutputChunk) {
    let errors = append_items(state, vec![build_item(job, chunk)]).await;
    for error in errors.iter().flatten() {
        warn_of_lost_output(job, error);
    }
}

/// Sends up to the given number of bytes for each job.
async fn append_batch(state: &WorkerState, batch: Vec<(Job, usize)>) {
    let mut items = Vec::new();
    let mut record_counts = Vec::new();
    for (job, max_bytes) in batch {
        if let Some(chunk) = job.output().peek_chunk(max_bytes) {
            let record_count = chunk.records.len();
            items.push(build_item(&job, chunk));
            record_counts.push((job, record_count));
        }
    }
    if items.is_empty() {
        return;
    }
    let errors = append_items(state, items).await;
    if errors.iter().flatten().any(is_retryable) {
        sleep(REFUSAL_RETRY_DELAY).await;
    }
    for ((job, record_count), error) in record_counts.into_iter().zip(errors) {
        match error {
            None => job.output().acknowledge_records(&job, record_count),
            Some(error) if is_retryable(&error) => job.output().acknowledge_records(&job, 0),
            Some(error) => {
                let was_open = job.output().close();
                if was_open {
                    warn_of_lost_output(&job, &error);
                }
            }
        }
    }
}

/// Returns the error of each item, or `None` if it is stored.
async fn append_items(state: &WorkerState, items: Vec<Item>) -> Vec<Option<Error>> {
    let request = AppendOutputRequest { items };
    match state.client.call(&request).await {
        Ok(reply) => {
            let refusals = reply.items.into_iter().map(|item| item.refusal);
            refusals.map(|refusal| refusal.map(Error::from)).collect()
        }
        Err(error) => vec![Some(error); request.items.len()],
    }
}

fn build_item(job: &Job, chunk: OutputChunk) -> Item {
    Item {
        lease_token: job.lease().token.clone(),
        chunk: Some(chunk),
    }
}

fn warn_of_lost_output(job: &Job, error: &Error) {
    warn!(
        "the remaining output of task {} is not recorded: {error}",
        job.task().id
    );
}
