//! Runs the jobs of a batch, and the long polls that they notify, in one transaction.

use std::mem;

use tokio::time::Instant;

use super::{
    BatchError,
    job::{Job, RunStatus},
    pipeline::CommitPipeline,
    queue::build_overloaded_error,
    waiters::WaiterSet,
};
use crate::{
    engine::{
        Engine,
        loader::{self, MAX_LOADS, build_too_many_loads_error},
        topics::SubscriberId,
    },
    handlers::{self, maintenance::record_damaged_rows},
    kv::Key,
    model::access::SYSTEM_ACTOR,
    tx::Transaction,
};

/// Multiples of the transaction's size limit. Long polls get the larger one, so that they can claim
/// what a full batch created.
const REGULAR_LIMIT_MULTIPLIER: usize = 1;
const LONG_POLL_LIMIT_MULTIPLIER: usize = 2;

pub struct BatchExecutor {
    engine: Engine,
    pub tx: Transaction,
    pub waiters: WaiterSet,
    /// The jobs of the current phase that have not completed.
    pending_jobs: Vec<Box<dyn Job>>,
    /// The jobs of the second phase.
    long_poll_jobs: Vec<Box<dyn Job>>,
    /// The jobs whose replies wait for the commit.
    completed_jobs: Vec<Box<dyn Job>>,
    /// How many of `tx.notified_topics()` have been passed to `waiters`.
    dispatched_count: usize,
}

impl BatchExecutor {
    pub fn new(engine: Engine) -> Self {
        Self {
            engine,
            tx: Transaction::new(&handlers::DISPATCH),
            waiters: WaiterSet::default(),
            pending_jobs: Vec::new(),
            long_poll_jobs: Vec::new(),
            completed_jobs: Vec::new(),
            dispatched_count: 0,
        }
    }

    pub fn add_jobs(&mut self, jobs: Vec<Box<dyn Job>>) {
        for job in jobs {
            if job.is_long_poll() {
                self.long_poll_jobs.push(job);
            } else {
                self.pending_jobs.push(job);
            }
        }
    }

    /// Long polls run last, oldest first. A task that is created and claimed in one batch is then
    /// written once instead of twice.
    pub async fn run_jobs(&mut self, pipeline: &mut CommitPipeline) -> Result<(), BatchError> {
        self.dispatched_count = 0;
        self.run_pending_jobs(pipeline, REGULAR_LIMIT_MULTIPLIER)
            .await?;
        self.run_notified_waiters(pipeline).await?;
        self.pending_jobs.append(&mut self.long_poll_jobs);
        self.run_pending_jobs(pipeline, LONG_POLL_LIMIT_MULTIPLIER)
            .await?;
        loop {
            self.run_notified_waiters(pipeline).await?;
            let damaged_rows = self.tx.take_damaged_rows();
            if damaged_rows.is_empty() {
                return Ok(());
            }
            let connection = pipeline.ensure_locked().await?;
            let record_rows = |tx: &mut _| record_damaged_rows(tx, &damaged_rows);
            let result =
                loader::run_to_completion(&mut self.tx, connection, SYSTEM_ACTOR, record_rows);
            if let Err(error) = result.await? {
                tracing::warn!("cannot record damaged rows: {error}");
                return Ok(());
            }
        }
    }

    pub fn take_completed_jobs(&mut self) -> Vec<Box<dyn Job>> {
        mem::take(&mut self.completed_jobs)
    }

    /// Discards the batch's changes and returns its jobs. Returns all waiters too, since any of
    /// them may have run against those changes.
    pub fn abort_batch(&mut self) -> Vec<Box<dyn Job>> {
        self.tx.discard_uncommitted();
        let mut jobs = self.take_completed_jobs();
        jobs.append(&mut self.pending_jobs);
        jobs.append(&mut self.long_poll_jobs);
        jobs.extend(self.waiters.take_all());
        jobs
    }

