//! The task lifecycle, with one file for each command.

mod batch;
mod batch_retry;
mod blockers;
mod cancel;
mod candidates;
mod claim;
mod create;
mod dependencies;
mod draft;
mod finalize;
mod finish;
mod insert;
mod journal;
mod lease;
mod limits;
mod list;
mod outage;
mod pause;
mod progress;
mod quarantine;
mod read;
mod ready;
mod retry;
mod start;

pub use batch::{BatchResult, IdPage};
pub use batch_retry::{RetryEffect, find_batch_to_retry, retry_batch};
pub use blockers::{
    add_blocker, expires_soon, remove_blockers, remove_expired_blockers, resume_if_children_ended,
};
pub use cancel::{
    CancelEffect, CancelMode, cancel_batch, cancel_task, cancel_tree, find_batch_to_cancel,
};
pub use claim::claim_tasks;
pub use create::{
    batch_create_queued, check_spec_access, create_each, create_for_caller, create_queued,
};
pub use dependencies::{EdgePruning, propagate_to_dependents, prune_edges, sweep_deferred_edges};
pub use draft::{TaskDraft, is_reserved_queue, validate_spec};
pub use finalize::{batch_finalize, finalize_task};
pub use finish::{RetryMode, finish_attempt, finish_task};
pub use insert::{CreatedTask, compute_concurrency_digest, insert_task};
pub use journal::{
    decide_approval, delete_journal_rows, list_steps, list_unread_messages, mark_messages_in_input,
    receive_messages, resume_if_message_arrived, save_step, send_message,
};
pub use limits::{reconcile_limits, set_task_limits, update_exhaustion_reason};
pub use list::list_tasks;
pub use pause::{pause_task, resume_task};
pub use progress::{batch_report_progress, report_progress};
pub use quarantine::{quarantine_task, rebuild_task};
pub use read::{get_history, get_task};
pub use retry::retry_task;
pub use start::{create_running, recover_task, start_task};

pub use crate::model::task::create_blocker;
