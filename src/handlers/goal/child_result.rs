//! Updates a goal from the result of a turn or check that has ended.

use crate::{
    backoff::Backoff,
    handlers::task::{create_blocker, expires_soon},
    model::{
        Id, Task,
        goal::Goal,
        payload::Payload,
        policy::{Agent, Recovery},
        task::format_status,
        time::{MINUTE, SECOND},
    },
    proto::{Blocker, Outcome, PauseReason, TaskKind, TaskStatus, Verdict},
    tx::{Transaction, TxResult},
};

pub enum Decision {
    Continue,
    Pause(Blocker),
    Succeed,
}

/// Returns [`Decision::Continue`] and changes nothing unless the current child has ended.
pub fn process_child_result(
    tx: &mut Transaction,
    task: &Task,
    goal: &mut Goal,
) -> TxResult<Decision> {
    let Some(child_id) = goal.current_child_id else {
        return Ok(Decision::Continue);
    };
    let child = tx.get_task(child_id)?;
    if child.is_live() {
        return Ok(Decision::Continue);
    }
    let was_budget_stopped = goal.is_child_budget_stopped && child.status != TaskStatus::Succeeded;
    goal.current_child_id = None;
    goal.is_child_budget_stopped = false;
    if child.kind() == TaskKind::GoalCheck {
        return Ok(if was_budget_stopped {
            Decision::Continue
        } else {
            process_check(task, goal, &child)
        });
    }
    let agent = tx
        .policy()
        .agents
        .get(&task.spec.requested.agent_id)
        .cloned()
        .unwrap_or_default();
    if agent.sticky && goal.sticky_host.is_empty() {
        goal.sticky_host.clone_from(&child.latest_attempt.host);
    }
    goal.last_turn_id = Some(child.id);
    goal.last_turn_end_time = Some(tx.service_time());
    goal.provider_outage.clone_from(&child.provider_outage);
    if let Some(blocker) = child.latest_attempt.requested_pause.as_deref()
        && (child.provider_outage.is_some() || blocker.reason() == PauseReason::QuotaExhausted)
    {
        // The turn is repeated, with the same number, feedback and answer.
        goal.turn_count -= 1;
        return Ok(Decision::Pause(blocker.clone()));
    }
    match child.status {
        TaskStatus::Succeeded => process_successful_turn(tx, goal, &child, &agent),
        _ if was_budget_stopped => Ok(Decision::Continue),
        TaskStatus::Lost if tx.policy().goals.recovery == Recovery::Pause => {
            let message = format!(
                "the worker of turn {} was lost; resume to continue",
                goal.turn_count
            );
            Ok(Decision::Pause(create_blocker(
                PauseReason::WorkerLost,
                message,
            )))
        }
        _ => {
            goal.failure_count += 1;
            delay_next_turn(tx, goal, goal.failure_count, child.id);
            Ok(Decision::Continue)
        }
    }
}

fn process_successful_turn(
    tx: &mut Transaction,
    goal: &mut Goal,
    turn: &Task,
    agent: &Agent,
) -> TxResult<Decision> {
    let previous_turn_id = goal.last_successful_turn_id.replace(turn.id);
    goal.failure_count = 0;
    goal.feedback_check_id = None;
    if goal
        .resume_input_turn
        .is_some_and(|number| number <= goal.turn_count)
    {
        goal.resume_input_turn = None;
    }
    let requested_pause = turn
        .latest_attempt
        .requested_pause
        .as_deref()
        .filter(|blocker| blocker.reason() != PauseReason::Children);
    if let Some(blocker) = requested_pause
        && !expires_soon(tx, blocker)
    {
        return Ok(Decision::Pause(blocker.clone()));
    }
    let result = turn
        .result
        .as_deref()
        .filter(|result| result.is_large() || !result.inline_text.trim().is_empty());
    let previous_result = match previous_turn_id {
        Some(turn_id) => tx.get_task(turn_id)?.result.clone(),
        None => None,
    };
    let is_stalled = result.is_none()
        || result.map(Payload::digest) == previous_result.as_deref().map(Payload::digest);
    goal.stall_count = if is_stalled { goal.stall_count + 1 } else { 0 };
    // A pause that expires immediately still counts as a stall, so it cannot evade the breaker.
    if let Some(blocker) = requested_pause {
        delay_next_turn(tx, goal, goal.stall_count, turn.id);
        return Ok(Decision::Pause(blocker.clone()));
    }

    let verdict = if turn.outcome == Outcome::Blocked {
        Verdict::Blocked
    } else {
        turn.latest_attempt.verdict
    };
    Ok(match verdict {
        Verdict::Blocked => {
            let question = result.map_or("", |result| &result.inline_text);
            Decision::Pause(create_blocker(PauseReason::NeedsInput, question))
        }
        Verdict::Complete if agent.verifier.is_some() => {
            goal.needs_check = true;
            Decision::Continue
        }
        Verdict::Complete => Decision::Pause(create_review_blocker()),
        Verdict::Continue | Verdict::Unspecified => Decision::Continue,
    })
}

/// `turn_id` seeds the jitter.
fn delay_next_turn(tx: &Transaction, goal: &mut Goal, retry_count: u32, turn_id: Id) {
    let delay = Backoff::new(SECOND, 5 * MINUTE).get_delay(retry_count, turn_id.get());
    goal.next_turn_time = Some(tx.compute_deadline(delay));
}

fn process_check(task: &Task, goal: &mut Goal, check: &Task) -> Decision {
    if check.status != TaskStatus::Succeeded || check.outcome == Outcome::Blocked {
        return pause_for_check(check, &format!("ended as {}", format_status(check.status)));
    }
    match check.latest_attempt.verdict {
        // A turn must see the message first.
        Verdict::Complete if task.get_journal().pending_message_count > 0 => {}
        Verdict::Complete if goal.child_objective_revision == goal.objective_revision => {
            return Decision::Succeed;
        }
        // The objective has changed since the check was queued.
        Verdict::Complete => {}
        Verdict::Continue => goal.feedback_check_id = Some(check.id),
        Verdict::Blocked | Verdict::Unspecified => {
            return pause_for_check(check, "gave no verdict");
        }
    }
    goal.needs_check = false;
    Decision::Continue
}

fn pause_for_check(check: &Task, problem: &str) -> Decision {
    let message = format!(
        "the check, {check}, {problem}; resume to retry it\n{}",
        check.error
    );
    Decision::Pause(create_blocker(
        PauseReason::VerifierBlocked,
        message.trim_end(),
    ))
}

pub fn create_review_blocker() -> Blocker {
    create_blocker(
        PauseReason::CompletionReview,
        "the agent says that the goal is met; complete it, or resume with what is missing",
    )
}
