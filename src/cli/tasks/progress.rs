//! Shows the progress of a task on stderr while a command waits for it.

use std::collections::HashSet;
use std::future::pending;
use std::time::Duration;

use futures_util::StreamExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::describe::describe_wait_reason;
use super::hints::collect_hints;
use super::lookup::{build_tree_filter, get_task};
use crate::cli::output::{print_stderr, sanitize_line};
use crate::client::Client;
use crate::proto::{
    Event, EventType, ListRequest, Task, TaskFilter, TaskStatus, WatchRequest, format_enum,
};

const INITIAL_POLL_DELAY: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_secs(5);
const SPINNER_TICK_INTERVAL: Duration = Duration::from_millis(100);
const SPINNER_TEMPLATE: &str = "{spinner:.cyan} {prefix:.dim} {elapsed:.dim} {wide_msg}";

/// A spinner if stderr is a terminal, and otherwise one line for each progress summary.
pub struct ProgressDisplay<'a> {
    task: &'a Task,
    spinner: ProgressBar,
    last_summary: Mutex<String>,
}

impl<'a> ProgressDisplay<'a> {
    pub fn new(task: &'a Task) -> Self {
        let style = ProgressStyle::with_template(SPINNER_TEMPLATE)
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let spinner = ProgressBar::new_spinner()
            .with_style(style)
            .with_prefix(task.id.clone())
            .with_message(format_enum(task.status()))
            .with_finish(ProgressFinish::AndClear);
        if !spinner.is_hidden() {
            spinner.enable_steady_tick(SPINNER_TICK_INTERVAL);
        }
        Self {
            spinner,
            ..Self::without_spinner(task)
        }
    }

    pub fn without_spinner(task: &'a Task) -> Self {
        Self {
            task,
            spinner: ProgressBar::hidden(),
            last_summary: Mutex::default(),
        }
    }

    /// Shows the events of the task's tree. Ignores errors, so that a token without permission to
    /// watch can still wait.
    pub async fn follow_events(&self, client: &Client) -> ! {
        let mut responses = client.follow(WatchRequest {
            filter: Some(build_tree_filter(self.task)),
            ..Default::default()
        });
        // The first response confirms the subscription, so a read after it misses no update.
        if let Some(Ok(_)) = responses.next().await
            && let Ok(task) = get_task(client, &self.task.id).await
        {
            self.show_status(&format_enum(task.status()));
            self.show_summary(&task.progress_summary);
        }
        while let Some(Ok(response)) = responses.next().await {
            for event in &response.events {
                self.show_event(event);
            }
        }
        pending().await
    }

    /// Polls for a queued or paused task in the tree, and prints each hint for it once.
    pub async fn poll_hints(&self, client: &Client) -> ! {
        let filter = TaskFilter {
            statuses: vec![TaskStatus::Queued.into(), TaskStatus::Paused.into()],
            ..build_tree_filter(self.task)
        };
        let request = ListRequest {
            filter: Some(filter),
            page_size: 1,
            ..Default::default()
        };
        let mut printed_hints = HashSet::new();
        sleep(INITIAL_POLL_DELAY).await;
        loop {
            let response = client.call(request.clone()).await.unwrap_or_default();
            for waiting_task in response.tasks {
                self.show_status(&describe_wait_reason(&waiting_task));
                for hint in collect_hints(client, &waiting_task).await {
                    if !printed_hints.contains(&hint) {
                        self.spinner.suspend(|| print_stderr!("{hint}"));
                        printed_hints.insert(hint);
                    }
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Clears the spinner. First shows the last summary of `final_task`, which the watch stream
    /// may not have delivered yet, unless the task's error already contains it.
    pub fn finish_progress(self, final_task: &Task) {
        if final_task.attempt > 0 && !final_task.error.contains(&final_task.progress_summary) {
            self.show_summary(&final_task.progress_summary);
        }
        self.spinner.finish_and_clear();
    }

    fn show_event(&self, event: &Event) {
        match event.r#type() {
            EventType::Progress => self.show_summary(&event.summary),
            EventType::DeliveryChanged | EventType::Updated => {}
            _ if event.task_id == self.task.id => self.show_status(&format_enum(event.status())),
            _ => self.show_status(&format!(
                "{} {}",
                event.task_id,
                format_enum(event.status())
            )),
        }
    }

    fn show_status(&self, status: &str) {
        self.spinner.set_message(sanitize_line(status, 200));
    }

    fn show_summary(&self, summary: &str) {
        let mut last_summary = self.last_summary.lock();
        if summary.is_empty() || summary == *last_summary {
            return;
        }
        summary.clone_into(&mut last_summary);
        if self.spinner.is_hidden() {
            print_stderr!("{}", sanitize_line(summary, 400));
        } else {
            self.show_status(summary);
        }
    }
}
