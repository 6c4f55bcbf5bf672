//! Corrects an estimate when its proxy reports the call after all. Ledger rows never change, so a
//! correction is a second row that holds the difference.

use std::time::Duration;

use super::pricing::complete_usage;
use crate::{
    model::{
        Task,
        lease_token::LeaseToken,
        time::DAY,
        usage::{BY_CALL_ID, UsageRow, compute_call_key},
    },
    proto::{Usage, UsageAccuracy, UsageSource},
    tx::{Transaction, TxResult},
};

/// A correction has the time of its estimate. This bounds how far a scan must look ahead for one.
pub const MAX_CORRECTION_DELAY: Duration = DAY;

/// Returns the row to append if `usage` has the provider's counts for a call that the ledger has
/// only as a proxy's estimate.
pub fn build_correction(
    tx: &mut Transaction,
    task: &Task,
    lease: &LeaseToken,
    usage: &Usage,
) -> TxResult<Option<UsageRow>> {
    if usage.source() != UsageSource::Proxy || usage.accuracy() != UsageAccuracy::Unspecified {
        return Ok(None);
    }
    let key = compute_call_key(lease.task_id, lease.attempt, &usage.call_id).byte(0);
    let rows = tx.scan(&BY_CALL_ID, key.prefix_range(), 2)?;
    let [estimate_row] = &rows[..] else {
        return Ok(None);
    };
    let estimate = &estimate_row.usage;
    if estimate.source() != UsageSource::Proxy
        || estimate.accuracy() != UsageAccuracy::Estimated
        || tx.now() - estimate_row.report_time >= MAX_CORRECTION_DELAY
    {
        return Ok(None);
    }
    let actual = complete_usage(tx, &task.spec, usage.clone());
    Ok(Some(UsageRow {
        id: tx.allocate_id(),
        usage: subtract_estimate(&actual, estimate),
        ..UsageRow::clone(estimate_row)
    }))
}

fn subtract_estimate(actual: &Usage, estimate: &Usage) -> Usage {
    let subtract = |get_count: fn(&Usage) -> i64| get_count(actual) - get_count(estimate);
    // If either cost is unknown, that of the estimate remains.
    let costs = actual.cost_micro_usd.zip(estimate.cost_micro_usd);
    Usage {
        input_tokens: subtract(|usage| usage.input_tokens),
        output_tokens: subtract(|usage| usage.output_tokens),
        cache_read_tokens: subtract(|usage| usage.cache_read_tokens),
        cache_write_tokens: subtract(|usage| usage.cache_write_tokens),
        cache_write_1h_tokens: subtract(|usage| usage.cache_write_1h_tokens),
        web_search_requests: subtract(|usage| usage.web_search_requests),
        cost_micro_usd: Some(costs.map_or(0, |(actual, estimate)| actual - estimate)),
        accuracy: UsageAccuracy::Correction.into(),
        ..estimate.clone()
    }
}
