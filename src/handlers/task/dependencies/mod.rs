//! Dependencies: a task waits until every task in its `depends_on` has succeeded.

mod link;
mod propagate;
mod results;
mod retention;
mod unmet;

pub use link::{insert_edges, resolve_batch_references, resolve_dependencies};
pub use propagate::{propagate_to_dependents, sweep_deferred_edges};
pub use results::{find_dependency_view, list_dependency_results};
pub use retention::{EdgePruning, prune_edges};
pub use unmet::{cancel_if_dependency_unmet, find_unmet_dependency, reset_edges};
