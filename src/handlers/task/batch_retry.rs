//! BatchRetry: retries the unsuccessful tasks that match a filter.

use super::{
    batch::{BatchResult, IdPage, apply_to_batch, find_manageable_page},
    retry::{has_retryable_kind, retry_tree},
};
use crate::{
    model::{Caller, Id, Task, filter::Filter, task::UNSUCCESSFUL_STATUSES},
    proto::{BatchRetryRequest, TaskStatus},
    tx::{Transaction, TxResult},
};

/// A cancel was someone's decision, so a filter must name that status to revert it.
const DEFAULT_STATUSES: [TaskStatus; 3] =
    [TaskStatus::Failed, TaskStatus::TimedOut, TaskStatus::Lost];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RetryEffect {
    Retried,
    /// Retry would reject the task.
    Skipped,
}

pub fn find_batch_to_retry(
    tx: &mut Transaction,
    caller: &Caller,
    request: &BatchRetryRequest,
    start_id: Option<Id>,
) -> TxResult<IdPage> {
    find_manageable_page(tx, caller, &request.filter, get_statuses(request), start_id)
}

/// Retries the last tasks from [`find_batch_to_retry`], if they still match `request`.
pub fn retry_batch(
    tx: &mut Transaction,
    request: &BatchRetryRequest,
    task_ids: &[Id],
) -> TxResult<BatchResult<RetryEffect>> {
    let filter = Filter::new(&request.filter)?;
    let is_applicable = |task: &Task| {
        get_statuses(request).contains(&task.status)
            && has_retryable_kind(task)
            && filter.matches_task(task)
    };
    apply_to_batch(tx, task_ids, is_applicable, |tx, task| {
        Ok(match tx.run_isolated(|tx| retry_tree(tx, &task))? {
            Ok(restarted_ids) => restarted_ids
                .into_iter()
                .map(|id| (id, RetryEffect::Retried))
                .collect(),
            Err(_) => vec![(task.id, RetryEffect::Skipped)],
        })
    })
}

fn get_statuses(request: &BatchRetryRequest) -> &'static [TaskStatus] {
    match &request.filter {
        Some(filter) if !filter.statuses.is_empty() => &UNSUCCESSFUL_STATUSES,
        _ => &DEFAULT_STATUSES,
    }
}
