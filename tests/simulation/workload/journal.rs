//! The calls for messages, steps and questions.

use handlers::task;

use super::Workload;
use crate::{
    call::{Call, Reply},
    prelude::*,
    snapshot::Snapshot,
};

const TOPICS: [&str; 3] = ["", "", "reply"];
const STEP_NAMES: [&str; 3] = ["a", "b", "c"];

impl Workload {
    pub(super) fn send_message(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let is_suitable: fn(&Task) -> bool = match self.rng.u32(..3) {
            0 => |task| task.is_blocked_by(PauseReason::Message),
            1 => Task::is_leased,
            _ => |task| task.is_live(),
        };
        let task_id = self.choose_task_id(snapshot, is_suitable)?;
        let request = SendMessageRequest {
            topic: self.choose(&TOPICS).into(),
            message_id: self.rng.u32(..20).to_string(),
            ..send_request(&task_id, &self.generate_text())
        };
        Some(Call::new(&self.root, task::send_message, request).idempotent())
    }

    pub(super) fn receive_messages(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let lease = self.choose_lease(snapshot)?;
        let request = ReceiveMessagesRequest {
            topic: self.choose(&TOPICS).into(),
            max_messages: self.rng.i32(0..3),
            request_id: self.generate_name(),
            step: self.choose(&["", "", STEP_NAMES[0]]).into(),
            will_pause: self.rng.bool(),
            ..receive_messages_request(&lease)
        };
        let call = Call::with_reply(&self.root, task::receive_messages, request, |_| {
            Reply::LeaseUsed
        });
        Some(call.with_lease(&lease).idempotent())
    }

    pub(super) fn save_step(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let lease = self.choose_lease(snapshot)?;
        let request = save_step_request(&lease, self.choose(&STEP_NAMES), &self.generate_text());
        let call = Call::with_reply(&self.root, task::save_step, request, |_| Reply::LeaseUsed);
        Some(call.with_lease(&lease).idempotent())
    }

    pub(super) fn pause_for_reply(&mut self, snapshot: &Snapshot) -> Option<Call> {
        use PauseReason::{Approval, Message, NeedsInput};
        let lease = self.choose_lease(snapshot)?;
        let blocker = Blocker {
            reason: self
                .choose(&[Message, Message, Approval, NeedsInput])
                .into(),
            message: self.choose(&["where?", "when?"]).into(),
            topic: self.choose(&TOPICS).into(),
            ..self.generate_blocker()
        };
        let request = PauseRequest {
            blocker: Some(blocker),
            usage: vec![new_usage("", 0)],
            ..worker_pause_request(&lease, default())
        };
        Some(
            Call::new(&self.root, task::pause_task, request)
                .with_lease(&lease)
                .idempotent(),
        )
    }
}
