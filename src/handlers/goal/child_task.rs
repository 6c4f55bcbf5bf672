//! Creates a goal's turns and checks.

use super::prompt::{build_check_prompt, build_turn_prompt, list_prompt_messages};
use crate::{
    handlers::{
        delivery::enqueue_change_delivery,
        queue::enqueue_task,
        task::{TaskDraft, insert_task, mark_messages_in_input},
    },
    model::{Task, goal::Goal, time::to_proto_duration},
    proto::{EventType, NotifyPolicy, TaskKind, TaskSpec},
    tx::{Transaction, TxResult, payload},
};

/// Queues a task of `kind`, a turn or a check, as the goal's current child. Saves `goal`.
pub fn create_child_task(
    tx: &mut Transaction,
    task: &Task,
    mut goal: Goal,
    kind: TaskKind,
    queue: String,
) -> TxResult<()> {
    // The prompt's budget is computed from the stored turn count.
    tx.update(goal.clone());
    let is_turn = kind == TaskKind::GoalTurn;
    let label = format!(
        "{} {}",
        if is_turn { "turn" } else { "check of turn" },
        goal.turn_count
    );
    let requested = TaskSpec {
        input: if is_turn {
            build_turn_prompt(tx, task, &goal)?
        } else {
            build_check_prompt(tx, &goal)?
        },
        label: label.clone(),
        // A verifier that is an agent uses its own profile. Any other inherits the goal's.
        agent_id: if tx.policy().agents.contains_key(&queue) {
            queue.clone()
        } else {
            String::new()
        },
        queue,
        notify_policy: NotifyPolicy::Silent.into(),
        timeout: Some(to_proto_duration(
            tx.policy().goals.turn_timeout.as_duration(),
        )),
        ..TaskSpec::default()
    };
    let (mut spec, input) = TaskDraft::new(kind, requested, Some(task)).complete(tx)?;
    // A check sees the goal's work, whichever workspace its verifier has.
    if let Some(agent) = tx.policy().agents.get(&task.spec.requested.agent_id)
        && !agent.workspace_mode.is_exclusive()
        && let Some(profile) = &mut spec.agent_profile
    {
        profile.workspace.clone_from(&agent.workspace);
        profile.worktree = true;
    }
    let mut child = insert_task(tx, spec, &input)?.task;
    if is_turn {
        copy_turn_context(tx, task, &goal, &mut child)?;
        let messages = list_prompt_messages(tx, task)?;
        mark_messages_in_input(tx, &messages, child.id);
    }
    child.sticky_host.clone_from(&goal.sticky_host);
    enqueue_task(tx, &mut child)?;
    tx.save_task(&mut child);

    goal.current_child_id = Some(child.id);
    goal.child_objective_revision = goal.objective_revision;
    tx.update(goal);
    let mut task = tx.get_task(task.id)?;
    task.wake_time = None;
    task.progress_summary.clone_from(&label);
    tx.record_event(&mut task, EventType::Progress, &label);
    enqueue_change_delivery(tx, &mut task)
}

/// Gives `turn` the last turn's checkpoint and the goal's resume input, as for a new attempt.
fn copy_turn_context(
    tx: &mut Transaction,
    task: &Task,
    goal: &Goal,
    turn: &mut Task,
) -> TxResult<()> {
    if let Some(last_turn_id) = goal.last_turn_id {
        let last_turn = tx.get_task(last_turn_id)?;
        let checkpoint = payload::load_optional_text(tx, last_turn.checkpoint.as_deref())?;
        payload::set_checkpoint(tx, turn, &checkpoint)?;
    }
    if goal.resume_input_turn.is_some() {
        let resume_input = payload::load_optional_text(tx, task.resume_input.as_deref())?;
        turn.resume_input = payload::store_optional_payload(tx, turn, &resume_input);
    }
    Ok(())
}
