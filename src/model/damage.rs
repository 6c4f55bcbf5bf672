//! The record of a corrupt or missing row, or of a quarantined task. It exists so that the problem is
//! logged once, and so that Audit can list it.

use super::{
    Id, Key, WallTime,
    goal::Goal,
    sop_run::SopRun,
    task::{Spec, State},
};
use crate::kv::{Index, Record, message};

/// The tables in which a row has the id of its task.
const TASK_TABLES: [&str; 4] = [Spec::TABLE, State::TABLE, Goal::TABLE, SopRun::TABLE];

message! {
    pub struct DamageRecord {
        /// See [`Self::compute_id`].
        pub id: Id = 1,
        pub table: String = 2,
        pub row_id: Id = 3,
        pub is_missing: bool = 4,
        pub message: String = 5,
        /// The record is deleted at this time, unless the damage persists.
        pub check_time: WallTime = 6,
    }
}

/// A row that a transaction could not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DamagedRow {
    pub table: &'static str,
    pub id: Id,
    /// `false` if the row exists but does not decode.
    pub is_missing: bool,
}

pub const BY_DUE_TIME: Index<DamageRecord> = Index {
    column: "by_due_time",
    key: |record| Some(Key::new().time(record.check_time).id(record.id)),
};

impl Record for DamageRecord {
    const TABLE: &str = "damage_records";
    const INDEXES: &[Index<Self>] = &[BY_DUE_TIME];

    fn id(&self) -> Id {
        self.id
    }
}

impl DamageRecord {
    /// Returns a 63-bit hash. All rows of one task share a record.
    pub fn compute_id(&self) -> Id {
        let table = self.task_id().map_or(&*self.table, |_| State::TABLE);
        let key = Key::new().text(table).id(self.row_id);
        Id::from_hash(&key)
    }

    pub fn task_id(&self) -> Option<Id> {
        TASK_TABLES.contains(&&*self.table).then_some(self.row_id)
    }
}

impl DamagedRow {
    pub fn describe(self) -> String {
        let problem = if self.is_missing {
            "is missing"
        } else {
            "cannot be decoded"
        };
        format!(
            "row {} (SQL id {}) of the table {} {problem}",
            self.id,
            self.id.get(),
            self.table
        )
    }
}
