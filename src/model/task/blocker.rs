//! Blockers, and the outage that a task's consecutive provider pauses make up.

use crate::{
    kv::message,
    model::{ServiceTime, limits::truncate_summary},
    proto::{Blocker, PauseReason},
};

message! {
    /// Consecutive attempts, or turns of a goal, that paused as `ProviderUnavailable`.
    pub struct ProviderOutage {
        pub start_time: ServiceTime = 1,
        pub pause_count: u32 = 2,
    }
}

pub fn create_blocker(reason: PauseReason, message: impl AsRef<str>) -> Blocker {
    Blocker {
        reason: reason.into(),
        message: truncate_summary(message.as_ref()),
        ..Blocker::default()
    }
}
