//! Applies a dependency's end or restart to its dependents.
//!
//! One handler processes a bounded number of edges, to a bounded depth, and the sweeper processes
//! the rest. Until then a dependent keeps waiting, so a delay never starts a task early.

use super::unmet::{UnmetDependency, find_unmet_dependency};
use crate::{
    handlers::{queue::refresh_wait_reason, task::retry::retry_tree},
    model::{
        Id, Key, Task,
        task::dependency::{BY_DEFERRED, BY_DEPENDENCY, DependencyEdge, EdgeStatus, edge_prefix},
    },
    proto::{EventType, TaskStatus, WaitingFor},
    tx::{Transaction, TxResult},
};

const SWEEP_BATCH_SIZE: usize = 256;

/// Updates the edges whose status differs from that of the task `dependency_id`.
pub fn propagate_to_dependents(tx: &mut Transaction, dependency_id: Id) -> TxResult<()> {
    let Some(dependency) = tx.salvage_task(dependency_id)? else {
        return Ok(());
    };
    let status = EdgeStatus::from_dependency(&dependency);
    let to_prefix = |status| edge_prefix(dependency.spec.root_id(), dependency_id, status);
    let outdated_range = match status {
        EdgeStatus::Waiting => to_prefix(EdgeStatus::Failed).prefix_range(),
        EdgeStatus::Failed => to_prefix(EdgeStatus::Waiting).prefix_range(),
        EdgeStatus::Satisfied => to_prefix(EdgeStatus::Waiting)..to_prefix(EdgeStatus::Satisfied),
    };
    let max_edges = tx.reserve_cascade_rows(dependency.dependencies().dependent_bound as usize);
    let edges = tx.scan(&BY_DEPENDENCY, outdated_range, max_edges + 1)?;
    if let Some(excess_edge) = edges.get(max_edges) {
        tx.update(DependencyEdge {
            is_deferred: true,
            ..DependencyEdge::clone(excess_edge)
        });
    }
    tx.try_map(edges.iter().take(max_edges), |tx, edge| {
        tx.update(DependencyEdge {
            status,
            is_deferred: false,
            ..DependencyEdge::clone(edge)
        });
        tx.run_or_quarantine(edge.dependent_id, |tx| {
            update_dependent(tx, edge.dependent_id, &dependency)
        })
    })?;
    Ok(())
}

/// Continues one batch of deferred propagations. Returns `true` if there were any, since each may
/// be deferred again.
pub fn sweep_deferred_edges(tx: &mut Transaction) -> TxResult<bool> {
    let edges = tx.scan(&BY_DEFERRED, Key::full_range(), SWEEP_BATCH_SIZE)?;
    for edge in &edges {
        tx.update(DependencyEdge {
            is_deferred: false,
            ..DependencyEdge::clone(edge)
        });
        tx.enqueue_propagation(edge.dependency_id);
    }
    Ok(!edges.is_empty())
}

fn update_dependent(tx: &mut Transaction, dependent_id: Id, dependency: &Task) -> TxResult<()> {
    let Some(mut dependent) = tx.salvage_task(dependent_id)? else {
        return Ok(());
    };
    if dependency.is_unsuccessful() {
        if dependent.is_live() {
            UnmetDependency::from_task(dependency).cancel_dependent(tx, dependent)?;
        }
        return Ok(());
    }
    if dependency.status == TaskStatus::Succeeded {
        satisfy_dependency(tx, &mut dependent, dependency)?;
    }
    // A lost dependency can succeed without a restart.
    if dependent.dependencies().failed_dependency_id == Some(dependency.id) {
        restore_dependent(tx, dependent)?;
    }
    Ok(())
}

fn satisfy_dependency(
    tx: &mut Transaction,
    dependent: &mut Task,
    dependency: &Task,
) -> TxResult<()> {
    let state = dependent.dependencies_mut();
    state.pending_ids.retain(|&id| id != dependency.id);
    state.result_bytes += dependency.result_size_bytes() as u64;
    let is_last = state.pending_ids.is_empty();
    if is_last && dependent.waiting_for == WaitingFor::Dependencies {
        return refresh_wait_reason(tx, dependent.clone());
    }
    if dependent.is_live() {
        let summary = format!("its dependency, {dependency}, succeeded");
        tx.record_event(dependent, EventType::Updated, &summary);
    } else {
        tx.save_task(dependent);
    }
    Ok(())
}

/// Restarts a task that a dependency cancelled, unless another dependency is unmet.
fn restore_dependent(tx: &mut Transaction, mut dependent: Task) -> TxResult<()> {
    if let Some(unmet) = find_unmet_dependency(tx, &dependent.spec)? {
        unmet.update_cancel_reason(tx, &mut dependent);
        return Ok(());
    }
    // The task stays cancelled if Retry would reject it, for example below a cancelled ancestor.
    match tx.run_isolated(|tx| retry_tree(tx, &dependent))? {
        Err(error) if error.is_server_fault() => error.into_result(),
        Ok(_) | Err(_) => Ok(()),
    }
}
