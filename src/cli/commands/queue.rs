//! `tasklease queue`

use anyhow::{Context, Result, ensure};
use console::style;
use futures_util::TryStreamExt;

use crate::cli::args::GlobalArgs;
use crate::cli::args::parse::parse_duration;
use crate::cli::output::format::{format_relative_time, format_relative_time_or_never};
use crate::cli::output::{Table, print_json, print_stdout, sanitize_line};
use crate::client::{Client, to_proto_duration};
use crate::proto::queue_settings::Rate;
use crate::proto::stats_response::Queue;
use crate::proto::{QueuePauseRequest, QueueSettings, SetQueueRequest, StatsRequest, TaskStatus};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the queues that have live tasks, workers or settings
    #[command(alias = "ls")]
    List,
    /// Replace a queue's limits and dispatch order. An omitted flag is reset to its default
    Set(SetArgs),
    /// Stop dispatching a queue's tasks. Running tasks continue
    Pause { queue: String },
    /// Resume dispatching a queue's tasks
    Resume { queue: String },
}

#[derive(clap::Args)]
pub struct SetArgs {
    queue: String,
    /// Run at most this many tasks at once
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    max_running: Option<i32>,
    /// Start at most N attempts in any PERIOD, such as 10/s or 500/15m
    #[arg(long, value_name = "N/PERIOD", value_parser = parse_rate)]
    rate: Option<Rate>,
    /// Reject a new task while its owner has this many queued
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    max_queued_per_owner: Option<i32>,
    /// Dispatch the oldest task of a priority first, instead of letting owners take turns
    #[arg(long)]
    fifo: bool,
}

pub async fn run_command(command: Command, globals: &GlobalArgs) -> Result<()> {
    let client = &globals.create_client()?;
    match command {
        Command::List => list_queues(client, globals).await,
        Command::Set(args) => set_queue(client, args, globals).await,
        Command::Pause { queue } => {
            set_paused(
                client,
                QueuePauseRequest {
                    queue,
                    paused: true,
                },
                globals,
            )
            .await
        }
        Command::Resume { queue } => {
            set_paused(
                client,
                QueuePauseRequest {
                    queue,
                    paused: false,
                },
                globals,
            )
            .await
        }
    }
}

async fn set_queue(client: &Client, args: SetArgs, globals: &GlobalArgs) -> Result<()> {
    let settings = QueueSettings {
        max_running: args.max_running.unwrap_or_default(),
        rate: args.rate,
        max_queued_per_owner: args.max_queued_per_owner.unwrap_or_default(),
        fifo: args.fifo,
    };
    let request = SetQueueRequest {
        queue: args.queue,
        settings: Some(settings),
    };
    client.call(request.clone()).await?;
    if globals.json {
        return print_json(&request);
    }
    let queue = sanitize_line(&request.queue, 80);
    if settings == QueueSettings::default() {
        print_stdout!("The queue {queue} has no limits, and its owners take turns.");
    } else {
        print_stdout!(
            "The queue {queue} is set to: {}.",
            format_settings(settings)
        );
    }
    Ok(())
}

/// A period without a number is one of its unit.
fn parse_rate(text: &str) -> Result<Rate> {
    const USAGE: &str = "expected N/PERIOD with both above zero, such as 10/s or 500/15m";
    let (count, period) = text.split_once('/').context(USAGE)?;
    let count = count
        .parse()
        .ok()
        .filter(|&count| count > 0)
        .context(USAGE)?;
    let period = if period.starts_with(char::is_alphabetic) {
        parse_duration(&format!("1{period}"))?
    } else {
        parse_duration(period)?
    };
    ensure!(!period.is_zero(), USAGE);
    Ok(Rate {
        count,
        period: to_proto_duration(period),
    })
}

/// Uses the names of the flags.
fn format_settings(settings: QueueSettings) -> String {
    let format_limit = |name, limit| (limit > 0).then(|| format!("{name} {limit}"));
    let format_rate = |rate: Rate| {
        let period = rate.period.and_then(|period| period.try_into().ok());
        format!(
            "rate {}/{}",
            rate.count,
            humantime::format_duration(period.unwrap_or_default())
        )
    };
    let parts = [
        format_limit("max-running", settings.max_running),
        settings.rate.map(format_rate),
        format_limit("max-queued-per-owner", settings.max_queued_per_owner),
        settings.fifo.then(|| "fifo".to_owned()),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

async fn set_paused(
    client: &Client,
    request: QueuePauseRequest,
    globals: &GlobalArgs,
) -> Result<()> {
    let response = client.call(request.clone()).await?;
    ensure!(
        request.paused || !response.withdrawn,
        "the queue {:?} still dispatches no tasks, because its agent is disabled or was removed; \
         enable that agent in the config, then run `tasklease reload`",
        request.queue
    );
    if globals.json {
        return print_json(&request);
    }
    let queue = sanitize_line(&request.queue, 80);
    let state = if request.paused { "paused" } else { "active" };
    print_stdout!("The queue {queue} is {state}.");
    Ok(())
}

async fn list_queues(client: &Client, globals: &GlobalArgs) -> Result<()> {
    let mut pages = client.list_pages(StatsRequest::default());
    let mut stats = pages.try_next().await?.unwrap_or_default();
    while let Some(page) = pages.try_next().await? {
        stats.queues.extend(page.queues);
    }
    stats.next_page_token.clear();
    if globals.json {
        return print_json(&stats);
    }
    let mut table = Table::new([
        "QUEUE",
        "STATE",
        "QUEUED",
        "RUNNING",
        "PAUSED",
        "OLDEST",
        "LAST POLL",
        "SETTINGS",
    ]);
    for queue in &stats.queues {
        let state = if queue.paused {
            style("paused").yellow()
        } else {
            style("active")
        };
        table.add_row([
            (&queue.name).into(),
            state.into(),
            count_tasks(queue, TaskStatus::Queued).to_string().into(),
            count_tasks(queue, TaskStatus::Running).to_string().into(),
            count_tasks(queue, TaskStatus::Paused).to_string().into(),
            format_relative_time(queue.oldest_queued_time).into(),
            format_relative_time_or_never(queue.last_poll_time).into(),
            queue.settings.map_or_default(format_settings).into(),
        ]);
    }
    table.print_rows("No queue has live tasks or workers.");
    Ok(())
}

fn count_tasks(queue: &Queue, status: TaskStatus) -> i64 {
    queue
        .counts
        .iter()
        .filter(|entry| entry.status() == status)
        .map(|entry| entry.count)
        .sum()
}
