//! Quarantines a task that the server cannot process, so that it blocks no other.

use super::{
    add_blocker, create_blocker, finish::finish_without_cascade, insert::compute_concurrency_digest,
};
use crate::{
    handlers::{
        delivery::list_open_deliveries_in_tree, queue::dequeue_task,
        usage::release_attempt_reservations,
    },
    kv::Record,
    model::{
        ApiError, Id, Key, Task,
        damage::DamageRecord,
        event,
        limits::MAX_TREE_LIVE_TASKS,
        output::OutputLog,
        task::{State, dependency::DependencyState},
    },
    proto::{Blocker, EventType, PauseReason, TaskStatus},
    tx::{Transaction, TxResult},
};

/// Exceeds the number of events that a state holds inline, so that a revision never repeats.
const REBUILT_REVISION_GAP: i64 = 1000;

/// Records `cause`, and pauses the task if it is live. Until a Resume or a Cancel, it is then not
/// dispatched or reconciled, and has no timer.
pub fn quarantine_task(tx: &mut Transaction, task_id: Id, cause: &ApiError) -> TxResult<()> {
    let record = DamageRecord {
        table: State::TABLE.into(),
        row_id: task_id,
        message: cause.message.clone(),
        ..DamageRecord::default()
    };
    let (_, task) = tx.join(|tx| tx.record_damage(record), |tx| tx.salvage_task(task_id))?;
    let Some(mut task) = task.filter(|task| task.is_live() && !task.is_quarantined()) else {
        return Ok(());
    };
    let blocker = create_blocker(PauseReason::Quarantined, &cause.message);
    tx.run_as_system(|tx| {
        let result = tx.run_isolated(|tx| stop_task(tx, task.clone(), blocker.clone()))?;
        if result.is_err() {
            // This touches no other row, so whatever made `stop_task` fail cannot affect it.
            dequeue_task(tx, &mut task);
            task.status = TaskStatus::Paused;
            task.blockers.push(blocker);
            tx.record_event(&mut task, EventType::Paused, &cause.message);
        }
        Ok(())
    })
}

fn stop_task(tx: &mut Transaction, mut task: Task, blocker: Blocker) -> TxResult<()> {
    if task.is_cancelled() {
        task.unconfirmed = task.is_leased();
        return finish_without_cascade(tx, &mut task, TaskStatus::Cancelled);
    }
    release_attempt_reservations(tx, &mut task)?;
    add_blocker(tx, &mut task, blocker)
}

/// Like [`Transaction::salvage_task`], but replaces an unreadable state, so that the task can be
/// cancelled or pruned. The new state assumes that the task is running and has every kind of
/// dependent row. Saving it overwrites the unreadable row.
pub fn rebuild_task(tx: &mut Transaction, id: Id) -> TxResult<Option<Task>> {
    if let Some(task) = tx.salvage_task(id)? {
        return Ok(Some(task));
    }
    let Some(spec) = tx.salvage_spec(id)? else {
        return Ok(None);
    };
    let (chunks, deliveries) = tx.join(
        |tx| {
            let range = Key::new().id(id).prefix_range();
            tx.scan(&event::BY_TASK, range, usize::MAX)
        },
        |tx| list_open_deliveries_in_tree(tx, spec.root_id()),
    )?;
    let own_deliveries = deliveries.iter().filter(|delivery| delivery.task_id == id);
    // Only a root has a prune timer, so a task that has outlived its root becomes one.
    let has_root = tx.salvage_spec(spec.root_id())?.is_some();
    let state = State {
        id,
        status: TaskStatus::Running,
        last_event_status: TaskStatus::Running,
        revision: chunks.last().map_or(0, |chunk| chunk.last_revision) + REBUILT_REVISION_GAP,
        ancestor_ids: Vec::from_iter(spec.ancestor_ids.iter().copied().filter(|_| has_root)),
        concurrency_digest: compute_concurrency_digest(&spec),
        notify_policy: spec.requested.notify_policy(),
        large_payload_ids: Vec::from_iter(spec.input.row_id),
        open_delivery_ids: own_deliveries.map(|delivery| delivery.id).collect(),
        live_descendant_bound: MAX_TREE_LIVE_TASKS as u32,
        dependency_state: Some(Box::new(DependencyState {
            dependent_bound: u32::MAX,
            has_tree_dependents: true,
            ..DependencyState::default()
        })),
        journal: Some(Box::default()),
        has_history_chunks: true,
        has_output: tx.has_row::<OutputLog>(id)?,
        has_deliveries: true,
        has_children: true,
        has_usage: true,
        has_reservations: true,
        ..State::default()
    };
    Ok(Some(Task::new(spec, state)))
}
