//! How far each Slack webhook has followed the event log.

use super::{Id, ServiceTime};
use crate::kv::{Index, Record, message};

message! {
    pub struct WebhookCursor {
        /// The hash of the webhook's name.
        pub id: Id = 1,
        /// No event up to this log position remains to be sent.
        pub position: Id = 2,
        /// The event of the latest request.
        pub leased_position: Option<Id> = 3,
        /// The number of requests for that event.
        pub attempt: u32 = 4,
        /// The end of that request's lease, or of the backoff after its failure.
        pub due_time: ServiceTime = 5,
    }
}

impl Record for WebhookCursor {
    const TABLE: &str = "webhook_cursors";
    const INDEXES: &[Index<Self>] = &[];

    fn id(&self) -> Id {
        self.id
    }

    fn is_pinned(&self) -> bool {
        true
    }
}
