//! The cron tick, which records exactly one outcome for each scheduled time that has passed.

use std::time::Duration;

use super::{
    outcome::link_task_to_fire,
    rewind::{end_rewind_if_reached, find_repeat_reason, rewind_schedules},
    template::instantiate_template,
};
use crate::{
    cron::Cron,
    handlers::sop::{AdmissionResult, admit_scheduled_run},
    model::{
        Id, Key, WallTime, format_optional_id,
        limits::{MAX_NAME_BYTES, ResponseSizeLimit, truncate_utf8},
        schedule::{BY_DUE_TIME, Schedule, ScheduleFire, ScheduleTemplate},
        task::State,
        telemetry_record::TelemetryRecord,
        time::{SECOND, format_duration},
    },
    proto::{Admission, Fire, Overlap},
    tx::{Transaction, TxError, TxResult},
};

/// Bounds the time for which a tick occupies the writer.
const TICK_BATCH_SIZE: usize = 512;
const FAILURE_RETRY_DELAY: Duration = Duration::from_mins(1);
const MAX_RETAINED_FIRES: usize = 100;
/// Enough for [`Overlap::Defer`]: one running task and one waiting.
const MAX_RECENT_TASKS: usize = 2;
const PAUSED_REASON: &str = "the schedule was paused";
const MAX_REASON_BYTES: usize = 2 * MAX_NAME_BYTES;

/// Fires one batch of due schedules. Returns `true` if more are due.
pub fn fire_due_schedules(tx: &mut Transaction) -> TxResult<bool> {
    if rewind_schedules(tx)? {
        return Ok(true);
    }
    let due_schedules = tx.scan(
        &BY_DUE_TIME,
        Key::new().range_until(tx.now()),
        TICK_BATCH_SIZE,
    )?;
    let mut size_limit = ResponseSizeLimit::default();
    let mut batch = Vec::new();
    for schedule in &due_schedules {
        if !size_limit.try_add(schedule.template_bytes as usize) {
            break;
        }
        batch.push(schedule);
    }
    let has_more = due_schedules.len() == TICK_BATCH_SIZE || batch.len() < due_schedules.len();
    tx.try_map(batch, |tx, schedule| {
        // Firing an earlier schedule may have ended a run of this one, and so changed it.
        let schedule = tx.get_required::<Schedule>(schedule.id)?;
        if let Err(error) = tx.run_isolated(|tx| fire_schedule(tx, Schedule::clone(&schedule)))? {
            // Otherwise it would stay due, ahead of every other schedule.
            tx.update(Schedule {
                next_fire_time: Some(tx.now() + FAILURE_RETRY_DELAY),
                skip_streak: schedule.skip_streak.saturating_add(1),
                last_skip_reason: truncate_utf8(&error.message, MAX_REASON_BYTES).into(),
                ..Schedule::clone(&schedule)
            });
        }
        Ok(())
    })?;
    Ok(has_more)
}

fn fire_schedule(tx: &mut Transaction, mut schedule: Schedule) -> TxResult<()> {
    let cron = schedule.parse_cron()?;
    end_rewind_if_reached(&mut schedule, &cron, tx.now());
    if schedule.is_paused {
        record_paused_fire(tx, &mut schedule, &cron)?;
        tx.update(schedule);
        return Ok(());
    }
    let now = tx.now();
    tx.record_telemetry(TelemetryRecord::ScheduleFired {
        lag: now - schedule.next_fire_time.unwrap_or(now),
    });
    // Normal tick latency must not count as an outage.
    let tick_interval = tx.policy().sop.maintenance_interval_secs * SECOND;
    let window = schedule.catch_up_window.max(2 * tick_interval);
    record_fire(tx, &mut schedule, &cron, now - window, |_, _| {
        let reason = format!(
            "the time is older than the catch-up window of {}",
            format_duration(window)
        );
        Ok(AdmissionResult::new(Admission::Missed, None, reason))
    })?;
    record_fire(tx, &mut schedule, &cron, now, |tx, schedule| {
        match tx.with_savepoint(|tx| admit_target(tx, schedule)) {
            Err(TxError::Rejected(error)) => Ok(AdmissionResult::skipped(error.message)),
            result => result,
        }
    })?;
    tx.update(schedule);
    Ok(())
}

