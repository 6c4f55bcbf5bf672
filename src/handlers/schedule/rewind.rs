//! Moves schedules back after a backward step of the wall clock, so that they continue to fire.

use std::time::Duration;

use crate::{
    cron::Cron,
    model::{
        Key, WallTime,
        schedule::{BY_NAME, Schedule, ScheduleFire},
        time::JUMP_THRESHOLD,
    },
    proto::Admission,
    tx::{Transaction, TxResult},
};

const REWIND_BATCH_SIZE: usize = 512;

/// Rewinds one batch of schedules, if the clock has stepped back. Returns `true` if more remain.
pub fn rewind_schedules(tx: &mut Transaction) -> TxResult<bool> {
    let Some(mut step) = tx.metadata().last_backward_step.as_deref().cloned() else {
        return Ok(false);
    };
    let Some(from_time) = step.rewind_from_time else {
        return Ok(false);
    };
    let range = Key::new().text(&step.next_schedule_name).range_to_end();
    let mut schedules = tx.scan(&BY_NAME, range, REWIND_BATCH_SIZE + 1)?;
    let has_more = schedules.len() > REWIND_BATCH_SIZE;
    match schedules.pop_if(|_| has_more) {
        Some(next) => step.next_schedule_name.clone_from(&next.name),
        None => step.rewind_from_time = None,
    }
    tx.map_isolated(&schedules, |tx, schedule| {
        rewind_schedule(tx, Schedule::clone(schedule), from_time)
    })?;
    tx.metadata_mut().last_backward_step = Some(Box::new(step));
    Ok(has_more)
}

fn rewind_schedule(
    tx: &mut Transaction,
    mut schedule: Schedule,
    from_time: WallTime,
) -> TxResult<()> {
    let cron = schedule.parse_cron()?;
    if mark_rewound(&mut schedule, from_time, tx.now()) {
        schedule.set_next_fire_time(&cron, tx.now());
        tx.update(schedule);
    }
    Ok(())
}

/// Returns a copy whose expression may be set. That moves `next_fire_time`, from which a pending
/// rewind would learn which times have outcomes.
pub fn copy_for_update(tx: &Transaction, stored: &Schedule) -> Schedule {
    let mut schedule = stored.clone();
    let step = tx.metadata().last_backward_step.as_ref();
    if let Some(from_time) = step.and_then(|step| step.rewind_from_time) {
        mark_rewound(&mut schedule, from_time, tx.now());
    }
    schedule
}

/// Returns `true` if `schedule` has processed a time after `now`.
fn mark_rewound(schedule: &mut Schedule, from_time: WallTime, now: WallTime) -> bool {
    // A time that was due at the step has no outcome yet.
    let processed_time = schedule
        .get_due_time(from_time)
        .map_or(from_time, |due_time| due_time - Duration::from_micros(1));
    if processed_time > now {
        schedule.rewound_from_time = schedule.rewound_from_time.max(Some(processed_time));
    }
    processed_time > now
}

/// Ends the rewind of `schedule` if the clock has reached the time from which it stepped back. The
/// times that a return of the clock passes have outcomes already, so they are not caught up.
pub fn end_rewind_if_reached(schedule: &mut Schedule, cron: &Cron, now: WallTime) {
    if let Some(from_time) = schedule.rewound_from_time.take_if(|time| *time <= now)
        && schedule.get_due_time(from_time).is_some()
    {
        schedule.set_next_fire_time(cron, from_time);
    }
}

/// Returns the reason to skip `fire_time`, if it started a task before the clock stepped back.
pub fn find_repeat_reason(
    tx: &mut Transaction,
    schedule: &Schedule,
    cron: &Cron,
    fire_time: WallTime,
) -> TxResult<Option<String>> {
    let Some(from_time) = schedule.rewound_from_time else {
        return Ok(None);
    };
    // As at the end of daylight saving time, such an expression follows elapsed time. Skipping
    // would stop it for as long as the step.
    if cron.has_wildcard_time() && from_time - tx.now() > JUMP_THRESHOLD {
        return Ok(None);
    }
    let fires = tx.try_map(&schedule.fire_ids, |tx, &id| tx.get::<ScheduleFire>(id))?;
    let earlier_fire = fires.into_iter().flatten().find(|fire| {
        fire.outcome.scheduled_time == Some(fire_time.to_timestamp())
            && matches!(
                fire.outcome.admission(),
                Admission::Started | Admission::Deferred
            )
    });
    Ok(earlier_fire.map(|fire| {
        format!(
            "the time started task {} before the clock stepped back",
            fire.outcome.task_id
        )
    }))
}
