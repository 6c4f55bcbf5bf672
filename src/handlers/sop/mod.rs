//! SOP runs: admission, step execution, approval gates, and draining after a reload.

mod admission;
mod agents;
mod catalog;
mod controller;
mod drain;
mod driver;
mod gate;
mod runs;
mod slots;
mod step_data;
mod webhook;

pub use admission::{AdmissionResult, admit_scheduled_run, authorize_run, run_sop};
pub use catalog::{build_sop_view, find_sop, get_sop, list_sops};
pub use controller::SopController;
pub use drain::{
    DrainScope, STILL_RUNNING_SUMMARY, list_unstopped_steps, start_drains, sweep_drains,
};
pub use gate::{decide_gate, list_pending_gates};
pub use runs::apply_policy_change;
pub use webhook::{WebhookRequest, fire_webhook_triggers};
