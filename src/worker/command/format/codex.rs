//! Parses the events of `codex exec --json`, as typed by `@openai/codex-sdk`.

use serde_json::Value;

use super::codex_errors::{is_outage, is_outage_rejection, parse_reset_time};
use super::event::{
    EventParser, EventUpdate, RunOutcome, create_unknown_usage, get_array, get_first_line,
    get_string, get_token_count,
};
use super::session::{SessionTracker, UsageStatement};
use super::totals::{ModelTotal, TokenCounts, Totals};
use crate::worker::command::create_zero_usage;

pub(super) const COMMAND: &str = "codex exec --json -";
const PROVIDER: &str = "openai";
const TOOL_ITEM_TYPES: [&str; 5] = [
    "collab_tool_call",
    "command_execution",
    "file_change",
    "mcp_tool_call",
    "web_search",
];

pub(super) struct CodexParser {
    /// Comes from the worker, because the events name no model.
    model: String,
    /// An `error` event may only announce a reconnect, so it applies only if the turn never ends.
    last_error: Option<String>,
    thread_id: String,
    sessions: SessionTracker,
    run_totals: Totals,
    has_tool_call: bool,
    has_model_output: bool,
    /// A turn states its usage only if it completes.
    has_incomplete_turn: bool,
    outcome: RunOutcome,
}

impl CodexParser {
    pub(super) fn new(model: String, sessions: SessionTracker) -> Self {
        Self {
            model,
            last_error: None,
            thread_id: String::new(),
            sessions,
            run_totals: Totals::default(),
            has_tool_call: false,
            has_model_output: false,
            has_incomplete_turn: false,
            outcome: RunOutcome::default(),
        }
    }

    /// The counts are the thread's cumulative totals. `input_tokens` includes cached tokens.
    fn record_usage(&mut self, usage: &Value) {
        let cache_read_tokens = get_token_count(&usage["cached_input_tokens"]);
        let cache_write_tokens = get_token_count(&usage["cache_write_input_tokens"]);
        let input_tokens = get_token_count(&usage["input_tokens"]);
        let total = ModelTotal {
            tokens: TokenCounts([
                (input_tokens - cache_read_tokens - cache_write_tokens).max(0),
                get_token_count(&usage["output_tokens"]),
                cache_read_tokens,
                cache_write_tokens,
            ]),
            cost_micro_usd: None,
        };
        let statement = UsageStatement {
            // A thread has one total, also if its turns use different models.
            totals: Totals::from_model("", total),
            increase: None,
            min_run_tokens: 1,
        };
        let increase = self.sessions.record_statement(&self.thread_id, statement);
        self.run_totals.accumulate(increase);
    }
}

impl EventParser for CodexParser {
    fn parse_event(&mut self, event: &Value) -> EventUpdate {
        let item = &event["item"];
        let mut progress = describe_item(item);
        self.has_model_output |= item.is_object() && item["type"] != "error";
        self.has_tool_call |= TOOL_ITEM_TYPES.contains(&get_string(&item["type"]));
        match get_string(&event["type"]) {
            "item.completed" if item["type"] == "agent_message" => {
                self.outcome.set_answer(get_string(&item["text"]));
            }
            "item.completed" if item["status"] == "declined" => {
                let tool_name = get_string(&item["type"]).to_owned();
                self.outcome.denied_tools.insert(tool_name);
            }
            "thread.started" => {
                self.thread_id = get_string(&event["thread_id"]).to_owned();
                self.sessions.open_session(&self.thread_id);
            }
            "turn.started" => {
                self.outcome.has_final_event = false;
                self.has_incomplete_turn = true;
            }
            "turn.completed" => {
                self.outcome.has_final_event = true;
                self.outcome.error = None;
                self.has_incomplete_turn = false;
                self.record_usage(&event["usage"]);
            }
            "turn.failed" => {
                self.outcome.has_final_event = true;
                self.outcome.error = Some(describe_error(&event["error"]));
            }
            "error" => {
                progress = Some(get_string(&event["message"]).to_owned());
                self.last_error = Some(describe_error(event));
            }
            _ => {}
        }
        EventUpdate {
            progress,
            usage: Vec::new(),
        }
    }

    fn is_finished(&self) -> bool {
        self.outcome.has_final_event
    }

    fn is_usage_missing(&self) -> bool {
        self.has_tool_call && self.run_totals.sum_tokens() == 0
    }

