//! Decides when the ops owner is notified of a quota's usage. The sweeper sends the notices.

use std::ops::Range;

use crate::{
    model::{
        WallTime,
        quota::{QuotaNotice, QuotaScope},
        usage::UsageTotal,
    },
    proto::QuotaPeriod,
    tx::{Transaction, TxResult},
};

pub const EXHAUSTED_PERCENT: i64 = 100;
const WARNING_PERCENT: i64 = 80;

/// Adds a notice for the highest threshold that `total` has reached in `period`, if any.
pub fn add_due_notice(
    tx: &mut Transaction,
    scope: &QuotaScope,
    period: &Range<WallTime>,
    total: &UsageTotal,
) -> TxResult<()> {
    // The limits do not apply to the sum over all owners.
    if scope.quota.definition.per_owner && scope.owner_key.is_empty() {
        return Ok(());
    }
    let allowance = scope.quota.to_allowance(total);
    for percent in [EXHAUSTED_PERCENT, WARNING_PERCENT] {
        if let Some(reached) = allowance.describe_reached_percent(percent) {
            return add_notice(tx, scope, period, percent, &reached);
        }
    }
    Ok(())
}

/// Does nothing for a minute or an hour, or if `period` already has this notice.
pub fn add_notice(
    tx: &mut Transaction,
    scope: &QuotaScope,
    period: &Range<WallTime>,
    percent: i64,
    usage_description: &str,
) -> TxResult<()> {
    let id = scope.compute_notice_id(period.start, percent);
    if scope.quota.definition.period() < QuotaPeriod::Day
        || tx.find_readable::<QuotaNotice>(id)?.is_some()
    {
        return Ok(());
    }
    let end_time = period.end.to_timestamp();
    tx.insert(QuotaNotice {
        id,
        label: format!("{scope} is at {percent}%"),
        message: format!("{scope} {usage_description}; its period ends at {end_time}"),
        is_sent: false,
        expire_time: period.end,
    });
    Ok(())
}
