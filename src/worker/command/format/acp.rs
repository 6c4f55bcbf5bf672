//! Reads an ACP agent's messages: it records the updates, and passes the rest to the connection.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::capture::BoundedBuffer;
use super::event::{
    EventParser, EventUpdate, RunOutcome, create_unknown_usage, get_array, get_string,
};
use super::report_progress;
use super::transcript::Transcript;
use crate::proto::{OutputChannel, OutputRecord};
use crate::worker::command::create_zero_usage;
use crate::worker::{Job, MAX_RESULT_BYTES};

pub(super) const COMMAND: &str = "an ACP agent";

/// Shared by the parser of the agent's stdout, and the client that writes to its stdin.
#[derive(Clone)]
pub(in super::super) struct AcpStream(Arc<Mutex<StreamState>>);

struct StreamState {
    job: Job,
    connection_input: Option<UnboundedSender<String>>,
    /// Before the first prompt, updates only replay the history of a loaded session.
    has_prompted: bool,
    has_tool_call: bool,
    /// The text of the message that is arriving.
    message: Option<BoundedBuffer>,
    message_id: Value,
    /// The latest value of each field of the unfinished tool calls, by call id.
    tool_calls: BTreeMap<String, Map<String, Value>>,
    transcript: Transcript,
    outcome: RunOutcome,
}

impl AcpStream {
    pub(super) fn new(job: Job) -> Self {
        Self(Arc::new(Mutex::new(StreamState {
            job,
            connection_input: None,
            has_prompted: false,
            has_tool_call: false,
            message: None,
            message_id: Value::Null,
            tool_calls: BTreeMap::new(),
            transcript: Transcript::default(),
            outcome: RunOutcome::default(),
        })))
    }

    /// Returns the agent's requests and responses, until [`Self::close_connection_input`].
    pub(in super::super) fn open_connection_input(&self) -> UnboundedReceiver<String> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.0.lock().connection_input = Some(sender);
        receiver
    }

    pub(in super::super) fn close_connection_input(&self) {
        self.0.lock().connection_input = None;
    }

    pub(in super::super) fn start_recording(&self, session_id: &str) {
        let mut state = self.0.lock();
        state.has_prompted = true;
        state.transcript.add_session(session_id);
        state.flush_transcript();
    }

    /// Returns a `ToolCall` object with every field that the agent has stated for `call_id`.
    pub(in super::super) fn get_tool_call(&self, call_id: &str) -> Value {
        let fields = self.0.lock().tool_calls.get(call_id).cloned();
        fields.unwrap_or_default().into()
    }

    pub(in super::super) fn record_denial(&self, tool_name: &str) {
        self.0.lock().outcome.denied_tools.insert(tool_name.into());
    }

    /// Records that the session has ended, with `error` if it failed.
    pub(in super::super) fn record_end(&self, error: Option<String>) {
        let outcome = &mut self.0.lock().outcome;
        outcome.has_final_event = true;
        outcome.error = error;
    }
}

impl EventParser for AcpStream {
    fn parse_event(&mut self, event: &Value) -> EventUpdate {
        let mut state = self.0.lock();
        let params = &event["params"];
        let method = get_string(&event["method"]);
        if state.has_prompted {
            match method {
                "session/update" => state.record_update(&params["update"]),
                "session/request_permission" => state.update_tool_call(&params["toolCall"]),
                // The response to a prompt.
                "" => state.finish_message(),
                _ => {}
            }
            state.flush_transcript();
        }
        if method != "session/update"
            && let Some(sender) = &state.connection_input
        {
            let _ = sender.send(event.to_string());
        }
        EventUpdate::default()
    }

    /// The client stops the agent itself.
    fn is_finished(&self) -> bool {
        false
    }

    fn is_usage_missing(&self) -> bool {
        self.0.lock().has_tool_call
    }

    fn take_outcome(&mut self) -> RunOutcome {
        let mut state = self.0.lock();
        state.finish_message();
        for call in mem::take(&mut state.tool_calls).into_values() {
            state.transcribe_tool_call(&call.into());
        }
        state.flush_transcript();
        // ACP has no stable token counts, so only the proxy observes usage.
        state.outcome.usage = vec![if state.has_prompted {
            create_unknown_usage("")
        } else {
            create_zero_usage()
        }];
        mem::take(&mut state.outcome)
    }
}

impl StreamState {
    fn record_update(&mut self, update: &Value) {
        match get_string(&update["sessionUpdate"]) {
            "agent_message_chunk" => self.append_message_chunk(update),
            "tool_call" | "tool_call_update" => self.update_tool_call(update),
            _ => {}
        }
    }

    fn append_message_chunk(&mut self, chunk: &Value) {
        let text = get_string(&chunk["content"]["text"]);
        if text.is_empty() {
            return;
        }
        if chunk["messageId"] != self.message_id {
            self.finish_message();
            self.message_id = chunk["messageId"].clone();
        }
        self.message
            .get_or_insert_with(|| BoundedBuffer::with_head_and_tail(MAX_RESULT_BYTES))
            .push_chunk(text.as_bytes());
        self.job
            .push_output(OutputRecord::new(OutputChannel::Text, text));
    }

    fn finish_message(&mut self) {
        let Some(text) = self.message.take().map(BoundedBuffer::into_text) else {
            return;
        };
        if !text.ends_with('\n') {
            self.job
                .push_output(OutputRecord::new(OutputChannel::Text, "\n"));
        }
        report_progress(&self.job, text.trim().lines().next().unwrap_or_default());
        self.outcome.set_answer(&text);
    }

    fn update_tool_call(&mut self, update: &Value) {
        let call_id = get_string(&update["toolCallId"]);
        // Some agents add metadata to a call that has finished.
        if update["sessionUpdate"] == "tool_call_update" && !self.tool_calls.contains_key(call_id) {
            return;
        }
        self.finish_message();
        self.has_tool_call = true;
        let mut fields = self.tool_calls.remove(call_id).unwrap_or_default();
        let updated_fields = update.as_object().into_iter().flatten();
        for (key, value) in updated_fields.filter(|(_, value)| !value.is_null()) {
            fields.insert(key.clone(), value.clone());
        }
        let call = Value::from(fields.clone());
        report_progress(&self.job, get_string(&call["title"]));
        let status = get_string(&call["status"]);
        // The input of a pending call may still be streaming.
        if !["", "pending"].contains(&status) {
            self.transcribe_tool_call(&call);
        }
        if ["completed", "failed"].contains(&status) {
            self.transcript
                .add_tool_result(call_id, &get_tool_output(&call), status == "failed");
        } else {
            self.tool_calls.insert(call_id.into(), fields);
        }
    }

    fn transcribe_tool_call(&mut self, call: &Value) {
        let name = call.get("name").or(call.get("kind")).map_or("", get_string);
        let input = call.get("rawInput").unwrap_or(&call["title"]);
        self.transcript
            .add_tool_call(get_string(&call["toolCallId"]), name, input);
    }

    fn flush_transcript(&mut self) {
        for record in self.transcript.take_records() {
            self.job.push_output(record);
        }
    }
}

/// Returns the content blocks of a finished `call`, or else its raw output.
fn get_tool_output(call: &Value) -> Value {
    match get_array(&call["content"]) {
        [] => call["rawOutput"].clone(),
        items => items
            .iter()
            .map(|item| item.get("content").unwrap_or(item).clone())
            .collect(),
    }
}
