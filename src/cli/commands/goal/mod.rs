//! `tasklease goal`

mod status;

use std::process::ExitCode;

use anyhow::{Result, ensure};

use self::status::show_goal_status;
use crate::cli::args::environment::is_inside_task;
use crate::cli::args::parse::parse_key_value;
use crate::cli::args::stdin::{read_optional_text, read_required_text};
use crate::cli::args::{BudgetArgs, ClearLimitsArgs, GlobalArgs};
use crate::cli::error::require_field;
use crate::cli::output::{print_json, print_stderr, print_stdout};
use crate::cli::tasks::budget::print_goal_budget;
use crate::cli::tasks::control::{
    CancelOptions, PauseArgs, ResumeArgs, cancel_tasks, pause_task, print_updated_task, resume_task,
};
use crate::cli::tasks::filter::FilterArgs;
use crate::cli::tasks::list::{LimitArgs, list_tasks, print_parent_table};
use crate::cli::tasks::lookup::resolve_task_id;
use crate::cli::tasks::wait::DisplayArgs;
use crate::client::{self, Client};
use crate::proto::{
    Concurrency, GoalAdmitRequest, GoalCompleteRequest, GoalUpdateRequest, Limits, Task,
    TaskFilter, TaskKind,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a goal and print its id
    Start(StartArgs),
    /// List goals, newest first
    #[command(alias = "ls")]
    List {
        #[command(flatten)]
        limit: LimitArgs,
        #[command(flatten)]
        filter: FilterArgs,
    },
    /// Show a goal's budget, its turns, and what it is waiting for
    #[command(alias = "show")]
    Status {
        /// The goal [default: the newest goal]
        goal: Option<String>,
    },
    /// Change a goal's objective or limits. Raising an exhausted limit resumes the goal
    Update(UpdateArgs),
    /// Stop dispatching a goal's tasks
    Pause(PauseArgs),
    /// Resume a paused goal
    Resume(ResumeArgs),
    /// Mark a goal as complete
    Complete(CompleteArgs),
    /// Cancel a goal and its descendants
    Cancel {
        goal: String,
        #[command(flatten)]
        options: CancelOptions,
    },
}

#[derive(clap::Args)]
#[command(mut_arg("logs", |arg| arg.requires("wait")))]
pub struct StartArgs {
    /// The objective. If "-" or omitted, it is read from stdin
    objective: Option<String>,
    /// The agent that works on the goal [default: "default"]
    #[arg(long)]
    agent: Option<String>,
    #[command(flatten)]
    budget: GoalBudgetArgs,
    /// A short name for listings
    #[arg(long)]
    label: Option<String>,
    /// An idempotency key. Reusing it returns the existing goal instead of starting one
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// The owner, who can read the goal and receives its result
    #[arg(long, value_name = "KEY")]
    owner: Option<String>,
    /// An entry in the goal's labels, for filtering
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_key_value)]
    tag: Vec<(String, String)>,
    /// The turns of a goal with a higher priority are claimed first
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Wait for a slot of this key, and hold it until the goal ends
    #[arg(long, value_name = "KEY")]
    concurrency_key: Option<String>,
    /// The number of slots of the --concurrency-key [default: 1]
    #[arg(long, value_name = "N", requires = "concurrency_key")]
    concurrency_limit: Option<i32>,
    /// Wait for the goal, print its result, and exit as `tasklease run` does
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    display: DisplayArgs,
}

#[derive(clap::Args)]
pub struct UpdateArgs {
    goal: String,
    /// The new objective. If "-", it is read from stdin
    #[arg(long)]
    objective: Option<String>,
    #[command(flatten)]
    budget: GoalBudgetArgs,
    #[command(flatten)]
    clear: ClearLimitsArgs,
}

#[derive(clap::Args)]
pub struct CompleteArgs {
    goal: String,
    /// The goal's result [default: the result of the last turn]
    #[arg(long)]
    result: Option<String>,
}

#[derive(clap::Args)]
struct GoalBudgetArgs {
    #[command(flatten)]
    usage: BudgetArgs,
    /// The maximum number of turns
    #[arg(long, value_name = "N")]
    turns: Option<i32>,
}

