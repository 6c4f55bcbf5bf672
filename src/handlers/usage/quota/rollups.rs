//! Sums the ledger into rollups, so that a quota's total costs the same for any number of rows.
//!
//! One cursor, `StoreMetadata::rolled_up_id`, follows the ledger for all quotas. A quota that lacks
//! earlier rows catches up with it by a backfill. A rollup skips the rows that it already includes,
//! so a backfill may start again at any time.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use super::{
    enforce::build_quota_change_topic, lookup::list_matching_quotas, notices::add_due_notice,
};
use crate::{
    handlers::usage::list::MAX_SCAN_ROWS,
    model::{
        Id, Key, WallTime,
        access::matches_pattern,
        quota::{
            QuotaRollup, QuotaScope, ROLLUPS_BY_SERIES, StoredQuota,
            period::{find_interval, get_expire_time},
            series_prefix,
        },
        usage::{BY_AGENT, BY_OWNER, BY_TIME, UsageRow, UsageTotal},
    },
    tx::{Transaction, TxResult},
};

/// Adds one batch of new ledger rows to the rollups. Returns `true` if no row remains.
pub fn roll_up_ledger(tx: &mut Transaction) -> TxResult<bool> {
    if !tx.metadata().has_quotas() {
        return Ok(true);
    }
    let range = Key::new().id(get_next_row_id(tx)).range_to_end();
    // A corrupt row is unknown spend, which blocks no quota.
    let rows = tx.scan(&BY_TIME, range, MAX_SCAN_ROWS)?;
    let Some(last_row) = rows.last() else {
        return Ok(true);
    };
    tx.metadata_mut().rolled_up_id = Some(last_row.id);
    let quota_lists = tx.try_map(&rows, |tx, row| {
        list_matching_quotas(tx, &row.owner_key, &row.agent_id)
    })?;
    let mut rows_by_quota = BTreeMap::<Id, Vec<&UsageRow>>::new();
    for (row, quotas) in rows.iter().zip(quota_lists) {
        for quota in quotas {
            if quota.covers_model(&row.usage.model) && quota.has_complete_rollups(tx.metadata()) {
                rows_by_quota.entry(quota.id).or_default().push(row);
            }
        }
    }
    tx.try_map(rows_by_quota, |tx, (quota_id, rows)| {
        let quota = tx.get_required(quota_id)?;
        add_rows(tx, &quota, &rows)
    })?;
    Ok(rows.len() < MAX_SCAN_ROWS)
}

/// Adds one batch of the rows that the quota's rollups lack. Returns `true` if they lack none.
pub fn backfill_rollups(tx: &mut Transaction, quota_id: Id) -> TxResult<bool> {
    let stored = tx.get_required::<StoredQuota>(quota_id)?;
    if stored.has_complete_rollups(tx.metadata()) {
        return Ok(true);
    }
    let mut quota = StoredQuota::clone(&stored);
    if quota.has_missed_backward_step(tx.metadata()) {
        quota.restart_backfill(tx.metadata(), tx.now());
    }
    let scope = &stored.definition;
    let (index, prefix) = if !scope.owner_key.ends_with('*') {
        (&BY_OWNER, Key::new().text(&scope.owner_key))
    } else if !scope.agent_id.is_empty() {
        (&BY_AGENT, Key::new().text(&scope.agent_id))
    } else {
        (&BY_TIME, Key::new())
    };
    let start = prefix.clone().id(quota.backfill_id.unwrap_or_default());
    let rows = tx.scan(index, start..prefix.id(get_next_row_id(tx)), MAX_SCAN_ROWS)?;
    quota.backfill_id = rows.get(MAX_SCAN_ROWS - 1).map(|row| row.id.next());
    if quota.backfill_id.is_none() {
        tx.notify_topic(build_quota_change_topic());
    }
    let quota = Arc::new(quota);
    tx.update::<StoredQuota>(quota.clone());
    let mut covered_rows: Vec<_> = rows.iter().map(Arc::as_ref).collect();
    covered_rows.retain(|row| {
        matches_pattern(&scope.owner_key, &row.owner_key)
            && quota.covers_call(&row.agent_id, &row.usage.model)
    });
    add_rows(tx, &quota, &covered_rows)?;
    let quota = tx.get_required::<StoredQuota>(quota_id)?;
    Ok(quota.backfill_id.is_none())
}

