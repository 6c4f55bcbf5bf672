//! The server's documented behaviour, tested through gRPC on both stores.

mod access_control;
mod answers;
mod batch_retry;
mod budgets;
mod cancellation;
mod damage;
mod deliveries;
mod dependencies;
mod dispatch;
mod durability;
mod fairness;
mod file_size;
mod flows;
mod goal_admission;
mod goal_concurrency;
mod goals;
mod idempotency;
mod limits;
mod many_queues;
mod messages;
mod name_patterns;
mod output;
mod pause_resume;
mod provider_outages;
mod queries;
mod queue_limits;
mod quotas;
mod recovery;
mod retention;
mod rpc_permissions;
mod startup_checks;
mod stats_and_audit;
mod steps;
mod streams;
mod task_limits;
mod task_trees;
mod transitions;
mod usage_summary;
mod workspaces;

mod prelude {
    pub use test_support::{fixtures::*, *};
}
