//! The detail view of one task. The views of flows and goals reuse its parts.

use std::collections::BTreeMap;

use anyhow::Result;

use super::budget::print_task_budget;
use super::describe::{describe_wait_reason, format_ids, get_spec};
use super::hints::collect_hints;
use super::tree::print_tree;
use crate::cli::output::format::{
    format_count, format_local_time, format_relative_time, format_status,
};
use crate::cli::output::{print_field, print_section};
use crate::client::Client;
use crate::proto::{DeliveryStatus, Outcome, Task, TaskKind, TaskStatus, format_enum};

pub async fn print_task_details(client: &Client, task: &Task) -> Result<()> {
    print_summary(client, task).await;
    print_attributes(task);
    print_task_budget(client, task).await;
    print_timestamps(task);
    print_tree(client, task).await?;
    print_section("Input", &get_spec(task).input);
    print_payloads(task);
    Ok(())
}

/// Prints the id and status of `task`, the reason for that status, and hints for unblocking it.
pub async fn print_summary(client: &Client, task: &Task) {
    let kind_name = match task.kind() {
        TaskKind::Work => "task".to_owned(),
        kind => format_enum(kind),
    };
    print_field(&kind_name, &task.id);
    print_field("label", &get_spec(task).label);
    print_field("status", format_status(task.status()));
    print_field("why", describe_wait_reason(task));
    print_hints(client, task).await;
    print_field("reason", &task.cancel_reason);
    if task.unconfirmed {
        print_field(
            "warning",
            "its worker never confirmed the stop, so the work may still be running",
        );
    }
    if task.outcome() == Outcome::Blocked {
        print_field(
            "outcome",
            "blocked: it ended without producing the requested result",
        );
    }
    for (name, count, state) in [
        ("messages", task.pending_message_count, "pending"),
        ("steps", task.step_count, "saved"),
    ] {
        if count > 0 {
            print_field(name, format!("{count} {state}"));
        }
    }
    if task.status() != TaskStatus::Succeeded {
        print_field("progress", &task.progress_summary);
    }
}

pub async fn print_hints(client: &Client, task: &Task) {
    for hint in collect_hints(client, task).await {
        print_field("next", hint);
    }
}

fn print_attributes(task: &Task) {
    let spec = get_spec(task);
    if !matches!(
        task.kind(),
        TaskKind::Flow | TaskKind::Goal | TaskKind::SopRun
    ) {
        print_field("queue", &spec.queue);
    }
    print_field("agent", &spec.agent_id);
    print_field("worker", &task.worker_id);
    let max_attempts = spec.retry.map_or(1, |retry| retry.max_attempts);
    if task.attempt > 1 || max_attempts > 1 {
        let failure_limit = format_count(max_attempts, "time");
        print_field(
            "attempt",
            format!("{} (it may fail {failure_limit})", task.attempt),
        );
    }
    print_field("owner", &spec.owner_key);
    print_field("session", &spec.requester_session_key);
    print_field("run id", &spec.run_id);
    print_field("parent", &spec.parent_id);
    print_field("after", format_ids(&spec.depends_on));
    print_field("tags", format_key_values(&spec.labels));
    print_field("origin", format_key_values(&spec.origin));
    if task.delivery_status() != DeliveryStatus::NotApplicable {
        let status = format_enum(task.delivery_status());
        print_field("delivery", format!("{status} {}", task.delivery_error));
    }
}

pub fn print_timestamps(task: &Task) {
    for (name, time) in [
        ("created", task.create_time),
        ("started", task.start_time),
        ("ended", task.end_time),
    ] {
        if time.is_some() {
            let local_time = format_local_time(time);
            let relative_time = format_relative_time(time);
            print_field(name, format!("{local_time} ({relative_time})"));
        }
    }
}

/// Prints the text fields that `task` acquired after its creation.
pub fn print_payloads(task: &Task) {
    print_section("Checkpoint", &task.checkpoint);
    print_section("Resumed with", &task.resume_input);
    print_section("Result", &task.result);
    print_section("Error", &task.error);
}

fn format_key_values(map: &BTreeMap<String, String>) -> String {
    let entries: Vec<_> = map
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    entries.join(", ")
}
