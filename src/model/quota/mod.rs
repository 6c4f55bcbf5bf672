//! Quotas, the rollups that cache their totals, and the stops and notices that they cause.

pub mod period;

use std::sync::Arc;

use prost::Message;

use super::{
    Id, Key, StoreMetadata, WallTime,
    access::matches_pattern,
    budget::{Allowance, CallAllowance},
    usage::UsageTotal,
};
use crate::{
    kv::{Index, Record, compute_digest, message},
    proto::{Blocker, Limits, Quota, QuotaPeriod},
};

/// The [`get_prefix_length`] of an owner pattern that has no `*`.
pub const EXACT_OWNER: u32 = u32::MAX;

message! {
    pub struct StoredQuota {
        pub id: Id = 1,
        /// Validated, with defaults filled in and without `usage`.
        pub definition: Quota = 2 as Nested,
        /// See [`compute_series_key`].
        pub series_key: Vec<u8> = 3,
        /// Set while the rollups lack the ledger rows from this id on.
        pub backfill_id: Option<Id> = 4,
        /// The latest backward step of the clock when the backfill started. After another, the
        /// current period may be one whose rollups were deleted.
        pub backward_step_time: Option<WallTime> = 5,
        /// Incremented by each change that lifts the quota's stops.
        pub revision: u64 = 6,
        /// Set while a [`QuotaStop`] of an earlier revision may remain.
        pub has_stale_stops: bool = 7,
        /// The row remains until its stops are lifted.
        pub is_deleted: bool = 8,
    }

    /// The sum of a quota's ledger rows in one interval, up to `total.last_row_id`. It is a cache,
    /// and never changes: a rollup that includes later rows replaces it.
    pub struct QuotaRollup {
        pub id: Id = 1,
        pub series_key: Vec<u8> = 2,
        /// Empty for all of the quota's owners together.
        pub owner_key: String = 3,
        pub start_time: WallTime = 4,
        pub expire_time: WallTime = 5,
        pub total: UsageTotal = 6 as Nested,
        /// The topic of the reservations that wait for it to expire.
        pub topic: Vec<u8> = 7,
    }

    /// Records that a quota stopped the latest attempt of a task.
    pub struct QuotaStop {
        pub task_id: Id = 1,
        pub quota_id: Id = 2,
        pub quota_revision: u64 = 3,
        pub blocker: Blocker = 4 as Nested,
    }

    /// A notice for the ops owner. It is kept until its period ends, so that it is sent once.
    pub struct QuotaNotice {
        /// A hash of the quota, its limits, the owner, the period and the threshold.
        pub id: Id = 1,
        pub label: String = 2,
        pub message: String = 3,
        pub is_sent: bool = 4,
        pub expire_time: WallTime = 5,
    }
}

pub const BY_NAME: Index<StoredQuota> = Index {
    column: "by_name",
    key: |quota| (!quota.is_deleted).then(|| Key::new().text(&quota.definition.name)),
};

pub const BY_SCOPE: Index<StoredQuota> = Index {
    column: "by_scope",
    key: |quota| {
        let scope = &quota.definition;
        (!quota.is_deleted).then(|| scope_prefix(&scope.owner_key, &scope.agent_id).id(quota.id))
    },
};

/// The quotas that have work for the sweeper.
pub const BY_PENDING: Index<StoredQuota> = Index {
    column: "by_pending",
    key: |quota| {
        (quota.backfill_id.is_some() || quota.has_stale_stops).then(|| Key::new().id(quota.id))
    },
};

pub const ROLLUPS_BY_SERIES: Index<QuotaRollup> = Index {
    column: "by_series",
    key: |rollup| Some(series_prefix(&rollup.series_key, &rollup.owner_key).id(rollup.id)),
};

pub const ROLLUPS_BY_DUE_TIME: Index<QuotaRollup> = Index {
    column: "by_due_time",
    key: |rollup| Some(Key::new().time(rollup.expire_time).id(rollup.id)),
};

pub const STOPS_BY_QUOTA: Index<QuotaStop> = Index {
    column: "by_quota",
    key: |stop| {
        let prefix = Key::new().id(stop.quota_id).number(stop.quota_revision);
        Some(prefix.id(stop.task_id))
    },
};

pub const STOPS_BY_DUE_TIME: Index<QuotaStop> = Index {
    column: "by_due_time",
    key: |stop| {
        let until = WallTime::from_timestamp(stop.blocker.until?);
        Some(Key::new().time(until).id(stop.task_id))
    },
};

/// A notice that is not sent is due immediately.
pub const NOTICES_BY_DUE_TIME: Index<QuotaNotice> = Index {
    column: "by_due_time",
    key: |notice| {
        let due_time = if notice.is_sent {
            notice.expire_time
        } else {
            WallTime::MIN
        };
        Some(Key::new().time(due_time).id(notice.id))
    },
};

impl Record for StoredQuota {
    const TABLE: &str = "quotas";
    const INDEXES: &[Index<Self>] = &[BY_NAME, BY_SCOPE, BY_PENDING];

    fn id(&self) -> Id {
        self.id
    }

    fn is_pinned(&self) -> bool {
        true
    }
}

impl Record for QuotaRollup {
    const TABLE: &str = "quota_rollups";
    const INDEXES: &[Index<Self>] = &[ROLLUPS_BY_SERIES, ROLLUPS_BY_DUE_TIME];

