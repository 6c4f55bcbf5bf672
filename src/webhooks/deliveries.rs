//! A `json` webhook: a receiver of deliveries that posts each one.

use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use tokio::time::sleep;

use super::Sender;
use crate::{
    client::Json,
    engine::WriteOptions,
    handlers::{
        delivery::{DeliveryReceiver, lease_deliveries},
        webhook::record_delivery_attempt,
    },
    model::{
        ApiResult, ErrorReason, Id,
        time::{MINUTE, to_proto_duration},
    },
    proto::{Delivery, ReceiveDeliveriesRequest, format_enum},
};

/// For each webhook, on each replica.
const MAX_CONCURRENT_REQUESTS: usize = 8;
/// Limits the request rate, and the writes, while a receiver with a large backlog is down.
const DELAY_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// The payload structure that Standard Webhooks recommends.
#[derive(Serialize)]
struct Payload<'a> {
    r#type: String,
    timestamp: String,
    data: Json<'a, Delivery>,
}

pub(super) async fn send_deliveries(sender: Sender) {
    let run_loop = || async {
        while !sender.stop.is_cancelled() {
            if let Err(error) = send_next_delivery(&sender).await {
                sender.endpoint.back_off_after(error).await;
            }
        }
    };
    join_all((0..MAX_CONCURRENT_REQUESTS).map(|_| run_loop())).await;
}

async fn send_next_delivery(sender: &Sender) -> ApiResult<()> {
    let Sender {
        engine,
        endpoint,
        stop,
    } = sender;
    let leased = stop.run_until_cancelled(lease_delivery(sender)).await;
    let Some(delivery) = leased.transpose()?.flatten() else {
        return Ok(());
    };
    let json = serialize_payload(&delivery)?;
    let Delivery { id, attempt, .. } = delivery;
    let outcome = endpoint
        .send_message(&id, json.into(), attempt.unsigned_abs())
        .await;
    let has_failed = outcome.is_err();
    let caller = endpoint.caller.clone();
    let write = engine.write(WriteOptions::URGENT, caller, move |tx, caller| {
        record_delivery_attempt(tx, caller, &id, attempt, &outcome)
    });
    write.await?;
    if has_failed {
        sleep(DELAY_AFTER_FAILURE).await;
    }
    Ok(())
}

/// Each lease has a stream of its own, so one whose outcome was not recorded blocks no later one.
async fn lease_delivery(sender: &Sender) -> ApiResult<Option<Delivery>> {
    let endpoint = &sender.endpoint;
    let request = ReceiveDeliveriesRequest {
        owner_keys: endpoint.settings.owner_keys.clone(),
        max_in_flight: 1,
        ack_timeout: Some(to_proto_duration(endpoint.get_lease_ttl())),
    };
    let stream_id = Id::MIN.offset(fastrand::u64(..Id::MAX.get()));
    let receiver = DeliveryReceiver::new(&endpoint.caller, &request, stream_id)?;
    let options = WriteOptions::long_poll(MINUTE);
    let write = sender
        .engine
        .write(options, endpoint.caller.clone(), move |tx, _| {
            lease_deliveries(tx, &receiver)
        });
    Ok(write.await?.pop())
}

fn serialize_payload(delivery: &Delivery) -> ApiResult<Vec<u8>> {
    let event = delivery.event.clone().unwrap_or_default();
    let payload = Payload {
        r#type: format!("task.{}", format_enum(event.r#type())),
        timestamp: event.time.unwrap_or_default().to_string(),
        data: Json(delivery),
    };
    serde_json::to_vec(&payload).map_err(|error| {
        let id = &delivery.id;
        ErrorReason::Internal.with_message(format!("cannot serialize delivery {id}: {error}"))
    })
}
