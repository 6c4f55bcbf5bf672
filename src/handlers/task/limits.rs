//! Pauses tasks that a limit has stopped, and resumes them when it is raised.

use super::{add_blocker, remove_blockers};
use crate::{
    handlers::{
        queue::refresh_wait_reason,
        usage::{
            build_budget_topic, check_task_limits, compute_tree_budget, find_budget_blocker,
            list_limited_tasks,
        },
    },
    model::{
        ApiError, Caller, ErrorReason, Id, Task,
        budget::{clear_limits, is_metered, merge_limits, parse_task_limits},
        task::LIVE_STATUSES,
    },
    proto::{Blocker, EventType, PauseReason, TaskKind, TaskStatus, UpdateLimitsRequest},
    tx::{Transaction, TxResult, tree},
};

/// Checks the limits of `task`, and pauses it if they have stopped its subtree.
pub fn reconcile_limits(tx: &mut Transaction, task: &mut Task) -> TxResult<()> {
    if task.limits.is_none() {
        return Ok(());
    }
    if task.budget_blocker.is_none() {
        check_task_limits(tx, task.clone())?;
        *task = tx.get_task(task.id)?;
    }
    match task.budget_blocker.as_deref().cloned() {
        Some(blocker) if task.is_live() && !task.is_leased() => add_blocker(tx, task, blocker),
        _ => Ok(()),
    }
}

pub fn set_task_limits(
    tx: &mut Transaction,
    mut task: Task,
    request: &UpdateLimitsRequest,
) -> TxResult<()> {
    if !matches!(
        task.kind(),
        TaskKind::Work | TaskKind::Flow | TaskKind::SopRun
    ) {
        let problem = format!(
            "names {task}, which belongs to {}; set the limits there",
            task.spec.root_id()
        );
        return ApiError::invalid_field("task", problem).into_result();
    }
    if task.is_pruning {
        return task
            .wrong_status_error("its tree is being pruned")
            .into_result();
    }
    let current = task.limits.as_deref().copied().unwrap_or_default();
    let mut limits = merge_limits(current, parse_task_limits(request.limits)?);
    clear_limits(&mut limits, &request.clear_limits)?;
    if limits == current {
        return Ok(());
    }
    task.limits = is_metered(&limits).then(|| Box::new(limits));
    tx.record_event(&mut task, EventType::Updated, "its limits changed");
    tx.enqueue_reconcile(task.id);
    tx.notify_topic(build_budget_topic(task.id));
    if let Some(reached) = try_lift_budget_stop(tx, task.id)? {
        let mut task = tx.get_task(task.id)?;
        let reason = format!("{task} {reached}");
        update_exhaustion_reason(tx, &mut task, &reason);
    }
    Ok(())
}

/// Replaces the reason in the BUDGET_EXHAUSTED messages of `task`, whose changed limits are still
/// reached. Each message keeps its remedy.
pub fn update_exhaustion_reason(tx: &mut Transaction, task: &mut Task, reason: &str) {
    let update_message = |blocker: &mut Blocker| {
        if blocker.reason() == PauseReason::BudgetExhausted
            && let Some((_, remedy)) = blocker.message.rsplit_once("; ")
        {
            blocker.message = format!("{reason}; {remedy}");
        }
    };
    task.blockers.iter_mut().for_each(update_message);
    if let Some(blocker) = task.budget_blocker.as_deref_mut() {
        update_message(blocker);
    }
    tx.save_task(task);
}

/// For a Resume of `task`: lifts each budget stop above it, and fails if a limit is still reached.
pub fn lift_covering_budget_stops(
    tx: &mut Transaction,
    caller: &Caller,
    task: &Task,
) -> TxResult<()> {
    for limited_task in list_limited_tasks(tx, task)? {
        if limited_task.budget_blocker.is_none() {
            continue;
        }
        caller.require_owner(&limited_task)?;
        if let Some(reached) = try_lift_budget_stop(tx, limited_task.id)? {
            return ErrorReason::StillBlocked.reject(format!(
                "{limited_task} {reached}; raise the limit with `tasklease task update {}` or \
                 UpdateLimits",
                limited_task.id
            ));
        }
    }
    Ok(())
}

/// Resumes the subtree that the limits of `task_id` stopped, and accepts its unmeasured usage. If a
/// limit is still reached, it resumes nothing and describes that limit.
fn try_lift_budget_stop(tx: &mut Transaction, task_id: Id) -> TxResult<Option<String>> {
    let mut task = tx.get_task(task_id)?;
    let budget = compute_tree_budget(tx, task.clone())?;
    if let Some(reached) = budget.allowance.describe_reached_limit() {
        return Ok(Some(reached));
    }
    task.accepted_unmeasured_calls = budget
        .total
        .count_unmeasured_calls(&budget.allowance.limits);
    let lifted_blocker = task.budget_blocker.take();
    tx.save_task(&mut task);
    if let Some(blocker) = lifted_blocker {
        resume_if_within_budget(tx, task_id)?;
        resume_descendants_within_budget(tx, &task, &[*blocker])?;
    }
    Ok(None)
}

/// Resumes what only `lifted_blockers` of `task` still held. If they were for unmeasured usage, its
/// descendants accept that usage too, since theirs is a part of it.
pub fn resume_descendants_within_budget(
    tx: &mut Transaction,
    task: &Task,
    lifted_blockers: &[Blocker],
) -> TxResult<()> {
    let is_unmeasured = |blocker: &Blocker| blocker.reason() == PauseReason::BudgetUnavailable;
    if lifted_blockers.iter().any(is_unmeasured) {
        let statuses = [&LIVE_STATUSES[..], &[TaskStatus::Succeeded]].concat();
        for descendant in tree::list_descendants(tx, task, &statuses)? {
            if descendant
                .budget_blocker
                .as_deref()
                .is_some_and(is_unmeasured)
            {
                try_lift_budget_stop(tx, descendant.id)?;
            }
        }
    }
    let descendants = tree::list_descendants(tx, task, &[TaskStatus::Queued, TaskStatus::Paused])?;
    tx.try_map(&descendants, |tx, descendant| {
        resume_if_within_budget(tx, descendant.id)
    })?;
    Ok(())
}

fn resume_if_within_budget(tx: &mut Transaction, task_id: Id) -> TxResult<()> {
    // Resuming an ancestor may have changed this task.
    let mut task = tx.get_task(task_id)?;
    if task.status == TaskStatus::Queued && !task.is_controller() {
        return refresh_wait_reason(tx, task);
    }
    if find_budget_blocker(tx, &task)?.is_none() {
        remove_blockers(tx, &mut task, Blocker::is_for_budget)?;
    }
    Ok(())
}
