//! The single row that every batch locks and rewrites.

use std::{collections::BTreeMap, fmt, time::Duration};

use super::{
    Id, ServiceTime, WallTime,
    queue::{ConfiguredQueue, ReindexPass},
    time::SECOND,
};
use crate::{
    kv::{TableWriteSet, message},
    proto::QueueSettings,
};

/// How far ids can be ahead of a clock that has not stepped back. It spans a million ids.
const MAX_ID_LEAD: Duration = Duration::from_millis(1);

message! {
    pub struct StoreMetadata {
        /// Incremented by every commit, so a replica can detect that its cache is stale.
        pub version: u64 = 1,
        /// The position of the last event in the log.
        pub log_position: Id = 2,
        pub last_id: Option<Id> = 3,
        pub commit_time: WallTime = 4,
        /// The wall time minus the service time: the sum of all downtime and clock steps.
        pub clock_offset_micros: i64 = 5,
        pub signing_key: SigningKey = 6 as Bytes,
        /// The row of the active policy.
        pub generation_id: Option<Id> = 7,
        /// Incremented by every token revocation, so a replica can invalidate its token cache.
        pub revocation_count: u64 = 8,
        pub paused_queues: Vec<String> = 9,
        /// The queues of agents that were disabled or removed.
        pub withdrawn_queues: Vec<String> = 10,
        /// The wall time directly after the latest jump, in either direction.
        pub last_jump_time: Option<WallTime> = 20,
        pub last_backward_step: Option<Box<BackwardStep>> = 21 as OptionalNested,
        /// The number of quotas for each `quota::get_prefix_length` that is in use.
        pub quota_counts: BTreeMap<u32, i32> = 100,
        /// The rollups of quotas include the ledger rows up to this id.
        pub rolled_up_id: Option<Id> = 101,
        /// In order of name.
        pub configured_queues: Vec<ConfiguredQueue> = 127 as RepeatedNested,
        pub reindex_pass: Option<Box<ReindexPass>> = 128 as OptionalNested,
        /// Unset in format 1, and until the keys of its queued tasks are rebuilt.
        pub has_owner_keys: bool = 129,
    }

    /// A backward step of the wall clock.
    pub struct BackwardStep {
        /// The wall time directly after the step.
        pub time: WallTime = 1,
        /// The time in the last id that was allocated before the step.
        pub id_time: WallTime = 2,
        /// The wall time directly before the step. `None` once every schedule is rewound.
        pub rewind_from_time: Option<WallTime> = 3,
        /// The schedules before this name are rewound.
        pub next_schedule_name: String = 4,
        /// The earliest `time` of this step and all previous ones.
        pub min_time: WallTime = 132,
    }
}

/// Signs lease tokens. It is empty until a server initializes the store.
#[derive(Clone, Default, PartialEq)]
pub struct SigningKey(Vec<u8>);

/// Everything that one commit writes.
pub struct WriteSet {
    pub metadata: StoreMetadata,
    pub tables: Vec<TableWriteSet>,
}

impl StoreMetadata {
    /// Returns the metadata of an empty store.
    pub fn new(signing_key: [u8; 32], now: WallTime) -> Self {
        Self {
            log_position: now.to_first_id(),
            commit_time: now,
            signing_key: SigningKey(signing_key.into()),
            has_owner_keys: true,
            ..Self::default()
        }
    }

    /// Returns `true` if no task is dispatched from `queue`.
    pub fn is_queue_paused(&self, queue: &str) -> bool {
        self.paused_queues
            .iter()
            .chain(&self.withdrawn_queues)
            .any(|paused| paused == queue)
    }

    pub fn search_configured_queues(&self, queue: &str) -> Result<usize, usize> {
        self.configured_queues
            .binary_search_by_key(&queue, |configured| &configured.name)
    }

    pub fn find_configured_queue(&self, queue: &str) -> Option<&ConfiguredQueue> {
        self.configured_queues
            .get(self.search_configured_queues(queue).ok()?)
    }

    pub fn get_queue_settings(&self, queue: &str) -> QueueSettings {
        self.find_configured_queue(queue)
            .map_or_default(|configured| configured.settings)
    }

    pub fn has_quotas(&self) -> bool {
        !self.quota_counts.is_empty()
    }

    pub fn to_service_time(&self, time: WallTime) -> ServiceTime {
        ServiceTime::from_micros(time.as_micros().saturating_sub(self.clock_offset_micros))
    }

    /// Assumes that there is no more downtime or step before `time`.
    pub fn to_wall_time(&self, time: ServiceTime) -> WallTime {
        WallTime::from_micros(time.as_micros().saturating_add(self.clock_offset_micros))
    }

    /// Ids only increase, so after a backward step they are ahead of the clock. Returns an upper
    /// bound for the ids that were allocated earlier than [`WallTime::from_id`] says.
    pub fn get_max_early_id(&self) -> Option<Id> {
        // One second spans a billion ids.
        let step = self.last_backward_step.as_ref()?;
        Some((step.id_time + SECOND).to_first_id())
    }

    /// Returns an upper bound for the ids that were allocated before `time`.
    pub fn get_max_id_before(&self, time: WallTime) -> Id {
        let max_id = (time + MAX_ID_LEAD).to_first_id();
        match (&self.last_backward_step, self.get_max_early_id()) {
            (Some(step), Some(max_early_id)) if step.min_time < time => max_id.max(max_early_id),
            _ => max_id,
        }
    }
}

impl std::ops::Deref for SigningKey {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl From<Vec<u8>> for SigningKey {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<redacted>")
    }
}
