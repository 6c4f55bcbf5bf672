//! The rows that a task accumulates across attempts: messages, steps, answers and gates.

mod answers;
mod inbox;
mod messages;
mod steps;

pub use answers::decide_approval;
pub(super) use answers::{
    close_approval_gate, discard_answers, open_approval_gate, record_resume_answer,
};
pub(super) use inbox::{acknowledge_attempt_messages, has_unread_message, record_wait_timeout};
pub use inbox::{list_unread_messages, mark_messages_in_input, resume_if_message_arrived};
pub use messages::{receive_messages, send_message};
pub use steps::{list_steps, save_step};

use crate::{
    kv::Index,
    model::{
        Id, Key, Task,
        inbox::{BY_MESSAGE_ID, InboxMessage},
        saved_step::{ApprovalGate, BY_TASK, StepRow},
    },
    proto::TaskKind,
    tx::{Stored, Transaction, TxResult},
};

const DELETE_BATCH_SIZE: usize = 64;

/// Returns the id of the task that has the inbox and the answers of `task`. A turn uses its goal's.
fn get_holder_id(task: &Task) -> Id {
    match task.kind() {
        TaskKind::GoalTurn => task.spec.root_id(),
        _ => task.id,
    }
}

fn get_holder(tx: &mut Transaction, task: &Task) -> TxResult<Task> {
    tx.get_task(get_holder_id(task))
}

/// Returns `true` if a worker runs `task`, or the turns of `task`.
fn has_attempts(task: &Task) -> bool {
    !matches!(task.kind(), TaskKind::Flow | TaskKind::SopRun)
}

/// Deletes one batch of the rows of `task`. Returns `true` if none remains.
pub fn delete_journal_rows(tx: &mut Transaction, task: &Task) -> TxResult<bool> {
    if task.journal.is_none() {
        return Ok(true);
    }
    tx.delete::<ApprovalGate>(task.id);
    let (has_no_messages, has_no_steps) = tx.join(
        |tx| delete_rows::<InboxMessage>(tx, &BY_MESSAGE_ID, task.id),
        |tx| delete_rows::<StepRow>(tx, &BY_TASK, task.id),
    )?;
    Ok(has_no_messages && has_no_steps)
}

fn delete_rows<R: Stored>(tx: &mut Transaction, index: &Index<R>, task_id: Id) -> TxResult<bool> {
    let range = Key::new().id(task_id).prefix_range();
    let rows = tx.scan_deleting_corrupt(index, range, DELETE_BATCH_SIZE)?;
    for row in &rows {
        tx.delete::<R>(row.id());
    }
    Ok(rows.len() < DELETE_BATCH_SIZE)
}
