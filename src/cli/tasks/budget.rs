//! Renders a budget as one gauge for each limit.

use anyhow::Result;
use console::style;

use super::describe::get_spec;
use crate::cli::output::format::{
    format_count, format_lower_bound, format_token_count, format_usd,
};
use crate::cli::output::{print_field, print_json_value};
use crate::client::{Client, Error, to_json, to_task_ref};
use crate::proto::{Budget, GetBudgetRequest, Goal, Limits, Task, TaskKind};

const BAR_WIDTH: usize = 20;
/// The used fraction of a limit at which its bar turns yellow.
const WARNING_FRACTION: f64 = 0.8;

/// The consumption of one resource, in turns, tokens or millionths of a dollar.
struct Gauge {
    used: i64,
    reserved: i64,
    limit: Option<i64>,
    /// Whether `used` omits calls of unknown usage.
    is_lower_bound: bool,
}

/// Returns `None` if no limits cover `task`.
pub async fn fetch_budget(client: &Client, task: &Task) -> Result<Option<Budget>, Error> {
    let request = GetBudgetRequest {
        task: to_task_ref(&task.id),
    };
    Ok(client.call(request).await?.budget)
}

/// Returns `true` if `task` is a goal or has limits of its own.
pub fn has_own_budget(task: &Task) -> bool {
    task.kind() == TaskKind::Goal || get_spec(task).limits.is_some()
}

/// Prints the budget that covers `task`, if any. An error is printed as a field, so that the rest
/// of a damaged task is still shown.
pub async fn print_task_budget(client: &Client, task: &Task) {
    match fetch_budget(client, task).await {
        Ok(Some(budget)) => print_covering_budget(task, &budget),
        Ok(None) => {}
        Err(error) => print_field("budget", format!("unknown: {error}")),
    }
}

/// Prints `task` with an additional `budget` field, which is absent if no limits cover it. If the
/// budget cannot be read, `budgetError` replaces it.
pub async fn print_task_json(client: &Client, task: &Task) -> Result<()> {
    let mut json = to_json(task)?;
    match fetch_budget(client, task).await {
        Ok(Some(budget)) => json["budget"] = to_json(&budget)?,
        Ok(None) => {}
        Err(error) => json["budgetError"] = error.to_string().into(),
    }
    print_json_value(&json)
}

pub fn print_covering_budget(task: &Task, budget: &Budget) {
    if !has_own_budget(task) {
        print_field("budget", "shared with the nearest ancestor that has limits");
    }
    print_usage_gauges(budget);
    // The gauges show only the innermost limits, and an ancestor's may leave less.
    if !get_spec(task).parent_id.is_empty() {
        print_field("remaining", format_remaining(budget));
    }
}

pub fn print_goal_budget(goal: &Goal) {
    let budget = goal.budget.unwrap_or_default();
    let turns = Gauge {
        used: goal.turns.into(),
        reserved: 0,
        limit: budget.limits.unwrap_or_default().turns.map(Into::into),
        is_lower_bound: false,
    };
    print_gauge("turns", &turns, |count| count.to_string());
    print_usage_gauges(&budget);
}

fn print_usage_gauges(budget: &Budget) {
    let limits = budget.limits.unwrap_or_default();
    let used = budget.used.unwrap_or_default();
    let reserved = budget.reserved.unwrap_or_default();
    let has_unpriced_calls = budget.unpriced_calls > 0;
    let tokens = Gauge {
        used: used.tokens,
        reserved: reserved.tokens,
        limit: limits.tokens,
        is_lower_bound: budget.unknown_calls > 0,
    };
    let cost = Gauge {
        used: used.cost_micro_usd,
        reserved: reserved.cost_micro_usd,
        limit: limits.cost_micro_usd,
        is_lower_bound: has_unpriced_calls,
    };
    print_gauge("tokens", &tokens, format_token_count);
    print_gauge("cost", &cost, format_usd);
    if has_unpriced_calls {
        let calls = format_count(budget.unpriced_calls, "call");
        print_field("", format!("excludes {calls} of unknown cost"));
    }
    if budget.estimated_calls > 0 {
        let calls = format_count(budget.estimated_calls, "estimated call");
        print_field("", format!("includes {calls}"));
    }
}

/// Formats the least that any covering limit leaves, or returns an empty string without limits.
fn format_remaining(budget: &Budget) -> String {
    let remaining = format_limits(budget.remaining.unwrap_or_default());
    if budget.unpriced_calls > 0 && !remaining.is_empty() {
        return format!("at most {remaining}");
    }
    remaining
}

/// Formats the token and cost limits, such as "2k tokens, $5.00".
pub fn format_limits(limits: Limits) -> String {
    let tokens = limits
        .tokens
        .map(|count| format!("{} tokens", format_token_count(count)));
    let amounts: Vec<_> = tokens
        .into_iter()
        .chain(limits.cost_micro_usd.map(format_usd))
        .collect();
    amounts.join(", ")
}

fn print_gauge(name: &str, gauge: &Gauge, format_amount: fn(i64) -> String) {
    let used = if gauge.is_lower_bound {
        format_lower_bound(gauge.used, format_amount)
    } else {
        format_amount(gauge.used)
    };
    let reserved = if gauge.reserved > 0 {
        format!(", {} reserved", format_amount(gauge.reserved))
    } else {
        String::new()
    };
    match gauge.limit {
        Some(limit) => {
            let bar = render_bar(gauge.used, limit);
            let line = format!("{bar} {used} of {}{reserved}", format_amount(limit));
            // `style` marks the line as trusted, which preserves the bar's colours.
            print_field(name, style(line));
        }
        None => print_field(name, format!("{used}{reserved} (no limit)")),
    }
}

/// Renders `used` as a fraction of `limit`. Any nonzero usage fills at least one column.
fn render_bar(used: i64, limit: i64) -> String {
    let fraction = if used >= limit {
        1.0
    } else {
        used as f64 / limit as f64
    };
    let min_filled_width = usize::from(used > 0);
    let filled_width = ((fraction * BAR_WIDTH as f64) as usize).max(min_filled_width);
    let filled = style("█".repeat(filled_width));
    let filled = match fraction {
        ..WARNING_FRACTION => filled.green(),
        WARNING_FRACTION..1.0 => filled.yellow(),
        _ => filled.red(),
    };
    let remaining = style("░".repeat(BAR_WIDTH - filled_width)).dim();
    format!("{filled}{remaining}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn render_bar_shows_any_usage_and_clamps_overrun() {
        let count_filled = |used, limit| render_bar(used, limit).matches('█').count();
        assert_eq!(count_filled(0, 1000), 0);
        assert_eq!(count_filled(1, 1000), 1);
        assert_eq!(count_filled(500, 1000), BAR_WIDTH / 2);
        assert_eq!(count_filled(2000, 1000), BAR_WIDTH);
    }
}
