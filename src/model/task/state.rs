//! The fields that change during a task's life.

use std::{cmp::Reverse, sync::Arc};

use super::{
    Attempt, Journal, LIVE_STATUSES, ProviderOutage, UNSUCCESSFUL_STATUSES,
    dependency::DependencyState, indexes,
};
use crate::{
    kv::{Index, Record, message},
    model::{Deadline, Id, WallTime, payload::Payload},
    proto::{
        Blocker, DeliveryStatus, Limits, NotifyPolicy, Outcome, PauseReason, TaskStatus, WaitingFor,
    },
};

message! {
    /// A field that has the name of one in `proto::Task` has the same meaning.
    pub struct State {
        pub id: Id = 1,
        pub status: TaskStatus = 2 as Enum,
        pub revision: i64 = 3,
        /// Unlike `revision`, this also counts saves that record no event.
        pub save_count: u64 = 4,
        pub last_event_status: TaskStatus = 5 as Enum,
        pub last_event_time: WallTime = 6,
        /// The latest events, length-delimited. Earlier ones are in history chunks.
        pub inline_history: Vec<u8> = 7,
        pub has_history_chunks: bool = 16,

        // Copied from the spec for the indexes.
        pub queue: Arc<str> = 8,
        pub priority: i32 = 17 as Zigzag,
        pub ancestor_ids: Vec<Id> = 18,
        /// The only host that may claim the task. Empty allows every host.
        pub sticky_host: String = 19,
        /// The digest of the owner and the concurrency key. Empty without a key.
        pub concurrency_digest: Vec<u8> = 20,
        /// The owner, until the task starts.
        pub queued_owner: Arc<str> = 127,

        // Derived from the queue's settings, for the indexes.
        /// Set if the task waits for its owner's turn, which it does not on a FIFO queue.
        pub is_fair: bool = 128,
        /// Set if the queue limits its number of queued or running tasks.
        pub is_queue_limited: bool = 129,

        // While waiting.
        pub waiting_for: WaitingFor = 9 as Enum,
        /// The task is not dispatched before this time.
        pub ready_time: Option<Deadline> = 21,
        pub blockers: Vec<Blocker> = 22 as RepeatedNested,
        /// Consecutive pauses that cleared immediately.
        pub short_pause_count: u32 = 23,
        /// Set if the last attempt to end paused for its provider.
        pub provider_outage: Option<Box<ProviderOutage>> = 105 as OptionalNested,
        /// The time at which a controller is next reconciled.
        pub wake_time: Option<Deadline> = 24,
        /// The original `wake_time` of an idle flow whose closing a jump of the clock has delayed.
        pub postponed_wake_time: Option<Deadline> = 70,

        // Attempts.
        pub attempt: i32 = 10,
        /// The attempts that count against `max_attempts`.
        pub failure_count: u32 = 25,
        pub latest_attempt: Attempt = 11 as Nested,
        pub start_time: Option<WallTime> = 12,
        pub has_output: bool = 115,
        pub progress_summary: String = 26,
        pub checkpoint: Option<Box<Payload>> = 27 as OptionalNested,
        pub resume_input: Option<Box<Payload>> = 28 as OptionalNested,
        pub journal: Option<Box<Journal>> = 120 as OptionalNested,

        // The end.
        pub result: Option<Box<Payload>> = 13 as OptionalNested,
        pub error: String = 29,
        pub outcome: Outcome = 30 as Enum,
        pub unconfirmed: bool = 31,
        pub end_time: Option<WallTime> = 14,
        pub cleanup_time: Option<WallTime> = 15,
        pub cancel_request_time: Option<WallTime> = 32,
        pub cancel_reason: String = 33,
        /// The ancestor whose end or cancel cascaded here. Retrying it restarts this task.
        pub cancelled_by: Option<Id> = 34,
        /// The rows to delete when the task is pruned.
        pub large_payload_ids: Vec<Id> = 35,

        // Deliveries.
        pub notify_policy: NotifyPolicy = 36 as Enum,
        pub delivery_status: DeliveryStatus = 37 as Enum,
        pub delivery_error: String = 38,
        /// Unacknowledged deliveries, in sending order.
        pub open_delivery_ids: Vec<Id> = 39,
        /// The deliveries of the task's ends, oldest first.
        pub result_delivery_ids: Vec<Id> = 40,
        pub has_deliveries: bool = 41,

        // Limits on the usage of its subtree. A goal keeps its limits in its own record.
        pub limits: Option<Box<Limits>> = 50 as OptionalNested,
        /// Set while `limits` have stopped the subtree.
        pub budget_blocker: Option<Box<Blocker>> = 51 as OptionalNested,
        /// The calls of unknown usage or cost that a Resume has accepted.
        pub accepted_unmeasured_calls: i64 = 52,
        /// The latest attempt whose model calls a proxy metered.
        pub proxied_attempt: Option<i32> = 53,

        // As a dependent or a dependency.
        pub dependency_state: Option<Box<DependencyState>> = 132 as OptionalNested,

        // As a parent.
        pub has_children: bool = 42,
        /// Set on a flow that accepts no more children.
        pub is_closed: bool = 43,

        // As a root.
        /// The schedule fire that created the task, and records its outcome.
        pub schedule_fire_id: Option<Id> = 49,
        /// An upper bound, which is recounted when it reaches the limit.
        pub live_descendant_bound: u32 = 44,
        pub model_created_count: u32 = 45,
        pub has_usage: bool = 46,
        pub has_reservations: bool = 54,
        /// The latest `cleanup_time` in the tree.
        pub prune_time: Option<WallTime> = 47,
        /// Set once part of the tree has been deleted.
        pub is_pruning: bool = 48,
        /// The latest `end_time` among the deleted descendants.
        pub tree_end_time: Option<WallTime> = 60,
    }
}

