//! Standard operating procedures (SOPs): their definitions, and the loader of their files.
//!
//! The serde names and the field order of these types are stored in the policy and hashed into
//! [`Sop::digest`].

mod built_in;
mod catalog;
mod condition;
mod definition;
mod loader;
pub mod prompt;
mod reply;
mod schema;
mod step;
mod value;
mod webhook_path;

pub use built_in::BuiltIn;
pub use catalog::{Catalog, Problem};
pub use condition::Condition;
pub use definition::{AdmissionPolicy, ExecutionMode, Priority, Sop, StepExecutor, Trigger};
#[cfg(feature = "test-internals")]
pub use loader::ConfiguredAgents;
pub use loader::load_catalog;
use reply::extract_value;
pub use schema::Schema;
pub use step::{Branch, OnFailure, Step, StepKind, ToolScope};
pub use value::{parse_value, render_template, serialize_value};
pub use webhook_path::{WEBHOOK_PATH_PREFIX, check_webhook_path};