    /// Runs the pending jobs in rounds. One load serves all the cache misses of a round.
    async fn run_pending_jobs(
        &mut self,
        pipeline: &mut CommitPipeline,
        limit_multiplier: usize,
    ) -> Result<(), BatchError> {
        for _ in 0..MAX_LOADS {
            self.run_round(limit_multiplier);
            if self.pending_jobs.is_empty() {
                return Ok(());
            }
            self.load_missing_rows(pipeline).await?;
        }
        for job in self.pending_jobs.drain(..) {
            job.send_error(build_too_many_loads_error());
        }
        Ok(())
    }

    /// Runs each pending job once. Those that miss the cache stay pending, and those that do not
    /// fit in the batch return to the queue.
    fn run_round(&mut self, limit_multiplier: usize) {
        let mut overflow_jobs = Vec::new();
        for mut job in mem::take(&mut self.pending_jobs) {
            if job.is_long_poll() && job.is_cancelled() {
                continue;
            }
            // The first job always runs. If its own rows filled the batch, it would otherwise be
            // requeued indefinitely.
            let is_first = self.completed_jobs.is_empty() && self.pending_jobs.is_empty();
            if !is_first && self.tx.is_batch_full(limit_multiplier) {
                overflow_jobs.push(job);
                continue;
            }
            match job.run_handler(&mut self.tx) {
                RunStatus::Completed { awaited_topics } => {
                    self.complete_or_wait(job, awaited_topics, None)
                }
                RunStatus::Pending => self.pending_jobs.push(job),
            }
        }
        self.engine.write_queue.requeue(overflow_jobs);
    }

    /// Runs the waiters of each notified topic one at a time, until one of them finds nothing. One
    /// new task therefore costs two handler runs, however many workers wait for it.
    async fn run_notified_waiters(
        &mut self,
        pipeline: &mut CommitPipeline,
    ) -> Result<(), BatchError> {
        loop {
            self.dispatch_notifications();
            if !self.completed_jobs.is_empty() && self.tx.is_batch_full(LONG_POLL_LIMIT_MULTIPLIER)
            {
                return Ok(());
            }
            let Some((topic, id, job)) = self.waiters.pop_notified() else {
                return Ok(());
            };
            if !job.is_cancelled() {
                self.run_waiter(pipeline, &topic, id, job).await?;
            }
        }
    }

    async fn run_waiter(
        &mut self,
        pipeline: &mut CommitPipeline,
        topic: &Key,
        id: SubscriberId,
        mut job: Box<dyn Job>,
    ) -> Result<(), BatchError> {
        for _ in 0..MAX_LOADS {
            if let RunStatus::Completed { awaited_topics } = job.run_handler(&mut self.tx) {
                if awaited_topics.contains(topic) {
                    self.waiters.clear_current_notification();
                }
                self.complete_or_wait(job, awaited_topics, Some(id));
                return Ok(());
            }
            if let Err(error) = self.load_missing_rows(pipeline).await {
                // So that `abort_batch` returns it.
                self.pending_jobs.push(job);
                return Err(error);
            }
        }
        job.send_error(build_too_many_loads_error());
        Ok(())
    }

    fn dispatch_notifications(&mut self) {
        let topics = self.tx.notified_topics();
        self.waiters.notify_topics(&topics[self.dispatched_count..]);
        self.dispatched_count = topics.len();
    }

    /// `waiter_id` is set if `job` has waited before.
    fn complete_or_wait(
        &mut self,
        job: Box<dyn Job>,
        awaited_topics: Vec<Key>,
        waiter_id: Option<SubscriberId>,
    ) {
        match job.options().deadline {
            Some(deadline) if !awaited_topics.is_empty() && Instant::now() < deadline => {
                if self.waiters.is_full() {
                    job.send_error(build_overloaded_error());
                } else {
                    self.waiters
                        .insert(job, awaited_topics, deadline, waiter_id);
                    for (topic, delay) in self.tx.take_delayed_topics() {
                        self.waiters
                            .schedule_notification(topic, Instant::now() + delay);
                    }
                }
            }
            _ => self.completed_jobs.push(job),
        }
    }

    /// A speculative batch stops speculating here, since only the lock holder may read the store.
    async fn load_missing_rows(&mut self, pipeline: &mut CommitPipeline) -> Result<(), BatchError> {
        let connection = pipeline.ensure_locked().await?;
        Ok(loader::load_missing_rows(&mut self.tx, connection).await?)
    }
}
