//! The cursor that the replicas of a Slack webhook share.
//!
//! Every replica reads the log in order, and leases each event before it sends it. One that reaches
//! a position has seen every earlier event sent, so any replica may advance the cursor.

use std::time::Duration;

use crate::{
    model::{Id, Key, event::BY_POSITION, webhook_cursor::WebhookCursor},
    tx::{Transaction, TxResult},
};

#[derive(Debug, PartialEq)]
pub enum EventLease {
    Granted {
        attempt: u32,
    },
    /// Another replica is sending the event, or it is in backoff, for at most this long.
    Unavailable(Duration),
    AlreadySent,
}

/// Returns the position of the webhook `name`. A new webhook starts at the end of the log.
pub fn open_cursor(tx: &mut Transaction, name: &str) -> TxResult<Id> {
    Ok(get_or_insert_cursor(tx, name)?.position)
}

pub fn lease_event(
    tx: &mut Transaction,
    name: &str,
    position: Id,
    lease_ttl: Duration,
) -> TxResult<EventLease> {
    let cursor = get_or_insert_cursor(tx, name)?;
    if position <= cursor.position {
        return Ok(EventLease::AlreadySent);
    }
    let now = tx.service_time();
    let is_retry = cursor.leased_position == Some(position);
    if is_retry && cursor.due_time > now {
        return Ok(EventLease::Unavailable(cursor.due_time - now));
    }
    let attempt = if is_retry {
        cursor.attempt.saturating_add(1)
    } else {
        1
    };
    tx.update(WebhookCursor {
        leased_position: Some(position),
        attempt,
        due_time: now + lease_ttl,
        ..cursor
    });
    Ok(EventLease::Granted { attempt })
}

/// Replaces the lease of `attempt` with a backoff, unless a later lease has superseded it.
pub fn defer_event(
    tx: &mut Transaction,
    name: &str,
    position: Id,
    attempt: u32,
    retry_delay: Duration,
) -> TxResult<()> {
    let cursor = get_or_insert_cursor(tx, name)?;
    if cursor.leased_position == Some(position) && cursor.attempt == attempt {
        let due_time = tx.service_time() + retry_delay;
        tx.update(WebhookCursor { due_time, ..cursor });
    }
    Ok(())
}

/// Records that no event up to `position` remains to be sent.
pub fn advance_cursor(tx: &mut Transaction, name: &str, position: Id) -> TxResult<()> {
    let cursor = get_or_insert_cursor(tx, name)?;
    if position > cursor.position {
        tx.update(WebhookCursor { position, ..cursor });
    }
    Ok(())
}

/// Advances the cursor past the events directly after `position`, which cannot be read.
pub fn skip_expired_events(tx: &mut Transaction, name: &str, position: Id) -> TxResult<()> {
    let range = Key::new().id(position.next()).range_to_end();
    let next_position = match tx.find_first(&BY_POSITION, range)? {
        Some(page) if page.previous_page_id > position => page.previous_page_id,
        Some(page) => page.id,
        None => tx.metadata().log_position,
    };
    advance_cursor(tx, name, next_position)
}

fn get_or_insert_cursor(tx: &mut Transaction, name: &str) -> TxResult<WebhookCursor> {
    let id = Id::from_hash(name.as_bytes());
    if let Some(cursor) = tx.find_readable::<WebhookCursor>(id)? {
        return Ok(WebhookCursor::clone(&cursor));
    }
    let cursor = WebhookCursor {
        id,
        position: tx.metadata().log_position,
        ..WebhookCursor::default()
    };
    tx.insert(cursor.clone());
    Ok(cursor)
}
