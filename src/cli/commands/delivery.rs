//! `tasklease delivery`

use std::time::Duration;

use anyhow::{Context, Result};
use console::style;
use futures_util::TryStreamExt;
use tonic::Code;

use crate::cli::args::GlobalArgs;
use crate::cli::args::parse::{build_enum_parser, list_enum_values, parse_nonzero_duration};
use crate::cli::output::format::{format_local_time, format_relative_time, format_status};
use crate::cli::output::{
    Table, print_json, print_stderr, print_stdout, sanitize_line, sanitize_text,
};
use crate::cli::tasks::describe::{describe_wait_reason, get_spec, is_terminal_status};
use crate::cli::tasks::list::{LimitArgs, list_tasks};
use crate::cli::tasks::lookup::find_task;
use crate::client::{self, Client, to_task_ref};
use crate::proto::{
    Delivery, DeliveryStatus, Event, ReceiveDeliveriesRequest, SetDeliveryStatusRequest,
    SetDeliveryStatusResponse, SubscribeDeliveryStatusRequest, Task, TaskFilter, TaskStatus,
    format_enum,
};

/// The statuses that `delivery list` matches without `--status`: all except `NotApplicable`.
const DEFAULT_LIST_STATUSES: [DeliveryStatus; 5] = [
    DeliveryStatus::Pending,
    DeliveryStatus::Delivered,
    DeliveryStatus::SessionQueued,
    DeliveryStatus::Failed,
    DeliveryStatus::ParentMissing,
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List ended tasks with their delivery status
    #[command(alias = "ls")]
    List(ListArgs),
    /// Stream delivery status changes or, with --take or --ack, receive the deliveries
    Follow(FollowArgs),
    /// Acknowledge a delivery that `follow --take` printed
    Ack { delivery_id: String },
    /// Redeliver a task's result after its delivery failed
    Retry { task: String },
    /// Stop sending a delivery, until `delivery retry`
    Fail {
        /// A delivery's id, or the task whose result it delivers
        delivery: String,
        /// The cause, which `delivery list` shows
        #[arg(long, value_name = "TEXT", default_value = "")]
        error: String,
    },
    /// Send a delivery again after a delay, and not before
    Defer {
        /// A delivery's id, or the task whose result it delivers
        delivery: String,
        /// The delay
        #[arg(long = "for", value_name = "DURATION", default_value = "10m", value_parser = parse_nonzero_duration)]
        delay: Duration,
    },
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// With any of these delivery statuses
    #[arg(long, short, value_delimiter = ',', value_parser = build_enum_parser::<DeliveryStatus>())]
    status: Vec<DeliveryStatus>,
    /// With this owner
    #[arg(long, value_name = "KEY")]
    owner: Option<String>,
    #[command(flatten)]
    limit: LimitArgs,
}

#[derive(clap::Args)]
pub struct FollowArgs {
    /// Exact owners, or prefixes ending in "*" [default: all]
    #[arg(long, value_name = "KEY")]
    owner: Vec<String>,
    /// Receive each delivery. It is redelivered unless `delivery ack` runs within --ack-timeout
    #[arg(long, requires = "owner")]
    take: bool,
    /// Receive each delivery, and acknowledge it after printing it
    #[arg(long, requires = "owner", conflicts_with = "take")]
    ack: bool,
    /// The timeout for acknowledging a received delivery [default: 60s]
    #[arg(long, value_parser = parse_nonzero_duration)]
    ack_timeout: Option<Duration>,
}

pub async fn run_command(command: Command, globals: &GlobalArgs) -> Result<()> {
    let client = &globals.create_client()?;
    match command {
        Command::List(args) => list_deliveries(client, args, globals).await,
        Command::Follow(args) if args.take || args.ack => {
            receive_deliveries(client, args, globals).await
        }
        Command::Follow(args) => watch_status_changes(client, args.owner, globals).await,
        Command::Ack { delivery_id } => {
            set_delivery_status(client, build_ack_request(delivery_id), globals).await
        }
        Command::Retry { task } => {
            let request = build_status_request(DeliveryStatus::Pending);
            set_delivery_status(
                client,
                address_result(client, &task, request).await?,
                globals,
            )
            .await
        }
        Command::Fail { delivery, error } => {
            let request = SetDeliveryStatusRequest {
                error,
                ..build_status_request(DeliveryStatus::Failed)
            };
            set_status_by_key(client, &delivery, request, globals).await
        }
        Command::Defer { delivery, delay } => {
            let request = SetDeliveryStatusRequest {
                retry_after: client::to_proto_duration(delay),
                ..build_status_request(DeliveryStatus::Pending)
            };
            set_status_by_key(client, &delivery, request, globals).await
        }
    }
}

fn build_ack_request(delivery_id: String) -> SetDeliveryStatusRequest {
    SetDeliveryStatusRequest {
        delivery_id,
        ..build_status_request(DeliveryStatus::Delivered)
    }
}

fn build_status_request(status: DeliveryStatus) -> SetDeliveryStatusRequest {
    SetDeliveryStatusRequest {
        status: status.into(),
        ..Default::default()
    }
}