/// Records all pending times as skipped. Consecutive paused times share one fire, so that a long
/// pause does not displace the history. The caller saves `schedule`.
pub fn record_paused_fire(
    tx: &mut Transaction,
    schedule: &mut Schedule,
    cron: &Cron,
) -> TxResult<()> {
    record_fire(tx, schedule, cron, tx.now(), |_, _| {
        Ok(AdmissionResult::skipped(PAUSED_REASON))
    })?;
    let [.., previous_id, latest_id] = schedule.fire_ids[..] else {
        return Ok(());
    };
    let (previous, latest) = tx.join(
        |tx| tx.find_readable::<ScheduleFire>(previous_id),
        |tx| tx.get_required::<ScheduleFire>(latest_id),
    )?;
    if let Some(previous) = previous
        && previous.outcome.reason == PAUSED_REASON
        && latest.outcome.reason == PAUSED_REASON
    {
        let mut merged = ScheduleFire::clone(&latest);
        merged.outcome.collapsed += previous.outcome.collapsed + 1;
        tx.update(merged);
        tx.delete::<ScheduleFire>(previous_id);
        schedule.fire_ids.retain(|&id| id != previous_id);
    }
    Ok(())
}

/// Records one fire, with the result of `admit`, for all pending times up to `until`. Does nothing
/// if there are none. The caller saves `schedule`.
fn record_fire(
    tx: &mut Transaction,
    schedule: &mut Schedule,
    cron: &Cron,
    until: WallTime,
    admit: impl FnOnce(&mut Transaction, &Schedule) -> TxResult<AdmissionResult>,
) -> TxResult<()> {
    let Some(first_time) = schedule.get_due_time(until) else {
        return Ok(());
    };
    let (collapsed_count, last_time) = cron
        .count_between(first_time.into(), until.into())
        .unwrap_or((0, first_time.into()));
    let AdmissionResult {
        admission,
        task_id,
        reason,
        is_cooldown,
    } = match find_repeat_reason(tx, schedule, cron, last_time.into())? {
        Some(reason) => AdmissionResult::skipped(reason),
        None => admit(tx, schedule)?,
    };
    schedule.set_next_fire_time(cron, until);

    let reason = truncate_utf8(&reason, MAX_REASON_BYTES);
    if task_id.is_none() && !is_cooldown {
        schedule.skip_streak = schedule.skip_streak.saturating_add(1);
        schedule.last_skip_reason = reason.into();
    } else {
        schedule.skip_streak = 0;
        schedule.last_skip_reason.clear();
    }
    let id = tx.allocate_id();
    if let (Admission::Started | Admission::Deferred, Some(task_id)) = (admission, task_id) {
        schedule.recent_task_ids.push(task_id);
        link_task_to_fire(tx, task_id, id)?;
    }
    if schedule.recent_task_ids.len() > MAX_RECENT_TASKS {
        schedule.recent_task_ids.remove(0);
    }
    let outcome = Fire {
        scheduled_time: Some(WallTime::from(last_time).to_timestamp()),
        admission: admission.into(),
        task_id: format_optional_id(task_id),
        reason: reason.into(),
        collapsed: collapsed_count as i64,
        ..Fire::default()
    };
    tx.insert(ScheduleFire {
        id,
        outcome,
        schedule_id: Some(schedule.id),
    });
    schedule.fire_ids.push(id);
    if schedule.fire_ids.len() > MAX_RETAINED_FIRES {
        let oldest_id = schedule.fire_ids.remove(0);
        tx.delete::<ScheduleFire>(oldest_id);
    }
    Ok(())
}

/// Starts the schedule's SOP run, task or goal, subject to its overlap policy.
fn admit_target(tx: &mut Transaction, schedule: &Schedule) -> TxResult<AdmissionResult> {
    if !schedule.has_template() {
        return admit_scheduled_run(tx, schedule);
    }
    tx.prefetch::<ScheduleTemplate>(schedule.id);
    let (admission, reason) = match (schedule.overlap, &list_overlapping_tasks(tx, schedule)?[..]) {
        (_, []) => (Admission::Started, String::new()),
        (Overlap::Defer, [live_id]) => {
            (Admission::Deferred, format!("it waits for task {live_id}"))
        }
        (Overlap::Defer, &[.., waiting_id]) => {
            return Ok(AdmissionResult::new(
                Admission::Coalesced,
                Some(waiting_id),
                "a task is already waiting",
            ));
        }
        (_, [.., live_id]) => {
            return Ok(AdmissionResult::skipped(format!(
                "task {live_id} is still live"
            )));
        }
    };
    let task_id = instantiate_template(tx, schedule)?;
    Ok(AdmissionResult::new(admission, Some(task_id), reason))
}

/// Returns the live tasks that the overlap policy considers, oldest first.
fn list_overlapping_tasks(tx: &mut Transaction, schedule: &Schedule) -> TxResult<Vec<Id>> {
    if schedule.overlap == Overlap::Allow {
        return Ok(Vec::new());
    }
    let states = tx.try_map(&schedule.recent_task_ids, |tx, &task_id| {
        tx.find_readable::<State>(task_id)
    })?;
    Ok(states
        .into_iter()
        .flatten()
        .filter(|task| task.is_live())
        .map(|task| task.id)
        .collect())
}
