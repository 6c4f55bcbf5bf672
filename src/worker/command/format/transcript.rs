//! Converts a command's streams, and an agent's events, to output records.

use std::collections::HashMap;
use std::mem;

use serde_json::Value;

use super::event::{get_array, get_string};
use crate::proto::{OutputChannel, OutputRecord};

/// Decodes a stream as UTF-8, whose chunks may end inside a character.
pub(super) struct StreamDecoder {
    channel: OutputChannel,
    incomplete_bytes: Vec<u8>,
}

impl StreamDecoder {
    pub(super) fn new(channel: OutputChannel) -> Self {
        Self {
            channel,
            incomplete_bytes: Vec::new(),
        }
    }

    /// Replaces invalid bytes with U+FFFD. Returns `None` if `chunk` completes no character.
    pub(super) fn decode_chunk(&mut self, chunk: &[u8]) -> Option<OutputRecord> {
        let mut bytes = mem::take(&mut self.incomplete_bytes);
        bytes.extend_from_slice(chunk);
        // A character has at most four bytes, so only the last three can be an incomplete one.
        let incomplete_start = (bytes.len().saturating_sub(3)..bytes.len()).find(|&start| {
            str::from_utf8(&bytes[start..])
                .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
        });
        if let Some(start) = incomplete_start {
            self.incomplete_bytes = bytes.split_off(start);
        }
        self.build_record(bytes)
    }

    /// Called at the end of the stream.
    pub(super) fn take_remainder(&mut self) -> Option<OutputRecord> {
        let bytes = mem::take(&mut self.incomplete_bytes);
        self.build_record(bytes)
    }

    fn build_record(&self, bytes: Vec<u8>) -> Option<OutputRecord> {
        let text = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        (!text.is_empty()).then(|| OutputRecord::new(self.channel, text))
    }
}

/// Collects the records of an agent's run.
#[derive(Default)]
pub(super) struct Transcript {
    session_id: String,
    /// The tool of each call that has no result yet, by call id.
    pending_tool_names: HashMap<String, String>,
    records: Vec<OutputRecord>,
}

impl Transcript {
    /// Returns the records that were added since the last call.
    pub(super) fn take_records(&mut self) -> Vec<OutputRecord> {
        mem::take(&mut self.records)
    }

    /// Ignores a `session_id` that is empty or unchanged.
    pub(super) fn add_session(&mut self, session_id: &str) {
        if !session_id.is_empty() && session_id != self.session_id {
            session_id.clone_into(&mut self.session_id);
            self.records
                .push(OutputRecord::new(OutputChannel::Session, session_id));
        }
    }

    /// Adds a complete message, and ends its last line.
    pub(super) fn add_message(&mut self, text: &str) {
        if !text.trim().is_empty() {
            let text = format!("{}\n", text.trim_end_matches('\n'));
            self.records
                .push(OutputRecord::new(OutputChannel::Text, text));
        }
    }

    /// Ignores a call that is already waiting for its result.
    pub(super) fn add_tool_call(&mut self, call_id: &str, tool_name: &str, input: &Value) {
        let previous = self
            .pending_tool_names
            .insert(call_id.to_owned(), tool_name.to_owned());
        if previous.is_none() {
            let record = OutputRecord::new(OutputChannel::ToolCall, format_value(input));
            self.records.push(record.with_tool(tool_name, call_id));
        }
    }

    /// `content` is text, a list of content blocks, or any other JSON value.
    pub(super) fn add_tool_result(&mut self, call_id: &str, content: &Value, is_error: bool) {
        let tool_name = self.pending_tool_names.remove(call_id).unwrap_or_default();
        let text = if content.is_array() {
            Vec::from_iter(get_array(content).iter().map(format_block)).join("\n")
        } else {
            format_value(content)
        };
        self.records.push(OutputRecord {
            is_error,
            ..OutputRecord::new(OutputChannel::ToolResult, text).with_tool(&tool_name, call_id)
        });
    }
}

/// Only names binary content.
fn format_block(block: &Value) -> String {
    match get_string(&block["type"]) {
        "text" => get_string(&block["text"]).to_owned(),
        block_type @ ("image" | "audio" | "document") => format!("[{block_type}]"),
        _ => format_value(block),
    }
}

