//! `tasklease flow`

use anyhow::Result;

use crate::cli::args::{BudgetArgs, GlobalArgs};
use crate::cli::error::require_field;
use crate::cli::output::{print_field, print_json, print_stdout};
use crate::cli::tasks::budget::print_task_budget;
use crate::cli::tasks::control::{CancelOptions, cancel_tasks, print_updated_task};
use crate::cli::tasks::describe::{get_spec, is_terminal_status};
use crate::cli::tasks::details::{print_payloads, print_summary, print_timestamps};
use crate::cli::tasks::filter::FilterArgs;
use crate::cli::tasks::list::{LimitArgs, list_tasks, print_parent_table};
use crate::cli::tasks::lookup::resolve_task_id;
use crate::cli::tasks::tree::print_tree;
use crate::client::{self, Client};
use crate::proto::{
    FlowCreateRequest, FlowGetRequest, FlowUpdateRequest, StatusCount, Task, TaskFilter, TaskKind,
    TaskSpec, format_enum,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List flows, newest first
    #[command(alias = "ls")]
    List {
        #[command(flatten)]
        limit: LimitArgs,
        #[command(flatten)]
        filter: Box<FilterArgs>,
    },
    /// Show a flow and its tree
    Show { flow: String },
    /// Create a flow and print its id. Add tasks to it with `task create --parent`
    Create(CreateArgs),
    /// Stop accepting children, so that the flow ends when its last child does
    Close { flow: String },
    /// Cancel a flow and its descendants
    Cancel {
        flow: String,
        #[command(flatten)]
        options: CancelOptions,
    },
}

#[derive(clap::Args)]
pub struct CreateArgs {
    /// A short name for listings
    label: Option<String>,
    /// An idempotency key. Reusing it returns the existing flow instead of creating one
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// The owner, who can read the flow and receives its result
    #[arg(long, value_name = "KEY")]
    owner: Option<String>,
    #[command(flatten)]
    budget: BudgetArgs,
}

pub async fn run_command(command: Command, globals: &GlobalArgs) -> Result<()> {
    let client = &globals.create_client()?;
    match command {
        Command::List { limit, filter } => {
            let filter = TaskFilter {
                flows_only: true,
                ..filter.resolve_filter(client).await?
            };
            list_tasks(client, filter, &limit, print_flow_table, globals).await
        }
        Command::Show { flow } => show_flow(client, &flow, globals).await,
        Command::Create(args) => create_flow(client, args, globals).await,
        Command::Close { flow } => close_flow(client, &flow, globals).await,
        Command::Cancel { flow, options } => cancel_tasks(client, &[flow], &options, globals).await,
    }
}

fn print_flow_table(flows: &[Task]) {
    print_parent_table(flows, "No flows.");
}

async fn create_flow(client: &Client, args: CreateArgs, globals: &GlobalArgs) -> Result<()> {
    let spec = TaskSpec {
        label: args.label.unwrap_or_default(),
        run_id: client::resolve_run_id(args.run_id),
        owner_key: args.owner.unwrap_or_default(),
        limits: args.budget.to_limits(),
        ..TaskSpec::default()
    };
    let request = FlowCreateRequest { task: Some(spec) };
    let flow = client.call(request).await?.flow.unwrap_or_default();
    if globals.json {
        return print_json(&flow);
    }
    print_stdout!("{}", flow.task.unwrap_or_default().id);
    Ok(())
}

async fn close_flow(client: &Client, key: &str, globals: &GlobalArgs) -> Result<()> {
    let request = FlowUpdateRequest {
        flow_id: resolve_task_id(client, key).await?,
        close: true,
        ..Default::default()
    };
    let flow = client.call(request).await?.flow.unwrap_or_default();
    if globals.json {
        return print_json(&flow);
    }
    print_updated_task(flow.task, globals)
}

async fn show_flow(client: &Client, key: &str, globals: &GlobalArgs) -> Result<()> {
    let flow_id = resolve_task_id(client, key).await?;
    let request = FlowGetRequest { flow_id };
    let flow = client.call(request).await?.flow.unwrap_or_default();
    if globals.json {
        return print_json(&flow);
    }
    let task = require_field(flow.task, "flow.task")?;
    print_summary(client, &task).await;
    if task.kind() == TaskKind::Flow && !flow.closed && !is_terminal_status(task.status()) {
        let close_command = format!("tasklease flow close {}", task.id);
        print_field(
            "open",
            format!("it accepts children, and cannot end, until: {close_command}"),
        );
    }
    print_field("tasks", format_status_counts(&flow.counts));
    print_field("owner", &get_spec(&task).owner_key);
    print_task_budget(client, &task).await;
    print_timestamps(&task);
    print_tree(client, &task).await?;
    print_payloads(&task);
    Ok(())
}

/// Formats the nonzero `counts` as "2 running, 5 succeeded".
fn format_status_counts(counts: &[StatusCount]) -> String {
    let parts: Vec<_> = counts
        .iter()
        .filter(|entry| entry.count > 0)
        .map(|entry| format!("{} {}", entry.count, format_enum(entry.status())))
        .collect();
    parts.join(", ")
}
