//! Authorizes calls, resolves the tasks and attempts that they name, and manages issued tokens.

mod attempt;
mod lease;
mod limits;
mod lookup;
mod tokens;

pub use attempt::{resolve_attempt, resolve_running_attempt};
pub use lease::{authorize, get_running_task};
pub use limits::{has_task_queue, scan_accessible};
pub use lookup::{find_run_id_holder, find_task_by_id, find_task_by_ref};
pub use tokens::{create_token, find_credential, get_credential, list_tokens, revoke_token};
