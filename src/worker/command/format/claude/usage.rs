//! Usage accounting for Claude Code's events.
//!
//! Each assistant message has the input tokens of its call, but only a `result` event has
//! the final counts and the cost. Tokens are therefore reported as they arrive at their bundled
//! price, and the final records carry the rest of the stated tokens and cost.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::time::SystemTime;

use serde_json::Value;

use super::super::event::{create_unknown_usage, get_string, get_token_count};
use super::super::session::{SessionTracker, UsageStatement};
use super::super::totals::{ModelTotal, TokenCounts, Totals};
use crate::model::pricing::resolve_cost;
use crate::proto::{Limits, Usage};

const PROVIDER: &str = "anthropic";
/// The server cannot price a record with no model, so its cost stays unknown.
const UNKNOWN_MODEL: &str = "";
/// A cost at or above this value is treated as corrupt.
const MAX_COST_USD: f64 = 1e6;
/// The fields of a `usage` object, in the order of [`TokenCounts`].
const USAGE_FIELDS: [&str; 4] = [
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
];
/// The fields of a `modelUsage` entry, in the order of [`TokenCounts`].
const MODEL_USAGE_FIELDS: [&str; 4] = [
    "inputTokens",
    "outputTokens",
    "cacheReadInputTokens",
    "cacheCreationInputTokens",
];

#[derive(Default)]
pub(super) struct UsageTracker {
    /// Applies to events that name no model.
    pub(super) default_model: String,
    has_cost_limit: bool,
    /// Each content block of a reply repeats the reply's message id and usage.
    tokens_by_message_id: HashMap<String, TokenCounts>,
    /// The message that `stream_event`s are continuing.
    partial_message: Value,
    /// The sum over all assistant messages.
    reported: Totals,
    pub(super) sessions: SessionTracker,
    /// This run's part of the totals that `result` events have stated.
    run_totals: Totals,
    has_tokens_after_totals: bool,
}

impl UsageTracker {
    pub(super) fn new(
        default_model: String,
        remaining_budget: Limits,
        sessions: SessionTracker,
    ) -> Self {
        Self {
            default_model,
            has_cost_limit: remaining_budget.cost_micro_usd.is_some(),
            sessions,
            ..Self::default()
        }
    }

    /// Counts the tokens of an assistant `message`. Returns the usage to report immediately.
    pub(super) fn record_message(&mut self, message: &Value) -> Vec<Usage> {
        let tokens = parse_token_counts(&message["usage"], USAGE_FIELDS);
        let message_id = get_string(&message["id"]).to_owned();
        let counted = self.tokens_by_message_id.entry(message_id).or_default();
        let increase = tokens.saturating_sub(*counted);
        counted.accumulate(increase);
        if increase.sum() == 0 {
            return Vec::new();
        }
        let model = message["model"].as_str().unwrap_or(&self.default_model);
        let total = ModelTotal {
            tokens: increase,
            cost_micro_usd: self.compute_provisional_cost(model, increase),
        };
        self.reported.accumulate(Totals::from_model(model, total));
        self.has_tokens_after_totals = true;
        vec![increase.to_usage(PROVIDER, model, total.cost_micro_usd)]
    }

    /// Counts a `stream_event` of `--include-partial-messages`, which has a call's output tokens.
    pub(super) fn record_stream_event(&mut self, event: &Value) -> Vec<Usage> {
        // The events of concurrent subagents have no message id by which to separate them.
        if event["parent_tool_use_id"].is_string() {
            return Vec::new();
        }
        let event = &event["event"];
        match get_string(&event["type"]) {
            "message_start" => self.partial_message = event["message"].clone(),
            "message_delta" if self.partial_message.is_object() => {
                self.partial_message["usage"] = event["usage"].clone();
            }
            _ => return Vec::new(),
        }
        self.record_message(&self.partial_message.clone())
    }

    /// Without a bundled price, the tokens are free until the result states their cost. A cost
    /// limit cannot wait for that, so `None` makes the server price them by `[prices]`.
    fn compute_provisional_cost(&self, model: &str, tokens: TokenCounts) -> Option<i64> {
        let usage = tokens.to_usage(PROVIDER, model, None);
        let bundled_cost = resolve_cost(&BTreeMap::new(), &usage, SystemTime::now());
        bundled_cost.or((!self.has_cost_limit).then_some(0))
    }

    pub(super) fn sum_observed_tokens(&self) -> i64 {
        self.reported.sum_tokens()
    }

