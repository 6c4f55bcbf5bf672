//! Starts an attempt and issues its lease.

use std::time::Duration;

use super::dependencies::list_dependency_results;
use crate::{
    handlers::{
        delivery::enqueue_change_delivery,
        queue::apply_queue_settings,
        usage::{is_covered_by_quota, list_tree_budgets, merge_budgets},
    },
    kv::compute_digest,
    model::{
        ApiResult, Caller, Task, budget::is_metered, lease_token::LeaseToken, task::Attempt,
        time::to_proto_duration, validate,
    },
    proto::{EventType, Lease, TaskStatus, WaitingFor},
    tx::{Transaction, TxResult, payload, view},
};

/// The validated fields that all requests for a lease have.
pub struct LeaseRequest<'a> {
    pub credential_name: &'a str,
    pub worker_id: &'a str,
    pub host: &'a str,
    /// Empty if the request has no `request_id`.
    pub request_digest: Vec<u8>,
    pub lease_ttl: Duration,
}

impl<'a> LeaseRequest<'a> {
    pub fn new(
        tx: &Transaction,
        caller: &'a Caller,
        worker_id: &'a str,
        request_id: &str,
        lease_ttl: Option<prost_types::Duration>,
    ) -> ApiResult<Self> {
        validate::check_name("worker_id", worker_id)?;
        validate::check_name("request_id", request_id)?;
        let credential_name = caller.name();
        let request_digest = if request_id.is_empty() {
            Vec::new()
        } else {
            compute_digest(&[credential_name, worker_id, request_id].map(str::as_bytes))
        };
        let lease_ttl = validate::parse_duration("lease_ttl", lease_ttl)?
            .unwrap_or_else(|| tx.policy().tasks.lease_ttl.as_duration());
        Ok(Self {
            credential_name,
            worker_id,
            host: "",
            request_digest,
            lease_ttl,
        })
    }

    /// Returns an attempt whose lease token fences all tokens up to that of `previous`.
    pub fn create_attempt(&self, tx: &Transaction, previous: &Attempt) -> Attempt {
        Attempt {
            fencing_token: previous.fencing_token.wrapping_add(1),
            issue_time: tx.now(),
            finalized_mask: previous.finalized_mask << 1,
            paused_mask: previous.paused_mask << 1,
            credential_name: self.credential_name.into(),
            worker_id: self.worker_id.into(),
            host: self.host.into(),
            request_digest: self.request_digest.clone(),
            lease_ttl: self.lease_ttl,
            expire_time: tx.service_time() + self.lease_ttl,
            ..Attempt::default()
        }
    }
}

/// `task` must be ready for a worker, and counted against the limits of its queue.
pub fn start_attempt(
    tx: &mut Transaction,
    request: &LeaseRequest,
    mut task: Task,
) -> TxResult<Lease> {
    let timeout_time = tx.service_time() + task.spec.timeout();
    let state = &mut *task;
    state.latest_attempt = Attempt {
        timeout_time,
        ..request.create_attempt(tx, &state.latest_attempt)
    };
    state.attempt = state.attempt.saturating_add(1);
    state.start_time = Some(tx.now());
    state.status = TaskStatus::Running;
    state.waiting_for = WaitingFor::Unspecified;
    payload::set_result(tx, state, "");
    apply_queue_settings(tx, &mut task);
    tx.record_event(&mut task, EventType::Started, "");
    enqueue_change_delivery(tx, &mut task)?;
    build_lease(tx, &task)
}

/// Builds the lease of the latest attempt of `task`.
pub fn build_lease(tx: &mut Transaction, task: &Task) -> TxResult<Lease> {
    let budgets = list_tree_budgets(tx, task)?;
    Ok(Lease {
        token: LeaseToken::from_task(task).sign(&tx.metadata().signing_key),
        task: Some(view::build_full_view(tx, task)?),
        ttl: Some(to_proto_duration(task.latest_attempt.lease_ttl)),
        traceparent: task.spec.traceparent.clone(),
        agent: task.spec.agent_profile.as_deref().cloned(),
        metered: budgets
            .iter()
            .any(|budget| is_metered(&budget.allowance.limits))
            || is_covered_by_quota(tx, &task.spec)?,
        budget: merge_budgets(&budgets),
        dependencies: list_dependency_results(tx, task)?,
    })
}
