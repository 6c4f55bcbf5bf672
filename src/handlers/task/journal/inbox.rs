//! Adds and acknowledges the messages of an inbox, and ends the pauses that wait for one.

use std::sync::Arc;

use super::{get_holder, get_holder_id};
use crate::{
    handlers::task::remove_blockers,
    model::{
        Id, Key, Task,
        inbox::{BY_PENDING, InboxMessage, Receipt},
    },
    proto::{Blocker, PauseReason},
    tx::{BROADCAST_TOPIC_TAG, Transaction, TxResult},
};

/// It is a broadcast topic, because its waiters may filter by different message topics.
pub(super) fn build_inbox_topic(holder_id: Id) -> Key {
    Key::new()
        .byte(BROADCAST_TOPIC_TAG)
        .text("inbox")
        .id(holder_id)
}

/// Returns the unacknowledged messages and timeout markers of `holder`, oldest first.
pub(super) fn list_pending(
    tx: &mut Transaction,
    holder: &Task,
) -> TxResult<Vec<Arc<InboxMessage>>> {
    if holder.journal.is_none() {
        return Ok(Vec::new());
    }
    let range = Key::new().id(holder.id).prefix_range();
    tx.scan(&BY_PENDING, range, usize::MAX)
}

/// Returns the pending messages that the latest attempt of `task` has not received.
pub fn list_unread_messages(tx: &mut Transaction, task: &Task) -> TxResult<Vec<Arc<InboxMessage>>> {
    let holder = get_holder(tx, task)?;
    let mut messages = list_pending(tx, &holder)?;
    messages.retain(|message| {
        !message.is_timeout && message.find_receipt(task.id, task.attempt).is_none()
    });
    Ok(messages)
}

pub fn has_unread_message(tx: &mut Transaction, task: &Task, topic: &str) -> TxResult<bool> {
    let messages = list_unread_messages(tx, task)?;
    Ok(messages.iter().any(|message| message.matches_topic(topic)))
}

/// Adds `message` to the inbox of `holder`, and saves `holder`.
pub(super) fn insert_message(
    tx: &mut Transaction,
    holder: &mut Task,
    message: InboxMessage,
) -> InboxMessage {
    let mut message = InboxMessage {
        id: tx.allocate_id(),
        task_id: holder.id,
        send_time: tx.now(),
        ..message
    };
    if message.message_id.is_empty() {
        message.message_id = message.id.to_string();
    }
    tx.insert(message.clone());
    holder.journal_mut().pending_message_count += i32::from(!message.is_timeout);
    tx.save_task(holder);
    tx.notify_topic(build_inbox_topic(holder.id));
    tx.enqueue_reconcile(holder.id);
    message
}

pub(super) fn set_receipt(tx: &mut Transaction, message: &InboxMessage, receipt: &Receipt) {
    tx.update(InboxMessage {
        receipt: Some(Box::new(receipt.clone())),
        ..message.clone()
    });
}

/// Records that `messages` are part of the input of the task `task_id`.
pub fn mark_messages_in_input(tx: &mut Transaction, messages: &[Arc<InboxMessage>], task_id: Id) {
    let receipt = Receipt {
        task_id,
        ..Receipt::default()
    };
    for message in messages {
        set_receipt(tx, message, &receipt);
    }
}

/// Acknowledges what the latest attempt of `task` received outside any step, as that attempt
/// succeeds or pauses. Also deletes the timeout markers that the attempt did not receive.
pub fn acknowledge_attempt_messages(tx: &mut Transaction, task: &mut Task) -> TxResult<()> {
    if task.journal.is_none() && get_holder_id(task) == task.id {
        return Ok(());
    }
    let (task_id, attempt) = (task.id, task.attempt);
    acknowledge_messages(tx, task, |message| {
        message
            .find_receipt(task_id, attempt)
            .map_or(message.is_timeout, |receipt| receipt.step_name.is_empty())
    })
}

/// Acknowledges the pending messages that satisfy `predicate`. The caller saves `task`.
pub(super) fn acknowledge_messages(
    tx: &mut Transaction,
    task: &mut Task,
    predicate: impl Fn(&InboxMessage) -> bool,
) -> TxResult<()> {
    let mut holder = get_holder(tx, task)?;
    let (acknowledged, remaining): (Vec<_>, Vec<_>) = list_pending(tx, &holder)?
        .into_iter()
        .partition(|message| predicate(message));
    if acknowledged.is_empty() {
        return Ok(());
    }
    for message in acknowledged {
        if message.is_timeout {
            tx.delete::<InboxMessage>(message.id);
        } else {
            tx.update(InboxMessage {
                is_acknowledged: true,
                ..InboxMessage::clone(&message)
            });
        }
    }
    let remaining_messages = remaining.iter().filter(|message| !message.is_timeout);
    let pending_count = remaining_messages.count() as i32;
    if holder.id == task.id {
        task.journal_mut().pending_message_count = pending_count;
    } else {
        holder.journal_mut().pending_message_count = pending_count;
        tx.save_task(&mut holder);
    }
    Ok(())
}

pub fn resume_if_message_arrived(tx: &mut Transaction, task: &mut Task) -> TxResult<()> {
    let is_for_message = |blocker: &Blocker| blocker.reason() == PauseReason::Message;
    if let Some(blocker) = task.blockers.iter().find(|blocker| is_for_message(blocker))
        && has_unread_message(tx, task, &blocker.topic)?
    {
        remove_blockers(tx, task, is_for_message)?;
    }
    Ok(())
}

/// Runs when a pause for a message on `topic` ends. Adds a timeout marker unless one has arrived.
pub fn record_wait_timeout(tx: &mut Transaction, task: &mut Task, topic: &str) -> TxResult<()> {
    if !has_unread_message(tx, task, topic)? {
        let marker = InboxMessage {
            topic: topic.into(),
            is_timeout: true,
            ..InboxMessage::default()
        };
        insert_message(tx, task, marker);
    }
    Ok(())
}
