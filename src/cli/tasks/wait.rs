//! Waits for a task in the foreground: progress on stderr, the result on stdout, and the status as
//! the exit code.

use std::future::pending;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::describe::{describe_wait_reason, is_terminal_status};
use super::hints::collect_hints;
use super::logs::{Destination, LogPrinter, ReadMode};
use super::progress::ProgressDisplay;
use crate::cli::args::GlobalArgs;
use crate::cli::error::require_field;
use crate::cli::output::format::{format_count, format_detail_suffix, format_status};
use crate::cli::output::{print_json, print_stderr, print_task_result, sanitize_text};
use crate::client::{Client, to_task_ref};
use crate::proto::{Blocker, Outcome, Task, TaskStatus, WaitRequest};
use crate::worker::command::CommandExit;

/// `EX_TEMPFAIL` in sysexits.h.
pub const EXIT_NEEDS_INTERVENTION: u8 = 75;
/// Matches timeout(1).
pub const EXIT_TIMED_OUT: u8 = 124;
const EXIT_LOST: u8 = 125;
/// The code that a shell reports after SIGINT.
pub const EXIT_CANCELLED: u8 = 130;

#[derive(clap::Args)]
pub struct DisplayArgs {
    /// While waiting, print the output on stderr instead of the progress
    #[arg(long)]
    logs: bool,
}

impl DisplayArgs {
    /// Like [`wait_for_task`], with the selected display.
    pub async fn wait_for_task(
        &self,
        client: &Client,
        task: &Task,
        globals: &GlobalArgs,
    ) -> Result<ExitCode> {
        if !self.logs {
            return wait_for_task(client, task, globals).await;
        }
        let client = &client.with_patience(Duration::MAX);
        let mut printer = LogPrinter::new(client, &task.id, Destination::Stderr);
        let follow_logs = async {
            printer.print_task(task, ReadMode::Follow).await?;
            pending::<Result<Task>>().await
        };
        let hint_display = ProgressDisplay::without_spinner(task);
        let final_task = tokio::select! {
            result = poll_until_ended_or_blocked(client, &task.id) => result?,
            result = follow_logs => result?,
            never = hint_display.poll_hints(client) => match never {},
        };
        printer.print_task(task, ReadMode::Stored).await?;
        printer.end_line();
        print_outcome(client, &final_task, globals).await
    }
}

/// Waits until `task` ends or needs human intervention, then prints its outcome. Retries
/// indefinitely while the server is unavailable.
pub async fn wait_for_task(client: &Client, task: &Task, globals: &GlobalArgs) -> Result<ExitCode> {
    let client = &client.with_patience(Duration::MAX);
    let display = ProgressDisplay::new(task);
    let task = tokio::select! {
        result = poll_until_ended_or_blocked(client, &task.id) => result?,
        never = display.follow_events(client) => match never {},
        never = display.poll_hints(client) => match never {},
    };
    display.finish_progress(&task);
    print_outcome(client, &task, globals).await
}

async fn print_outcome(client: &Client, task: &Task, globals: &GlobalArgs) -> Result<ExitCode> {
    if globals.json {
        print_json(task)?;
    } else {
        print_task_result(&task.result);
        print_unsuccessful_outcome(client, task).await;
        if task.status() == TaskStatus::Succeeded && task.pending_message_count > 0 {
            let messages = format_count(task.pending_message_count, "message");
            print_stderr!("{} ended without reading {messages}.", task.id);
        }
    }
    Ok(ExitCode::from(get_exit_code(task)))
}

async fn poll_until_ended_or_blocked(client: &Client, task_id: &str) -> Result<Task> {
    loop {
        let request = WaitRequest {
            task: to_task_ref(task_id),
            wait: None,
        };
        let task = require_field(client.call(request).await?.task, "task")?;
        if is_terminal_status(task.status())
            || task.blockers.iter().any(Blocker::requires_human_action)
        {
            return Ok(task);
        }
    }
}

fn get_exit_code(task: &Task) -> u8 {
    match task.status() {
        TaskStatus::Succeeded => 0,
        TaskStatus::Failed => CommandExit::parse_code(&task.error)
            .filter(|&code| code != 0)
            .unwrap_or(1),
        TaskStatus::TimedOut => EXIT_TIMED_OUT,
        TaskStatus::Cancelled => EXIT_CANCELLED,
        TaskStatus::Lost => EXIT_LOST,
        TaskStatus::Unspecified | TaskStatus::Queued | TaskStatus::Running | TaskStatus::Paused => {
            EXIT_NEEDS_INTERVENTION
        }
    }
}

/// Prints the status of `task`, its cause and any hints on stderr, unless `task` fully succeeded.
async fn print_unsuccessful_outcome(client: &Client, task: &Task) {
    let cause = match task.status() {
        TaskStatus::Succeeded if task.outcome() == Outcome::Blocked => {
            "but was blocked from finishing".to_owned()
        }
        TaskStatus::Succeeded => return,
        TaskStatus::Paused => describe_wait_reason(task),
        TaskStatus::Cancelled if !task.cancel_reason.is_empty() => task.cancel_reason.clone(),
        _ => task.error.clone(),
    };
    let status = format_status(task.status()).for_stderr();
    let cause_suffix = sanitize_text(&format_detail_suffix(&cause));
    print_stderr!("{} {status}{cause_suffix}", task.id);
    for hint in collect_hints(client, task).await {
        print_stderr!("Next: {hint}");
    }
}
