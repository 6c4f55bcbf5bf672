//! The data model: clocks, errors, policy, and every stored record with its indexes.
//!
//! Nothing here reads or writes a row. Field numbers and index keys are the store format.

pub mod access;
pub mod budget;
pub mod credential;
pub mod damage;
pub mod delivery;
pub mod error;
pub mod event;
pub mod filter;
pub mod generation;
pub mod goal;
pub mod inbox;
pub mod lease_token;
pub mod limits;
pub mod metadata;
pub mod output;
pub mod payload;
pub mod policy;
pub mod pricing;
pub mod queue;
pub mod queue_poll;
pub mod quota;
pub mod saved_step;
pub mod schedule;
pub mod sop_run;
pub mod step_drain;
pub mod task;
pub mod telemetry_record;
pub mod time;
pub mod usage;
pub mod validate;
pub mod watch;
pub mod webhook_cursor;

pub use access::{Action, Caller};
pub use error::{ApiError, ApiResult, ErrorReason};
pub use metadata::{StoreMetadata, WriteSet};
pub use task::Task;
pub use time::{Deadline, ServiceTime, WallTime};

pub use crate::kv::{Id, Key, format_optional_id};
