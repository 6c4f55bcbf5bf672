//! Records when each queue was last polled, for Stats.

use std::time::Duration;

use crate::{
    kv::Index,
    model::{
        Key, queue,
        queue_poll::{BY_TIME, QueuePoll},
        time::DAY,
    },
    tx::{Stored, Transaction, TxResult},
};

/// The minimum time between two writes of one queue's row.
const WRITE_INTERVAL: Duration = Duration::from_secs(10);
const RETENTION: Duration = DAY;
const PRUNE_BATCH_SIZE: usize = 256;

pub fn record_poll(tx: &mut Transaction, queue: &str) -> TxResult<()> {
    let id = QueuePoll::compute_id(queue);
    let time = tx.now();
    let create_poll = || QueuePoll {
        id,
        queue: queue.into(),
        time,
    };
    match tx.find_readable::<QueuePoll>(id)? {
        None => tx.insert(create_poll()),
        Some(previous) if !(previous.time..previous.time + WRITE_INTERVAL).contains(&time) => {
            tx.update(create_poll())
        }
        Some(_) => {}
    }
    Ok(())
}

/// Deletes a batch of expired polls and round-robin cursors. Returns `true` if more may remain.
pub fn prune_polls(tx: &mut Transaction) -> TxResult<bool> {
    let (has_more_polls, has_more_cursors) = tx.join(
        |tx| delete_expired_rows(tx, &BY_TIME),
        |tx| delete_expired_rows(tx, &queue::BY_TIME),
    )?;
    Ok(has_more_polls || has_more_cursors)
}

fn delete_expired_rows<R: Stored>(tx: &mut Transaction, by_time: &Index<R>) -> TxResult<bool> {
    let range = Key::new().range_until(tx.now() - RETENTION);
    let expired = tx.scan_deleting_corrupt(by_time, range, PRUNE_BATCH_SIZE)?;
    for row in &expired {
        tx.delete::<R>(row.id());
    }
    Ok(!expired.is_empty())
}
