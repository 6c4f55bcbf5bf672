//! Short descriptions of a task: its title, and the reason that it is waiting.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use prost_types::Timestamp;

use crate::cli::output::format::{format_detail_suffix, format_relative_time};
use crate::cli::output::sanitize_line;
use crate::proto::{Blocker, PauseReason, Task, TaskSpec, TaskStatus, WaitingFor};

/// Bounds the input that is sanitized for a title, since a task's input can be 1 MiB.
const MAX_TITLE_BYTES_PER_COLUMN: usize = 16;
const MAX_LISTED_IDS: usize = 5;

/// Returns the spec of `task`, or an empty spec if the field is unset.
pub fn get_spec(task: &Task) -> &TaskSpec {
    static EMPTY_SPEC: LazyLock<TaskSpec> = LazyLock::new(TaskSpec::default);
    task.spec.as_ref().unwrap_or_else(|| &EMPTY_SPEC)
}

pub fn is_terminal_status(status: TaskStatus) -> bool {
    !matches!(
        status,
        TaskStatus::Queued | TaskStatus::Running | TaskStatus::Paused
    )
}

/// Returns the time since `time`, or `None` if `time` is unset or in the future.
pub fn get_elapsed_time(time: Option<Timestamp>) -> Option<Duration> {
    SystemTime::try_from(time?).ok()?.elapsed().ok()
}

/// Returns the label of `task`, or else its input, sanitized and truncated to `max_width` columns.
pub fn format_title(task: &Task, max_width: usize) -> String {
    let TaskSpec { label, input, .. } = get_spec(task);
    let title = if label.is_empty() { input } else { label };
    let end_index = title.floor_char_boundary(max_width * MAX_TITLE_BYTES_PER_COLUMN);
    sanitize_line(&title[..end_index], max_width)
}

/// Describes why `task` is waiting, or returns an empty string if it is not. Not sanitized.
pub fn describe_wait_reason(task: &Task) -> String {
    match task.status() {
        TaskStatus::Queued => describe_queued_task(task),
        TaskStatus::Paused => {
            let descriptions: Vec<_> = task.blockers.iter().map(describe_blocker).collect();
            descriptions.join("; ")
        }
        TaskStatus::Running if task.cancel_request_time.is_some() => format!(
            "cancellation requested {}; waiting for its worker",
            format_relative_time(task.cancel_request_time)
        ),
        TaskStatus::Running if get_elapsed_time(task.lease_expire_time).is_some() => format!(
            "its worker is unresponsive; the lease expired {}",
            format_relative_time(task.lease_expire_time)
        ),
        _ => String::new(),
    }
}

fn describe_queued_task(task: &Task) -> String {
    let spec = get_spec(task);
    match task.waiting_for() {
        WaitingFor::Worker => format!("waiting for a worker on the queue {}", spec.queue),
        WaitingFor::Time if task.attempt > 0 || spec.not_before.is_none() => {
            "backing off before the next attempt".to_owned()
        }
        WaitingFor::Time => format!("due {}", format_relative_time(spec.not_before)),
        WaitingFor::Concurrency => match &spec.concurrency {
            Some(limit) => format!("waiting for a slot of the concurrency key {}", limit.key),
            None => "waiting for a slot".to_owned(),
        },
        WaitingFor::Dependencies => match &task.pending_dependency_ids[..] {
            [id] => format!("waiting for its dependency {id}"),
            ids => format!(
                "waiting for {} dependencies: {}",
                ids.len(),
                format_ids(ids)
            ),
        },
        WaitingFor::Workspace => format!(
            "waiting for the workspace of the agent {}, which another goal holds until it ends",
            spec.agent_id
        ),
        WaitingFor::PausedAncestor => "waiting for a paused task above it".to_owned(),
        WaitingFor::Budget => {
            "waiting for budget: a token or cost limit has stopped its tree".to_owned()
        }
        WaitingFor::QueueRunningLimit => {
            format!("its queue {} is at its running limit", spec.queue)
        }
        WaitingFor::QueueRateLimit => format!("its queue {} is at its rate limit", spec.queue),
        WaitingFor::PausedQueue => format!("its queue {} is paused", spec.queue),
        _ => String::new(),
    }
}

/// Joins the first [`MAX_LISTED_IDS`] of `ids`.
pub fn format_ids(ids: &[String]) -> String {
    match ids.split_at_checked(MAX_LISTED_IDS) {
        Some((listed, rest)) if !rest.is_empty() => {
            format!("{} and {} more", listed.join(", "), rest.len())
        }
        _ => ids.join(", "),
    }
}

fn describe_blocker(blocker: &Blocker) -> String {
    let reason = match blocker.reason() {
        PauseReason::Unspecified | PauseReason::Operator => "paused by hand",
        PauseReason::NeedsInput => "needs an answer",
        PauseReason::HumanEscalation => "needs a person",
        PauseReason::ExternalDependency => "waiting for an external dependency",
        PauseReason::ProviderUnavailable => "the model's provider is unavailable",
        PauseReason::Children => "waiting for its children",
        PauseReason::Message if blocker.topic.is_empty() => "waiting for a message",
        PauseReason::Message => &format!("waiting for a message on the topic {}", blocker.topic),
        PauseReason::Approval => "needs approval",
        PauseReason::CompletionReview => "needs a review",
        PauseReason::VerifierBlocked => "its check returned no verdict",
        PauseReason::BudgetExhausted => "out of budget",
        PauseReason::BudgetUnavailable => "its usage is unknown",
        PauseReason::QuotaExhausted => "out of quota",
        PauseReason::NoProgress => "making no progress",
        PauseReason::WorkerLost => "its worker was lost",
        PauseReason::Quarantined => "quarantined",
        PauseReason::AgentUnavailable => "its agent is unavailable",
    };
    let resume_time = blocker
        .until
        .map_or_default(|time| format!(" (resumes {})", format_relative_time(Some(time))));
    format!(
        "{reason}{resume_time}{}",
        format_detail_suffix(&blocker.message)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn describe_wait_reason_lists_every_blocker() {
        let create_blocker = |reason: PauseReason, message: &str| Blocker {
            reason: reason.into(),
            message: message.to_owned(),
            ..Default::default()
        };
        let task = Task {
            status: TaskStatus::Paused.into(),
            blockers: vec![
                create_blocker(PauseReason::NeedsInput, "Which branch?"),
                create_blocker(PauseReason::BudgetExhausted, ""),
            ],
            ..Task::default()
        };
        assert_eq!(
            describe_wait_reason(&task),
            "needs an answer: Which branch?; out of budget"
        );
    }
}
