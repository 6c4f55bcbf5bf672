//! Pause and Resume.

use super::{
    RetryMode, add_blocker,
    blockers::parse_blocker,
    expires_soon,
    finish::{is_presumed_lost, revert_lost_attempt_failure},
    finish_attempt, finish_task,
    journal::{acknowledge_attempt_messages, has_unread_message, record_resume_answer},
    limits::lift_covering_budget_stops,
    outage::{compute_claim_delay, track_provider_outage},
    remove_blockers,
    retry::reopen_task,
};
use crate::{
    handlers::{
        auth::{find_task_by_ref, resolve_attempt},
        output::append_final_output,
        usage::{Reporter, append_usage, release_attempt_reservations},
    },
    model::{
        Action, ApiError, Caller, ErrorReason, Id, Task, lease_token::LeaseState,
        limits::MAX_RESUME_INPUT_BYTES, task::StopCause, time::to_proto_duration, validate,
    },
    proto::{
        Blocker, Outcome, PauseReason, PauseRequest, PauseResponse, ResumeRequest, ResumeResponse,
        TaskKind, TaskStatus, Verdict,
    },
    tx::{Transaction, TxResult, payload, tree, view},
};

pub fn pause_task(
    tx: &mut Transaction,
    caller: &Caller,
    request: &PauseRequest,
) -> TxResult<PauseResponse> {
    let task_id = if request.lease_token.is_empty() {
        pause_as_owner(tx, caller, request)?
    } else {
        pause_as_worker(tx, caller, request)?
    };
    let preview = view::build_reconciled_preview(tx, task_id)?;
    let task = tx.get_task(task_id)?;
    Ok(PauseResponse {
        task: Some(preview),
        claim_delay: compute_claim_delay(tx, &task).map(to_proto_duration),
    })
}

fn pause_as_owner(tx: &mut Transaction, caller: &Caller, request: &PauseRequest) -> TxResult<Id> {
    caller.require(Action::Manage)?;
    let blocker = parse_blocker(request.blocker.as_ref(), PauseReason::Operator)?;
    if matches!(
        blocker.reason(),
        PauseReason::Approval | PauseReason::Message
    ) {
        let problem = "may be APPROVAL or MESSAGE only for an attempt; give its lease_token";
        return ApiError::invalid_field("blocker.reason", problem).into_result();
    }
    for (field, is_set) in [
        ("usage", !request.usage.is_empty()),
        ("output", request.output.is_some()),
    ] {
        if is_set {
            return ApiError::invalid_field(field, "belongs to an attempt; give its lease_token")
                .into_result();
        }
    }
    let mut task = find_task_by_ref(tx, caller, &request.task)?;
    caller.require_owner(&task)?;
    if !task.is_live() {
        return task
            .wrong_status_error("only a live task can be paused")
            .into_result();
    }
    if task.is_leased() {
        let remedy = "only its worker can pause it, so cancel it, or pause its flow or goal";
        return task.wrong_status_error(remedy).into_result();
    }
    if let Some(checkpoint) = &request.checkpoint {
        payload::set_checkpoint(tx, &mut task, checkpoint)?;
        tx.save_task(&mut task);
    }
    add_blocker(tx, &mut task, blocker)?;
    Ok(task.id)
}

fn pause_as_worker(tx: &mut Transaction, caller: &Caller, request: &PauseRequest) -> TxResult<Id> {
    caller.require(Action::Work)?;
    let mut blocker = parse_blocker(request.blocker.as_ref(), PauseReason::NeedsInput)?;
    let (mut task, lease) = resolve_attempt(tx, caller, &request.lease_token, &None)?;
    match lease.get_state(&task) {
        LeaseState::Running => {}
        LeaseState::Abandoned if !is_superseded(&task) && is_presumed_lost(&task) => {
            revert_lost_attempt_failure(&mut task)
        }
        LeaseState::Paused => return Ok(task.id),
        LeaseState::Abandoned | LeaseState::Finalized { .. } | LeaseState::Replaced => {
            return lease.to_lease_lost_error().into_result();
        }
    }
    append_usage(tx, &mut task, &lease, Reporter::Worker, &request.usage)?;
    append_final_output(tx, &mut task, request.output.as_ref())?;
    if let Some(checkpoint) = &request.checkpoint {
        payload::set_checkpoint(tx, &mut task, checkpoint)?;
    }
    // A provider's outage interrupts the attempt, which may not have processed its messages.
    if !blocker.is_for_provider() {
        acknowledge_attempt_messages(tx, &mut task)?;
    }
    task.latest_attempt.paused_mask |= 1;
    task.error.clear();
    if blocker.is_for_provider() {
        // A call that the provider rejected costs nothing, so no report is missing.
        task.latest_attempt.has_reported_usage = true;
        // To an agent, a proxy's rejection for a limit looks like the provider's.
        if task.is_leased() && task.latest_attempt.stop_cause.is_some() {
            finish_attempt(tx, task, TaskStatus::Cancelled, RetryMode::Allowed)?;
            return Ok(lease.task_id);
        }
        blocker = track_provider_outage(tx, &mut task, blocker)?;
    }
    pause_attempt(tx, task, blocker)?;
    Ok(lease.task_id)
}

