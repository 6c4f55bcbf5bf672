//! UsageReserve: admits a model call if it fits every limit and quota that covers its attempt.

use std::time::Duration;

use super::{
    budget::{TreeBudget, compute_budget, list_tree_budgets, merge_budgets},
    ledger::{is_call_reported, validate_usage},
    pricing::complete_usage,
    quota::{QuotaBudget, build_quota_change_topic, list_quota_budgets, stop_for_exhausted_quota},
    reservation::{
        Supersession, build_budget_topic, delete_reservation, find_reservation, insert_reservation,
        mark_attempt_proxied,
    },
    stop::{get_own_budget_blocker, stop_for_exhausted_limit},
};
use crate::{
    handlers::auth::resolve_attempt,
    model::{
        Action, ApiResult, Caller, ErrorReason, Task,
        budget::{Allowance, Fit},
        lease_token::LeaseState,
        task::StopCause,
        usage::{Reservation, compute_reservation_key, get_amount},
        validate,
    },
    proto::{Amount, Usage, UsageReserveRequest, UsageReserveResponse, UsageSource},
    tx::{Transaction, TxResult},
};

const DEFAULT_PROXY_TTL: Duration = Duration::from_mins(1);

/// The inner error is returned with the changes committed, since it may stop tasks.
pub fn reserve_usage(
    tx: &mut Transaction,
    caller: &Caller,
    request: &UsageReserveRequest,
) -> TxResult<ApiResult<UsageReserveResponse>> {
    caller.require(Action::Report)?;
    validate_request(caller, request)?;
    let ttl = validate::parse_duration("ttl", request.ttl)?.unwrap_or(DEFAULT_PROXY_TTL);
    let (mut task, lease) = resolve_attempt(tx, caller, &request.lease_token, &None)?;
    let mut estimate = build_estimate(tx, &task, request);
    let is_proxy = estimate.source() == UsageSource::Proxy;
    let expire_time = is_proxy.then(|| tx.service_time() + ttl);
    let call_key = compute_reservation_key(&lease, &estimate);
    let (existing, is_reported) = tx.join(
        |tx| find_reservation(tx, lease.root_id, &call_key),
        |tx| is_call_reported(tx, &lease, &request.call_id, caller.into()),
    )?;
    // A proxy renews while its call is in flight, even after the attempt has ended.
    if is_proxy && let Some(existing) = &existing {
        tx.update(Reservation {
            expire_time,
            ..Reservation::clone(existing)
        });
        return Ok(Ok(build_response(tx, &task, &existing.estimate)?));
    }
    if lease.get_state(&task) != LeaseState::Running {
        return lease.to_lease_lost_error().into_result();
    }
    // A retry replaces the call's reservation, and reserves nothing once the call is reported.
    if let Some(existing) = &existing {
        delete_reservation(tx, existing);
    }
    if is_reported {
        return Ok(Ok(build_response(tx, &task, &Usage::default())?));
    }
    let supersession = if is_proxy {
        mark_attempt_proxied(tx, &mut task);
        Supersession::begin(tx, &task, &estimate.model)?
    } else {
        Supersession::default()
    };

    let (mut budgets, quota_budgets) = tx.join(
        |tx| list_tree_budgets(tx, &task),
        |tx| list_quota_budgets(tx, &task, &estimate.model),
    )?;
    let mut amount = request.amount.unwrap_or_default();
    if request.estimate.is_some() {
        let allowances: Vec<_> = budgets
            .iter()
            .map(|budget| budget.allowance)
            .chain(
                quota_budgets
                    .iter()
                    .map(QuotaBudget::get_attainable_allowance),
            )
            .collect();
        estimate = lower_output_to_fit(tx, &task, &allowances, estimate, request.min_output_tokens);
        check_priced(&budgets, &estimate)?;
        amount = get_amount(&estimate);
    }
    if let Err(error) = enforce_limits(tx, &task, &budgets, &quota_budgets, amount)? {
        supersession.revert(tx);
        return Ok(Err(error));
    }
    supersession.commit(tx);
    let output_tokens = estimate.output_tokens;
    let reservation = Reservation {
        call_key: call_key.to_vec(),
        amount,
        estimate,
        expire_time,
        quota_topics: quota_budgets
            .iter()
            .map(|budget| budget.scope.build_topic().to_vec())
            .collect(),
        ..Reservation::for_attempt(&task)
    };
    insert_reservation(tx, reservation)?;
    for budget in &mut budgets {
        budget.allowance.add_reservation(amount);
    }
    Ok(Ok(UsageReserveResponse {
        budget: merge_budgets(&budgets),
        output_tokens,
    }))
}

fn validate_request(caller: &Caller, request: &UsageReserveRequest) -> ApiResult<()> {
    let amount = request.amount.unwrap_or_default();
    validate::check_required_name("call_id", &request.call_id)?;
    validate::check_name("model", &request.model)?;
    validate::check_non_negative("amount.tokens", amount.tokens)?;
    validate::check_non_negative("amount.cost_micro_usd", amount.cost_micro_usd)?;
    validate::check_non_negative("min_output_tokens", request.min_output_tokens)?;
    request
        .estimate
        .iter()
        .try_for_each(|estimate| validate_usage(estimate, caller.into()))
}

