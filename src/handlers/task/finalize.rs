//! Finalize: applies the result that a worker reports for its attempt.

use super::{
    RetryMode,
    finish::{is_presumed_lost, revert_lost_attempt_failure},
    finish_attempt, finish_task,
    journal::acknowledge_attempt_messages,
    pause::pause_attempt,
};
use crate::{
    handlers::{
        auth::{find_task_by_ref, resolve_attempt},
        output::append_final_output,
        usage::{Reporter, append_usage},
    },
    model::{
        Action, ApiError, ApiResult, Caller, Id, Task,
        lease_token::{LeaseState, LeaseToken},
        limits::truncate_summary,
        task::{StopCause, format_status},
        validate,
    },
    proto::{
        BatchFinalizeRequest, BatchFinalizeResponse, EventType, FinalizeRequest, FinalizeResponse,
        Outcome, TaskKind, TaskStatus, Verdict,
        batch_finalize_response::{Item, item},
    },
    tx::{Transaction, TxResult, payload, view},
};

pub fn finalize_task(
    tx: &mut Transaction,
    caller: &Caller,
    request: &FinalizeRequest,
) -> TxResult<FinalizeResponse> {
    let task_id = apply_request(tx, caller, request)?;
    Ok(FinalizeResponse {
        task: Some(view::build_reconciled_preview(tx, task_id)?),
    })
}

pub fn batch_finalize(
    tx: &mut Transaction,
    caller: &Caller,
    request: &BatchFinalizeRequest,
) -> TxResult<BatchFinalizeResponse> {
    caller.require(Action::Work)?;
    validate::check_item_count("requests", request.requests.len())?;
    let results = tx.map_isolated(&request.requests, |tx, request| {
        let task_id = apply_request(tx, caller, request)?;
        Ok(tx.get_task(task_id)?.status)
    })?;
    let outcomes = results.into_iter().map(|result| match result {
        Ok(status) => item::Outcome::Status(status.into()),
        Err(error) => item::Outcome::Refusal(error.into()),
    });
    Ok(BatchFinalizeResponse {
        items: outcomes
            .map(|outcome| Item {
                outcome: Some(outcome),
            })
            .collect(),
    })
}

/// Returns the id of the finalized task.
fn apply_request(tx: &mut Transaction, caller: &Caller, request: &FinalizeRequest) -> TxResult<Id> {
    caller.require(Action::Work)?;
    validate_request(request)?;
    if request.lease_token.is_empty() && request.task.is_some() {
        let task = find_task_by_ref(tx, caller, &request.task)?;
        if task.attempt == 0 {
            let task_id = task.id;
            finalize_unstarted_task(tx, caller, task, request)?;
            return Ok(task_id);
        }
    }
    let (task, lease) = resolve_attempt(tx, caller, &request.lease_token, &request.task)?;
    let reported_status = task.latest_attempt.reported_status;
    match lease.get_state(&task) {
        LeaseState::Running => finalize_attempt(tx, task, &lease, request)?,
        LeaseState::Abandoned if is_presumed_lost(&task) => {
            finalize_attempt(tx, task, &lease, request)?
        }
        LeaseState::Abandoned => store_late_result(tx, task, &lease, request)?,
        LeaseState::Finalized { is_latest: true } if reported_status != request.status() => {
            let problem = format!(
                "this attempt was already finalized as {}",
                format_status(reported_status)
            );
            return task.wrong_status_error(&problem).into_result();
        }
        LeaseState::Finalized { .. } => {}
        LeaseState::Paused | LeaseState::Replaced => {
            return lease.to_lease_lost_error().into_result();
        }
    }
    Ok(lease.task_id)
}

fn validate_request(request: &FinalizeRequest) -> ApiResult<()> {
    use TaskStatus::{Cancelled, Failed, Succeeded, TimedOut};
    let status: TaskStatus = validate::parse_enum("status", request.status)?;
    if !matches!(status, Succeeded | Failed | TimedOut | Cancelled) {
        let problem = format!(
            "must be TASK_STATUS_SUCCEEDED, FAILED, TIMED_OUT or CANCELLED, got {}",
            status.as_str_name()
        );
        return Err(ApiError::invalid_field("status", problem));
    }
    validate::parse_enum::<Outcome>("outcome", request.outcome)?;
    validate::parse_enum::<Verdict>("verdict", request.verdict)?;
    validate::check_payload("result", &request.result)
}

