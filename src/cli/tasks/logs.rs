//! Prints a task's output. That of a goal, a flow or an SOP run is its children's, oldest first.

use std::collections::HashMap;
use std::future::ready;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::sleep;

use super::describe::{format_title, is_terminal_status};
use super::lookup::{build_children_filter, find_task, get_task};
use crate::cli::PAGE_SIZE;
use crate::cli::args::GlobalArgs;
use crate::cli::output::{TranscriptFormatter, print_json_value, print_stderr, write_stdout};
use crate::client::{Client, to_json, to_task_ref};
use crate::proto::{
    FollowOutputRequest, ListOutputRequest, ListRequest, OutputRecord, Task, TaskKind,
};

const CHILD_POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_TITLE_WIDTH: usize = 60;

#[derive(clap::Args)]
pub struct LogsArgs {
    task: String,
    /// Keep printing new output until the task ends
    #[arg(long, short)]
    follow: bool,
    /// Print only this attempt
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    attempt: Option<i32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReadMode {
    Stored,
    /// Continues until the task has ended.
    Follow,
}

#[derive(Clone, Copy)]
pub enum Destination {
    Stdout,
    /// One record on each line of stdout.
    Json,
    Stderr,
}

/// Prints each record once, also if a call to [`Self::print_task`] is cancelled and repeated.
pub struct LogPrinter<'a> {
    client: &'a Client,
    root_id: &'a str,
    /// Zero prints every attempt.
    attempt: i32,
    destination: Destination,
    formatter: TranscriptFormatter,
    cursors_by_task_id: HashMap<String, String>,
    /// The task and the attempt of the last printed record.
    last_source: Option<(String, i32)>,
}

pub async fn print_logs(client: &Client, args: LogsArgs, globals: &GlobalArgs) -> Result<()> {
    let task = find_task(client, &args.task).await?;
    let (client, mode) = if args.follow {
        (client.with_patience(Duration::MAX), ReadMode::Follow)
    } else {
        (client.clone(), ReadMode::Stored)
    };
    let destination = if globals.json {
        Destination::Json
    } else {
        Destination::Stdout
    };
    let mut printer = LogPrinter::new(&client, &task.id, destination);
    printer.attempt = args.attempt.unwrap_or(0);
    printer.print_task(&task, mode).await?;
    printer.end_line();
    if printer.last_source.is_none() && !globals.json {
        print_stderr!("No output is recorded.");
    }
    Ok(())
}

impl<'a> LogPrinter<'a> {
    pub fn new(client: &'a Client, root_id: &'a str, destination: Destination) -> Self {
        Self {
            client,
            root_id,
            attempt: 0,
            destination,
            formatter: TranscriptFormatter::default(),
            cursors_by_task_id: HashMap::new(),
            last_source: None,
        }
    }

    pub async fn print_task(&mut self, task: &Task, mode: ReadMode) -> Result<()> {
        if matches!(
            task.kind(),
            TaskKind::Flow | TaskKind::Goal | TaskKind::SopRun
        ) {
            return Box::pin(self.print_children(task, mode)).await;
        }
        let cursor = self
            .cursors_by_task_id
            .get(&task.id)
            .map_or_default(String::clone);
        let mut pages = match mode {
            ReadMode::Stored => {
                let pages = self.client.list_pages(ListOutputRequest {
                    task: to_task_ref(&task.id),
                    attempt: self.attempt,
                    page_size: PAGE_SIZE,
                    page_token: cursor,
                    newest_first: false,
                });
                pages.map_ok(|page| page.records).boxed()
            }
            ReadMode::Follow => {
                let messages = self.client.follow(FollowOutputRequest {
                    task: to_task_ref(&task.id),
                    attempt: self.attempt,
                    cursor,
                });
                messages.map_ok(|message| message.records).boxed()
            }
        };
        while let Some(records) = pages.try_next().await? {
            self.print_records(task, records)?;
        }
        Ok(())
    }

    /// Terminates an incomplete last line.
    pub fn end_line(&mut self) {
        let line_feed = self.formatter.end_line();
        self.write_text(line_feed);
    }

    async fn print_children(&mut self, parent: &Task, mode: ReadMode) -> Result<()> {
        let mut last_child_id = String::new();
        loop {
            // Read before the children, so that none is created after the last listing.
            let is_last_listing = mode == ReadMode::Stored
                || is_terminal_status(get_task(self.client, &parent.id).await?.status());
            let request = ListRequest {
                filter: Some(build_children_filter(parent)),
                ..ListRequest::default()
            };
            // The listing is newest first, and ids sort in the order of creation.
            let new_children: Vec<Task> = self
                .client
                .list_items(request)
                .try_take_while(|child| ready(Ok(child.id > last_child_id)))
                .try_collect()
                .await?;
            for child in new_children.iter().rev() {
                self.print_task(child, mode).await?;
            }
            if is_last_listing {
                return Ok(());
            }
            match new_children.into_iter().next() {
                Some(newest_child) => last_child_id = newest_child.id,
                None => sleep(CHILD_POLL_INTERVAL).await,
            }
        }
    }

    fn print_records(&mut self, task: &Task, records: Vec<OutputRecord>) -> Result<()> {
        if let Some(last_record) = records.last() {
            self.cursors_by_task_id
                .insert(task.id.clone(), last_record.cursor.clone());
        }
        let mut text = String::new();
        for record in records {
            if let Destination::Json = self.destination {
                let mut json = to_json(&record)?;
                json["taskId"] = task.id.as_str().into();
                print_json_value(&json)?;
                continue;
            }
            let source = Some((task.id.clone(), record.attempt));
            if source != self.last_source
                && let Some(heading) = self.describe_source(task, record.attempt)
            {
                text += &self.formatter.format_heading(&heading);
            }
            self.last_source = source;
            text += &self.formatter.format_record(record);
        }
        self.write_text(&text);
        Ok(())
    }

    /// Returns `None` if the command's arguments already identify the records.
    fn describe_source(&self, task: &Task, attempt: i32) -> Option<String> {
        let mut parts = Vec::new();
        if task.id != self.root_id {
            parts.push(format!(
                "{} {}",
                task.id,
                format_title(task, MAX_TITLE_WIDTH)
            ));
        }
        if self.attempt == 0 && task.attempt.max(attempt) > 1 {
            parts.push(format!("attempt {attempt}"));
        }
        (!parts.is_empty()).then(|| parts.join(", "))
    }

    fn write_text(&self, text: &str) {
        match self.destination {
            Destination::Stdout | Destination::Json => write_stdout(format_args!("{text}")),
            Destination::Stderr => drop(io::stderr().write_all(text.as_bytes())),
        }
    }
}
