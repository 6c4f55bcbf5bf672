//! A `slack` webhook: follows the event log, and posts the events that need a person.

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Sender, endpoint::Endpoint};
use crate::{
    engine::Engine,
    handlers::webhook::{
        self, EventLease, advance_cursor, build_notification, defer_event, lease_event,
        skip_expired_events,
    },
    model::{
        ApiResult, ErrorReason, Id,
        event::parse_cursor,
        time::{MINUTE, SECOND},
        watch::EventFilter,
    },
    proto::Event,
    tx::{Transaction, TxResult},
};

pub(super) async fn send_notifications(sender: Sender) {
    while !sender.stop.is_cancelled() {
        if let Err(error) = follow_log(&sender).await {
            sender.endpoint.back_off_after(error).await;
        }
    }
}

pub(super) async fn open_cursor(engine: &Engine, endpoint: &Endpoint) -> ApiResult<Id> {
    write_cursor(engine, endpoint, webhook::open_cursor).await
}

/// Runs `handler` with the webhook's name.
async fn write_cursor<T: Send + 'static>(
    engine: &Engine,
    endpoint: &Endpoint,
    handler: impl Fn(&mut Transaction, &str) -> TxResult<T> + Send + 'static,
) -> ApiResult<T> {
    let name = endpoint.settings.name.clone();
    engine.run_maintenance(move |tx| handler(tx, &name)).await
}

/// Follows the log from the stored cursor, until the sender is stopped or events have expired.
async fn follow_log(sender: &Sender) -> ApiResult<()> {
    let Sender {
        engine,
        endpoint,
        stop,
    } = sender;
    let start_position = open_cursor(engine, endpoint).await?;
    let filter = EventFilter::for_notifications(&endpoint.caller);
    let mut subscription = engine.subscribe_at(filter, start_position);
    let mut next_save_time = Instant::now() + MINUTE;
    loop {
        let next_events = subscription.next_events(next_save_time);
        let events = match stop.run_until_cancelled(next_events).await {
            None => return Ok(()),
            Some(Err(error))
                if matches!(
                    error.reason,
                    ErrorReason::CursorExpired | ErrorReason::Damaged
                ) =>
            {
                let name = &endpoint.settings.name;
                tracing::warn!("the webhook {name:?} skips events that are pruned or corrupt");
                let position = parse_cursor(&subscription.cursor())?;
                let skip =
                    move |tx: &mut Transaction, name: &str| skip_expired_events(tx, name, position);
                return write_cursor(engine, endpoint, skip).await;
            }
            Some(events) => events?,
        };
        for event in &events {
            send_event(sender, event).await?;
        }
        // Saves the progress through events that need no request, so a restart reads little.
        if Instant::now() >= next_save_time && !stop.is_cancelled() {
            let position = parse_cursor(&subscription.cursor())?;
            let advance =
                move |tx: &mut Transaction, name: &str| advance_cursor(tx, name, position);
            write_cursor(engine, endpoint, advance).await?;
            next_save_time = Instant::now() + MINUTE;
        }
    }
}

/// Returns once a replica has sent `event`, it needs no request, or the sender is stopped.
async fn send_event(sender: &Sender, event: &Event) -> ApiResult<()> {
    let Sender {
        engine,
        endpoint,
        stop,
    } = sender;
    let position = parse_cursor(&event.cursor)?;
    let lease_ttl = endpoint.get_lease_ttl();
    while !stop.is_cancelled() {
        let read = engine.read(|tx| build_notification(tx, &endpoint.settings.owner_keys, event));
        let Some(text) = read.await? else { break };
        let lease = write_cursor(engine, endpoint, move |tx, name| {
            lease_event(tx, name, position, lease_ttl)
        });
        let attempt = match lease.await? {
            EventLease::AlreadySent => break,
            EventLease::Granted { attempt } => attempt,
            EventLease::Unavailable(remaining) => {
                sleep(remaining.min(SECOND)).await;
                continue;
            }
        };
        let json = serialize_message(&text).into();
        let outcome = endpoint.send_message(&event.cursor, json, attempt).await;
        let is_sent = outcome.is_ok();
        let write = write_cursor(engine, endpoint, move |tx, name| match &outcome {
            Ok(()) => advance_cursor(tx, name, position),
            Err(failure) => defer_event(tx, name, position, attempt, failure.retry_delay),
        });
        write.await?;
        if is_sent {
            break;
        }
    }
    Ok(())
}

/// Slack reads `<...>` as a mention or a link even without `mrkdwn`, so that is escaped.
fn serialize_message(text: &str) -> String {
    let escaped = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let message = json!({
        "text": escaped,
        "mrkdwn": false,
        "link_names": false,
        "unfurl_links": false,
        "unfurl_media": false,
    });
    message.to_string()
}