/// Returns the request's estimate with its call id, model and cost filled in.
fn build_estimate(tx: &Transaction, task: &Task, request: &UsageReserveRequest) -> Usage {
    let mut estimate = request.estimate.clone().unwrap_or_default();
    estimate.call_id.clone_from(&request.call_id);
    if estimate.model.is_empty() {
        estimate.model.clone_from(&request.model);
    }
    complete_usage(tx, &task.spec, estimate)
}

fn build_response(
    tx: &mut Transaction,
    task: &Task,
    granted: &Usage,
) -> TxResult<UsageReserveResponse> {
    Ok(UsageReserveResponse {
        budget: compute_budget(tx, task)?,
        output_tokens: granted.output_tokens,
    })
}

/// A quota needs no price, since unknown spend blocks none.
fn check_priced(budgets: &[TreeBudget], estimate: &Usage) -> ApiResult<()> {
    let has_cost_limit = budgets
        .iter()
        .any(|budget| budget.allowance.limits.cost_micro_usd.is_some());
    if has_cost_limit && estimate.cost_micro_usd.is_none() {
        return ErrorReason::ModelUnpriced.reject(format!(
            "the model {:?} has no known price, and a cost limit covers this call; add it to \
             [prices] in the server's config",
            estimate.model
        ));
    }
    Ok(())
}

/// Returns `estimate` with the most output that the limits leave, but at least `min_output_tokens`.
/// It ignores other reservations, so that concurrency makes a call wait and does not truncate it.
fn lower_output_to_fit(
    tx: &Transaction,
    task: &Task,
    allowances: &[Allowance],
    estimate: Usage,
    min_output_tokens: i64,
) -> Usage {
    let can_fit = |usage: &Usage| {
        allowances
            .iter()
            .all(|allowance| allowance.can_ever_fit(get_amount(usage)))
    };
    if !(1..estimate.output_tokens).contains(&min_output_tokens) || can_fit(&estimate) {
        return estimate;
    }
    let with_output = |output_tokens| {
        complete_usage(
            tx,
            &task.spec,
            Usage {
                output_tokens,
                cost_micro_usd: None,
                ..estimate.clone()
            },
        )
    };
    // Prices have tiers, so the largest output that fits is found by bisection.
    let mut fitting = min_output_tokens;
    let mut too_large = estimate.output_tokens;
    while too_large - fitting > 1 {
        let middle = fitting.midpoint(too_large);
        if can_fit(&with_output(middle)) {
            fitting = middle;
        } else {
            too_large = middle;
        }
    }
    with_output(fitting)
}

/// Stops what the first exhausted limit or quota covers, or makes a long poll wait for the first
/// that is only reserved.
fn enforce_limits(
    tx: &mut Transaction,
    task: &Task,
    budgets: &[TreeBudget],
    quota_budgets: &[QuotaBudget],
    requested: Amount,
) -> TxResult<ApiResult<()>> {
    let reject_as_exhausted = |reason: String| {
        Ok(ErrorReason::BudgetExhausted.reject(format!("{reason}; make no further calls")))
    };
    let mut first_reserved = None;
    for TreeBudget {
        task, allowance, ..
    } in budgets
    {
        match allowance.check_request(requested) {
            Fit::Fits => {}
            Fit::Reserved(excess) => {
                first_reserved
                    .get_or_insert((format!("{task} {excess}"), build_budget_topic(task.id)));
            }
            Fit::Exhausted(excess) => {
                let reason = format!("{task} {excess}");
                stop_for_exhausted_limit(tx, task.id, &reason)?;
                return reject_as_exhausted(reason);
            }
        }
    }
    if let Some(blocker) = budgets
        .iter()
        .find_map(|budget| get_own_budget_blocker(&budget.task))
    {
        return reject_as_exhausted(format!(
            "{task} is stopped for its budget ({})",
            blocker.message
        ));
    }
    for budget in quota_budgets {
        let scope = &budget.scope;
        match budget.check_request(tx.now(), requested) {
            Fit::Fits => {}
            Fit::Reserved(excess) => {
                first_reserved.get_or_insert((format!("{scope} {excess}"), scope.build_topic()));
            }
            Fit::Exhausted(excess) => {
                stop_for_exhausted_quota(tx, task.id, scope, &excess)?;
                return reject_as_exhausted(format!("{scope} {excess}"));
            }
        }
    }
    if task.latest_attempt.stop_cause == Some(StopCause::Quota) {
        return reject_as_exhausted(format!("a quota has stopped this attempt of {task}"));
    }
    let Some((reason, topic)) = first_reserved else {
        return Ok(Ok(()));
    };
    tx.await_topic(topic);
    if !quota_budgets.is_empty() {
        tx.await_topic(build_quota_change_topic());
    }
    Ok(ErrorReason::BudgetReserved.reject(format!("{reason}; retry later, or set wait")))
}
