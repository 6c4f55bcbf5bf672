//! The invariants of the exclusive workspace, which only one agent has.

use crate::{prelude::*, snapshot::Snapshot};

const WORKSPACE_AGENT: &str = "default";

impl Snapshot {
    pub fn check_workspace(&self) {
        let goals: Vec<_> = self
            .tasks
            .values()
            .filter(|task| {
                task.kind() == TaskKind::Goal && task.spec.requested.agent_id == WORKSPACE_AGENT
            })
            .collect();
        if goals.iter().any(|goal| self.is_damaged(&goal.spec)) {
            return;
        }
        // An owner may give a waiting goal other children, which do not wait.
        let has_turn = |goal_id| {
            let mut tasks = self.tasks.values();
            tasks.any(|task| task.kind() == TaskKind::GoalTurn && task.spec.root_id() == goal_id)
        };
        let is_tree_live = |goal_id| self.live_tasks().any(|task| task.spec.root_id() == goal_id);
        let users: Vec<_> = goals
            .iter()
            .map(|goal| goal.id)
            .filter(|&id| is_tree_live(id) && has_turn(id))
            .collect();
        assert!(users.len() <= 1, "the goals {users:?} share a workspace");
        let is_waiting = |goal: &&Task| goal.waiting_for == WaitingFor::Workspace;
        let may_hold = |goal: &&Task| goal.is_live() && !is_waiting(goal);
        assert!(
            !goals.iter().any(is_waiting) || !users.is_empty() || goals.iter().any(may_hold),
            "a goal waits for a workspace that is free"
        );
    }
}
