//! Gives an exclusive workspace to one goal at a time.
//!
//! A goal holds it from its first turn until no task of its tree is live. That includes its pauses,
//! since its uncommitted files are still there.

use crate::{
    kv::compute_digest,
    model::{
        Task,
        goal::{BY_WORKSPACE, Goal, workspace_prefix},
        policy::Policy,
    },
    proto::{EventType, TaskStatus, WaitingFor},
    tx::{Transaction, TxResult, tree},
};

/// Returns `true` if the goal may queue a turn or check. Otherwise it saves `goal`, and `task`
/// waits for the workspace.
pub fn acquire_workspace(tx: &mut Transaction, task: &mut Task, goal: &mut Goal) -> TxResult<bool> {
    let digest = compute_workspace_digest(tx.policy(), task);
    if goal.workspace_digest != digest {
        leave_workspace(tx, goal)?;
    }
    if digest.is_empty() || goal.holds_workspace {
        return Ok(true);
    }
    goal.holds_workspace = !has_holder(tx, &digest)?;
    goal.workspace_digest = digest;
    goal.workspace_priority = task.priority;
    tx.update(goal.clone());
    if !goal.holds_workspace {
        task.status = TaskStatus::Queued;
        task.waiting_for = WaitingFor::Workspace;
        task.wake_time = None;
        tx.record_event(
            task,
            EventType::Requeued,
            "another goal holds its workspace",
        );
    }
    Ok(goal.holds_workspace)
}

/// Releases the workspace of a goal that has ended. Ends the wait of a goal whose agent no longer
/// has that workspace, or if the holder's row is corrupt.
pub fn reconcile_workspace(tx: &mut Transaction, task: &mut Task, goal: &mut Goal) -> TxResult<()> {
    if goal.workspace_digest.is_empty() {
        return Ok(());
    }
    if !task.is_live() {
        if !tree::has_live_descendant(tx, task)? {
            leave_workspace(tx, goal)?;
        }
    } else if task.waiting_for == WaitingFor::Workspace
        && (goal.workspace_digest != compute_workspace_digest(tx.policy(), task)
            || !has_holder(tx, &goal.workspace_digest)?)
    {
        leave_workspace(tx, goal)?;
        end_wait(tx, task);
    }
    Ok(())
}

fn has_holder(tx: &mut Transaction, digest: &[u8]) -> TxResult<bool> {
    let holder_range = workspace_prefix(digest, true).prefix_range();
    Ok(tx.find_first(&BY_WORKSPACE, holder_range)?.is_some())
}

/// Returns an empty digest unless the agent of `task` has an exclusive workspace. Agents that name
/// the same directory share it.
fn compute_workspace_digest(policy: &Policy, task: &Task) -> Vec<u8> {
    let agent = policy.agents.get(&task.spec.requested.agent_id);
    match agent.filter(|agent| !agent.workspace.is_empty() && agent.workspace_mode.is_exclusive()) {
        Some(agent) => compute_digest(&[agent.workspace.trim_end_matches('/').as_bytes()]),
        None => Vec::new(),
    }
}

/// Saves `goal` without a workspace, and passes the one that it held to the next waiting goal.
fn leave_workspace(tx: &mut Transaction, goal: &mut Goal) -> TxResult<()> {
    let digest = std::mem::take(&mut goal.workspace_digest);
    let was_holder = std::mem::take(&mut goal.holds_workspace);
    tx.update(goal.clone());
    if !was_holder {
        return Ok(());
    }
    let waiter_range = workspace_prefix(&digest, false).prefix_range();
    while let Some(waiter) = tx.find_first(&BY_WORKSPACE, waiter_range.clone())? {
        let mut waiter = Goal::clone(&waiter);
        let task = tx.salvage_task(waiter.id)?;
        // A goal that has paused since will acquire the workspace again when it resumes.
        if let Some(mut task) = task.filter(|task| task.waiting_for == WaitingFor::Workspace)
            && let Some(()) = tx.run_or_quarantine(waiter.id, |tx| {
                end_wait(tx, &mut task);
                Ok(())
            })?
        {
            waiter.holds_workspace = true;
            tx.update(waiter);
            break;
        }
        waiter.workspace_digest.clear();
        tx.update(waiter);
    }
    Ok(())
}

fn end_wait(tx: &mut Transaction, task: &mut Task) {
    task.status = TaskStatus::Running;
    task.waiting_for = WaitingFor::Unspecified;
    tx.record_event(task, EventType::Started, "its workspace is available");
    tx.enqueue_reconcile(task.id);
}
