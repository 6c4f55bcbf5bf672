//! SaveStep and ListSteps.

use std::sync::Arc;

use prost::Message;

use super::{answers::get_answer_scope, get_holder, inbox::acknowledge_messages};
use crate::{
    handlers::auth::{authorize, find_task_by_ref, resolve_running_attempt},
    model::{
        Action, ApiResult, Caller, ErrorReason, Id, Task, format_optional_id,
        limits::{truncate_summary, truncate_to_response_size},
        saved_step::{
            BY_NAME, BY_TASK, MAX_STEP_BYTES_PER_TASK, MAX_STEPS_PER_TASK, StepRow, StepScope,
        },
        validate,
    },
    proto::{ListStepsRequest, ListStepsResponse, SaveStepRequest, SaveStepResponse},
    tx::{Transaction, TxResult},
};

/// Returns at most one step. A question may have both an answer and a decision.
pub(super) fn scan_by_name(
    tx: &mut Transaction,
    scope: StepScope,
    name: &str,
) -> TxResult<Vec<Arc<StepRow>>> {
    tx.scan(&BY_NAME, scope.to_name_prefix(name).prefix_range(), 2)
}

fn get_step_scope(task: &Task) -> StepScope {
    StepScope {
        task_id: task.id,
        answer_epoch: None,
    }
}

pub fn save_step(
    tx: &mut Transaction,
    caller: &Caller,
    request: &SaveStepRequest,
) -> TxResult<SaveStepResponse> {
    caller.require(Action::Report)?;
    validate::check_required_name("name", &request.name)?;
    validate::check_payload("result", &request.result)?;
    let mut task = resolve_running_attempt(tx, caller, &request.lease_token)?;
    if let Some(existing) = scan_by_name(tx, get_step_scope(&task), &request.name)?.first() {
        return Ok(SaveStepResponse {
            step: Some(existing.to_proto()),
            existed: true,
        });
    }
    check_accepts_step(&task, request)?;
    let (task_id, attempt) = (task.id, task.attempt);
    acknowledge_messages(tx, &mut task, |message| {
        let receipt = message.find_receipt(task_id, attempt);
        receipt.is_some_and(|receipt| receipt.step_name == request.name)
    })?;
    let row = StepRow {
        id: tx.allocate_id(),
        task_id,
        name: request.name.clone(),
        result: request.result.clone(),
        attempt,
        save_time: tx.now(),
        ..StepRow::default()
    };
    let step = row.to_proto();
    tx.insert(row);
    let journal = task.journal_mut();
    journal.step_count += 1;
    journal.step_bytes += request.result.len() as u64;
    tx.save_task(&mut task);
    Ok(SaveStepResponse {
        step: Some(step),
        existed: false,
    })
}

fn check_accepts_step(task: &Task, request: &SaveStepRequest) -> ApiResult<()> {
    // The result may lack the answer, the message or the children that the pause is for.
    if task.latest_attempt.requested_pause.is_some() {
        let remedy = "its attempt has asked to pause, so save the step after it resumes";
        return Err(task.wrong_status_error(remedy));
    }
    let journal = task.get_journal();
    if journal.step_count >= MAX_STEPS_PER_TASK {
        return ErrorReason::TooLarge.reject(format!(
            "{task} has {MAX_STEPS_PER_TASK} steps, which is the limit; continue in a child task"
        ));
    }
    let total_bytes = journal.step_bytes as usize + request.result.len();
    if total_bytes > MAX_STEP_BYTES_PER_TASK {
        return ErrorReason::TooLarge.reject(format!(
            "the steps of {task} would have {total_bytes} bytes, and the limit is \
             {MAX_STEP_BYTES_PER_TASK}; save a link to the result"
        ));
    }
    Ok(())
}

/// The page token is the id of the next step's row.
pub fn list_steps(
    tx: &mut Transaction,
    caller: &Caller,
    request: &ListStepsRequest,
) -> TxResult<ListStepsResponse> {
    authorize(tx, caller, Action::Read)?;
    let page_size = validate::parse_page_size(request.page_size)?;
    let start_id = validate::parse_page_token(&request.page_token)?.unwrap_or(Id::MIN);
    let task = find_task_by_ref(tx, caller, &request.task)?;
    let (scope, name) = if request.answers {
        // A blocker's message, and so a stored question, is truncated in the same way.
        let question = truncate_summary(&request.name);
        (get_answer_scope(&get_holder(tx, &task)?), question)
    } else {
        validate::check_name("name", &request.name)?;
        (get_step_scope(&task), request.name.clone())
    };
    let mut rows = if name.is_empty() {
        let range = scope.to_prefix().id(start_id)..scope.to_prefix().prefix_range().end;
        tx.scan(&BY_TASK, range, page_size + 1)?
    } else {
        scan_by_name(tx, scope, &name)?
    };
    rows.retain(|row| row.id >= start_id);
    let page = rows.iter().take(page_size).map(|row| row.to_proto());
    let steps: Vec<_> = truncate_to_response_size(page, Message::encoded_len).collect();
    Ok(ListStepsResponse {
        next_page_token: format_optional_id(rows.get(steps.len()).map(|row| row.id)),
        steps,
    })
}