    fn id(&self) -> Id {
        self.id
    }

    fn is_pinned(&self) -> bool {
        true
    }
}

impl Record for QuotaStop {
    const TABLE: &str = "quota_stops";
    const INDEXES: &[Index<Self>] = &[STOPS_BY_QUOTA, STOPS_BY_DUE_TIME];

    fn id(&self) -> Id {
        self.task_id
    }

    fn is_pinned(&self) -> bool {
        true
    }
}

impl Record for QuotaNotice {
    const TABLE: &str = "quota_notices";
    const INDEXES: &[Index<Self>] = &[NOTICES_BY_DUE_TIME];

    fn id(&self) -> Id {
        self.id
    }

    fn is_pinned(&self) -> bool {
        true
    }
}

/// The usage that shares one quota's limits: that of one owner, or of all its owners together.
#[derive(Clone)]
pub struct QuotaScope {
    pub quota: Arc<StoredQuota>,
    /// Empty for all owners together.
    pub owner_key: String,
}

impl StoredQuota {
    pub fn covers_model(&self, model: &str) -> bool {
        matches_pattern(&self.definition.model, model)
    }

    /// Does not compare the owner, which callers select with an index.
    pub fn covers_call(&self, agent_id: &str, model: &str) -> bool {
        let covered_agent_id = &self.definition.agent_id;
        (covered_agent_id.is_empty() || covered_agent_id == agent_id) && self.covers_model(model)
    }

    pub fn is_sliding(&self) -> bool {
        self.definition.period() == QuotaPeriod::Minute
    }

    /// Returns `true` if the rollups include every ledger row up to `metadata.rolled_up_id`.
    pub fn has_complete_rollups(&self, metadata: &StoreMetadata) -> bool {
        self.backfill_id.is_none() && !self.has_missed_backward_step(metadata)
    }

    pub fn has_missed_backward_step(&self, metadata: &StoreMetadata) -> bool {
        self.backward_step_time != get_backward_step_time(metadata)
    }

    /// Schedules the ledger rows of the current period to be added to the rollups.
    pub fn restart_backfill(&mut self, metadata: &StoreMetadata, now: WallTime) {
        // No row has an id that is earlier than its time.
        self.backfill_id = Some(period::find_window_start(&self.definition, now).to_first_id());
        self.backward_step_time = get_backward_step_time(metadata);
    }

    /// Returns the limits with `total` used, and nothing reserved.
    pub fn to_allowance(&self, total: &UsageTotal) -> Allowance {
        Allowance {
            limits: Limits {
                tokens: self.definition.tokens,
                cost_micro_usd: self.definition.cost_micro_usd,
                turns: None,
            },
            used: total.used,
            calls: CallAllowance {
                limit: self.definition.calls,
                used: total.model_calls,
                reserved: 0,
            },
            ..Allowance::default()
        }
    }
}

impl QuotaScope {
    /// Returns the scope of `quota` that includes `owner_key`.
    pub fn new(quota: Arc<StoredQuota>, owner_key: &str) -> Self {
        let is_per_owner = quota.definition.per_owner;
        Self {
            quota,
            owner_key: if is_per_owner { owner_key } else { "" }.into(),
        }
    }

    /// The topic of the reservations that wait for capacity in this scope.
    pub fn build_topic(&self) -> Key {
        Key::new()
            .byte(b'Q')
            .id(self.quota.id)
            .text(&self.owner_key)
    }

    /// Returns a hash that changes with the limits, so that raising them allows another notice.
    pub fn compute_notice_id(&self, start_time: WallTime, percent: i64) -> Id {
        let key = Key::new()
            .text(&self.owner_key)
            .time(start_time)
            .number(percent.unsigned_abs())
            .bytes(&self.quota.definition.encode_to_vec());
        Id::from_hash(&key)
    }
}

impl std::fmt::Display for QuotaScope {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "quota {:?}", self.quota.definition.name)?;
        if !self.owner_key.is_empty() {
            write!(formatter, " for owner {:?}", self.owner_key)?;
        }
        Ok(())
    }
}

/// Returns a digest of everything but the limits. Quotas with the same digest have the same totals.
pub fn compute_series_key(definition: &Quota) -> Vec<u8> {
    let without_limits = Quota {
        cost_micro_usd: None,
        tokens: None,
        calls: None,
        ..definition.clone()
    };
    compute_digest(&[&without_limits.encode_to_vec()])
}

/// Returns the bytes before the `*` of `owner_pattern`, or [`EXACT_OWNER`].
pub fn get_prefix_length(owner_pattern: &str) -> u32 {
    let prefix = owner_pattern.strip_suffix('*');
    prefix.map_or(EXACT_OWNER, |prefix| prefix.len() as u32)
}

pub fn scope_prefix(owner_pattern: &str, agent_id: &str) -> Key {
    Key::new().text(owner_pattern).text(agent_id)
}

pub fn series_prefix(series_key: &[u8], owner_key: &str) -> Key {
    Key::new().bytes(series_key).text(owner_key)
}

fn get_backward_step_time(metadata: &StoreMetadata) -> Option<WallTime> {
    metadata.last_backward_step.as_ref().map(|step| step.time)
}
