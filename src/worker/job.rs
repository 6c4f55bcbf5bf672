//! A handler's view of its attempt: the lease, the stop signal, and buffered progress and usage.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::Instant;

use super::output::OutputBuffer;
use crate::client::{self, Client, generate_id, to_task_ref};
use crate::proto::{DependencyResult, GetRequest, Lease, ProgressRequest, Task, Usage};

/// A stop event can arrive before the lease that it applies to. An early renewal detects the stop.
const FIRST_RENEWAL_DELAY: Duration = Duration::from_millis(500);
/// A lease then survives two consecutive missed renewals.
const RENEWALS_PER_TTL: u32 = 3;
const MAX_SUMMARY_BYTES: usize = 2048;

/// One attempt of one task. Its lease is renewed for as long as the handler runs.
#[derive(Clone)]
pub struct Job(Arc<JobState>);

struct JobState {
    lease: Lease,
    client: Client,
    stop_reason: SetOnce<StopReason>,
    pending: Mutex<PendingUpdates>,
    output: OutputBuffer,
}

struct PendingUpdates {
    next_renewal_time: Instant,
    summary: Option<String>,
    /// Records stay here until the server has acknowledged them.
    usage: Vec<Usage>,
}

/// Why a handler should stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// The task was cancelled, timed out or exhausted its budget.
    Requested,
    /// The attempt was ended or replaced without this worker.
    LeaseLost,
    /// [`super::Worker::abort`] was called.
    Shutdown,
}

impl Job {
    pub(super) fn new(lease: Lease, client: Client, now: Instant) -> Self {
        let pending = PendingUpdates {
            next_renewal_time: now + FIRST_RENEWAL_DELAY.min(get_renewal_interval(&lease)),
            summary: None,
            usage: Vec::new(),
        };
        Self(Arc::new(JobState {
            lease,
            client,
            stop_reason: SetOnce::new(),
            pending: Mutex::new(pending),
            output: OutputBuffer::default(),
        }))
    }

    /// Pass the lease's token to [`crate::client::Client::with_token`] to create child tasks.
    pub fn lease(&self) -> &Lease {
        &self.0.lease
    }

    pub fn task(&self) -> &Task {
        static DEFAULT_TASK: LazyLock<Task> = LazyLock::new(Task::default);
        self.0.lease.task.as_ref().unwrap_or_else(|| &DEFAULT_TASK)
    }

    pub fn input(&self) -> &str {
        self.task().spec.as_ref().map_or("", |spec| &spec.input)
    }

    /// Returns the complete results of the task's dependencies, in the order of `depends_on`. It
    /// makes a call only for those that did not fit in the lease.
    pub async fn load_dependencies(&self) -> Result<Vec<DependencyResult>, client::Error> {
        let mut dependencies = self.lease().dependencies.clone();
        for dependency in dependencies.iter_mut().filter(|entry| entry.omitted) {
            let request = GetRequest {
                task: to_task_ref(&dependency.task_id),
            };
            let response = self.create_lease_client()?.call(request).await?;
            dependency.result = response.task.unwrap_or_default().result;
            dependency.omitted = false;
        }
        Ok(dependencies)
    }

    /// Sets the progress summary, truncated to 2 KiB. It is sent within half a second, unless a
    /// newer summary replaces it.
    pub fn progress(&self, summary: &str) {
        let truncated = &summary[..summary.floor_char_boundary(MAX_SUMMARY_BYTES)];
        self.0.pending.lock().summary = Some(truncated.to_owned());
    }

    /// Records the usage of one model call. It is sent within half a second, or with the result.
    pub fn record_usage(&self, mut usage: Usage) {
        if usage.call_id.is_empty() {
            usage.call_id = generate_id();
        }
        self.0.pending.lock().usage.push(usage);
    }

    /// Resolves when the handler should stop and return, usually with [`super::Ending::stopped`].
    pub async fn stopped(&self) -> StopReason {
        *self.0.stop_reason.wait().await
    }

    pub fn stop_reason(&self) -> Option<StopReason> {
        self.0.stop_reason.get().copied()
    }

    /// Has the worker's credential.
    pub(super) fn client(&self) -> &Client {
        &self.0.client
    }

    pub(super) fn output(&self) -> &OutputBuffer {
        &self.0.output
    }

    /// Only the first call has an effect.
    pub(super) fn request_stop(&self, reason: StopReason) {
        let _ = self.0.stop_reason.set(reason);
    }

    pub(super) fn mark_renewal_due(&self) {
        self.0.pending.lock().next_renewal_time = Instant::now();
    }

    /// Returns a request if a renewal is due or a summary is pending, and schedules the next one.
    pub(super) fn take_renewal_request(&self, now: Instant) -> Option<ProgressRequest> {
        let mut pending = self.0.pending.lock();
        if now < pending.next_renewal_time && pending.summary.is_none() {
            return None;
        }
        pending.next_renewal_time = now + get_renewal_interval(self.lease());
        let summary = pending.summary.take();
        Some(self.build_progress_request(summary))
    }

    /// Returns a request if a summary is pending.
    pub(super) fn take_summary_request(&self) -> Option<ProgressRequest> {
        let summary = self.0.pending.lock().summary.take()?;
        Some(self.build_progress_request(Some(summary)))
    }

    fn build_progress_request(&self, summary: Option<String>) -> ProgressRequest {
        ProgressRequest {
            lease_token: self.lease().token.clone(),
            summary,
            ..Default::default()
        }
    }

    pub(super) fn has_pending_usage(&self) -> bool {
        !self.0.pending.lock().usage.is_empty()
    }

    pub(super) fn get_pending_usage(&self) -> Vec<Usage> {
        self.0.pending.lock().usage.clone()
    }

    /// Removes the first `record_count` records of [`Self::get_pending_usage`].
    pub(super) fn acknowledge_usage(&self, record_count: usize) {
        self.0.pending.lock().usage.drain(..record_count);
    }
}

fn get_renewal_interval(lease: &Lease) -> Duration {
    let ttl = lease.ttl.and_then(|ttl| Duration::try_from(ttl).ok());
    ttl.unwrap_or_default() / RENEWALS_PER_TTL
}

/// Returns a client that is never called.
#[cfg(test)]
pub(super) fn create_test_client() -> Client {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let _guard = runtime.enter();
    Client::new("127.0.0.1:1", "").unwrap()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::to_proto_duration;

    const TTL: Duration = Duration::from_secs(30);

    fn create_job(now: Instant) -> Job {
        let lease = Lease {
            ttl: to_proto_duration(TTL),
            ..Lease::default()
        };
        Job::new(lease, create_test_client(), now)
    }

    #[test]
    fn renewal_is_due_after_first_delay_then_every_third_of_ttl() {
        let claim_time = Instant::now();
        let job = create_job(claim_time);
        let first_time = claim_time + FIRST_RENEWAL_DELAY;
        assert!(job.take_renewal_request(claim_time).is_none());
        assert!(job.take_renewal_request(first_time).is_some());
        assert!(job.take_renewal_request(first_time + TTL / 4).is_none());
        assert!(job.take_renewal_request(first_time + TTL / 3).is_some());
    }

    #[test]
    fn summary_triggers_renewal_and_is_truncated_at_char_boundary() {
        let now = Instant::now();
        let job = create_job(now);
        job.progress(&"語".repeat(MAX_SUMMARY_BYTES));
        let request = job.take_renewal_request(now).unwrap();
        assert_eq!(request.summary, Some("語".repeat(MAX_SUMMARY_BYTES / 3)));
    }
}
