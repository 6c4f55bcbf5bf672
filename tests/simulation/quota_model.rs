//! Recomputes quotas from the ledger, with none of the server's code for periods or totals.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use tasklease::internal::{
    kv::Record,
    model::{
        access::matches_pattern,
        quota::{QuotaRollup, StoredQuota},
        usage::{Reservation, UsageRow},
    },
};

use crate::{prelude::*, snapshot::decode_rows};

/// One call, or a sum of calls, as `[tokens, cost_micro_usd, calls]`.
pub type Totals = [i64; 3];

pub struct ModelCall {
    pub owner_key: String,
    pub agent_id: String,
    pub model: String,
    /// `None` for a reservation, which counts in every period.
    pub time: Option<WallTime>,
    pub totals: Totals,
}

#[derive(Default)]
pub struct QuotaModel {
    quotas: BTreeMap<Id, StoredQuota>,
    ledger: BTreeMap<Id, ModelCall>,
    reservations: BTreeMap<Id, ModelCall>,
}

impl QuotaModel {
    /// Checks each new reservation against the quotas, and each new rollup against the ledger.
    pub fn check_commit(&mut self, write_set: &WriteSet) {
        let now = write_set.metadata.commit_time;
        let previous_quotas = self.quotas.clone();
        self.apply_write_set(write_set);
        // The order of a change to a quota within its batch is unknown.
        let unchanged_quotas = self.quotas.values().filter(|quota| {
            let previous = previous_quotas.get(&quota.id);
            !quota.is_deleted && previous.is_some_and(|old| old.definition == quota.definition)
        });
        let new_reservation_ids = write_set
            .tables
            .iter()
            .filter(|writes| writes.table == Reservation::TABLE)
            .flat_map(|writes| writes.inserted.iter().map(|row| row.id));
        for quota in unchanged_quotas.map(|quota| &quota.definition) {
            for id in new_reservation_ids.clone() {
                let Some(call) = self.reservations.get(&id) else {
                    continue;
                };
                let earlier_calls = self
                    .ledger
                    .range(..id)
                    .chain(self.reservations.range(..=id));
                let earlier_calls = earlier_calls.map(|(_, call)| call);
                let totals = sum_calls(quota, &call.owner_key, now, earlier_calls);
                assert!(
                    !covers_call(quota, call) || is_within_limits(quota, totals),
                    "reservation {id} brings {quota:?} to {totals:?}"
                );
            }
        }
        for rollup in decode_rows::<QuotaRollup>(write_set) {
            self.check_rollup(&rollup);
        }
    }

    fn check_rollup(&self, rollup: &QuotaRollup) {
        let mut quotas = self.quotas.values();
        let Some(quota) = quotas.find(|quota| quota.series_key == rollup.series_key) else {
            return;
        };
        let quota = &quota.definition;
        let period = format_period(quota, rollup.start_time);
        let rows = self.ledger.range(..=rollup.total.last_row_id.unwrap());
        let calls = rows
            .map(|(_, call)| call)
            .filter(|call| format_period(quota, call.time.unwrap()) == period);
        let total = rollup.total;
        assert_eq!(
            [
                total.used.tokens,
                total.used.cost_micro_usd,
                total.model_calls
            ],
            sum_calls(
                quota,
                &rollup.owner_key,
                rollup.start_time + SECOND / 2,
                calls
            ),
            "the ledger does not add up to {rollup:?} of {quota:?}"
        );
    }

    fn apply_write_set(&mut self, write_set: &WriteSet) {
        for quota in decode_rows::<StoredQuota>(write_set) {
            self.quotas.insert(quota.id, quota);
        }
        for row in decode_rows::<UsageRow>(write_set) {
            let tokens = row.usage.input_tokens + row.usage.output_tokens;
            let call = ModelCall {
                totals: [
                    tokens,
                    row.usage.cost_micro_usd(),
                    row.is_model_call().into(),
                ],
                time: Some(row.report_time),
                owner_key: row.owner_key,
                agent_id: row.agent_id,
                model: row.usage.model,
            };
            self.ledger.insert(row.id, call);
        }
        for row in decode_rows::<Reservation>(write_set) {
            let call = ModelCall {
                totals: [
                    row.amount.tokens,
                    row.amount.cost_micro_usd,
                    (!row.is_superseded).into(),
                ],
                time: None,
                owner_key: row.owner_key,
                agent_id: row.agent_id,
                model: row.estimate.model,
            };
            self.reservations.insert(row.id, call);
        }
        for writes in &write_set.tables {
            for id in &writes.deleted {
                match writes.table {
                    StoredQuota::TABLE => drop(self.quotas.remove(id)),
                    Reservation::TABLE => drop(self.reservations.remove(id)),
                    _ => {}
                }
            }
        }
    }
}

/// Sums the `calls` that count at `now`. An empty `owner_key` selects all owners.
pub fn sum_calls<'a>(
    quota: &Quota,
    owner_key: &str,
    now: WallTime,
    calls: impl IntoIterator<Item = &'a ModelCall>,
) -> Totals {
    let to_second = |time: WallTime| time.to_timestamp().seconds;
    let is_in_period = |time| match quota.period() {
        QuotaPeriod::Minute => (0..=60).contains(&(to_second(now) - to_second(time))),
        _ => format_period(quota, time) == format_period(quota, now),
    };
    calls
        .into_iter()
        .filter(|call| covers_call(quota, call) && call.time.is_none_or(is_in_period))
        .filter(|call| !quota.per_owner || ["", &call.owner_key].contains(&owner_key))
        .fold([0; 3], |sum, call| {
            std::array::from_fn(|index| sum[index] + call.totals[index])
        })
}

pub fn covers_call(quota: &Quota, call: &ModelCall) -> bool {
    matches_pattern(&quota.owner_key, &call.owner_key)
        && matches_pattern(&quota.model, &call.model)
        && ["", &call.agent_id].contains(&&*quota.agent_id)
}

pub fn is_within_limits(quota: &Quota, totals: Totals) -> bool {
    [quota.tokens, quota.cost_micro_usd, quota.calls]
        .into_iter()
        .zip(totals)
        .all(|(limit, total)| limit.is_none_or(|limit| total <= limit))
}

/// Returns a name that all times of one period share. For a sliding minute, it names the second.
pub fn format_period(quota: &Quota, time: WallTime) -> String {
    let pattern = match quota.period() {
        QuotaPeriod::Minute => "%s",
        QuotaPeriod::Hour => "%F %H %z",
        QuotaPeriod::Day | QuotaPeriod::Unspecified => "%F",
        QuotaPeriod::Week => "%G %V",
        QuotaPeriod::Month => "%Y %m",
    };
    let zone: chrono_tz::Tz = quota.time_zone.parse().unwrap();
    let local_time = DateTime::<Utc>::from(time).with_timezone(&zone);
    local_time.format(pattern).to_string()
}
