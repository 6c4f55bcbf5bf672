//! Decides whether a trigger creates a run.

use std::time::Duration;

use super::{
    agents::{check_step_agents, check_step_queues},
    catalog::find_sop,
    runs::{count_runs, list_live_runs},
};
use crate::{
    handlers::{
        auth::find_run_id_holder,
        task::{TaskDraft, check_spec_access, insert_task, validate_spec},
    },
    model::{
        Action, ApiResult, Caller, ErrorReason, Id, Task,
        schedule::Schedule,
        sop_run::{BY_END_TIME, BY_SOP, RunPhase, SopRun, sop_range},
        task::Spec,
        time::{JUMP_THRESHOLD, format_duration},
        validate,
    },
    proto::{
        self, Admission, Requester, Runtime, SopRunRequest, SopRunResponse, TaskKind, TaskSpec,
        ToolPolicy,
    },
    sop::{AdmissionPolicy, Priority, Sop},
    tool_policy::{SOP_CONTROL_TOOLS, expand_tool_names},
    tx::{Transaction, TxResult, view::build_preview},
};

/// The limit on one SOP's runs that are deferred or at gates.
const MAX_WAITING_RUNS: usize = 100;

/// The outcome of a trigger.
pub struct AdmissionResult {
    pub admission: Admission,
    pub task_id: Option<Id>,
    pub reason: String,
    /// The trigger was skipped by `cooldown_secs`, as the SOP's author intended.
    pub is_cooldown: bool,
}

impl AdmissionResult {
    pub fn new(admission: Admission, task_id: Option<Id>, reason: impl Into<String>) -> Self {
        Self {
            admission,
            task_id,
            reason: reason.into(),
            is_cooldown: false,
        }
    }

    pub fn skipped(reason: impl Into<String>) -> Self {
        Self::new(Admission::Skipped, None, reason)
    }

    fn coalesced(run_id: Id, reason: &str) -> Self {
        Self::new(Admission::Coalesced, Some(run_id), reason)
    }

    fn accepted(task: &Task) -> Self {
        match task.start_time {
            Some(_) => Self::new(Admission::Started, Some(task.id), ""),
            None => Self::new(
                Admission::Deferred,
                Some(task.id),
                "it starts when the runs ahead of it release a slot",
            ),
        }
    }
}

pub fn run_sop(
    tx: &mut Transaction,
    caller: &Caller,
    request: &SopRunRequest,
) -> TxResult<SopRunResponse> {
    caller.require(Action::Manage)?;
    validate::check_payload("payload", &request.payload)?;
    let requested = TaskSpec {
        run_id: request.run_id.clone(),
        owner_key: request.owner_key.clone(),
        origin: request.origin.clone(),
        agent_id: request.agent_id.clone(),
        limits: request.limits,
        ..TaskSpec::default()
    };
    validate_spec(&requested)?;
    let sop = find_sop(tx.policy(), &request.name)?;
    let spec = authorize_run(tx, caller, &sop, requested)?;

    let result = match find_run_id_holder(tx, &spec)? {
        Some(existing) => resolve_duplicate_request(tx, &existing, &sop, &request.payload)?,
        None => admit_run(tx, &sop, spec, &request.payload)?,
    };
    let task = result.task_id.map(|id| tx.get_task(id)).transpose()?;
    let view = task.map(|task| {
        if caller.can_read(&task.spec) {
            build_preview(tx, &task)
        } else {
            // The trigger was coalesced into another owner's run.
            proto::Task {
                id: task.id.to_string(),
                ..proto::Task::default()
            }
        }
    });
    Ok(SopRunResponse {
        admission: result.admission.into(),
        task: view,
        reason: result.reason,
    })
}

/// Returns the spec of a run of `sop`, unless its owner or one of its queues is outside the limits
/// of `caller`.
pub fn authorize_run(
    tx: &Transaction,
    caller: &Caller,
    sop: &Sop,
    mut requested: TaskSpec,
) -> ApiResult<Spec> {
    let notify_owner = &tx.policy().sop.notify_owner;
    if requested.owner_key.is_empty() && caller.has_owner(notify_owner) {
        requested.owner_key.clone_from(notify_owner);
    }
    let mut spec = build_run_spec(tx, sop, requested, caller.to_requester())?;
    spec.traceparent.clone_from(&caller.traceparent);
    check_spec_access(caller, &spec)?;
    check_step_queues(caller, sop)?;
    Ok(spec)
}

/// Admits a schedule's trigger.
pub fn admit_scheduled_run(tx: &mut Transaction, schedule: &Schedule) -> TxResult<AdmissionResult> {
    let sop = find_sop(tx.policy(), &schedule.sop_name)?;
    if let Some(&id) = schedule.recent_task_ids.last()
        && let Some(last_run) = tx.find_readable::<SopRun>(id)?
    {
        match last_run.phase {
            RunPhase::Deferred => {
                return Ok(AdmissionResult::coalesced(
                    id,
                    "the last run is still deferred",
                ));
            }
            RunPhase::AtGate if last_run.gate_count == 1 => {
                return Ok(AdmissionResult::coalesced(
                    id,
                    "the last run is still at its first gate",
                ));
            }
            RunPhase::AtGate | RunPhase::Approved | RunPhase::Executing | RunPhase::Ended => {}
        }
    }
    let requested = TaskSpec {
        owner_key: schedule.get_owner(tx.policy()).into(),
        runtime: Runtime::Cron.into(),
        limits: schedule.sop_limits.as_deref().copied(),
        ..TaskSpec::default()
    };
    let spec = build_run_spec(tx, &sop, requested, schedule.requester.clone())?;
    admit_run(tx, &sop, spec, "")
}

