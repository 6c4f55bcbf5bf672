//! Keeps each task's deliveries in order, and notifies the receivers that wait for them.

use super::query::list_open_deliveries_in_tree;
use crate::{
    model::{
        Id, Key, Task,
        delivery::{BY_STATUS_GROUP, Delivery, StatusGroup},
    },
    tx::{BROADCAST_TOPIC_TAG, Transaction, TxResult},
};

/// Bounds the search for the tree of a corrupt delivery.
const MAX_SEARCHED_KEYS: usize = 1 << 18;

/// The topic of the receivers that wait for deliveries, without its owner or owner pattern.
pub fn owner_topic_prefix() -> Key {
    Key::new().byte(b'd')
}

/// Like [`owner_topic_prefix`], for receivers that accept only some of those deliveries. If one of
/// them finds nothing, another still may.
pub fn filtered_topic_prefix() -> Key {
    Key::new()
        .byte(BROADCAST_TOPIC_TAG)
        .bytes(&owner_topic_prefix())
}

/// The topic of a receiver that has reached `max_in_flight`.
pub fn stream_capacity_topic(stream_id: Id) -> Key {
    Key::new().byte(b's').id(stream_id)
}

/// Marks each owner's first open delivery of `task` as ready, unless it is leased or in backoff.
pub fn mark_next_ready(tx: &mut Transaction, task: &Task) -> TxResult<()> {
    mark_first_ready(tx, &task.open_delivery_ids)
}

/// Like [`mark_next_ready`] for the task of `delivery`, whose state may be unreadable.
pub fn mark_next_ready_without_state(tx: &mut Transaction, delivery: &Delivery) -> TxResult<()> {
    let in_tree = list_open_deliveries_in_tree(tx, delivery.root_id)?;
    let of_task = in_tree
        .iter()
        .filter(|other| other.task_id == delivery.task_id);
    mark_first_ready(tx, &Vec::from_iter(of_task.map(|other| other.id)))
}

fn mark_first_ready(tx: &mut Transaction, delivery_ids: &[Id]) -> TxResult<()> {
    let deliveries = tx.try_map(delivery_ids, |tx, &id| tx.find_readable::<Delivery>(id))?;
    let mut seen_owners = Vec::new();
    for delivery in deliveries
        .iter()
        .flatten()
        .filter(|delivery| delivery.is_open())
    {
        let is_first = !seen_owners.contains(&&delivery.owner);
        if is_first {
            seen_owners.push(&delivery.owner);
        }
        let is_ready = is_first && delivery.due_time.is_none();
        if is_ready != delivery.is_ready {
            tx.update(Delivery {
                is_ready,
                ..Delivery::clone(delivery)
            });
            tx.notify_topic(owner_topic_prefix().text(&delivery.owner));
            tx.notify_topic(filtered_topic_prefix().text(&delivery.owner));
        }
    }
    Ok(())
}

/// Marks the deliveries that wait for the corrupt delivery `id` as ready.
pub fn release_successors(tx: &mut Transaction, id: Id) -> TxResult<()> {
    // Only its stored key, which is the group, the root's id and its own id, identifies its tree.
    let prefix = StatusGroup::Open.to_prefix();
    let rows = tx.scan_keys(
        &BY_STATUS_GROUP,
        prefix.clone().prefix_range(),
        MAX_SEARCHED_KEYS,
    )?;
    let suffix = Key::new().id(id);
    let root_id = rows.iter().find_map(|row| {
        let root_bytes = row.key.strip_prefix(&*prefix)?.strip_suffix(&*suffix)?;
        Id::new(u64::from_be_bytes(root_bytes.try_into().ok()?))
    });
    let Some(root_id) = root_id else {
        return Ok(());
    };
    let deliveries = list_open_deliveries_in_tree(tx, root_id)?;
    let waiting = deliveries
        .iter()
        .filter(|delivery| delivery.id > id && !delivery.is_ready);
    tx.try_map(waiting, |tx, delivery| {
        match tx.salvage_task(delivery.task_id)? {
            Some(task) => mark_next_ready(tx, &task),
            None => Ok(()),
        }
    })?;
    Ok(())
}
