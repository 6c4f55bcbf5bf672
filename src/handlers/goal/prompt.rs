//! The prompts of turns and checks. Sections are truncated so that a prompt fits in a task's input.

use std::{fmt::Write, sync::Arc};

use crate::{
    handlers::task::list_unread_messages,
    handlers::usage::compute_budget,
    model::inbox::{InboxMessage, MAX_MESSAGE_TEXT_BYTES},
    model::{
        Id, Task,
        budget::{format_dollars, format_tokens},
        goal::Goal,
        limits::truncate_utf8,
        payload::Payload,
        task::{ALL_STATUSES, format_status},
    },
    proto::{Blocker, PauseReason, TaskStatus},
    tx::{Transaction, TxResult, payload, tree},
};

const MAX_OBJECTIVE_BYTES: usize = 384 << 10;
/// Applies to each of: the last result, all child results, the feedback and the resume input.
const MAX_SECTION_BYTES: usize = 112 << 10;
const MAX_LISTED_CHILDREN: usize = 256;
const MAX_LISTED_MESSAGES: usize = 256;
const MAX_LABEL_BYTES: usize = 100;
/// Once child results total this size, only the previews of the remaining ones are used.
const MAX_LOADED_BYTES: usize = 8 << 20;

const TURN_INSTRUCTIONS: &str = "\
Work towards the objective, then end this turn with a summary of what you did and what is left.
Give a verdict first, with the `give_verdict` tool or by running one of these:

- `tasklease verdict complete` if the objective is met. That claim is then checked.
- `tasklease verdict blocked` if you cannot go on without a person. Say what you need.
- `tasklease verdict continue` if more work is needed. No verdict means the same.";

const CHECK_INSTRUCTIONS: &str = "\
Check for yourself whether the objective is met; the claim is not evidence.
Give a verdict with the `give_verdict` tool or by running one of these:

- `tasklease verdict complete` if it is met.
- `tasklease verdict continue` if it is not. Say what is missing, as the next turn gets your answer.
- `tasklease verdict blocked` if you cannot tell.";

#[derive(Default)]
struct Prompt(String);

pub fn build_turn_prompt(tx: &mut Transaction, task: &Task, goal: &Goal) -> TxResult<String> {
    let mut prompt = Prompt::default();
    prompt.add_objective(tx, goal)?;
    if let Some(turn_id) = goal.last_successful_turn_id {
        let turn = tx.get_task(turn_id)?;
        prompt.add_payload(
            tx,
            "Result of the last turn",
            turn.result.as_deref(),
            turn.id,
        )?;
        prompt.add_child_results(tx, &turn)?;
        if let Some(blocker) = &turn.latest_attempt.requested_pause
            && !blocker.message.is_empty()
        {
            prompt.add_section("Why the last turn paused", &blocker.message);
        }
    }
    if let Some(turn_id) = goal.last_turn_id
        && goal.last_successful_turn_id != Some(turn_id)
    {
        let turn = tx.get_task(turn_id)?;
        let pause_reason = turn
            .latest_attempt
            .requested_pause
            .as_deref()
            .map(Blocker::reason);
        let body = match (&turn.provider_outage, pause_reason) {
            (Some(_), _) => "The model's provider was unavailable.".to_owned(),
            (None, Some(PauseReason::QuotaExhausted)) => "A usage quota was exhausted.".to_owned(),
            (None, _) => format!(
                "It ended as {}.\n{}",
                format_status(turn.status),
                turn.error
            ),
        };
        prompt.add_section("The turn before this one did not finish", &body);
    }
    if let Some(check_id) = goal.feedback_check_id {
        let check = tx.get_task(check_id)?;
        prompt.add_section("The check found that the objective is not met", "");
        prompt.add_payload(tx, "Its feedback", check.result.as_deref(), check.id)?;
    }
    if goal.resume_input_turn.is_some() {
        prompt.add_payload(
            tx,
            "Answer from the goal's owner",
            task.resume_input.as_deref(),
            task.id,
        )?;
    }
    for message in list_prompt_messages(tx, task)? {
        let topic = match message.topic.as_str() {
            "" => String::new(),
            topic => format!(", on the topic {topic}"),
        };
        let title = format!("Message from {}{topic}", message.sender).replace('\n', " ");
        prompt.add_section(&title, &message.text);
    }
    prompt.add_section("Budget", &describe_remaining_budget(tx, goal)?);
    prompt.add_section("How to end this turn", TURN_INSTRUCTIONS);
    Ok(prompt.0)
}

/// Returns the oldest pending messages of the goal `task`: at least one, and as many as fit.
pub fn list_prompt_messages(tx: &mut Transaction, task: &Task) -> TxResult<Vec<Arc<InboxMessage>>> {
    let mut messages = list_unread_messages(tx, task)?;
    let mut total_bytes = 0;
    let fitting_messages = messages.iter().take_while(|message| {
        total_bytes += message.size_bytes();
        total_bytes <= MAX_MESSAGE_TEXT_BYTES
    });
    let fitting_count = fitting_messages.count();
    messages.truncate(fitting_count.clamp(1, MAX_LISTED_MESSAGES));
    Ok(messages)
}

