//! Stops the tasks that a limit covers, once it is exhausted or cannot be enforced.

use super::budget::{compute_tree_budget, list_limited_tasks};
use super::reservation::build_budget_topic;
use crate::{
    handlers::queue::refresh_wait_reason,
    model::{
        Id, Task,
        task::{StopCause, create_blocker},
    },
    proto::{Blocker, PauseReason, TaskKind, TaskStatus},
    tx::{Transaction, TxResult, tree},
};

/// Returns the blocker of the outermost limit that has stopped `task`, if any.
pub fn find_budget_blocker(tx: &mut Transaction, task: &Task) -> TxResult<Option<Blocker>> {
    Ok(list_limited_tasks(tx, task)?
        .iter()
        .find_map(get_own_budget_blocker))
}

/// Returns the blocker with which the limits of `limited_task` have stopped its subtree, if any.
pub fn get_own_budget_blocker(limited_task: &Task) -> Option<Blocker> {
    match limited_task.kind() {
        _ if limited_task.is_quarantined() => Some(create_blocker(
            PauseReason::BudgetUnavailable,
            format!("{limited_task} is quarantined"),
        )),
        TaskKind::Goal => limited_task
            .blockers
            .iter()
            .find(|blocker| blocker.is_for_budget())
            .cloned(),
        _ => limited_task.budget_blocker.as_deref().cloned(),
    }
}

/// Stops the subtree of `task`, which has limits, if they are reached or its usage cannot be
/// compared with them. A goal's controller does this for a goal.
pub fn check_task_limits(tx: &mut Transaction, task: Task) -> TxResult<()> {
    let task_id = task.id;
    let budget = compute_tree_budget(tx, task)?;
    let task = &budget.task;
    if let Some(reached) = budget.allowance.describe_reached_limit() {
        return stop_for_exhausted_limit(tx, task_id, &format!("{task} {reached}"));
    }
    if budget
        .total
        .count_unmeasured_calls(&budget.allowance.limits)
        > task.accepted_unmeasured_calls
    {
        let message = describe_unmeasured_usage(task);
        return stop_subtree(
            tx,
            task_id,
            create_blocker(PauseReason::BudgetUnavailable, message),
        );
    }
    Ok(())
}

pub fn describe_unmeasured_usage(task: &Task) -> String {
    format!(
        "{task} has a call of unknown usage or cost, or an attempt that reported none; meter its \
         worker, or add the model to [prices], and resume to accept the gap"
    )
}

pub fn stop_for_exhausted_limit(tx: &mut Transaction, task_id: Id, reason: &str) -> TxResult<()> {
    tx.notify_topic(build_budget_topic(task_id));
    let task = tx.get_task(task_id)?;
    if task.limits.is_none()
        && let Some(controller) = tx.get_controller(task.kind())
    {
        return controller.handle_budget_exhausted(tx, task, reason);
    }
    let message = format!("{reason}; raise the limit with `tasklease task update {task_id}`");
    stop_subtree(
        tx,
        task_id,
        create_blocker(PauseReason::BudgetExhausted, message),
    )
}

/// Asks running tasks to stop and makes queued ones wait, until the limits of `task_id` are raised.
fn stop_subtree(tx: &mut Transaction, task_id: Id, blocker: Blocker) -> TxResult<()> {
    let mut limited_task = tx.get_task(task_id)?;
    if limited_task.budget_blocker.is_some() {
        return Ok(());
    }
    limited_task.budget_blocker = Some(Box::new(blocker.clone()));
    tx.save_task(&mut limited_task);
    tx.enqueue_reconcile(task_id);
    let descendants = tree::list_descendants(
        tx,
        &limited_task,
        &[TaskStatus::Queued, TaskStatus::Running],
    )?;
    tx.try_map(
        [limited_task].into_iter().chain(descendants),
        |tx, mut task| {
            if task.is_leased() && task.latest_attempt.stop_cause.is_none() {
                tx.request_stop(&mut task, StopCause::Budget, &blocker.message);
            } else if task.status == TaskStatus::Queued && !task.is_controller() {
                refresh_wait_reason(tx, task)?;
            }
            Ok(())
        },
    )?;
    Ok(())
}
