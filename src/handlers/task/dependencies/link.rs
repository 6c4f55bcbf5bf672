//! Validates the `depends_on` of a new task, and links the task to its dependencies.

use std::borrow::Cow;

use crate::{
    handlers::auth::find_task_by_id,
    model::{
        ApiError, ApiResult, Caller, Id, Task,
        task::{
            Spec, State,
            dependency::{DependencyEdge, EdgeStatus},
        },
    },
    proto::TaskSpec,
    tx::{Transaction, TxResult, tree},
};

/// Followed by the index of an earlier item of the same batch.
const BATCH_REFERENCE_PREFIX: char = '#';

/// Replaces each reference to an earlier item with that item's id. An item that failed or missed
/// the cache has no id; the batch is then rolled back, so a reference to it is dropped.
pub fn resolve_batch_references<'a>(
    requested: &'a TaskSpec,
    earlier_ids: &[Option<Id>],
) -> ApiResult<Cow<'a, TaskSpec>> {
    if requested.depends_on.is_empty() {
        return Ok(Cow::Borrowed(requested));
    }
    let mut depends_on = Vec::new();
    for entry in &requested.depends_on {
        let Some(index) = entry.strip_prefix(BATCH_REFERENCE_PREFIX) else {
            depends_on.push(entry.clone());
            continue;
        };
        let index: Option<usize> = index.parse().ok();
        let Some(id) = index.and_then(|index| earlier_ids.get(index)) else {
            let problem = format!(
                "has \"{entry:.32}\", which is not an earlier item; give an index below {}",
                earlier_ids.len()
            );
            return Err(ApiError::invalid_field("depends_on", problem));
        };
        depends_on.extend(id.map(|id| id.to_string()));
    }
    Ok(Cow::Owned(TaskSpec {
        depends_on,
        ..requested.clone()
    }))
}

/// Checks that `caller` may read each dependency of `spec`, and normalizes the ids.
pub fn resolve_dependencies(
    tx: &mut Transaction,
    caller: &Caller,
    spec: &mut Spec,
) -> TxResult<()> {
    spec.requested.depends_on = tx.try_map(&spec.requested.depends_on, |tx, entry| {
        if entry.starts_with(BATCH_REFERENCE_PREFIX) {
            let problem =
                format!("has {entry:?}, which only BatchCreateQueued accepts; give a task id");
            return ApiError::invalid_field("depends_on", problem).into_result();
        }
        let dependency = find_task_by_id(tx, caller, entry)?;
        if spec.ancestor_ids.contains(&dependency.id) {
            let problem = format!(
                "names {dependency}, which is an ancestor and could wait for this task; remove it"
            );
            return ApiError::invalid_field("depends_on", problem).into_result();
        }
        Ok(dependency.id.to_string())
    })?;
    Ok(())
}

/// Inserts an edge to each dependency of a new task. It must directly follow the insertion of the
/// task's tags; see [`Spec::get_edge_id`].
pub fn insert_edges(tx: &mut Transaction, spec: &Spec, state: &mut State) -> TxResult<()> {
    tx.try_map(spec.dependency_ids(), |tx, dependency_id| {
        let dependency = register_dependent(tx, dependency_id)?;
        let status = EdgeStatus::from_dependency(&dependency);
        let id = tx.allocate_id();
        tx.insert(DependencyEdge {
            id,
            dependent_id: spec.id,
            dependency_id,
            dependency_root_id: dependency.spec.root_id(),
            status,
            is_deferred: false,
        });
        if status == EdgeStatus::Satisfied {
            state.dependencies_mut().result_bytes += dependency.result_size_bytes() as u64;
        } else {
            state.dependencies_mut().pending_ids.push(dependency_id);
        }
        Ok(())
    })?;
    Ok(())
}

/// Records one more dependent on a dependency and on its root. Returns the dependency.
fn register_dependent(tx: &mut Transaction, dependency_id: Id) -> TxResult<Task> {
    let mut dependency = tx.get_task(dependency_id)?;
    if tx.get_task(dependency.spec.root_id())?.is_pruning {
        return dependency
            .wrong_status_error("its tree is being pruned, so remove it from depends_on")
            .into_result();
    }
    let state = dependency.dependencies_mut();
    state.dependent_bound = state.dependent_bound.saturating_add(1);
    tree::update_root(
        tx,
        &mut dependency,
        |root| !root.dependencies().has_tree_dependents,
        |root| root.dependencies_mut().has_tree_dependents = true,
    )?;
    tx.save_task(&mut dependency);
    Ok(dependency)
}
