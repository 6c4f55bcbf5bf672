//! Stores each answer with its question, and opens and decides the gates of `ask --approval`.

use super::{has_attempts, inbox::insert_message, steps::scan_by_name};
use crate::{
    handlers::task::remove_blockers,
    model::{
        Caller, Task,
        inbox::InboxMessage,
        limits::truncate_summary,
        saved_step::{ApprovalGate, StepRow, StepScope},
    },
    proto::{Decision, PauseReason, TaskKind, format_enum},
    tx::{Transaction, TxResult, payload},
};

pub(super) fn get_answer_scope(holder: &Task) -> StepScope {
    StepScope {
        task_id: holder.id,
        answer_epoch: Some(holder.get_journal().get_answer_epoch()),
    }
}

/// Makes `task` ask its questions again. The caller saves it.
pub fn discard_answers(task: &mut Task) {
    if let Some(journal) = &mut task.journal {
        journal.retry_count += 1;
        journal.answer_count = 0;
    }
}

/// Stores a non-empty `input` as the answer, if `task` is paused on a question. The caller saves it.
pub fn record_resume_answer(tx: &mut Transaction, task: &mut Task, input: &str) -> TxResult<()> {
    match find_question(task, PauseReason::NeedsInput) {
        Some(question) if !input.is_empty() && has_attempts(task) => {
            record_answer(tx, task, question, input, Decision::Unspecified)
        }
        _ => Ok(()),
    }
}

fn find_question(task: &Task, reason: PauseReason) -> Option<String> {
    let mut blockers = task.blockers.iter();
    let blocker = blockers.find(|blocker| blocker.reason() == reason)?;
    Some(blocker.message.clone())
}

/// Replaces any earlier answer, or else decision, for `question`.
fn record_answer(
    tx: &mut Transaction,
    task: &mut Task,
    question: String,
    answer: &str,
    decision: Decision,
) -> TxResult<()> {
    let scope = get_answer_scope(task);
    let is_approval = |decision| decision != Decision::Unspecified;
    let rows = scan_by_name(tx, scope, &question)?;
    match rows
        .iter()
        .find(|row| is_approval(row.decision) == is_approval(decision))
    {
        Some(previous) => tx.delete::<StepRow>(previous.id),
        None => task.journal_mut().answer_count += 1,
    }
    let row = StepRow {
        id: tx.allocate_id(),
        task_id: task.id,
        answer_epoch: scope.answer_epoch,
        name: question,
        result: answer.into(),
        attempt: task.attempt,
        save_time: tx.now(),
        decision,
    };
    tx.insert(row);
    Ok(())
}

/// Runs when `task` gets an `APPROVAL` blocker. An SOP run has its own gates. The caller saves it.
pub fn open_approval_gate(tx: &mut Transaction, task: &mut Task, prompt: &str) {
    if !has_attempts(task) {
        return;
    }
    close_approval_gate(tx, task);
    task.journal_mut().gate_count += 1;
    tx.insert(ApprovalGate {
        id: task.id,
        number: task.get_journal().gate_count,
        prompt: prompt.into(),
        open_time: tx.now(),
        owner: task.spec.owner().into(),
    });
}

/// Runs before `task` loses its `APPROVAL` blocker, if it has one.
pub fn close_approval_gate(tx: &mut Transaction, task: &Task) {
    if task.journal.is_some() && task.is_blocked_by(PauseReason::Approval) {
        tx.delete::<ApprovalGate>(task.id);
    }
}

/// Stores `decision` as the answer to the open gate of `task`, which then resumes.
pub fn decide_approval(
    tx: &mut Transaction,
    caller: &Caller,
    task: &mut Task,
    decision: Decision,
    answer: &str,
) -> TxResult<()> {
    let question = find_question(task, PauseReason::Approval).unwrap_or_default();
    let answer = truncate_summary(answer);
    record_answer(tx, task, question.clone(), &answer, decision)?;
    if task.kind() == TaskKind::Goal {
        // The next turn's prompt includes it.
        let message = InboxMessage {
            text: format!("Your request for approval was {answer}\n\nThe request: {question}"),
            topic: format_enum(PauseReason::Approval),
            sender: caller.name().into(),
            ..InboxMessage::default()
        };
        insert_message(tx, task, message);
    } else {
        payload::set_resume_input(tx, task, &answer);
    }
    remove_blockers(tx, task, |blocker| {
        blocker.reason() == PauseReason::Approval
    })
}
