//! The usage ledger, and the budgets that are derived from it.

mod budget;
mod correction;
mod ledger;
mod list;
mod pricing;
mod quota;
mod reservation;
mod reserve;
mod stop;
mod summary;

pub use budget::{
    compute_budget, compute_tree_budget, compute_tree_usage, get_budget, list_limited_tasks,
    list_tree_budgets, merge_budgets,
};
pub use ledger::{Reporter, append_usage, delete_tree_usage, report_usage};
pub use list::{list_usage, read_usage_rows};
pub use quota::{
    backfill_rollups, build_quota_change_topic, compute_quota_budget, find_quota_blocker,
    is_covered_by_quota, roll_up_ledger,
};
pub use reservation::{
    build_budget_topic, has_expiring_reservations, release_attempt_reservations, sweep_reservations,
};
pub use reserve::reserve_usage;
pub use stop::{check_task_limits, describe_unmeasured_usage, find_budget_blocker};
pub use summary::UsageSummary;
