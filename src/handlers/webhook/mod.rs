//! The stored state of outbound webhooks. The `webhooks` module sends their requests.

mod cursor;
mod delivery;
mod notification;

pub use cursor::{
    EventLease, advance_cursor, defer_event, lease_event, open_cursor, skip_expired_events,
};
pub use delivery::{RequestFailure, record_delivery_attempt};
pub use notification::build_notification;
