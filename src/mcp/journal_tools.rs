//! The tools for messages, steps and questions.

use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::{tool, tool_router};
use serde_json::json;

use super::arguments::{
    AskPersonArgs, PauseForMessageArgs, ReadStepsArgs, ReceiveMessageArgs, SaveStepArgs,
    SendMessageArgs,
};
use super::replies::{ToolResult, format_message, format_step_result};
use super::tools::{MAX_WAIT_SECONDS, ToolServer};
use crate::client::to_task_ref;
use crate::proto::*;

#[tool_router(router = create_send_router, vis = "pub(super)")]
impl ToolServer {
    #[tool(
        description = "Send a follow-up to a task that you spawned and that has not ended, such \
            as a correction or a fact that it needs. It is kept until the task reads it.",
        annotations(open_world_hint = false, destructive_hint = false)
    )]
    async fn send_message(&self, Parameters(args): Parameters<SendMessageArgs>) -> ToolResult {
        let request = SendMessageRequest {
            task: to_task_ref(args.task_id),
            text: args.text,
            topic: args.topic.unwrap_or_default(),
            message_id: args.key.unwrap_or_default(),
        };
        let response = self.client.call(request).await?;
        Ok(json!({ "sent": true, "already_sent": response.existed }).to_string())
    }
}

#[tool_router(router = create_journal_router, vis = "pub(super)")]
impl ToolServer {
    #[tool(
        description = "Pause your own task to ask a person something that you cannot continue \
            without. The answer does not come back from this call: end your turn straight after \
            it, and you will be started again. The same question then returns its answer.",
        annotations(open_world_hint = false, destructive_hint = false)
    )]
    async fn ask_person(&self, Parameters(args): Parameters<AskPersonArgs>) -> ToolResult {
        let reason = match args.approval {
            Some(true) => PauseReason::Approval,
            _ => PauseReason::NeedsInput,
        };
        let blocker = Blocker::new(reason, args.question);
        if let Some(answer) = self.client.find_answer(&blocker).await? {
            return Ok(json!({ "answer": answer.result }).to_string());
        }
        self.send_progress(
            ProgressRequest::for_pause(blocker, args.checkpoint),
            "The question is sent when your turn ends. End your turn now.",
        )
        .await
    }

    #[tool(
        description = "Read the next message that was sent to your own task. Call it between \
            parts of long work and before you finish, until there is none.",
        annotations(open_world_hint = false, destructive_hint = false)
    )]
    async fn receive_message(
        &self,
        Parameters(args): Parameters<ReceiveMessageArgs>,
    ) -> ToolResult {
        let request = ReceiveMessagesRequest {
            topic: args.topic.unwrap_or_default(),
            max_messages: 1,
            ..Default::default()
        };
        let timeout = Duration::from_secs(args.seconds.unwrap_or(0).min(MAX_WAIT_SECONDS));
        let messages = self.client.poll_messages(request, timeout).await?.messages;
        Ok(messages
            .first()
            .map_or("There is no message.".into(), format_message))
    }

    #[tool(
        description = "Return your task's next message, or else pause the task until one \
            arrives, which frees your worker. If it pauses, end your turn straight after it, and \
            call it again when you are started again.",
        annotations(open_world_hint = false, destructive_hint = false)
    )]
    async fn pause_for_message(
        &self,
        Parameters(args): Parameters<PauseForMessageArgs>,
    ) -> ToolResult {
        let topic = args.topic.unwrap_or_default();
        let request = ReceiveMessagesRequest {
            topic: topic.clone(),
            max_messages: 1,
            will_pause: true,
            ..Default::default()
        };
        let response = self.client.call(request).await?;
        if let Some(message) = response.messages.first() {
            return Ok(format_message(message));
        }
        if response.timed_out {
            return Ok("The pause ended, and no message arrived.".into());
        }
        let timeout = args.timeout_seconds.map(Duration::from_secs);
        let until = timeout.and_then(|timeout| SystemTime::now().checked_add(timeout));
        let blocker = Blocker::for_message(&topic, until.map(Into::into));
        self.send_progress(
            ProgressRequest::for_pause(blocker, args.checkpoint),
            "You will be started again when a message arrives. End your turn now.",
        )
        .await
    }

    #[tool(
        description = "Record that a costly or irreversible part of your own task is done, so \
            that you do not repeat it if you are started again. A name is saved once: saving it \
            again returns the first result.",
        annotations(
            open_world_hint = false,
            destructive_hint = false,
            idempotent_hint = true
        )
    )]
    async fn save_step(&self, Parameters(args): Parameters<SaveStepArgs>) -> ToolResult {
        let stored_result = self
            .client
            .save_step(&args.name, args.result.clone())
            .await?;
        let differing_result = if stored_result == args.result {
            ""
        } else {
            &stored_result
        };
        Ok(format_step_result(differing_result, 0))
    }

    #[tool(
        description = "List the steps that your own task has saved, or read the result of one. \
            Call it first if you may have been started before, and skip the work that is saved.",
        annotations(open_world_hint = false, read_only_hint = true)
    )]
    async fn read_steps(&self, Parameters(args): Parameters<ReadStepsArgs>) -> ToolResult {
        let Some(name) = args.name.filter(|name| !name.is_empty()) else {
            let steps = self.client.list_items(ListStepsRequest::default());
            let names: Vec<_> = steps.map_ok(|step| step.name).try_collect().await?;
            return Ok(json!({ "names": names }).to_string());
        };
        Ok(match self.client.find_step_result(&name).await? {
            Some(result) => format_step_result(&result, args.result_offset.unwrap_or(0)),
            None => json!({ "saved": false }).to_string(),
        })
    }
}
