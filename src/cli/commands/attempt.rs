//! `tasklease progress`, `usage`, `verdict`, `ask` and `yield`, which a worker's command runs to
//! update its own attempt. Its stdout is the task's result, so they write to it only an answer,
//! or with `--json`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use prost::Name;

use crate::cli::args::GlobalArgs;
use crate::cli::args::environment::is_inside_task;
use crate::cli::args::parse::{build_enum_parser, parse_micro_usd, parse_token_count};
use crate::cli::args::stdin::read_optional_text;
use crate::cli::output::{print_json, print_stderr, print_task_result};
use crate::client::Client;
use crate::proto::progress_request::Intent;
use crate::proto::{
    Amount, Blocker, Decision, PauseReason, ProgressRequest, SavedStep, Usage, UsageReportRequest,
    UsageReserveRequest, Verdict,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Inside a task: report progress, or save a checkpoint
    Progress {
        summary: Option<String>,
        #[command(flatten)]
        checkpoint: CheckpointArgs,
    },
    /// Inside a task: report a model call, or reserve budget for one
    Usage(UsageArgs),
    /// Inside a goal's turn or check: set the verdict, which applies if the command exits with 0
    Verdict {
        #[arg(value_parser = build_enum_parser::<Verdict>())]
        verdict: Verdict,
        /// A one-line reason
        summary: Option<String>,
    },
    /// Inside a task: print the answer to a question. If it has none, print nothing, and pause until
    /// a person answers once the command exits with 0
    Ask {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        question: String,
        /// Open a gate, which an approver decides. Fails if the gate was denied
        #[arg(long)]
        approval: bool,
        #[command(flatten)]
        checkpoint: CheckpointArgs,
    },
    /// Inside a task: pause until its children have ended, once the command exits with 0
    Yield(CheckpointArgs),
}

#[derive(clap::Args)]
pub struct CheckpointArgs {
    /// State for the next attempt, provided in $TASKLEASE_CONTEXT. If "-", it is read from stdin
    #[arg(long, value_name = "TEXT")]
    checkpoint: Option<String>,
}

impl CheckpointArgs {
    fn read_text(self) -> Result<Option<String>> {
        read_optional_text(self.checkpoint)
    }
}

#[derive(clap::Args)]
pub struct UsageArgs {
    /// Input tokens, including cached tokens
    #[arg(long, alias = "input-tokens", value_name = "N", value_parser = parse_token_count)]
    input: Option<i64>,
    /// Output tokens
    #[arg(long, alias = "output-tokens", value_name = "N", value_parser = parse_token_count)]
    output: Option<i64>,
    /// Input tokens that were read from a cache
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = parse_token_count)]
    cache_read: i64,
    /// Input tokens that were written to a cache
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = parse_token_count)]
    cache_write: i64,
    /// The cost in US dollars [default: from the bundled or configured prices, else unknown]
    #[arg(long, value_name = "USD", value_parser = parse_micro_usd)]
    cost: Option<i64>,
    /// The model, for pricing
    #[arg(long, env = "TASKLEASE_MODEL")]
    model: Option<String>,
    /// The model provider to record
    #[arg(long)]
    provider: Option<String>,
    /// An idempotency key for the call. Reporting it releases the reservation with the same id
    #[arg(long, value_name = "ID")]
    call_id: Option<String>,
    /// Reserve these amounts before a call. Fails if they exceed the remaining budget
    #[arg(long, requires = "call_id")]
    reserve: bool,
}

/// Returns a client that has the attempt's lease token.
pub fn create_attempt_client(globals: &GlobalArgs) -> Result<Client> {
    ensure!(
        is_inside_task() || globals.connection.has_explicit_token(),
        "this works only inside a command that `tasklease worker` runs, \
         or with a lease token as --token"
    );
    let client = globals.create_client()?;
    // The worker's command outlasts an outage of the server, and the worker stops it if necessary.
    Ok(if is_inside_task() {
        client.with_patience(Duration::MAX)
    } else {
        client
    })
}

pub async fn run_command(command: Command, globals: &GlobalArgs) -> Result<()> {
    let client = create_attempt_client(globals)?;
    let request = match command {
        Command::Usage(args) => return submit_usage(&client, args, globals).await,
        Command::Progress {
            summary,
            checkpoint,
        } => ProgressRequest {
            summary,
            checkpoint: checkpoint.read_text()?,
            ..Default::default()
        },
        Command::Verdict { verdict, summary } => ProgressRequest {
            summary,
            intent: Some(Intent::Verdict(verdict.into())),
            ..Default::default()
        },
        Command::Ask {
            question,
            approval,
            checkpoint,
        } => {
            let reason = if approval {
                PauseReason::Approval
            } else {
                PauseReason::NeedsInput
            };
            let blocker = Blocker::new(reason, question);
            if let Some(answer) = client.find_answer(&blocker).await? {
                return print_answer(&answer, globals);
            }
            ProgressRequest::for_pause(blocker, checkpoint.read_text()?)
        }
        Command::Yield(checkpoint) => {
            let blocker = Blocker::new(PauseReason::Children, "");
            ProgressRequest::for_pause(blocker, checkpoint.read_text()?)
        }
    };
    let response = client.call(request).await?;
    if response.cancel_requested {
        print_stderr!("This task has been asked to stop.");
    }
    print_json_if_requested(&response, globals)
}

fn print_answer(answer: &SavedStep, globals: &GlobalArgs) -> Result<()> {
    ensure!(
        answer.decision() != Decision::Deny,
        "the request for approval was {}",
        answer.result
    );
    if globals.json {
        return print_json(answer);
    }
    print_task_result(&answer.result);
    Ok(())
}

async fn submit_usage(client: &Client, args: UsageArgs, globals: &GlobalArgs) -> Result<()> {
    ensure!(
        args.input.is_some() || args.output.is_some() || args.cost.is_some(),
        "pass --input and --output, or --cost; use `--cost 0` to report zero usage"
    );
    let usage = Usage {
        call_id: args.call_id.unwrap_or_default(),
        provider: args.provider.unwrap_or_default(),
        model: args.model.unwrap_or_default(),
        input_tokens: args.input.unwrap_or(0),
        output_tokens: args.output.unwrap_or(0),
        cache_read_tokens: args.cache_read,
        cache_write_tokens: args.cache_write,
        cost_micro_usd: args.cost,
        ..Usage::default()
    };
    if args.reserve {
        reserve_usage(client, usage, globals).await
    } else {
        report_usage(client, usage, globals).await
    }
}

async fn reserve_usage(client: &Client, usage: Usage, globals: &GlobalArgs) -> Result<()> {
    let amount = Amount {
        tokens: usage.input_tokens.saturating_add(usage.output_tokens),
        cost_micro_usd: usage.cost_micro_usd.unwrap_or(0),
    };
    let request = UsageReserveRequest {
        call_id: usage.call_id,
        amount: Some(amount),
        ..Default::default()
    };
    print_json_if_requested(&client.call(request).await?, globals)
}

async fn report_usage(client: &Client, usage: Usage, globals: &GlobalArgs) -> Result<()> {
    let request = UsageReportRequest {
        usage: vec![usage],
        ..Default::default()
    };
    let response = client.call(request).await?;
    if response.stop {
        print_stderr!("The usage is recorded. Make no further model calls.");
    }
    print_json_if_requested(&response, globals)
}

fn print_json_if_requested(response: &impl Name, globals: &GlobalArgs) -> Result<()> {
    if globals.json {
        print_json(response)?;
    }
    Ok(())
}