fn finalize_attempt(
    tx: &mut Transaction,
    mut task: Task,
    lease: &LeaseToken,
    request: &FinalizeRequest,
) -> TxResult<()> {
    revert_lost_attempt_failure(&mut task);
    store_report(tx, &mut task, lease, request)?;
    mark_finalized(&mut task, request.status());
    let has_succeeded = request.status() == TaskStatus::Succeeded;
    if has_succeeded {
        acknowledge_attempt_messages(tx, &mut task)?;
    } else if request.interrupted && task.is_leased() && task.has_saved_progress() {
        task.latest_attempt
            .stop_cause
            .get_or_insert(StopCause::Restart);
    }
    let requested_pause = task.latest_attempt.requested_pause.take();
    if request.verdict() != Verdict::Unspecified || !has_succeeded {
        task.latest_attempt.verdict = request.verdict();
    } else if let Some(blocker) = requested_pause {
        return pause_attempt(tx, task, *blocker);
    }
    if has_succeeded {
        task.outcome = get_outcome(request);
    }
    let retry_mode = if request.no_retry {
        RetryMode::Disallowed
    } else {
        RetryMode::Allowed
    };
    finish_attempt(tx, task, request.status(), retry_mode)
}

/// Keeps the result and usage of an attempt that the server already ended, but not its status.
fn store_late_result(
    tx: &mut Transaction,
    mut task: Task,
    lease: &LeaseToken,
    request: &FinalizeRequest,
) -> TxResult<()> {
    let previous_error = std::mem::take(&mut task.error);
    store_report(tx, &mut task, lease, request)?;
    mark_finalized(&mut task, request.status());
    if task.error.is_empty() {
        task.error = previous_error;
    }
    task.unconfirmed = false;
    let summary = format!(
        "its worker reported late that it {}",
        format_status(request.status())
    );
    tx.record_event(&mut task, EventType::Updated, &summary);
    Ok(())
}

/// Lets the owner end a task that has no attempt.
fn finalize_unstarted_task(
    tx: &mut Transaction,
    caller: &Caller,
    mut task: Task,
    request: &FinalizeRequest,
) -> TxResult<()> {
    caller.require_owner(&task)?;
    if task.kind() != TaskKind::Work {
        return task
            .wrong_status_error(
                "only the server or a worker ends a task of this kind, so cancel it instead",
            )
            .into_result();
    }
    if !task.is_live() {
        if task.status != request.status() {
            return task.wrong_status_error("it cannot end twice").into_result();
        }
        return Ok(());
    }
    let unissued_lease = LeaseToken::from_task(&task);
    store_report(tx, &mut task, &unissued_lease, request)?;
    if request.status() == TaskStatus::Succeeded {
        task.outcome = get_outcome(request);
    }
    finish_task(tx, task, request.status())
}

fn store_report(
    tx: &mut Transaction,
    task: &mut Task,
    lease: &LeaseToken,
    request: &FinalizeRequest,
) -> TxResult<()> {
    append_usage(tx, task, lease, Reporter::Worker, &request.usage)?;
    append_final_output(tx, task, request.output.as_ref())?;
    payload::set_result(tx, task, &request.result);
    task.error = truncate_summary(&request.error);
    Ok(())
}

/// Makes a retry of the same Finalize idempotent.
fn mark_finalized(task: &mut Task, reported_status: TaskStatus) {
    let attempt = &mut task.latest_attempt;
    attempt.finalized_mask |= 1;
    attempt.reported_status = reported_status;
}

fn get_outcome(request: &FinalizeRequest) -> Outcome {
    match request.outcome() {
        Outcome::Unspecified => Outcome::Complete,
        outcome => outcome,
    }
}
