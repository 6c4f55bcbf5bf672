//! FlowCreate, FlowUpdate and FlowGet.

use crate::{
    handlers::{
        auth::{authorize, find_task_by_id},
        delivery::enqueue_change_delivery,
        task::{CreatedTask, create_for_caller},
    },
    model::{
        Action, ApiError, ApiResult, Caller,
        limits::truncate_summary,
        task::{ALL_STATUSES, indexes},
    },
    proto::{
        self, EventType, Flow, FlowCreateRequest, FlowGetRequest, FlowGetResponse,
        FlowUpdateRequest, StatusCount, TaskKind, TaskSpec,
    },
    tx::{Transaction, TxResult, payload, view},
};

pub fn create_flow(
    tx: &mut Transaction,
    caller: &Caller,
    request: &FlowCreateRequest,
) -> TxResult<CreatedTask> {
    caller.require(Action::Manage)?;
    if let Some(requested) = &request.task {
        reject_dispatch_fields(requested)?;
    }
    create_for_caller(tx, caller, TaskKind::Flow, request.task.as_ref())
}

/// A flow is never dispatched to a worker.
fn reject_dispatch_fields(requested: &TaskSpec) -> ApiResult<()> {
    let problem = "does not apply to a flow; set it on the flow's children";
    if requested
        .concurrency
        .as_ref()
        .is_some_and(|concurrency| !concurrency.key.is_empty())
    {
        return Err(ApiError::invalid_field("concurrency", problem));
    }
    if requested.not_before.is_some() {
        return Err(ApiError::invalid_field("not_before", problem));
    }
    if !requested.depends_on.is_empty() {
        return Err(ApiError::invalid_field("depends_on", problem));
    }
    Ok(())
}

pub fn update_flow(
    tx: &mut Transaction,
    caller: &Caller,
    request: &FlowUpdateRequest,
) -> TxResult<proto::Task> {
    caller.require(Action::Manage)?;
    let mut flow = find_task_by_id(tx, caller, &request.flow_id)?;
    caller.require_owner(&flow)?;
    flow.check_revision(request.expected_revision)?;
    if flow.kind() != TaskKind::Flow {
        let problem = format!("names {flow}, which is not a FLOW task; give the id of a flow");
        return ApiError::invalid_field("flow_id", problem).into_result();
    }
    let is_closing = request.close && !flow.is_closed;
    if request.summary.is_none() && request.checkpoint.is_none() && !is_closing {
        return view::build_reconciled_preview(tx, flow.id);
    }
    if !flow.is_live() {
        return flow
            .wrong_status_error("only a live flow can be changed")
            .into_result();
    }
    if let Some(checkpoint) = &request.checkpoint {
        payload::set_checkpoint(tx, &mut flow, checkpoint)?;
    }
    flow.is_closed |= request.close;
    if let Some(summary) = &request.summary {
        flow.progress_summary = truncate_summary(summary);
        tx.record_event(&mut flow, EventType::Progress, summary);
        enqueue_change_delivery(tx, &mut flow)?;
    } else {
        tx.record_event(
            &mut flow,
            EventType::Updated,
            if request.close { "closed" } else { "" },
        );
    }
    tx.enqueue_reconcile(flow.id);
    view::build_reconciled_preview(tx, flow.id)
}

pub fn get_flow(
    tx: &mut Transaction,
    caller: &Caller,
    request: &FlowGetRequest,
) -> TxResult<FlowGetResponse> {
    authorize(tx, caller, Action::Inspect)?;
    let task = find_task_by_id(tx, caller, &request.flow_id)?;
    let mut counts = tx.try_map(ALL_STATUSES, |tx, status| {
        // A task that a worker executes is counted in its own flow.
        let mut count = i64::from(!task.is_controller() && task.status == status);
        if task.has_children {
            count += tx.count(
                &indexes::BY_TREE,
                indexes::descendants_prefix(&task, status).prefix_range(),
            )?;
        }
        Ok(StatusCount {
            status: status.into(),
            count,
        })
    })?;
    counts.retain(|status_count| status_count.count > 0);
    let closed = task.is_closed || !task.is_live();
    Ok(FlowGetResponse {
        flow: Some(Flow {
            task: Some(view::build_full_view(tx, &task)?),
            closed,
            counts,
        }),
    })
}
