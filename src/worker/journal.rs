//! The methods of [`Job`] that outlast an attempt: steps, questions and messages.
//!
//! Their error is the [`Ending`] that the handler should return: a pause, a stop or a failure.

#![allow(clippy::result_large_err)]

use std::time::{Duration, SystemTime};

use super::{Ending, Job, StopReason};
use crate::client::{Client, Error};
use crate::proto::{
    Blocker, Decision, PauseReason, ProgressRequest, ReceiveMessagesRequest,
    ReceiveMessagesResponse, SavedStep, TaskMessage,
};

tokio::task_local! {
    /// The innermost step whose work is being polled.
    static STEP_NAME: String;
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        match error.reason() {
            "LEASE_LOST" => Self::stopped(StopReason::LeaseLost),
            _ => Self::failure(error.to_string()),
        }
    }
}

impl Job {
    /// Saves `state`, which later attempts find in their task's `checkpoint`.
    pub async fn save_checkpoint(&self, state: impl Into<String>) -> Result<(), Ending> {
        let request = ProgressRequest {
            checkpoint: Some(state.into()),
            ..Default::default()
        };
        self.create_lease_client()?.call(request).await?;
        Ok(())
    }

    /// Returns the saved result of the step `name`. If there is none, runs `work` and saves its
    /// result, which also acknowledges the messages that `work` received.
    pub async fn run_step(
        &self,
        name: &str,
        work: impl Future<Output = Result<String, Ending>>,
    ) -> Result<String, Ending> {
        let client = self.create_lease_client()?;
        if let Some(result) = client.find_step_result(name).await? {
            return Ok(result);
        }
        let result = STEP_NAME.scope(name.to_owned(), work).await?;
        Ok(client.save_step(name, result).await?)
    }

    /// Returns the answer to `question`, or the pause that asks it.
    pub async fn ask_question(&self, question: &str) -> Result<String, Ending> {
        let answer = self.get_answer(PauseReason::NeedsInput, question).await?;
        Ok(answer.result)
    }

    /// Returns `true` if an approver approved `question`, or the pause that opens its gate.
    pub async fn request_approval(&self, question: &str) -> Result<bool, Ending> {
        let answer = self.get_answer(PauseReason::Approval, question).await?;
        Ok(answer.decision() == Decision::Approve)
    }

    async fn get_answer(&self, reason: PauseReason, question: &str) -> Result<SavedStep, Ending> {
        let blocker = Blocker::new(reason, question);
        let answer = self.create_lease_client()?.find_answer(&blocker).await?;
        answer.ok_or_else(|| Ending::pause(blocker))
    }

    /// Returns the unread messages, and waits up to `timeout` if there is none. An empty `topic`
    /// matches every message.
    pub async fn receive_messages(
        &self,
        topic: &str,
        timeout: Duration,
    ) -> Result<Vec<TaskMessage>, Ending> {
        let response = self.poll_inbox(build_receive_request(topic), timeout);
        Ok(response.await?.messages)
    }

    /// Returns the next message, or the pause that waits for one. Returns `None` in the attempt
    /// after a pause that reached `timeout`.
    pub async fn wait_for_message(
        &self,
        topic: &str,
        timeout: Option<Duration>,
    ) -> Result<Option<TaskMessage>, Ending> {
        let request = ReceiveMessagesRequest {
            max_messages: 1,
            will_pause: true,
            ..build_receive_request(topic)
        };
        let mut response = self.poll_inbox(request, Duration::ZERO).await?;
        if response.timed_out || !response.messages.is_empty() {
            return Ok(response.messages.pop());
        }
        let until = timeout.and_then(|timeout| SystemTime::now().checked_add(timeout));
        let blocker = Blocker::for_message(topic, until.map(Into::into));
        Err(Ending::pause(blocker))
    }

    async fn poll_inbox(
        &self,
        request: ReceiveMessagesRequest,
        timeout: Duration,
    ) -> Result<ReceiveMessagesResponse, Ending> {
        let client = self.create_lease_client()?;
        tokio::select! {
            result = client.poll_messages(request, timeout) => Ok(result?),
            reason = self.stopped() => Err(Ending::stopped(reason)),
        }
    }

    /// Returns a client that sends the lease token, and retries while the server is unavailable.
    pub(super) fn create_lease_client(&self) -> Result<Client, Error> {
        let client = self.client().with_patience(Duration::MAX);
        Ok(client.with_token(&self.lease().token)?)
    }
}

fn build_receive_request(topic: &str) -> ReceiveMessagesRequest {
    ReceiveMessagesRequest {
        topic: topic.to_owned(),
        step: STEP_NAME.try_with(String::clone).unwrap_or_default(),
        ..Default::default()
    }
}