fn build_run_spec(
    tx: &Transaction,
    sop: &Sop,
    requested: TaskSpec,
    requester: Requester,
) -> ApiResult<Spec> {
    let agent = sop.agent.as_ref().unwrap_or(&requested.agent_id).clone();
    check_step_agents(tx.policy(), sop, &agent)?;
    let requested = TaskSpec {
        // Set after the draft is completed, so that this agent's tools do not limit other agents' steps.
        agent_id: String::new(),
        label: sop.name.clone(),
        labels: [("sop".into(), sop.name.clone())].into(),
        queue: agent.clone(),
        priority: match sop.priority {
            Priority::Low => -1,
            Priority::Normal => 0,
            Priority::High => 1,
            Priority::Critical => 2,
        },
        tools: Some(ToolPolicy {
            deny: expand_tool_names(SOP_CONTROL_TOOLS),
            ..ToolPolicy::default()
        }),
        ..requested
    };
    let mut draft = TaskDraft::new(TaskKind::SopRun, requested, None);
    draft.requester = requester;
    let (mut spec, _) = draft.complete(tx)?;
    spec.requested.agent_id = agent;
    Ok(spec)
}

/// Returns `existing`, which has the request's run id, if it also has the same SOP and payload.
fn resolve_duplicate_request(
    tx: &mut Transaction,
    existing: &Task,
    sop: &Sop,
    payload: &str,
) -> TxResult<AdmissionResult> {
    let has_same_sop = tx
        .get::<SopRun>(existing.id)?
        .is_some_and(|run| run.sop_name == sop.name);
    if has_same_sop && existing.spec.input.has_text(payload) {
        return Ok(AdmissionResult::accepted(existing));
    }
    let run_id = &existing.spec.requested.run_id;
    ErrorReason::RunIdConflict.reject(format!("the run id {run_id:?} belongs to {existing}, which has a different SOP or payload; use a new one"))
}

fn admit_run(
    tx: &mut Transaction,
    sop: &Sop,
    spec: Spec,
    payload: &str,
) -> TxResult<AdmissionResult> {
    if sop.cooldown_secs > 0 {
        tx.prefetch_scan(&BY_SOP, sop_range(&sop.name), usize::MAX);
        if let Some(reason) = find_cooldown_reason(tx, sop)? {
            return Ok(AdmissionResult {
                is_cooldown: true,
                ..AdmissionResult::skipped(reason)
            });
        }
    }
    let live_runs = list_live_runs(tx, &sop.name)?;
    let executing_count = count_runs(&live_runs, RunPhase::Executing);
    if sop.admission == AdmissionPolicy::Coalesce {
        // A run whose task has ended stays in the index until its last step has stopped.
        let tasks = tx.try_map(&live_runs, |tx, run| tx.salvage_task(run.id))?;
        if let Some(task) = tasks
            .iter()
            .flatten()
            .find(|task| task.is_live() && !task.is_quarantined())
        {
            return Ok(AdmissionResult::coalesced(
                task.id,
                "a run is live, and the policy is coalesce",
            ));
        }
    }
    if sop.admission == AdmissionPolicy::Drop
        && executing_count >= sop.max_concurrent as usize
        && let Some(run) = live_runs.first()
    {
        return Ok(AdmissionResult::skipped(format!(
            "run {} is executing, no slot is free, and the policy is drop",
            run.id
        )));
    }
    if live_runs.len() - executing_count >= MAX_WAITING_RUNS {
        return Ok(AdmissionResult::skipped(format!(
            "{MAX_WAITING_RUNS} runs are deferred or at gates; decide or cancel some"
        )));
    }
    let task = insert_task(tx, spec, payload)?.task;
    tx.insert(SopRun::new(&task, sop));
    tx.reconcile_pending()?;
    Ok(AdmissionResult::accepted(&tx.get_task(task.id)?))
}

/// Returns the reason to skip a trigger, if the latest run ended less than `cooldown_secs` ago.
fn find_cooldown_reason(tx: &mut Transaction, sop: &Sop) -> TxResult<Option<String>> {
    let cooldown = Duration::from_secs(sop.cooldown_secs.into());
    if cooldown.is_zero() {
        return Ok(None);
    }
    // After a backward jump of the clock, the latest runs appear to end in the future.
    let mut range = sop_range(&sop.name);
    range.start = range.start.time_descending(tx.now() + JUMP_THRESHOLD);
    let Some(last_run) = tx.find_first(&BY_END_TIME, range)? else {
        return Ok(None);
    };
    let remaining = last_run
        .end_time
        .map_or_default(|end_time| end_time + cooldown - tx.now());
    Ok((!remaining.is_zero()).then(|| {
        format!(
            "the cooldown after run {} ends in {}",
            last_run.id,
            format_duration(remaining)
        )
    }))
}
