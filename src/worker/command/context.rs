//! Passes a task to its command, through a private directory and environment variables.

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::TryStreamExt;
use tempfile::TempDir;

use super::worktree::WORKTREE_VARIABLE;
use crate::client::{Client, Json, to_task_ref};
use crate::proto::{
    AgentProfile, Budget, DependencyResult, GetRequest, ListRequest, Task, TaskFilter,
};
use crate::worker::Job;

pub(super) const INPUT_FILE: &str = "input";
pub(super) const CONTEXT_FILE: &str = "context.json";

const CHILDREN_PAGE_SIZE: i32 = 1000;
const MICRO_USD_PER_USD: i64 = 1_000_000;

/// The content of [`CONTEXT_FILE`].
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct TaskContext<'a> {
    children: Vec<Json<'a, Task>>,
    dependencies: Vec<Json<'a, DependencyResult>>,
    task: Json<'a, Task>,
    profile: Option<Json<'a, AgentProfile>>,
    budget: Option<Json<'a, Budget>>,
    checkpoint: &'a str,
    resume_input: &'a str,
}

/// Creates a temporary directory with [`INPUT_FILE`] and [`CONTEXT_FILE`].
pub(super) async fn create_task_directory(client: &Client, job: &Job) -> Result<TempDir> {
    let lease = job.lease();
    let task = job.task();
    let children = list_children(client, job).await?;
    let dependencies = job.load_dependencies().await?;
    let context = serde_json::to_vec(&TaskContext {
        children: Json::wrap_all(&children),
        dependencies: Json::wrap_all(&dependencies),
        task: Json(task),
        profile: lease.agent.as_ref().map(Json),
        budget: lease.budget.as_ref().map(Json),
        checkpoint: &task.checkpoint,
        resume_input: &task.resume_input,
    })?;
    let directory = tempfile::Builder::new()
        .prefix("tasklease-task-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?;
    tokio::fs::write(directory.path().join(INPUT_FILE), job.input()).await?;
    tokio::fs::write(directory.path().join(CONTEXT_FILE), context).await?;
    Ok(directory)
}

/// Returns the task's children, oldest first, with complete results.
async fn list_children(client: &Client, job: &Job) -> Result<Vec<Task>> {
    let client = client
        .with_token(&job.lease().token)?
        .with_patience(Duration::MAX);
    let filter = TaskFilter {
        parent_id: job.task().id.clone(),
        ..TaskFilter::default()
    };
    let mut listed_tasks = client.list_items(ListRequest {
        filter: Some(filter),
        page_size: CHILDREN_PAGE_SIZE,
        ..Default::default()
    });
    let mut children = Vec::new();
    while let Some(mut child) = listed_tasks.try_next().await? {
        if child.preview {
            let request = GetRequest {
                task: to_task_ref(&child.id),
            };
            child = client.call(request).await?.task.unwrap_or(child);
        }
        children.push(child);
    }
    children.reverse();
    Ok(children)
}

/// Returns the task's environment variables, except those with empty values.
pub(super) fn build_environment(
    job: &Job,
    task_directory: &Path,
    model: &str,
) -> Vec<(&'static str, OsString)> {
    let lease = job.lease();
    let remaining_usd = lease
        .budget
        .and_then(|budget| budget.remaining?.cost_micro_usd)
        .map_or_default(format_usd);
    let mut variables: Vec<(_, OsString)> = vec![
        ("TASKLEASE_TASK_ID", (&job.task().id).into()),
        ("TASKLEASE_TOKEN", (&lease.token).into()),
        (
            "TASKLEASE_CONTEXT",
            task_directory.join(CONTEXT_FILE).into(),
        ),
        ("TASKLEASE_MODEL", model.into()),
        ("TASKLEASE_BUDGET_USD", remaining_usd.into()),
        ("TRACEPARENT", (&lease.traceparent).into()),
    ];
    if lease.agent.as_ref().is_some_and(|agent| agent.worktree) {
        variables.push((WORKTREE_VARIABLE, (&job.task().root_id).into()));
    }
    variables.retain(|(_, value)| !value.is_empty());
    variables
}

fn format_usd(micro_usd: i64) -> String {
    let dollars = micro_usd / MICRO_USD_PER_USD;
    let fraction = micro_usd % MICRO_USD_PER_USD;
    format!("{dollars}.{fraction:06}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_usd_has_six_decimals() {
        assert_eq!(format_usd(0), "0.000000");
        assert_eq!(format_usd(12_000_340), "12.000340");
    }
}
