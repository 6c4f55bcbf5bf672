//! The invariants of messages, steps, answers and the gates of approvals.

use std::collections::{BTreeMap, BTreeSet};

use tasklease::internal::{
    kv::Record,
    model::{
        inbox::InboxMessage,
        saved_step::{ApprovalGate, StepRow},
    },
};

use crate::{
    prelude::*,
    snapshot::{Snapshot, decode_rows},
};

#[derive(Default)]
pub struct JournalChecker {
    messages: BTreeMap<Id, InboxMessage>,
    steps: BTreeMap<Id, StepRow>,
    gate_task_ids: BTreeSet<Id>,
}

fn list_deleted_ids<R: Record>(write_set: &WriteSet) -> impl Iterator<Item = &Id> {
    let tables = write_set.tables.iter();
    tables
        .filter(|writes| writes.table == R::TABLE)
        .flat_map(|writes| &writes.deleted)
}

impl JournalChecker {
    /// `snapshot` includes `write_set`.
    pub fn check_commit(&mut self, write_set: &WriteSet, snapshot: &Snapshot) {
        let is_live = |task_id| {
            snapshot
                .tasks
                .get(&task_id)
                .is_some_and(|task| task.is_live())
        };
        for step in decode_rows::<StepRow>(write_set) {
            assert_eq!(
                self.steps.insert(step.id, step),
                None,
                "a step was rewritten"
            );
        }
        for message in decode_rows::<InboxMessage>(write_set) {
            self.check_message_write(&message, snapshot);
            self.messages.insert(message.id, message);
        }
        self.gate_task_ids
            .extend(decode_rows::<ApprovalGate>(write_set).map(|gate| gate.id));
        for id in list_deleted_ids::<StepRow>(write_set) {
            let step = self
                .steps
                .remove(id)
                .filter(|step| step.answer_epoch.is_none());
            assert!(
                step.is_none_or(|step| !is_live(step.task_id)),
                "a live task lost a step"
            );
        }
        for id in list_deleted_ids::<InboxMessage>(write_set) {
            let message = self
                .messages
                .remove(id)
                .filter(|message| !message.is_timeout);
            assert!(
                message.is_none_or(|message| !is_live(message.task_id)),
                "a live task lost a message"
            );
        }
        for id in list_deleted_ids::<ApprovalGate>(write_set) {
            self.gate_task_ids.remove(id);
        }
        for task in snapshot.tasks.values() {
            if task.journal.is_some() && !snapshot.is_damaged(&task.spec) {
                self.check_gate(task);
                if task.is_live() {
                    self.check_inbox(task);
                    self.check_steps(task);
                }
            }
        }
    }

    fn check_message_write(&self, message: &InboxMessage, snapshot: &Snapshot) {
        let previous = self.messages.get(&message.id);
        assert!(
            previous.is_none_or(|previous| !previous.is_acknowledged),
            "an acknowledged message was offered again: {message:?}"
        );
        if !message.is_acknowledged || snapshot.is_damaged_id(message.task_id) {
            return;
        }
        let receipt = message
            .receipt
            .as_ref()
            .expect("an unread message was acknowledged");
        let receiver = &snapshot.tasks[&receipt.task_id];
        let is_processed = if receipt.step_name.is_empty() {
            !receiver.is_leased() || receipt.attempt < Some(receiver.attempt)
        } else {
            let mut steps = self.steps.values();
            steps.any(|step| step.task_id == receiver.id && step.name == receipt.step_name)
        };
        assert!(
            is_processed,
            "a message was acknowledged early: {message:?}"
        );
    }

    fn check_inbox(&self, task: &Task) {
        let messages = self.messages.values();
        let messages: Vec<_> = messages
            .filter(|message| message.task_id == task.id && !message.is_timeout)
            .collect();
        let message_ids: BTreeSet<_> = messages.iter().map(|message| &message.message_id).collect();
        assert_eq!(
            message_ids.len(),
            messages.len(),
            "{task} has a duplicate message"
        );
        let mut pending = messages.iter().filter(|message| !message.is_acknowledged);
        let expected_count = pending.clone().count() as i32;
        assert_eq!(
            task.get_journal().pending_message_count,
            expected_count,
            "{task}"
        );
        let mut blockers = task.blockers.iter();
        if let Some(blocker) = blockers.find(|blocker| blocker.reason() == PauseReason::Message) {
            let is_awaited = |message: &&InboxMessage| {
                message.matches_topic(&blocker.topic)
                    && message.find_receipt(task.id, task.attempt).is_none()
            };
            assert!(
                !pending.any(is_awaited),
                "{task} waits for a message that has arrived"
            );
        }
    }

    fn check_steps(&self, task: &Task) {
        let journal = task.get_journal();
        for (answer_epoch, expected_count) in [
            (None, journal.step_count),
            (Some(journal.get_answer_epoch()), journal.answer_count),
        ] {
            let keys: Vec<_> = self
                .steps
                .values()
                .filter(|step| step.task_id == task.id && step.answer_epoch == answer_epoch)
                .map(|step| (&step.name, step.decision == Decision::Unspecified))
                .collect();
            assert_eq!(keys.len(), expected_count as usize, "{task}");
            assert_eq!(
                BTreeSet::from_iter(&keys).len(),
                keys.len(),
                "{task} has a duplicate step"
            );
        }
    }

    fn check_gate(&self, task: &Task) {
        assert_eq!(
            self.gate_task_ids.contains(&task.id),
            task.is_blocked_by(PauseReason::Approval),
            "{task} must have a gate if and only if it waits for approval"
        );
    }
}
