//! Builds output records within the server's limits.

use std::time::SystemTime;

use crate::proto::{OutputChannel, OutputRecord};

/// The server's limits on a record's text, and on its tool name and call id.
const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_NAME_BYTES: usize = 512;

impl OutputRecord {
    pub fn new(channel: OutputChannel, text: impl Into<String>) -> Self {
        Self {
            channel: channel.into(),
            text: text.into(),
            ..Self::default()
        }
    }

    /// Names the tool call to which the record belongs.
    pub fn with_tool(self, tool_name: &str, tool_call_id: &str) -> Self {
        Self {
            tool_name: tool_name.to_owned(),
            tool_call_id: tool_call_id.to_owned(),
            ..self
        }
    }

    /// Returns `true` if the text of this record continues that of `previous`.
    pub fn continues(&self, previous: &Self) -> bool {
        let is_stream = matches!(
            self.channel(),
            OutputChannel::Stdout | OutputChannel::Stderr | OutputChannel::Text
        );
        self.attempt == previous.attempt
            && self.channel == previous.channel
            && self.tool_call_id == previous.tool_call_id
            && (is_stream || !self.tool_call_id.is_empty())
    }

    /// Returns one or more records that have the complete text, and a time.
    pub(super) fn split_to_limits(mut self) -> Vec<Self> {
        self.time.get_or_insert_with(|| SystemTime::now().into());
        for name in [&mut self.tool_name, &mut self.tool_call_id] {
            name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        }
        if self.text.len() <= MAX_TEXT_BYTES {
            return vec![self];
        }
        let text = std::mem::take(&mut self.text);
        let mut remainder = text.as_str();
        let mut records = Vec::new();
        while !remainder.is_empty() {
            let (part, rest) = remainder.split_at(remainder.floor_char_boundary(MAX_TEXT_BYTES));
            records.push(Self {
                text: part.to_owned(),
                ..self.clone()
            });
            remainder = rest;
        }
        records
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_split_at_character_boundaries() {
        let text = "語".repeat(MAX_TEXT_BYTES);
        let record = OutputRecord::new(OutputChannel::ToolResult, &text).with_tool("Read", "call");
        let records = record.split_to_limits();
        assert!(records.iter().all(|part| part.text.len() <= MAX_TEXT_BYTES));
        assert!(records.iter().all(|part| part.tool_call_id == "call"));
        assert!(String::from_iter(records.into_iter().map(|part| part.text)) == text);
    }
}
