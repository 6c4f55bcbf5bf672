//! Adds and removes blockers. A task is paused while it has at least one.

use super::journal::{close_approval_gate, open_approval_gate, record_wait_timeout};
use super::limits::resume_descendants_within_budget;
use crate::{
    handlers::{
        delivery::enqueue_pause_deliveries,
        queue::{dequeue_task, enqueue_task, refresh_descendants},
    },
    model::{
        ApiError, ApiResult, Task, WallTime, limits::MAX_SUMMARY_BYTES, task::create_blocker,
        time::SECOND, validate,
    },
    proto::{Blocker, EventType, PauseReason, TaskKind, TaskStatus},
    tx::{Transaction, TxResult, tree},
};

/// Validates the blocker of a request.
pub fn parse_blocker(blocker: Option<&Blocker>, default_reason: PauseReason) -> ApiResult<Blocker> {
    let Some(blocker) = blocker else {
        return Ok(create_blocker(default_reason, ""));
    };
    let reason = match validate::parse_enum("blocker.reason", blocker.reason)? {
        PauseReason::Unspecified => default_reason,
        // An approver must see all of what it approves.
        reason @ PauseReason::Approval => {
            validate::check_size("blocker.message", blocker.message.len(), MAX_SUMMARY_BYTES)?;
            reason
        }
        reason @ PauseReason::Message => reason,
        // The other values after `Children` are the server's.
        reason if reason <= PauseReason::Children => reason,
        reason => {
            let problem = format!(
                "is {}, which only the server sets; choose another",
                reason.as_str_name()
            );
            return Err(ApiError::invalid_field("blocker.reason", problem));
        }
    };
    validate::parse_timestamp("blocker.until", blocker.until)?;
    validate::check_name("blocker.topic", &blocker.topic)?;
    Ok(Blocker {
        until: blocker.until,
        topic: blocker.topic.clone(),
        ..create_blocker(reason, &blocker.message)
    })
}

/// Pauses `task`. `blocker` replaces any blocker that has the same reason.
pub fn add_blocker(tx: &mut Transaction, task: &mut Task, blocker: Blocker) -> TxResult<()> {
    if task.blockers.contains(&blocker) {
        return Ok(());
    }
    if blocker.reason() == PauseReason::Approval {
        open_approval_gate(tx, task, &blocker.message);
    }
    let was_paused = task.status == TaskStatus::Paused;
    task.blockers
        .retain(|existing| existing.reason != blocker.reason);
    task.blockers.push(blocker.clone());
    dequeue_task(tx, task);
    task.status = TaskStatus::Paused;
    tx.record_event(task, EventType::Paused, &blocker.message);
    if blocker.requires_human_action() {
        enqueue_pause_deliveries(tx, task)?;
    }
    if task.is_controller() && !was_paused {
        refresh_descendants(tx, task)?;
    }
    tx.enqueue_reconcile(task.id);
    Ok(())
}

/// Removes the blockers that match `predicate`, and resumes `task` if none remains.
pub fn remove_blockers(
    tx: &mut Transaction,
    task: &mut Task,
    predicate: impl Fn(&Blocker) -> bool,
) -> TxResult<()> {
    if !task.blockers.iter().any(&predicate) {
        return Ok(());
    }
    for blocker in task.blockers.clone().into_iter().filter(&predicate) {
        match blocker.reason() {
            PauseReason::Approval => close_approval_gate(tx, task),
            PauseReason::Message => record_wait_timeout(tx, task, &blocker.topic)?,
            _ => {}
        }
    }
    let removed: Vec<_> = task
        .blockers
        .extract_if(.., |blocker| predicate(blocker))
        .collect();
    tx.enqueue_reconcile(task.id);
    if !task.blockers.is_empty() {
        tx.record_event(task, EventType::Updated, "one of its blockers cleared");
    } else if let Some(controller) = tx.get_controller(task.kind()) {
        controller.activate(tx, task)?;
        tx.record_event(task, EventType::Resumed, "");
        refresh_descendants(tx, task)?;
    } else {
        enqueue_task(tx, task)?;
        tx.record_event(task, EventType::Resumed, "");
    }
    // A goal's budget stop is its blocker, and any other task's is `budget_blocker`.
    if task.kind() == TaskKind::Goal && removed.iter().any(Blocker::is_for_budget) {
        resume_descendants_within_budget(tx, task, &removed)?;
    }
    Ok(())
}

pub fn resume_if_children_ended(tx: &mut Transaction, task: &mut Task) -> TxResult<()> {
    if task.is_blocked_by(PauseReason::Children) && !tree::has_live_descendant(tx, task)? {
        remove_blockers(tx, task, |blocker| {
            blocker.reason() == PauseReason::Children
        })?;
    }
    Ok(())
}

pub fn remove_expired_blockers(tx: &mut Transaction, task: &mut Task) -> TxResult<()> {
    let now = tx.now();
    remove_blockers(tx, task, |blocker| is_expired_at(blocker, now))
}

/// Returns `true` if `blocker` has expired, or expires within one second.
pub fn expires_soon(tx: &Transaction, blocker: &Blocker) -> bool {
    is_expired_at(blocker, tx.now() + SECOND)
}

fn is_expired_at(blocker: &Blocker, time: WallTime) -> bool {
    blocker
        .until
        .is_some_and(|until| WallTime::from_timestamp(until) <= time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_blocker_rejects_server_reason() {
        let blocker = create_blocker(PauseReason::NoProgress, "");
        let error = parse_blocker(Some(&blocker), PauseReason::Operator).unwrap_err();
        assert_eq!(error.field.as_deref(), Some("blocker.reason"));
    }

    #[test]
    fn blocker_without_until_never_expires() {
        assert!(!is_expired_at(&Blocker::default(), WallTime::MAX));
    }
}
