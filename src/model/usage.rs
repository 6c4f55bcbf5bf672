//! The usage ledger, which has one immutable row for each model call, and reservations against it.

use super::{
    Id, Key, ServiceTime, Task, WallTime, lease_token::LeaseToken, task::usage_labels::LabelEntry,
};
use crate::{
    kv::{Index, Record, compute_digest, message},
    proto::{Amount, Limits, Usage, UsageAccuracy, UsageSource},
};

message! {
    pub struct UsageRow {
        pub id: Id = 1,
        /// Includes the cost, if it was reported or could be computed.
        pub usage: Usage = 2 as Nested,
        pub task_id: Id = 3,
        pub root_id: Id = 4,
        pub attempt: i32 = 5,
        /// Part of [`BY_CALL_ID`], so a model cannot occupy a call id before its worker reports it.
        pub is_model_reported: bool = 6,
        pub owner_key: String = 7,
        pub agent_id: String = 8,
        pub report_time: WallTime = 9,
        /// The task's queue. Empty in rows of format 1.
        pub queue: String = 10,
        /// The report released a reservation, so the call counts even if the provider rejected it.
        pub was_reserved: bool = 100,
        pub label: String = 105,
        pub labels: Vec<LabelEntry> = 106 as RepeatedNested,
    }

    /// Released when its call is reported. Otherwise a proxy's expires, and any other ends with
    /// its attempt.
    pub struct Reservation {
        pub id: Id = 1,
        pub root_id: Id = 2,
        /// See [`compute_reservation_key`].
        pub call_key: Vec<u8> = 3,
        pub amount: Amount = 4 as Nested,
        /// From the root to the task. Empty in rows of format 1.
        pub task_path: Vec<Id> = 5,
        pub attempt: i32 = 6,
        /// What enters the ledger if a proxy's reservation expires.
        pub estimate: Usage = 7 as Nested,
        pub expire_time: Option<ServiceTime> = 8,
        /// A proxy has since reserved a call that may be the same one, so `amount` is zero.
        pub is_superseded: bool = 9,
        /// Empty in rows of format 1.
        pub owner_key: String = 100,
        pub agent_id: String = 101,
        /// The topics of the quotas that cover it, which its release notifies.
        pub quota_topics: Vec<Vec<u8>> = 102,
        /// The model of that proxy's call.
        pub proxied_model: String = 105,
    }

    /// Schedules the deletion of the usage rows of a pruned tree, which outlive it.
    pub struct UsageExpiration {
        pub root_id: Id = 1,
        pub prune_time: WallTime = 2,
    }

    /// A sum of usage rows, added in id order.
    #[derive(Copy)]
    pub struct UsageTotal {
        pub used: Amount = 1 as Nested,
        /// Includes `unknown_calls`.
        pub unpriced_calls: i64 = 2,
        pub unknown_calls: i64 = 3,
        pub estimated_calls: i64 = 4,
        pub last_row_id: Option<Id> = 5,
        /// See [`UsageRow::is_model_call`].
        pub model_calls: i64 = 6,
    }
}

pub const BY_ROOT: Index<UsageRow> = Index {
    column: "by_root",
    key: |row| Some(Key::new().id(row.root_id).id(row.id)),
};

pub const BY_TASK: Index<UsageRow> = Index {
    column: "by_task",
    key: |row| Some(Key::new().id(row.task_id).id(row.id)),
};

pub const BY_OWNER: Index<UsageRow> = Index {
    column: "by_owner",
    key: |row| Some(Key::new().text(&row.owner_key).id(row.id)),
};

pub const BY_AGENT: Index<UsageRow> = Index {
    column: "by_agent",
    key: |row| Some(Key::new().text(&row.agent_id).id(row.id)),
};

pub const BY_TIME: Index<UsageRow> = Index {
    column: "by_time",
    key: |row| Some(Key::new().id(row.id)),
};

pub const BY_CALL_ID: Index<UsageRow> = Index {
    column: "by_call_id",
    key: |row| {
        let call_id = &row.usage.call_id;
        (!call_id.is_empty()).then(|| {
            let key = compute_call_key(row.task_id, row.attempt, call_id)
                .byte(row.is_model_reported.into());
            match row.usage.accuracy() {
                UsageAccuracy::Correction => key.byte(1),
                _ => key,
            }
        })
    },
};

pub const BY_CALL: Index<Reservation> = Index {
    column: "by_call",
    key: |reservation| {
        Some(
            Key::new()
                .id(reservation.root_id)
                .bytes(&reservation.call_key),
        )
    },
};

pub const BY_EXPIRE_TIME: Index<Reservation> = Index {
    column: "by_expire_time",
    key: |reservation| Some(Key::new().time(reservation.expire_time?).id(reservation.id)),
};

pub const RESERVATIONS_BY_OWNER: Index<Reservation> = Index {
    column: "by_owner",
    key: |reservation| {
        let is_counted = !reservation.owner_key.is_empty() && !reservation.is_superseded;
        is_counted.then(|| Key::new().text(&reservation.owner_key).id(reservation.id))
    },
};

pub const BY_DUE_TIME: Index<UsageExpiration> = Index {
    column: "by_due_time",
    key: |expiration| {
        Some(
            Key::new()
                .time(expiration.prune_time)
                .id(expiration.root_id),
        )
    },
};

