//! `tasklease sop pending`, `approve` and `deny`

use anyhow::Result;
use futures_util::TryStreamExt;

use crate::cli::args::GlobalArgs;
use crate::cli::error::require_field;
use crate::cli::output::format::{format_relative_time, format_status};
use crate::cli::output::{print_field, print_json, print_section, print_stderr, print_stdout};
use crate::proto::{
    Decision, Gate, SopDecideRequest, SopPendingRequest, SopPendingResponse, TaskKind,
};

#[derive(clap::Args)]
pub struct DecisionArgs {
    /// The gate's id, from `tasklease sop pending`
    gate: String,
    /// The reason to record in the run's history
    #[arg(long)]
    reason: Option<String>,
}

pub async fn list_pending_gates(globals: &GlobalArgs) -> Result<()> {
    let client = globals.create_client()?;
    let gates: Vec<Gate> = client
        .list_items(SopPendingRequest::default())
        .try_collect()
        .await?;
    if globals.json {
        return print_json(&SopPendingResponse {
            gates,
            ..Default::default()
        });
    }
    for gate in &gates {
        print_field("gate", &gate.id);
        if gate.sop.is_empty() {
            print_field("task", &gate.task_id);
        } else {
            print_field("sop", format!("{}, step {}", gate.sop, gate.step));
            print_field("run", &gate.task_id);
        }
        print_field("opened", format_relative_time(gate.open_time));
        print_section("Question", &gate.prompt);
        print_section("What it approves", &gate.context);
        print_stdout!();
    }
    match gates.as_slice() {
        [] => print_stderr!("No pending gates."),
        [gate] => print_decision_hint(&gate.id),
        _ => print_decision_hint("GATE"),
    }
    Ok(())
}

fn print_decision_hint(gate_id: &str) {
    print_stderr!("Next: tasklease sop approve {gate_id}, or tasklease sop deny {gate_id}");
}

pub async fn decide_gate(
    args: DecisionArgs,
    decision: Decision,
    globals: &GlobalArgs,
) -> Result<()> {
    let request = SopDecideRequest {
        gate_id: args.gate.trim().into(),
        decision: decision.into(),
        reason: args.reason.unwrap_or_default(),
    };
    let response = globals.create_client()?.call(request).await?;
    let task = require_field(response.task, "task")?;
    if globals.json {
        return print_json(&task);
    }
    let outcome = match decision {
        Decision::Approve => "Approved",
        _ => "Denied",
    };
    let status = format_status(task.status());
    let noun = match task.kind() {
        TaskKind::SopRun => "run",
        _ => "task",
    };
    print_stdout!("{outcome}. The {noun} {} is {status}.", task.id);
    Ok(())
}
