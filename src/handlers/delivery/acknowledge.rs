//! Applies a receiver's acknowledgement, or a timeout, to a delivery.

use std::{sync::Arc, time::Duration};

use super::readiness::{mark_next_ready, mark_next_ready_without_state, stream_capacity_topic};
use crate::{
    backoff::Backoff,
    handlers::auth::{find_task_by_ref, has_task_queue},
    model::{
        Action, ApiError, Caller, ErrorReason, Id, Key, Task,
        delivery::{BY_DUE_TIME, Delivery},
        limits::truncate_summary,
        telemetry_record::TelemetryRecord,
        time::{SECOND, format_duration},
        validate,
    },
    proto::{DeliveryStatus, EventType, SetDeliveryStatusRequest, SetDeliveryStatusResponse},
    tx::{Transaction, TxResult, tree},
};

/// The default `retry_after` for `SESSION_QUEUED`.
const SESSION_QUEUED_RETRY_DELAY: Duration = Duration::from_mins(10);
const REDELIVERY_BACKOFF: Backoff = Backoff::new(SECOND, Duration::from_mins(5));
/// Bounds the time for which one sweep occupies the writer.
const SWEEP_BATCH_SIZE: usize = 256;

pub fn set_delivery_status(
    tx: &mut Transaction,
    caller: &Caller,
    request: &SetDeliveryStatusRequest,
) -> TxResult<SetDeliveryStatusResponse> {
    caller.require(Action::Manage)?;
    let status: DeliveryStatus = validate::parse_enum("status", request.status)?;
    if matches!(
        status,
        DeliveryStatus::Unspecified | DeliveryStatus::NotApplicable
    ) {
        let problem = format!(
            "must be DELIVERED, SESSION_QUEUED, FAILED, PARENT_MISSING or PENDING, got {}",
            status.as_str_name()
        );
        return ApiError::invalid_field("status", problem).into_result();
    }
    let default_delay =
        (status == DeliveryStatus::SessionQueued).then_some(SESSION_QUEUED_RETRY_DELAY);
    let retry_delay =
        validate::parse_duration("retry_after", request.retry_after)?.or(default_delay);
    let delivery = find_delivery(tx, caller, request)?;
    if delivery.status == DeliveryStatus::Delivered {
        return Ok(SetDeliveryStatusResponse {
            status: delivery.status.into(),
        });
    }
    update_status(tx, &delivery, status, &request.error, retry_delay)?;
    Ok(SetDeliveryStatusResponse {
        status: request.status,
    })
}

fn find_delivery(
    tx: &mut Transaction,
    caller: &Caller,
    request: &SetDeliveryStatusRequest,
) -> TxResult<Arc<Delivery>> {
    validate::check_non_negative("revision", request.revision)?;
    let delivery = if request.delivery_id.is_empty() {
        find_result_delivery(tx, caller, request)?
    } else if let Ok(id) = request.delivery_id.parse() {
        tx.get::<Delivery>(id)?
    } else {
        None
    };
    match delivery {
        // A tree is pruned over several commits, so a delivery may outlive its task.
        Some(delivery)
            if caller.has_owner(&delivery.owner)
                && tx.salvage_spec(delivery.task_id)?.is_some()
                && has_task_queue(tx, caller, delivery.task_id)? =>
        {
            Ok(delivery)
        }
        _ => ErrorReason::NotFound.reject(
            "no such delivery exists for the owners of this token; \
                 it may have been replaced or pruned",
        ),
    }
}

/// Returns the last result delivery of `request.task` at or before `request.revision`.
fn find_result_delivery(
    tx: &mut Transaction,
    caller: &Caller,
    request: &SetDeliveryStatusRequest,
) -> TxResult<Option<Arc<Delivery>>> {
    let task = find_task_by_ref(tx, caller, &request.task)?;
    caller.require_owner(&task)?;
    if task.result_delivery_ids.len() > 1 && request.revision == 0 {
        return ErrorReason::Ambiguous.reject(format!(
            "{task} has ended more than once; give the revision that you saw"
        ));
    }
    for &id in task.result_delivery_ids.iter().rev() {
        let delivery = tx.get::<Delivery>(id)?;
        if request.revision == 0
            || delivery
                .as_ref()
                .is_none_or(|delivery| delivery.event.revision <= request.revision)
        {
            return Ok(delivery);
        }
    }
    task.wrong_status_error("it has no result to deliver, or had none at that revision")
        .into_result()
}

/// If `status` leaves the delivery open, it is resent after `retry_delay`, or else immediately.
fn update_status(
    tx: &mut Transaction,
    previous: &Delivery,
    status: DeliveryStatus,
    error: &str,
    retry_delay: Option<Duration>,
) -> TxResult<()> {
    let task = tx.salvage_task(previous.task_id)?;
    let delivery = save_status(tx, previous, status, error, retry_delay);
    match task {
        Some(task) => update_task(tx, task, &delivery),
        None => mark_next_ready_without_state(tx, &delivery),
    }
}

