//! Drives a goal: processes the child that ended, enforces the budget, and queues the next child.

use super::{
    admit::get_eligible_agent,
    child_result::{Decision, create_review_blocker, process_child_result},
    child_task::create_child_task,
    limits::{
        accept_unmeasured_usage, describe_exhausted_budget, describe_reached_limit,
        describe_unknown_usage,
    },
    workspace::{acquire_workspace, reconcile_workspace},
};
use crate::{
    handlers::task::{
        CancelMode, add_blocker, cancel_tree, create_blocker, finish_task, remove_blockers,
    },
    model::{
        Deadline, ErrorReason, Key, Task, format_optional_id,
        goal::{BY_ROUTE_KEY, Goal},
        task::StopCause,
    },
    proto::{Outcome, PauseReason, TaskKind, TaskStatus, WaitingFor},
    tx::{Controller, Transaction, TxResult, payload, tree},
};

/// The circuit breaker pauses a goal after this many consecutive failed, or stalled, turns.
const BREAKER_THRESHOLD: u32 = 3;

pub struct GoalController;

impl Controller for GoalController {
    fn initialize(&self, tx: &Transaction, task: &mut Task) {
        if task.concurrency_digest.is_empty() {
            task.start_time = Some(tx.now());
        }
        set_active_status(task);
    }

    fn activate(&self, _tx: &mut Transaction, task: &mut Task) -> TxResult<()> {
        set_active_status(task);
        Ok(())
    }

    fn reconcile(&self, tx: &mut Transaction, mut task: Task) -> TxResult<()> {
        let stored = tx.get_required::<Goal>(task.id)?;
        let mut goal = Goal {
            is_live: task.is_live(),
            ..Goal::clone(&stored)
        };
        let decision = if goal.is_live {
            process_child_result(tx, &task, &mut goal)?
        } else {
            Decision::Continue
        };
        if goal != *stored {
            tx.update(goal.clone());
        }
        reconcile_workspace(tx, &mut task, &mut goal)?;
        match decision {
            Decision::Continue if !goal.is_live => return Ok(()),
            Decision::Continue => {}
            Decision::Pause(blocker) => add_blocker(tx, &mut task, blocker)?,
            Decision::Succeed => return finish_goal(tx, task, &goal, ""),
        }

        match get_eligible_agent(tx.policy(), &task.spec.requested.agent_id) {
            Ok(_) => remove_blockers(tx, &mut task, |blocker| {
                blocker.reason() == PauseReason::AgentUnavailable
            })?,
            Err(message) => ensure_blocker(tx, &mut task, PauseReason::AgentUnavailable, message)?,
        }
        if let Some(message) = describe_unknown_usage(tx, &task, &goal)? {
            ensure_blocker(tx, &mut task, PauseReason::BudgetUnavailable, message)?;
        }
        if let Some(reason) = describe_reached_limit(tx, &task, &goal)? {
            return self.handle_budget_exhausted(tx, task, &reason);
        }
        if goal.current_child_id.is_some() || !task.blockers.is_empty() {
            return Ok(());
        }
        if task.status == TaskStatus::Queued {
            tx.enqueue_slot_reconcile(&task.concurrency_digest);
            return Ok(());
        }
        match describe_exhausted_budget(tx, &task, &goal)? {
            Some(reason) => self.handle_budget_exhausted(tx, task, &reason),
            None => schedule_next_child(tx, task, goal),
        }
    }

    /// Accepts the unknown usage and resets the circuit breaker. It raises no limit.
    fn prepare_resume(&self, tx: &mut Transaction, task: &Task, input: &str) -> TxResult<()> {
        let mut goal = Goal::clone(&*tx.get_required::<Goal>(task.id)?);
        if let Some(reason) = describe_exhausted_budget(tx, task, &goal)? {
            return ErrorReason::StillBlocked.reject(format!(
                "{reason}; raise the limit with `tasklease goal update {}` or GoalUpdate",
                task.id
            ));
        }
        if let Err(reason) = get_eligible_agent(tx.policy(), &task.spec.requested.agent_id) {
            return ErrorReason::StillBlocked.reject(reason);
        }
        accept_unmeasured_usage(tx, task, &mut goal)?;
        goal.provider_outage = None;
        goal.failure_count = 0;
        goal.stall_count = 0;
        goal.next_turn_time = None;
        if !input.is_empty() {
            goal.resume_input_turn = Some(goal.turn_count + 1);
        }
        tx.update(goal);
        Ok(())
    }

    /// Pauses the goal, cancels its current child, and asks its other running tasks to pause.
    fn handle_budget_exhausted(
        &self,
        tx: &mut Transaction,
        mut task: Task,
        reason: &str,
    ) -> TxResult<()> {
        if !task.is_live() || task.is_blocked_by(PauseReason::BudgetExhausted) {
            return Ok(());
        }
        let message = format!("{reason}; raise the limit to continue");
        add_blocker(
            tx,
            &mut task,
            create_blocker(PauseReason::BudgetExhausted, message),
        )?;
        let goal = tx.get_required::<Goal>(task.id)?;
        for descendant in tree::list_descendants(tx, &task, &[TaskStatus::Running])? {
            // Cancelling an earlier descendant may have changed this one.
            let mut descendant = tx.get_task(descendant.id)?;
            if goal.current_child_id == Some(descendant.id) {
                tx.update(Goal {
                    is_child_budget_stopped: true,
                    ..Goal::clone(&goal)
                });
                if !descendant.is_cancelled() {
                    cancel_tree(tx, descendant, reason, CancelMode::Graceful)?;
                }
            } else if descendant.is_leased() && descendant.latest_attempt.stop_cause.is_none() {
                tx.request_stop(&mut descendant, StopCause::Budget, reason);
            }
        }
        Ok(())
    }

