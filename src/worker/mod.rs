//! The worker loop: claims tasks, runs a handler on each, renews their leases and reports results.
//!
//! Claims, renewals, output and results are batched, and all are retried across server restarts.
//!
//! ```no_run
//! use tasklease::client::Client;
//! use tasklease::worker::{Ending, Job, Options, Worker};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let worker = Worker::new(Client::new("127.0.0.1:7420", "TOKEN")?, Options::default());
//! worker.run(|job: Job| async move { Ending::success(job.input().to_uppercase()) }).await?;
//! # Ok(())
//! # }
//! ```

mod batch;
mod claim;
#[cfg(feature = "server")]
pub(crate) mod command;
mod ending;
mod job;
mod journal;
mod output;
mod renew;
mod report;
mod retry;
mod state;
mod usage;
mod watch;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc;

pub use ending::Ending;
pub use job::{Job, StopReason};

use crate::client::{Client, Error};
use state::{Slot, WorkerState};

/// The server's limit on a result.
const MAX_RESULT_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Options {
    pub queues: Vec<String>,
    /// The maximum number of attempts in progress, counted from the claim to the recorded result.
    pub concurrency: u32,
    pub lease_ttl: Duration,
    /// Shown on the tasks that this worker has leased.
    pub worker_id: String,
    /// A sticky goal is dispatched only to workers with the same `host`.
    pub host: String,
}

impl Default for Options {
    fn default() -> Self {
        let host = nix::unistd::gethostname()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        Self {
            queues: vec!["default".to_owned()],
            concurrency: 1,
            lease_ttl: Duration::from_secs(30),
            worker_id: format!("{host}:{}", std::process::id()),
            host,
        }
    }
}

/// A handle to a worker. A clone can drain or abort the worker while another clone runs it.
#[derive(Clone)]
pub struct Worker {
    state: Arc<WorkerState>,
}

impl Worker {
    pub fn new(client: Client, options: Options) -> Self {
        Self {
            state: Arc::new(WorkerState::new(&client, options)),
        }
    }

    /// Runs `handler` on each claimed task, in a separate tokio task. A panic in the handler's
    /// future fails that task.
    ///
    /// Returns once every result is recorded, after [`Self::drain`] or after the server rejects a
    /// claim.
    pub async fn run<F>(&self, handler: impl Fn(Job) -> F) -> Result<(), Error>
    where
        F: Future<Output = Ending> + Send + 'static,
    {
        let (finalize_sender, finalize_receiver) = mpsc::unbounded_channel();
        let (output_sender, output_receiver) = mpsc::unbounded_channel();
        let spawn_handler = move |slot: Slot| {
            slot.job.output().open(output_sender.clone());
            let handler_future = AssertUnwindSafe(handler(slot.job.clone())).catch_unwind();
            let finalize_sender = finalize_sender.clone();
            tokio::spawn(async move {
                let ending = handler_future
                    .await
                    .unwrap_or_else(|_| Ending::failure("the worker's handler panicked"));
                report::report_ending(slot, ending, &finalize_sender).await;
            });
        };
        // The channel closes once claiming has stopped and every handler has returned.
        let claim_and_finalize = async {
            let (claim_result, ()) = tokio::join!(
                claim::claim_until_drained(&self.state, spawn_handler),
                report::run_finalize_loop(&self.state, finalize_receiver)
            );
            claim_result
        };
        tokio::select! {
            result = claim_and_finalize => result,
            never = renew::run_renewal_loop(&self.state) => match never {},
            never = usage::run_usage_loop(&self.state) => match never {},
            never = output::run_output_loop(&self.state, output_receiver) => match never {},
            never = watch::watch_stop_events(&self.state) => match never {},
        }
    }

    /// Stops claiming. Running handlers continue.
    pub fn drain(&self) {
        self.state.drain_token.cancel();
    }

    /// Stops claiming, and signals [`StopReason::Shutdown`] to running handlers.
    pub fn abort(&self) {
        self.drain();
        self.state.abort_token.cancel();
        for job in self.state.jobs.lock().values() {
            job.request_stop(StopReason::Shutdown);
        }
    }

    /// Returns the number of attempts that are running or whose result is not yet recorded.
    pub fn get_attempt_count(&self) -> usize {
        self.state.jobs.lock().len()
    }
}