fn save_status(
    tx: &mut Transaction,
    previous: &Delivery,
    status: DeliveryStatus,
    error: &str,
    retry_delay: Option<Duration>,
) -> Arc<Delivery> {
    let now = tx.service_time();
    let mut delivery = Delivery {
        status,
        error: truncate_summary(error),
        is_ready: false,
        stream_id: None,
        ..previous.clone()
    };
    delivery.due_time = retry_delay
        .filter(|_| delivery.is_open())
        .map(|delay| now + delay);
    if status == DeliveryStatus::Delivered {
        delivery.snapshot = None;
    }
    if let Some(stream_id) = previous.stream_id {
        tx.notify_topic(stream_capacity_topic(stream_id));
    }
    if delivery.is_open() && !previous.is_open() {
        delivery.expire_time = now + tx.policy().tasks.delivery_window.as_duration();
    }
    let delivery = Arc::new(delivery);
    tx.update::<Delivery>(delivery.clone());
    delivery
}

/// Applies the new status of `delivery` to its `task`.
fn update_task(tx: &mut Transaction, mut task: Task, delivery: &Delivery) -> TxResult<()> {
    let status = delivery.status;
    match (
        task.open_delivery_ids.binary_search(&delivery.id),
        delivery.is_open(),
    ) {
        (Err(index), true) => task.open_delivery_ids.insert(index, delivery.id),
        (Ok(index), false) => {
            task.open_delivery_ids.remove(index);
            tx.record_telemetry(TelemetryRecord::DeliveryClosed {
                status,
                lag: tx.now() - delivery.event.time,
            });
            if !task.is_live() {
                tree::extend_retention(tx, &mut task)?;
            }
        }
        (Ok(_), true) | (Err(_), false) => {}
    }

    let is_latest_result = !task.is_live()
        && task.delivery_status != DeliveryStatus::NotApplicable
        && task.result_delivery_ids.last() == Some(&delivery.id);
    if is_latest_result && (task.delivery_status != status || task.delivery_error != delivery.error)
    {
        task.delivery_status = status;
        task.delivery_error.clone_from(&delivery.error);
        tx.record_event(&mut task, EventType::DeliveryChanged, &delivery.error);
    } else {
        tx.save_task(&mut task);
    }
    mark_next_ready(tx, &task)
}

/// Runs `operation` in a savepoint. If it fails, marks the delivery as failed, so that it blocks no
/// other, and returns `None`.
pub fn run_or_fail_delivery<T>(
    tx: &mut Transaction,
    id: Id,
    operation: impl FnOnce(&mut Transaction) -> TxResult<T>,
) -> TxResult<Option<T>> {
    let error = match tx.run_isolated(operation)? {
        Ok(value) => return Ok(Some(value)),
        Err(error) => error,
    };
    let previous = tx.get_required::<Delivery>(id)?;
    let delivery = save_status(tx, &previous, DeliveryStatus::Failed, &error.message, None);
    // The task may be what made `operation` fail.
    let _ = tx.run_isolated(|tx| {
        let task = tx.get_task(delivery.task_id)?;
        update_task(tx, task, &delivery)
    })?;
    Ok(None)
}

/// Handles a batch of the deliveries whose deadline has passed. Returns `true` if more may remain.
pub fn sweep_deliveries(tx: &mut Transaction) -> TxResult<bool> {
    let due = tx.scan(
        &BY_DUE_TIME,
        Key::new().range_until(tx.service_time()),
        SWEEP_BATCH_SIZE,
    )?;
    tx.try_map(&due, |tx, delivery| {
        run_or_fail_delivery(tx, delivery.id, |tx| handle_deadline(tx, delivery.id))
    })?;
    Ok(due.len() == SWEEP_BATCH_SIZE)
}

/// Reads the delivery again, as handling an earlier one of the batch may have changed it.
fn handle_deadline(tx: &mut Transaction, id: Id) -> TxResult<()> {
    let delivery = tx.get_required::<Delivery>(id)?;
    if delivery.expire_time <= tx.service_time() {
        let window = format_duration(tx.policy().tasks.delivery_window.as_duration());
        let error = format!("not collected in {window}");
        return update_status(tx, &delivery, DeliveryStatus::ParentMissing, &error, None);
    }
    let has_ack_timed_out = delivery.stream_id.is_some();
    let retry_delay = has_ack_timed_out
        .then(|| REDELIVERY_BACKOFF.get_delay(delivery.attempt.unsigned_abs(), id.get()));
    update_status(
        tx,
        &delivery,
        DeliveryStatus::Pending,
        &delivery.error,
        retry_delay,
    )
}
