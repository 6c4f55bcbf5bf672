//! `tasklease run`

use std::process::ExitCode;

use anyhow::Result;
use tokio::signal::ctrl_c;

use crate::cli::args::GlobalArgs;
use crate::cli::error::require_field;
use crate::cli::output::print_stderr;
use crate::cli::tasks::create::{CreateArgs, create_task};
use crate::cli::tasks::wait::{DisplayArgs, EXIT_CANCELLED};
use crate::client::{Client, to_task_ref};
use crate::proto::CancelRequest;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    create: CreateArgs,
    #[command(flatten)]
    display: DisplayArgs,
}

pub async fn run_command(args: Args, globals: &GlobalArgs) -> Result<ExitCode> {
    let client = globals.create_client()?;
    let task = require_field(create_task(&client, args.create).await?.task, "task")?;
    tokio::select! {
        biased;
        _ = ctrl_c() => {}
        result = args.display.wait_for_task(&client, &task, globals) => return result,
    }
    cancel_interrupted_task(&client, &task.id).await?;
    Ok(ExitCode::from(EXIT_CANCELLED))
}

/// Cancels the task. A second Ctrl-C stops waiting for the server's response.
async fn cancel_interrupted_task(client: &Client, task_id: &str) -> Result<()> {
    print_stderr!("Cancelling {task_id}");
    let request = CancelRequest {
        task: to_task_ref(task_id),
        reason: "interrupted".to_owned(),
        force: false,
    };
    tokio::select! {
        result = client.call(request) => {
            result?;
        }
        _ = ctrl_c() => print_stderr!(
            "The server did not confirm the cancellation. Check with: tasklease task show {task_id}"
        ),
    }
    Ok(())
}
