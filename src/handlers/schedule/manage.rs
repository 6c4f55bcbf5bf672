//! ScheduleSet, SchedulePause and ScheduleDelete.

use std::time::Duration;

use prost::Message;

use super::{
    read::{build_schedule_view, can_modify, find_readable_schedule},
    rewind::copy_for_update,
    sop_triggers::SOP_TRIGGER_PREFIX,
    template::{build_goal_template, build_task_template},
    tick::record_paused_fire,
};
use crate::{
    cron::Cron,
    handlers::sop::{authorize_run, find_sop},
    model::{
        Action, ApiError, Caller, ErrorReason, Key,
        budget::{is_metered, parse_task_limits},
        schedule::{BY_NAME, Schedule, ScheduleFire, ScheduleTemplate},
        time::DAY,
        validate,
    },
    proto::{
        Overlap, ScheduleDeleteRequest, ScheduleDeleteResponse, SchedulePauseRequest,
        SchedulePauseResponse, ScheduleSetRequest, ScheduleSetResponse, TaskSpec, schedule::Target,
    },
    tx::{Transaction, TxResult},
};

const DEFAULT_CATCH_UP_WINDOW: Duration = DAY;

pub fn set_schedule(
    tx: &mut Transaction,
    caller: &Caller,
    request: &ScheduleSetRequest,
) -> TxResult<ScheduleSetResponse> {
    caller.require(Action::Manage)?;
    let requested = request.schedule.clone().unwrap_or_default();
    validate::check_required_name("schedule.name", &requested.name)?;
    if requested.name.starts_with(SOP_TRIGGER_PREFIX) {
        let problem =
            "starts with \"sop:\", which is reserved for SOP triggers; change those in SOP.toml";
        return ApiError::invalid_field("schedule.name", problem).into_result();
    }
    let cron = Cron::parse_upcoming(&requested.expression, &requested.time_zone, tx.now().into())
        .map_err(ApiError::from)?;
    let overlap = match validate::parse_enum("schedule.overlap", requested.overlap)? {
        Overlap::Unspecified => Overlap::Skip,
        overlap => overlap,
    };
    let catch_up_window =
        validate::parse_duration("schedule.catch_up_window", requested.catch_up_window)?;

    let name_range = Key::new().text(&requested.name).prefix_range();
    let stored = tx.scan_deleting_corrupt(&BY_NAME, name_range, 1)?.pop();
    let mut schedule = match &stored {
        Some(stored) if !can_modify(caller, stored) => {
            return ErrorReason::NotAllowed.reject(format!(
                "another token has set the schedule {:?}; choose another name",
                stored.name
            ));
        }
        Some(stored) => copy_for_update(tx, stored),
        None => create_schedule(tx, requested.name),
    };
    let had_template = stored.as_ref().is_some_and(|stored| stored.has_template());
    if had_template {
        // A row must be read before it is replaced.
        tx.find_readable::<ScheduleTemplate>(schedule.id)?;
        tx.delete::<ScheduleTemplate>(schedule.id);
    }
    schedule.overlap = overlap;
    schedule.catch_up_window = catch_up_window.unwrap_or(DEFAULT_CATCH_UP_WINDOW);
    schedule.requester = caller.to_requester();
    set_target(tx, caller, &mut schedule, requested.target)?;
    let sop_limits = parse_task_limits(requested.sop_limits)?;
    schedule.sop_limits = is_metered(&sop_limits).then(|| Box::new(sop_limits));
    if schedule.sop_limits.is_some() && schedule.sop_name.is_empty() {
        let problem = "applies only to an sop; set the limits in the target";
        return ApiError::invalid_field("schedule.sop_limits", problem).into_result();
    }
    schedule.set_expression(&requested.expression, &cron, tx.now());
    if stored.is_some() {
        tx.update(schedule.clone());
    } else {
        tx.insert(schedule.clone());
    }
    Ok(ScheduleSetResponse {
        schedule: Some(build_schedule_view(tx, &schedule)?),
    })
}