impl GoalBudgetArgs {
    fn to_limits(&self) -> Option<Limits> {
        self.usage.to_limits_with_turns(self.turns)
    }
}

pub async fn run_command(command: Command, globals: &GlobalArgs) -> Result<ExitCode> {
    let client = &globals.create_client()?;
    match command {
        Command::Start(args) => return start_goal(client, args, globals).await,
        Command::List { limit, filter } => {
            let filter = TaskFilter {
                kinds: vec![TaskKind::Goal.into()],
                ..filter.resolve_filter(client).await?
            };
            list_tasks(client, filter, &limit, print_goal_table, globals).await?;
        }
        Command::Status { goal } => show_goal_status(client, goal, globals).await?,
        Command::Update(args) => update_goal(client, args, globals).await?,
        Command::Pause(args) => pause_task(client, args, globals).await?,
        Command::Resume(args) => resume_task(client, args, globals).await?,
        Command::Complete(args) => complete_goal(client, args, globals).await?,
        Command::Cancel { goal, options } => {
            cancel_tasks(client, &[goal], &options, globals).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn print_goal_table(goals: &[Task]) {
    print_parent_table(goals, "No goals.");
}

async fn start_goal(client: &Client, args: StartArgs, globals: &GlobalArgs) -> Result<ExitCode> {
    let request = GoalAdmitRequest {
        objective: read_required_text(args.objective)?,
        agent_id: args.agent.unwrap_or_default(),
        limits: args.budget.to_limits(),
        run_id: client::resolve_run_id(args.run_id),
        label: args.label.unwrap_or_default(),
        owner_key: args.owner.unwrap_or_default(),
        labels: args.tag.into_iter().collect(),
        priority: args.priority,
        concurrency: args.concurrency_key.map(|key| Concurrency {
            key,
            limit: args.concurrency_limit.unwrap_or_default(),
        }),
        ..Default::default()
    };
    // A caller with a lease token may not set the `tasklease-surface` header.
    let admission_client = if is_inside_task() {
        client.clone()
    } else {
        client.with_metadata("tasklease-surface", "cli")?
    };
    let goal = admission_client
        .call(request)
        .await?
        .goal
        .unwrap_or_default();
    let task = require_field(goal.task.as_ref(), "goal.task")?;
    if args.wait {
        print_stderr!(
            "Started the goal {}. Ctrl-C stops waiting; the goal continues.",
            task.id
        );
        return args.display.wait_for_task(client, task, globals).await;
    }
    if globals.json {
        print_json(&goal)?;
    } else {
        print_stdout!("{}", task.id);
        print_stderr!("Follow it with: tasklease goal status {}", task.id);
    }
    Ok(ExitCode::SUCCESS)
}

async fn update_goal(client: &Client, args: UpdateArgs, globals: &GlobalArgs) -> Result<()> {
    let objective = read_optional_text(args.objective)?;
    let limits = args.budget.to_limits();
    let clear_limits = args.clear.to_field_names();
    ensure!(
        objective.is_some() || limits.is_some() || !clear_limits.is_empty(),
        "nothing to update; pass --objective, --tokens, --cost, --turns or --clear"
    );
    let request = GoalUpdateRequest {
        goal_id: resolve_task_id(client, &args.goal).await?,
        objective,
        limits,
        clear_limits,
    };
    let goal = client.call(request).await?.goal.unwrap_or_default();
    if globals.json {
        return print_json(&goal);
    }
    print_updated_task(goal.task.clone(), globals)?;
    print_goal_budget(&goal);
    Ok(())
}

async fn complete_goal(client: &Client, args: CompleteArgs, globals: &GlobalArgs) -> Result<()> {
    let request = GoalCompleteRequest {
        goal_id: resolve_task_id(client, &args.goal).await?,
        result: args.result.unwrap_or_default(),
    };
    let goal = client.call(request).await?.goal.unwrap_or_default();
    if globals.json {
        return print_json(&goal);
    }
    print_updated_task(goal.task, globals)
}
