//! ScheduleGet, ScheduleList and SchedulePreview, and the access rules for schedules.

use std::sync::Arc;

use prost::Message;

use super::outcome::build_fire_view;
use crate::{
    cron::Cron,
    handlers::{
        auth::scan_accessible,
        sop::{authorize_run, find_sop},
        task::TaskDraft,
    },
    model::{
        Action, ApiError, Caller, ErrorReason, Key, WallTime,
        limits::ResponseSizeLimit,
        schedule::{BY_NAME, Schedule, ScheduleTemplate},
        time::to_proto_duration,
        validate,
    },
    proto::{
        self, Role, ScheduleGetRequest, ScheduleGetResponse, ScheduleListRequest,
        ScheduleListResponse, SchedulePreviewRequest, SchedulePreviewResponse, TaskKind, TaskSpec,
        schedule::Target,
    },
    tx::{Transaction, TxResult},
};

const DEFAULT_PREVIEW_COUNT: usize = 5;

pub fn get_schedule(
    tx: &mut Transaction,
    caller: &Caller,
    request: &ScheduleGetRequest,
) -> TxResult<ScheduleGetResponse> {
    caller.require(Action::ReadReports)?;
    let schedule = find_readable_schedule(tx, caller, &request.name)?;
    let (view, fires) = tx.join(
        |tx| build_schedule_view(tx, &schedule),
        |tx| tx.map_isolated(schedule.fire_ids.iter().rev().copied(), build_fire_view),
    )?;
    Ok(ScheduleGetResponse {
        schedule: Some(view),
        fires: fires.into_iter().flatten().collect(),
    })
}

pub fn list_schedules(
    tx: &mut Transaction,
    caller: &Caller,
    request: &ScheduleListRequest,
) -> TxResult<ScheduleListResponse> {
    caller.require(Action::ReadReports)?;
    let page_size = validate::parse_page_size(request.page_size)?;
    validate::check_name("page_token", &request.page_token)?;
    let range = Key::new().text(&request.page_token).range_to_end();
    let rows = scan_accessible(tx, &BY_NAME, range, page_size + 1, |tx, schedule| {
        can_read(tx, caller, schedule)
    })?;
    let mut size_limit = ResponseSizeLimit::default();
    let mut page = Vec::new();
    for schedule in rows.iter().take(page_size) {
        if !size_limit.try_add(schedule.encoded_len() + schedule.template_bytes as usize) {
            break;
        }
        page.push(schedule);
    }
    // A schedule whose template is unreadable is omitted, so that the others can still be listed.
    let schedules = tx.map_isolated(page, |tx, schedule| build_schedule_view(tx, schedule))?;
    let next_page_token = rows
        .get(schedules.len())
        .map_or_default(|next| next.name.clone());
    Ok(ScheduleListResponse {
        schedules: schedules.into_iter().flatten().collect(),
        next_page_token,
    })
}

pub fn preview_schedule(
    tx: &mut Transaction,
    caller: &Caller,
    request: &SchedulePreviewRequest,
) -> TxResult<SchedulePreviewResponse> {
    caller.require(Action::ReadReports)?;
    let count = validate::parse_count("count", request.count, DEFAULT_PREVIEW_COUNT)?;
    let after = validate::parse_timestamp("after", request.after)?
        .unwrap_or(tx.now())
        .into();
    let cron = Cron::parse_upcoming(&request.expression, &request.time_zone, after)
        .map_err(ApiError::from)?;
    let times = cron
        .times_after(after)
        .take(count)
        .map(|time| WallTime::from(time).to_timestamp());
    Ok(SchedulePreviewResponse {
        times: times.collect(),
    })
}

pub fn build_schedule_view(tx: &mut Transaction, schedule: &Schedule) -> TxResult<proto::Schedule> {
    let target = if schedule.has_template() {
        let template = tx.get_required::<ScheduleTemplate>(schedule.id)?;
        match template.goal.clone() {
            Some(request) => Target::Goal(*request),
            None => Target::Task(template.spec.clone()),
        }
    } else {
        Target::Sop(schedule.sop_name.clone())
    };
    Ok(proto::Schedule {
        name: schedule.name.clone(),
        expression: schedule.expression.clone(),
        time_zone: schedule.time_zone.clone(),
        target: Some(target),
        sop_limits: schedule.sop_limits.as_deref().copied(),
        overlap: schedule.overlap.into(),
        catch_up_window: Some(to_proto_duration(schedule.catch_up_window)),
        paused: schedule.is_paused,
        next_time: schedule
            .next_fire_time
            .filter(|_| !schedule.is_paused)
            .map(WallTime::to_timestamp),
    })
}

fn find_by_name(tx: &mut Transaction, name: &str) -> TxResult<Option<Arc<Schedule>>> {
    Ok(tx
        .scan_strict(&BY_NAME, Key::new().text(name).prefix_range(), 1)?
        .pop())
}

pub fn find_readable_schedule(
    tx: &mut Transaction,
    caller: &Caller,
    name: &str,
) -> TxResult<Arc<Schedule>> {
    validate::check_required_name("name", name)?;
    match find_by_name(tx, name)? {
        Some(schedule) if can_read(tx, caller, &schedule)? => Ok(schedule),
        _ => ErrorReason::NotFound.reject(format!(
            "no schedule is named {name:?}; list them to see their names"
        )),
    }
}

pub fn can_modify(caller: &Caller, schedule: &Schedule) -> bool {
    caller.is_operator() || schedule.requester.credential == caller.name()
}

fn can_read(tx: &mut Transaction, caller: &Caller, schedule: &Schedule) -> TxResult<bool> {
    Ok(
        (can_modify(caller, schedule) || caller.has_role(Role::Viewer))
            && caller.has_owner(schedule.get_owner(tx.policy()))
            && is_within_queue_limit(tx, caller, schedule)?,
    )
}

/// Returns `true` if `caller` has the queues of the schedule's task or SOP run.
fn is_within_queue_limit(
    tx: &mut Transaction,
    caller: &Caller,
    schedule: &Schedule,
) -> TxResult<bool> {
    if caller.queue_patterns().is_empty() {
        return Ok(true);
    }
    if schedule.has_template() {
        let template = tx.get_required::<ScheduleTemplate>(schedule.id)?;
        let (spec, _) = TaskDraft::new(TaskKind::Work, template.spec.clone(), None).complete(tx)?;
        return Ok(caller.has_queue(spec.queue()));
    }
    let requested = TaskSpec {
        owner_key: schedule.get_owner(tx.policy()).into(),
        ..TaskSpec::default()
    };
    let run_spec = find_sop(tx.policy(), &schedule.sop_name)
        .and_then(|sop| authorize_run(tx, caller, &sop, requested));
    // The token that set the schedule can still delete it after its SOP has changed.
    Ok(run_spec.is_ok() || can_modify(caller, schedule))
}
