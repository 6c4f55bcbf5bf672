//! Claims tasks whenever slots are free.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep_until};

use super::Job;
use super::batch::MAX_BATCH_ITEMS;
use super::state::{Slot, WorkerState};
use crate::client::{Error, generate_id, to_proto_duration};
use crate::proto::{ClaimRequest, Lease};

const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(30);

/// Calls `spawn_handler` for each claimed task, until the worker drains or a claim is rejected.
pub(super) async fn claim_until_drained(
    state: &Arc<WorkerState>,
    spawn_handler: impl Fn(Slot),
) -> Result<(), Error> {
    let semaphore = Arc::new(Semaphore::new(state.options.concurrency.max(1) as usize));
    let claim_loops = (0..state.get_claim_concurrency())
        .map(|_| run_claim_loop(state, &semaphore, &spawn_handler));
    try_join_all(claim_loops).await?;
    Ok(())
}

async fn run_claim_loop(
    state: &Arc<WorkerState>,
    semaphore: &Arc<Semaphore>,
    spawn_handler: &impl Fn(Slot),
) -> Result<(), Error> {
    loop {
        let acquisition = state
            .drain_token
            .run_until_cancelled(acquire_permits(semaphore));
        let Some(mut permits) = acquisition.await.flatten() else {
            return Ok(());
        };
        let leases = claim_tasks(state, permits.num_permits()).await?;
        let now = Instant::now();
        for lease in leases {
            let job = Job::new(lease, state.client.inner().clone(), now);
            let slot = state.register_job(job, permits.split(1));
            spawn_handler(slot);
        }
    }
}

/// Waits for one permit, then also takes the available ones, up to [`MAX_BATCH_ITEMS`] in total.
async fn acquire_permits(semaphore: &Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
    let mut permits = Arc::clone(semaphore).acquire_owned().await.ok()?;
    let extra_count = semaphore.available_permits().min(MAX_BATCH_ITEMS - 1);
    let extra_permits = Arc::clone(semaphore)
        .try_acquire_many_owned(extra_count as u32)
        .ok()?;
    permits.merge(extra_permits);
    Some(permits)
}

/// Returns a receiver that changes when claims are next delayed.
async fn wait_for_claim_time(state: &WorkerState) -> watch::Receiver<Instant> {
    let mut receiver = state.next_claim_time.subscribe();
    loop {
        let claim_time = *receiver.borrow_and_update();
        if claim_time <= Instant::now() {
            return receiver;
        }
        sleep_until(claim_time).await;
    }
}

async fn claim_tasks(state: &WorkerState, max_tasks: usize) -> Result<Vec<Lease>, Error> {
    let wait = state
        .drain_token
        .run_until_cancelled(wait_for_claim_time(state));
    let Some(mut claim_time) = wait.await else {
        return Ok(Vec::new());
    };
    let options = &state.options;
    let mut request = ClaimRequest {
        queues: options.queues.clone(),
        worker_id: options.worker_id.clone(),
        host: options.host.clone(),
        max_tasks: max_tasks as i32,
        wait: to_proto_duration(LONG_POLL_TIMEOUT),
        lease_ttl: to_proto_duration(options.lease_ttl),
        request_id: generate_id(),
    };
    tokio::select! {
        biased;
        reply = state.client.call(&request) => return Ok(reply?.leases),
        () = state.drain_token.cancelled() => {}
        _ = claim_time.changed() => {}
    }
    // The cancelled call may already have leased tasks. The same `request_id` returns those leases.
    request.wait = None;
    let client = state.client.with_retry_timeout(Duration::ZERO);
    let reply = client.call(request).await;
    Ok(reply.map_or_default(|reply| reply.leases))
}
