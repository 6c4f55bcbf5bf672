//! The single writer, with group commit.
//!
//! The writer takes the queued jobs up to a size limit, runs their handlers as one batch, commits
//! it, and only then replies. There is no batching timer: jobs accumulate while the previous batch
//! commits, so an idle server commits immediately and a busy one commits large batches.
//!
//! ```text
//! Engine::write -> WriteQueue -> BatchExecutor -> CommitPipeline -> BatchOutcome -> replies
//!                                   |      ^
//!                                   v      |      long polls that found nothing
//!                                  WaiterSet
//! ```
//!
//! A batch can end in three ways:
//!
//! - **Commit.** Its [`BatchOutcome`] is published.
//! - **Write conflict.** It ran speculatively, and another replica committed first. Nothing was
//!   written or sent, so its jobs return to the queue.
//! - **Failure.** The store returned an error, or code outside any handler panicked. The commit may
//!   have been applied, so every job gets `STORE_UNAVAILABLE`, and the writer discards its cache and
//!   probes the store until a commit succeeds.

mod executor;
mod job;
mod outcome;
mod pipeline;
mod queue;
mod waiters;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until};

use self::{executor::BatchExecutor, job::Job, outcome::BatchOutcome, pipeline::CommitPipeline};
pub use self::{
    job::{HandlerJob, WriteOptions},
    queue::{RemoteNotifications, WriteQueue},
};
use super::{Engine, WriterStatus, run_to_completion, store_unavailable_error};
use crate::{
    handlers::admin,
    model::{ApiError, access::SYSTEM_ACTOR, policy::Policy},
    store::{self, WriteConnection},
};

/// How often the store is retried after a failure.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
/// The minimum size of a speculative batch. A smaller one would not amortize its commit.
const MIN_SPECULATION_BYTES: usize = 512;

