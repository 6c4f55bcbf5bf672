//! The subcommands. Each module defines its clap arguments and a `run_command` function.

mod attempt;
mod audit;
mod backup;
mod console;
mod cost;
mod delivery;
mod flow;
mod goal;
mod health;
mod message;
mod proxy;
mod queue;
mod quota;
mod reload;
mod run;
mod schedule;
mod sop;
mod step;
mod task;
mod token;
mod tool;
mod worker;
mod worktree;

use std::process::{ExitCode, Termination};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use super::args::GlobalArgs;
use super::output::print_stdout;
use crate::mcp;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the server
    Serve(crate::server::Args),
    /// Run a command for each task on one or more queues
    Worker(worker::Args),
    /// Meter model calls, for agents that use a lease token as their API key
    Proxy(proxy::Args),
    /// Create a task, show its progress, print its result, and exit with its exit code
    Run(run::Args),
    /// Create, inspect and manage tasks
    #[command(subcommand)]
    Task(task::Command),
    /// Group tasks, to wait for them or cancel them together
    #[command(subcommand)]
    Flow(flow::Command),
    /// Keep an agent working towards an objective, within a budget
    #[command(subcommand)]
    Goal(goal::Command),
    /// Validate, run and approve standard operating procedures (SOPs)
    #[command(subcommand)]
    Sop(sop::Command),
    /// Create tasks and start SOPs on a cron schedule
    #[command(subcommand)]
    Schedule(schedule::Command),
    /// List, pause and resume queues
    #[command(subcommand)]
    Queue(queue::Command),
    /// Inspect and receive the results that are delivered to owners
    #[command(subcommand)]
    Delivery(delivery::Command),
    /// Remove the git worktrees of ended tasks
    #[command(subcommand)]
    Worktree(worktree::Command),
    /// Create and revoke credentials
    #[command(subcommand)]
    Token(token::Command),
    /// Sum the tokens and cost of model calls
    Cost(cost::Args),
    /// Limit model usage by owner, agent and model for a period
    #[command(subcommand)]
    Quota(quota::Command),
    /// List the tasks and deliveries that need attention
    Audit(audit::Args),
    /// Reload the server's agents, policy and SOPs
    Reload(reload::Args),
    /// Copy a SQLite store to a file while the server is running
    Backup(backup::Args),
    /// Print a sign-in link for the web console
    Console(console::Args),
    /// Serve tools over the Model Context Protocol, on stdin and stdout
    Mcp,
    /// Check that the server is serving
    Health,
    /// Print a completion script for a shell
    Completions { shell: Shell },
    #[command(flatten)]
    Attempt(attempt::Command),
    /// Inside a task: print its next message, or exit with 124 if there is none
    Receive(message::ReceiveArgs),
    /// Inside a task: run a command and save its stdout, or print what an earlier attempt saved
    Step(step::Args),
    /// Inside a task: query its tool policy
    #[command(subcommand)]
    Tool(tool::Command),
}

pub fn dispatch_command(command: Command, globals: &GlobalArgs) -> Result<ExitCode> {
    match command {
        Command::Serve(args) => {
            crate::server::run(args, globals.connection.data_dir.as_deref())?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Worker(args) => block_on(worker::run_command(args, globals)),
        Command::Proxy(args) => block_on(proxy::run_command(args, globals)),
        Command::Run(args) => block_on(run::run_command(args, globals)),
        Command::Task(command) => block_on(task::run_command(command, globals)),
        Command::Flow(command) => block_on(flow::run_command(command, globals)),
        Command::Goal(command) => block_on(goal::run_command(command, globals)),
        Command::Sop(command) => block_on(sop::run_command(command, globals)),
        Command::Schedule(command) => block_on(schedule::run_command(command, globals)),
        Command::Queue(command) => block_on(queue::run_command(command, globals)),
        Command::Delivery(command) => block_on(delivery::run_command(command, globals)),
        Command::Worktree(command) => block_on(worktree::run_command(command, globals)),
        Command::Token(command) => block_on(token::run_command(command, globals)),
        Command::Cost(args) => block_on(cost::run_command(args, globals)),
        Command::Quota(command) => block_on(quota::run_command(command, globals)),
        Command::Audit(args) => block_on(audit::run_command(args, globals)),
        Command::Attempt(command) => block_on(attempt::run_command(command, globals)),
        Command::Receive(args) => block_on(message::receive_message(args, globals)),
        Command::Step(args) => block_on(step::run_command(args, globals)),
        Command::Tool(command) => block_on(tool::run_command(command, globals)),
        Command::Reload(args) => block_on(reload::run_command(args, globals)),
        Command::Backup(args) => block_on(backup::run_command(args, globals)),
        Command::Console(args) => block_on(console::run_command(args, globals)),
        Command::Mcp => block_on(async { mcp::serve(globals.connection.load_options()?).await }),
        Command::Health => block_on(health::run_command(globals)),
        Command::Completions { shell } => {
            print_completions(shell);
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// Runs `command`, which returns `()` or an `ExitCode`, on a single-threaded runtime.
pub fn block_on<T: Termination>(command: impl Future<Output = Result<T>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(command);
    // A blocked read of stdin must not keep the process alive.
    runtime.shutdown_background();
    result.map(T::report)
}

fn print_completions(shell: Shell) {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tasklease", &mut script);
    print_stdout!("{}", String::from_utf8_lossy(&script).trim_end());
}
