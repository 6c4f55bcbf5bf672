//! Records the outcome of a request that carried a delivery.

use std::time::Duration;

use crate::{
    handlers::delivery::set_delivery_status,
    model::{Caller, delivery::Delivery, time::to_proto_duration},
    proto::{DeliveryStatus, SetDeliveryStatusRequest},
    tx::{Transaction, TxResult},
};

pub struct RequestFailure {
    /// It never contains the URL.
    pub error: String,
    pub retry_delay: Duration,
}

/// A failure changes nothing once its lease has ended, since an operator may have failed or
/// deferred the delivery during the request.
pub fn record_delivery_attempt(
    tx: &mut Transaction,
    caller: &Caller,
    delivery_id: &str,
    attempt: i32,
    outcome: &Result<(), RequestFailure>,
) -> TxResult<()> {
    let stored = match delivery_id.parse() {
        Ok(id) => tx.get::<Delivery>(id)?,
        Err(_) => None,
    };
    let Some(stored) = stored else {
        return Ok(());
    };
    let mut request = SetDeliveryStatusRequest {
        delivery_id: delivery_id.into(),
        status: DeliveryStatus::Delivered.into(),
        ..SetDeliveryStatusRequest::default()
    };
    if let Err(failure) = outcome {
        if stored.stream_id.is_none() || stored.attempt != attempt {
            return Ok(());
        }
        request.set_status(DeliveryStatus::Pending);
        request.error.clone_from(&failure.error);
        request.retry_after = Some(to_proto_duration(failure.retry_delay));
    }
    set_delivery_status(tx, caller, &request)?;
    Ok(())
}
