//! Parses Claude Code's `stream-json` events, as typed by `@anthropic-ai/claude-agent-sdk`.

mod usage;

use prost_types::Timestamp;
use serde_json::Value;

use super::event::{EventParser, EventUpdate, RunOutcome, get_array, get_first_line, get_string};
use super::session::SessionTracker;
use crate::proto::Limits;
use crate::proxy::is_outage_status;
use usage::UsageTracker;

pub(super) const COMMAND: &str = "claude -p --output-format stream-json --verbose";

/// The fields of a tool's input that describe the call, in order of preference.
const TOOL_DETAIL_FIELDS: [&str; 6] = [
    "description",
    "command",
    "file_path",
    "pattern",
    "query",
    "url",
];

/// The types of background task whose completion starts another turn. A shell command is excluded,
/// because it may be a server that never exits.
const AGENT_TASK_TYPES: [&str; 3] = ["local_agent", "local_workflow", "remote_agent"];

/// The values of an assistant event's `error` that mean that the provider is unavailable.
const OUTAGE_ERRORS: [&str; 3] = ["billing_error", "rate_limit", "server_error"];

pub(super) struct ClaudeParser {
    usage: UsageTracker,
    outcome: RunOutcome,
    /// The id of the message whose text is in `outcome.result`.
    answer_message_id: Option<String>,
    /// Whether another `result` event is due.
    is_turn_pending: bool,
    has_background_agents: bool,
    has_tool_call: bool,
    has_reply_since_rate_limit: bool,
}

impl ClaudeParser {
    pub(super) fn new(
        default_model: String,
        remaining_budget: Limits,
        sessions: SessionTracker,
    ) -> Self {
        Self {
            usage: UsageTracker::new(default_model, remaining_budget, sessions),
            outcome: RunOutcome::default(),
            answer_message_id: None,
            is_turn_pending: true,
            has_background_agents: false,
            has_tool_call: false,
            has_reply_since_rate_limit: false,
        }
    }

    fn parse_assistant_event(&mut self, event: &Value) -> EventUpdate {
        let message = &event["message"];
        let blocks = get_array(&message["content"]);
        self.is_turn_pending = true;
        self.outcome.is_provider_unavailable = !event["parent_tool_use_id"].is_string()
            && OUTAGE_ERRORS.contains(&get_string(&event["error"]));
        self.has_tool_call |= blocks.iter().any(|block| block["type"] == "tool_use");
        // Claude Code prints an API error as a message of this model.
        if message["model"] != "<synthetic>" {
            self.has_reply_since_rate_limit = true;
            let is_from_subagent = event["parent_tool_use_id"].is_string();
            if !is_from_subagent {
                self.record_answer(message);
            }
        }
        EventUpdate {
            progress: blocks.iter().rev().find_map(describe_block),
            usage: self.usage.record_message(message),
        }
    }

    /// The blocks of one message may arrive in separate events.
    fn record_answer(&mut self, message: &Value) {
        let message_id = message["id"].as_str();
        let text: String = get_array(&message["content"])
            .iter()
            .filter(|block| block["type"] == "text")
            .map(|block| get_string(&block["text"]))
            .collect();
        if message_id.is_some() && message_id == self.answer_message_id.as_deref() {
            self.outcome.result.push_str(&text);
        } else if !text.trim().is_empty() {
            self.outcome.result = text;
            self.answer_message_id = message_id.map(str::to_owned);
        }
    }

    fn parse_result(&mut self, event: &Value) {
        self.usage.record_result(event);
        self.outcome.has_final_event = true;
        self.answer_message_id = None;
        self.is_turn_pending = event["queued_turn_count"].as_u64().unwrap_or(0) > 0;
        for denial in get_array(&event["permission_denials"]) {
            self.record_denial(denial);
        }
        self.outcome.is_provider_unavailable |= event["api_error_status"]
            .as_u64()
            .is_some_and(is_outage_status);
        if !self.may_be_quota_error(event) {
            self.outcome.quota_reset_time = None;
        }
        if is_success(event) {
            match &event["structured_output"] {
                Value::Null => self.outcome.set_answer(get_string(&event["result"])),
                structured_output => self.outcome.result = structured_output.to_string(),
            }
            self.outcome.error = None;
            self.outcome.is_provider_unavailable = false;
        } else {
            self.outcome.error = Some(format!("claude failed: {}", describe_error(event)));
        }
    }

