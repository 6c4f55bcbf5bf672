//! Stored reservations, each of which sets aside usage for a call in progress.

use std::{sync::Arc, time::Duration};

use super::{
    budget::list_limited_tasks,
    ledger::{Reporter, append_usage},
};
use crate::{
    model::{
        ErrorReason, Id, Key, Task,
        lease_token::LeaseToken,
        usage::{BY_CALL, BY_EXPIRE_TIME, Reservation, compute_reservation_key},
    },
    proto::{Amount, Usage, UsageAccuracy, UsageSource},
    tx::{Transaction, TxResult},
};

/// In one tree.
const MAX_RESERVATIONS: usize = 10_000;
const SWEEP_BATCH_SIZE: usize = 256;
/// How long a retry of a report that a proxy superseded is still recognized.
const SUPERSEDED_RETENTION: Duration = Duration::from_mins(5);

/// The topic of the reservations that wait for the limits of `task_id`.
pub fn build_budget_topic(task_id: Id) -> Key {
    Key::new().byte(b'b').id(task_id)
}

/// Fails if a row is corrupt, since the sum of the others would be too small.
pub fn list_reservations(tx: &mut Transaction, root_id: Id) -> TxResult<Vec<Arc<Reservation>>> {
    if !may_have_reservations(tx, root_id)? {
        return Ok(Vec::new());
    }
    tx.scan_strict(
        &BY_CALL,
        Key::new().id(root_id).prefix_range(),
        MAX_RESERVATIONS,
    )
}

pub fn find_reservation(
    tx: &mut Transaction,
    root_id: Id,
    call_key: &Key,
) -> TxResult<Option<Arc<Reservation>>> {
    let reservations = scan_call_keys(tx, root_id, call_key)?;
    Ok(reservations
        .into_iter()
        .find(|reservation| reservation.call_key == **call_key))
}

/// Deletes corrupt rows, so that they are released like the others.
fn scan_call_keys(
    tx: &mut Transaction,
    root_id: Id,
    call_key_prefix: &Key,
) -> TxResult<Vec<Arc<Reservation>>> {
    if !may_have_reservations(tx, root_id)? {
        return Ok(Vec::new());
    }
    // Budgets read the entire tree's range, so one load serves both.
    let tree_prefix = Key::new().id(root_id);
    tx.prefetch_scan(
        &BY_CALL,
        tree_prefix.clone().prefix_range(),
        MAX_RESERVATIONS,
    );
    let range = tree_prefix.bytes(call_key_prefix).prefix_range();
    tx.scan_deleting_corrupt(&BY_CALL, range, MAX_RESERVATIONS)
}

fn may_have_reservations(tx: &mut Transaction, root_id: Id) -> TxResult<bool> {
    // Format 1 did not set `has_reservations`, and only goals had any.
    let root = tx.salvage_task(root_id)?;
    Ok(root.is_none_or(|root| root.has_reservations || root.spec.goal_id().is_some()))
}

/// Allocates the id of `reservation`. It may save the root task.
pub fn insert_reservation(tx: &mut Transaction, reservation: Reservation) -> TxResult<()> {
    let mut root = tx.get_task(reservation.root_id)?;
    if list_reservations(tx, root.id)?.len() >= MAX_RESERVATIONS {
        return ErrorReason::BudgetReserved.reject(format!(
            "{root} has {MAX_RESERVATIONS} open reservations; report some"
        ));
    }
    if !root.has_reservations {
        root.has_reservations = true;
        tx.save_task(&mut root);
    }
    let id = tx.allocate_id();
    tx.insert(Reservation { id, ..reservation });
    Ok(())
}

pub fn delete_reservation(tx: &mut Transaction, reservation: &Reservation) {
    tx.delete::<Reservation>(reservation.id);
    notify_released(tx, reservation);
}

fn notify_released(tx: &mut Transaction, reservation: &Reservation) {
    tx.notify_topic(build_budget_topic(reservation.root_id));
    for &task_id in &reservation.task_path {
        tx.notify_topic(build_budget_topic(task_id));
    }
    for topic in &reservation.quota_topics {
        tx.notify_topic(topic[..].into());
    }
}

/// Records that a proxy meters the attempt of `task`.
pub fn mark_attempt_proxied(tx: &mut Transaction, task: &mut Task) {
    if task.proxied_attempt != Some(task.attempt) {
        task.proxied_attempt = Some(task.attempt);
        task.latest_attempt.has_reported_usage = true;
        tx.save_task(task);
    }
}

/// The direct reservations that a proxy's request replaces, as they were before it.
#[derive(Default)]
pub struct Supersession(Vec<Arc<Reservation>>);

impl Supersession {
    /// Supersedes the reservations of `task` that may be for a proxy's call to `model`, so that the
    /// call does not wait for its own reservation.
    pub fn begin(tx: &mut Transaction, task: &Task, model: &str) -> TxResult<Self> {
        let mut reservations = list_direct_reservations(tx, task)?;
        reservations.retain(|reservation| {
            !reservation.is_superseded && ["", model].contains(&&*reservation.estimate.model)
        });
        for reservation in &reservations {
            tx.update(Reservation {
                is_superseded: true,
                proxied_model: model.into(),
                amount: Amount::default(),
                ..Reservation::clone(reservation)
            });
        }
        Ok(Self(reservations))
    }