/// Sums the rollups that count now. Returns `None` until the quota's backfill is complete.
pub fn sum_rollups(tx: &mut Transaction, scope: &QuotaScope) -> TxResult<Option<UsageTotal>> {
    let is_complete = backfill_rollups(tx, scope.quota.id)?;
    let Some(rollups) = list_rollups(tx, scope)?.filter(|_| is_complete) else {
        return Ok(None);
    };
    let mut total = UsageTotal::default();
    for rollup in rollups {
        if (rollup.start_time..rollup.expire_time).contains(&tx.now()) {
            total.add_total(&rollup.total);
        }
    }
    Ok(Some(total))
}

fn get_next_row_id(tx: &Transaction) -> Id {
    tx.metadata().rolled_up_id.map_or(Id::MIN, Id::next)
}

/// `rows` are in id order, and `quota` covers them.
fn add_rows(tx: &mut Transaction, quota: &Arc<StoredQuota>, rows: &[&UsageRow]) -> TxResult<()> {
    let mut groups = BTreeMap::<_, Vec<&UsageRow>>::new();
    let mut interval = Range::<WallTime>::default();
    for &row in rows {
        if !interval.contains(&row.report_time) {
            interval = find_interval(&quota.definition, row.report_time);
        }
        let expire_time = get_expire_time(&quota.definition, &interval);
        if expire_time <= tx.now() {
            continue;
        }
        let owner_key = quota.definition.per_owner.then_some(&*row.owner_key);
        for owner_key in owner_key.into_iter().chain([""]) {
            let group = groups.entry((owner_key, interval.start, expire_time));
            group.or_default().push(row);
        }
    }
    let mut has_lost_rollup = false;
    tx.try_map(
        groups,
        |tx, ((owner_key, start_time, expire_time), rows)| {
            let scope = QuotaScope::new(quota.clone(), owner_key);
            // A rollup that started after a lost one would hide the loss from the backfill.
            if !has_lost_rollup {
                has_lost_rollup = !replace_rollup(tx, &scope, start_time..expire_time, &rows)?;
            }
            Ok(())
        },
    )?;
    Ok(())
}

/// Replaces the rollup that counts during `lifetime` with one that includes `rows`. Returns `false`,
/// and adds nothing, if the backfill had to start again.
fn replace_rollup(
    tx: &mut Transaction,
    scope: &QuotaScope,
    lifetime: Range<WallTime>,
    rows: &[&UsageRow],
) -> TxResult<bool> {
    let Some(rollups) = list_rollups(tx, scope)? else {
        return Ok(false);
    };
    let previous = rollups
        .iter()
        .find(|rollup| rollup.start_time == lifetime.start);
    let mut total = previous.map_or_default(|rollup| rollup.total);
    for row in rows {
        if Some(row.id) > total.last_row_id {
            total.add_row(row);
        }
    }
    if let Some(previous) = previous {
        tx.delete::<QuotaRollup>(previous.id);
    }
    let id = tx.allocate_id();
    tx.insert(QuotaRollup {
        id,
        series_key: scope.quota.series_key.clone(),
        owner_key: scope.owner_key.clone(),
        start_time: lifetime.start,
        expire_time: lifetime.end,
        total,
        topic: scope.build_topic().to_vec(),
    });
    add_due_notice(tx, scope, &lifetime, &total)?;
    Ok(true)
}

/// If a rollup is corrupt, deletes it, restarts the backfill, and returns `None`.
fn list_rollups(
    tx: &mut Transaction,
    scope: &QuotaScope,
) -> TxResult<Option<Vec<Arc<QuotaRollup>>>> {
    let range = series_prefix(&scope.quota.series_key, &scope.owner_key).prefix_range();
    let (rollups, corrupt_ids) = tx.scan_with_corrupt_ids(&ROLLUPS_BY_SERIES, range, usize::MAX)?;
    if corrupt_ids.is_empty() {
        return Ok(Some(rollups));
    }
    for id in corrupt_ids {
        tx.delete::<QuotaRollup>(id);
    }
    let mut quota = StoredQuota::clone(&*tx.get_required::<StoredQuota>(scope.quota.id)?);
    quota.restart_backfill(tx.metadata(), tx.now());
    tx.update(quota);
    Ok(None)
}
