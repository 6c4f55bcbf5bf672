//! Approval gates, at which an SOP run, or a task that asked for approval, pauses until a person decides.

use data_encoding::BASE64URL_NOPAD;

use crate::{
    handlers::{
        auth::{has_task_queue, scan_accessible},
        task::{
            CancelMode, add_blocker, cancel_tree, create_blocker, decide_approval, remove_blockers,
        },
    },
    model::{
        Action, ApiError, Caller, ErrorReason, Id, Key, Task, WallTime,
        limits::truncate_to_response_size,
        payload::Payload,
        saved_step::BY_OPEN_TIME,
        sop_run::{BY_GATE, OpenGate, RunPhase, SopRun},
        task::format_status,
        validate,
    },
    proto::{
        Decision, EventType, Gate, PauseReason, SopDecideRequest, SopDecideResponse,
        SopPendingRequest, SopPendingResponse,
    },
    tx::{Transaction, TxResult, payload, view::build_reconciled_preview},
};

/// An upper bound for the fields of a `Gate` other than its prompt and context.
const GATE_OVERHEAD_BYTES: usize = 512;

/// The caller saves `run`.
pub fn open_gate(
    tx: &mut Transaction,
    run: &mut SopRun,
    prompt: String,
    context: &str,
) -> TxResult<()> {
    let mut task = tx.get_task(run.id)?;
    run.gate_count += 1;
    run.phase = RunPhase::AtGate;
    let blocker = create_blocker(
        PauseReason::Approval,
        format!("{prompt} (gate {})", format_gate_id(run.id, run.gate_count)),
    );
    let context = payload::store_payload(tx, &mut task, context);
    run.open_gate = Some(Box::new(OpenGate {
        open_time: tx.now(),
        prompt,
        context,
    }));
    task.wake_time = None;
    add_blocker(tx, &mut task, blocker)
}

/// The caller saves `task` and `run`.
pub fn close_gate(tx: &mut Transaction, task: &mut Task, run: &mut SopRun) {
    if let Some(gate) = run.open_gate.take() {
        payload::discard_payload(tx, task, &gate.context);
    }
}

pub fn decide_gate(
    tx: &mut Transaction,
    caller: &Caller,
    request: &SopDecideRequest,
) -> TxResult<SopDecideResponse> {
    caller.require(Action::Decide)?;
    validate::check_required_name("gate_id", &request.gate_id)?;
    let decision = validate::parse_enum("decision", request.decision)?;
    let verb = match decision {
        Decision::Approve => "approved",
        Decision::Deny => "denied",
        Decision::Unspecified => {
            return ApiError::invalid_field("decision", "is unset; choose APPROVE or DENY")
                .into_result();
        }
    };
    let (mut task, run) = find_task_at_gate(tx, caller, &request.gate_id)?;
    let task_id = task.id;
    let reason = match request.reason.as_str() {
        "" => String::new(),
        reason => format!(": {reason}"),
    };
    let summary = format!("{} {verb} gate {}{reason}", caller.name(), request.gate_id);
    match run {
        None => {
            tx.record_event(&mut task, EventType::Updated, &summary);
            decide_approval(tx, caller, &mut task, decision, &format!("{verb}{reason}"))?;
        }
        Some(_) if decision == Decision::Deny => {
            cancel_tree(tx, task, &summary, CancelMode::Graceful)?;
        }
        Some(mut run) => {
            close_gate(tx, &mut task, &mut run);
            run.phase = RunPhase::Approved;
            tx.update(run);
            tx.record_event(&mut task, EventType::Updated, &summary);
            remove_blockers(tx, &mut task, |blocker| {
                blocker.reason() == PauseReason::Approval
            })?;
        }
    }
    Ok(SopDecideResponse {
        task: Some(build_reconciled_preview(tx, task_id)?),
    })
}

/// An open gate, before its context is loaded.
struct ListedGate {
    key: Key,
    gate: Gate,
    context: Payload,
}

pub fn list_pending_gates(
    tx: &mut Transaction,
    caller: &Caller,
    request: &SopPendingRequest,
) -> TxResult<SopPendingResponse> {
    caller.require(Action::Decide)?;
    let page_size = validate::parse_page_size(request.page_size)?;
    validate::check_name("page_token", &request.page_token)?;
    let start_key = BASE64URL_NOPAD
        .decode(request.page_token.as_bytes())
        .map_err(|_| validate::invalid_page_token_error())?;
    let listed_gates = scan_gates(tx, caller, Key::from(&start_key[..]), page_size + 1)?;
    let page = truncate_to_response_size(listed_gates.iter().take(page_size), |listed| {
        GATE_OVERHEAD_BYTES + listed.gate.prompt.len() + listed.context.size_bytes()
    });
    // A gate whose context is unreadable is omitted, so that the others can still be listed.
    let gates = tx.map_isolated(page, |tx, listed| {
        Ok(Gate {
            context: payload::load_text(tx, &listed.context)?,
            ..listed.gate.clone()
        })
    })?;
    let next_gate = listed_gates.get(gates.len());
    Ok(SopPendingResponse {
        gates: gates.into_iter().flatten().collect(),
        next_page_token: next_gate.map_or_default(|listed| BASE64URL_NOPAD.encode(&listed.key)),
    })
}

