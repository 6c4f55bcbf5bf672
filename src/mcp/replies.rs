//! The tools' replies: compact JSON, with empty fields omitted and long text truncated to protect
//! the model's context window.

use rmcp::model::{ContentBlock, IntoContents};
use serde_json::{Value, json};

use crate::client;
use crate::proto::{Blocker, ListResponse, Task, TaskMessage, format_enum};

pub(super) const MAX_TEXT_CHARS: usize = 20_000;

pub(super) type ToolResult = Result<String, ToolError>;

/// Returned as a tool result instead of a protocol error, so that the model can act on it.
pub(super) struct ToolError(pub String);

impl From<client::Error> for ToolError {
    fn from(error: client::Error) -> Self {
        match error.reason() {
            "" => Self(error.to_string()),
            reason => Self(format!("{reason}: {error}")),
        }
    }
}

impl IntoContents for ToolError {
    fn into_contents(self) -> Vec<ContentBlock> {
        self.0.into_contents()
    }
}

/// The task that a create returned.
pub(super) struct CreatedTask {
    pub task: Task,
    pub already_existed: bool,
}

pub(super) fn format_created_task(created: &CreatedTask) -> String {
    let mut reply = summarize_task(&created.task);
    reply["already_existed"] = created.already_existed.into();
    omit_empty_fields(reply).to_string()
}

/// `result_offset` is the index of the first character of the result to include.
pub(super) fn format_task(task: &Task, result_offset: usize, children: &ListResponse) -> String {
    let mut reply = summarize_task(task);
    reply["stopping"] = (task.cancel_request_time.is_some() && task.end_time.is_none()).into();
    reply["waiting_for"] = format_enum(task.waiting_for()).into();
    reply["paused_for"] = task.blockers.iter().map(summarize_blocker).collect();
    reply["progress"] = task.progress_summary.as_str().into();
    reply["checkpoint"] = get_text_page(&task.checkpoint, 0).into();
    reply["answer"] = get_text_page(&task.resume_input, 0).into();
    reply["pending_messages"] = task.pending_message_count.into();
    reply["saved_steps"] = task.step_count.into();
    add_result_page(&mut reply, &task.result, result_offset);
    reply["outcome"] = format_enum(task.outcome()).into();
    reply["error"] = task.error.as_str().into();
    reply["cancel_reason"] = task.cancel_reason.as_str().into();
    reply["children"] = children.tasks.iter().rev().map(summarize_task).collect();
    reply["has_older_children"] = (!children.next_page_token.is_empty()).into();
    omit_empty_fields(reply).to_string()
}

pub(super) fn format_step_result(result: &str, result_offset: usize) -> String {
    let mut reply = json!({ "saved": true });
    add_result_page(&mut reply, result, result_offset);
    omit_empty_fields(reply).to_string()
}

pub(super) fn format_message(message: &TaskMessage) -> String {
    let reply = json!({ "text": message.text, "topic": message.topic, "sender": message.sender });
    omit_empty_fields(reply).to_string()
}

fn add_result_page(reply: &mut Value, result: &str, result_offset: usize) {
    let next_offset = result_offset.saturating_add(MAX_TEXT_CHARS);
    let has_more_result = result.chars().nth(next_offset).is_some();
    reply["result"] = get_text_page(result, result_offset).into();
    reply["next_result_offset"] = has_more_result.then_some(next_offset).into();
}

fn summarize_task(task: &Task) -> Value {
    omit_empty_fields(json!({
        "task_id": task.id,
        "status": format_enum(task.status()),
        "label": task.spec.as_ref().map(|spec| &spec.label),
    }))
}

fn summarize_blocker(blocker: &Blocker) -> Value {
    omit_empty_fields(json!({
        "reason": format_enum(blocker.reason()),
        "message": blocker.message,
        "topic": blocker.topic,
    }))
}

fn get_text_page(text: &str, char_offset: usize) -> String {
    text.chars()
        .skip(char_offset)
        .take(MAX_TEXT_CHARS)
        .collect()
}

pub(super) fn omit_empty_fields(mut object: Value) -> Value {
    let empty_values = [Value::Null, json!(false), json!(0), json!(""), json!([])];
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !empty_values.contains(value));
    }
    object
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_result(result: &str, result_offset: usize) -> Value {
        let task = Task {
            result: result.to_owned(),
            ..Task::default()
        };
        let reply = format_task(&task, result_offset, &ListResponse::default());
        serde_json::from_str(&reply).unwrap()
    }

    #[test]
    fn format_task_omits_empty_fields() {
        assert_eq!(format_result("done", 0), json!({ "result": "done" }));
    }

    #[test]
    fn format_task_paginates_result_by_characters() {
        let first_page = "語".repeat(MAX_TEXT_CHARS);
        let result = format!("{first_page}end");
        let expected = json!({ "result": first_page, "next_result_offset": MAX_TEXT_CHARS });
        assert_eq!(format_result(&result, 0), expected);
        assert_eq!(
            format_result(&result, MAX_TEXT_CHARS),
            json!({ "result": "end" })
        );
    }
}
