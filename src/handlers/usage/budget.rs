//! Budgets, which are derived from the ledger and the open reservations on every read.

use std::sync::Arc;

use super::{list::MAX_SCAN_ROWS, reservation::list_reservations};
use crate::{
    handlers::auth::{authorize, find_task_by_ref},
    model::{
        Action, Caller, Id, Key, Task,
        budget::Allowance,
        goal::Goal,
        task::Spec,
        usage::{BY_ROOT, UsageRow, UsageTotal},
    },
    proto::{Budget, GetBudgetRequest, GetBudgetResponse, Limits, TaskKind},
    tx::{Transaction, TxResult, tree},
};

const MAX_CACHED_TOTALS: usize = 10_000;

/// A goal, or a task with limits, and the usage of its subtree.
pub struct TreeBudget {
    pub task: Task,
    pub allowance: Allowance,
    pub total: UsageTotal,
    turn_count: i32,
}

pub fn get_budget(
    tx: &mut Transaction,
    caller: &Caller,
    request: &GetBudgetRequest,
) -> TxResult<GetBudgetResponse> {
    authorize(tx, caller, Action::Read)?;
    let task = find_task_by_ref(tx, caller, &request.task)?;
    Ok(GetBudgetResponse {
        budget: compute_budget(tx, &task)?,
    })
}

/// Returns `None` if `task` is in no goal and under no limits.
pub fn compute_budget(tx: &mut Transaction, task: &Task) -> TxResult<Option<Budget>> {
    Ok(merge_budgets(&list_tree_budgets(tx, task)?))
}

/// Returns the budgets that cover `task`, outermost first.
pub fn list_tree_budgets(tx: &mut Transaction, task: &Task) -> TxResult<Vec<TreeBudget>> {
    let limited_tasks = list_limited_tasks(tx, task)?;
    tx.try_map(limited_tasks, compute_tree_budget)
}

/// Returns `task` and its ancestors, outermost first, if they are goals or have limits.
pub fn list_limited_tasks(tx: &mut Transaction, task: &Task) -> TxResult<Vec<Task>> {
    let has_limits = |task: &Task| task.limits.is_some() || task.kind() == TaskKind::Goal;
    // Most tasks are plain roots, and every lease passes through here.
    if task.ancestor_ids.is_empty() && !has_limits(task) {
        return Ok(Vec::new());
    }
    let mut tasks = tree::list_ancestors(tx, &task.spec)?;
    tasks.retain(has_limits);
    if has_limits(task) {
        tasks.push(task.clone());
    }
    Ok(tasks)
}

pub fn compute_tree_budget(tx: &mut Transaction, task: Task) -> TxResult<TreeBudget> {
    let (limits, turn_count) = match task.kind() {
        TaskKind::Goal => {
            let goal = tx.get_required::<Goal>(task.id)?;
            (goal.limits, goal.turn_count)
        }
        _ => (task.limits.as_deref().copied().unwrap_or_default(), 0),
    };
    let (total, reservations) = tx.join(
        |tx| compute_tree_usage(tx, &task),
        |tx| list_reservations(tx, task.spec.root_id()),
    )?;
    let mut allowance = Allowance {
        limits,
        used: total.used,
        ..Allowance::default()
    };
    for reservation in reservations {
        if reservation.is_within(task.id) {
            allowance.add_reservation(reservation.amount);
        }
    }
    Ok(TreeBudget {
        task,
        allowance,
        total,
        turn_count,
    })
}

/// Returns the innermost of `budgets`, with the least that any of them has remaining.
pub fn merge_budgets(budgets: &[TreeBudget]) -> Option<Budget> {
    let innermost = budgets.last()?;
    let get_least = |get_value: fn(Limits) -> Option<i64>| {
        budgets
            .iter()
            .filter_map(|budget| get_value(budget.allowance.get_remaining()))
            .min()
    };
    let remaining = Limits {
        tokens: get_least(|remaining| remaining.tokens),
        cost_micro_usd: get_least(|remaining| remaining.cost_micro_usd),
        turns: budgets
            .iter()
            .find_map(|budget| Some((budget.allowance.limits.turns? - budget.turn_count).max(0))),
    };
    Some(Budget {
        limits: Some(innermost.allowance.limits),
        used: Some(innermost.allowance.used),
        reserved: Some(innermost.allowance.reserved),
        remaining: Some(remaining),
        unpriced_calls: innermost.total.unpriced_calls,
        unknown_calls: innermost.total.unknown_calls,
        estimated_calls: innermost.total.estimated_calls,
    })
}

/// Sums the ledger rows of `task` and its descendants. Committed rows never change, so their sum
/// is cached.
pub fn compute_tree_usage(tx: &mut Transaction, task: &Task) -> TxResult<UsageTotal> {
    let root_id = task.spec.root_id();
    if !tx.get_task(root_id)?.has_usage {
        return Ok(UsageTotal::default());
    }
    if tx.usage_totals.len() >= MAX_CACHED_TOTALS {
        tx.usage_totals.clear();
    }
    let mut total = tx.usage_totals.get(&task.id).copied().unwrap_or_default();
    let prefix = Key::new().id(root_id);
    let last_committed_id = tx.committed_metadata().last_id;
    loop {
        // No row of the subtree is older than `task`.
        let start = prefix
            .clone()
            .id(total.last_row_id.unwrap_or(task.id).next());
        let rows = tx.scan_strict(
            &BY_ROOT,
            start..prefix.clone().prefix_range().end,
            MAX_SCAN_ROWS,
        )?;
        let memberships = tx.try_map(&rows, |tx, row| is_row_within(tx, row, task.id))?;
        let mut committed_total = None;
        for (row, is_member) in rows.iter().zip(memberships) {
            if is_member {
                total.add_row(row);
            }
            total.last_row_id = Some(row.id);
            if Some(row.id) <= last_committed_id {
                committed_total = Some(total);
            }
        }
        if let Some(committed_total) = committed_total {
            tx.usage_totals.insert(task.id, committed_total);
        }
        if rows.len() < MAX_SCAN_ROWS {
            return Ok(total);
        }
    }
}

fn is_row_within(tx: &mut Transaction, row: &Arc<UsageRow>, ancestor_id: Id) -> TxResult<bool> {
    if [row.root_id, row.task_id].contains(&ancestor_id) {
        return Ok(true);
    }
    let spec = tx.get::<Spec>(row.task_id)?;
    Ok(spec.is_some_and(|spec| spec.ancestor_ids.contains(&ancestor_id)))
}