impl Record for State {
    const TABLE: &str = "task_states";
    const INDEXES: &[Index<Self>] = &[
        indexes::BY_READY,
        indexes::BY_DUE_TIME,
        indexes::BY_STATUS,
        indexes::BY_TREE,
        indexes::BY_CONCURRENCY_KEY,
        indexes::BY_REQUEST_ID,
        indexes::BY_DELIVERY_STATUS,
        indexes::BY_LIMITED_QUEUE,
    ];

    fn id(&self) -> Id {
        self.id
    }

    fn is_pinned(&self) -> bool {
        self.is_live()
    }
}

impl State {
    pub fn is_live(&self) -> bool {
        LIVE_STATUSES.contains(&self.status)
    }

    /// Returns `true` if the task waits only for its queue and a worker.
    pub fn is_ready(&self) -> bool {
        self.status == TaskStatus::Queued && self.waiting_for == WaitingFor::Worker
    }

    /// The owner in whose turn the task is dispatched. The tasks of FIFO queues share one turn.
    pub fn get_dispatch_owner(&self) -> &str {
        if self.is_fair { &self.queued_owner } else { "" }
    }

    pub fn is_unsuccessful(&self) -> bool {
        UNSUCCESSFUL_STATUSES.contains(&self.status)
    }

    /// Returns `true` if the task ended unsuccessfully other than by a cancel.
    pub fn has_failed(&self) -> bool {
        self.is_unsuccessful() && self.status != TaskStatus::Cancelled
    }

    pub fn result_size_bytes(&self) -> usize {
        self.result.as_deref().map_or(0, Payload::size_bytes)
    }

    pub fn is_blocked_by(&self, reason: PauseReason) -> bool {
        self.blockers
            .iter()
            .any(|blocker| blocker.reason() == reason)
    }

    pub fn is_quarantined(&self) -> bool {
        self.is_blocked_by(PauseReason::Quarantined)
    }

    /// Of one owner's tasks, the one with the least value is dispatched first.
    pub fn dispatch_order(&self) -> impl Ord + use<> {
        (Reverse(self.priority), self.id)
    }
}