    fn delete_records(&self, tx: &mut Transaction, task: &Task) {
        if task.kind() == TaskKind::Goal {
            tx.delete::<Goal>(task.id);
        }
    }
}

/// A goal with a concurrency key is queued until it gets a slot, which sets its `start_time`.
fn set_active_status(task: &mut Task) {
    if task.start_time.is_none() && !task.concurrency_digest.is_empty() {
        task.status = TaskStatus::Queued;
        task.waiting_for = WaitingFor::Concurrency;
    } else {
        task.status = TaskStatus::Running;
    }
}

/// Enqueues every live goal for reconciliation, as a policy change requires.
pub fn enqueue_live_goals(tx: &mut Transaction) -> TxResult<()> {
    for goal in tx.scan(&BY_ROUTE_KEY, Key::full_range(), usize::MAX)? {
        tx.enqueue_reconcile(goal.id);
    }
    Ok(())
}

/// Ends the goal as succeeded. An empty `result` selects that of the last successful turn.
pub fn finish_goal(
    tx: &mut Transaction,
    mut task: Task,
    goal: &Goal,
    result: &str,
) -> TxResult<()> {
    let result = match goal.last_successful_turn_id {
        Some(turn_id) if result.is_empty() => {
            let turn = tx.get_task(turn_id)?;
            payload::load_optional_text(tx, turn.result.as_deref())?
        }
        _ => result.into(),
    };
    payload::set_result(tx, &mut task, &result);
    task.outcome = Outcome::Complete;
    finish_task(tx, task, TaskStatus::Succeeded)
}

/// Queues the next turn or check, or sets the wake time if it must wait.
fn schedule_next_child(tx: &mut Transaction, mut task: Task, mut goal: Goal) -> TxResult<()> {
    if let Some(message) = describe_tripped_breaker(&goal) {
        return add_blocker(
            tx,
            &mut task,
            create_blocker(PauseReason::NoProgress, message),
        );
    }
    let start_time = get_earliest_start_time(tx, &goal)?;
    if start_time.is_some_and(|start_time| !tx.is_due(start_time)) {
        if task.wake_time != start_time {
            task.wake_time = start_time;
            tx.save_task(&mut task);
        }
        return Ok(());
    }
    if !acquire_workspace(tx, &mut task, &mut goal)? {
        return Ok(());
    }
    let agent_id = &task.spec.requested.agent_id;
    if !goal.needs_check {
        goal.turn_count += 1;
        return create_child_task(tx, &task, goal, TaskKind::GoalTurn, agent_id.clone());
    }
    if let Some(verifier) = tx
        .policy()
        .agents
        .get(agent_id)
        .and_then(|agent| agent.verifier.clone())
    {
        return create_child_task(tx, &task, goal, TaskKind::GoalCheck, verifier);
    }
    // The verifier was removed from the policy after the turn claimed completion.
    goal.needs_check = false;
    tx.update(goal);
    add_blocker(tx, &mut task, create_review_blocker())
}

fn describe_tripped_breaker(goal: &Goal) -> Option<String> {
    if goal.needs_check || goal.failure_count.max(goal.stall_count) < BREAKER_THRESHOLD {
        return None;
    }
    let problem = if goal.failure_count >= BREAKER_THRESHOLD {
        "failed"
    } else {
        "gave an empty or unchanged result"
    };
    let last_turn_id = format_optional_id(goal.last_turn_id);
    Some(format!(
        "{BREAKER_THRESHOLD} turns in a row {problem}, the last being task {last_turn_id}; resume to continue"
    ))
}

/// Returns the end of the backoff or of the wait for the last turn's descendants, whichever is later.
fn get_earliest_start_time(tx: &mut Transaction, goal: &Goal) -> TxResult<Option<Deadline>> {
    if let Some(turn_id) = goal.last_turn_id {
        let turn = tx.get_task(turn_id)?;
        if tree::has_live_descendant(tx, &turn)? {
            let max_wait = tx.policy().goals.turn_timeout.as_duration();
            let wait_deadline = match goal.last_turn_end_time {
                Some(end_time) => Some(Deadline::Service(end_time + max_wait)),
                // Format 1 stored only the wall time.
                None => turn.end_time.map(|time| Deadline::Wall(time + max_wait)),
            };
            let deadlines = goal.next_turn_time.into_iter().chain(wait_deadline);
            return Ok(deadlines.max_by_key(|&deadline| tx.get_remaining_time(deadline)));
        }
    }
    Ok(goal.next_turn_time)
}

/// Adds a blocker, unless the task already has one with `reason`.
fn ensure_blocker(
    tx: &mut Transaction,
    task: &mut Task,
    reason: PauseReason,
    message: String,
) -> TxResult<()> {
    if task.is_blocked_by(reason) {
        return Ok(());
    }
    add_blocker(tx, task, create_blocker(reason, message))
}