impl Record for UsageRow {
    const TABLE: &str = "usage_records";
    const INDEXES: &[Index<Self>] = &[BY_ROOT, BY_TASK, BY_OWNER, BY_AGENT, BY_TIME, BY_CALL_ID];

    fn id(&self) -> Id {
        self.id
    }
}

impl Record for Reservation {
    const TABLE: &str = "usage_reservations";
    const INDEXES: &[Index<Self>] = &[BY_CALL, BY_EXPIRE_TIME, RESERVATIONS_BY_OWNER];

    fn id(&self) -> Id {
        self.id
    }

    fn is_pinned(&self) -> bool {
        true
    }
}

impl Record for UsageExpiration {
    const TABLE: &str = "usage_expirations";
    const INDEXES: &[Index<Self>] = &[BY_DUE_TIME];

    fn id(&self) -> Id {
        self.root_id
    }
}

impl UsageRow {
    /// Returns `false` for a correction, and for a report that only states that nothing was used.
    pub fn is_model_call(&self) -> bool {
        self.usage.accuracy() != UsageAccuracy::Correction && (self.was_reserved || !self.is_zero())
    }

    /// Returns `true` if the row only states that a call was free, or that none was made.
    pub fn is_zero(&self) -> bool {
        let usage = &self.usage;
        get_amount(usage) == Amount::default()
            && usage.cost_micro_usd.is_some()
            && usage.accuracy() == UsageAccuracy::Unspecified
    }
}

impl Reservation {
    pub fn for_attempt(task: &Task) -> Self {
        Self {
            root_id: task.spec.root_id(),
            task_path: [&task.ancestor_ids[..], &[task.id]].concat(),
            attempt: task.attempt,
            owner_key: task.spec.owner().into(),
            agent_id: task.spec.requested.agent_id.clone(),
            ..Self::default()
        }
    }

    /// Returns `true` if a proxy reports the call of `usage`, which must then not be counted.
    pub fn is_superseded_for(&self, usage: &Usage) -> bool {
        self.is_superseded && [&self.estimate.model, &usage.model].contains(&&self.proxied_model)
    }

    /// Returns `true` if it is for `task_id` or one of its descendants.
    pub fn is_within(&self, task_id: Id) -> bool {
        self.root_id == task_id || self.task_path.contains(&task_id)
    }
}

impl UsageTotal {
    pub fn add_row(&mut self, row: &UsageRow) {
        self.add_total(&Self {
            used: get_amount(&row.usage),
            unpriced_calls: row.usage.cost_micro_usd.is_none().into(),
            unknown_calls: (row.usage.accuracy() == UsageAccuracy::Unknown).into(),
            estimated_calls: match row.usage.accuracy() {
                UsageAccuracy::Estimated => 1,
                UsageAccuracy::Correction => -1,
                UsageAccuracy::Unspecified | UsageAccuracy::Unknown => 0,
            },
            last_row_id: Some(row.id),
            model_calls: row.is_model_call().into(),
        });
    }

    pub fn add_total(&mut self, other: &Self) {
        self.used = add_amounts(self.used, other.used);
        self.unpriced_calls += other.unpriced_calls;
        self.unknown_calls += other.unknown_calls;
        self.estimated_calls += other.estimated_calls;
        self.last_row_id = self.last_row_id.max(other.last_row_id);
        self.model_calls += other.model_calls;
    }

    /// Counts the calls that cannot be compared with `limits`.
    pub fn count_unmeasured_calls(&self, limits: &Limits) -> i64 {
        match (limits.cost_micro_usd, limits.tokens) {
            (Some(_), _) => self.unpriced_calls,
            (None, Some(_)) => self.unknown_calls,
            (None, None) => 0,
        }
    }
}

pub fn get_amount(usage: &Usage) -> Amount {
    Amount {
        tokens: usage.input_tokens.saturating_add(usage.output_tokens),
        cost_micro_usd: usage.cost_micro_usd(),
    }
}

/// A proxy's keys are distinct, so that no other caller can replace or release its reservations.
pub fn compute_reservation_key(lease: &LeaseToken, usage: &Usage) -> Key {
    let key = compute_call_key(lease.task_id, lease.attempt, &usage.call_id);
    match usage.source() {
        UsageSource::Proxy => key.byte(1),
        UsageSource::Unspecified | UsageSource::EventStream => key,
    }
}

/// Returns `task_id`, followed by a digest of `attempt` and `call_id`.
pub fn compute_call_key(task_id: Id, attempt: i32, call_id: &str) -> Key {
    Key::new().id(task_id).bytes(&compute_digest(&[
        &attempt.to_le_bytes(),
        call_id.as_bytes(),
    ]))
}

/// Saturates on overflow.
pub fn add_amounts(left: Amount, right: Amount) -> Amount {
    Amount {
        tokens: left.tokens.saturating_add(right.tokens),
        cost_micro_usd: left.cost_micro_usd.saturating_add(right.cost_micro_usd),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn total_saturates_and_counts_unpriced_calls() {
        let mut total = UsageTotal::default();
        for cost_micro_usd in [Some(7), None] {
            let usage = Usage {
                input_tokens: i64::MAX,
                output_tokens: 1,
                cost_micro_usd,
                ..Usage::default()
            };
            total.add_row(&UsageRow {
                usage,
                ..UsageRow::default()
            });
        }
        assert_eq!(
            total.used,
            Amount {
                tokens: i64::MAX,
                cost_micro_usd: 7
            }
        );
        assert_eq!(total.unpriced_calls, 1);
    }
}
