//! Formats output records as a readable transcript.

use super::{sanitize_line, sanitize_text};
use crate::proto::{OutputChannel, OutputRecord};

const MAX_TOOL_NAME_WIDTH: usize = 100;
/// Precedes the further lines of a labelled record.
const INDENT: &str = "  ";

/// Streams and an agent's text have no label. Any other record starts a line with one.
#[derive(Default)]
pub struct TranscriptFormatter {
    previous_record: Option<OutputRecord>,
    is_line_open: bool,
}

impl TranscriptFormatter {
    /// `heading` must be sanitized.
    pub fn format_heading(&mut self, heading: &str) -> String {
        self.previous_record = None;
        format!("{}--- {heading} ---\n", self.end_line())
    }

    pub fn format_record(&mut self, record: OutputRecord) -> String {
        let label = format_label(&record);
        let previous_record = self.previous_record.take();
        let mut formatted = String::new();
        if !previous_record.is_some_and(|previous| record.continues(&previous)) {
            formatted += self.end_line();
            if let Some(label) = &label {
                formatted += &format!("[{label}] ");
                self.is_line_open = true;
            }
        }
        for line in sanitize_text(&record.text).split_inclusive('\n') {
            if label.is_some() && !self.is_line_open {
                formatted += INDENT;
            }
            formatted += line;
            self.is_line_open = !line.ends_with('\n');
        }
        self.previous_record = Some(record);
        formatted
    }

    /// Returns the line feed that the text so far lacks, if any.
    pub fn end_line(&mut self) -> &'static str {
        if std::mem::take(&mut self.is_line_open) {
            "\n"
        } else {
            ""
        }
    }
}

fn format_label(record: &OutputRecord) -> Option<String> {
    let kind = match record.channel() {
        OutputChannel::Unspecified
        | OutputChannel::Stdout
        | OutputChannel::Stderr
        | OutputChannel::Text => return None,
        OutputChannel::ToolCall => "call",
        OutputChannel::ToolResult if record.is_error => "error",
        OutputChannel::ToolResult => "result",
        OutputChannel::Session => "session",
        OutputChannel::Gap => "gap",
    };
    let label = format!("{kind} {}", record.tool_name);
    Some(sanitize_line(&label, MAX_TOOL_NAME_WIDTH))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_of_one_text_are_joined_and_other_records_start_a_line() {
        let create_result = |text, call_id| {
            OutputRecord::new(OutputChannel::ToolResult, text).with_tool("Read", call_id)
        };
        let records = [
            OutputRecord::new(OutputChannel::Text, "Hel"),
            OutputRecord::new(OutputChannel::Text, "lo"),
            create_result("a\nb", "1"),
            create_result("c\n", "1"),
            create_result("d", "1"),
            create_result("e", "2"),
            OutputRecord::new(OutputChannel::Stderr, "warning\n"),
        ];
        let mut formatter = TranscriptFormatter::default();
        let transcript = records.map(|record| formatter.format_record(record));
        assert_eq!(
            transcript.concat(),
            "Hello\n[result Read] a\n  bc\n  d\n[result Read] e\nwarning\n"
        );
    }
}
