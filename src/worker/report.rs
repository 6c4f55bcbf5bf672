//! Reports results. An attempt keeps its slot and its lease until its result is recorded.

use std::mem;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tracing::warn;

use super::batch::{MAX_BATCH_ITEMS, receive_chunks, split_into_batches};
use super::output::append_chunk;
use super::retry::is_invalid_request;
use super::state::{Slot, WorkerState};
use super::usage::report_usage;
use super::{Ending, MAX_RESULT_BYTES, StopReason};
use crate::client::{Error, Rpc};
use crate::proto::batch_finalize_response::item::Outcome;
use crate::proto::{
    BatchFinalizeRequest, FinalizeRequest, OutputChunk, PauseRequest, TaskStatus, Usage,
};

/// Lets one batch fill while another commits.
const MIN_CONCURRENT_BATCHES: usize = 2;

pub(super) type PendingFinalize = (Slot, FinalizeRequest);

/// A request that ends an attempt.
trait EndingRequest: Rpc {
    /// Starts the task's error if the request is invalid.
    const REJECTION_CAUSE: &str;

    fn take_usage(&mut self) -> Vec<Usage>;
    fn take_output(&mut self) -> Option<OutputChunk>;
    fn get_result(&self) -> &str;
    fn get_claim_delay(reply: &Self::Reply) -> Option<Duration>;
}

impl EndingRequest for FinalizeRequest {
    const REJECTION_CAUSE: &str = "the server rejected the worker's result";

    fn take_usage(&mut self) -> Vec<Usage> {
        mem::take(&mut self.usage)
    }

    fn take_output(&mut self) -> Option<OutputChunk> {
        self.output.take()
    }

    fn get_result(&self) -> &str {
        &self.result
    }

    fn get_claim_delay(_: &Self::Reply) -> Option<Duration> {
        None
    }
}

impl EndingRequest for PauseRequest {
    const REJECTION_CAUSE: &str = "the task could not pause";

    fn take_usage(&mut self) -> Vec<Usage> {
        mem::take(&mut self.usage)
    }

    fn take_output(&mut self) -> Option<OutputChunk> {
        self.output.take()
    }

    fn get_result(&self) -> &str {
        ""
    }

    fn get_claim_delay(reply: &Self::Reply) -> Option<Duration> {
        reply.claim_delay?.try_into().ok()
    }
}

/// Queues `ending` for [`run_finalize_loop`], or reports it directly if it needs no Finalize.
///
/// The rare calls are boxed, because this future is part of every handler's tokio task.
pub(super) async fn report_ending(
    slot: Slot,
    ending: Ending,
    finalize_sender: &UnboundedSender<PendingFinalize>,
) {
    let Slot { job, state, .. } = &slot;
    if let Some(request) = job.take_summary_request() {
        let _ = Box::pin(state.client.call(&request)).await;
    }
    let mut usage = job.get_pending_usage();
    if job.stop_reason() == Some(StopReason::LeaseLost) && ending.status != TaskStatus::Succeeded {
        // The worker interrupted the handler, so the failure is not the task's result.
        Box::pin(report_usage(state, job, &usage)).await;
        job.output().flush().await;
        return;
    }
    let output = job.output().take_final_chunk().await;
    if usage.len() > MAX_BATCH_ITEMS {
        Box::pin(report_usage(state, job, &usage)).await;
        usage.clear();
    }
    if ending.status == TaskStatus::Paused {
        let request = PauseRequest {
            lease_token: job.lease().token.clone(),
            blocker: ending.blocker,
            usage,
            output,
            ..Default::default()
        };
        Box::pin(send_unbatched(slot, request)).await;
    } else {
        let request = FinalizeRequest {
            lease_token: job.lease().token.clone(),
            status: ending.status.into(),
            result: ending.result,
            error: ending.error,
            verdict: ending.verdict.into(),
            no_retry: ending.no_retry,
            interrupted: ending.interrupted,
            usage,
            output,
            ..Default::default()
        };
        let _ = finalize_sender.send((slot, request));
    }
}

/// Sends queued Finalize requests in batches until the channel closes.
pub(super) async fn run_finalize_loop(
    state: &WorkerState,
    receiver: UnboundedReceiver<PendingFinalize>,
) {
    // More concurrent batches than concurrent claims would only make each batch smaller.
    let batch_concurrency = state.get_claim_concurrency().max(MIN_CONCURRENT_BATCHES);
    receive_chunks(receiver)
        .map(|chunk| split_into_batches(chunk, |(_, request)| request.encoded_len()))
        .flat_map(stream::iter)
        .for_each_concurrent(batch_concurrency, |batch| finalize_batch(state, batch))
        .await;
}

async fn finalize_batch(state: &WorkerState, batch: Vec<PendingFinalize>) {
    let (slots, requests): (Vec<Slot>, _) = batch.into_iter().unzip();
    let batch_request = BatchFinalizeRequest { requests };
    let reply = state.client.call(&batch_request).await.unwrap_or_default();

    // An item that was not recorded is resent unbatched, so that it gets its own retries and error.
    let mut retries = Vec::new();
    for (index, (slot, request)) in slots.into_iter().zip(batch_request.requests).enumerate() {
        let outcome = reply
            .items
            .get(index)
            .and_then(|item| item.outcome.as_ref());
        if !matches!(outcome, Some(Outcome::Status(_))) {
            retries.push(send_unbatched(slot, request));
        }
    }
    join_all(retries).await;
}

/// Sends the `request` that ends the attempt in `slot`. If it is invalid, fails the task with the
/// cause instead of letting its lease expire.
async fn send_unbatched<R: EndingRequest>(slot: Slot, mut request: R) {
    let Slot { job, state, .. } = &slot;
    let Err(error) = send_ending(&slot, &mut request).await else {
        return;
    };
    warn!(
        "the result of task {} was not recorded: {error}",
        job.task().id
    );
    if is_invalid_request(&error) {
        let result = request.get_result();
        let failure = FinalizeRequest {
            lease_token: job.lease().token.clone(),
            status: TaskStatus::Failed.into(),
            result: result[..result.floor_char_boundary(MAX_RESULT_BYTES)].to_owned(),
            error: format!("{}: {error}", R::REJECTION_CAUSE),
            // Another attempt would repeat the work and its cost, and be rejected again.
            no_retry: true,
            ..Default::default()
        };
        let _ = state.client.call(&failure).await;
    }
}

/// If the server rejects `request`, sends its usage, its output and the remainder separately,
/// because each may be valid.
async fn send_ending(slot: &Slot, request: &mut impl EndingRequest) -> Result<(), Error> {
    let Slot { job, state, .. } = slot;
    let Err(error) = call_ending(state, request).await else {
        return Ok(());
    };
    let usage = request.take_usage();
    report_usage(state, job, &usage).await;
    let output = request.take_output();
    let had_output = output.is_some();
    if let Some(chunk) = output {
        append_chunk(state, job, chunk).await;
    }
    if !had_output && (usage.is_empty() || !is_invalid_request(&error)) {
        return Err(error);
    }
    call_ending(state, request).await
}

/// Any delay starts before the attempt's slot is free.
async fn call_ending<R: EndingRequest>(state: &WorkerState, request: &R) -> Result<(), Error> {
    if let Some(delay) = R::get_claim_delay(&state.client.call(request).await?) {
        state.delay_claims(delay);
    }
    Ok(())
}
