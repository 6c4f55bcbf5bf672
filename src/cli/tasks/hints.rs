//! Suggests the commands that would unblock a waiting task.

use futures_util::TryStreamExt;

use std::time::Duration;

use super::budget_hints::build_budget_hint;
use super::describe::{get_elapsed_time, get_spec};
use super::lookup::list_newest_tasks;
use crate::cli::output::sanitize_line;
use crate::client::Client;
use crate::proto::{
    Blocker, PauseReason, StatsRequest, Task, TaskFilter, TaskKind, TaskStatus, WaitingFor,
};

/// Exceeds the longest `Claim` long poll, so a live worker has always polled within this time.
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(65);
const MAX_HOLDER_CANDIDATES: usize = 100;

/// Returns sanitized hints for unblocking `task`.
pub async fn collect_hints(client: &Client, task: &Task) -> Vec<String> {
    let queue = &get_spec(task).queue;
    match (task.status(), task.waiting_for()) {
        (TaskStatus::Paused, _) => {
            let mut hints = Vec::new();
            for blocker in &task.blockers {
                hints.extend(build_blocker_hint(client, task, blocker).await);
            }
            hints
        }
        (TaskStatus::Queued, WaitingFor::Budget) => {
            Vec::from_iter(build_budget_hint(client, task, None).await)
        }
        (TaskStatus::Queued, WaitingFor::Workspace) => {
            vec![build_workspace_hint(client, task).await]
        }
        (TaskStatus::Queued, WaitingFor::PausedQueue) => {
            vec![format!(
                "tasklease queue resume {}",
                quote_queue_name(queue)
            )]
        }
        (TaskStatus::Queued, WaitingFor::QueueRunningLimit | WaitingFor::QueueRateLimit) => {
            let queue = quote_queue_name(queue);
            vec![format!(
                "`tasklease queue list` shows the limits, and `tasklease queue set {queue}` replaces them"
            )]
        }
        (TaskStatus::Queued, WaitingFor::Worker) if has_no_workers(client, queue).await => {
            vec![build_worker_hint(task)]
        }
        _ => Vec::new(),
    }
}

/// The holder is probably the agent's running goal, or else its oldest paused one.
async fn build_workspace_hint(client: &Client, task: &Task) -> String {
    let filter = TaskFilter {
        kinds: vec![TaskKind::Goal.into()],
        statuses: vec![TaskStatus::Running.into(), TaskStatus::Paused.into()],
        agent_id: get_spec(task).agent_id.clone(),
        ..TaskFilter::default()
    };
    let goals = list_newest_tasks(client, filter, MAX_HOLDER_CANDIDATES).await;
    let holder = goals
        .unwrap_or_default()
        .into_iter()
        .min_by_key(|goal| (goal.status(), goal.id.clone()));
    let command = holder.map_or("list".to_owned(), |goal| format!("status {}", goal.id));
    format!("See tasklease goal {command}, or set the agent's workspace_mode to \"worktree\"")
}

fn build_worker_hint(task: &Task) -> String {
    let queue = quote_queue_name(&get_spec(task).queue);
    let format_flag = match task.kind() {
        TaskKind::GoalCheck => " --format check",
        _ => "",
    };
    let command = format!("tasklease worker --queue {queue}{format_flag} -- COMMAND");
    format!("No worker is polling the queue {queue}. Start one: {command}")
}

async fn build_blocker_hint(client: &Client, task: &Task, blocker: &Blocker) -> Option<String> {
    let id = &task.id;
    let subcommand = match task.kind() {
        TaskKind::Goal => "goal",
        _ => "task",
    };
    let hint = match blocker.reason() {
        PauseReason::Children => return None,
        PauseReason::NeedsInput | PauseReason::HumanEscalation => {
            format!("tasklease {subcommand} resume {id} ANSWER")
        }
        PauseReason::Message => {
            let topic_flag = match blocker.topic.as_str() {
                "" => String::new(),
                topic => format!(" --topic={}", quote_shell_word(topic, "TOPIC")),
            };
            format!("Send the message that it waits for: tasklease task send {id}{topic_flag} TEXT")
        }
        PauseReason::Approval => "tasklease sop pending".to_owned(),
        PauseReason::CompletionReview => {
            format!("tasklease goal complete {id}, or tasklease goal resume {id} FEEDBACK")
        }
        PauseReason::BudgetExhausted | PauseReason::BudgetUnavailable => {
            return build_budget_hint(client, task, Some(blocker)).await;
        }
        PauseReason::QuotaExhausted => {
 "An operator can raise the quota that `tasklease quota list` shows, with `tasklease quota set`".to_owned()
}
        PauseReason::Quarantined => format!("tasklease {subcommand} cancel {id}"),
        PauseReason::AgentUnavailable => {
            "Enable the agent in the config, then: tasklease reload".to_owned()
        }
        _ => format!("tasklease {subcommand} resume {id}"),
    };
    Some(hint)
}

fn quote_queue_name(queue: &str) -> String {
    quote_shell_word(queue, "QUEUE")
}

/// No shell argument can contain NUL, so a `word` with one is replaced by `placeholder`.
fn quote_shell_word(word: &str, placeholder: &str) -> String {
    match shlex::try_quote(word) {
        Ok(quoted) => sanitize_line(&quoted, 600),
        Err(_) => placeholder.to_owned(),
    }
}

/// Returns `true` if `queue` has no running task and no recent poll. Returns `false` if the
/// statistics are unavailable, for example because the token may not read them.
async fn has_no_workers(client: &Client, queue: &str) -> bool {
    let request = StatsRequest {
        statuses: vec![TaskStatus::Running.into()],
        ..StatsRequest::default()
    };
    let Ok(queues) = client.list_items(request).try_collect::<Vec<_>>().await else {
        return false;
    };
    let Some(stats) = queues.iter().find(|stats| stats.name == queue) else {
        return true;
    };
    let is_poll_overdue = stats.last_poll_time.is_none()
        || get_elapsed_time(stats.last_poll_time) > Some(MAX_POLL_INTERVAL);
    stats.counts.is_empty() && is_poll_overdue
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quote_queue_name_produces_one_shell_word() {
        assert_eq!(
            quote_queue_name("capability:disk.usage"),
            "capability:disk.usage"
        );
        assert_eq!(quote_queue_name("a; $(b)"), "'a; $(b)'");
    }

    #[test]
    fn quote_queue_name_uses_placeholder_for_nul() {
        assert_eq!(quote_queue_name("a\0b"), "QUEUE");
    }
}
