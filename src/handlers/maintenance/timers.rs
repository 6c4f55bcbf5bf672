//! Handles the timers of tasks: lease expiry, timeouts, stop deadlines and the ends of waits.

use std::ops::Range;

use super::run_jobs;
use crate::{
    handlers::{
        delivery::{has_open_deliveries, sweep_deliveries},
        queue::{has_recent_starts, refresh_wait_reason, reindex_tasks},
        quota::sweep_quotas,
        task::{RetryMode, finish_attempt, remove_expired_blockers, sweep_deferred_edges},
        usage::{has_expiring_reservations, sweep_reservations},
    },
    model::{
        Key, Task,
        task::{
            StopCause,
            indexes::{BY_DUE_TIME, Timer, timer_prefix},
        },
        time::format_duration,
    },
    proto::{EventType, TaskStatus, WaitingFor},
    tx::{Transaction, TxResult},
};

/// Applies to each kind of timer, and bounds the time for which a sweep occupies the writer.
const SWEEP_BATCH_SIZE: usize = 256;

/// Handles one batch of expired timers. Returns `true` if more have expired.
pub fn sweep_timers(tx: &mut Transaction) -> TxResult<bool> {
    run_jobs(
        tx,
        &[
            sweep_attempt_timers,
            sweep_wall_waits,
            sweep_service_waits,
            sweep_deferred_edges,
            sweep_deliveries,
            sweep_reservations,
            sweep_quotas,
            reindex_tasks,
            commit_heartbeat,
        ],
    )
}

fn sweep_attempt_timers(tx: &mut Transaction) -> TxResult<bool> {
    let due_range = timer_prefix(Timer::Attempt).range_until(tx.service_time());
    sweep_due_tasks(tx, due_range, handle_attempt_timer)
}

fn sweep_wall_waits(tx: &mut Transaction) -> TxResult<bool> {
    let due_range = timer_prefix(Timer::WallWait).range_until(tx.now());
    sweep_due_tasks(tx, due_range, handle_wait_timer)
}

fn sweep_service_waits(tx: &mut Transaction) -> TxResult<bool> {
    let due_range = timer_prefix(Timer::ServiceWait).range_until(tx.service_time());
    sweep_due_tasks(tx, due_range, handle_wait_timer)
}

/// Quarantines a task if `handle_timer` fails, so that it blocks no other.
fn sweep_due_tasks(
    tx: &mut Transaction,
    due_range: Range<Key>,
    handle_timer: impl Fn(&mut Transaction, Task) -> TxResult<()>,
) -> TxResult<bool> {
    let due_tasks = tx.scan(&BY_DUE_TIME, due_range.clone(), SWEEP_BATCH_SIZE)?;
    tx.try_map(&due_tasks, |tx, state| {
        tx.run_or_quarantine(state.id, |tx| {
            // Handling an earlier task may have changed this one's timer.
            if let Some(task) = tx.find_task(state.id)?
                && (BY_DUE_TIME.key)(&task).is_some_and(|key| due_range.contains(&key))
            {
                handle_timer(tx, task)?;
            }
            tx.reconcile_pending()
        })
    })?;
    Ok(due_tasks.len() == SWEEP_BATCH_SIZE)
}

fn handle_attempt_timer(tx: &mut Transaction, mut task: Task) -> TxResult<()> {
    let now = tx.service_time();
    let attempt = &task.latest_attempt;
    if attempt.stop_cause.is_some() {
        return finish_unconfirmed(
            tx,
            task,
            TaskStatus::Cancelled,
            "its worker did not confirm that it stopped",
        );
    }
    if attempt
        .recovery_deadline
        .is_some_and(|deadline| deadline <= now)
    {
        return finish_unconfirmed(
            tx,
            task,
            TaskStatus::Lost,
            "its lease expired, and its worker did not renew it",
        );
    }
    if attempt.timeout_time <= now {
        let reason = format!(
            "it ran for longer than its timeout of {}",
            format_duration(task.spec.timeout())
        );
        tx.request_stop(&mut task, StopCause::Timeout, &reason);
    } else {
        let grace = attempt
            .lease_ttl
            .min(tx.policy().tasks.recovery_grace.as_duration());
        task.latest_attempt.recovery_deadline = Some(attempt.expire_time + grace);
        tx.record_event(&mut task, EventType::LeaseLapsed, "");
    }
    Ok(())
}

/// Ends an attempt whose worker may still be running.
fn finish_unconfirmed(
    tx: &mut Transaction,
    mut task: Task,
    status: TaskStatus,
    error: &str,
) -> TxResult<()> {
    task.error = error.into();
    task.unconfirmed = true;
    finish_attempt(tx, task, status, RetryMode::Allowed)
}

fn handle_wait_timer(tx: &mut Transaction, mut task: Task) -> TxResult<()> {
    if let Some(wake_time) = task.wake_time.filter(|&time| tx.is_due(time)) {
        task.wake_time = None;
        if let Some(controller) = tx.get_controller(task.kind()) {
            controller.handle_wake_timer(tx, &mut task, wake_time)?;
        }
        tx.save_task(&mut task);
        if task.wake_time.is_none() {
            tx.enqueue_reconcile(task.id);
        }
    }
    remove_expired_blockers(tx, &mut task)?;
    if task.waiting_for == WaitingFor::Time {
        refresh_wait_reason(tx, task)?;
    }
    Ok(())
}

/// Keeps the service clock running on an idle server, while any task, rate or delivery depends on it.
fn commit_heartbeat(tx: &mut Transaction) -> TxResult<bool> {
    if tx.is_heartbeat_due() {
        let first_tasks = tx.try_map([Timer::Attempt, Timer::ServiceWait], |tx, timer| {
            tx.find_first(&BY_DUE_TIME, timer_prefix(timer).prefix_range())
        })?;
        if first_tasks.iter().any(Option::is_some)
            || has_recent_starts(tx)
            || has_open_deliveries(tx)?
            || has_expiring_reservations(tx)?
        {
            tx.force_commit();
        }
    }
    Ok(false)
}
