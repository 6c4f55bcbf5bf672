//! Keeps a tree while a dependent may still need one of its results.

use crate::{
    model::{
        Key, Task, WallTime,
        task::{
            State,
            dependency::{BY_DEPENDENCY, DependencyEdge},
        },
    },
    tx::{Transaction, TxResult},
};

const EDGE_BATCH_SIZE: usize = 256;

pub enum EdgePruning {
    Complete,
    Partial,
    /// A dependent is live, or can be retried, until this time at least.
    PostponedUntil(WallTime),
}

/// Deletes one batch of the edges to the tree of `root`. A live dependent postpones that until
/// `recheck_time`.
pub fn prune_edges(
    tx: &mut Transaction,
    root: &Task,
    recheck_time: WallTime,
) -> TxResult<EdgePruning> {
    if !root.dependencies().has_tree_dependents {
        return Ok(EdgePruning::Complete);
    }
    let range = Key::new().id(root.id).prefix_range();
    let edges = tx.scan_deleting_corrupt(&BY_DEPENDENCY, range, EDGE_BATCH_SIZE)?;
    let retention_times = tx.try_map(&edges, |tx, edge| {
        Ok(match tx.find_readable::<State>(edge.dependent_id)? {
            Some(dependent) if dependent.is_live() => Some(recheck_time),
            Some(dependent) if dependent.is_unsuccessful() => {
                dependent.cleanup_time.filter(|&time| time > tx.now())
            }
            _ => None,
        })
    })?;
    if let Some(time) = retention_times.into_iter().flatten().max() {
        return Ok(EdgePruning::PostponedUntil(time));
    }
    for edge in &edges {
        tx.delete::<DependencyEdge>(edge.id);
    }
    Ok(if edges.len() == EDGE_BATCH_SIZE {
        EdgePruning::Partial
    } else {
        EdgePruning::Complete
    })
}
