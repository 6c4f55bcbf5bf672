//! The interface of the parsers for agents' JSON event streams, and lenient field accessors.

use std::collections::BTreeSet;

use prost_types::Timestamp;
use serde_json::Value;

use crate::proto::{Usage, UsageAccuracy};

/// Keeps sums of token counts from overflowing.
const MAX_TOKEN_COUNT: i64 = 1 << 36;

/// Parses one agent's events. Unknown events and fields are ignored, because each release of an
/// agent adds some.
pub(super) trait EventParser: Send {
    fn parse_event(&mut self, event: &Value) -> EventUpdate;
    /// Returns `true` if the agent has printed a final event and has no further work.
    fn is_finished(&self) -> bool;
    /// Returns `true` if the agent has called a tool, but has shown no usage.
    fn is_usage_missing(&self) -> bool;
    /// Called once, at the end of the stream.
    fn take_outcome(&mut self) -> RunOutcome;
}

/// What to report immediately after an event.
#[derive(Debug, Default, PartialEq)]
pub(super) struct EventUpdate {
    pub progress: Option<String>,
    pub usage: Vec<Usage>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct RunOutcome {
    /// The agent's latest answer, also if the run then failed.
    pub result: String,
    pub has_final_event: bool,
    pub error: Option<String>,
    /// The usage that no [`EventUpdate`] contained.
    pub usage: Vec<Usage>,
    /// The provider caused `error`, by being out of quota, rate limited, overloaded or down.
    pub is_provider_unavailable: bool,
    /// Set if the provider's quota is exhausted.
    pub quota_reset_time: Option<Timestamp>,
    /// The tools that the agent called without permission.
    pub denied_tools: BTreeSet<String>,
}

impl RunOutcome {
    /// Replaces the result, unless `answer` is blank.
    pub(super) fn set_answer(&mut self, answer: &str) {
        if !answer.trim().is_empty() {
            answer.clone_into(&mut self.result);
        }
    }
}

/// The record for calls whose usage the events did not show.
pub(super) fn create_unknown_usage(provider: &str) -> Usage {
    Usage {
        provider: provider.to_owned(),
        accuracy: UsageAccuracy::Unknown.into(),
        ..Usage::default()
    }
}

pub(super) fn get_token_count(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0).clamp(0, MAX_TOKEN_COUNT)
}

pub(super) fn get_string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn get_first_line(value: &Value) -> Option<String> {
    get_string(value).trim().lines().next().map(str::to_owned)
}

pub(super) fn get_array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
pub(super) mod testing {
    use super::*;

    pub(in super::super) struct ParsedRun {
        pub progress: Vec<String>,
        /// The tokens that were reported before the end of the stream.
        pub streamed_tokens: i64,
        pub outcome: RunOutcome,
    }

    pub(in super::super) fn parse_events(
        mut parser: impl EventParser,
        events: &[Value],
    ) -> ParsedRun {
        let mut progress = Vec::new();
        let mut streamed_tokens = 0;
        for event in events {
            let update = parser.parse_event(event);
            progress.extend(update.progress);
            streamed_tokens += sum_tokens(&update.usage);
        }
        ParsedRun {
            progress,
            streamed_tokens,
            outcome: parser.take_outcome(),
        }
    }

    pub fn sum_tokens(records: &[Usage]) -> i64 {
        records
            .iter()
            .map(|usage| usage.input_tokens + usage.output_tokens)
            .sum()
    }
}
