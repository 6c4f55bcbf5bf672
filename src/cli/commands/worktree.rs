//! `tasklease worktree`

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::cli::args::GlobalArgs;
use crate::cli::output::{print_json_value, print_stdout, sanitize_line};
use crate::cli::tasks::lookup::list_newest_tasks;
use crate::client::Client;
use crate::kv::Id;
use crate::model::task::LIVE_STATUSES;
use crate::proto::TaskFilter;
use crate::worker::command::worktree::Repository;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Remove the worktrees of ended tasks, unless they have uncommitted changes. Branches are kept
    Prune {
        /// The agent's workspace
        #[arg(default_value = ".")]
        directory: PathBuf,
    },
}

pub async fn run_command(command: Command, globals: &GlobalArgs) -> Result<()> {
    let Command::Prune { directory } = command;
    let client = &globals.create_client()?;
    let repository = Repository::open(&directory)?;
    for root_id in repository.list_root_ids()? {
        let keep_reason = if has_live_task(client, root_id).await? {
            Some("its task is live".to_owned())
        } else {
            let error = repository.remove_worktree(root_id).err();
            error.map(|error| format!("{error:#}"))
        };
        let path = repository.get_worktree_path(root_id).display().to_string();
        if globals.json {
            let removed = keep_reason.is_none();
            let record = json!({ "path": path, "removed": removed, "reason": keep_reason });
            print_json_value(&record)?;
            continue;
        }
        let line = match keep_reason {
            Some(reason) => format!("kept     {path}: {reason}"),
            None => format!("removed  {path}"),
        };
        print_stdout!("{}", sanitize_line(&line, 1000));
    }
    Ok(())
}

async fn has_live_task(client: &Client, root_id: Id) -> Result<bool> {
    let filter = TaskFilter {
        root_id: root_id.to_string(),
        statuses: LIVE_STATUSES.map(Into::into).into(),
        ..TaskFilter::default()
    };
    Ok(!list_newest_tasks(client, filter, 1).await?.is_empty())
}
