//! The results of a task's steps, the answers to its questions, and its open request for approval.

use super::{Id, Key, WallTime};
use crate::{
    kv::{Index, Record, compute_digest, message},
    proto::{Decision, SavedStep},
};

pub const MAX_STEPS_PER_TASK: i32 = 10_000;
/// The results of one task together.
pub const MAX_STEP_BYTES_PER_TASK: usize = 64 << 20;

message! {
    pub struct StepRow {
        pub id: Id = 1,
        pub task_id: Id = 2,
        /// Set on an answer: the journal's epoch when it was given.
        pub answer_epoch: Option<u64> = 3,
        pub name: String = 4,
        pub result: String = 5,
        pub attempt: i32 = 6,
        pub save_time: WallTime = 7,
        pub decision: Decision = 8 as Enum,
    }

    /// Exists while a task other than an SOP run is paused for approval.
    pub struct ApprovalGate {
        /// The id of the task.
        pub id: Id = 1,
        pub number: u32 = 2,
        pub prompt: String = 3,
        pub open_time: WallTime = 4,
        /// Copied from the task, for filtering the list of gates.
        pub owner: String = 5,
    }
}

/// The steps of one task, or its answers of one epoch.
#[derive(Clone, Copy)]
pub struct StepScope {
    pub task_id: Id,
    pub answer_epoch: Option<u64>,
}

pub const BY_TASK: Index<StepRow> = Index {
    column: "by_task",
    key: |step| Some(step.scope().to_prefix().id(step.id)),
};

pub const BY_NAME: Index<StepRow> = Index {
    column: "by_name",
    key: |step| Some(step.scope().to_name_prefix(&step.name).id(step.id)),
};

/// Its keys have the layout of [`super::sop_run::BY_GATE`], so one page token serves both.
pub const BY_OPEN_TIME: Index<ApprovalGate> = Index {
    column: "by_open_time",
    key: |gate| Some(Key::new().time(gate.open_time).id(gate.id)),
};

impl Record for StepRow {
    const TABLE: &str = "saved_steps";
    const INDEXES: &[Index<Self>] = &[BY_TASK, BY_NAME];

    fn id(&self) -> Id {
        self.id
    }
}

impl Record for ApprovalGate {
    const TABLE: &str = "approval_gates";
    const INDEXES: &[Index<Self>] = &[BY_OPEN_TIME];

    fn id(&self) -> Id {
        self.id
    }
}

impl StepScope {
    pub fn to_prefix(self) -> Key {
        let number = self.answer_epoch.unwrap_or(0);
        Key::new().id(self.task_id).number(number)
    }

    pub fn to_name_prefix(self, name: &str) -> Key {
        self.to_prefix().bytes(&compute_digest(&[name.as_bytes()]))
    }
}

impl StepRow {
    fn scope(&self) -> StepScope {
        StepScope {
            task_id: self.task_id,
            answer_epoch: self.answer_epoch,
        }
    }

    pub fn to_proto(&self) -> SavedStep {
        SavedStep {
            name: self.name.clone(),
            result: self.result.clone(),
            attempt: self.attempt,
            save_time: Some(self.save_time.to_timestamp()),
            decision: self.decision.into(),
        }
    }
}
