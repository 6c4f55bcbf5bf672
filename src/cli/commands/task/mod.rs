//! `tasklease task`

mod events;
mod retry;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::events::{WatchArgs, print_history, watch_events};
use self::retry::{RetryArgs, retry_selected_tasks};
use super::message::{SendArgs, send_message};
use crate::cli::args::environment::is_inside_task;
use crate::cli::args::parse::{build_enum_parser, parse_duration};
use crate::cli::args::{BudgetArgs, ClearLimitsArgs, GlobalArgs};
use crate::cli::error::require_field;
use crate::cli::output::{print_json, print_stderr, print_stdout};
use crate::cli::tasks::budget::{print_covering_budget, print_task_json};
use crate::cli::tasks::control::{
    CancelOptions, PauseArgs, ResumeArgs, cancel_tasks, format_cancel_counts, pause_task,
    print_updated_task, resume_task,
};
use crate::cli::tasks::create::{CreateArgs, create_task};
use crate::cli::tasks::details::print_task_details;
use crate::cli::tasks::filter::FilterArgs;
use crate::cli::tasks::list::{LimitArgs, list_tasks, print_task_table};
use crate::cli::tasks::logs::{LogsArgs, print_logs};
use crate::cli::tasks::lookup::{find_task, resolve_task_id};
use crate::cli::tasks::wait::{EXIT_TIMED_OUT, wait_for_task};
use crate::client::{Client, to_task_ref};
use crate::proto::{
    BatchCancelRequest, NotifyPolicy, SetNotifyPolicyRequest, TaskFilter, UpdateLimitsRequest,
    format_enum,
};

#[derive(clap::Subcommand)]
#[command(after_help = "Identify a task by its id, its run id or a session key.")]
pub enum Command {
    /// Queue a task and print its id
    Create(Box<CreateArgs>),
    /// List tasks, newest first
    #[command(alias = "ls")]
    List {
        #[command(flatten)]
        limit: LimitArgs,
        #[command(flatten)]
        filter: FilterArgs,
    },
    /// Show a task, its budget, its tree, and what it is waiting for
    Show { task: String },
    /// List a task's events
    History { task: String },
    /// Print a task's output, or that of a goal's turns
    Logs(LogsArgs),
    /// Wait for a task, print its result, and exit with its exit code
    Wait(WaitArgs),
    /// Stream task events
    Watch(WatchArgs),
    /// Cancel the given tasks, or all that match the filters, and their descendants
    Cancel(CancelArgs),
    /// Change the limits of a task, flow, goal or SOP run. Raising an exhausted limit resumes it
    Update(UpdateArgs),
    /// Send a message to a live task or goal, and print the message's id
    Send(SendArgs),
    /// Pause a queued task, a flow, a goal or an SOP run
    Pause(PauseArgs),
    /// Resume a paused task
    Resume(ResumeArgs),
    /// Requeue an ended task, a flow's unsuccessful children, or all tasks that match the filters
    Retry(RetryArgs),
    /// Set which events are delivered to a task's owner
    Notify {
        task: String,
        #[arg(value_parser = build_enum_parser::<NotifyPolicy>())]
        policy: NotifyPolicy,
    },
}

#[derive(clap::Args)]
pub struct WaitArgs {
    task: String,
    /// Stop waiting after this duration and exit with 124. The task continues
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
}

#[derive(clap::Args)]
pub struct CancelArgs {
    tasks: Vec<String>,
    #[command(flatten)]
    options: CancelOptions,
    /// Only count the tasks that the filters match
    #[arg(long, conflicts_with = "tasks")]
    dry_run: bool,
    #[command(flatten)]
    filter: FilterArgs,
}

#[derive(clap::Args)]
pub struct UpdateArgs {
    task: String,
    #[command(flatten)]
    budget: BudgetArgs,
    #[command(flatten)]
    clear: ClearLimitsArgs,
}

