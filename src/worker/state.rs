//! The state that a worker's loops share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, OwnedSemaphorePermit, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::batch::MAX_BATCH_ITEMS;
use super::retry::RetryingClient;
use super::{Job, Options, StopReason};
use crate::client::Client;

const MAX_CONCURRENT_CLAIMS: usize = 4;

pub(super) struct WorkerState {
    pub(super) client: RetryingClient,
    pub(super) options: Options,
    /// Every attempt from its claim until its result is recorded, by slot id.
    pub(super) jobs: Mutex<FxHashMap<u64, Job>>,
    next_slot_id: AtomicU64,
    /// Wakes the renewal loop before its next tick.
    pub(super) renewal_trigger: Notify,
    /// Nothing is claimed before this time.
    pub(super) next_claim_time: watch::Sender<Instant>,
    pub(super) drain_token: CancellationToken,
    pub(super) abort_token: CancellationToken,
}

/// One unit of [`Options::concurrency`]. Dropping it stops the job's renewals and allows a claim.
pub(super) struct Slot {
    pub(super) job: Job,
    pub(super) state: Arc<WorkerState>,
    id: u64,
    _permit: Option<OwnedSemaphorePermit>,
}

impl WorkerState {
    pub(super) fn new(client: &Client, options: Options) -> Self {
        Self {
            client: RetryingClient::new(client),
            options,
            jobs: Mutex::default(),
            next_slot_id: AtomicU64::default(),
            renewal_trigger: Notify::new(),
            next_claim_time: watch::Sender::new(Instant::now()),
            drain_token: CancellationToken::new(),
            abort_token: CancellationToken::new(),
        }
    }

    /// Returns how many Claim calls run concurrently. A single call could fill at most
    /// [`MAX_BATCH_ITEMS`] slots per commit.
    pub(super) fn get_claim_concurrency(&self) -> usize {
        (self.options.concurrency as usize)
            .div_ceil(MAX_BATCH_ITEMS)
            .clamp(1, MAX_CONCURRENT_CLAIMS)
    }

    pub(super) fn delay_claims(&self, delay: Duration) {
        let end_time = Instant::now() + delay;
        self.next_claim_time
            .send_modify(|time| *time = end_time.max(*time));
        warn!("the model's provider is unavailable; claiming nothing for {delay:.0?}");
    }

    pub(super) fn list_jobs(&self) -> Vec<Job> {
        self.jobs.lock().values().cloned().collect()
    }

    /// Adds `job` to [`Self::jobs`] until the returned slot is dropped.
    pub(super) fn register_job(
        self: &Arc<Self>,
        job: Job,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Slot {
        let id = self.next_slot_id.fetch_add(1, Relaxed);
        self.jobs.lock().insert(id, job.clone());
        // Checked after the insert, so that a concurrent abort cannot miss the job.
        if self.abort_token.is_cancelled() {
            job.request_stop(StopReason::Shutdown);
        }
        Slot {
            job,
            state: Arc::clone(self),
            id,
            _permit: permit,
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.state.jobs.lock().remove(&self.id);
    }
}
