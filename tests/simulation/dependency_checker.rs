//! The invariants of dependencies.

use std::collections::BTreeSet;

use tasklease::internal::model::{event::TaskEvent, task::dependency::DependencyEdge};

use crate::{
    prelude::*,
    snapshot::{Snapshot, decode_rows},
};

#[derive(Default)]
pub struct DependencyChecker {
    /// Includes pruned tasks.
    succeeded_ids: BTreeSet<Id>,
    deferred_edge_ids: BTreeSet<Id>,
    max_commit_time: WallTime,
}

impl DependencyChecker {
    /// `snapshot` includes `write_set`, whose events are `events`.
    pub fn check_commit(
        &mut self,
        write_set: &WriteSet,
        events: &[TaskEvent],
        snapshot: &Snapshot,
    ) {
        self.max_commit_time = self.max_commit_time.max(write_set.metadata.commit_time);
        for TaskEvent { spec, entry } in events {
            if entry.status == Succeeded {
                self.succeeded_ids.insert(spec.id);
            }
            if entry.event_type == EventType::Started {
                assert!(
                    spec.dependency_ids()
                        .all(|id| self.succeeded_ids.contains(&id)),
                    "task {} started before its dependencies succeeded",
                    spec.id
                );
            }
        }
        for edge in decode_rows::<DependencyEdge>(write_set) {
            if edge.is_deferred {
                self.deferred_edge_ids.insert(edge.id);
            } else {
                self.deferred_edge_ids.remove(&edge.id);
            }
        }
        if self.deferred_edge_ids.is_empty() && !write_set.tables.is_empty() {
            let dependents = snapshot
                .tasks
                .values()
                .filter(|task| is_checked(task, snapshot));
            dependents.for_each(|task| check_dependent(task, snapshot, self.max_commit_time));
        }
    }
}

pub fn check_lease_results(lease: &Lease, snapshot: &Snapshot) {
    let ids = lease.dependencies.iter().map(|entry| &entry.task_id);
    assert!(ids.eq(&lease.task().spec().depends_on));
    for entry in &lease.dependencies {
        let id = entry.task_id.parse().unwrap();
        if snapshot.is_damaged_id(id) || snapshot.is_damaged_id(lease.id().parse().unwrap()) {
            continue;
        }
        let stored = snapshot.tasks[&id].result.clone().unwrap_or_default();
        assert!(
            !entry.omitted && stored.has_text(&entry.result),
            "the lease of {} lacks the result of {id}",
            lease.id()
        );
    }
}

fn is_checked(task: &Task, snapshot: &Snapshot) -> bool {
    !task.spec.requested.depends_on.is_empty()
        && !snapshot.is_damaged(&task.spec)
        && !task
            .spec
            .dependency_ids()
            .any(|id| snapshot.is_damaged_id(id))
}

/// Holds whenever no propagation is deferred.
fn check_dependent(task: &Task, snapshot: &Snapshot, max_commit_time: WallTime) {
    let find_task = |id| snapshot.tasks.get(&id);
    if task.status == Queued {
        let statuses = Vec::from_iter(task.spec.dependency_ids().map(|id| {
            let dependency = find_task(id).expect("a dependency of a queued task was pruned");
            assert!(
                !dependency.is_unsuccessful(),
                "{task} outlived the failure of {dependency}"
            );
            dependency.status
        }));
        assert_eq!(
            task.waiting_for == WaitingFor::Dependencies,
            statuses.iter().any(|&status| status != Succeeded),
            "{task} must wait if and only if a dependency has not succeeded"
        );
    }
    // Only an ancestor or pruning can prevent a restart.
    if let Some(id) = task.dependencies().failed_dependency_id
        && task.ancestor_ids.is_empty()
        && !task.is_pruning
        && task.cleanup_time > Some(max_commit_time)
    {
        assert!(
            find_task(id).is_none_or(|dependency| dependency.is_unsuccessful()),
            "{task} was not restarted with its dependency"
        );
    }
}
