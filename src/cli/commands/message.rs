//! `tasklease task send` and `tasklease receive`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use prost_types::Timestamp;

use super::attempt::create_attempt_client;
use super::step::STEP_VARIABLE;
use crate::cli::args::GlobalArgs;
use crate::cli::args::environment::get_nonempty_variable;
use crate::cli::args::parse::{parse_duration, parse_future_time};
use crate::cli::args::stdin::read_required_text;
use crate::cli::error::require_field;
use crate::cli::output::{
    print_json, print_stderr, print_stdout, print_task_result, sanitize_line,
};
use crate::cli::tasks::lookup::resolve_task_id;
use crate::cli::tasks::wait::{EXIT_NEEDS_INTERVENTION, EXIT_TIMED_OUT};
use crate::client::{Client, to_task_ref};
use crate::model::limits::MAX_NAME_BYTES;
use crate::proto::{Blocker, ProgressRequest, ReceiveMessagesRequest, SendMessageRequest};

#[derive(clap::Args)]
pub struct SendArgs {
    task: String,
    /// The message. If omitted or "-", it is read from stdin
    text: Option<String>,
    /// Lets the task receive it apart from other messages
    #[arg(long)]
    topic: Option<String>,
    /// An idempotency key. Sending it to the same task again has no effect
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
}

#[derive(clap::Args)]
pub struct ReceiveArgs {
    /// Wait this long for a message
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Only a message with this topic
    #[arg(long)]
    topic: Option<String>,
    /// If there is no message, exit with 75, and pause the task until one arrives once its command
    /// exits with 0
    #[arg(long)]
    pause: bool,
    /// End the pause after a duration (2h) or at a time. The next attempt's call exits with 124
    #[arg(long, value_name = "WHEN", value_parser = parse_future_time, requires = "pause")]
    until: Option<Timestamp>,
}

pub async fn send_message(client: &Client, args: SendArgs, globals: &GlobalArgs) -> Result<()> {
    let request = SendMessageRequest {
        text: read_required_text(args.text)?,
        task: to_task_ref(resolve_task_id(client, &args.task).await?),
        topic: args.topic.unwrap_or_default(),
        message_id: args.message_id.unwrap_or_default(),
    };
    let response = client.call(request).await?;
    if globals.json {
        return print_json(&response);
    }
    let message = require_field(response.message, "message")?;
    print_stdout!("{}", sanitize_line(&message.id, MAX_NAME_BYTES));
    if response.existed {
        print_stderr!("A message with this id was already sent.");
    }
    Ok(())
}

pub async fn receive_message(args: ReceiveArgs, globals: &GlobalArgs) -> Result<ExitCode> {
    let client = create_attempt_client(globals)?;
    let topic = args.topic.unwrap_or_default();
    let request = ReceiveMessagesRequest {
        topic: topic.clone(),
        max_messages: 1,
        step: get_nonempty_variable(STEP_VARIABLE).unwrap_or_default(),
        will_pause: args.pause,
        ..Default::default()
    };
    let timeout = args.wait.unwrap_or_default();
    let response = client.poll_messages(request, timeout).await?;
    match response.messages.first() {
        Some(message) if globals.json => print_json(message)?,
        Some(message) => {
            let line = message.text.strip_suffix('\n').unwrap_or(&message.text);
            print_task_result(&format!("{line}\n"));
        }
        None if args.pause && !response.timed_out => {
            let blocker = Blocker::for_message(&topic, args.until);
            client
                .call(ProgressRequest::for_pause(blocker, None))
                .await?;
            return Ok(ExitCode::from(EXIT_NEEDS_INTERVENTION));
        }
        None => return Ok(ExitCode::from(EXIT_TIMED_OUT)),
    }
    Ok(ExitCode::SUCCESS)
}
