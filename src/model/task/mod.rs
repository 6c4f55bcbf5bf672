//! The task record: an immutable [`Spec`] and a small mutable [`State`].

mod attempt;
mod blocker;
pub mod dependency;
pub mod indexes;
mod journal;
mod spec;
mod state;
pub mod tags;
pub mod usage_labels;

use std::{
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
};

pub use attempt::{Attempt, StopCause};
pub use blocker::{ProviderOutage, create_blocker};
pub use journal::Journal;
pub use spec::Spec;
pub use state::State;

use super::{ApiError, ApiResult, ErrorReason, validate};
use crate::proto::{TaskKind, TaskStatus};

pub const LIVE_STATUSES: [TaskStatus; 3] =
    [TaskStatus::Queued, TaskStatus::Running, TaskStatus::Paused];
pub const UNSUCCESSFUL_STATUSES: [TaskStatus; 4] = [
    TaskStatus::Failed,
    TaskStatus::TimedOut,
    TaskStatus::Cancelled,
    TaskStatus::Lost,
];
pub const ALL_STATUSES: [TaskStatus; 8] = [
    TaskStatus::Queued,
    TaskStatus::Running,
    TaskStatus::Paused,
    TaskStatus::Succeeded,
    TaskStatus::Failed,
    TaskStatus::TimedOut,
    TaskStatus::Cancelled,
    TaskStatus::Lost,
];

/// A copy-on-write view of a task, which dereferences to its state. Changes take effect when it
/// is saved.
///
/// A function that changes one task may change others in its tree, so read a task again after
/// calling one. Saving a stale copy panics.
#[derive(Clone, Debug)]
pub struct Task {
    pub spec: Arc<Spec>,
    pub state: Arc<State>,
}

impl Task {
    pub fn new(spec: Arc<Spec>, state: State) -> Self {
        Self {
            spec,
            state: Arc::new(state),
        }
    }

    pub fn kind(&self) -> TaskKind {
        self.spec.kind
    }

    pub fn is_controller(&self) -> bool {
        self.spec.is_controller()
    }

    pub fn is_leased(&self) -> bool {
        self.status == TaskStatus::Running && !self.is_controller()
    }

    /// Returns `true` if the task is cancelled, or was asked to stop by a cancel.
    pub fn is_cancelled(&self) -> bool {
        self.cancel_request_time.is_some() || self.status == TaskStatus::Cancelled
    }

    /// The message is "task ID is STATUS; " followed by `remedy`.
    pub fn wrong_status_error(&self, remedy: &str) -> ApiError {
        ErrorReason::WrongStatus.with_message(format!(
            "{self} is {}; {remedy}",
            format_status(self.status)
        ))
    }

    /// An `expected_revision` of zero is unset in the request, and matches any revision.
    pub fn check_revision(&self, expected_revision: i64) -> ApiResult<()> {
        validate::check_non_negative("expected_revision", expected_revision)?;
        if expected_revision == 0 || expected_revision == self.revision {
            return Ok(());
        }
        ErrorReason::RevisionMismatch.reject(format!(
            "{self} is at revision {}, not {expected_revision}; read it again",
            self.revision
        ))
    }
}

/// Formats `TaskStatus::TimedOut` as `timed out`.
pub fn format_status(status: TaskStatus) -> String {
    status
        .as_str_name()
        .trim_start_matches("TASK_STATUS_")
        .replace('_', " ")
        .to_lowercase()
}

/// Formats an end as a predicate: `failed`, or `was cancelled`.
pub fn format_end(status: TaskStatus) -> String {
    match status {
        TaskStatus::Cancelled | TaskStatus::Lost => format!("was {}", format_status(status)),
        _ => format_status(status),
    }
}

impl Deref for Task {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Task {
    fn deref_mut(&mut self) -> &mut State {
        Arc::make_mut(&mut self.state)
    }
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = match self.kind() {
            TaskKind::Flow => "flow",
            TaskKind::Goal => "goal",
            TaskKind::SopRun => "run",
            _ => "task",
        };
        write!(formatter, "{noun} {}", self.id)
    }
}