/// Returns up to `limit` gates of SOP runs and `limit` of other tasks, oldest first.
fn scan_gates(
    tx: &mut Transaction,
    caller: &Caller,
    start_key: Key,
    limit: usize,
) -> TxResult<Vec<ListedGate>> {
    let range = start_key.range_to_end();
    let is_accessible = |tx: &mut Transaction, owner: &str, task_id: Id| -> TxResult<bool> {
        Ok(caller.has_owner(owner) && has_task_queue(tx, caller, task_id)?)
    };
    let (runs, approvals) = tx.join(
        |tx| {
            scan_accessible(tx, &BY_GATE, range.clone(), limit, |tx, run| {
                is_accessible(tx, &run.owner, run.id)
            })
        },
        |tx| {
            scan_accessible(tx, &BY_OPEN_TIME, range.clone(), limit, |tx, gate| {
                is_accessible(tx, &gate.owner, gate.id)
            })
        },
    )?;
    let run_gates = runs.iter().filter_map(|run| {
        let gate = run.open_gate.as_ref()?;
        Some(ListedGate {
            key: (BY_GATE.key)(run)?,
            gate: Gate {
                sop: run.sop_name.clone(),
                step: run.execution.step_number.unwrap_or_default() as i32,
                ..build_gate(run.id, run.gate_count, &gate.prompt, gate.open_time)
            },
            context: gate.context.clone(),
        })
    });
    let task_gates = approvals.iter().filter_map(|gate| {
        Some(ListedGate {
            key: (BY_OPEN_TIME.key)(gate)?,
            gate: build_gate(gate.id, gate.number, &gate.prompt, gate.open_time),
            context: Payload::default(),
        })
    });
    let mut gates: Vec<_> = run_gates.chain(task_gates).collect();
    gates.sort_by(|left, right| left.key.cmp(&right.key));
    Ok(gates)
}

fn build_gate(task_id: Id, gate_number: u32, prompt: &str, open_time: WallTime) -> Gate {
    Gate {
        id: format_gate_id(task_id, gate_number),
        task_id: task_id.to_string(),
        prompt: prompt.into(),
        open_time: Some(open_time.to_timestamp()),
        ..Gate::default()
    }
}

/// Also returns the task's run if it is an SOP run.
fn find_task_at_gate(
    tx: &mut Transaction,
    caller: &Caller,
    gate_id: &str,
) -> TxResult<(Task, Option<SopRun>)> {
    let not_found_error = || {
        ErrorReason::NotFound.with_message(format!(
            "no gate has the id {gate_id:?}; list them with `tasklease sop pending` or SopPending"
        ))
    };
    let (task_id, gate_number) = parse_gate_id(gate_id).ok_or_else(not_found_error)?;
    let (run, task) = tx.join(|tx| tx.get::<SopRun>(task_id), |tx| tx.find_task(task_id))?;
    let task = task.filter(|task| caller.is_within_limits(&task.spec));
    let task = task.ok_or_else(not_found_error)?;
    let (gate_count, is_open) = match &run {
        Some(run) => (run.gate_count, run.open_gate.is_some()),
        None => (
            task.get_journal().gate_count,
            task.is_blocked_by(PauseReason::Approval),
        ),
    };
    if !(1..=gate_count).contains(&gate_number) {
        return not_found_error().into_result();
    }
    if !is_open || gate_count != gate_number {
        let status = format_status(task.status);
        return ErrorReason::GateClosed.reject(format!(
            "gate {gate_id} is closed, and {task} is {status}; see its history"
        ));
    }
    Ok((task, run.as_deref().cloned()))
}

/// `gate_number` counts the task's gates from 1.
fn format_gate_id(task_id: Id, gate_number: u32) -> String {
    format!("{task_id}-{gate_number}")
}

fn parse_gate_id(gate_id: &str) -> Option<(Id, u32)> {
    let (task_id, gate_number) = gate_id.split_once('-')?;
    Some((task_id.parse().ok()?, gate_number.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gate_id_round_trips() {
        assert_eq!(
            parse_gate_id(&format_gate_id(Id::MAX, 3)),
            Some((Id::MAX, 3))
        );
    }
}
