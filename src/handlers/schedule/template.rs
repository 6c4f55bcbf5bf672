//! The task or goal that a schedule creates at each fire.

use std::sync::Arc;

use crate::{
    handlers::{
        goal::{authorize_goal, create_goal},
        task::{TaskDraft, check_spec_access, insert_task, validate_spec},
    },
    model::{
        ApiError, ApiResult, Caller, Id,
        access::Identity,
        schedule::{Schedule, ScheduleTemplate},
    },
    proto::{
        Concurrency, Credential, GoalAdmitRequest, Overlap, Role, Runtime, TaskKind, TaskSpec,
    },
    tx::{Transaction, TxResult},
};

/// Rejects a task that `caller` could not create, or that could not be created twice. Sets the
/// owner of `schedule`.
pub fn build_task_template(
    tx: &Transaction,
    caller: &Caller,
    schedule: &mut Schedule,
    requested: TaskSpec,
) -> ApiResult<ScheduleTemplate> {
    validate_spec(&requested)?;
    reject_single_use_fields(&[
        ("schedule.task.run_id", !requested.run_id.is_empty()),
        ("schedule.task.parent_id", !requested.parent_id.is_empty()),
        ("schedule.task.not_before", requested.not_before.is_some()),
        ("schedule.task.depends_on", !requested.depends_on.is_empty()),
    ])?;
    let field = "schedule.task.concurrency.limit";
    check_concurrency_limit(field, schedule, requested.concurrency.as_ref())?;
    let mut draft = TaskDraft::new(TaskKind::Work, requested.clone(), None);
    draft.requester = caller.to_requester();
    let (spec, _) = draft.complete(tx)?;
    check_spec_access(caller, &spec)?;
    schedule.owner_key = spec.requested.owner_key;
    Ok(ScheduleTemplate {
        schedule_id: schedule.id,
        spec: requested,
        goal: None,
    })
}

/// Like [`build_task_template`], for a goal.
pub fn build_goal_template(
    tx: &mut Transaction,
    caller: &Caller,
    schedule: &mut Schedule,
    request: GoalAdmitRequest,
) -> TxResult<ScheduleTemplate> {
    reject_single_use_fields(&[("schedule.goal.run_id", !request.run_id.is_empty())])?;
    let field = "schedule.goal.concurrency.limit";
    check_concurrency_limit(field, schedule, request.concurrency.as_ref())?;
    let (spec, _) = authorize_goal(tx, caller, &request)?;
    schedule.owner_key = spec.requested.owner_key;
    Ok(ScheduleTemplate {
        schedule_id: schedule.id,
        spec: TaskSpec {
            queue: spec.requested.queue,
            ..TaskSpec::default()
        },
        goal: Some(Box::new(request)),
    })
}

fn reject_single_use_fields(fields: &[(&str, bool)]) -> ApiResult<()> {
    match fields.iter().find(|(_, is_set)| *is_set) {
        Some((field, _)) => Err(ApiError::invalid_field(
            field,
            "applies to a single task, and a schedule creates many; omit it",
        )),
        None => Ok(()),
    }
}

fn check_concurrency_limit(
    field: &str,
    schedule: &Schedule,
    concurrency: Option<&Concurrency>,
) -> ApiResult<()> {
    let limit = concurrency.map_or(0, |concurrency| concurrency.limit);
    if schedule.overlap == Overlap::Defer && limit > 1 {
        let problem = format!(
            "is {limit}, so a deferred task would not wait; set it to 1, or choose another overlap"
        );
        return Err(ApiError::invalid_field(field, problem));
    }
    Ok(())
}

/// Creates the task or goal of `schedule`, and returns its id.
pub fn instantiate_template(tx: &mut Transaction, schedule: &Schedule) -> TxResult<Id> {
    let template = tx.get_required::<ScheduleTemplate>(schedule.id)?;
    if let Some(mut request) = template.goal.clone() {
        fill_defaults(schedule, &mut request.label, &mut request.concurrency);
        return Ok(create_goal(tx, &build_caller(schedule), &request)?.task.id);
    }
    let mut requested = template.spec.clone();
    fill_defaults(schedule, &mut requested.label, &mut requested.concurrency);
    if requested.runtime() == Runtime::Unspecified {
        requested.set_runtime(Runtime::Cron);
    }
    let mut draft = TaskDraft::new(TaskKind::Work, requested, None);
    draft.requester = schedule.requester.clone();
    let (spec, input) = draft.complete(tx)?;
    Ok(insert_task(tx, spec, &input)?.task.id)
}

fn fill_defaults(schedule: &Schedule, label: &mut String, concurrency: &mut Option<Concurrency>) {
    if label.is_empty() {
        label.clone_from(&schedule.name);
    }
    let has_concurrency_key = concurrency
        .as_ref()
        .is_some_and(|concurrency| !concurrency.key.is_empty());
    if schedule.overlap == Overlap::Defer && !has_concurrency_key {
        *concurrency = Some(Concurrency {
            key: format!("schedule:{}", schedule.name),
            limit: 1,
        });
    }
}

/// Returns the caller that set `schedule`, without the token limits that were checked then.
fn build_caller(schedule: &Schedule) -> Caller {
    let credential = Credential {
        name: schedule.requester.credential.clone(),
        roles: vec![Role::Runtime.into()],
        ..Credential::default()
    };
    Caller {
        declared_requester: Some(Arc::new(schedule.requester.clone())),
        default_owner: schedule.owner_key.clone(),
        ..Caller::new(Identity::Credential(Arc::new(credential)))
    }
}
