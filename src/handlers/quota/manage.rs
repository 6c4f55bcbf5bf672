//! SetQuota, ListQuotas and DeleteQuota.

use std::sync::Arc;

use super::sweep::lift_stale_stops;
use crate::{
    cron::Zone,
    handlers::usage::{build_quota_change_topic, compute_quota_budget},
    model::{
        Action, ApiError, ApiResult, Caller, ErrorReason, Key,
        access::matches_pattern,
        quota::{
            BY_NAME, QuotaScope, StoredQuota, compute_series_key, get_prefix_length,
            period::find_interval,
        },
        validate,
    },
    proto::{
        DeleteQuotaRequest, DeleteQuotaResponse, ListQuotasRequest, ListQuotasResponse, Quota,
        QuotaPeriod, QuotaUsage, SetQuotaRequest, SetQuotaResponse,
    },
    tx::{Transaction, TxResult},
};

pub fn set_quota(
    tx: &mut Transaction,
    caller: &Caller,
    request: &SetQuotaRequest,
) -> TxResult<SetQuotaResponse> {
    caller.require(Action::Operate)?;
    let definition = parse_quota(request.quota.clone().unwrap_or_default())?;
    let stored = find_quota(tx, &definition.name)?;
    if !tx.metadata().has_quotas() {
        // The cursor does not follow the ledger while no quota exists.
        tx.metadata_mut().rolled_up_id = tx.committed_metadata().last_id;
    }
    count_quota(tx, &definition, 1);
    let mut quota = StoredQuota {
        series_key: compute_series_key(&definition),
        definition,
        ..stored.as_deref().cloned().unwrap_or_default()
    };
    let has_same_series = stored
        .as_ref()
        .is_some_and(|stored| stored.series_key == quota.series_key);
    if !has_same_series {
        quota.restart_backfill(tx.metadata(), tx.now());
    }
    match stored {
        Some(stored) => {
            let must_lift_stops =
                !has_same_series || has_raised_limit(&stored.definition, &quota.definition);
            replace_quota(tx, &stored, quota.clone(), must_lift_stops)?;
        }
        None => {
            quota.id = tx.allocate_id();
            tx.insert(quota.clone());
        }
    }
    let quota = tx.get_required(quota.id)?;
    Ok(SetQuotaResponse {
        quota: Some(build_quota_view(tx, quota, "")?),
    })
}

pub fn delete_quota(
    tx: &mut Transaction,
    caller: &Caller,
    request: &DeleteQuotaRequest,
) -> TxResult<DeleteQuotaResponse> {
    caller.require(Action::Operate)?;
    validate::check_required_name("name", &request.name)?;
    let range = Key::new().text(&request.name).prefix_range();
    let (quotas, corrupt_ids) = tx.scan_with_corrupt_ids(&BY_NAME, range, 1)?;
    if let Some(stored) = quotas.first() {
        let tombstone = StoredQuota {
            is_deleted: true,
            backfill_id: None,
            ..StoredQuota::clone(stored)
        };
        replace_quota(tx, stored, tombstone, true)?;
    } else if let Some(&id) = corrupt_ids.first() {
        tx.delete::<StoredQuota>(id);
    } else {
        return ErrorReason::NotFound.reject(format!("no quota is named {:?}", request.name));
    }
    Ok(DeleteQuotaResponse {})
}

pub fn list_quotas(
    tx: &mut Transaction,
    caller: &Caller,
    request: &ListQuotasRequest,
) -> TxResult<ListQuotasResponse> {
    caller.require(Action::Operate)?;
    let page_size = validate::parse_page_size(request.page_size)?;
    validate::check_name("page_token", &request.page_token)?;
    validate::check_name("name", &request.name)?;
    validate::check_name("owner_key", &request.owner_key)?;
    let range = match request.name.as_str() {
        "" => Key::new().text(&request.page_token).range_to_end(),
        name => Key::new().text(name).prefix_range(),
    };
    let mut quotas = tx.scan(&BY_NAME, range, page_size + 1)?;
    let next_page_token = quotas
        .get(page_size)
        .map_or_default(|quota| quota.definition.name.clone());
    quotas.truncate(page_size);
    let owner_key = &request.owner_key;
    quotas.retain(|quota| {
        owner_key.is_empty() || matches_pattern(&quota.definition.owner_key, owner_key)
    });
    Ok(ListQuotasResponse {
        quotas: tx.try_map(quotas, |tx, quota| build_quota_view(tx, quota, owner_key))?,
        next_page_token,
    })
}

