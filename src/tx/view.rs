//! Converting tasks to the message that callers see.

use prost::Message;

use super::{
    Transaction, TxResult,
    payload::{find_text, load_text},
};
use crate::{
    model::{Id, Task, WallTime, format_optional_id, limits::MAX_PAYLOAD_BYTES, payload::Payload},
    proto::{self, TaskSpec, TaskStatus},
};

/// An upper bound for what `proto::Task` adds to the stored fields.
const VIEW_OVERHEAD_BYTES: usize = 256;
/// An upper bound for what a view and a lease add for each dependency, apart from its result.
const DEPENDENCY_OVERHEAD_BYTES: usize = 32;

/// Includes only the prefix of each large payload.
pub fn build_preview(tx: &Transaction, task: &Task) -> proto::Task {
    let Task { spec, state } = task;
    let get_inline_text = |payload: &Option<Box<Payload>>| {
        payload
            .as_ref()
            .map_or_default(|payload| payload.inline_text.clone())
    };
    let lease_expire_time = task
        .is_leased()
        .then(|| tx.metadata().to_wall_time(task.latest_attempt.expire_time));
    let journal = task.get_journal();
    proto::Task {
        id: spec.id.to_string(),
        kind: spec.kind.into(),
        status: state.status.into(),
        spec: Some(TaskSpec {
            input: spec.input.inline_text.clone(),
            notify_policy: state.notify_policy.into(),
            limits: state.limits.as_deref().copied(),
            ..spec.requested.clone()
        }),
        revision: state.revision,
        root_id: spec.root_id().to_string(),
        flow_id: format_optional_id(spec.flow_id),
        requester: Some(spec.requester.clone()),
        attempt: state.attempt,
        worker_id: state.latest_attempt.worker_id.clone(),
        waiting_for: tx.get_wait_reason(task).into(),
        blockers: state.blockers.clone(),
        progress_summary: state.progress_summary.clone(),
        checkpoint: get_inline_text(&state.checkpoint),
        resume_input: get_inline_text(&state.resume_input),
        result: get_inline_text(&state.result),
        error: state.error.clone(),
        outcome: state.outcome.into(),
        delivery_status: state.delivery_status.into(),
        cancel_reason: state.cancel_reason.clone(),
        create_time: Some(spec.create_time.to_timestamp()),
        start_time: state.start_time.map(WallTime::to_timestamp),
        last_event_time: Some(state.last_event_time.to_timestamp()),
        lease_expire_time: lease_expire_time.map(WallTime::to_timestamp),
        cancel_request_time: state.cancel_request_time.map(WallTime::to_timestamp),
        end_time: state.end_time.map(WallTime::to_timestamp),
        cleanup_time: state.cleanup_time.map(WallTime::to_timestamp),
        delivery_error: state.delivery_error.clone(),
        unconfirmed: state.unconfirmed,
        pending_message_count: journal.pending_message_count,
        step_count: journal.step_count,
        answer_count: journal.answer_count,
        pending_dependency_ids: Vec::from_iter(
            state.dependencies().pending_ids.iter().map(Id::to_string),
        ),
        preview: list_payloads(task)
            .into_iter()
            .flatten()
            .any(Payload::is_large),
    }
}

/// Includes complete payloads. An unreadable row is a `DAMAGED` error, unless the task is cancelled.
pub fn build_full_view(tx: &mut Transaction, task: &Task) -> TxResult<proto::Task> {
    let view = build_best_effort_view(tx, task)?;
    if task.status != TaskStatus::Cancelled {
        tx.check_spec(task)?;
        if view.preview {
            tx.try_map(list_payloads(task).into_iter().flatten(), load_text)?;
        }
    }
    Ok(view)
}

/// Remains a preview if a payload is unreadable, or was replaced after a delivery's snapshot.
pub fn build_best_effort_view(tx: &mut Transaction, task: &Task) -> TxResult<proto::Task> {
    tx.load_wait_reason(task)?;
    let mut view = build_preview(tx, task);
    if !view.preview {
        return Ok(view);
    }
    let texts = tx.try_map(list_payloads(task), |tx, payload| match payload {
        Some(payload) => find_text(tx, payload),
        None => Ok(Some(String::new())),
    })?;
    view.preview = texts.contains(&None);
    let input = &mut view.spec.get_or_insert_default().input;
    let fields = [
        input,
        &mut view.checkpoint,
        &mut view.resume_input,
        &mut view.result,
    ];
    for (field, text) in fields.into_iter().zip(texts) {
        if let Some(text) = text {
            *field = text;
        }
    }
    Ok(view)
}

/// Reconciles first, so that the response to a change shows its consequences.
pub fn build_reconciled_preview(tx: &mut Transaction, id: Id) -> TxResult<proto::Task> {
    tx.reconcile_pending()?;
    let task = tx.get_task(id)?;
    tx.load_wait_reason(&task)?;
    Ok(build_preview(tx, &task))
}

/// Returns an upper bound for the encoded size of [`build_full_view`], plus that of the
/// dependencies in a lease.
pub fn estimate_full_view_bytes(task: &Task) -> usize {
    let large_payloads = list_payloads(task)
        .into_iter()
        .flatten()
        .filter(|payload| payload.is_large());
    let payload_bytes: usize = large_payloads.map(Payload::size_bytes).sum();
    let dependency_bytes = get_max_dependency_bytes(task)
        + DEPENDENCY_OVERHEAD_BYTES * task.spec.requested.depends_on.len();
    let row_bytes = task.spec.encoded_len() + task.state.encoded_len();
    VIEW_OVERHEAD_BYTES + row_bytes + payload_bytes + dependency_bytes
}

/// Returns the limit on the total size of the dependencies' results in a lease of `task`.
pub fn get_max_dependency_bytes(task: &Task) -> usize {
    MAX_PAYLOAD_BYTES.min(task.dependencies().result_bytes as usize)
}

fn list_payloads(task: &Task) -> [Option<&Payload>; 4] {
    [
        Some(&task.spec.input),
        task.checkpoint.as_deref(),
        task.resume_input.as_deref(),
        task.result.as_deref(),
    ]
}
