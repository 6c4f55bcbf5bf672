//! The periodic work of quotas: backfills, lifted stops, notices, and the deletion of expired rows.

use std::sync::Arc;

use crate::{
    handlers::{
        task::{TaskDraft, finish_task, insert_task, remove_blockers},
        usage::{backfill_rollups, build_quota_change_topic, roll_up_ledger},
    },
    kv::Index,
    model::{
        Id, Key,
        access::SYSTEM_ACTOR,
        quota::{
            BY_PENDING, NOTICES_BY_DUE_TIME, QuotaNotice, QuotaRollup, QuotaStop,
            ROLLUPS_BY_DUE_TIME, STOPS_BY_DUE_TIME, STOPS_BY_QUOTA, StoredQuota,
        },
    },
    proto::{Outcome, PauseReason, Runtime, TaskKind, TaskSpec, TaskStatus},
    tx::{Stored, Transaction, TxResult, payload},
};

const SWEEP_BATCH_SIZE: usize = 256;
/// Each may read thousands of rows.
const PENDING_BATCH_SIZE: usize = 2;

/// Handles one batch of each kind of work. Returns `true` if more is due.
pub fn sweep_quotas(tx: &mut Transaction) -> TxResult<bool> {
    let jobs: [fn(&mut Transaction) -> TxResult<bool>; _] = [
        sweep_ledger,
        sweep_pending_quotas,
        sweep_rollups,
        sweep_stops,
        sweep_notices,
    ];
    let results = tx.map_isolated(jobs, |tx, job| job(tx))?;
    Ok(results.contains(&Ok(true)))
}

/// Resumes one batch of the tasks that the quota stopped before it changed. Returns `true` if none
/// remains.
pub fn lift_stale_stops(tx: &mut Transaction, quota_id: Id) -> TxResult<bool> {
    let quota = tx.get_required::<StoredQuota>(quota_id)?;
    if !quota.has_stale_stops {
        return Ok(true);
    }
    let prefix = Key::new().id(quota_id);
    let range = prefix.clone()..prefix.number(quota.revision);
    let (stops, mut task_ids) =
        tx.scan_with_corrupt_ids(&STOPS_BY_QUOTA, range, SWEEP_BATCH_SIZE)?;
    task_ids.extend(stops.iter().map(|stop| stop.task_id));
    tx.try_map(task_ids, |tx, task_id| {
        tx.delete::<QuotaStop>(task_id);
        tx.run_or_quarantine(task_id, |tx| resume_stopped_task(tx, task_id))
    })?;
    if stops.len() == SWEEP_BATCH_SIZE {
        return Ok(false);
    }
    if quota.is_deleted {
        tx.delete::<StoredQuota>(quota_id);
    } else {
        tx.update(StoredQuota {
            has_stale_stops: false,
            ..StoredQuota::clone(&quota)
        });
    }
    Ok(true)
}

fn resume_stopped_task(tx: &mut Transaction, task_id: Id) -> TxResult<()> {
    let Some(mut task) = tx.find_task(task_id)? else {
        return Ok(());
    };
    // A turn that has ended passed its blocker to its goal.
    if task.kind() == TaskKind::GoalTurn && !task.is_live() {
        task = tx.get_task(task.spec.root_id())?;
    }
    remove_blockers(tx, &mut task, |blocker| {
        blocker.reason() == PauseReason::QuotaExhausted
    })?;
    tx.reconcile_pending()
}

fn sweep_ledger(tx: &mut Transaction) -> TxResult<bool> {
    let has_more = !roll_up_ledger(tx)?;
    if has_more {
        tx.notify_topic(build_quota_change_topic());
    }
    Ok(has_more)
}

fn sweep_pending_quotas(tx: &mut Transaction) -> TxResult<bool> {
    let quotas = tx.scan(&BY_PENDING, Key::full_range(), PENDING_BATCH_SIZE)?;
    tx.try_map(&quotas, |tx, quota| {
        if !quota.is_deleted {
            backfill_rollups(tx, quota.id)?;
        }
        lift_stale_stops(tx, quota.id)
    })?;
    Ok(!quotas.is_empty())
}

fn sweep_rollups(tx: &mut Transaction) -> TxResult<bool> {
    let rollups = scan_due_rows(tx, &ROLLUPS_BY_DUE_TIME)?;
    for rollup in &rollups {
        tx.delete::<QuotaRollup>(rollup.id);
        tx.notify_topic(rollup.topic[..].into());
    }
    Ok(rollups.len() == SWEEP_BATCH_SIZE)
}

/// The blockers of these stops expire with their own timers.
fn sweep_stops(tx: &mut Transaction) -> TxResult<bool> {
    let stops = scan_due_rows(tx, &STOPS_BY_DUE_TIME)?;
    for stop in &stops {
        tx.delete::<QuotaStop>(stop.task_id);
    }
    Ok(stops.len() == SWEEP_BATCH_SIZE)
}

fn sweep_notices(tx: &mut Transaction) -> TxResult<bool> {
    let notices = scan_due_rows(tx, &NOTICES_BY_DUE_TIME)?;
    tx.try_map(&notices, |tx, notice| {
        if notice.is_sent {
            tx.delete::<QuotaNotice>(notice.id);
            return Ok(());
        }
        send_notice(tx, notice)
    })?;
    Ok(notices.len() == SWEEP_BATCH_SIZE)
}

/// A delivery belongs to a task, so a notice is a task that has the message as its result.
fn send_notice(tx: &mut Transaction, notice: &QuotaNotice) -> TxResult<()> {
    let requested = TaskSpec {
        label: notice.label.clone(),
        owner_key: tx.policy().sop.notify_owner.clone(),
        runtime: Runtime::Cron.into(),
        ..TaskSpec::default()
    };
    let mut draft = TaskDraft::new(TaskKind::Work, requested, None);
    draft.requester.credential = SYSTEM_ACTOR.into();
    let (spec, input) = draft.complete(tx)?;
    let mut task = insert_task(tx, spec, &input)?.task;
    payload::set_result(tx, &mut task, &notice.message);
    task.outcome = Outcome::Complete;
    finish_task(tx, task, TaskStatus::Succeeded)?;
    tx.update(QuotaNotice {
        is_sent: true,
        ..notice.clone()
    });
    Ok(())
}

/// Returns one batch of the rows whose keys start with a time that has passed.
fn scan_due_rows<R: Stored>(tx: &mut Transaction, index: &Index<R>) -> TxResult<Vec<Arc<R>>> {
    // The entire index is requested, so that an idle sweep finds its start cached.
    let due_range = Key::new().range_until(tx.now());
    let first_row = tx.find_first(index, Key::full_range())?;
    match first_row.and_then(|row| (index.key)(&row)) {
        Some(key) if due_range.contains(&key) => tx.scan(index, due_range, SWEEP_BATCH_SIZE),
        _ => Ok(Vec::new()),
    }
}
