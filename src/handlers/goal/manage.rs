//! GoalGet, GoalUpdate and GoalComplete.

use super::{
    controller::finish_goal,
    limits::{accept_unmeasured_usage, describe_exhausted_budget, describe_unknown_usage},
};
use crate::{
    handlers::{
        auth::{authorize, find_task_by_id},
        task::{remove_blockers, update_exhaustion_reason},
        usage::{build_budget_topic, compute_budget},
    },
    model::{
        Action, ApiError, ApiResult, Caller, ErrorReason, Id, Task,
        budget::{clear_limits, is_metered, merge_limits, parse_limits},
        goal::Goal,
        limits::ResponseSizeLimit,
        validate,
    },
    proto::{
        self, EventType, GoalCompleteRequest, GoalCompleteResponse, GoalGetRequest,
        GoalGetResponse, GoalUpdateRequest, GoalUpdateResponse, PauseReason, TaskKind, TaskStatus,
    },
    tx::{Transaction, TxResult, payload, view},
};

pub fn get_goal(
    tx: &mut Transaction,
    caller: &Caller,
    request: &GoalGetRequest,
) -> TxResult<GoalGetResponse> {
    authorize(tx, caller, Action::Inspect)?;
    let task = find_goal_task(tx, caller, &request.goal_id)?;
    Ok(GoalGetResponse {
        goal: Some(get_reconciled_goal(tx, task.id)?),
    })
}

pub fn update_goal(
    tx: &mut Transaction,
    caller: &Caller,
    request: &GoalUpdateRequest,
) -> TxResult<GoalUpdateResponse> {
    caller.require(Action::Manage)?;
    let mut task = find_goal_task(tx, caller, &request.goal_id)?;
    caller.require_owner(&task)?;
    if !task.is_live() {
        return task
            .wrong_status_error("only a live goal can be changed")
            .into_result();
    }
    let stored = tx.get_required::<Goal>(task.id)?;
    let mut goal = Goal::clone(&stored);
    goal.limits = merge_limits(stored.limits, parse_limits(request.limits)?);
    clear_limits(&mut goal.limits, &request.clear_limits)?;
    if let Some(objective) = &request.objective
        && !goal.objective.has_text(objective)
    {
        validate_objective(objective)?;
        // The first objective is the task's input, which must remain readable.
        if goal.objective_revision > 1 {
            payload::discard_payload(tx, &mut task, &stored.objective);
        }
        goal.objective = payload::store_payload(tx, &mut task, objective);
        goal.objective_revision += 1;
    }
    if goal != *stored {
        let summary = if goal.objective == stored.objective {
            "its limits changed"
        } else {
            "its objective changed"
        };
        tx.record_event(&mut task, EventType::Updated, summary);
        if goal.limits != stored.limits {
            // Nothing required the earlier attempts to report their usage.
            if !is_metered(&stored.limits) {
                accept_unmeasured_usage(tx, &task, &mut goal)?;
            }
            remove_resolved_budget_blockers(tx, &mut task, &goal)?;
            tx.notify_topic(build_budget_topic(task.id));
        }
        tx.update(goal);
        tx.enqueue_reconcile(task.id);
    }
    Ok(GoalUpdateResponse {
        goal: Some(get_reconciled_goal(tx, task.id)?),
    })
}

fn remove_resolved_budget_blockers(
    tx: &mut Transaction,
    task: &mut Task,
    goal: &Goal,
) -> TxResult<()> {
    let exhaustion_reason = describe_exhausted_budget(tx, task, goal)?;
    if let Some(reason) = &exhaustion_reason {
        update_exhaustion_reason(tx, task, reason);
    }
    let is_usage_known = describe_unknown_usage(tx, task, goal)?.is_none();
    remove_blockers(tx, task, |blocker| match blocker.reason() {
        PauseReason::BudgetExhausted => exhaustion_reason.is_none(),
        PauseReason::BudgetUnavailable => is_usage_known,
        _ => false,
    })
}

pub fn complete_goal(
    tx: &mut Transaction,
    caller: &Caller,
    request: &GoalCompleteRequest,
) -> TxResult<GoalCompleteResponse> {
    caller.require(Action::Manage)?;
    validate::check_payload("result", &request.result)?;
    let task = find_goal_task(tx, caller, &request.goal_id)?;
    caller.require_owner(&task)?;
    let goal_id = task.id;
    if task.is_live() {
        let goal = tx.get_required::<Goal>(goal_id)?;
        finish_goal(tx, task, &goal, &request.result)?;
    } else if task.status != TaskStatus::Succeeded {
        return task
            .wrong_status_error("only a live goal can be completed")
            .into_result();
    }
    Ok(GoalCompleteResponse {
        goal: Some(get_reconciled_goal(tx, goal_id)?),
    })
}

/// Runs the pending reconciliations, and returns the goal for a response.
pub fn get_reconciled_goal(tx: &mut Transaction, goal_id: Id) -> TxResult<proto::Goal> {
    tx.reconcile_pending()?;
    let goal = tx.get_required::<Goal>(goal_id)?;
    let task = tx.get_task(goal_id)?;
    let mut size_limit = ResponseSizeLimit::default();
    let fits = size_limit.try_add(goal.objective.size_bytes())
        && size_limit.try_add(view::estimate_full_view_bytes(&task));
    Ok(proto::Goal {
        task: Some(if fits {
            view::build_full_view(tx, &task)?
        } else {
            view::build_preview(tx, &task)
        }),
        objective: payload::load_text(tx, &goal.objective)?,
        objective_revision: goal.objective_revision,
        budget: compute_budget(tx, &task)?,
        turns: goal.turn_count,
    })
}

pub fn validate_objective(objective: &str) -> ApiResult<()> {
    if objective.trim().is_empty() {
        return Err(ApiError::invalid_field(
            "objective",
            "is empty; describe the goal",
        ));
    }
    validate::check_payload("objective", objective)
}

fn find_goal_task(tx: &mut Transaction, caller: &Caller, goal_id: &str) -> TxResult<Task> {
    let task = find_task_by_id(tx, caller, goal_id)?;
    if task.kind() != TaskKind::Goal {
        return ErrorReason::NotFound.reject(format!("{task} is not a goal"));
    }
    Ok(task)
}
