//! `tasklease sop`

mod files;
mod gates;
mod inspect;
pub mod problems;
mod validate;

use std::process::ExitCode;

use anyhow::{Result, bail};

use self::files::SopFileArgs;
use self::gates::{DecisionArgs, decide_gate, list_pending_gates};
use self::inspect::{list_sops, show_sop};
use self::validate::validate_sops;
use crate::cli::args::parse::parse_key_value;
use crate::cli::args::stdin::read_optional_text;
use crate::cli::args::{BudgetArgs, GlobalArgs};
use crate::cli::output::{print_json, print_stderr, print_stdout, sanitize_text};
use crate::cli::tasks::wait::wait_for_task;
use crate::client;
use crate::proto::{Admission, Decision, SopRunRequest, format_enum};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate SOP files, and print their fire times and the queues they use. Needs no server
    Validate(SopFileArgs),
    /// List the SOPs on the server or in a directory
    #[command(alias = "ls")]
    List(SopFileArgs),
    /// Show the steps of an SOP on the server or in a directory
    Show {
        name: String,
        #[command(flatten)]
        files: SopFileArgs,
    },
    /// Start a run and print its id
    Run(RunArgs),
    /// Show the gates that await a decision, and what each would approve
    Pending,
    /// Approve a gate
    Approve(DecisionArgs),
    /// Deny a gate. That cancels an SOP run, and resumes a task that asked for approval
    Deny(DecisionArgs),
}

#[derive(clap::Args)]
pub struct RunArgs {
    name: String,
    /// The input of the first step. If "-", it is read from stdin
    payload: Option<String>,
    /// The agent for steps that do not specify one
    #[arg(long)]
    agent: Option<String>,
    /// An idempotency key. Reusing it returns the existing run instead of starting one
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// The owner, who can read the run and receives its result [default: the server's
    /// sop.notify_owner]
    #[arg(long, value_name = "KEY")]
    owner: Option<String>,
    /// Routing metadata for the result, included in each delivery
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_key_value)]
    origin: Vec<(String, String)>,
    #[command(flatten)]
    budget: BudgetArgs,
    /// Wait until the run ends or reaches a gate, print its result, and exit as `tasklease run`
    /// does
    #[arg(long)]
    wait: bool,
}

pub async fn run_command(command: Command, globals: &GlobalArgs) -> Result<ExitCode> {
    match command {
        Command::Validate(files) => return validate_sops(&files, globals),
        Command::Run(args) => return start_run(args, globals).await,
        Command::List(files) => list_sops(&files, globals).await?,
        Command::Show { name, files } => show_sop(name, &files, globals).await?,
        Command::Pending => list_pending_gates(globals).await?,
        Command::Approve(args) => decide_gate(args, Decision::Approve, globals).await?,
        Command::Deny(args) => decide_gate(args, Decision::Deny, globals).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn start_run(args: RunArgs, globals: &GlobalArgs) -> Result<ExitCode> {
    let client = globals.create_client()?;
    let request = SopRunRequest {
        name: args.name,
        payload: read_optional_text(args.payload)?.unwrap_or_default(),
        run_id: client::resolve_run_id(args.run_id),
        owner_key: args.owner.unwrap_or_default(),
        origin: args.origin.into_iter().collect(),
        agent_id: args.agent.unwrap_or_default(),
        limits: args.budget.to_limits(),
    };
    let response = client.call(request).await?;
    // When waiting, the JSON output is the final task instead of this response.
    let will_wait = args.wait && response.task.is_some();
    if globals.json && !will_wait {
        print_json(&response)?;
    }
    let Some(task) = &response.task else {
        bail!("no run was started: {}", response.reason)
    };
    if response.admission() != Admission::Started {
        let admission = format_enum(response.admission());
        print_stderr!("{admission}: {}", sanitize_text(&response.reason));
    }
    if will_wait {
        return wait_for_task(&client, task, globals).await;
    }
    if !globals.json {
        print_stdout!("{}", task.id);
    }
    Ok(ExitCode::SUCCESS)
}
