//! Retry: restarts an ended task, and the descendants that its end cancelled.

use std::collections::BTreeSet;

use super::{
    dependencies::{find_unmet_dependency, reset_edges},
    insert::reserve_descendant_capacity,
};
use crate::{
    handlers::{
        auth::find_task_by_ref, delivery::get_initial_delivery_status, queue::enqueue_task,
    },
    model::{
        Action, Caller, Deadline, ErrorReason, Id, Task,
        task::{StopCause, UNSUCCESSFUL_STATUSES, format_status},
        validate,
    },
    proto::{EventType, Outcome, RetryRequest, RetryResponse, TaskKind, TaskStatus},
    tx::{Transaction, TxResult, payload, tree, view},
};

pub fn retry_task(
    tx: &mut Transaction,
    caller: &Caller,
    request: &RetryRequest,
) -> TxResult<RetryResponse> {
    caller.require(Action::Manage)?;
    let task = find_task_by_ref(tx, caller, &request.task)?;
    caller.require_owner(&task)?;
    task.check_revision(request.expected_revision)?;
    retry_tree(tx, &task)?;
    Ok(RetryResponse {
        task: Some(view::build_reconciled_preview(tx, task.id)?),
    })
}

/// Restarts `task`, its failed flows and its descendants, and returns the ids of all of them.
pub fn retry_tree(tx: &mut Transaction, task: &Task) -> TxResult<Vec<Id>> {
    check_retryable(tx, task)?;
    let mut restarted_ids = Vec::new();
    // A flow that failed because of this task waits for it again.
    for &ancestor_id in &task.spec.ancestor_ids {
        let ancestor = tx.get_task(ancestor_id)?;
        if ancestor.kind() == TaskKind::Flow && ancestor.status == TaskStatus::Failed {
            restart_task(tx, ancestor)?;
            restarted_ids.push(ancestor_id);
        }
    }
    let mut task = tx.get_task(task.id)?;
    if !task.is_live() {
        task.is_closed = task.kind() == TaskKind::Flow;
        restart_task(tx, task.clone())?;
        restarted_ids.push(task.id);
    }
    restarted_ids.extend(restart_descendants(tx, &task)?);
    Ok(restarted_ids)
}

fn check_retryable(tx: &mut Transaction, task: &Task) -> TxResult<()> {
    if !has_retryable_kind(task) {
        return task
            .wrong_status_error("only work and flows can be retried, so start a new one")
            .into_result();
    }
    let is_flow_with_failures = task.kind() == TaskKind::Flow
        && task.is_live()
        && !tree::scan_children(tx, task, &UNSUCCESSFUL_STATUSES, 1)?.is_empty();
    if !task.is_unsuccessful() && !is_flow_with_failures {
        return task
            .wrong_status_error("only a failed, timed out, cancelled or lost task can be retried")
            .into_result();
    }
    if task.is_pruning {
        return task
            .wrong_status_error("its tree is being pruned, so start a new one")
            .into_result();
    }
    if let Some(ancestor) = tree::find_closed_ancestor(tx, &task.spec)? {
        let status = format_status(ancestor.status);
        return ErrorReason::ParentClosed.reject(format!(
            "{task} is a descendant of {ancestor}, which is {status}; retry or replace that"
        ));
    }
    match find_unmet_dependency(tx, &task.spec)? {
        Some(unmet) => task
            .wrong_status_error(&format!("{}; retry or replace that", unmet.reason))
            .into_result(),
        None => Ok(()),
    }
}

pub fn has_retryable_kind(task: &Task) -> bool {
    matches!(task.kind(), TaskKind::Work | TaskKind::Flow)
}

