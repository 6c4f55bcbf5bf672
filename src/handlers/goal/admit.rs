//! The admission of a goal, for GoalAdmit and for schedules. It is the only way to create one.

use super::manage::{get_reconciled_goal, validate_objective};
use crate::{
    handlers::{
        auth::authorize,
        task::{CreatedTask, TaskDraft, check_spec_access, insert_task, validate_spec},
        usage::list_limited_tasks,
    },
    kv::{Index, compute_digest},
    model::{
        Action, ApiResult, Caller, ErrorReason, Key, Task,
        budget::{merge_limits, parse_limits},
        goal::{BY_MODEL_OWNER_KEY, BY_ROUTE_KEY, Goal},
        policy::{Agent, DEFAULT_NAME, Policy},
        task::Spec,
    },
    proto::{GoalAdmitRequest, GoalAdmitResponse, Limits, Requester, TaskKind, TaskSpec},
    tx::{Transaction, TxResult},
};

pub fn admit_goal(
    tx: &mut Transaction,
    caller: &Caller,
    request: &GoalAdmitRequest,
) -> TxResult<GoalAdmitResponse> {
    let CreatedTask { task, existed } = create_goal(tx, caller, request)?;
    Ok(GoalAdmitResponse {
        goal: Some(get_reconciled_goal(tx, task.id)?),
        existed,
    })
}

/// Checks everything but conflicts with live goals. Returns the goal's spec and objective.
pub fn authorize_goal(
    tx: &mut Transaction,
    caller: &Caller,
    request: &GoalAdmitRequest,
) -> TxResult<(Spec, String)> {
    let caller_task = authorize(tx, caller, Action::AdmitGoal)?;
    validate_objective(&request.objective)?;
    parse_limits(request.limits)?;
    let (spec, objective) = create_draft(caller, caller_task.as_ref(), request)?.complete(tx)?;
    if let Some(caller_task) = &caller_task
        && let Some(limited_task) = list_limited_tasks(tx, caller_task)?.first()
    {
        return ErrorReason::NotAllowed.reject(format!(
            "a model may not start a goal, since the limits of {limited_task} would not cover it; \
             spawn a child task"
        ));
    }
    check_spec_access(caller, &spec)?;
    check_policy(tx.policy(), &spec)?;
    Ok((spec, objective))
}

pub fn create_goal(
    tx: &mut Transaction,
    caller: &Caller,
    request: &GoalAdmitRequest,
) -> TxResult<CreatedTask> {
    let (spec, objective) = authorize_goal(tx, caller, request)?;
    let requester = spec.requester.clone();
    let agent_id = spec.requested.agent_id.clone();
    let CreatedTask { task, existed } = insert_task(tx, spec, &objective)?;
    // A lease token cannot read a goal outside its tree, but may retry its own request.
    let is_own_request =
        task.spec.requester == requester && task.spec.requested.agent_id == agent_id;
    if !is_own_request && !caller.can_read(&task.spec) {
        return ErrorReason::RunIdConflict.reject(format!(
            "run_id {:?} belongs to another caller's goal; use a new one",
            request.run_id
        ));
    }
    if !existed {
        insert_goal(tx, caller, &task.spec, parse_limits(request.limits)?)?;
    }
    Ok(CreatedTask { task, existed })
}

fn insert_goal(
    tx: &mut Transaction,
    caller: &Caller,
    spec: &Spec,
    requested_limits: Limits,
) -> TxResult<()> {
    let mut goal = Goal {
        id: spec.id,
        objective: spec.input.clone(),
        objective_revision: 1,
        limits: merge_limits(tx.policy().goals.limits.into(), requested_limits),
        is_live: true,
        ..Goal::default()
    };
    let Requester {
        route,
        principal,
        by_model,
        ..
    } = &spec.requester;
    let agent_id = spec.requested.agent_id.as_bytes();
    if !route.is_empty() {
        goal.route_key = compute_digest(&[agent_id, route.as_bytes(), principal.as_bytes()]);
        let live_goals = list_live_goals(tx, &BY_ROUTE_KEY, &goal.route_key)?;
        let conflict = live_goals
            .iter()
            .find(|other| has_same_tenant(caller, spec, &other.spec));
        check_no_conflict(conflict, "route and principal")?;
    }
    if *by_model {
        goal.model_owner_key = compute_digest(&[agent_id, spec.owner().as_bytes()]);
        let live_goals = list_live_goals(tx, &BY_MODEL_OWNER_KEY, &goal.model_owner_key)?;
        check_no_conflict(live_goals.first(), "owner")?;
    }
    tx.insert(goal);
    Ok(())
}

fn list_live_goals(tx: &mut Transaction, index: &Index<Goal>, key: &[u8]) -> TxResult<Vec<Task>> {
    let goals = tx.scan(index, Key::new().bytes(key).prefix_range(), usize::MAX)?;
    tx.try_map(goals, |tx, goal| tx.get_task(goal.id))
}

/// The tenant of a token with an owner limit is its owners. That of any other caller is the new
/// goal's owner, and the goals of the same credential.
fn has_same_tenant(caller: &Caller, new_goal: &Spec, live_goal: &Spec) -> bool {
    if caller.owner_patterns().is_empty() {
        new_goal.owner() == live_goal.owner()
            || new_goal.requester.credential == live_goal.requester.credential
    } else {
        caller.has_owner(live_goal.owner())
    }
}

