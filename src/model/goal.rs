//! The state of a goal, apart from its lifecycle (in its task) and its spending (in the ledger).

use super::{Deadline, Id, Key, ServiceTime, payload::Payload, task::ProviderOutage};
use crate::{
    kv::{Index, Record, message},
    proto::Limits,
};

message! {
    pub struct Goal {
        /// The id of the goal's task.
        pub id: Id = 1,
        pub objective: Payload = 2 as Nested,
        pub objective_revision: i32 = 3,
        pub limits: Limits = 4 as Nested,
        pub turn_count: i32 = 5,
        /// The digest of the agent, route and principal, unique among live goals. Empty without a
        /// route.
        pub route_key: Vec<u8> = 6,
        /// The digest of the agent and owner, unique among live goals. Empty unless a model
        /// requested the goal.
        pub model_owner_key: Vec<u8> = 7,
        pub is_live: bool = 8,
        /// The digest of the exclusive workspace that the goal holds or waits for. May be empty.
        pub workspace_digest: Vec<u8> = 139,
        pub holds_workspace: bool = 140,
        /// Copied from the spec for [`BY_WORKSPACE`].
        pub workspace_priority: i32 = 141 as Zigzag,

        /// The turn or check whose result has yet to be processed.
        pub current_child_id: Option<Id> = 9,
        /// The value of `objective_revision` when the current child was queued.
        pub child_objective_revision: i32 = 10,
        /// Set if the current child was stopped for the budget, which is not a failure.
        pub is_child_budget_stopped: bool = 11,
        /// Set if a turn has claimed completion, and no check has decided.
        pub needs_check: bool = 12,
        pub last_turn_id: Option<Id> = 13,
        pub last_turn_end_time: Option<ServiceTime> = 40,
        pub last_successful_turn_id: Option<Id> = 14,
        /// The check whose feedback no successful turn has received.
        pub feedback_check_id: Option<Id> = 15,
        /// The number of the first turn that receives the resume input. Cleared once such a turn
        /// succeeds.
        pub resume_input_turn: Option<i32> = 16,
        /// The end of a backoff.
        pub next_turn_time: Option<Deadline> = 17,
        /// The host of the first turn, if the agent is sticky.
        pub sticky_host: String = 18,

        /// Consecutive failed turns.
        pub failure_count: u32 = 19,
        /// Consecutive turns whose result was empty or unchanged.
        pub stall_count: u32 = 20,
        /// That of the last turn, until a Resume.
        pub provider_outage: Option<Box<ProviderOutage>> = 106 as OptionalNested,
        /// The number of unpriced calls at the last Resume.
        pub accepted_unpriced_calls: i64 = 22,
        /// The number of calls of unknown usage at the last Resume.
        pub accepted_unknown_calls: i64 = 105,
        // Format 1 used fields 21 and 23.
    }
}

/// Contains every live goal, including those with an empty key.
pub const BY_ROUTE_KEY: Index<Goal> = Index {
    column: "by_route_key",
    key: |goal| {
        goal.is_live
            .then(|| Key::new().bytes(&goal.route_key).id(goal.id))
    },
};

pub const BY_MODEL_OWNER_KEY: Index<Goal> = Index {
    column: "by_model_owner_key",
    key: |goal| {
        let is_indexed = goal.is_live && !goal.model_owner_key.is_empty();
        is_indexed.then(|| Key::new().bytes(&goal.model_owner_key).id(goal.id))
    },
};

pub const BY_WORKSPACE: Index<Goal> = Index {
    column: "by_workspace",
    key: |goal| {
        let has_workspace = !goal.workspace_digest.is_empty();
        has_workspace.then(|| {
            workspace_prefix(&goal.workspace_digest, goal.holds_workspace)
                .priority_descending(goal.workspace_priority)
                .id(goal.id)
        })
    },
};

pub fn workspace_prefix(digest: &[u8], holds_workspace: bool) -> Key {
    Key::new().bytes(digest).byte(holds_workspace.into())
}

impl Record for Goal {
    const TABLE: &str = "goals";
    const INDEXES: &[Index<Self>] = &[BY_ROUTE_KEY, BY_MODEL_OWNER_KEY, BY_WORKSPACE];

    fn id(&self) -> Id {
        self.id
    }

    fn is_pinned(&self) -> bool {
        self.is_live
    }
}