    fn may_be_quota_error(&self, result_event: &Value) -> bool {
        match result_event["api_error_status"].as_u64() {
            Some(429) => true,
            Some(500..) => false,
            _ => !self.has_reply_since_rate_limit,
        }
    }

    fn record_denial(&mut self, denial: &Value) {
        if let Some(tool_name) = denial["tool_name"].as_str() {
            self.outcome.denied_tools.insert(tool_name.to_owned());
        }
    }

    /// Returns the progress summary, if the event has one.
    fn parse_system_event(&mut self, event: &Value) -> Option<String> {
        match get_string(&event["subtype"]) {
            "init" => {
                self.is_turn_pending = true;
                self.usage
                    .sessions
                    .open_session(get_string(&event["session_id"]));
                if let Some(model) = event["model"].as_str() {
                    self.usage.default_model = model.to_owned();
                }
            }
            "api_retry" => {
                return Some(format!(
                    "retrying the model: {}",
                    get_string(&event["error"])
                ));
            }
            "permission_denied" => self.record_denial(event),
            "background_tasks_changed" => {
                self.has_background_agents = get_array(&event["tasks"]).iter().any(|task| {
                    task["ambient"] != true
                        && AGENT_TASK_TYPES.contains(&get_string(&task["task_type"]))
                });
            }
            _ => {}
        }
        None
    }
}

impl EventParser for ClaudeParser {
    fn parse_event(&mut self, event: &Value) -> EventUpdate {
        let mut update = EventUpdate::default();
        match get_string(&event["type"]) {
            "assistant" => update = self.parse_assistant_event(event),
            "stream_event" => update.usage = self.usage.record_stream_event(event),
            "result" => self.parse_result(event),
            "system" => update.progress = self.parse_system_event(event),
            "rate_limit_event" => {
                self.outcome.quota_reset_time = parse_quota_reset_time(&event["rate_limit_info"]);
                self.has_reply_since_rate_limit = false;
            }
            _ => {}
        }
        update
    }

    fn is_finished(&self) -> bool {
        !self.is_turn_pending && !self.has_background_agents
    }

    fn is_usage_missing(&self) -> bool {
        self.has_tool_call && self.usage.sum_observed_tokens() == 0
    }

    fn take_outcome(&mut self) -> RunOutcome {
        self.usage.sessions.save_totals();
        self.outcome.usage = self.usage.take_final_usage();
        std::mem::take(&mut self.outcome)
    }
}

/// An API error has the subtype "success", with `is_error` set and its text in `result`.
fn is_success(result_event: &Value) -> bool {
    result_event["subtype"] == "success" && result_event["is_error"] != true
}

fn parse_quota_reset_time(rate_limit_info: &Value) -> Option<Timestamp> {
    // With overage, the plan's limit is "rejected" but usage credits pay for further calls.
    let has_overage = rate_limit_info["isUsingOverage"] == true
        || get_string(&rate_limit_info["overageStatus"]).starts_with("allowed");
    if rate_limit_info["status"] != "rejected" || has_overage {
        return None;
    }
    let seconds = rate_limit_info["resetsAt"].as_i64()?;
    Some(Timestamp { seconds, nanos: 0 })
}

fn describe_error(result_event: &Value) -> String {
    let causes: Vec<_> = get_array(&result_event["errors"])
        .iter()
        .chain([&result_event["result"]])
        .map(get_string)
        .filter(|cause| !cause.is_empty())
        .collect();
    if causes.is_empty() {
        get_string(&result_event["subtype"]).to_owned()
    } else {
        causes.join("; ")
    }
}

