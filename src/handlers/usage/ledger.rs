//! Appends to the ledger, and deletes the rows of expired trees.

use std::sync::Arc;

use super::{
    budget::{compute_budget, list_limited_tasks},
    correction::build_correction,
    pricing::complete_usage,
    quota::stop_if_quota_reached,
    reservation::release_call_reservation,
    stop::find_budget_blocker,
};
use crate::{
    handlers::auth::resolve_attempt,
    model::{
        Action, ApiError, ApiResult, Caller, ErrorReason, Id, Key, Task,
        lease_token::{LeaseState, LeaseToken},
        task::{
            Spec,
            usage_labels::{merge_labels, select_label},
        },
        telemetry_record::TelemetryRecord,
        usage::{BY_CALL_ID, BY_ROOT, UsageRow, compute_call_key},
        validate,
    },
    proto::{Usage, UsageAccuracy, UsageReportRequest, UsageReportResponse, UsageSource},
    tx::{Transaction, TxResult, tree},
};

/// Workers and models have separate namespaces of call ids.
#[derive(Clone, Copy, PartialEq)]
pub enum Reporter {
    Worker,
    Model,
}

impl From<&Caller> for Reporter {
    fn from(caller: &Caller) -> Self {
        if caller.is_model() {
            Self::Model
        } else {
            Self::Worker
        }
    }
}

pub fn report_usage(
    tx: &mut Transaction,
    caller: &Caller,
    request: &UsageReportRequest,
) -> TxResult<UsageReportResponse> {
    caller.require(Action::Report)?;
    let (mut task, lease) = resolve_attempt(tx, caller, &request.lease_token, &request.task)?;
    let had_reported_usage = task.latest_attempt.has_reported_usage;
    let had_usage = task.has_usage;
    let rows = append_usage(tx, &mut task, &lease, caller.into(), &request.usage)?;
    if task.latest_attempt.has_reported_usage != had_reported_usage || task.has_usage != had_usage {
        tx.save_task(&mut task);
    }
    tx.reconcile_pending()?;
    if lease.get_state(&task) == LeaseState::Running {
        stop_if_quota_reached(tx, &task, &rows)?;
    }

    let task = tx.get_task(task.id)?;
    let must_stop =
        lease.get_state(&task) != LeaseState::Running || task.latest_attempt.stop_cause.is_some();
    // The usage is recorded even if a damaged row makes the budget unknown.
    let budget = tx.run_isolated(|tx| compute_budget(tx, &task))?;
    let stop = must_stop || budget.is_err() || find_budget_blocker(tx, &task)?.is_some();
    let budget = budget.ok().flatten();
    Ok(UsageReportResponse { budget, stop })
}

/// Appends `calls` to the ledger, skipping those already reported, and returns the new rows. The
/// caller saves `task`.
pub fn append_usage(
    tx: &mut Transaction,
    task: &mut Task,
    lease: &LeaseToken,
    reporter: Reporter,
    calls: &[Usage],
) -> TxResult<Vec<Arc<UsageRow>>> {
    if calls.is_empty() {
        return Ok(Vec::new());
    }
    validate::check_item_count("usage", calls.len())?;
    let rows = tx.try_map(calls, |tx, usage| {
        append_call(tx, task, lease, reporter, usage)
    })?;
    if lease.attempt == task.attempt && !task.latest_attempt.has_reported_usage {
        task.latest_attempt.has_reported_usage = true;
    }
    for limited_task in list_limited_tasks(tx, task)? {
        tx.enqueue_reconcile(limited_task.id);
    }
    tree::update_root(
        tx,
        task,
        |root| !root.has_usage,
        |root| root.has_usage = true,
    )?;
    Ok(rows.into_iter().flatten().collect())
}