fn find_quota(tx: &mut Transaction, name: &str) -> TxResult<Option<Arc<StoredQuota>>> {
    let range = Key::new().text(name).prefix_range();
    Ok(tx.scan_deleting_corrupt(&BY_NAME, range, 1)?.pop())
}

fn replace_quota(
    tx: &mut Transaction,
    stored: &StoredQuota,
    mut replacement: StoredQuota,
    must_lift_stops: bool,
) -> TxResult<()> {
    count_quota(tx, &stored.definition, -1);
    if must_lift_stops {
        replacement.revision += 1;
        replacement.has_stale_stops = true;
    }
    tx.update(replacement);
    tx.notify_topic(build_quota_change_topic());
    lift_stale_stops(tx, stored.id).map(drop)
}

fn count_quota(tx: &mut Transaction, definition: &Quota, change: i32) {
    let counts = &mut tx.metadata_mut().quota_counts;
    let prefix_length = get_prefix_length(&definition.owner_key);
    *counts.entry(prefix_length).or_default() += change;
    counts.retain(|_, count| *count > 0);
}

fn has_raised_limit(previous: &Quota, current: &Quota) -> bool {
    [
        (previous.cost_micro_usd, current.cost_micro_usd),
        (previous.tokens, current.tokens),
        (previous.calls, current.calls),
    ]
    .into_iter()
    .any(|(previous, current)| current.unwrap_or(i64::MAX) > previous.unwrap_or(i64::MAX))
}

/// An empty `owner_key` selects the usage of all owners.
fn build_quota_view(
    tx: &mut Transaction,
    quota: Arc<StoredQuota>,
    owner_key: &str,
) -> TxResult<Quota> {
    let budget = compute_quota_budget(tx, QuotaScope::new(quota.clone(), owner_key))?;
    let period_end_time = find_interval(&quota.definition, tx.now()).end;
    let usage = budget.total.map(|total| QuotaUsage {
        cost_micro_usd: total.used.cost_micro_usd,
        tokens: total.used.tokens,
        calls: total.model_calls,
        period_end_time: (!quota.is_sliding()).then(|| period_end_time.to_timestamp()),
        reserved: Some(budget.allowance.reserved),
        reserved_calls: budget.allowance.calls.reserved,
        unpriced_calls: total.unpriced_calls,
        unknown_calls: total.unknown_calls,
        estimated_calls: total.estimated_calls,
    });
    Ok(Quota {
        usage,
        ..quota.definition.clone()
    })
}

/// Validates `quota`, and fills in its defaults.
fn parse_quota(mut quota: Quota) -> ApiResult<Quota> {
    validate::check_required_name("quota.name", &quota.name)?;
    validate::check_name("quota.agent_id", &quota.agent_id)?;
    validate::check_name("quota.time_zone", &quota.time_zone)?;
    for (field, pattern) in [
        ("quota.owner_key", &mut quota.owner_key),
        ("quota.model", &mut quota.model),
    ] {
        validate::check_name(field, pattern)?;
        if pattern.is_empty() {
            pattern.push('*');
        } else if pattern
            .find('*')
            .is_some_and(|index| index + 1 < pattern.len())
        {
            let problem = format!("is {pattern:?}; a pattern may have `*` only at its end");
            return Err(ApiError::invalid_field(field, problem));
        }
    }
    if validate::parse_enum::<QuotaPeriod>("quota.period", quota.period)?
        == QuotaPeriod::Unspecified
    {
        let problem = "is unset; choose MINUTE, HOUR, DAY, WEEK or MONTH";
        return Err(ApiError::invalid_field("quota.period", problem));
    }
    let zone = match quota.time_zone.as_str() {
        "" => Zone::UTC,
        name => Zone::from_name(name).ok_or_else(|| {
            let problem = format!("is {name:?}; give an IANA zone, such as \"Europe/Berlin\"");
            ApiError::invalid_field("quota.time_zone", problem)
        })?,
    };
    quota.time_zone = zone.name().into();
    validate::check_non_negative("quota.cost_micro_usd", quota.cost_micro_usd())?;
    validate::check_non_negative("quota.tokens", quota.tokens())?;
    validate::check_non_negative("quota.calls", quota.calls())?;
    if quota
        .cost_micro_usd
        .or(quota.tokens)
        .or(quota.calls)
        .is_none()
    {
        let problem = "has no limit; give cost_micro_usd, tokens or calls";
        return Err(ApiError::invalid_field("quota", problem));
    }
    quota.usage = None;
    Ok(quota)
}
