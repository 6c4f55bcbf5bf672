//! Tasks that save each of their messages as a step, while faults and crashes interrupt them.

use std::collections::BTreeMap;

use tasklease::client::generate_id;

use crate::{clients::Clients, prelude::*};

const INBOX_QUEUE: &str = "inbox";
const MESSAGES_PER_TASK: usize = 4;

/// By task id, the acknowledged messages in sending order.
pub type SentMessages = BTreeMap<String, Vec<String>>;

impl Clients {
    pub fn run_message_sender(&self) -> Option<()> {
        while self.is_creating() {
            let spec = TaskSpec {
                run_id: generate_id(),
                queue: INBOX_QUEUE.into(),
                notify_policy: NotifyPolicy::Silent.into(),
                ..spec_with_attempts(1000)
            };
            let id = self
                .call_with_retry(create_request(spec))?
                .unwrap()
                .task?
                .id;
            for _ in 0..MESSAGES_PER_TASK {
                let text = generate_id();
                let request = SendMessageRequest {
                    message_id: text.clone(),
                    ..send_request(&id, &text)
                };
                self.call_with_retry(request)?.unwrap();
                let mut history = self.lock_history();
                history
                    .sent_messages
                    .entry(id.clone())
                    .or_default()
                    .push(text);
                drop(history);
                sleep_ms(fastrand::u64(..200));
            }
        }
        Some(())
    }

    pub fn run_message_worker(&self) -> Option<()> {
        loop {
            let request = ClaimRequest {
                queues: to_strings(&[INBOX_QUEUE]),
                request_id: generate_id(),
                wait: duration_ms(200),
                lease_ttl: duration_ms(500),
                ..default()
            };
            for lease in self.call_with_retry(request)?.unwrap().leases {
                if let Err(status) = self.save_messages_as_steps(&lease)? {
                    assert_reason(&status, "LEASE_LOST");
                }
            }
        }
    }

    /// Sometimes abandons the attempt between receiving a message and saving it.
    fn save_messages_as_steps(&self, lease: &Lease) -> Option<Result<(), tonic::Status>> {
        for index in lease.task().step_count as usize..MESSAGES_PER_TASK {
            let step = index.to_string();
            let request = ReceiveMessagesRequest {
                max_messages: 1,
                request_id: generate_id(),
                step: step.clone(),
                ..receive_messages_request(lease)
            };
            let message = match self.call_with_retry(request)? {
                Ok(mut response) => response.messages.pop(),
                Err(status) => return Some(Err(status)),
            };
            let Some(message) = message else {
                let request = worker_pause_request(lease, PauseReason::Message);
                return Some(self.call_with_retry(request)?.map(drop));
            };
            if fastrand::u8(..8) == 0 {
                return Some(Ok(()));
            }
            if let Err(status) =
                self.call_with_retry(save_step_request(lease, &step, &message.text))?
            {
                return Some(Err(status));
            }
        }
        Some(
            self.call_with_retry(finalize_request(lease, Succeeded))?
                .map(drop),
        )
    }
}

/// Each message is in exactly one step, in order.
pub fn assert_messages_saved_once(client: &TestClient, sent_messages: &SentMessages) {
    assert!(!sent_messages.is_empty());
    for (id, expected_texts) in sent_messages {
        let request = ListStepsRequest {
            task: task_ref(id),
            ..default()
        };
        let steps = client.call_ok(request).steps;
        let texts: Vec<_> = steps.into_iter().map(|step| step.result).collect();
        assert_eq!(texts, *expected_texts, "task {id}");
        assert_eq!(client.get_task(id).pending_message_count, 0, "task {id}");
    }
}
