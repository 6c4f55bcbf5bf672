//! Ends attempts and tasks. Every kind of task ends through this module.

use std::time::Duration;

use super::{
    cancel::{CancelCommand, CancelMode, cancel_descendants},
    journal::close_approval_gate,
    pause::pause_attempt,
};
use crate::{
    handlers::{
        delivery::record_task_end,
        queue::{dequeue_task, enqueue_task},
        usage::{find_budget_blocker, find_quota_blocker, release_attempt_reservations},
    },
    model::{
        Task,
        task::{StopCause, format_end},
    },
    proto::{Blocker, EventType, TaskKind, TaskStatus},
    tx::{Transaction, TxResult, tree},
};

/// Whether a failed attempt may be followed by another, within `max_attempts`.
#[derive(Clone, Copy, PartialEq)]
pub enum RetryMode {
    Allowed,
    Disallowed,
}

/// Ends the latest attempt, and then either requeues or ends the task.
pub fn finish_attempt(
    tx: &mut Transaction,
    mut task: Task,
    status: TaskStatus,
    retry_mode: RetryMode,
) -> TxResult<()> {
    task.provider_outage = None;
    let status = match (status, task.latest_attempt.stop_cause) {
        (TaskStatus::Succeeded, _) => status,
        (_, Some(StopCause::Restart)) => return requeue_task(tx, task, Duration::ZERO),
        (_, Some(StopCause::Budget)) => {
            let blocker = find_budget_blocker(tx, &task)?;
            return pause_for_limit(tx, task, blocker);
        }
        (_, Some(StopCause::Quota)) => {
            let blocker = find_quota_blocker(tx, task.id)?;
            return pause_for_limit(tx, task, blocker);
        }
        (_, Some(StopCause::Timeout)) => TaskStatus::TimedOut,
        (_, Some(StopCause::Cancel) | None) => status,
    };
    if matches!(
        status,
        TaskStatus::Failed | TaskStatus::TimedOut | TaskStatus::Lost
    ) {
        task.failure_count = task.failure_count.saturating_add(1);
        let has_attempts_left = task.failure_count < task.spec.max_attempts() && task.is_live();
        if retry_mode == RetryMode::Allowed && has_attempts_left && !task.is_cancelled() {
            let delay = task.spec.get_retry_delay(task.failure_count);
            return requeue_task(tx, task, delay);
        }
    }
    finish_task(tx, task, status)
}

/// Ends `task`. Cancels its descendants if it did not succeed, or if it is a goal or an SOP run.
pub fn finish_task(tx: &mut Transaction, mut task: Task, status: TaskStatus) -> TxResult<()> {
    finish_without_cascade(tx, &mut task, status)?;
    let must_cancel_descendants =
        status != TaskStatus::Succeeded || matches!(task.kind(), TaskKind::Goal | TaskKind::SopRun);
    if task.has_children && must_cancel_descendants {
        let reason = format!("{task} {}", format_end(status));
        let command = CancelCommand {
            reason: &reason,
            mode: CancelMode::Graceful,
            origin_id: task.id,
        };
        cancel_descendants(tx, &task, &command)?;
    }
    Ok(())
}

/// Ends `task` and leaves its descendants unchanged.
pub fn finish_without_cascade(
    tx: &mut Transaction,
    task: &mut Task,
    status: TaskStatus,
) -> TxResult<()> {
    release_attempt_reservations(tx, task)?;
    dequeue_task(tx, task);
    close_approval_gate(tx, task);
    let state = &mut **task;
    state.status = status;
    state.blockers.clear();
    state.end_time = Some(tx.now());
    state.ready_time = None;
    state.wake_time = None;
    tree::extend_retention(tx, task)?;
    let summary = if task.error.is_empty() {
        task.cancel_reason.clone()
    } else {
        task.error.clone()
    };
    record_task_end(tx, task, &summary)?;
    for &ancestor_id in &task.ancestor_ids {
        tx.enqueue_reconcile(ancestor_id);
    }
    if task.dependencies().dependent_bound > 0 {
        tx.enqueue_propagation(task.id);
    }
    if task.is_controller() || task.schedule_fire_id.is_some() {
        tx.enqueue_reconcile(task.id);
    }
    Ok(())
}

/// Returns `true` if the sweeper marked an abandoned attempt as lost, and no cancel or timeout has
/// applied since. The attempt's worker may then still report its result.
pub fn is_presumed_lost(task: &Task) -> bool {
    let attempt = &task.latest_attempt;
    let is_revertible = task.is_live() || task.status == TaskStatus::Lost;
    is_revertible && attempt.recovery_deadline.is_some() && attempt.stop_cause.is_none()
}

/// Reverts the failure that the sweeper counted if it marked the latest attempt as lost.
pub fn revert_lost_attempt_failure(task: &mut Task) {
    if !task.is_leased() {
        task.failure_count = task.failure_count.saturating_sub(1);
        task.unconfirmed = false;
    }
}

/// Does not count as a failed attempt, and cancels no descendant.
fn pause_for_limit(tx: &mut Transaction, mut task: Task, blocker: Option<Blocker>) -> TxResult<()> {
    task.error.clear();
    match blocker {
        Some(blocker) => pause_attempt(tx, task, blocker),
        // The limit was raised while the worker was stopping.
        None => requeue_task(tx, task, Duration::ZERO),
    }
}

fn requeue_task(tx: &mut Transaction, mut task: Task, delay: Duration) -> TxResult<()> {
    release_attempt_reservations(tx, &mut task)?;
    task.ready_time = Some(tx.compute_deadline(delay));
    task.unconfirmed = false;
    // The owner may have paused the task between the lease's expiry and the worker's late report.
    if task.status != TaskStatus::Paused {
        enqueue_task(tx, &mut task)?;
    }
    let error = task.error.clone();
    tx.record_event(&mut task, EventType::Requeued, &error);
    Ok(())
}