/// Restarts each unsuccessful child of a restarted flow, and each descendant that a restarted task
/// cancelled. Skips the subtree of a task that remains cancelled. Returns the ids of those that had
/// ended.
fn restart_descendants(tx: &mut Transaction, retried: &Task) -> TxResult<Vec<Id>> {
    let mut restarted_ids: BTreeSet<_> = retried
        .ancestor_ids
        .iter()
        .copied()
        .chain([retried.id])
        .collect();
    let mut restarted_flow_ids = BTreeSet::new();
    if retried.kind() == TaskKind::Flow {
        restarted_flow_ids.insert(retried.id);
    }
    let mut still_cancelled_ids = BTreeSet::new();
    let statuses = [
        &UNSUCCESSFUL_STATUSES[..],
        &[TaskStatus::Running, TaskStatus::Succeeded],
    ]
    .concat();
    let descendants = tree::list_descendants(tx, retried, &statuses)?;
    // One load then serves every check in the loop.
    let ended_dependents = descendants
        .iter()
        .filter(|task| task.is_unsuccessful() && !task.spec.requested.depends_on.is_empty());
    tx.try_map(ended_dependents, |tx, task| {
        find_unmet_dependency(tx, &task.spec)
    })?;
    let mut reopened_ids = Vec::new();
    for mut task in descendants {
        let is_failed_flow_child = task.is_unsuccessful()
            && task
                .spec
                .parent_id()
                .is_some_and(|id| restarted_flow_ids.contains(&id));
        let is_cascade_reverted = task
            .cancelled_by
            .is_some_and(|id| restarted_ids.contains(&id));
        let has_cancelled_ancestor = task
            .ancestor_ids
            .iter()
            .any(|id| still_cancelled_ids.contains(id));
        let has_failed_dependency = task.dependencies().failed_dependency_id.is_some();
        let mut should_restart =
            (is_failed_flow_child || is_cascade_reverted || has_failed_dependency)
                && !has_cancelled_ancestor
                && has_retryable_kind(&task);
        if should_restart
            && task.is_unsuccessful()
            && let Some(unmet) = find_unmet_dependency(tx, &task.spec)?
        {
            unmet.update_cancel_reason(tx, &mut task);
            should_restart = false;
        }
        if !should_restart {
            if task.is_cancelled() {
                still_cancelled_ids.insert(task.id);
            }
            continue;
        }
        restarted_ids.insert(task.id);
        if task.kind() == TaskKind::Flow {
            restarted_flow_ids.insert(task.id);
        }
        if task.is_unsuccessful() {
            reopened_ids.push(task.id);
            restart_task(tx, task)?;
            continue;
        }
        // The task is still stopping, or succeeded despite the cancel.
        clear_cancel_request(&mut task);
        if task.is_leased() {
            task.latest_attempt.stop_cause = Some(StopCause::Restart);
        }
        tx.record_event(
            &mut task,
            EventType::Updated,
            "its cancel was withdrawn by a retry",
        );
    }
    Ok(reopened_ids)
}

fn restart_task(tx: &mut Transaction, mut task: Task) -> TxResult<()> {
    reopen_task(tx, &mut task)?;
    clear_cancel_request(&mut task);
    reset_edges(tx, &mut task)?;
    payload::set_result(tx, &mut task, "");
    // An approval was for the run that ended, so the task asks again.
    payload::set_resume_input(tx, &mut task, "");
    super::journal::discard_answers(&mut task);
    task.error.clear();
    task.failure_count = 0;
    task.short_pause_count = 0;
    task.provider_outage = None;
    if task.is_controller() {
        task.status = TaskStatus::Running;
        tx.enqueue_reconcile(task.id);
    } else {
        task.ready_time = validate::parse_timestamp("not_before", task.spec.requested.not_before)?
            .map(Deadline::Wall);
        enqueue_task(tx, &mut task)?;
    }
    tx.record_event(&mut task, EventType::Requeued, "retried");
    Ok(())
}

/// Resets the fields that were set when `task` ended. The caller sets the new status.
pub fn reopen_task(tx: &mut Transaction, task: &mut Task) -> TxResult<()> {
    if !task.ancestor_ids.is_empty() {
        let root = tx.get_task(task.spec.root_id())?;
        reserve_descendant_capacity(tx, root, task.kind())?;
    }
    if task.dependencies().dependent_bound > 0 {
        tx.enqueue_propagation(task.id);
    }
    task.delivery_status = get_initial_delivery_status(&task.spec, task.notify_policy);
    task.delivery_error.clear();
    task.outcome = Outcome::Unspecified;
    task.end_time = None;
    task.cleanup_time = None;
    task.unconfirmed = false;
    Ok(())
}

fn clear_cancel_request(task: &mut Task) {
    task.cancel_request_time = None;
    task.cancelled_by = None;
    task.cancel_reason.clear();
}
