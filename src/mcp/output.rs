//! The arguments and the reply of the tool that reads a task's output.

use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::json;

use super::replies::{MAX_TEXT_CHARS, ToolResult, omit_empty_fields};
use crate::client::{Client, to_task_ref};
use crate::proto::{ListOutputRequest, OutputRecord, format_enum};

const PAGE_SIZE: i32 = 1000;
/// Approximates the JSON around the text of one entry.
const ENTRY_OVERHEAD_CHARS: usize = 80;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadTaskOutputArgs {
    /// The task's id. Omit it to see the output of your own task's attempts.
    pub task_id: Option<String>,
    /// To continue reading: the `cursor` of the last reply.
    pub cursor: Option<String>,
}

pub(super) async fn read_output_page(client: &Client, args: ReadTaskOutputArgs) -> ToolResult {
    let request = ListOutputRequest {
        task: args.task_id.and_then(to_task_ref),
        page_token: args.cursor.unwrap_or_default(),
        page_size: PAGE_SIZE,
        ..ListOutputRequest::default()
    };
    let page = client.call(request).await?;
    let (entries, is_truncated) = merge_records(page.records);
    let cursor = match entries.last() {
        Some(last_entry) if is_truncated => &last_entry.cursor,
        _ => &page.cursor,
    };
    let output = entries.iter().map(|entry| {
        omit_empty_fields(json!({
            "attempt": entry.attempt,
            "channel": format_enum(entry.channel()),
            "tool": entry.tool_name,
            "is_error": entry.is_error,
            "text": entry.text,
        }))
    });
    let reply = json!({
        "output": Vec::from_iter(output),
        "cursor": cursor,
        "has_more": is_truncated || !page.next_page_token.is_empty(),
    });
    Ok(omit_empty_fields(reply).to_string())
}

/// Joins the consecutive records of each text, up to [`MAX_TEXT_CHARS`] or one record in total.
/// Also returns `true` if records were left out.
fn merge_records(records: Vec<OutputRecord>) -> (Vec<OutputRecord>, bool) {
    let mut entries: Vec<OutputRecord> = Vec::new();
    let mut char_count = 0;
    for record in records {
        char_count += record.text.chars().count();
        match entries.last_mut() {
            Some(_) if char_count > MAX_TEXT_CHARS => return (entries, true),
            Some(entry) if record.continues(entry) => {
                entry.text += &record.text;
                entry.cursor = record.cursor;
            }
            _ => {
                char_count += ENTRY_OVERHEAD_CHARS;
                entries.push(record);
            }
        }
    }
    (entries, false)
}
