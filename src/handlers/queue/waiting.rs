//! A queued task waits for its dependencies, its ready time, paused ancestors, exhausted limits, a
//! concurrency slot and a worker, in that order.

use super::apply_queue_settings;
use crate::{
    model::{
        Key, Task,
        task::indexes::{self, BY_CONCURRENCY_KEY, SlotState},
    },
    proto::{EventType, TaskStatus, WaitingFor},
    tx::{Transaction, TxResult, tree},
};

/// The topic of the claims that wait for a task on `queue`. A notification appends the task's owner,
/// and a claim with an owner limit appends its pattern.
pub fn build_task_ready_topic(queue: &str, host: &str) -> Key {
    Key::new().byte(b'w').text(queue).text(host)
}

/// Sets the status of `task` to queued. The caller records the event.
pub fn enqueue_task(tx: &mut Transaction, task: &mut Task) -> TxResult<()> {
    let is_paused_controller =
        |ancestor: &Task| ancestor.is_controller() && ancestor.status == TaskStatus::Paused;
    let is_early = task
        .ready_time
        .is_some_and(|ready_time| !tx.is_due(ready_time));
    let ancestors = if is_early {
        Vec::new()
    } else {
        tree::list_ancestors(tx, &task.spec)?
    };
    let waiting_for = if !task.dependencies().pending_ids.is_empty() {
        WaitingFor::Dependencies
    } else if is_early {
        WaitingFor::Time
    } else if ancestors.iter().any(is_paused_controller) {
        WaitingFor::PausedAncestor
    } else if ancestors
        .iter()
        .chain([&*task])
        .any(|task| task.budget_blocker.is_some())
    {
        WaitingFor::Budget
    } else if task.concurrency_digest.is_empty() {
        WaitingFor::Worker
    } else {
        WaitingFor::Concurrency
    };
    task.status = TaskStatus::Queued;
    apply_queue_settings(tx, task);
    set_wait_reason(tx, task, waiting_for);
    tx.enqueue_slot_reconcile(&task.concurrency_digest);
    Ok(())
}

/// Removes a task that ends or pauses from its queue, and releases its concurrency slot.
pub fn dequeue_task(tx: &mut Transaction, task: &mut Task) {
    task.waiting_for = WaitingFor::Unspecified;
    tx.enqueue_slot_reconcile(&task.concurrency_digest);
}

/// Recomputes `waiting_for` of a queued task, and records an event if it changed.
pub fn refresh_wait_reason(tx: &mut Transaction, mut task: Task) -> TxResult<()> {
    let previous = task.waiting_for;
    enqueue_task(tx, &mut task)?;
    if task.waiting_for != previous {
        let event_type = if task.waiting_for == WaitingFor::Worker {
            EventType::Ready
        } else {
            EventType::Updated
        };
        tx.record_event(&mut task, event_type, "");
    }
    Ok(())
}

/// Refreshes the queued descendants of a `controller` that has paused or resumed.
pub fn refresh_descendants(tx: &mut Transaction, controller: &Task) -> TxResult<()> {
    let queued = tree::list_descendants(tx, controller, &[TaskStatus::Queued])?;
    tx.try_map(
        queued.into_iter().filter(|task| !task.is_controller()),
        refresh_wait_reason,
    )?;
    Ok(())
}

/// Admits one waiting task for each free slot of a concurrency key, in dispatch order.
pub fn fill_concurrency_slots(tx: &mut Transaction, concurrency_digest: &[u8]) -> TxResult<()> {
    let to_prefix = |slot_state| indexes::slot_prefix(concurrency_digest, slot_state);
    while let Some(next) = tx
        .scan_tasks(
            &BY_CONCURRENCY_KEY,
            to_prefix(SlotState::Waiting).prefix_range(),
            1,
        )?
        .pop()
    {
        let slot_count = next
            .spec
            .requested
            .concurrency
            .as_ref()
            .map_or(1, |concurrency| concurrency.limit as usize);
        let holder_range = to_prefix(SlotState::Running)..to_prefix(SlotState::Waiting);
        let holders = tx.scan(&BY_CONCURRENCY_KEY, holder_range, slot_count)?;
        let (mut task, waiting_for, event_type, summary) = match holders
            .get(slot_count.saturating_sub(1))
        {
            None if next.is_controller() => {
                tx.run_or_quarantine(next.id, |tx| {
                    start_controller(tx, next);
                    Ok(())
                })?;
                continue;
            }
            None => (next, WaitingFor::Worker, EventType::Ready, ""),
            // The last admitted task is still unclaimed, so `next` preempts it.
            Some(last)
                if last.is_ready()
                    && last.dispatch_order() > next.dispatch_order()
                    && let Some(last) = tx.salvage_task(last.id)? =>
            {
                let summary = "yielded its concurrency slot to an older or higher-priority task";
                (last, WaitingFor::Concurrency, EventType::Updated, summary)
            }
            Some(_) => break,
        };
        tx.run_or_quarantine(task.id, |tx| {
            set_wait_reason(tx, &mut task, waiting_for);
            tx.record_event(&mut task, event_type, summary);
            Ok(())
        })?;
    }
    Ok(())
}

/// A controller needs no worker, so it starts when it gets its slot.
fn start_controller(tx: &mut Transaction, mut task: Task) {
    task.status = TaskStatus::Running;
    task.waiting_for = WaitingFor::Unspecified;
    task.start_time = Some(tx.now());
    tx.record_event(&mut task, EventType::Started, "");
    tx.enqueue_reconcile(task.id);
}

fn set_wait_reason(tx: &mut Transaction, task: &mut Task, waiting_for: WaitingFor) {
    task.waiting_for = waiting_for;
    if waiting_for == WaitingFor::Worker {
        tx.notify_topic(
            build_task_ready_topic(&task.queue, &task.sticky_host).text(task.spec.owner()),
        );
    }
}