    /// For a request that was granted.
    pub fn commit(self, tx: &mut Transaction) {
        for reservation in &self.0 {
            notify_released(tx, reservation);
        }
    }

    /// For a request that was rejected, whose call the proxy will not report.
    pub fn revert(self, tx: &mut Transaction) {
        for reservation in self.0 {
            tx.update(Reservation::clone(&reservation));
        }
    }
}

/// Releases and returns the reservation that `usage` reports.
pub fn release_call_reservation(
    tx: &mut Transaction,
    lease: &LeaseToken,
    usage: &Usage,
) -> TxResult<Option<Arc<Reservation>>> {
    let call_key = compute_reservation_key(lease, usage);
    let Some(reservation) = find_reservation(tx, lease.root_id, &call_key)? else {
        return Ok(None);
    };
    release_reservation(tx, &reservation);
    Ok(Some(reservation))
}

/// Call this before ending a running attempt. A proxy's reservations remain, since their calls may
/// still be in flight. The caller saves `task`.
pub fn release_attempt_reservations(tx: &mut Transaction, task: &mut Task) -> TxResult<()> {
    if !task.is_leased() {
        return Ok(());
    }
    for reservation in list_direct_reservations(tx, task)? {
        release_reservation(tx, &reservation);
    }
    if !task.latest_attempt.has_reported_usage {
        record_missing_report(tx, task)?;
    }
    Ok(())
}

/// Keeps a superseded reservation for a while, so that a late report of its call is not counted.
fn release_reservation(tx: &mut Transaction, reservation: &Reservation) {
    if reservation.is_superseded {
        let expire_time = Some(tx.service_time() + SUPERSEDED_RETENTION);
        tx.update(Reservation {
            expire_time,
            ..reservation.clone()
        });
    } else {
        delete_reservation(tx, reservation);
    }
}

/// Records unknown usage if a budget covers `task`. Each token or cost limit then stops its subtree.
fn record_missing_report(tx: &mut Transaction, task: &mut Task) -> TxResult<()> {
    // A damaged ancestor must not prevent the attempt from ending.
    let limited_tasks = tx.run_isolated(|tx| list_limited_tasks(tx, task))?;
    if limited_tasks.unwrap_or_default().is_empty() {
        return Ok(());
    }
    let lease = LeaseToken::from_task(task);
    let usage = Usage {
        accuracy: UsageAccuracy::Unknown.into(),
        ..Usage::default()
    };
    append_usage(tx, task, &lease, Reporter::Worker, &[usage]).map(drop)
}

/// Returns the reservations of `task` that are not a proxy's.
fn list_direct_reservations(tx: &mut Transaction, task: &Task) -> TxResult<Vec<Arc<Reservation>>> {
    // This runs at the end of every attempt, so the common case reads nothing.
    if task.ancestor_ids.is_empty() && !task.has_reservations {
        return Ok(Vec::new());
    }
    let mut reservations = scan_call_keys(tx, task.spec.root_id(), &Key::new().id(task.id))?;
    reservations.retain(|reservation| reservation.estimate.source() != UsageSource::Proxy);
    Ok(reservations)
}

/// Handles one batch of expired reservations. Returns `true` if more have expired.
pub fn sweep_reservations(tx: &mut Transaction) -> TxResult<bool> {
    // The entire index is requested, so that an idle sweep finds its start cached.
    let mut expired = tx.scan(&BY_EXPIRE_TIME, Key::full_range(), SWEEP_BATCH_SIZE)?;
    expired.retain(|reservation| reservation.expire_time <= Some(tx.service_time()));
    let results = tx.map_isolated(&expired, |tx, reservation| {
        expire_reservation(tx, reservation)
    })?;
    Ok(expired.len() == SWEEP_BATCH_SIZE && results.iter().any(Result::is_ok))
}

/// Returns `true` if a reservation's expiry is running on the service clock.
pub fn has_expiring_reservations(tx: &mut Transaction) -> TxResult<bool> {
    Ok(tx.find_first(&BY_EXPIRE_TIME, Key::full_range())?.is_some())
}

/// A proxy that stopped renewing may have sent its call, so the reservation is charged in full.
fn expire_reservation(tx: &mut Transaction, reservation: &Reservation) -> TxResult<()> {
    delete_reservation(tx, reservation);
    let Some(&task_id) = reservation
        .task_path
        .last()
        .filter(|_| !reservation.is_superseded)
    else {
        return Ok(());
    };
    let Some(mut task) = tx.find_task(task_id)? else {
        return Ok(());
    };
    let mut lease = LeaseToken::from_task(&task);
    lease.attempt = reservation.attempt;
    let mut usage = reservation.estimate.clone();
    usage.set_accuracy(UsageAccuracy::Estimated);
    append_usage(tx, &mut task, &lease, Reporter::Worker, &[usage])?;
    tx.save_task(&mut task);
    tx.reconcile_pending()
}
