//! UsageList: pages and totals of the ledger.

use std::{collections::BTreeSet, sync::Arc};

use super::correction::MAX_CORRECTION_DELAY;
use crate::{
    kv::{Direction, Index},
    model::{
        Action, Caller, Id, Key, WallTime,
        access::matches_pattern,
        filter::intersect_patterns,
        format_optional_id,
        usage::{BY_AGENT, BY_OWNER, BY_ROOT, BY_TASK, BY_TIME, UsageRow},
        validate,
    },
    proto::{UsageListRequest, UsageListResponse, UsageRecord},
    tx::{Transaction, TxResult},
};

/// The most rows that one call scans.
pub const MAX_SCAN_ROWS: usize = 4096;

struct ScanResult {
    matching_rows: Vec<Arc<UsageRow>>,
    /// The id at which to continue, if the scan reached its limit.
    next_id: Option<Id>,
}

/// Returns one page, oldest first, without the totals.
pub fn list_usage(
    tx: &mut Transaction,
    caller: &Caller,
    request: &UsageListRequest,
) -> TxResult<UsageListResponse> {
    let page_size = validate::parse_page_size(request.page_size)?;
    let start_id = validate::parse_page_token(&request.page_token)?;
    let mut scan = scan_usage(tx, caller, request, start_id, page_size + 1)?;
    if scan.matching_rows.len() <= page_size && scan.next_id.is_some() {
        scan = scan_usage(tx, caller, request, start_id, MAX_SCAN_ROWS)?;
    }
    let next_id = scan
        .matching_rows
        .get(page_size)
        .map(|row| row.id)
        .or(scan.next_id);
    Ok(UsageListResponse {
        records: scan
            .matching_rows
            .iter()
            .take(page_size)
            .map(|row| to_record(row))
            .collect(),
        next_page_token: format_optional_id(next_id),
        ..UsageListResponse::default()
    })
}

/// Returns the matching rows of one scan, and the `start_id` for the next call if rows remain.
pub fn read_usage_rows(
    tx: &mut Transaction,
    caller: &Caller,
    request: &UsageListRequest,
    start_id: Option<Id>,
) -> TxResult<(Vec<Arc<UsageRow>>, Option<Id>)> {
    let scan = scan_usage(tx, caller, request, start_id, MAX_SCAN_ROWS)?;
    Ok((scan.matching_rows, scan.next_id))
}

fn scan_usage(
    tx: &mut Transaction,
    caller: &Caller,
    request: &UsageListRequest,
    start_id: Option<Id>,
    limit: usize,
) -> TxResult<ScanResult> {
    caller.require(Action::ReadReports)?;
    let UsageListRequest {
        owner_key,
        agent_id,
        ..
    } = request;
    validate::check_name("owner_key", owner_key)?;
    validate::check_name("agent_id", agent_id)?;
    let since = validate::parse_timestamp("since", request.since)?;
    let until = validate::parse_timestamp("until", request.until)?;
    let task_id = validate::parse_id_filter(&request.task_id);
    let root_id = validate::parse_id_filter(&request.root_id);
    let first_id = start_id
        .max(since.map(WallTime::to_first_id))
        .unwrap_or(Id::MIN);
    let allowed_owners = caller.owner_patterns();
    let mut scan_index = |index, prefix| scan_prefix(tx, index, prefix, first_id, limit);
    let mut scan = match (task_id, root_id) {
        (Some(task_id), _) => scan_index(&BY_TASK, Key::new().id(task_id)),
        (None, Some(root_id)) => scan_index(&BY_ROOT, Key::new().id(root_id)),
        _ if !owner_key.is_empty() => {
            let patterns = intersect_patterns(owner_key, allowed_owners);
            scan_owners(tx, &patterns, first_id, limit)
        }
        _ if !allowed_owners.is_empty() => scan_owners(tx, allowed_owners, first_id, limit),
        _ if !agent_id.is_empty() => scan_index(&BY_AGENT, Key::new().text(agent_id)),
        _ => scan_index(&BY_TIME, Key::new()),
    }?;
    scan.matching_rows.retain(|row| {
        root_id.is_none_or(|root_id| root_id == row.root_id)
            && (owner_key.is_empty() || matches_pattern(owner_key, &row.owner_key))
            && (agent_id.is_empty() || *agent_id == row.agent_id)
            && since.is_none_or(|since| row.report_time >= since)
            && until.is_none_or(|until| row.report_time < until)
            && caller.has_owner(&row.owner_key)
            && caller.has_queue(&row.queue)
    });
    if let Some(until) = until {
        let last_id = Some((until + MAX_CORRECTION_DELAY).to_first_id())
            .max(tx.metadata().get_max_early_id());
        scan.next_id.take_if(|next_id| Some(*next_id) > last_id);
    }
    Ok(scan)
}

/// Scans keys in which an id directly follows `prefix`.
fn scan_prefix(
    tx: &mut Transaction,
    index: &Index<UsageRow>,
    prefix: Key,
    first_id: Id,
    limit: usize,
) -> TxResult<ScanResult> {
    let range = prefix.clone().id(first_id)..prefix.prefix_range().end;
    let rows = tx.scan_strict(index, range, limit)?;
    Ok(ScanResult {
        next_id: rows.get(limit - 1).map(|last_row| last_row.id.next()),
        matching_rows: rows,
    })
}

fn scan_owners(
    tx: &mut Transaction,
    patterns: &[String],
    first_id: Id,
    limit: usize,
) -> TxResult<ScanResult> {
    if let [owner] = patterns
        && !owner.ends_with('*')
    {
        return scan_prefix(tx, &BY_OWNER, Key::new().text(owner), first_id, limit);
    }
    let id_lists = tx.try_map(patterns, |tx, pattern| {
        let range = Key::new().pattern(pattern).prefix_range();
        tx.scan_ids(&BY_OWNER, range, first_id, Direction::Ascending, limit)
    })?;
    let ids: BTreeSet<_> = id_lists.into_iter().flatten().collect();
    let rows = tx.try_map(ids.iter().take(limit), |tx, &id| tx.get_required(id))?;
    Ok(ScanResult {
        matching_rows: rows,
        next_id: ids.into_iter().nth(limit - 1).map(Id::next),
    })
}

fn to_record(row: &UsageRow) -> UsageRecord {
    UsageRecord {
        usage: Some(row.usage.clone()),
        task_id: row.task_id.to_string(),
        root_id: row.root_id.to_string(),
        agent_id: row.agent_id.clone(),
        attempt: row.attempt,
        time: Some(row.report_time.to_timestamp()),
    }
}
