//! Calls on the steps, answers and messages of the attempt whose lease token is the bearer token.

use std::time::Duration;

use tokio::time::Instant;

use super::{Client, Error, to_proto_duration};
use crate::proto::{
    Blocker, Decision, ListStepsRequest, PauseReason, ReceiveMessagesRequest,
    ReceiveMessagesResponse, SaveStepRequest, SavedStep,
};

impl Client {
    /// Returns the result of the step `name`, if it is saved.
    pub(crate) async fn find_step_result(&self, name: &str) -> Result<Option<String>, Error> {
        let mut steps = self.list_by_name(name, ListStepsRequest::default()).await?;
        Ok(steps.pop().map(|step| step.result))
    }

    /// Returns the result that is stored, which is not `result` if the step was already saved.
    pub(crate) async fn save_step(&self, name: &str, result: String) -> Result<String, Error> {
        let request = SaveStepRequest {
            name: name.to_owned(),
            result,
            ..Default::default()
        };
        Ok(self.call(request).await?.step.unwrap_or_default().result)
    }

    /// Returns the answer to the question of `blocker`. Only a decision answers `APPROVAL`.
    pub(crate) async fn find_answer(&self, blocker: &Blocker) -> Result<Option<SavedStep>, Error> {
        let request = ListStepsRequest {
            answers: true,
            ..Default::default()
        };
        let answers = self.list_by_name(&blocker.message, request).await?;
        let is_approval = blocker.reason() == PauseReason::Approval;
        Ok(answers
            .into_iter()
            .find(|answer| (answer.decision() != Decision::Unspecified) == is_approval))
    }

    async fn list_by_name(
        &self,
        name: &str,
        mut request: ListStepsRequest,
    ) -> Result<Vec<SavedStep>, Error> {
        // An empty name would list every step.
        if name.is_empty() {
            return Ok(Vec::new());
        }
        name.clone_into(&mut request.name);
        Ok(self.call(request).await?.steps)
    }

    /// Repeats `request` until it receives something or `timeout` has elapsed.
    pub(crate) async fn poll_messages(
        &self,
        mut request: ReceiveMessagesRequest,
        timeout: Duration,
    ) -> Result<ReceiveMessagesResponse, Error> {
        let start_time = Instant::now();
        loop {
            request.wait = to_proto_duration(timeout.saturating_sub(start_time.elapsed()));
            let response = self.call(request.clone()).await?;
            if response != ReceiveMessagesResponse::default() || start_time.elapsed() >= timeout {
                return Ok(response);
            }
        }
    }
}