pub struct Writer {
    engine: Engine,
    executor: BatchExecutor,
    pipeline: CommitPipeline,
    /// The total size of the requests that the last batch took from the queue.
    last_batch_bytes: usize,
    /// The config file's policy, until the first successful commit.
    pending_policy: Option<Arc<Policy>>,
    /// The message of the last failure, until the next successful commit.
    last_failure: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum BatchError {
    #[error("another replica committed during a speculative batch")]
    WriteConflict,
    #[error("the writer panicked")]
    Panic,
    #[error("cannot activate the policy: {0}")]
    PolicyRejected(ApiError),
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl Writer {
    pub fn new(engine: Engine, connection: WriteConnection, policy: Arc<Policy>) -> Self {
        Self {
            executor: BatchExecutor::new(engine.clone()),
            pipeline: CommitPipeline::new(connection),
            engine,
            last_batch_bytes: 0,
            pending_policy: Some(policy),
            last_failure: None,
        }
    }

    /// Commits a batch with no jobs, which on success makes the engine writable.
    pub async fn probe_store(&mut self) {
        self.run_batch(Vec::new()).await;
        self.wait_for_pipeline().await;
    }

    /// Returns once the queue is closed and its last job is committed.
    pub async fn run_until_closed(mut self) {
        loop {
            self.wait_for_pipeline().await;
            let work = self.engine.write_queue.take_work();
            self.update_waiters(&work.notifications);
            if !work.jobs.is_empty() || self.executor.waiters.has_notified_topics() {
                self.run_batch(work.jobs).await;
            } else if self.pipeline.is_committing() {
                continue;
            } else if work.is_closed {
                return self.pipeline.close().await;
            } else {
                self.wait_for_work().await;
            }
        }
    }

    /// Waits until the next batch can begin: when the previous commit completes, or earlier if
    /// enough jobs are queued to run speculatively.
    async fn wait_for_pipeline(&mut self) {
        if !self.pipeline.is_committing() {
            return;
        }
        let can_speculate = self.pipeline.can_speculate();
        let min_bytes = MIN_SPECULATION_BYTES.max(self.last_batch_bytes / 2);
        let result = tokio::select! {
            biased;
            result = self.pipeline.await_commit() => result,
            () = self.engine.write_queue.wait_for_bytes(min_bytes), if can_speculate => return,
        };
        match result {
            Ok(()) => self.handle_success(),
            Err(error) => self.handle_failure(error.into()).await,
        }
    }

    /// Waits for a job, a notification, shutdown, a long poll's deadline or the next probe.
    async fn wait_for_work(&mut self) {
        let must_probe = self.last_failure.is_some();
        let deadline = if must_probe {
            Some(Instant::now() + PROBE_INTERVAL)
        } else {
            self.executor.waiters.get_next_deadline()
        };
        let shutdown = &self.engine.shutdown;
        tokio::select! {
            biased;
            () = self.engine.write_queue.wait_for_change() => return,
            () = shutdown.cancelled(), if !shutdown.is_cancelled() => return,
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
        if must_probe {
            self.probe_store().await;
        }
    }

    /// Applies other replicas' notifications, and replies to the expired long polls.
    fn update_waiters(&mut self, notifications: &RemoteNotifications) {
        let waiters = &mut self.executor.waiters;
        waiters.notify_topics(&notifications.topics);
        if notifications.is_incomplete || self.engine.shutdown.is_cancelled() {
            for job in waiters.take_all() {
                job.send_reply();
            }
        }
        let now = Instant::now();
        while let Some(job) = waiters.pop_expired(now) {
            job.send_reply();
        }
        waiters.notify_due_topics(now);
    }

    /// Runs `jobs` and starts their commit, without waiting for it.
    async fn run_batch(&mut self, jobs: Vec<Box<dyn Job>>) {
        self.last_batch_bytes = jobs.iter().map(|job| job.options().size_bytes).sum();
        self.executor.add_jobs(jobs);
        // Savepoints catch the panics of handlers. Any other panic fails its batch, not the server.
        let mut result = AssertUnwindSafe(self.execute_and_commit())
            .catch_unwind()
            .await
            .unwrap_or(Err(BatchError::Panic));
        if let Err(BatchError::WriteConflict) = result {
            result = self.handle_write_conflict().await;
        }
        if let Err(error) = result {
            self.handle_failure(error).await;
        }
    }

    async fn execute_and_commit(&mut self) -> Result<(), BatchError> {
        let start_time = Instant::now();
        if let Some(policy) = self.pending_policy.clone() {
            self.begin_first_batch(&policy).await?;
        } else {
            self.begin_batch().await?;
        }
        self.executor.run_jobs(&mut self.pipeline).await?;

        // A speculative batch encodes its rows before it waits for the previous commit.
        let tx = &mut self.executor.tx;
        let (write_set, events) = tx.finish_batch();
        tx.evict_unpinned_rows();
        self.pipeline.ensure_locked().await?;

        let outcome = BatchOutcome {
            events,
            telemetry_records: tx.take_telemetry_records(),
            status: WriterStatus::from_transaction(tx),
            has_writes: write_set.is_some(),
            start_time,
            commit_time: tx.now(),
            jobs: self.executor.take_completed_jobs(),
        };
        self.pipeline
            .start_commit(write_set, outcome, self.engine.clone());
        Ok(())
    }

    async fn begin_batch(&mut self) -> store::Result<()> {
        let start = self.pipeline.begin().await?;
        let tx = &mut self.executor.tx;
        tx.begin_batch(start.metadata, start.now);
        let was_unavailable = self.pending_policy.is_some() || self.last_failure.is_some();
        if was_unavailable {
            tx.record_downtime();
        } else {
            tx.detect_downtime();
        }
        Ok(())
    }

    /// Begins a batch that first activates the config file's `policy`.
    async fn begin_first_batch(&mut self, policy: &Arc<Policy>) -> Result<(), BatchError> {
        let has_other_replicas = self.engine.store.has_listening_replicas().await?;
        self.begin_batch().await?;
        let tx = &mut self.executor.tx;
        let connection = self.pipeline.ensure_locked().await?;
        let activate_policy =
            |tx: &mut _| admin::activate_startup_policy(tx, policy, has_other_replicas);
        let mut result = run_to_completion(tx, connection, SYSTEM_ACTOR, activate_policy).await?;
        if result.is_err() && tx.discard_corrupt_policy_generation() {
            result = run_to_completion(tx, connection, SYSTEM_ACTOR, activate_policy).await?;
        }
        result.map_err(BatchError::PolicyRejected)?;
        if tx.policy() != policy {
            tracing::warn!(
                "other replicas have superseded this config file, so the stored config stays \
                 active; run `tasklease reload` to activate the file"
            );
        }
        Ok(())
    }

    fn handle_success(&mut self) {
        self.pending_policy = None;
        if self.last_failure.take().is_some() {
            tracing::info!("the store can be written again");
        }
    }

    async fn handle_write_conflict(&mut self) -> Result<(), BatchError> {
        let jobs = self.executor.abort_batch();
        self.engine.write_queue.requeue(jobs);
        Ok(self.pipeline.rollback().await?)
    }

    async fn handle_failure(&mut self, error: BatchError) {
        let message = error.to_string();
        if self.last_failure.as_ref() != Some(&message) {
            tracing::error!("the store cannot be written: {message}");
        }
        self.last_failure = Some(message);
        self.engine
            .status
            .send_modify(|status| status.is_writable = false);
        let queued_jobs = self.engine.write_queue.take_work().jobs;
        for job in self.executor.abort_batch().into_iter().chain(queued_jobs) {
            job.send_error(store_unavailable_error());
        }
        self.pipeline.reset().await;
    }
}
