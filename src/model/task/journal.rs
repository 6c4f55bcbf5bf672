//! What a task's state records about its messages, steps, answers and gates.

use super::State;
use crate::kv::message;

message! {
    /// Absent from a task that has none of those rows.
    pub struct Journal {
        pub pending_message_count: i32 = 1,
        pub step_count: i32 = 2,
        pub step_bytes: u64 = 3,
        /// The answers of the current epoch.
        pub answer_count: i32 = 4,
        /// Each Retry starts a new epoch, and so discards the answers without reading them.
        pub retry_count: u64 = 5,
        /// The number of times that the task has asked for approval.
        pub gate_count: u32 = 6,
    }
}

impl Journal {
    /// It starts at 1, because a stored zero means that a row is no answer.
    pub fn get_answer_epoch(&self) -> u64 {
        self.retry_count + 1
    }
}

impl State {
    pub fn get_journal(&self) -> Journal {
        self.journal.as_deref().cloned().unwrap_or_default()
    }

    pub fn journal_mut(&mut self) -> &mut Journal {
        self.journal.get_or_insert_default()
    }

    /// Returns `true` if another attempt would not start from the beginning.
    pub fn has_saved_progress(&self) -> bool {
        self.checkpoint.is_some() || self.get_journal().step_count > 0
    }
}