/// Addresses `request` to the delivery of the latest result of the task `key`.
async fn address_result(
    client: &Client,
    key: &str,
    request: SetDeliveryStatusRequest,
) -> Result<SetDeliveryStatusRequest> {
    let task = find_task(client, key).await?;
    Ok(SetDeliveryStatusRequest {
        task: to_task_ref(task.id),
        revision: task.revision,
        ..request
    })
}

/// `key` is a delivery's id, or else identifies a task.
async fn set_status_by_key(
    client: &Client,
    key: &str,
    request: SetDeliveryStatusRequest,
    globals: &GlobalArgs,
) -> Result<()> {
    let by_id = SetDeliveryStatusRequest {
        delivery_id: key.into(),
        ..request.clone()
    };
    match client.call(by_id).await {
        Err(error) if error.code() == Code::NotFound => {
            let by_task = address_result(client, key, request).await;
            let by_task = by_task.with_context(|| format!("no delivery has the id {key:?}"))?;
            set_delivery_status(client, by_task, globals).await
        }
        result => print_status(&result?, globals),
    }
}

async fn set_delivery_status(
    client: &Client,
    request: SetDeliveryStatusRequest,
    globals: &GlobalArgs,
) -> Result<()> {
    print_status(&client.call(request).await?, globals)
}

fn print_status(response: &SetDeliveryStatusResponse, globals: &GlobalArgs) -> Result<()> {
    if globals.json {
        return print_json(response);
    }
    print_stdout!("The delivery is {}.", format_enum(response.status()));
    Ok(())
}

async fn list_deliveries(client: &Client, args: ListArgs, globals: &GlobalArgs) -> Result<()> {
    let delivery_statuses = if args.status.is_empty() {
        DEFAULT_LIST_STATUSES.to_vec()
    } else {
        args.status
    };
    let terminal_statuses =
        list_enum_values::<TaskStatus>().filter(|&status| is_terminal_status(status));
    let filter = TaskFilter {
        statuses: terminal_statuses.map(Into::into).collect(),
        delivery_statuses: delivery_statuses.into_iter().map(Into::into).collect(),
        owner_key: args.owner.unwrap_or_default(),
        ..TaskFilter::default()
    };
    list_tasks(client, filter, &args.limit, print_delivery_table, globals).await
}

fn print_delivery_table(tasks: &[Task]) {
    let mut table = Table::new(["TASK", "STATUS", "DELIVERY", "OWNER", "ENDED", "ERROR"]);
    for task in tasks {
        table.add_row([
            (&task.id).into(),
            format_status(task.status()).into(),
            format_enum(task.delivery_status()).into(),
            (&get_spec(task).owner_key).into(),
            format_relative_time(task.end_time).into(),
            (&task.delivery_error).into(),
        ]);
    }
    table.print_rows("No deliveries. Only a task with an owner or a session has one.");
}

async fn watch_status_changes(
    client: &Client,
    owner_keys: Vec<String>,
    globals: &GlobalArgs,
) -> Result<()> {
    let request = SubscribeDeliveryStatusRequest {
        owner_keys,
        cursor: String::new(),
    };
    let mut responses = client.with_patience(Duration::MAX).follow(request);
    // The first response only confirms the subscription.
    responses.try_next().await?;
    print_stderr!("Watching status changes without receiving deliveries. Press Ctrl-C to stop.");
    while let Some(response) = responses.try_next().await? {
        for event in &response.events {
            print_status_change(event, globals)?;
        }
    }
    Ok(())
}

fn print_status_change(event: &Event, globals: &GlobalArgs) -> Result<()> {
    if globals.json {
        return print_json(event);
    }
    let time = style(format_local_time(event.time)).dim();
    let status = format_enum(event.delivery_status());
    let owner = sanitize_line(&event.owner_key, 80);
    print_stdout!("{time}  {}  {status:<14}  {owner}", event.task_id);
    Ok(())
}

async fn receive_deliveries(client: &Client, args: FollowArgs, globals: &GlobalArgs) -> Result<()> {
    let client = client.with_patience(Duration::MAX);
    let mut batches = client.follow(ReceiveDeliveriesRequest {
        owner_keys: args.owner,
        ack_timeout: args.ack_timeout.and_then(client::to_proto_duration),
        max_in_flight: 0,
    });
    while let Some(batch) = batches.try_next().await? {
        for delivery in batch.deliveries {
            if globals.json {
                print_json(&delivery)?;
            } else {
                print_delivery(&delivery);
            }
            if args.ack {
                client.call(build_ack_request(delivery.id)).await?;
            }
        }
    }
    Ok(())
}

fn print_delivery(delivery: &Delivery) {
    let Some(task) = &delivery.task else { return };
    let status = format_status(task.status());
    let owner = sanitize_line(&get_spec(task).owner_key, 80);
    print_stdout!(
        "{} {status} for {owner} (delivery {})",
        task.id,
        delivery.id
    );
    let body = match task.status() {
        status if is_terminal_status(status) => {
            format!("{}\n{}", task.result.trim_end(), task.error)
        }
        TaskStatus::Paused => describe_wait_reason(task),
        _ => delivery
            .event
            .as_ref()
            .map_or_default(|event| event.summary.clone()),
    };
    for line in sanitize_text(body.trim_matches('\n')).lines() {
        print_stdout!("  {line}");
    }
}
