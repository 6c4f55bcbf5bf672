//! The totals of quotas, and their enforcement. `handlers::quota` manages them.

mod enforce;
mod lookup;
mod notices;
mod rollups;

pub use enforce::{
    QuotaBudget, build_quota_change_topic, compute_quota_budget, find_quota_blocker,
    list_quota_budgets, stop_for_exhausted_quota, stop_if_quota_reached,
};
pub use lookup::is_covered_by_quota;
pub use rollups::{backfill_rollups, roll_up_ledger};