/// Returns the progress summary for a content block.
fn describe_block(block: &Value) -> Option<String> {
    match get_string(&block["type"]) {
        "text" => get_first_line(&block["text"]),
        "tool_use" => {
            let detail = TOOL_DETAIL_FIELDS
                .iter()
                .find_map(|field| block["input"][field].as_str())
                .unwrap_or_default();
            Some(format!("{} {detail}", get_string(&block["name"])))
        }
        _ => None,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::super::event::testing::{parse_events, sum_tokens};
    use super::*;
    use crate::proto::Usage;

    fn create_message(id: &str, block: Value) -> Value {
        let usage = json!({"input_tokens": 10, "output_tokens": 1, "cache_read_input_tokens": 100});
        json!({"type": "assistant", "message": {"id": id, "model": "m", "content": [block], "usage": usage}})
    }

    pub fn create_transcript() -> Vec<Value> {
        vec![
            json!({"type": "system", "subtype": "init", "model": "m"}),
            create_message("a", json!({"type": "text", "text": "Looking.\nMore."})),
            create_message(
                "a",
                json!({"type": "tool_use", "name": "Bash", "input": {"command": "ls"}}),
            ),
            create_message("b", json!({"type": "text", "text": "Done."})),
            json!({"type": "result", "subtype": "success", "is_error": false, "result": "Done.", "modelUsage": {
                "m[1m]": {"inputTokens": 20, "outputTokens": 50, "cacheReadInputTokens": 200, "costUSD": 0.25},
                "small": {"inputTokens": 5, "outputTokens": 5, "cacheCreationInputTokens": 7, "costUSD": 0.000_3},
            }}),
            json!({"type": "prompt_suggestion"}),
        ]
    }

    fn create_parser(remaining_budget: Limits) -> ClaudeParser {
        ClaudeParser::new(String::new(), remaining_budget, SessionTracker::default())
    }

    fn create_cost_limit() -> Limits {
        Limits {
            cost_micro_usd: Some(1),
            ..Limits::default()
        }
    }

    fn get_costs(outcome: &RunOutcome) -> Vec<(&str, Option<i64>)> {
        outcome
            .usage
            .iter()
            .map(|usage| (usage.model.as_str(), usage.cost_micro_usd))
            .collect()
    }

    #[test]
    fn streamed_and_final_usage_sum_to_result_totals() {
        let run = parse_events(create_parser(Limits::default()), &create_transcript());
        assert_eq!(run.progress, ["Looking.", "Bash ls", "Done."]);
        assert_eq!(run.streamed_tokens, 222);
        assert_eq!(sum_tokens(&run.outcome.usage), 287 - 222);
        assert_eq!(
            get_costs(&run.outcome),
            [("m[1m]", Some(250_000)), ("small", Some(300))]
        );
        assert_eq!(run.outcome.result, "Done.");
        assert!(run.outcome.has_final_event);
        assert_eq!(run.outcome.error, None);
    }

    #[test]
    fn cost_limit_leaves_model_without_bundled_price_to_server() {
        let run = parse_events(create_parser(create_cost_limit()), &create_transcript());
        assert_eq!(run.streamed_tokens, 222);
        assert_eq!(sum_tokens(&run.outcome.usage), 287 - 222);
        assert_eq!(get_costs(&run.outcome), [("m[1m]", None), ("small", None)]);
    }

    #[test]
    fn streamed_and_final_costs_sum_to_stated_cost() {
        // $3 and $15 for a million input and output tokens.
        let model = "claude-sonnet-4-5";
        let message = json!({"id": "a", "model": model, "usage": {"input_tokens": 1000}});
        let mut parser = create_parser(create_cost_limit());
        for (event, expected_costs) in [
            (
                json!({"type": "stream_event", "event": {"type": "message_start", "message": message}}),
                vec![3000],
            ),
            (json!({"type": "assistant", "message": message}), vec![]),
            (
                json!({"type": "stream_event", "event": {"type": "message_delta", "usage": {"output_tokens": 100}}}),
                vec![1500],
            ),
            (
                json!({"type": "result", "modelUsage": {model: {"inputTokens": 1000, "outputTokens": 100, "costUSD": 0.005}}}),
                vec![],
            ),
        ] {
            let records = parser.parse_event(&event).usage;
            let costs: Vec<_> = records.iter().map(Usage::cost_micro_usd).collect();
            assert_eq!(costs, expected_costs, "{event}");
        }
        assert_eq!(get_costs(&parser.take_outcome()), [(model, Some(500))]);
    }

    #[test]
    fn killed_or_crashed_run_has_unknown_cost() {
        let crash_event = json!({"type": "result", "subtype": "error_during_execution",
            "errors": ["boom"], "usage": {"input_tokens": 0}, "total_cost_usd": 0,
            "modelUsage": {}});
        let killed_events = create_transcript()[..4].to_vec();
        let crashed_events = [killed_events.clone(), vec![crash_event]].concat();
        for events in [killed_events, crashed_events] {
            assert_eq!(get_costs(&parse_outcome(&events)), [("", None)]);
        }
    }

    #[test]
    fn cost_with_unknown_basis_is_omitted() {
        let event = json!({"type": "result", "subtype": "success",
            "modelUsage": {"own": {"inputTokens": 1, "costUSD": 9.0, "costBasis": "unknown"}}});
        let outcome = parse_events(create_parser(Limits::default()), &[event]).outcome;
        assert_eq!(get_costs(&outcome), [("own", None)]);
    }

    fn parse_outcome(events: &[Value]) -> RunOutcome {
        parse_events(create_parser(Limits::default()), events).outcome
    }

    fn create_text_message(id: &str, text: &str) -> Value {
        create_message(id, json!({"type": "text", "text": text}))
    }

    fn create_success_event(result: &str) -> Value {
        json!({"type": "result", "subtype": "success", "result": result})
    }

    #[test]
    fn streamed_answer_survives_any_closing_events() {
        let mut subagent_message = create_text_message("s", "A subagent's text.");
        subagent_message["parent_tool_use_id"] = "toolu_1".into();
        let mut error_message = create_text_message("e", "API Error: 500");
        error_message["message"]["model"] = "<synthetic>".into();
        let error_event = json!({"type": "result", "subtype": "error_during_execution"});
        for closing_events in [
            vec![],
            vec![create_success_event(" \n")],
            vec![json!({"type": "result", "subtype": "success"})],
            vec![create_success_event("It is 17."), create_success_event("")],
            vec![create_text_message("c", ""), create_success_event("")],
            vec![subagent_message, create_success_event("")],
            vec![error_message, error_event],
        ] {
            let mut events = vec![
                create_text_message("a", "Looking."),
                create_text_message("b", "It is"),
                create_text_message("b", " 17."),
            ];
            events.extend(closing_events);
            assert_eq!(parse_outcome(&events).result, "It is 17.", "{events:?}");
        }
    }

    #[test]
    fn agent_is_finished_only_if_no_turn_or_background_agent_is_pending() {
        let create_tasks_event = |task_type| json!({"type": "system", "subtype": "background_tasks_changed", "tasks": [{"task_type": task_type}]});
        let mut parser = create_parser(Limits::default());
        for (event, is_finished) in [
            (json!({"type": "result", "queued_turn_count": 1}), false),
            (create_success_event("a"), true),
            (json!({"type": "prompt_suggestion"}), true),
            (create_text_message("b", "More."), false),
            (create_tasks_event("local_agent"), false),
            (create_success_event("b"), false),
            (create_tasks_event("local_bash"), true),
        ] {
            parser.parse_event(&event);
            assert_eq!(parser.is_finished(), is_finished, "{event}");
        }
    }

    #[test]
    fn resumed_run_without_calls_costs_zero() {
        let event = json!({"type": "result", "subtype": "success", "is_error": true,
            "modelUsage": {"m": {"inputTokens": 900, "costUSD": 9.0}},
            "model_usage_since_last_result": {}});
        assert_eq!(get_costs(&parse_outcome(&[event])), [("", Some(0))]);
    }

    #[test]
    fn quota_applies_only_to_errors_that_it_may_have_caused() {
        let rejected = json!({"status": "rejected", "resetsAt": 99});
        let using_overage = json!({"status": "rejected", "resetsAt": 99, "isUsingOverage": true});
        let overage_allowed =
            json!({"status": "rejected", "resetsAt": 99, "overageStatus": "allowed"});
        for (rate_limit_info, has_reply, api_error_status, is_quota_error) in [
            (&using_overage, false, None, false),
            (&overage_allowed, false, None, false),
            (&rejected, false, Some(529), false),
            (&rejected, true, None, false),
            (&rejected, true, Some(429), true),
        ] {
            let mut events =
                vec![json!({"type": "rate_limit_event", "rate_limit_info": rate_limit_info})];
            events.extend(has_reply.then(|| create_text_message("a", "Looking.")));
            events.push(
                json!({"type": "result", "is_error": true, "api_error_status": api_error_status}),
            );
            let reset_time = parse_outcome(&events).quota_reset_time;
            assert_eq!(reset_time.is_some(), is_quota_error, "{events:?}");
        }
    }

    #[test]
    fn api_error_with_success_subtype_is_a_failure() {
        let events = [
            json!({"type": "rate_limit_event",
                "rate_limit_info": {"status": "rejected", "resetsAt": 99}}),
            json!({"type": "result", "subtype": "success", "is_error": true,
                "result": "limit reached"}),
        ];
        let outcome = parse_events(create_parser(Limits::default()), &events).outcome;
        assert_eq!(
            outcome.error.as_deref(),
            Some("claude failed: limit reached")
        );
        assert_eq!(
            outcome.quota_reset_time,
            Some(Timestamp {
                seconds: 99,
                nanos: 0
            })
        );
    }
}
