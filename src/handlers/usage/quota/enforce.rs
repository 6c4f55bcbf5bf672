//! Compares a call with the quotas that cover it, and stops an attempt that exhausts one.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    lookup::list_matching_quotas,
    notices::{EXHAUSTED_PERCENT, add_notice},
    rollups::{roll_up_ledger, sum_rollups},
};
use crate::{
    model::{
        Id, Key, Task, WallTime,
        budget::{Allowance, Fit},
        quota::{QuotaScope, QuotaStop, period::find_interval},
        task::{StopCause, create_blocker},
        usage::{RESERVATIONS_BY_OWNER, UsageRow, UsageTotal},
    },
    proto::{Amount, Blocker, PauseReason},
    tx::{BROADCAST_TOPIC_TAG, Transaction, TxResult},
};

/// A call waits this long for a period to end, since stopping its attempt would lose more.
const MAX_PERIOD_END_WAIT: Duration = Duration::from_mins(1);

/// The usage and the open reservations of one scope.
pub struct QuotaBudget {
    pub scope: QuotaScope,
    pub allowance: Allowance,
    /// `None` while the ledger is being summed.
    pub total: Option<UsageTotal>,
}

impl QuotaBudget {
    /// Returns what a call could have by waiting. A sliding window empties as time passes.
    pub fn get_attainable_allowance(&self) -> Allowance {
        if self.scope.quota.is_sliding() {
            self.scope.quota.to_allowance(&UsageTotal::default())
        } else {
            self.allowance
        }
    }

    pub fn check_request(&self, now: WallTime, requested: Amount) -> Fit {
        if self.total.is_none() {
            return Fit::Reserved("is summing the usage of its period".into());
        }
        let excess = match self.allowance.check_request(requested) {
            Fit::Exhausted(excess) => excess,
            fit => return fit,
        };
        let quota = &self.scope.quota;
        let unused_allowance = quota.to_allowance(&UsageTotal::default());
        // The interval of a sliding window is one second.
        let ends_soon = find_interval(&quota.definition, now).end - now <= MAX_PERIOD_END_WAIT;
        if ends_soon && unused_allowance.check_request(requested) == Fit::Fits {
            Fit::Reserved(excess)
        } else {
            Fit::Exhausted(excess)
        }
    }
}

/// Notified when a quota changes, or its total becomes available.
pub fn build_quota_change_topic() -> Key {
    Key::new().byte(BROADCAST_TOPIC_TAG).byte(b'Q')
}

/// Returns the budgets of the quotas that cover a call of `task` to `model`, longest period first.
pub fn list_quota_budgets(
    tx: &mut Transaction,
    task: &Task,
    model: &str,
) -> TxResult<Vec<QuotaBudget>> {
    let owner_key = task.spec.owner();
    let mut quotas = list_matching_quotas(tx, owner_key, &task.spec.requested.agent_id)?;
    quotas.retain(|quota| quota.covers_model(model));
    quotas.sort_by_key(|quota| Reverse(quota.definition.period));
    tx.try_map(quotas, |tx, quota| {
        compute_quota_budget(tx, QuotaScope::new(quota, owner_key))
    })
}

pub fn compute_quota_budget(tx: &mut Transaction, scope: QuotaScope) -> TxResult<QuotaBudget> {
    let quota = &scope.quota;
    let owner_prefix = match scope.owner_key.as_str() {
        "" => Key::new().pattern(&quota.definition.owner_key),
        owner_key => Key::new().text(owner_key),
    };
    let (total, reservations) = tx.join(
        |tx| {
            let is_rolled_up = roll_up_ledger(tx)?;
            Ok(sum_rollups(tx, &scope)?.filter(|_| is_rolled_up))
        },
        |tx| {
            tx.scan(
                &RESERVATIONS_BY_OWNER,
                owner_prefix.prefix_range(),
                usize::MAX,
            )
        },
    )?;
    let mut allowance = quota.to_allowance(&total.unwrap_or_default());
    for reservation in reservations {
        if quota.covers_call(&reservation.agent_id, &reservation.estimate.model) {
            allowance.add_reservation(reservation.amount);
        }
    }
    Ok(QuotaBudget {
        scope,
        allowance,
        total,
    })
}

/// Stops the running attempt of `task` if `rows` has a call that was not reserved and its quota is
/// reached. An attempt that reserves may need no further call, so only a reservation stops it.
pub fn stop_if_quota_reached(
    tx: &mut Transaction,
    task: &Task,
    rows: &[Arc<UsageRow>],
) -> TxResult<()> {
    let models: BTreeSet<_> = rows
        .iter()
        .filter(|row| row.is_model_call() && !row.was_reserved)
        .map(|row| &row.usage.model)
        .collect();
    for model in models {
        for budget in list_quota_budgets(tx, task, model)? {
            if !budget.scope.quota.is_sliding()
                && let Some(reached) = budget.allowance.describe_reached_limit()
            {
                stop_for_exhausted_quota(tx, task.id, &budget.scope, &reached)?;
            }
        }
    }
    Ok(())
}

/// Returns the blocker for the attempt that a quota stopped, unless the quota has since changed or
/// its period has ended.
pub fn find_quota_blocker(tx: &mut Transaction, task_id: Id) -> TxResult<Option<Blocker>> {
    let stop = tx.find_readable::<QuotaStop>(task_id)?;
    Ok(stop.map(|stop| stop.blocker.clone()))
}

/// Stops only the attempt of `task_id`, since others may need no further call.
pub fn stop_for_exhausted_quota(
    tx: &mut Transaction,
    task_id: Id,
    scope: &QuotaScope,
    excess: &str,
) -> TxResult<()> {
    let quota = &scope.quota;
    let period = find_interval(&quota.definition, tx.now());
    add_notice(tx, scope, &period, EXHAUSTED_PERCENT, excess)?;
    let mut task = tx.get_task(task_id)?;
    if !task.is_leased() || task.latest_attempt.stop_cause.is_some() {
        return Ok(());
    }
    let blocker = Blocker {
        // A sliding window stops only a call that it could never fit.
        until: (!quota.is_sliding()).then(|| period.end.to_timestamp()),
        ..create_blocker(PauseReason::QuotaExhausted, format!("{scope} {excess}"))
    };
    tx.request_stop(&mut task, StopCause::Quota, &blocker.message);
    // A row must be read before it is replaced.
    tx.find_readable::<QuotaStop>(task_id)?;
    tx.delete::<QuotaStop>(task_id);
    tx.insert(QuotaStop {
        task_id,
        quota_id: quota.id,
        quota_revision: quota.revision,
        blocker,
    });
    Ok(())
}
