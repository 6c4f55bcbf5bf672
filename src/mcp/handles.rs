//! The Tasks extension. A handle is a task's id, so it is as durable as the task.

use std::pin::pin;

use futures_util::{TryStreamExt, future::ready};
use rmcp::ErrorData;
use rmcp::model::{
    self as mcp, CallToolResult, CreateTaskResult, DetailedTask, IntoContents, TaskPayload,
};
use tonic::Code;

use super::replies::format_task;
use crate::client::{self, Client, to_task_ref};
use crate::proto::*;

const POLL_INTERVAL_MS: u64 = 2000;
const HISTORY_PAGE_SIZE: i32 = 1000;

pub(super) fn create_handle(task: &Task) -> CreateTaskResult {
    CreateTaskResult::new(describe_task(task))
}

pub(super) async fn get_handle_state(client: &Client, id: &str) -> Result<DetailedTask, ErrorData> {
    let task = get_task_at_first_end(client, id)
        .await
        .map_err(to_protocol_error)?;
    let content = format_task(&task, 0, &ListResponse::default()).into_contents();
    let complete_with = |result: CallToolResult| {
        let result = serde_json::to_value(result).and_then(serde_json::from_value);
        let result = result.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok::<_, ErrorData>(TaskPayload::Completed { result })
    };
    let payload = match task.status() {
        TaskStatus::Succeeded => complete_with(CallToolResult::success(content))?,
        TaskStatus::Failed | TaskStatus::TimedOut | TaskStatus::Lost => {
            complete_with(CallToolResult::error(content))?
        }
        TaskStatus::Cancelled => TaskPayload::Cancelled,
        // A paused task is not `input_required`, because a model may not answer for a person.
        _ => TaskPayload::Working,
    };
    Ok(DetailedTask::new(describe_task(&task), payload))
}

pub(super) async fn cancel_handle(client: &Client, id: &str) -> Result<(), ErrorData> {
    let request = CancelRequest {
        task: to_task_ref(id),
        reason: "cancelled by the MCP host".into(),
        force: false,
    };
    client.call(request).await.map_err(to_protocol_error)?;
    Ok(())
}

/// A handle's end is final, but Retry or a late result can change a task after it has ended.
async fn get_task_at_first_end(client: &Client, id: &str) -> Result<Task, client::Error> {
    let request = GetRequest {
        task: to_task_ref(id),
    };
    let task = client.call(request).await?.task.unwrap_or_default();
    let events = client.list_items(HistoryRequest {
        task: to_task_ref(id),
        page_size: HISTORY_PAGE_SIZE,
        ..HistoryRequest::default()
    });
    let mut ends = pin!(events.try_filter(|event| {
        ready(event.r#type() == EventType::Ended && event.revision <= task.revision)
    }));
    let Some(first_end) = ends.try_next().await? else {
        return Ok(task.clone());
    };
    if first_end.status == task.status && ends.try_next().await?.is_none() {
        return Ok(task.clone());
    }
    Ok(Task {
        id: task.id.clone(),
        status: first_end.status,
        error: format!(
            "{}; the task has changed since then, as check_task shows",
            first_end.summary
        ),
        create_time: task.create_time,
        last_event_time: first_end.time,
        ..Task::default()
    })
}

fn describe_task(task: &Task) -> mcp::Task {
    let status_message = match task.blockers.first() {
        Some(blocker) => format!(
            "paused, {}: {}",
            format_enum(blocker.reason()),
            blocker.message
        ),
        None if task.status() == TaskStatus::Running && !task.progress_summary.is_empty() => {
            task.progress_summary.clone()
        }
        None => format_enum(task.status()),
    };
    mcp::Task::new(
        &task.id,
        mcp::TaskStatus::Working,
        task.create_time.unwrap_or_default().to_string(),
        task.last_event_time.unwrap_or_default().to_string(),
    )
    .with_status_message(status_message)
    .with_poll_interval_ms(POLL_INTERVAL_MS)
}

fn to_protocol_error(error: client::Error) -> ErrorData {
    match error.code() {
        Code::NotFound | Code::InvalidArgument => {
            ErrorData::invalid_params(error.to_string(), None)
        }
        _ => ErrorData::internal_error(error.to_string(), None),
    }
}
