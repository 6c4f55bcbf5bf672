//! The result that a handler returns.

use std::time::SystemTime;

use super::StopReason;
use crate::proto::{Blocker, PauseReason, TaskStatus, Verdict};

/// The result of an attempt.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ending {
    /// SUCCEEDED, FAILED, TIMED_OUT or CANCELLED; or PAUSED, with a `blocker`.
    pub status: TaskStatus,
    pub result: String,
    pub error: String,
    /// Applies to a goal's turn or check.
    pub verdict: Verdict,
    /// Fail permanently, even if attempts remain.
    pub no_retry: bool,
    pub blocker: Option<Blocker>,
    /// The worker's shutdown stopped the handler. A task with a step or a checkpoint is requeued.
    pub interrupted: bool,
}

impl Ending {
    pub fn success(result: impl Into<String>) -> Self {
        Self {
            status: TaskStatus::Succeeded,
            result: result.into(),
            ..Self::default()
        }
    }

    pub fn failure(error: impl Into<String>) -> Self {
        Self {
            status: TaskStatus::Failed,
            error: error.into(),
            ..Self::default()
        }
    }

    /// Releases the lease and pauses the task until `blocker` is cleared.
    pub fn pause(blocker: Blocker) -> Self {
        Self {
            status: TaskStatus::Paused,
            blocker: Some(blocker),
            ..Self::default()
        }
    }

    /// The model's provider is out of quota, rate limited, overloaded or down. The task pauses until
    /// `reset_time` or a backoff without using an attempt, and the worker stops claiming meanwhile.
    pub fn provider_unavailable(
        message: impl Into<String>,
        reset_time: Option<SystemTime>,
    ) -> Self {
        Self::pause(Blocker {
            reason: PauseReason::ProviderUnavailable.into(),
            message: message.into(),
            until: reset_time.map(Into::into),
            ..Blocker::default()
        })
    }

    /// The result of a handler that returned early because [`super::Job::stopped`] resolved.
    pub fn stopped(reason: StopReason) -> Self {
        match reason {
            StopReason::Requested => Self {
                status: TaskStatus::Cancelled,
                ..Self::default()
            },
            StopReason::LeaseLost => Self::failure("the worker lost its lease"),
            StopReason::Shutdown => Self {
                interrupted: true,
                ..Self::failure("the worker was shut down before the task was done")
            },
        }
    }
}
