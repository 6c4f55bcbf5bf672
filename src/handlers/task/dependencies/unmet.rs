//! The dependencies that keep a task cancelled, because they failed or were pruned.

use crate::{
    handlers::task::{CancelMode, cancel_tree},
    model::{
        Id, Task,
        task::{
            Spec,
            dependency::{DependencyEdge, EdgeStatus},
            format_end,
        },
    },
    proto::EventType,
    tx::{Transaction, TxResult},
};

pub struct UnmetDependency {
    id: Id,
    /// The dependent's cancel reason.
    pub reason: String,
}

impl UnmetDependency {
    /// A transitive dependent gets the same reason, which names the task to retry.
    pub(super) fn from_task(dependency: &Task) -> Self {
        let reason = if dependency.dependencies().failed_dependency_id.is_some() {
            dependency.cancel_reason.clone()
        } else {
            let end = format_end(dependency.status);
            format!("it depends on {dependency}, which {end}")
        };
        Self {
            id: dependency.id,
            reason,
        }
    }

    pub(super) fn cancel_dependent(
        self,
        tx: &mut Transaction,
        mut dependent: Task,
    ) -> TxResult<()> {
        dependent.dependencies_mut().failed_dependency_id = Some(self.id);
        cancel_tree(tx, dependent, &self.reason, CancelMode::Graceful)?;
        Ok(())
    }

    /// Makes this the dependency whose retry restarts `dependent`, which has ended.
    pub fn update_cancel_reason(self, tx: &mut Transaction, dependent: &mut Task) {
        dependent.dependencies_mut().failed_dependency_id = Some(self.id);
        dependent.cancel_reason.clone_from(&self.reason);
        tx.record_event(dependent, EventType::Updated, &self.reason);
    }
}

/// Returns the first dependency of `spec` that ended unsuccessfully or was pruned.
pub fn find_unmet_dependency(
    tx: &mut Transaction,
    spec: &Spec,
) -> TxResult<Option<UnmetDependency>> {
    let results = tx.try_map(spec.dependency_ids().enumerate(), |tx, (index, id)| {
        let dependency = match tx.find_readable::<DependencyEdge>(spec.get_edge_id(index))? {
            Some(edge) if edge.status == EdgeStatus::Satisfied => return Ok(None),
            Some(_) => tx.salvage_task(id)?,
            None => None,
        };
        Ok(match dependency {
            Some(task) => task
                .is_unsuccessful()
                .then(|| UnmetDependency::from_task(&task)),
            None => Some(UnmetDependency {
                id,
                reason: format!("it depends on task {id}, which was pruned or is damaged"),
            }),
        })
    })?;
    Ok(results.into_iter().flatten().next())
}

/// Cancels a new `task` if one of its dependencies has already failed. Returns its current state.
pub fn cancel_if_dependency_unmet(tx: &mut Transaction, task: Task) -> TxResult<Task> {
    let Some(unmet) = find_unmet_dependency(tx, &task.spec)? else {
        return Ok(task);
    };
    let task_id = task.id;
    unmet.cancel_dependent(tx, task)?;
    tx.get_task(task_id)
}

/// Makes a restarted `task`, which has no unmet dependency, wait for the unsatisfied ones. The
/// caller saves it.
pub fn reset_edges(tx: &mut Transaction, task: &mut Task) -> TxResult<()> {
    let mut pending_ids = Vec::new();
    for index in 0..task.spec.requested.depends_on.len() {
        let edge = tx.get_required::<DependencyEdge>(task.spec.get_edge_id(index))?;
        // The dependency may fail again before its restart has propagated to this edge.
        if edge.status == EdgeStatus::Failed {
            tx.update(DependencyEdge {
                status: EdgeStatus::Waiting,
                ..DependencyEdge::clone(&edge)
            });
        }
        if edge.status != EdgeStatus::Satisfied {
            pending_ids.push(edge.dependency_id);
        }
    }
    if let Some(state) = &mut task.dependency_state {
        state.pending_ids = pending_ids;
        state.failed_dependency_id = None;
    }
    Ok(())
}
