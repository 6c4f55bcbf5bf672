//! Gives an attempt the results of its task's dependencies.

use crate::{
    model::{Caller, Task, task::State},
    proto::{self, DependencyResult, TaskRef},
    tx::{Transaction, TxResult, payload, view},
};

/// Includes each result that still fits in the lease, in the order of `depends_on`.
pub fn list_dependency_results(
    tx: &mut Transaction,
    task: &Task,
) -> TxResult<Vec<DependencyResult>> {
    let mut remaining_bytes = view::get_max_dependency_bytes(task);
    tx.try_map(task.spec.dependency_ids(), |tx, id| {
        let dependency = tx.find_readable::<State>(id)?;
        let result = match dependency.as_ref().map(|state| state.result.as_deref()) {
            Some(None) => Some(String::new()),
            Some(Some(result)) if result.size_bytes() <= remaining_bytes => {
                remaining_bytes -= result.size_bytes();
                payload::find_text(tx, result)?
            }
            Some(Some(_)) | None => None,
        };
        Ok(DependencyResult {
            task_id: id.to_string(),
            omitted: result.is_none(),
            result: result.unwrap_or_default(),
        })
    })
}

/// Returns the id, status and result of a dependency of `leased_task` that `caller`, its lease
/// token, cannot otherwise read.
pub fn find_dependency_view(
    tx: &mut Transaction,
    caller: &Caller,
    leased_task: &Task,
    task_ref: &TaskRef,
) -> TxResult<Option<proto::Task>> {
    if let Ok(id) = task_ref.id.parse()
        && leased_task.spec.dependency_ids().any(|other| other == id)
        && let Some(dependency) = tx.find_task(id)?
        && !caller.can_read(&dependency.spec)
    {
        return Ok(Some(proto::Task {
            id: id.to_string(),
            status: dependency.status.into(),
            result: payload::load_optional_text(tx, dependency.result.as_deref())?,
            ..proto::Task::default()
        }));
    }
    Ok(None)
}
