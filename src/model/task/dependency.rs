//! The edges between tasks and the tasks in their `depends_on`.

use super::{Spec, State};
use crate::{
    kv::{Index, Record, codec::Scalar, message},
    model::{Id, Key},
};

message! {
    /// One entry of a task's `depends_on`. It is deleted with the dependency's tree.
    pub struct DependencyEdge {
        pub id: Id = 1,
        pub dependent_id: Id = 2,
        pub dependency_id: Id = 3,
        pub dependency_root_id: Id = 4,
        pub status: EdgeStatus = 5,
        /// Set on the edge at which a propagation stopped, so that the sweeper continues it.
        pub is_deferred: bool = 6,
    }

    /// The part of a task's state that only dependents, dependencies and their roots have.
    pub struct DependencyState {
        /// The dependencies whose edges are not satisfied.
        pub pending_ids: Vec<Id> = 1,
        /// The total size of the results of the other dependencies.
        pub result_bytes: u64 = 2,
        /// The dependency whose end cancelled this task. Retrying it restarts this task.
        pub failed_dependency_id: Option<Id> = 3,
        /// An upper bound for the number of edges to this task's dependents.
        pub dependent_bound: u32 = 4,
        /// Set on a root if any task of its tree has a dependent.
        pub has_tree_dependents: bool = 5,
    }
}

/// The status of the dependency that was last applied to the dependent. The discriminants are
/// stored in [`BY_DEPENDENCY`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::FromRepr)]
#[repr(u64)]
pub enum EdgeStatus {
    #[default]
    Waiting = 0,
    Failed = 1,
    Satisfied = 2,
}

impl EdgeStatus {
    pub fn from_dependency(dependency: &State) -> Self {
        if dependency.is_live() {
            Self::Waiting
        } else if dependency.is_unsuccessful() {
            Self::Failed
        } else {
            Self::Satisfied
        }
    }
}

impl Scalar for EdgeStatus {
    fn to_wire(self) -> u64 {
        self as u64
    }

    fn from_wire(value: u64) -> Self {
        Self::from_repr(value).unwrap_or_default()
    }
}

/// The root is the prefix, so pruning finds the dependents of a tree with one scan.
pub const BY_DEPENDENCY: Index<DependencyEdge> = Index {
    column: "by_dependency",
    key: |edge| {
        Some(edge_prefix(edge.dependency_root_id, edge.dependency_id, edge.status).id(edge.id))
    },
};

pub const BY_DEFERRED: Index<DependencyEdge> = Index {
    column: "by_deferred",
    key: |edge| edge.is_deferred.then(|| Key::new().id(edge.id)),
};

impl Record for DependencyEdge {
    const TABLE: &str = "dependency_edges";
    const INDEXES: &[Index<Self>] = &[BY_DEPENDENCY, BY_DEFERRED];

    fn id(&self) -> Id {
        self.id
    }
}

pub fn edge_prefix(root_id: Id, dependency_id: Id, status: EdgeStatus) -> Key {
    Key::new().id(root_id).id(dependency_id).byte(status as u8)
}

impl Spec {
    /// In the order of `depends_on`.
    pub fn dependency_ids(&self) -> impl Iterator<Item = Id> {
        self.requested.depends_on.iter().flat_map(|id| id.parse())
    }

    /// The ids of the edges to the task's dependencies directly follow those of its tags.
    pub fn get_edge_id(&self, dependency_index: usize) -> Id {
        self.id.offset(self.tag_count + 1 + dependency_index as u64)
    }
}

impl State {
    pub fn dependencies(&self) -> &DependencyState {
        static EMPTY: DependencyState = DependencyState {
            pending_ids: Vec::new(),
            result_bytes: 0,
            failed_dependency_id: None,
            dependent_bound: 0,
            has_tree_dependents: false,
        };
        self.dependency_state.as_deref().unwrap_or(&EMPTY)
    }

    pub fn dependencies_mut(&mut self) -> &mut DependencyState {
        self.dependency_state.get_or_insert_default()
    }
}