fn append_call(
    tx: &mut Transaction,
    task: &Task,
    lease: &LeaseToken,
    reporter: Reporter,
    usage: &Usage,
) -> TxResult<Option<Arc<UsageRow>>> {
    validate_usage(usage, reporter)?;
    let (reservation, is_duplicate) = tx.join(
        |tx| release_call_reservation(tx, lease, usage),
        |tx| is_call_reported(tx, lease, &usage.call_id, reporter),
    )?;
    let is_superseded = reservation
        .as_ref()
        .is_some_and(|reservation| reservation.is_superseded_for(usage));
    let was_seen_by_proxy =
        usage.source() == UsageSource::EventStream && task.proxied_attempt == Some(lease.attempt);
    if is_duplicate && let Some(correction) = build_correction(tx, task, lease, usage)? {
        insert_row(tx, task, correction);
    }
    if is_superseded || is_duplicate || was_seen_by_proxy {
        return Ok(None);
    }
    let root_spec = tx.find_readable::<Spec>(lease.root_id)?;
    let root_spec = root_spec.as_ref().unwrap_or(&task.spec);
    let row = UsageRow {
        id: tx.allocate_id(),
        usage: complete_usage(tx, &task.spec, usage.clone()),
        task_id: lease.task_id,
        root_id: lease.root_id,
        attempt: lease.attempt,
        is_model_reported: reporter == Reporter::Model,
        owner_key: task.spec.owner().into(),
        agent_id: task.spec.requested.agent_id.clone(),
        queue: task.spec.queue().into(),
        label: select_label(&task.spec, root_spec),
        labels: merge_labels(&task.spec, root_spec),
        report_time: tx.now(),
        was_reserved: reservation.is_some(),
    };
    Ok(Some(insert_row(tx, task, row)))
}

fn insert_row(tx: &mut Transaction, task: &Task, row: UsageRow) -> Arc<UsageRow> {
    let row = Arc::new(row);
    tx.insert::<UsageRow>(row.clone());
    tx.record_telemetry(TelemetryRecord::UsageRecorded {
        spec: task.spec.clone(),
        row: row.clone(),
    });
    row
}

pub fn is_call_reported(
    tx: &mut Transaction,
    lease: &LeaseToken,
    call_id: &str,
    reporter: Reporter,
) -> TxResult<bool> {
    if call_id.is_empty() {
        return Ok(false);
    }
    let key = compute_call_key(lease.task_id, lease.attempt, call_id)
        .byte((reporter == Reporter::Model).into());
    let (rows, corrupt_ids) = tx.scan_with_corrupt_ids(&BY_CALL_ID, key.prefix_range(), 1)?;
    Ok(!rows.is_empty() || !corrupt_ids.is_empty())
}

/// Deletes up to `limit` usage rows of a tree. Returns `true` if none remain.
pub fn delete_tree_usage(tx: &mut Transaction, root_id: Id, limit: usize) -> TxResult<bool> {
    let rows = tx.scan_deleting_corrupt(&BY_ROOT, Key::new().id(root_id).prefix_range(), limit)?;
    for row in &rows {
        tx.delete::<UsageRow>(row.id);
    }
    Ok(rows.len() < limit)
}

pub fn validate_usage(usage: &Usage, reporter: Reporter) -> ApiResult<()> {
    let source: UsageSource = validate::parse_enum("usage.source", usage.source)?;
    if source == UsageSource::Proxy && reporter == Reporter::Model {
        return ErrorReason::NotAllowed
            .reject("usage.source is PROXY, which needs a worker's credential");
    }
    let accuracy: UsageAccuracy = validate::parse_enum("usage.accuracy", usage.accuracy)?;
    if accuracy == UsageAccuracy::Correction {
        return Err(ApiError::invalid_field(
            "usage.accuracy",
            "is CORRECTION, which only the server sets; omit it",
        ));
    }
    validate::check_name("usage.service_tier", &usage.service_tier)?;
    validate::check_non_negative("usage.web_search_requests", usage.web_search_requests)?;
    if !(0..=usage.cache_write_tokens.max(0)).contains(&usage.cache_write_1h_tokens) {
        let problem = format!(
            "is {}; give 0 to cache_write_tokens",
            usage.cache_write_1h_tokens
        );
        return Err(ApiError::invalid_field(
            "usage.cache_write_1h_tokens",
            problem,
        ));
    }
    validate::check_name("usage.call_id", &usage.call_id)?;
    validate::check_name("usage.provider", &usage.provider)?;
    validate::check_name("usage.model", &usage.model)?;
    validate::check_non_negative("usage.input_tokens", usage.input_tokens)?;
    validate::check_non_negative("usage.output_tokens", usage.output_tokens)?;
    validate::check_non_negative("usage.cache_read_tokens", usage.cache_read_tokens)?;
    validate::check_non_negative("usage.cache_write_tokens", usage.cache_write_tokens)?;
    validate::check_non_negative("usage.cost_micro_usd", usage.cost_micro_usd())?;
    let cache_tokens = usage
        .cache_read_tokens
        .saturating_add(usage.cache_write_tokens);
    if cache_tokens > usage.input_tokens {
        let problem = format!(
            "is {}, less than cache_read_tokens + cache_write_tokens ({cache_tokens}); include them in it",
            usage.input_tokens
        );
        return Err(ApiError::invalid_field("usage.input_tokens", problem));
    }
    Ok(())
}
