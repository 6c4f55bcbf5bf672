//! The time at which a worker last polled each queue.

use super::{Id, Key, WallTime};
use crate::kv::{Index, Record, message};

message! {
    pub struct QueuePoll {
        /// See [`Self::compute_id`].
        pub id: Id = 1,
        pub queue: String = 2,
        pub time: WallTime = 3,
    }
}

pub const BY_TIME: Index<QueuePoll> = Index {
    column: "by_time",
    key: |poll| Some(Key::new().time(poll.time).id(poll.id)),
};

impl Record for QueuePoll {
    const TABLE: &str = "queue_polls";
    const INDEXES: &[Index<Self>] = &[BY_TIME];

    fn id(&self) -> Id {
        self.id
    }

    fn is_pinned(&self) -> bool {
        true
    }
}

impl QueuePoll {
    pub fn compute_id(queue: &str) -> Id {
        Id::from_hash(queue.as_bytes())
    }
}