    /// Counts the usage that a `result` event adds to its session's totals.
    pub(super) fn record_result(&mut self, event: &Value) {
        let statement = self.parse_statement(event);
        let has_totals = !statement.totals.is_empty();
        let session_id = get_string(&event["session_id"]);
        let increase = self.sessions.record_statement(session_id, statement);
        // After a crash the increase is zero, so any earlier counts are more accurate.
        let has_earlier_counts = !self.reported.is_empty() || !self.run_totals.is_empty();
        if increase.sum_tokens() == 0 && has_earlier_counts {
            return;
        }
        self.run_totals.accumulate(increase);
        self.has_tokens_after_totals = false;
        // A budget distinguishes zero usage from unreported usage.
        if has_totals && self.run_totals.is_empty() {
            self.run_totals = Totals::from_model(&self.default_model, ModelTotal::ZERO);
        }
    }

    fn parse_statement(&self, event: &Value) -> UsageStatement {
        // `usage` covers only this turn, and excludes subagents.
        let turn_tokens = parse_token_counts(&event["usage"], USAGE_FIELDS);
        let mut statement = UsageStatement {
            totals: parse_model_usage(&event["modelUsage"]).unwrap_or_default(),
            increase: parse_model_usage(&event["model_usage_since_last_result"]),
            min_run_tokens: turn_tokens
                .sum()
                .max(self.sum_observed_tokens())
                .max(super::is_success(event).into()),
        };
        if statement.totals.is_empty() && event["usage"].is_object() {
            let observed_model = self.reported.0.keys().next();
            let total = ModelTotal {
                tokens: turn_tokens,
                cost_micro_usd: parse_micro_usd(&event["total_cost_usd"]),
            };
            statement.totals =
                Totals::from_model(observed_model.unwrap_or(&self.default_model), total);
            statement.increase = None;
        }
        statement
    }

    /// Returns the usage that [`Self::record_message`] has not returned.
    pub(super) fn take_final_usage(&mut self) -> Vec<Usage> {
        let has_reported_cost = |cost| {
            let mut totals = self.reported.0.values();
            totals.any(|total| total.cost_micro_usd == cost)
        };
        let has_free_tokens = has_reported_cost(Some(0));
        let has_server_priced_tokens = has_reported_cost(None);
        let mut totals = mem::take(&mut self.run_totals).0;
        let has_unobserved_usage = self.has_tokens_after_totals || totals.is_empty();
        self.subtract_reported_usage(&mut totals);

        let mut records = Vec::new();
        for (model, total) in &totals {
            // The stated cost includes what the server has already charged.
            let cost_micro_usd = total.cost_micro_usd.filter(|_| !has_server_priced_tokens);
            // The server would price the remaining tokens as if they were the whole run.
            let is_cost_unknown = cost_micro_usd.is_none() && has_free_tokens;
            let model = if is_cost_unknown {
                UNKNOWN_MODEL
            } else {
                model
            };
            records.push(total.tokens.to_usage(PROVIDER, model, cost_micro_usd));
        }
        if has_unobserved_usage {
            records.retain(|usage| {
                usage.input_tokens + usage.output_tokens > 0 || usage.cost_micro_usd.is_some()
            });
            records.push(create_unknown_usage(PROVIDER));
        }
        records
    }

    fn subtract_reported_usage(&mut self, totals: &mut BTreeMap<String, ModelTotal>) {
        for (model, total) in totals.iter_mut() {
            if let Some(reported) = self.reported.0.get_mut(model) {
                total.subtract_overlap(reported);
            }
        }
        // A result may name a model differently from its messages, so the remaining reported usage
        // is subtracted from any model.
        for total in totals.values_mut() {
            for reported in self.reported.0.values_mut() {
                total.subtract_overlap(reported);
            }
        }
    }
}

/// Rounds to the nearest micro-dollar, because a floating-point amount is rarely exact.
fn parse_micro_usd(value: &Value) -> Option<i64> {
    let usd = value.as_f64()?;
    (0.0..MAX_COST_USD)
        .contains(&usd)
        .then(|| (usd * 1e6).round() as i64)
}

fn parse_token_counts(usage: &Value, field_names: [&str; 4]) -> TokenCounts {
    TokenCounts(field_names.map(|name| get_token_count(&usage[name])))
}

fn parse_model_usage(usage_by_model: &Value) -> Option<Totals> {
    let mut totals = Totals::default();
    for (model, usage) in usage_by_model.as_object()? {
        let is_cost_known = usage["costBasis"] != "unknown";
        let total = ModelTotal {
            tokens: parse_token_counts(usage, MODEL_USAGE_FIELDS),
            cost_micro_usd: parse_micro_usd(&usage["costUSD"]).filter(|_| is_cost_known),
        };
        totals.0.insert(model.clone(), total);
    }
    Some(totals)
}
