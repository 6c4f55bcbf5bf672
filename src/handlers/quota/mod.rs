//! Sets, lists and deletes quotas, and resumes what they stopped. `usage` enforces them.

mod manage;
mod sweep;

pub use manage::{delete_quota, list_quotas, set_quota};
pub use sweep::sweep_quotas;