pub fn build_check_prompt(tx: &mut Transaction, goal: &Goal) -> TxResult<String> {
    let mut prompt = Prompt::default();
    prompt.add_objective(tx, goal)?;
    if let Some(turn_id) = goal.last_successful_turn_id {
        let turn = tx.get_task(turn_id)?;
        prompt.add_payload(tx, "The agent's claim", turn.result.as_deref(), turn.id)?;
        prompt.add_child_results(tx, &turn)?;
    }
    prompt.add_section("How to end this check", CHECK_INSTRUCTIONS);
    Ok(prompt.0)
}

fn describe_remaining_budget(tx: &mut Transaction, goal: &Goal) -> TxResult<String> {
    let task = tx.get_task(goal.id)?;
    let remaining = compute_budget(tx, &task)?
        .and_then(|budget| budget.remaining)
        .unwrap_or_default();
    let turn_limit = goal
        .limits
        .turns
        .map_or_default(|limit| format!(" of at most {limit}"));
    let tokens = remaining
        .tokens
        .map_or_default(|count| format!(" {} left.", format_tokens(count)));
    let cost = remaining
        .cost_micro_usd
        .map_or_default(|cost| format!(" {} left.", format_dollars(cost)));
    Ok(format!(
        "This is turn {}{turn_limit}.{tokens}{cost}",
        goal.turn_count
    ))
}

impl Prompt {
    fn add_section(&mut self, title: &str, body: &str) {
        let separator = if body.is_empty() { "" } else { "\n\n" };
        let _ = write!(self.0, "# {title}\n\n{body}{separator}");
    }

    fn add_objective(&mut self, tx: &mut Transaction, goal: &Goal) -> TxResult<()> {
        let text = payload::load_text(tx, &goal.objective)?;
        self.add_section(
            "Objective",
            &format_excerpt(
                &text,
                goal.objective.size_bytes(),
                goal.id,
                MAX_OBJECTIVE_BYTES,
            ),
        );
        Ok(())
    }

    /// Adds a section for `body`, a payload of the task `task_id`, unless it is `None`.
    fn add_payload(
        &mut self,
        tx: &mut Transaction,
        title: &str,
        body: Option<&Payload>,
        task_id: Id,
    ) -> TxResult<()> {
        if let Some(body) = body {
            let text = payload::load_text(tx, body)?;
            self.add_section(
                title,
                &format_excerpt(&text, body.size_bytes(), task_id, MAX_SECTION_BYTES),
            );
        }
        Ok(())
    }

    fn add_child_results(&mut self, tx: &mut Transaction, turn: &Task) -> TxResult<()> {
        let mut children = tree::scan_children(tx, turn, &ALL_STATUSES, MAX_LISTED_CHILDREN)?;
        children.truncate(MAX_LISTED_CHILDREN);
        if children.is_empty() {
            return Ok(());
        }
        let bytes_per_child = MAX_SECTION_BYTES / children.len();
        let mut loaded_bytes = 0;
        let entries = tx.try_map(&children, |tx, child| {
            let excerpt = match &child.result {
                Some(result) if child.status == TaskStatus::Succeeded => {
                    loaded_bytes += result.size_bytes();
                    let text = if loaded_bytes <= MAX_LOADED_BYTES {
                        payload::load_text(tx, result)?
                    } else {
                        result.inline_text.clone()
                    };
                    format_excerpt(&text, result.size_bytes(), child.id, bytes_per_child)
                }
                _ => format_excerpt(&child.error, child.error.len(), child.id, bytes_per_child),
            };
            let label =
                truncate_utf8(&child.spec.requested.label, MAX_LABEL_BYTES).replace('\n', " ");
            Ok(format!(
                "## {child} ({}) {label}\n\n{excerpt}",
                format_status(child.status)
            ))
        })?;
        self.add_section("Its children", &entries.join("\n\n"));
        Ok(())
    }
}

/// `text` is all or a prefix of a text of `total_bytes` that belongs to the task `task_id`.
fn format_excerpt(text: &str, total_bytes: usize, task_id: Id, max_bytes: usize) -> String {
    let excerpt = truncate_utf8(text, max_bytes);
    if excerpt.len() == total_bytes {
        return excerpt.into();
    }
    format!("{excerpt}\n[Cut here. Task {task_id} has all {total_bytes} bytes.]")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn excerpt_names_source_task_only_if_truncated() {
        assert_eq!(format_excerpt("abc", 3, Id::MIN, 3), "abc");
        assert_eq!(
            format_excerpt("abc", 3, Id::MIN, 2),
            "ab\n[Cut here. Task 0000000000001 has all 3 bytes.]"
        );
        assert_eq!(
            format_excerpt("abc", 9, Id::MIN, 5),
            "abc\n[Cut here. Task 0000000000001 has all 9 bytes.]"
        );
    }
}
