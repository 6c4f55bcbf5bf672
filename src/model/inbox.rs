//! The messages sent to a task.

use super::{Id, Key, WallTime};
use crate::{
    kv::{Index, Record, compute_digest, message},
    proto::TaskMessage,
};

pub const MAX_MESSAGE_TEXT_BYTES: usize = 64 << 10;
pub const MAX_PENDING_MESSAGES: usize = 1000;
/// All pending messages therefore fit in one response.
pub const MAX_PENDING_BYTES: usize = 2 << 20;

message! {
    /// It is kept after its acknowledgement, so that sending it again has no effect.
    pub struct InboxMessage {
        pub id: Id = 1,
        pub task_id: Id = 2,
        pub message_id: String = 3,
        pub text: String = 4,
        pub topic: String = 5,
        pub sender: String = 6,
        pub send_time: WallTime = 7,
        /// Set on a marker with no text, which records that a pause ended with no message.
        pub is_timeout: bool = 8,
        pub receipt: Option<Box<Receipt>> = 9 as OptionalNested,
        pub is_acknowledged: bool = 10,
    }

    /// The latest delivery of a message.
    pub struct Receipt {
        /// The inbox's task, or a turn of it.
        pub task_id: Id = 1,
        /// `None` if the message is in the task's input, which every attempt receives.
        pub attempt: Option<i32> = 2,
        pub request_id: String = 3,
        /// The step whose saving acknowledges the message. If empty, the attempt's end does.
        pub step_name: String = 4,
    }
}

pub const BY_MESSAGE_ID: Index<InboxMessage> = Index {
    column: "by_message_id",
    key: |message| Some(message_id_prefix(message.task_id, &message.message_id).id(message.id)),
};

/// The unacknowledged messages of each task, oldest first.
pub const BY_PENDING: Index<InboxMessage> = Index {
    column: "by_pending",
    key: |message| {
        (!message.is_acknowledged).then(|| Key::new().id(message.task_id).id(message.id))
    },
};

pub fn message_id_prefix(task_id: Id, message_id: &str) -> Key {
    let digest = compute_digest(&[message_id.as_bytes()]);
    Key::new().id(task_id).bytes(&digest)
}

impl Record for InboxMessage {
    const TABLE: &str = "task_messages";
    const INDEXES: &[Index<Self>] = &[BY_MESSAGE_ID, BY_PENDING];

    fn id(&self) -> Id {
        self.id
    }

    fn is_pinned(&self) -> bool {
        !self.is_acknowledged
    }
}

impl InboxMessage {
    /// An empty `topic` matches every message.
    pub fn matches_topic(&self, topic: &str) -> bool {
        topic.is_empty() || self.topic == topic
    }

    /// Returns the receipt if that attempt has received the message.
    pub fn find_receipt(&self, task_id: Id, attempt: i32) -> Option<&Receipt> {
        self.receipt.as_deref().filter(|receipt| {
            receipt.task_id == task_id && receipt.attempt.is_none_or(|number| number == attempt)
        })
    }

    /// The size that counts against [`MAX_PENDING_BYTES`].
    pub fn size_bytes(&self) -> usize {
        self.message_id.len() + self.text.len() + self.topic.len() + self.sender.len()
    }

    pub fn to_proto(&self) -> TaskMessage {
        TaskMessage {
            id: self.message_id.clone(),
            text: self.text.clone(),
            topic: self.topic.clone(),
            sender: self.sender.clone(),
            send_time: Some(self.send_time.to_timestamp()),
        }
    }
}
