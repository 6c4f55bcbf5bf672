//! Cancel and BatchCancel. A waiting task ends immediately, and a leased one is asked to stop.

use super::{
    batch::{BatchResult, IdPage, apply_to_batch, find_manageable_page},
    finish::finish_without_cascade,
    quarantine::rebuild_task,
};
use crate::{
    handlers::auth::{authorize, find_task_by_ref},
    model::{
        Action, Caller, ErrorReason, Id, Task,
        filter::Filter,
        limits::truncate_summary,
        task::{LIVE_STATUSES, StopCause},
    },
    proto::{BatchCancelRequest, CancelRequest, CancelResponse, EventType, TaskStatus},
    tx::{Transaction, TxError, TxResult, tree, view},
};

#[derive(Clone, Copy, PartialEq)]
pub enum CancelMode {
    /// The worker of a leased task has `cancel_grace` in which to stop.
    Graceful,
    /// A leased task ends immediately, as unconfirmed.
    Force,
}

pub struct CancelCommand<'a> {
    pub reason: &'a str,
    pub mode: CancelMode,
    /// The task whose cancel or end caused the command.
    pub origin_id: Id,
}

/// The effect of a cancel on one task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CancelEffect {
    Ended,
    Stopping,
}

pub fn cancel_task(
    tx: &mut Transaction,
    caller: &Caller,
    request: &CancelRequest,
) -> TxResult<CancelResponse> {
    authorize(tx, caller, Action::Cancel)?;
    let mut task = find_task_to_cancel(tx, caller, request)?;
    caller.require_owner(&task)?;
    if task.dependencies().failed_dependency_id.is_some() {
        task.dependencies_mut().failed_dependency_id = None;
        let summary = "a retry of its dependency will not restart it";
        tx.record_event(&mut task, EventType::Updated, summary);
    }
    let task_id = task.id;
    let mode = if request.force {
        CancelMode::Force
    } else {
        CancelMode::Graceful
    };
    let effects = cancel_tree(tx, task, &request.reason, mode)?;
    let count_effects = |expected| {
        effects
            .iter()
            .filter(|(_, effect)| *effect == expected)
            .count() as i32
    };
    Ok(CancelResponse {
        task: Some(view::build_reconciled_preview(tx, task_id)?),
        cancelled: count_effects(CancelEffect::Ended),
        stopping: count_effects(CancelEffect::Stopping),
    })
}

/// Also finds, by its id, a task that has an unreadable spec or state.
fn find_task_to_cancel(
    tx: &mut Transaction,
    caller: &Caller,
    request: &CancelRequest,
) -> TxResult<Task> {
    let error = match find_task_by_ref(tx, caller, &request.task) {
        Err(TxError::Rejected(error)) if error.reason == ErrorReason::Damaged => error,
        result => return result,
    };
    let task_ref = request.task.as_ref();
    if let Some(id) = task_ref.and_then(|task_ref| task_ref.id.parse().ok())
        && let Some(task) = rebuild_task(tx, id)?
        && caller.can_read(&task.spec)
    {
        return Ok(task);
    }
    error.into_result()
}

/// Cancels `task`, if it is live, and its live descendants.
pub fn cancel_tree(
    tx: &mut Transaction,
    task: Task,
    reason: &str,
    mode: CancelMode,
) -> TxResult<Vec<(Id, CancelEffect)>> {
    let command = CancelCommand {
        reason,
        mode,
        origin_id: task.id,
    };
    let mut effects = Vec::new();
    if task.is_live() {
        effects.push(apply_cancel(tx, task.clone(), &command)?);
    }
    effects.extend(cancel_descendants(tx, &task, &command)?);
    Ok(effects)
}

pub fn cancel_descendants(
    tx: &mut Transaction,
    task: &Task,
    command: &CancelCommand,
) -> TxResult<Vec<(Id, CancelEffect)>> {
    let mut descendants = tree::list_descendants(tx, task, &LIVE_STATUSES)?;
    let corrupt_ids = tree::list_corrupt_descendants(tx, task, &LIVE_STATUSES)?;
    descendants.extend(tx.try_map(corrupt_ids, rebuild_task)?.into_iter().flatten());
    tx.try_map(descendants, |tx, descendant| {
        apply_cancel(tx, descendant, command)
    })
}

fn apply_cancel(
    tx: &mut Transaction,
    mut task: Task,
    command: &CancelCommand,
) -> TxResult<(Id, CancelEffect)> {
    let is_first_request = task.cancel_request_time.is_none();
    if is_first_request {
        task.cancel_request_time = Some(tx.now());
        task.cancel_reason = truncate_summary(command.reason);
        task.cancelled_by = Some(command.origin_id);
    }
    if command.origin_id == task.id {
        task.cancelled_by = None;
    }
    // A rebuilt state has no attempt, and no lease is accepted for an unreadable spec.
    let can_confirm_stop = task.is_leased() && task.attempt > 0 && !task.spec.is_placeholder;
    if command.mode == CancelMode::Force || !can_confirm_stop {
        task.unconfirmed = task.is_leased();
        finish_without_cascade(tx, &mut task, TaskStatus::Cancelled)?;
        return Ok((task.id, CancelEffect::Ended));
    }
    if is_first_request {
        tx.request_stop(&mut task, StopCause::Cancel, command.reason);
    } else {
        tx.save_task(&mut task);
    }
    Ok((task.id, CancelEffect::Stopping))
}

pub fn find_batch_to_cancel(
    tx: &mut Transaction,
    caller: &Caller,
    request: &BatchCancelRequest,
    start_id: Option<Id>,
) -> TxResult<IdPage> {
    find_manageable_page(tx, caller, &request.filter, &LIVE_STATUSES, start_id)
}

/// Cancels the last tasks from [`find_batch_to_cancel`], if they still match `request`.
pub fn cancel_batch(
    tx: &mut Transaction,
    request: &BatchCancelRequest,
    task_ids: &[Id],
) -> TxResult<BatchResult<CancelEffect>> {
    let filter = Filter::new(&request.filter)?;
    let mode = if request.force {
        CancelMode::Force
    } else {
        CancelMode::Graceful
    };
    let is_applicable = |task: &Task| task.is_live() && filter.matches_task(task);
    apply_to_batch(tx, task_ids, is_applicable, |tx, task| {
        cancel_tree(tx, task, &request.reason, mode)
    })
}
