//! The reconcile queue, and the interface of the tasks that the server drives itself.
//!
//! After a handler, each task and concurrency key that it enqueued is reconciled: it inspects the
//! current state and makes the changes that follow from it.

use std::mem;

use super::{Transaction, TxResult};
use crate::{
    model::{ApiError, Deadline, Id, Task, access::SYSTEM_ACTOR},
    proto::{TaskKind, TaskStatus},
};

/// The bounds of one handler's cascade through dependencies. Each round may need a load, after which
/// the handler runs again, so its cost is quadratic in the number of rounds.
const MAX_CASCADE_ROUNDS: usize = 16;
const MAX_CASCADE_ROWS: usize = 2048;

#[derive(Default)]
pub(super) struct CascadeUsage {
    /// The completed rounds of the current drain of the reconcile queue.
    round_count: usize,
    row_count: usize,
}

/// The behaviour of one kind of server-driven task: a flow, a goal or an SOP run.
pub trait Controller: Sync {
    /// Sets the status of a new task. The caller saves it and enqueues its reconciliation.
    fn initialize(&self, tx: &Transaction, task: &mut Task) {
        task.status = TaskStatus::Running;
        task.start_time = Some(tx.now());
    }

    /// Makes the changes that follow from the current state of `task` and its descendants.
    fn reconcile(&self, tx: &mut Transaction, task: Task) -> TxResult<()>;

    /// Validates and applies a Resume, before its `input` is stored and the blockers are removed.
    fn prepare_resume(&self, _tx: &mut Transaction, _task: &Task, _input: &str) -> TxResult<()> {
        Ok(())
    }

    /// Sets the status of a task whose last blocker was removed. The caller saves it.
    fn activate(&self, _tx: &mut Transaction, task: &mut Task) -> TxResult<()> {
        task.status = TaskStatus::Running;
        Ok(())
    }

    /// Runs when `wake_time` is reached and has been cleared. The caller saves the task, and
    /// reconciles it unless this sets a new wake time.
    fn handle_wake_timer(
        &self,
        _tx: &mut Transaction,
        _task: &mut Task,
        _wake_time: Deadline,
    ) -> TxResult<()> {
        Ok(())
    }

    /// Runs when a reservation does not fit the limits of `task`.
    fn handle_budget_exhausted(
        &self,
        _tx: &mut Transaction,
        _task: Task,
        _reason: &str,
    ) -> TxResult<()> {
        Ok(())
    }

    /// Deletes the controller's own rows for `task`, which is being pruned. It is called on the
    /// root's controller, for every task in the tree.
    fn delete_records(&self, _tx: &mut Transaction, _task: &Task) {}
}

/// The handlers that a transaction calls back. They are injected because `handlers` depends on
/// this module.
pub struct Dispatch {
    pub get_controller: fn(TaskKind) -> Option<&'static dyn Controller>,
    pub reconcile: fn(&mut Transaction, ReconcileTarget) -> TxResult<()>,
    pub quarantine: fn(&mut Transaction, Id, &ApiError) -> TxResult<()>,
}

/// The greatest is reconciled first: children before their ancestors, and tasks before slots.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReconcileTarget {
    /// The slots of the concurrency key with this digest.
    ConcurrencySlots(Vec<u8>),
    Task(Id),
    /// The dependents of this task, which may be in a flow that would otherwise end.
    Dependents(Id),
}

impl Transaction {
    /// Returns `None` for the kinds that workers run.
    pub fn get_controller(&self, kind: TaskKind) -> Option<&'static dyn Controller> {
        (self.dispatch.get_controller)(kind)
    }

    /// Runs `operation` in a savepoint. If it fails, quarantines the task and returns `None`.
    pub fn run_or_quarantine<T>(
        &mut self,
        task_id: Id,
        operation: impl FnOnce(&mut Self) -> TxResult<T>,
    ) -> TxResult<Option<T>> {
        match self.run_isolated(operation)? {
            Ok(value) => Ok(Some(value)),
            Err(error) => (self.dispatch.quarantine)(self, task_id, &error).map(|()| None),
        }
    }

    pub fn enqueue_reconcile(&mut self, task_id: Id) {
        self.reconcile_queue.insert(ReconcileTarget::Task(task_id));
    }

    /// Propagates the status of the task `dependency_id` to its dependents.
    pub fn enqueue_propagation(&mut self, dependency_id: Id) {
        self.reconcile_queue
            .insert(ReconcileTarget::Dependents(dependency_id));
    }

    /// Returns how many of `row_count` rows this handler may still process for a cascade.
    pub fn reserve_cascade_rows(&mut self, row_count: usize) -> usize {
        if self.cascade.round_count >= MAX_CASCADE_ROUNDS {
            return 0;
        }
        let reserved_count = row_count.min(MAX_CASCADE_ROWS - self.cascade.row_count);
        self.cascade.row_count += reserved_count;
        self.plan_bulk_read(reserved_count);
        reserved_count
    }

    /// Ignores the empty digest of a task that has no concurrency key.
    pub fn enqueue_slot_reconcile(&mut self, concurrency_digest: &[u8]) {
        if !concurrency_digest.is_empty() {
            self.reconcile_queue
                .insert(ReconcileTarget::ConcurrencySlots(concurrency_digest.into()));
        }
    }

    /// Reconciles until the queue is empty. The resulting events name the system as their actor.
    pub fn reconcile_pending(&mut self) -> TxResult<()> {
        if self.reconcile_queue.is_empty() {
            return Ok(());
        }
        self.run_as_system(Self::drain_reconcile_queue)
    }

    /// The events of `operation` name the system as their actor.
    pub fn run_as_system(
        &mut self,
        operation: impl FnOnce(&mut Self) -> TxResult<()>,
    ) -> TxResult<()> {
        let handler_actor = mem::replace(&mut self.actor, SYSTEM_ACTOR.into());
        let result = self.with_savepoint(operation);
        self.actor = handler_actor;
        result
    }

    fn drain_reconcile_queue(&mut self) -> TxResult<()> {
        self.cascade.round_count = 0;
        while !self.reconcile_queue.is_empty() {
            let targets = mem::take(&mut self.reconcile_queue).into_iter().rev();
            self.try_map(targets, self.dispatch.reconcile)?;
            self.cascade.round_count += 1;
        }
        Ok(())
    }
}
