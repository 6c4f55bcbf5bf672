//! The latest attempt of a task, and its lease.

use std::time::Duration;

use crate::{
    kv::{codec::Scalar, message},
    model::{ServiceTime, WallTime},
    proto::{Blocker, TaskStatus, Verdict},
};

message! {
    /// All fields have their defaults until the task first starts.
    pub struct Attempt {
        /// Incremented for each lease token of the task. Only the latest token is valid.
        pub fencing_token: u32 = 1,
        /// Distinguishes this lease from one with the same fencing token that a restore undid.
        pub issue_time: WallTime = 2,
        /// Bit `n` is set if the lease `n` fencing tokens ago ended with Finalize.
        pub finalized_mask: u64 = 3,
        /// Bit `n` is set if the lease `n` fencing tokens ago ended with Pause.
        pub paused_mask: u64 = 16,
        /// The status that Finalize reported.
        pub reported_status: TaskStatus = 4 as Enum,
        pub credential_name: String = 5,
        pub worker_id: String = 6,
        pub host: String = 7,
        /// The digest of the credential, worker and request id. Empty without a request id.
        pub request_digest: Vec<u8> = 8,
        pub lease_ttl: Duration = 9,
        pub expire_time: ServiceTime = 10,
        pub timeout_time: ServiceTime = 11,
        /// Set once the lease has expired: the time at which the task is marked as lost.
        pub recovery_deadline: Option<ServiceTime> = 17,
        pub stop_cause: Option<StopCause> = 18,
        /// Set with `stop_cause`: the time at which the server ends the attempt unconfirmed.
        pub stop_deadline: Option<ServiceTime> = 19,
        pub has_reported_usage: bool = 12,
        /// The model's intent while the attempt runs, and the final verdict afterwards.
        pub verdict: Verdict = 13 as Enum,
        /// The blocker to apply when the attempt succeeds. A goal takes it over from its turn.
        pub requested_pause: Option<Box<Blocker>> = 20 as OptionalNested,
    }
}

/// The reason that a worker was asked to stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::FromRepr)]
#[repr(u64)]
pub enum StopCause {
    #[default]
    Cancel = 1,
    Timeout = 2,
    /// The task was cancelled and then retried, or its worker shut down after it saved progress. It
    /// is queued again unless it succeeds.
    Restart = 3,
    /// A limit is exhausted, so the task pauses unless it succeeds. It is not a failure.
    Budget = 4,
    /// Like `Budget`, for a quota. A `QuotaStop` has the blocker.
    Quota = 100,
}

impl Scalar for StopCause {
    fn to_wire(self) -> u64 {
        self as u64
    }

    fn from_wire(value: u64) -> Self {
        Self::from_repr(value).unwrap_or_default()
    }
}

impl Attempt {
    /// Returns the time at which the sweeper must next act on a running attempt.
    pub fn get_next_deadline(&self) -> ServiceTime {
        let lease_deadline = self.recovery_deadline.unwrap_or(self.expire_time);
        self.stop_deadline
            .unwrap_or(lease_deadline.min(self.timeout_time))
    }
}
