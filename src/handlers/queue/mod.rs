//! Queues: what each queued task waits for, round-robin selection, settings, pauses and poll times.

mod pause;
mod polls;
mod reindex;
mod round_robin;
mod settings;
mod waiting;

pub use pause::pause_queue;
pub use polls::{prune_polls, record_poll};
pub use reindex::{apply_queue_settings, begin_key_upgrade, reindex_tasks, upgrade_keys};
pub use round_robin::{OwnerRange, RoundRobin, Selection, save_cursor};
pub use settings::{
    await_queue_capacity, check_backlog_limit, has_recent_starts, record_start, set_queue,
};
pub use waiting::{
    build_task_ready_topic, dequeue_task, enqueue_task, fill_concurrency_slots,
    refresh_descendants, refresh_wait_reason,
};