/// Ends the latest attempt and pauses the task on `blocker`, unless the task must end.
pub fn pause_attempt(tx: &mut Transaction, mut task: Task, blocker: Blocker) -> TxResult<()> {
    if task.is_cancelled() || task.latest_attempt.stop_cause == Some(StopCause::Timeout) {
        return finish_attempt(tx, task, TaskStatus::Cancelled, RetryMode::Allowed);
    }
    if !blocker.is_for_provider() {
        task.provider_outage = None;
    }
    // A turn ends, and its goal takes over the blocker.
    if task.kind() == TaskKind::GoalTurn {
        task.latest_attempt.requested_pause = Some(Box::new(blocker));
        task.latest_attempt.verdict = Verdict::Unspecified;
        task.outcome = Outcome::Complete;
        return finish_task(tx, task, TaskStatus::Succeeded);
    }
    if !task.is_live() {
        if is_superseded(&task) || tree::find_closed_ancestor(tx, &task.spec)?.is_some() {
            return finish_task(tx, task, TaskStatus::Cancelled);
        }
        reopen_task(tx, &mut task)?;
    }
    release_attempt_reservations(tx, &mut task)?;
    // A question that times out must not get the answer to the previous one.
    if matches!(
        blocker.reason(),
        PauseReason::NeedsInput | PauseReason::Approval
    ) {
        payload::set_resume_input(tx, &mut task, "");
    }
    let clears_immediately = expires_soon(tx, &blocker)
        || (blocker.reason() == PauseReason::Children && !tree::has_live_descendant(tx, &task)?)
        || (blocker.reason() == PauseReason::Message
            && has_unread_message(tx, &task, &blocker.topic)?);
    // The backoff prevents a busy loop of claims and pauses.
    if clears_immediately {
        task.short_pause_count += 1;
        task.ready_time =
            Some(tx.compute_deadline(task.spec.get_retry_delay(task.short_pause_count)));
    } else {
        task.short_pause_count = 0;
        task.ready_time = None;
    }
    tx.save_task(&mut task);
    add_blocker(tx, &mut task, blocker)
}

/// An ended check or step cannot be reopened, because its controller has already acted on the end.
fn is_superseded(task: &Task) -> bool {
    !task.is_live() && matches!(task.kind(), TaskKind::GoalCheck | TaskKind::SopStep)
}

pub fn resume_task(
    tx: &mut Transaction,
    caller: &Caller,
    request: &ResumeRequest,
) -> TxResult<ResumeResponse> {
    caller.require(Action::Manage)?;
    validate::check_size("input", request.input.len(), MAX_RESUME_INPUT_BYTES)?;
    let mut task = find_task_by_ref(tx, caller, &request.task)?;
    caller.require_owner(&task)?;
    task.check_revision(request.expected_revision)?;
    if task.status != TaskStatus::Paused {
        return task
            .wrong_status_error("only a paused task can be resumed")
            .into_result();
    }
    let is_removable = |blocker: &Blocker| blocker.reason() != PauseReason::Approval;
    if !task.blockers.iter().any(is_removable) {
        return ErrorReason::StillBlocked.reject(format!(
            "{task} is at a gate, which only an approver can open"
        ));
    }
    if let Some(controller) = tx.get_controller(task.kind()) {
        controller.prepare_resume(tx, &task, &request.input)?;
    }
    task.provider_outage = None;
    if task.short_pause_count > 0 {
        task.short_pause_count = 0;
        task.ready_time = None;
    }
    if task.blockers.iter().any(Blocker::is_for_budget) {
        tx.save_task(&mut task);
        lift_covering_budget_stops(tx, caller, &task)?;
        task = tx.get_task(task.id)?;
    }
    record_resume_answer(tx, &mut task, &request.input)?;
    // An empty input keeps an earlier answer, unless it is the answer to a question.
    let answers_question = task.is_blocked_by(PauseReason::NeedsInput) && !task.is_controller();
    if answers_question || !request.input.is_empty() {
        payload::set_resume_input(tx, &mut task, &request.input);
    }
    tx.save_task(&mut task);
    remove_blockers(tx, &mut task, is_removable)?;
    Ok(ResumeResponse {
        task: Some(view::build_reconciled_preview(tx, task.id)?),
    })
}
