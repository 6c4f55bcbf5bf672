//! Selects the tasks of BatchCancel and BatchRetry, in batches of bounded size.

use super::list::find_page;
use crate::{
    model::{
        Action, ApiError, Caller, Id, Task,
        filter::{Filter, matches_any},
        limits::{MAX_BATCH_ITEMS, MAX_TREE_LIVE_TASKS},
    },
    proto::{TaskFilter, TaskStatus},
    tx::{Transaction, TxResult},
};

/// The ids of matching tasks, newest first, and the `start_id` of the next page.
pub type IdPage = (Vec<Id>, Option<Id>);

/// The result of applying a command to the last ids of a page.
pub struct BatchResult<Effect> {
    pub effects: Vec<(Id, Effect)>,
    /// The number of leading ids that are left for the next call.
    pub remaining_count: usize,
}

/// Returns one page of the tasks that match `requested`, have one of `statuses`, and that `caller`
/// may modify.
pub fn find_manageable_page(
    tx: &mut Transaction,
    caller: &Caller,
    requested: &Option<TaskFilter>,
    statuses: &[TaskStatus],
    start_id: Option<Id>,
) -> TxResult<IdPage> {
    caller.require(Action::Manage)?;
    let mut filter = Filter::new(requested)?;
    if filter.requested == TaskFilter::default() {
        return ApiError::invalid_field(
            "filter",
            "is empty, which would match every task; set at least one field",
        )
        .into_result();
    }
    filter.requested.statuses = statuses
        .iter()
        .map(|&status| status.into())
        .filter(|status| matches_any(&filter.requested.statuses, status))
        .collect();
    if filter.requested.statuses.is_empty() {
        return Ok((Vec::new(), None));
    }
    let (tasks, next_id) = find_page(tx, caller, &filter, start_id, MAX_BATCH_ITEMS)?;
    let task_ids = tasks
        .iter()
        .filter(|task| caller.can_manage(&task.spec))
        .map(|task| task.id)
        .collect();
    Ok((task_ids, next_id))
}

/// Runs `apply` on the last of `task_ids` that satisfy `is_applicable`. One call affects no more
/// tasks than the largest tree has.
pub fn apply_to_batch<Effect>(
    tx: &mut Transaction,
    task_ids: &[Id],
    is_applicable: impl Fn(&Task) -> bool,
    apply: impl Fn(&mut Transaction, Task) -> TxResult<Vec<(Id, Effect)>>,
) -> TxResult<BatchResult<Effect>> {
    // Oldest first, so that a parent's cascade reaches its children, and a dependency precedes its
    // dependents.
    let tree_sizes = tx.try_map(task_ids.iter().rev(), |tx, &id| {
        match tx.salvage_task(id)? {
            Some(task) if is_applicable(&task) => estimate_affected_tasks(tx, &task),
            _ => Ok(0),
        }
    })?;
    let mut total_size = 0;
    let fitting_sizes = tree_sizes.into_iter().take_while(|size| {
        total_size += size;
        total_size <= MAX_TREE_LIVE_TASKS
    });
    let remaining_count = task_ids.len().saturating_sub(fitting_sizes.count().max(1));
    let selected_ids = task_ids[remaining_count..].iter().rev();
    let effects = tx.try_map(selected_ids, |tx, &id| match tx.salvage_task(id)? {
        Some(task) if is_applicable(&task) => apply(tx, task),
        _ => Ok(Vec::new()),
    })?;
    Ok(BatchResult {
        effects: effects.into_iter().flatten().collect(),
        remaining_count,
    })
}

/// Returns an upper bound for the live tasks in the subtree of `task`, itself included.
fn estimate_affected_tasks(tx: &mut Transaction, task: &Task) -> TxResult<usize> {
    if !task.has_children {
        return Ok(1);
    }
    let root = tx.salvage_task(task.spec.root_id())?;
    Ok(1 + root.map_or(MAX_TREE_LIVE_TASKS, |root| {
        root.live_descendant_bound as usize
    }))
}