/// Allocates an id for a new schedule. The caller inserts the row.
pub fn create_schedule(tx: &mut Transaction, name: String) -> Schedule {
    Schedule {
        id: tx.allocate_id(),
        name,
        catch_up_window: DEFAULT_CATCH_UP_WINDOW,
        ..Schedule::default()
    }
}

fn set_target(
    tx: &mut Transaction,
    caller: &Caller,
    schedule: &mut Schedule,
    target: Option<Target>,
) -> TxResult<()> {
    match target {
        Some(Target::Task(spec)) => {
            let template = build_task_template(tx, caller, schedule, spec)?;
            insert_template(tx, schedule, template);
        }
        Some(Target::Goal(request)) => {
            let template = build_goal_template(tx, caller, schedule, request)?;
            insert_template(tx, schedule, template);
        }
        Some(Target::Sop(sop_name)) => {
            let sop = find_sop(tx.policy(), &sop_name)?;
            let run_spec = authorize_run(tx, caller, &sop, TaskSpec::default())?;
            schedule.sop_name = sop_name;
            schedule.owner_key = if caller.owner_patterns().is_empty() {
                String::new()
            } else {
                run_spec.requested.owner_key
            };
            schedule.template_bytes = 0;
        }
        None => {
            return ApiError::invalid_field(
                "schedule",
                "has no target; give a task, a goal or an sop",
            )
            .into_result();
        }
    }
    Ok(())
}

fn insert_template(tx: &mut Transaction, schedule: &mut Schedule, template: ScheduleTemplate) {
    schedule.sop_name.clear();
    schedule.template_bytes = template.encoded_len() as u32;
    tx.insert(template);
}

pub fn pause_schedule(
    tx: &mut Transaction,
    caller: &Caller,
    request: &SchedulePauseRequest,
) -> TxResult<SchedulePauseResponse> {
    let mut schedule = find_modifiable_schedule(tx, caller, &request.name)?;
    if schedule.is_paused != request.paused {
        let cron = schedule.parse_cron()?;
        record_paused_fire(tx, &mut schedule, &cron)?;
        schedule.is_paused = request.paused;
        schedule.skip_streak = 0;
        schedule.set_next_fire_time(&cron, tx.now());
        tx.update(schedule.clone());
    }
    Ok(SchedulePauseResponse {
        schedule: Some(build_schedule_view(tx, &schedule)?),
    })
}

pub fn delete_schedule(
    tx: &mut Transaction,
    caller: &Caller,
    request: &ScheduleDeleteRequest,
) -> TxResult<ScheduleDeleteResponse> {
    let schedule = find_modifiable_schedule(tx, caller, &request.name)?;
    if schedule.name.starts_with(SOP_TRIGGER_PREFIX) {
        return ErrorReason::NotAllowed.reject(format!(
            "the schedule {:?} is an SOP's trigger; pause it, or remove it from SOP.toml",
            schedule.name
        ));
    }
    delete_schedule_rows(tx, &schedule);
    Ok(ScheduleDeleteResponse {})
}

pub fn delete_schedule_rows(tx: &mut Transaction, schedule: &Schedule) {
    for &fire_id in &schedule.fire_ids {
        tx.delete::<ScheduleFire>(fire_id);
    }
    tx.delete::<ScheduleTemplate>(schedule.id);
    tx.delete::<Schedule>(schedule.id);
}

fn find_modifiable_schedule(
    tx: &mut Transaction,
    caller: &Caller,
    name: &str,
) -> TxResult<Schedule> {
    caller.require(Action::Manage)?;
    let schedule = find_readable_schedule(tx, caller, name)?;
    if !can_modify(caller, &schedule) {
        return ErrorReason::NotAllowed.reject(format!(
            "another token has set the schedule {name:?}; use that token, or an operator's"
        ));
    }
    Ok(Schedule::clone(&schedule))
}