pub async fn run_command(command: Command, globals: &GlobalArgs) -> Result<ExitCode> {
    let client = &globals.create_client()?;
    match command {
        Command::Create(args) => create_and_print_task(client, *args, globals).await?,
        Command::List { limit, filter } => {
            let filter = filter.resolve_filter(client).await?;
            list_tasks(client, filter, &limit, print_task_table, globals).await?;
        }
        Command::Show { task } => show_task(client, &task, globals).await?,
        Command::History { task } => print_history(client, &task, globals).await?,
        Command::Logs(args) => print_logs(client, args, globals).await?,
        Command::Wait(args) => return wait_with_timeout(client, args, globals).await,
        Command::Watch(args) => watch_events(client, args, globals).await?,
        Command::Cancel(args) => cancel_selected_tasks(client, args, globals).await?,
        Command::Update(args) => update_limits(client, args, globals).await?,
        Command::Send(args) => send_message(client, args, globals).await?,
        Command::Pause(args) => pause_task(client, args, globals).await?,
        Command::Resume(args) => resume_task(client, args, globals).await?,
        Command::Retry(args) => retry_selected_tasks(client, args, globals).await?,
        Command::Notify { task, policy } => {
            set_notify_policy(client, &task, policy, globals).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn create_and_print_task(
    client: &Client,
    args: CreateArgs,
    globals: &GlobalArgs,
) -> Result<()> {
    let response = create_task(client, args).await?;
    let task = require_field(response.task, "task")?;
    if globals.json {
        return print_json(&task);
    }
    print_stdout!("{}", task.id);
    // Inside a task, stderr becomes the progress summary, and a retry normally reuses run ids.
    if response.existed && !is_inside_task() {
        let status = format_enum(task.status());
        print_stderr!("A task with this run id already exists; its status is {status}.");
    }
    Ok(())
}

async fn show_task(client: &Client, key: &str, globals: &GlobalArgs) -> Result<()> {
    let task = find_task(client, key).await?;
    if globals.json {
        return print_task_json(client, &task).await;
    }
    print_task_details(client, &task).await
}

async fn wait_with_timeout(
    client: &Client,
    args: WaitArgs,
    globals: &GlobalArgs,
) -> Result<ExitCode> {
    let task = find_task(client, &args.task).await?;
    let timeout = args.timeout.unwrap_or(Duration::MAX);
    let Ok(result) = tokio::time::timeout(timeout, wait_for_task(client, &task, globals)).await
    else {
        let timeout = humantime::format_duration(timeout);
        print_stderr!(
            "Stopped waiting after {timeout}. Task {} continues.",
            task.id
        );
        return Ok(ExitCode::from(EXIT_TIMED_OUT));
    };
    result
}

async fn cancel_selected_tasks(
    client: &Client,
    args: CancelArgs,
    globals: &GlobalArgs,
) -> Result<()> {
    let filter = args.filter.resolve_filter(client).await?;
    let has_filter = filter != TaskFilter::default();
    let has_task_keys = !args.tasks.is_empty();
    ensure!(
        has_filter != has_task_keys,
        "either name the tasks to cancel or pass filters such as --queue, but not both"
    );
    if has_task_keys {
        return cancel_tasks(client, &args.tasks, &args.options, globals).await;
    }
    let request = BatchCancelRequest {
        filter: Some(filter),
        reason: args.options.reason.unwrap_or_default(),
        force: args.options.force,
        dry_run: args.dry_run,
    };
    let response = client.call(request).await?;
    if globals.json {
        return print_json(&response);
    }
    let counts = format_cancel_counts(response.cancelled, response.stopping);
    if args.dry_run {
        print_stdout!("Nothing was changed. Without --dry-run: {counts}");
    } else {
        print_stdout!("{counts}");
    }
    Ok(())
}

async fn update_limits(client: &Client, args: UpdateArgs, globals: &GlobalArgs) -> Result<()> {
    let limits = args.budget.to_limits();
    let clear_limits = args.clear.to_field_names();
    ensure!(
        limits.is_some() || !clear_limits.is_empty(),
        "nothing to update; pass --tokens, --cost or --clear"
    );
    let request = UpdateLimitsRequest {
        task: to_task_ref(resolve_task_id(client, &args.task).await?),
        limits,
        clear_limits,
    };
    let response = client.call(request).await?;
    if globals.json {
        return print_json(&response);
    }
    print_updated_task(response.task.clone(), globals)?;
    if let Some((task, budget)) = response.task.zip(response.budget) {
        print_covering_budget(&task, &budget);
    }
    Ok(())
}

async fn set_notify_policy(
    client: &Client,
    key: &str,
    policy: NotifyPolicy,
    globals: &GlobalArgs,
) -> Result<()> {
    let task_id = resolve_task_id(client, key).await?;
    let request = SetNotifyPolicyRequest {
        task: to_task_ref(&task_id),
        notify_policy: policy.into(),
    };
    match client.call(request).await?.task {
        Some(task) if globals.json => print_json(&task)?,
        _ => print_stdout!(
            "{task_id} now has the notify policy {}",
            format_enum(policy)
        ),
    }
    Ok(())
}
