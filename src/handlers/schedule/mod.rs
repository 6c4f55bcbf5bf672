//! Cron schedules.

mod manage;
mod outcome;
mod read;
mod rewind;
mod sop_triggers;
mod template;
mod tick;

pub use manage::{delete_schedule, pause_schedule, set_schedule};
pub use outcome::record_task_outcome;
pub use read::{get_schedule, list_schedules, preview_schedule};
pub use sop_triggers::sync_sop_triggers;
pub use tick::fire_due_schedules;
