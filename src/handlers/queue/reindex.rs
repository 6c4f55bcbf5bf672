//! A task's index keys depend on its queue's settings. This rewrites them in resumable batches,
//! after SetQueue and after an upgrade from format 1, whose keys have no owner.

use std::sync::Arc;

use crate::{
    model::{Key, ServiceTime, Task, queue::ReindexPass, task::indexes},
    proto::TaskStatus,
    tx::{Transaction, TxResult},
};

/// Bounds the time for which one batch occupies the writer.
const BATCH_SIZE: usize = 1024;

/// Sets the fields from which the keys of a queued or running `task` are computed.
pub fn apply_queue_settings(tx: &Transaction, task: &mut Task) {
    let settings = tx.metadata().get_queue_settings(&task.queue);
    let state = Arc::make_mut(&mut task.state);
    let is_queued = state.status == TaskStatus::Queued;
    state.is_fair = is_queued && !settings.fifo;
    state.is_queue_limited = settings.has_count_limit();
    if !is_queued {
        state.queued_owner = Arc::default();
    } else if state.queued_owner.is_empty() {
        state.queued_owner = task.spec.owner().into();
    }
}

/// Adds `queue` to the pass, and restarts it.
pub(super) fn start_reindex(tx: &mut Transaction, queue: &str) {
    let metadata = tx.metadata_mut();
    let pass = metadata.reindex_pass.get_or_insert_default();
    pass.base_version = metadata.version;
    pass.next_key.clear();
    if !pass.queues.iter().any(|name| name == queue) {
        pass.queues.push(queue.into());
    }
}

/// Processes one batch of the pass, if there is one. Returns `true` if more remain.
pub fn reindex_tasks(tx: &mut Transaction) -> TxResult<bool> {
    let is_upgrade = !tx.metadata().has_owner_keys;
    let pass = match &tx.metadata().reindex_pass {
        Some(pass) => ReindexPass::clone(pass),
        None if is_upgrade => ReindexPass::default(),
        None => return Ok(false),
    };
    // A key scan omits uncommitted tasks, which may have been written under the old settings.
    if pass.base_version == tx.metadata().version {
        return Ok(true);
    }
    let start = indexes::status_prefix(TaskStatus::Queued).max(Key::from(&pass.next_key[..]));
    let end = indexes::status_prefix(TaskStatus::Running)
        .prefix_range()
        .end;
    let rows = tx.scan_keys(&indexes::BY_STATUS, start..end, BATCH_SIZE)?;
    let task_ids = rows.iter().filter_map(|row| {
        let (id, queue) = indexes::parse_status_key(&row.key)?;
        let is_changed = pass.queues.iter().any(|name| name.as_bytes() == queue);
        (is_upgrade || is_changed).then_some(id)
    });
    let tasks = tx.try_map(task_ids, |tx, id| tx.salvage_task(id))?;
    for mut task in tasks.into_iter().flatten() {
        // Controllers have no queue.
        if task.queue.is_empty() {
            continue;
        }
        let previous_flags = (task.is_fair, task.is_queue_limited);
        apply_queue_settings(tx, &mut task);
        if (task.is_fair, task.is_queue_limited) != previous_flags {
            tx.save_task(&mut task);
        }
    }

    let last_row = rows.get(BATCH_SIZE - 1);
    let metadata = tx.metadata_mut();
    metadata.has_owner_keys |= last_row.is_none();
    metadata.reindex_pass = last_row.map(|row| {
        let next_key = Key::from(&row.key[..]).successor().to_vec();
        Box::new(ReindexPass { next_key, ..pass })
    });
    Ok(last_row.is_some())
}

/// Returns the service time if the keys are still those of format 1.
pub fn begin_key_upgrade(tx: &mut Transaction) -> TxResult<Option<ServiceTime>> {
    Ok((!tx.metadata().has_owner_keys).then(|| tx.service_time()))
}

/// Like [`reindex_tasks`], for a server that is not yet serving. It holds the service clock at
/// `start_time`, so that the upgrade counts against no lease.
pub fn upgrade_keys(tx: &mut Transaction, start_time: ServiceTime) -> TxResult<bool> {
    if tx.metadata().has_owner_keys {
        return Ok(false);
    }
    let elapsed = tx.service_time() - start_time;
    tx.metadata_mut().clock_offset_micros += elapsed.as_micros() as i64;
    reindex_tasks(tx)
}
