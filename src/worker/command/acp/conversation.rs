//! Sends a task's input, and then its messages, as the prompts of one session.

use std::pin::pin;
use std::time::Duration;

use agent_client_protocol::v1::schema::{
    CancelNotification, ContentBlock, PromptRequest, RequestPermissionOutcome,
    RequestPermissionResponse, SessionId, StopReason,
};
use agent_client_protocol::{Error, is_connection_terminated, is_incoming_transport_closed};
use tokio::time::timeout;

use super::super::format::AcpStream;
use super::connection::AgentConnection;
use super::permission::decide_permission;
use super::session::SessionOptions;
use crate::proto::TaskKind;
use crate::worker::{Ending, Job};

/// Long enough for `npx` to install the agent.
const STARTUP_TIMEOUT: Duration = Duration::from_mins(5);
/// How long an agent has to end its turn after `session/cancel`.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) enum ConversationEnd {
    Finished {
        error: Option<String>,
    },
    /// By a stop, or by a request for approval.
    Interrupted(Box<Ending>),
    /// The agent has exited, so its exit status says why.
    Disconnected,
}

impl ConversationEnd {
    fn from_failure(cause: impl std::fmt::Display) -> Self {
        let error = Some(format!("the agent failed: {cause}"));
        Self::Finished { error }
    }
}

impl From<Error> for ConversationEnd {
    fn from(error: Error) -> Self {
        if is_incoming_transport_closed(&error) || is_connection_terminated(&error) {
            Self::Disconnected
        } else {
            Self::from_failure(error)
        }
    }
}

impl From<Ending> for ConversationEnd {
    fn from(ending: Ending) -> Self {
        Self::Interrupted(Box::new(ending))
    }
}

pub(super) async fn run_conversation(
    connection: AgentConnection,
    job: &Job,
    stream: &AcpStream,
    options: SessionOptions,
) -> ConversationEnd {
    let result = send_prompts(connection, job, stream, options).await;
    result
        .err()
        .unwrap_or(ConversationEnd::Finished { error: None })
}

async fn send_prompts(
    mut connection: AgentConnection,
    job: &Job,
    stream: &AcpStream,
    options: SessionOptions,
) -> Result<(), ConversationEnd> {
    let session_id = tokio::select! {
        result = timeout(STARTUP_TIMEOUT, options.open_session(&connection.agent)) => {
            result.map_err(|_| {
                ConversationEnd::from_failure(format!(
                    "it opened no session within {STARTUP_TIMEOUT:?}; is it an ACP agent?"
                ))
            })??
        }
        reason = job.stopped() => return Err(Ending::stopped(reason).into()),
    };
    stream.start_recording(&session_id.0);
    let mut prompt = build_first_prompt(job);
    while !prompt.is_empty() {
        run_turn(&mut connection, job, stream, &session_id, prompt).await?;
        // ACP allows one prompt at a time.
        let messages = job.receive_messages("", Duration::ZERO).await?;
        prompt = messages
            .into_iter()
            .map(|message| message.text.into())
            .collect();
    }
    Ok(())
}

fn build_first_prompt(job: &Job) -> Vec<ContentBlock> {
    let task = job.task();
    let mut prompt = vec![ContentBlock::from(job.input().to_owned())];
    // A turn's input includes its goal's answer.
    if !task.resume_input.is_empty() && task.kind() != TaskKind::GoalTurn {
        let answer = format!(
            "This task was paused, and has been resumed with the answer below. If it approves a \
             tool call, repeat that call exactly.\n\n{}",
            task.resume_input
        );
        prompt.push(answer.into());
    }
    prompt
}

async fn run_turn(
    connection: &mut AgentConnection,
    job: &Job,
    stream: &AcpStream,
    session_id: &SessionId,
    prompt: Vec<ContentBlock>,
) -> Result<(), ConversationEnd> {
    let request = PromptRequest::new(session_id.clone(), prompt);
    let mut response = pin!(connection.agent.send_request(request).block_task());
    let (interruption, mut unanswered) = loop {
        tokio::select! {
            biased;
            reason = job.stopped() => break (Ending::stopped(reason), None),
            result = &mut response => return check_stop_reason(result?.stop_reason),
            Some((request, responder)) = connection.permission_requests.recv() => {
                match decide_permission(job, stream, &request).await {
                    Ok(outcome) => responder.respond(RequestPermissionResponse::new(outcome))?,
                    Err(ending) => break (ending, Some(responder)),
                }
            }
        }
    };

    // These fail only if the agent has exited.
    let _ = connection
        .agent
        .send_notification(CancelNotification::new(session_id.clone()));
    let wait_for_turn_end = async {
        loop {
            if let Some(responder) = unanswered.take() {
                let outcome = RequestPermissionOutcome::Cancelled;
                let _ = responder.respond(RequestPermissionResponse::new(outcome));
            }
            tokio::select! {
                _ = &mut response => break,
                Some((_, responder)) = connection.permission_requests.recv() => unanswered = Some(responder),
            }
        }
    };
    let _ = timeout(CANCEL_TIMEOUT, wait_for_turn_end).await;
    Err(interruption.into())
}

fn check_stop_reason(reason: StopReason) -> Result<(), ConversationEnd> {
    match reason {
        StopReason::EndTurn => Ok(()),
        reason => Err(ConversationEnd::from_failure(format!(
            "its turn stopped with {}",
            serde_json::json!(reason)
        ))),
    }
}
