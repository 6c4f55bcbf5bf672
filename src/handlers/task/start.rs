//! Start, CreateRunning and Recover: the RPCs that lease one specified task.

use super::{
    CreatedTask, create_for_caller,
    lease::{LeaseRequest, build_lease, start_attempt},
};
use crate::{
    handlers::{
        auth::find_task_by_ref,
        queue::{record_start, refresh_wait_reason},
    },
    model::{
        Action, ApiResult, Caller, ErrorReason, Task, task::Attempt, time::format_duration,
        validate,
    },
    proto::{
        CreateRunningRequest, CreateRunningResponse, EventType, Lease, RecoverRequest,
        RecoverResponse, StartRequest, StartResponse, TaskKind, TaskStatus, WaitingFor,
    },
    tx::{Transaction, TxResult, view},
};

pub fn start_task(
    tx: &mut Transaction,
    caller: &Caller,
    request: &StartRequest,
) -> TxResult<StartResponse> {
    caller.require(Action::Work)?;
    let lease_request = LeaseRequest::new(
        tx,
        caller,
        &request.worker_id,
        &request.request_id,
        request.lease_ttl,
    )?;
    let task = find_task_by_ref(tx, caller, &request.task)?;
    check_lease_access(caller, &task)?;
    let is_retry = task.is_leased()
        && !lease_request.request_digest.is_empty()
        && task.latest_attempt.request_digest == lease_request.request_digest;
    let lease = if is_retry {
        build_lease(tx, &task)?
    } else {
        start_if_ready(tx, &lease_request, task)?
    };
    Ok(StartResponse { lease: Some(lease) })
}

/// If the task exists and another worker holds it, or none does, the lease has no token.
pub fn create_running(
    tx: &mut Transaction,
    caller: &Caller,
    request: &CreateRunningRequest,
) -> TxResult<CreateRunningResponse> {
    caller.require(Action::Manage)?;
    let lease_request = LeaseRequest::new(tx, caller, &request.worker_id, "", request.lease_ttl)?;
    let CreatedTask { task, existed } =
        create_for_caller(tx, caller, TaskKind::Work, request.task.as_ref())?;
    let lease = if !existed {
        tx.reconcile_pending()?;
        let task = tx.get_task(task.id)?;
        start_if_ready(tx, &lease_request, task)?
    } else if task.is_leased()
        && task.latest_attempt.credential_name == lease_request.credential_name
        && task.latest_attempt.worker_id == lease_request.worker_id
    {
        build_lease(tx, &task)?
    } else {
        Lease {
            task: Some(view::build_full_view(tx, &task)?),
            ..Lease::default()
        }
    };
    Ok(CreateRunningResponse {
        lease: Some(lease),
        existed,
    })
}

/// Issues a new lease token for a running attempt, which fences the previous token.
pub fn recover_task(
    tx: &mut Transaction,
    caller: &Caller,
    request: &RecoverRequest,
) -> TxResult<RecoverResponse> {
    caller.require(Action::Work)?;
    validate::check_non_negative("attempt", request.attempt)?;
    let lease_request = LeaseRequest::new(tx, caller, &request.worker_id, "", request.lease_ttl)?;
    let mut task = find_task_by_ref(tx, caller, &request.task)?;
    check_lease_access(caller, &task)?;
    if !task.is_leased() {
        return task
            .wrong_status_error("only a running attempt can be recovered")
            .into_result();
    }
    if request.attempt.max(1) != task.attempt {
        return ErrorReason::LeaseLost.reject(format!(
            "{task} is on attempt {}, not {}; stop working on it",
            task.attempt, request.attempt
        ));
    }
    let previous = &task.latest_attempt;
    let has_expired = previous.expire_time <= tx.service_time();
    let can_recover = previous.credential_name == caller.name()
        || caller.is_operator()
        || (has_expired && caller.can_manage(&task.spec));
    if !can_recover {
        return ErrorReason::NotAllowed.reject(format!(
            "{task} is leased by another credential; \
                 its runtime may recover it once the lease has expired"
        ));
    }
    let lease_request = LeaseRequest {
        worker_id: if request.worker_id.is_empty() {
            &previous.worker_id
        } else {
            &request.worker_id
        },
        host: &previous.host,
        lease_ttl: validate::parse_duration("lease_ttl", request.lease_ttl)?
            .unwrap_or(previous.lease_ttl),
        ..lease_request
    };
    task.latest_attempt = Attempt {
        timeout_time: previous.timeout_time,
        stop_cause: previous.stop_cause,
        stop_deadline: previous.stop_deadline,
        has_reported_usage: previous.has_reported_usage,
        verdict: previous.verdict,
        requested_pause: previous.requested_pause.clone(),
        ..lease_request.create_attempt(tx, previous)
    };
    tx.record_event(&mut task, EventType::Recovered, "");
    Ok(RecoverResponse {
        lease: Some(build_lease(tx, &task)?),
    })
}

fn start_if_ready(
    tx: &mut Transaction,
    lease_request: &LeaseRequest,
    mut task: Task,
) -> TxResult<Lease> {
    if task.status != TaskStatus::Queued || task.is_controller() {
        return task
            .wrong_status_error("only a queued task can be started")
            .into_result();
    }
    let remaining_delay = task
        .ready_time
        .map_or_default(|ready_time| tx.get_remaining_time(ready_time));
    // The ready time may have passed since the last sweep.
    if task.waiting_for == WaitingFor::Time && remaining_delay.is_zero() {
        refresh_wait_reason(tx, task.clone())?;
        tx.reconcile_pending()?;
        task = tx.get_task(task.id)?;
    }
    tx.load_wait_reason(&task)?;
    let cause = match tx.get_wait_reason(&task) {
        WaitingFor::Worker => {
            record_start(tx, &task.queue);
            return start_attempt(tx, lease_request, task);
        }
        WaitingFor::Time => format!("may not start for {}", format_duration(remaining_delay)),
        WaitingFor::Concurrency => "has a concurrency key with no free slot".into(),
        WaitingFor::Workspace => "waits for its workspace".into(),
        WaitingFor::Budget => "is under an exhausted limit".into(),
        WaitingFor::Dependencies => "depends on a task that has not succeeded".into(),
        WaitingFor::QueueRunningLimit => "is on a queue that is at its running limit".into(),
        WaitingFor::QueueRateLimit => "is on a queue that is at its rate limit".into(),
        WaitingFor::PausedAncestor => "is below a paused flow, goal or run".into(),
        WaitingFor::PausedQueue | WaitingFor::Unspecified => "is on a paused queue".into(),
    };
    ErrorReason::NotReady.reject(format!(
        "the task {cause}; queue it for Claim to dispatch, or retry later"
    ))
}

fn check_lease_access(caller: &Caller, task: &Task) -> ApiResult<()> {
    if caller.can_lease(&task.spec) {
        return Ok(());
    }
    ErrorReason::NotAllowed.reject(format!(
        "{task} can be leased only by a worker of its queue"
    ))
}
