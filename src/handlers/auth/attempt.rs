//! Resolves the attempt to which a request applies.

use super::lookup::{find_task_by_ref, task_not_found_error};
use crate::{
    model::{
        ApiError, ApiResult, Caller, ErrorReason, Task,
        lease_token::{LeaseState, LeaseToken},
    },
    proto::TaskRef,
    tx::{Transaction, TxResult},
};

/// Returns the attempt of `lease_token`, or else of the bearer's lease, or else of `task_ref`.
pub fn resolve_attempt(
    tx: &mut Transaction,
    caller: &Caller,
    lease_token: &str,
    task_ref: &Option<TaskRef>,
) -> TxResult<(Task, LeaseToken)> {
    let lease = match (lease_token, caller.lease()) {
        ("", None) if task_ref.is_some() => {
            let task = find_task_by_ref(tx, caller, task_ref)?;
            let lease = infer_lease(caller, &task)?;
            return Ok((task, lease));
        }
        ("", None) => {
            return ApiError::invalid_field("lease_token", "is empty; give the lease's token")
                .into_result();
        }
        ("", Some(bearer_lease)) => {
            if task_ref.is_some()
                && find_task_by_ref(tx, caller, task_ref)?.id != bearer_lease.task_id
            {
                return ErrorReason::NotAllowed.reject(format!(
                    "this lease token is valid only for task {}; omit `task`",
                    bearer_lease.task_id
                ));
            }
            *bearer_lease
        }
        _ => LeaseToken::verify(lease_token, &tx.metadata().signing_key).ok_or_else(|| {
            ApiError::invalid_field(
                "lease_token",
                "was not issued by this server; pass the lease's complete token",
            )
        })?,
    };
    let not_found_error = || task_not_found_error("id", &lease.task_id.to_string());
    let task = tx.find_task(lease.task_id)?.ok_or_else(not_found_error)?;
    match caller.lease() {
        Some(bearer_lease) if *bearer_lease == lease => Ok((task, lease)),
        None if caller.can_lease(&task.spec) => Ok((task, lease)),
        _ if caller.can_read(&task.spec) => ErrorReason::NotAllowed.reject(format!(
            "{task} can be reported on only by a worker of its queue"
        )),
        _ => not_found_error().into_result(),
    }
}

/// Returns the task of `lease_token`, or else of the bearer's lease, if that lease is running.
pub fn resolve_running_attempt(
    tx: &mut Transaction,
    caller: &Caller,
    lease_token: &str,
) -> TxResult<Task> {
    let (task, lease) = resolve_attempt(tx, caller, lease_token, &None)?;
    if lease.get_state(&task) != LeaseState::Running {
        return lease.to_lease_lost_error().into_result();
    }
    Ok(task)
}

/// Only a lease token distinguishes attempts, so a request without one applies to a first attempt.
fn infer_lease(caller: &Caller, task: &Task) -> ApiResult<LeaseToken> {
    if task.attempt == 0 {
        return Err(task.wrong_status_error("it has attempt = 0, so call Start first"));
    }
    let is_holder = task.latest_attempt.credential_name == caller.name() || caller.is_operator();
    if !caller.can_lease(&task.spec) || !is_holder {
        return ErrorReason::NotAllowed.reject(format!(
            "{task} was started by another credential; give its lease_token"
        ));
    }
    if task.attempt > 1 {
        return ErrorReason::LeaseLost.reject(format!(
            "{task} is on attempt {}; give that attempt's lease_token",
            task.attempt
        ));
    }
    Ok(LeaseToken::from_task(task))
}