fn format_value(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        _ => value.to_string(),
    }
}

/// Adds the records of one of Claude Code's events.
pub(super) fn transcribe_claude_event(transcript: &mut Transcript, event: &Value) {
    if event["type"] == "system" && event["subtype"] == "init" {
        transcript.add_session(get_string(&event["session_id"]));
    }
    for block in get_array(&event["message"]["content"]) {
        match get_string(&block["type"]) {
            "text" if event["type"] == "assistant" => {
                transcript.add_message(get_string(&block["text"]));
            }
            "tool_use" | "server_tool_use" | "mcp_tool_use" => transcript.add_tool_call(
                get_string(&block["id"]),
                get_string(&block["name"]),
                &block["input"],
            ),
            block_type if block_type.ends_with("tool_result") => transcript.add_tool_result(
                get_string(&block["tool_use_id"]),
                &block["content"],
                block["is_error"] == true,
            ),
            _ => {}
        }
    }
}

/// Adds the records of one of Codex's events.
pub(super) fn transcribe_codex_event(transcript: &mut Transcript, event: &Value) {
    transcript.add_session(get_string(&event["thread_id"]));
    let item = &event["item"];
    let item_type = get_string(&item["type"]);
    let is_completed = event["type"] == "item.completed";
    let mut tool_name = item_type.to_owned();
    let (input, result) = match item_type {
        "agent_message" if is_completed => {
            return transcript.add_message(get_string(&item["text"]));
        }
        "command_execution" => (&item["command"], &item["aggregated_output"]),
        "file_change" => (&item["changes"], &item["status"]),
        // The query is empty until the search completes.
        "web_search" if is_completed => (&item["query"], &Value::Null),
        "collab_tool_call" => (&item["prompt"], &item["agents_states"]),
        "mcp_tool_call" => {
            let server = get_string(&item["server"]);
            tool_name = format!("{server}.{}", get_string(&item["tool"]));
            match &item["error"] {
                Value::Null => (&item["arguments"], &item["result"]["content"]),
                error => (&item["arguments"], &error["message"]),
            }
        }
        _ => return,
    };
    let call_id = get_string(&item["id"]);
    transcript.add_tool_call(call_id, &tool_name, input);
    if is_completed {
        let is_error = item["status"] == "failed" || item["status"] == "declined";
        transcript.add_tool_result(call_id, result, is_error);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn decoder_joins_split_characters_and_replaces_invalid_bytes() {
        let bytes = ["a語🦀".as_bytes(), b"\xff\xe8b\xf0\x9f"].concat();
        for chunk_bytes in 1..=bytes.len() {
            let mut decoder = StreamDecoder::new(OutputChannel::Stdout);
            let chunks = bytes.chunks(chunk_bytes);
            let mut records =
                Vec::from_iter(chunks.filter_map(|chunk| decoder.decode_chunk(chunk)));
            records.extend(decoder.take_remainder());
            let text = String::from_iter(records.into_iter().map(|record| record.text));
            assert_eq!(text, String::from_utf8_lossy(&bytes), "{chunk_bytes}");
        }
    }

    #[test]
    fn codex_call_is_recorded_once_with_its_error() {
        let mut item = json!({"id": "1", "type": "mcp_tool_call", "server": "s", "tool": "t",
            "arguments": {"a": 1}});
        let mut transcript = Transcript::default();
        transcribe_codex_event(
            &mut transcript,
            &json!({"type": "item.started", "item": item}),
        );
        item["status"] = "failed".into();
        item["error"] = json!({"message": "denied"});
        transcribe_codex_event(
            &mut transcript,
            &json!({"type": "item.completed", "item": item}),
        );

        let call = OutputRecord::new(OutputChannel::ToolCall, r#"{"a":1}"#).with_tool("s.t", "1");
        let result = OutputRecord {
            is_error: true,
            ..OutputRecord::new(OutputChannel::ToolResult, "denied").with_tool("s.t", "1")
        };
        assert_eq!(transcript.take_records(), [call, result]);
    }
}
