//! Deletes the output of pruned tasks. Chunks are large, so they go later, in bounded batches.

use crate::{
    model::{
        Key, Task,
        output::{BY_ORPHAN, BY_TASK, OutputLog, StoredChunk},
    },
    tx::{Transaction, TxResult},
};

const LOG_BATCH_SIZE: usize = 16;
/// Applies to each log.
const CHUNK_BATCH_SIZE: usize = 16;

/// Deletes the log of a `task` that is being pruned, or leaves it to [`prune_orphan_output`] if it
/// may have chunks.
pub fn release_output(tx: &mut Transaction, task: &Task) -> TxResult<()> {
    if !task.has_output {
        return Ok(());
    }
    let log = tx.find_readable::<OutputLog>(task.id)?;
    tx.delete::<OutputLog>(task.id);
    if log.is_none_or(|log| log.inline.first_index > 0) {
        tx.insert(OutputLog {
            task_id: task.id,
            is_orphan: true,
            ..OutputLog::default()
        });
    }
    Ok(())
}

/// Deletes some of the chunks of pruned tasks. Returns `true` if more may remain.
pub fn prune_orphan_output(tx: &mut Transaction) -> TxResult<bool> {
    let (logs, mut task_ids) =
        tx.scan_with_corrupt_ids(&BY_ORPHAN, Key::full_range(), LOG_BATCH_SIZE)?;
    task_ids.extend(logs.iter().map(|log| log.task_id));
    tx.try_map(&task_ids, |tx, &task_id| {
        let range = Key::new().id(task_id).prefix_range();
        let chunks = tx.scan_deleting_corrupt(&BY_TASK, range, CHUNK_BATCH_SIZE)?;
        for chunk in &chunks {
            tx.delete::<StoredChunk>(chunk.id);
        }
        if chunks.len() < CHUNK_BATCH_SIZE {
            tx.delete::<OutputLog>(task_id);
        }
        Ok(())
    })?;
    Ok(!task_ids.is_empty())
}
