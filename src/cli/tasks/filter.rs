//! The flags that map to a `TaskFilter`.

use anyhow::Result;
use prost_types::Timestamp;

use super::lookup::{find_task, resolve_task_id};
use crate::cli::args::parse::{build_enum_parser, parse_key_value, parse_past_time};
use crate::client::Client;
use crate::proto::{TaskFilter, TaskKind, TaskStatus};

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// With any of these statuses
    #[arg(long, short, value_delimiter = ',', value_parser = build_enum_parser::<TaskStatus>())]
    status: Vec<TaskStatus>,
    /// Of any of these kinds
    #[arg(long, value_delimiter = ',', value_parser = build_enum_parser::<TaskKind>())]
    kind: Vec<TaskKind>,
    /// On any of these queues. A trailing * matches any suffix
    #[arg(long, short)]
    queue: Vec<String>,
    /// For this agent
    #[arg(long)]
    agent: Option<String>,
    /// With this owner. A trailing * matches any suffix
    #[arg(long, value_name = "KEY")]
    owner: Option<String>,
    /// Requested by this session, or run in it
    #[arg(long, value_name = "KEY")]
    session: Option<String>,
    /// The children of this task
    #[arg(long, value_name = "TASK")]
    parent: Option<String>,
    /// Anywhere in this task's tree
    #[arg(long, value_name = "TASK")]
    root: Option<String>,
    /// Leased by this worker
    #[arg(long, value_name = "ID")]
    worker: Option<String>,
    /// With this entry in its labels
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_key_value)]
    tag: Vec<(String, String)>,
    /// Created at or after this time (2030-01-31T09:00:00Z), or this long ago (2h)
    #[arg(long, value_name = "WHEN", value_parser = parse_past_time)]
    since: Option<Timestamp>,
    /// Created before this time, or more than this long ago
    #[arg(long, value_name = "WHEN", value_parser = parse_past_time)]
    until: Option<Timestamp>,
    /// With this text in its error, in any case
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    error: Option<String>,
}

impl FilterArgs {
    /// Builds the filter, resolving `--parent` and `--root` to task ids on the server.
    pub async fn resolve_filter(self, client: &Client) -> Result<TaskFilter> {
        let parent_id = match self.parent {
            Some(key) => resolve_task_id(client, &key).await?,
            None => String::new(),
        };
        let root_id = match self.root {
            Some(key) => find_task(client, &key).await?.root_id,
            None => String::new(),
        };
        Ok(TaskFilter {
            statuses: self.status.into_iter().map(Into::into).collect(),
            kinds: self.kind.into_iter().map(Into::into).collect(),
            queues: self.queue,
            agent_id: self.agent.unwrap_or_default(),
            owner_key: self.owner.unwrap_or_default(),
            session_key: self.session.unwrap_or_default(),
            parent_id,
            root_id,
            worker_id: self.worker.unwrap_or_default(),
            labels: self.tag.into_iter().collect(),
            since: self.since,
            until: self.until,
            error: self.error.unwrap_or_default(),
            ..TaskFilter::default()
        })
    }
}
