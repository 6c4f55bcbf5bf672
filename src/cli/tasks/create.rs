//! Task creation for `run` and `task create`.

use anyhow::Result;
use prost_types::Timestamp;

use super::lookup::resolve_task_id;
use crate::cli::args::environment::get_current_task_id;
use crate::cli::args::parse::parse_future_time;
use crate::cli::args::stdin::read_required_text;
use crate::cli::args::{BudgetArgs, TaskSpecArgs};
use crate::client::{self, Client};
use crate::proto::{CreateQueuedRequest, CreateQueuedResponse, TaskSpec};

#[derive(clap::Args)]
pub struct CreateArgs {
    /// The input. If "-" or omitted, it is read from stdin
    text: Option<String>,
    #[command(flatten)]
    spec: TaskSpecArgs,
    #[command(flatten)]
    budget: BudgetArgs,
    /// An idempotency key. Reusing it returns the existing task instead of creating one
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// The parent task or flow [default: the current task, inside a worker's command]
    #[arg(long, value_name = "TASK")]
    parent: Option<String>,
    /// Delay the start by a duration (10m) or until a time (2030-01-31T09:00:00Z)
    #[arg(long, alias = "delay", value_name = "WHEN", value_parser = parse_future_time)]
    not_before: Option<Timestamp>,
    /// Start only after this task has succeeded, and receive its result. Repeatable
    #[arg(long, value_name = "TASK")]
    after: Vec<String>,
}

pub async fn create_task(client: &Client, args: CreateArgs) -> Result<CreateQueuedResponse> {
    let input = read_required_text(args.text)?;
    let parent_id = match args.parent {
        Some(key) => resolve_task_id(client, &key).await?,
        None => get_current_task_id().unwrap_or_default(),
    };
    let mut depends_on = Vec::new();
    for key in &args.after {
        depends_on.push(resolve_task_id(client, key).await?);
    }
    let spec = TaskSpec {
        depends_on,
        run_id: client::resolve_run_id(args.run_id),
        parent_id,
        not_before: args.not_before,
        limits: args.budget.to_limits(),
        ..args.spec.into_spec(input)
    };
    Ok(client
        .call(CreateQueuedRequest { task: Some(spec) })
        .await?)
}
