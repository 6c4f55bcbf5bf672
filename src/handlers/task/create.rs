//! The RPCs that create queued tasks, and the restrictions on what each caller may create.

use prost::Message;

use super::{
    CreatedTask, TaskDraft,
    dependencies::{resolve_batch_references, resolve_dependencies},
    insert_task, is_reserved_queue, validate_spec,
};
use crate::{
    handlers::{
        auth::{authorize, find_task_by_id},
        queue::check_backlog_limit,
    },
    model::{
        Action, ApiError, ApiResult, Caller, ErrorReason, Task,
        limits::{MAX_INHERITED_SPEC_BYTES, MAX_NAME_BYTES, ResponseSizeLimit},
        policy::Policy,
        task::Spec,
        validate,
    },
    proto::{
        BatchCreateQueuedRequest, BatchCreateQueuedResponse, CreateEachRequest, CreateEachResponse,
        CreateQueuedRequest, CreateQueuedResponse, NotifyPolicy, Requester, TaskKind, TaskSpec,
        create_each_response::{Item, item::Outcome},
    },
    tx::{Transaction, TxError, TxResult, view},
};

/// The space that a CreateEach response reserves for the error of each item.
const ITEM_ERROR_BYTES: usize = 2 * MAX_NAME_BYTES;

pub fn create_queued(
    tx: &mut Transaction,
    caller: &Caller,
    request: &CreateQueuedRequest,
) -> TxResult<CreateQueuedResponse> {
    let CreatedTask { task, existed } =
        create_for_caller(tx, caller, TaskKind::Work, request.task.as_ref())?;
    Ok(CreateQueuedResponse {
        task: Some(view::build_reconciled_preview(tx, task.id)?),
        existed,
    })
}

/// Each request succeeds or fails independently.
pub fn create_each(
    tx: &mut Transaction,
    caller: &Caller,
    request: &CreateEachRequest,
) -> TxResult<CreateEachResponse> {
    caller.require(Action::Create)?;
    validate::check_item_count("requests", request.requests.len())?;
    let mut size_limit = ResponseSizeLimit::default();
    size_limit.try_add(request.requests.len() * ITEM_ERROR_BYTES);
    let results = tx.map_isolated(&request.requests, |tx, request| {
        let response = create_queued(tx, caller, request)?;
        if !size_limit.try_add(response.encoded_len()) {
            return ErrorReason::TooLarge.reject(
                "the response reached its size limit, so this task was not created; send it again",
            );
        }
        Ok(Outcome::Created(response))
    })?;
    let outcomes = results
        .into_iter()
        .map(|result| result.unwrap_or_else(|error| Outcome::Refusal(error.into())));
    Ok(CreateEachResponse {
        items: outcomes
            .map(|outcome| Item {
                outcome: Some(outcome),
            })
            .collect(),
    })
}

/// Creates all of the tasks, or none.
pub fn batch_create_queued(
    tx: &mut Transaction,
    caller: &Caller,
    request: &BatchCreateQueuedRequest,
) -> TxResult<BatchCreateQueuedResponse> {
    caller.require(Action::Create)?;
    validate::check_item_count("tasks", request.tasks.len())?;
    let mut earlier_ids = Vec::with_capacity(request.tasks.len());
    let created = tx.try_map(
        request.tasks.iter().enumerate(),
        |tx, (index, requested)| {
            let resolved = resolve_batch_references(requested, &earlier_ids);
            earlier_ids.push(None);
            let result = resolved
                .map_err(TxError::Rejected)
                .and_then(|spec| create_for_caller(tx, caller, TaskKind::Work, Some(&spec)));
            match result {
                Ok(CreatedTask { task, existed }) => {
                    earlier_ids[index] = Some(task.id);
                    Ok((task.id.to_string(), existed))
                }
                Err(TxError::Rejected(error)) => {
                    let message = format!("tasks[{index}]: {error}; none was created");
                    ApiError { message, ..error }.into_result()
                }
                Err(TxError::CacheMiss) => Err(TxError::CacheMiss),
            }
        },
    )?;
    let (task_ids, existed) = created.into_iter().unzip();
    Ok(BatchCreateQueuedResponse { task_ids, existed })
}

