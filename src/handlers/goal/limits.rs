//! Compares a goal's usage with its limits.

use crate::{
    handlers::usage::{compute_tree_usage, describe_unmeasured_usage},
    model::{Task, budget::Allowance, goal::Goal},
    tx::{Transaction, TxResult},
};

/// Describes the token or cost limit that the goal has reached, if any.
pub fn describe_reached_limit(
    tx: &mut Transaction,
    task: &Task,
    goal: &Goal,
) -> TxResult<Option<String>> {
    let allowance = Allowance {
        limits: goal.limits,
        used: compute_tree_usage(tx, task)?.used,
        ..Allowance::default()
    };
    Ok(allowance
        .describe_reached_limit()
        .map(|reached| format!("the goal {reached}")))
}

/// Describes the limit that prevents the goal from continuing, if any.
pub fn describe_exhausted_budget(
    tx: &mut Transaction,
    task: &Task,
    goal: &Goal,
) -> TxResult<Option<String>> {
    Ok(describe_reached_limit(tx, task, goal)?.or_else(|| describe_reached_turn_limit(goal)))
}

/// The turn limit applies only when the goal needs a new turn.
fn describe_reached_turn_limit(goal: &Goal) -> Option<String> {
    let needs_turn = goal.current_child_id.is_none() && !goal.needs_check;
    let limit = goal
        .limits
        .turns
        .filter(|&limit| needs_turn && goal.turn_count >= limit)?;
    Some(format!(
        "the goal has used {} of its limit of {limit} turns",
        goal.turn_count
    ))
}

/// Describes the missing usage data that prevents the limits from being enforced, if any.
pub fn describe_unknown_usage(
    tx: &mut Transaction,
    task: &Task,
    goal: &Goal,
) -> TxResult<Option<String>> {
    let unmeasured_calls = compute_tree_usage(tx, task)?.count_unmeasured_calls(&goal.limits);
    let accepted_calls = match goal.limits.cost_micro_usd {
        Some(_) => goal.accepted_unpriced_calls,
        None => goal.accepted_unknown_calls,
    };
    Ok((unmeasured_calls > accepted_calls).then(|| describe_unmeasured_usage(task)))
}

/// Makes the calls so far no obstacle to enforcing the limits. The caller saves `goal`.
pub fn accept_unmeasured_usage(tx: &mut Transaction, task: &Task, goal: &mut Goal) -> TxResult<()> {
    let total = compute_tree_usage(tx, task)?;
    goal.accepted_unpriced_calls = total.unpriced_calls;
    goal.accepted_unknown_calls = total.unknown_calls;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Limits;

    #[test]
    fn turn_limit_does_not_block_pending_check() {
        let limits = Limits {
            turns: Some(2),
            ..Limits::default()
        };
        let goal = Goal {
            limits,
            turn_count: 2,
            ..Goal::default()
        };
        assert!(describe_reached_turn_limit(&goal).is_some());
        assert_eq!(
            describe_reached_turn_limit(&Goal {
                needs_check: true,
                ..goal
            }),
            None
        );
    }
}
