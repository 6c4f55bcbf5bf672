//! Reading a task whose spec is corrupt or missing, so that it can be quarantined, cancelled and pruned.

use std::sync::Arc;

use super::{Transaction, TxResult};
use crate::{
    model::{
        Id, Task, WallTime,
        goal::Goal,
        sop_run::SopRun,
        task::{Spec, State},
    },
    proto::{TaskKind, TaskSpec},
};

const PLACEHOLDER_LABEL: &str = "(the stored spec is unreadable)";

impl Transaction {
    /// Like [`Self::find_task`], but the spec may be a placeholder, and the result is `None` if the
    /// state is unreadable. It is for code that handles a task on behalf of others.
    pub fn salvage_task(&mut self, id: Id) -> TxResult<Option<Task>> {
        let (spec, state) = self.join(|tx| tx.salvage_spec(id), |tx| tx.find_readable(id))?;
        Ok(spec.zip(state).map(|(spec, state)| Task { spec, state }))
    }

    /// Returns a placeholder if the spec is unreadable, and `None` if the task has neither row.
    pub fn salvage_spec(&mut self, id: Id) -> TxResult<Option<Arc<Spec>>> {
        if let Some(spec) = self.find_readable(id)? {
            return Ok(Some(spec));
        }
        if !self.has_row::<Spec>(id)? {
            if !self.has_row::<State>(id)? {
                return Ok(None);
            }
            self.report_missing_row::<Spec>(id);
        }
        Ok(Some(Arc::new(self.build_placeholder_spec(id)?)))
    }

    /// Returns the `DAMAGED` error for the spec of `task`, if that is a placeholder.
    pub fn check_spec(&mut self, task: &Task) -> TxResult<()> {
        if task.spec.is_placeholder {
            self.get_required::<Spec>(task.id)?;
        }
        Ok(())
    }

    /// Derives what the task's other rows determine. The owner is unknown, and so is empty.
    fn build_placeholder_spec(&mut self, id: Id) -> TxResult<Spec> {
        let state = self.find_readable::<State>(id)?.unwrap_or_default();
        let root_id = state.ancestor_ids.first().copied().unwrap_or(id);
        let (has_goal, has_run) = self.join(
            |tx| tx.has_row::<Goal>(root_id),
            |tx| tx.has_row::<SopRun>(root_id),
        )?;
        let root_kind = match (has_goal, has_run) {
            (true, _) => TaskKind::Goal,
            (_, true) => TaskKind::SopRun,
            _ => TaskKind::Unspecified,
        };
        let kind = match (root_kind, state.ancestor_ids.len()) {
            (TaskKind::Goal | TaskKind::SopRun, 0) => root_kind,
            _ if state.queue.is_empty() => TaskKind::Flow,
            (TaskKind::SopRun, 1) => TaskKind::SopStep,
            _ => TaskKind::Work,
        };
        Ok(Spec {
            id,
            kind,
            root_kind,
            requested: TaskSpec {
                label: PLACEHOLDER_LABEL.into(),
                queue: state.queue.to_string(),
                ..TaskSpec::default()
            },
            ancestor_ids: state.ancestor_ids.clone(),
            create_time: WallTime::from_id(id),
            is_placeholder: true,
            ..Spec::default()
        })
    }
}