/// Authorizes, validates and inserts one task that `caller` requested.
pub fn create_for_caller(
    tx: &mut Transaction,
    caller: &Caller,
    kind: TaskKind,
    requested: Option<&TaskSpec>,
) -> TxResult<CreatedTask> {
    let leased_task = authorize(tx, caller, Action::Create)?;
    let default_spec = TaskSpec::default();
    let requested = requested.unwrap_or(&default_spec);
    validate_spec(requested)?;
    let parent = resolve_parent(tx, caller, leased_task, &requested.parent_id)?;
    let mut draft = TaskDraft::new(kind, requested.clone(), parent.as_ref());
    draft.requester = caller.to_requester();
    draft.default_owner = caller.default_owner.clone();
    draft.traceparent = caller.traceparent.clone();
    if let Some(parent) = &parent
        && caller.is_model()
    {
        apply_model_restrictions(tx.policy(), &mut draft, parent)?;
    }
    let (mut spec, input) = draft.complete(tx)?;
    check_spec_access(caller, &spec)?;
    resolve_dependencies(tx, caller, &mut spec)?;
    if parent.is_some() {
        validate::check_size(
            "the task, with what it inherits,",
            spec.requested.encoded_len(),
            MAX_INHERITED_SPEC_BYTES,
        )?;
    }
    let created = insert_task(tx, spec, &input)?;
    if !caller.is_within_limits(&created.task.spec) {
        return ErrorReason::RunIdConflict.reject(format!(
            "run_id {:?} belongs to a task on another queue; use a new one",
            requested.run_id
        ));
    }
    if !created.existed {
        check_backlog_limit(tx, &created.task)?;
    }
    Ok(created)
}

/// Rejects a spec whose owner or queue `caller` may not use.
pub fn check_spec_access(caller: &Caller, spec: &Spec) -> ApiResult<()> {
    let owner = spec.owner();
    let queue = spec.queue();
    if is_reserved_queue(queue) {
        return ErrorReason::NotAllowed.reject(format!(
            "the queue {queue:?} is reserved for SOP steps; choose another"
        ));
    }
    if caller.lease().is_none() && !caller.has_owner(owner) {
        let patterns = caller.owner_patterns();
        return ErrorReason::NotAllowed.reject(format!(
            "{owner:?} is not an owner of this token; set owner_key within {patterns:?}"
        ));
    }
    if !caller.has_queue(queue) {
        let patterns = caller.queue_patterns();
        return ErrorReason::NotAllowed.reject(format!(
            "{queue:?} is not a queue of this token; set queue within {patterns:?}"
        ));
    }
    Ok(())
}

/// `leased_task` is set if the caller is a lease token, and is then the only valid parent.
fn resolve_parent(
    tx: &mut Transaction,
    caller: &Caller,
    leased_task: Option<Task>,
    parent_id: &str,
) -> TxResult<Option<Task>> {
    if parent_id.is_empty() {
        return Ok(leased_task);
    }
    let parent = find_task_by_id(tx, caller, parent_id)?;
    match leased_task {
        Some(leased_task) if leased_task.id != parent.id => {
            return ErrorReason::NotAllowed
                .reject("a model may create children only of its own task; omit parent_id");
        }
        Some(_) => {}
        None => caller.require_owner(&parent)?,
    }
    Ok(Some(parent))
}

/// A model chooses the work of its child. The owner, routing and retry policy are the parent's.
fn apply_model_restrictions(
    policy: &Policy,
    draft: &mut TaskDraft,
    parent: &Task,
) -> ApiResult<()> {
    let child = &mut draft.requested;
    let inherited = &parent.spec.requested;
    let is_overridden = |value: &str, inherited: &str| !value.is_empty() && value != inherited;
    let restricted_fields = [
        ("runtime", child.runtime != 0),
        ("scope", child.scope != 0),
        (
            "owner_key",
            is_overridden(&child.owner_key, &inherited.owner_key),
        ),
        (
            "requester_session_key",
            !child.requester_session_key.is_empty(),
        ),
        ("child_session_key", !child.child_session_key.is_empty()),
        ("origin", !child.origin.is_empty()),
        ("notify_policy", child.notify_policy != 0),
        ("queue", is_overridden(&child.queue, &inherited.queue)),
        ("priority", child.priority != 0),
        ("not_before", child.not_before.is_some()),
        ("retry", child.retry.is_some()),
        ("concurrency", child.concurrency.is_some()),
    ];
    if let Some((field, _)) = restricted_fields.iter().find(|(_, is_set)| *is_set) {
        return ErrorReason::NotAllowed
            .reject(format!("a model may not set a child's {field}; omit it"));
    }
    if is_overridden(&child.agent_id, &inherited.agent_id) {
        check_delegate(policy, &inherited.agent_id, &child.agent_id)?;
    } else {
        child.agent_id.clear();
    }
    child.owner_key.clear();
    child.queue.clear();
    child.set_notify_policy(NotifyPolicy::Silent);
    child.retry = inherited.retry;
    child.timeout = child.timeout.or(inherited.timeout);
    draft.requester = Requester {
        by_model: true,
        ..parent.spec.requester.clone()
    };
    Ok(())
}

fn check_delegate(policy: &Policy, parent_agent_id: &str, agent_id: &str) -> ApiResult<()> {
    let delegates = policy
        .agents
        .get(parent_agent_id)
        .map_or(&[][..], |agent| &agent.delegates);
    let is_enabled = policy
        .agents
        .get(agent_id)
        .is_some_and(|agent| agent.enabled);
    if is_enabled && delegates.iter().any(|delegate| delegate == agent_id) {
        return Ok(());
    }
    ErrorReason::AgentIneligible.reject(format!(
        "{agent_id:?} is not an enabled delegate of this agent; its delegates are {delegates:?}"
    ))
}