    fn take_outcome(&mut self) -> RunOutcome {
        self.sessions.save_totals();
        let mut outcome = std::mem::take(&mut self.outcome);
        // Codex prints zeros if the provider reported no usage, so zeros mean unknown.
        let totals = self.run_totals.0.values();
        outcome.usage = totals
            .filter(|total| total.tokens.sum() > 0)
            .map(|total| total.tokens.to_usage(PROVIDER, &self.model, None))
            .collect();
        if !outcome.has_final_event {
            outcome.error = self.last_error.take();
        }
        let error = outcome.error.as_deref().unwrap_or_default();
        outcome.is_provider_unavailable = is_outage(error);
        if outcome.is_provider_unavailable {
            outcome.quota_reset_time = parse_reset_time(error);
        }
        if is_outage_rejection(error) && !self.has_model_output {
            outcome.usage.push(create_zero_usage());
        } else if self.has_incomplete_turn || outcome.usage.is_empty() {
            outcome.usage.push(create_unknown_usage(PROVIDER));
        }
        outcome
    }
}

fn describe_error(error: &Value) -> String {
    format!("codex failed: {}", get_string(&error["message"]))
}

/// Returns the progress summary for a thread item.
fn describe_item(item: &Value) -> Option<String> {
    match get_string(&item["type"]) {
        "agent_message" | "reasoning" => get_first_line(&item["text"]),
        "command_execution" => Some(format!("run {}", get_string(&item["command"]))),
        "file_change" => {
            let paths: Vec<_> = get_array(&item["changes"])
                .iter()
                .map(|change| get_string(&change["path"]))
                .collect();
            Some(format!("edit {}", paths.join(" ")))
        }
        "mcp_tool_call" => Some(format!(
            "call {}.{}",
            get_string(&item["server"]),
            get_string(&item["tool"])
        )),
        "web_search" => Some(format!("search {}", get_string(&item["query"]))),
        _ => None,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::super::event::testing::{ParsedRun, parse_events};
    use super::*;
    use crate::proto::Usage;

    pub fn create_transcript() -> Vec<Value> {
        vec![
            json!({"type": "thread.started", "thread_id": "t"}),
            json!({"type": "turn.started"}),
            json!({"type": "item.completed", "item": {"type": "agent_message", "text": "First."}}),
            json!({"type": "error", "message": "Reconnecting... 1/5"}),
            json!({"type": "item.started", "item": {"type": "command_execution", "command": "ls"}}),
            json!({"type": "item.completed", "item": {"type": "file_change", "changes": [{"path": "a.rs"}]}}),
            json!({"type": "item.completed", "item": {"type": "agent_message", "text": "Last."}}),
            json!({"type": "turn.completed", "usage": {"input_tokens": 100, "cached_input_tokens": 60,
                "cache_write_input_tokens": 10, "output_tokens": 7, "reasoning_output_tokens": 3}}),
        ]
    }

    fn parse_run(events: &[Value]) -> ParsedRun {
        parse_events(
            CodexParser::new("m".into(), SessionTracker::default()),
            events,
        )
    }

    #[test]
    fn last_message_is_the_result_and_reconnect_is_not_a_failure() {
        let run = parse_run(&create_transcript());
        assert_eq!(
            run.progress,
            [
                "First.",
                "Reconnecting... 1/5",
                "run ls",
                "edit a.rs",
                "Last."
            ]
        );
        let expected_usage = Usage {
            provider: "openai".into(),
            model: "m".into(),
            input_tokens: 100,
            output_tokens: 7,
            cache_read_tokens: 60,
            cache_write_tokens: 10,
            ..Usage::default()
        };
        let expected_outcome = RunOutcome {
            result: "Last.".into(),
            has_final_event: true,
            usage: vec![expected_usage],
            ..RunOutcome::default()
        };
        assert_eq!(run.outcome, expected_outcome);
    }

    #[test]
    fn blank_message_does_not_replace_answer() {
        let mut events = create_transcript();
        let item = json!({"type": "agent_message", "text": "\n"});
        events.insert(7, json!({"type": "item.completed", "item": item}));
        assert_eq!(parse_run(&events).outcome.result, "Last.");
    }

    #[test]
    fn declined_command_is_a_denied_tool() {
        let item = json!({"type": "command_execution", "command": "rm x", "status": "declined"});
        let outcome = parse_run(&[json!({"type": "item.completed", "item": item})]).outcome;
        assert_eq!(Vec::from_iter(outcome.denied_tools), ["command_execution"]);
    }

    #[test]
    fn failed_turn_reports_its_error() {
        let event = json!({"type": "turn.failed", "error": {"message": "quota"}});
        let outcome = parse_run(&[event]).outcome;
        assert_eq!(outcome.error.as_deref(), Some("codex failed: quota"));
    }

    #[test]
    fn unfinished_turn_reports_last_error_event() {
        let outcome = parse_run(&create_transcript()[..5]).outcome;
        assert_eq!(
            outcome.error.as_deref(),
            Some("codex failed: Reconnecting... 1/5")
        );
    }

    #[test]
    fn zero_token_counts_are_unknown_usage() {
        let event = json!({"type": "turn.completed", "usage": {"input_tokens": 0}});
        let outcome = parse_run(&[event]).outcome;
        assert!(outcome.has_final_event);
        assert_eq!(outcome.usage, [create_unknown_usage(PROVIDER)]);
    }
}