/// `scope` names what `conflict` shares with the new goal, apart from the agent.
fn check_no_conflict(conflict: Option<&Task>, scope: &str) -> ApiResult<()> {
    match conflict {
        Some(goal) => ErrorReason::GoalActive.reject(format!(
            "goal {} is still live for this agent's {scope}; update, complete or cancel it",
            goal.id
        )),
        None => Ok(()),
    }
}

/// `caller_task` is the task of the caller's lease token, if the caller is a model.
fn create_draft(
    caller: &Caller,
    caller_task: Option<&Task>,
    request: &GoalAdmitRequest,
) -> ApiResult<TaskDraft<'static>> {
    let GoalAdmitRequest {
        objective: input,
        agent_id,
        run_id,
        label,
        owner_key,
        origin,
        labels,
        priority,
        concurrency,
        ..
    } = request.clone();
    let mut requested = TaskSpec {
        input,
        agent_id,
        run_id,
        label,
        owner_key,
        origin,
        labels,
        priority,
        concurrency,
        ..TaskSpec::default()
    };
    validate_spec(&requested)?;
    if caller.is_model()
        && request
            .limits
            .is_some_and(|limits| limits != Limits::default())
    {
        return ErrorReason::NotAllowed.reject("a model may not set a goal's limits; omit them");
    }
    if caller.is_model() && (request.priority != 0 || request.concurrency.is_some()) {
        return ErrorReason::NotAllowed
            .reject("a model may not set a goal's priority or concurrency; omit them");
    }
    let mut requester = caller.to_requester();
    if let Some(caller_task) = caller_task {
        requested = inherit_from_caller(requested, &caller_task.spec)?;
        if caller_task.is_cancelled() {
            return ErrorReason::ParentClosed.reject(format!(
                "{caller_task} is being cancelled, so it cannot start a goal; stop now"
            ));
        }
        requester = Requester {
            by_model: true,
            ..caller_task.spec.requester.clone()
        };
    }
    if requested.agent_id.is_empty() {
        requested.agent_id = DEFAULT_NAME.into();
    }
    let mut draft = TaskDraft::new(TaskKind::Goal, requested, None);
    draft.requester = requester;
    draft.default_owner = caller.default_owner.clone();
    draft.traceparent = caller.traceparent.clone();
    Ok(draft)
}

/// A model's goal has the owner, agent and tools of the model's task.
fn inherit_from_caller(requested: TaskSpec, caller_spec: &Spec) -> ApiResult<TaskSpec> {
    if !requested.owner_key.is_empty() || !requested.origin.is_empty() {
        return ErrorReason::NotAllowed
            .reject("a model may not set a goal's owner_key or origin; omit them");
    }
    if matches!(caller_spec.root_kind, TaskKind::Goal | TaskKind::SopRun) {
        return ErrorReason::NotAllowed
            .reject("a model may not start a goal from inside a goal or an SOP run");
    }
    let TaskSpec {
        scope,
        owner_key,
        requester_session_key,
        origin,
        tools,
        agent_id,
        ..
    } = caller_spec.requested.clone();
    let agent_id = if agent_id.is_empty() {
        DEFAULT_NAME.into()
    } else {
        agent_id
    };
    if !requested.agent_id.is_empty() && requested.agent_id != agent_id {
        return ErrorReason::AgentIneligible.reject(format!(
            "a model may request only its own agent_id, {agent_id:?}, got {:?}",
            requested.agent_id
        ));
    }
    Ok(TaskSpec {
        scope,
        owner_key,
        requester_session_key,
        origin,
        tools,
        agent_id,
        ..requested
    })
}

fn check_policy(policy: &Policy, spec: &Spec) -> ApiResult<()> {
    if !policy.goals.enabled {
        return ErrorReason::NotAllowed
            .reject("goals are disabled; set goals.enabled in the config file");
    }
    let agent_id = &spec.requested.agent_id;
    let agent = get_eligible_agent(policy, agent_id)
        .map_err(|reason| ErrorReason::AgentIneligible.with_message(reason))?;
    if spec.requester.by_model && !agent.model_goals {
        return ErrorReason::AgentIneligible.reject(format!(
            "a model may not start goals for {agent_id:?}; set its model_goals"
        ));
    }
    let surface = &spec.requester.surface;
    match &policy.goals.surfaces {
        Some(allowed) if !allowed.contains(surface) => ErrorReason::NotAllowed.reject(format!(
            "goals may not start from the surface {surface:?}; goals.surfaces allows {allowed:?}"
        )),
        _ => Ok(()),
    }
}

/// The error states why the agent cannot work on goals.
pub fn get_eligible_agent<'a>(policy: &'a Policy, name: &str) -> Result<&'a Agent, String> {
    match policy.agents.get(name) {
        None => Err(format!(
            "no agent is named {name:?}; the agents are {:?}",
            Vec::from_iter(policy.agents.keys())
        )),
        Some(agent) if !agent.enabled => Err(format!(
            "the agent {name:?} is disabled; enable it in the config file"
        )),
        Some(agent) if !agent.goals => Err(format!(
            "the agent {name:?} accepts no goals; set its `goals` to true"
        )),
        Some(agent) => Ok(agent),
    }
}
