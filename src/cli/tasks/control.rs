//! The `cancel`, `pause` and `resume` subcommands shared by tasks, flows and goals.

use anyhow::Result;
use prost_types::Timestamp;

use super::describe::describe_wait_reason;
use super::lookup::resolve_task_id;
use crate::cli::args::GlobalArgs;
use crate::cli::args::parse::parse_future_time;
use crate::cli::args::stdin::read_optional_text;
use crate::cli::error::require_field;
use crate::cli::output::format::{format_count, format_detail_suffix, format_status};
use crate::cli::output::{print_json, print_stdout, sanitize_line};
use crate::client::{Client, to_task_ref};
use crate::proto::{Blocker, CancelRequest, PauseReason, PauseRequest, ResumeRequest, Task};

#[derive(clap::Args)]
pub struct CancelOptions {
    /// The reason to record
    #[arg(long)]
    pub reason: Option<String>,
    /// End running tasks immediately, without waiting for their workers
    #[arg(long)]
    pub force: bool,
}

#[derive(clap::Args)]
pub struct PauseArgs {
    task: String,
    /// The reason to show while the task is paused
    #[arg(long)]
    reason: Option<String>,
    /// Resume automatically after a duration (2h) or at a time (2030-01-31T09:00:00Z)
    #[arg(long, value_name = "WHEN", value_parser = parse_future_time)]
    until: Option<Timestamp>,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    task: String,
    /// An answer for the next attempt or turn. If "-", it is read from stdin
    answer: Option<String>,
    #[arg(long, hide = true, conflicts_with = "answer")]
    input: Option<String>,
}

/// Cancels the task for each of `keys`. Resolves every key first, so that a typo changes nothing.
pub async fn cancel_tasks(
    client: &Client,
    keys: &[String],
    options: &CancelOptions,
    globals: &GlobalArgs,
) -> Result<()> {
    let mut task_ids = Vec::new();
    for key in keys {
        task_ids.push(resolve_task_id(client, key).await?);
    }
    for task_id in task_ids {
        let request = CancelRequest {
            task: to_task_ref(&task_id),
            reason: options.reason.clone().unwrap_or_default(),
            force: options.force,
        };
        let response = client.call(request).await?;
        if globals.json {
            print_json(&response)?;
        } else if response.cancelled == 0 && response.stopping == 0 {
            let status = response.task.unwrap_or_default().status();
            print_stdout!("{task_id} had already ended: {}", format_status(status));
        } else {
            let counts = format_cancel_counts(response.cancelled.into(), response.stopping.into());
            print_stdout!("{task_id}: {counts}");
        }
    }
    Ok(())
}

pub fn format_cancel_counts(cancelled_count: i64, stopping_count: i64) -> String {
    let cancelled = format!("{} cancelled", format_count(cancelled_count, "task"));
    let stopping = format!(
        "{} asked to stop",
        format_count(stopping_count, "running task")
    );
    match (cancelled_count, stopping_count) {
        (_, 0) => cancelled,
        (0, _) => stopping,
        _ => format!("{cancelled}, {stopping}"),
    }
}

pub async fn pause_task(client: &Client, args: PauseArgs, globals: &GlobalArgs) -> Result<()> {
    let blocker = Blocker {
        reason: PauseReason::Operator.into(),
        message: args.reason.unwrap_or_default(),
        until: args.until,
        ..Default::default()
    };
    let request = PauseRequest {
        task: to_task_ref(resolve_task_id(client, &args.task).await?),
        blocker: Some(blocker),
        ..Default::default()
    };
    print_updated_task(client.call(request).await?.task, globals)
}

pub async fn resume_task(client: &Client, args: ResumeArgs, globals: &GlobalArgs) -> Result<()> {
    let input = read_optional_text(args.answer.or(args.input))?.unwrap_or_default();
    let request = ResumeRequest {
        task: to_task_ref(resolve_task_id(client, &args.task).await?),
        input,
        expected_revision: 0,
    };
    print_updated_task(client.call(request).await?.task, globals)
}

/// Prints the status and wait reason of `task`, the `task` field of a mutation's response.
pub fn print_updated_task(task: Option<Task>, globals: &GlobalArgs) -> Result<()> {
    let task = require_field(task, "task")?;
    if globals.json {
        return print_json(&task);
    }
    let status = format_status(task.status());
    let wait_reason = sanitize_line(&describe_wait_reason(&task), 200);
    print_stdout!("{} {status}{}", task.id, format_detail_suffix(&wait_reason));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_cancel_counts_omits_zero_count() {
        assert_eq!(format_cancel_counts(0, 0), "0 tasks cancelled");
        assert_eq!(format_cancel_counts(0, 2), "2 running tasks asked to stop");
        assert_eq!(
            format_cancel_counts(1, 1),
            "1 task cancelled, 1 running task asked to stop"
        );
    }
}
