//! The only place that maps a task's kind to its controller.

use super::{
    flow::FlowController, goal::GoalController, queue, schedule, sop::SopController, task,
};
use crate::{
    model::Id,
    proto::TaskKind,
    tx::{Controller, Dispatch, ReconcileTarget, Transaction, TxResult},
};

pub static DISPATCH: Dispatch = Dispatch {
    get_controller,
    reconcile: reconcile_target,
    quarantine: task::quarantine_task,
};

fn get_controller(kind: TaskKind) -> Option<&'static dyn Controller> {
    match kind {
        TaskKind::Flow => Some(&FlowController),
        TaskKind::Goal => Some(&GoalController),
        TaskKind::SopRun => Some(&SopController),
        TaskKind::Work
        | TaskKind::GoalTurn
        | TaskKind::GoalCheck
        | TaskKind::SopStep
        | TaskKind::Unspecified => None,
    }
}

fn reconcile_target(tx: &mut Transaction, target: ReconcileTarget) -> TxResult<()> {
    match target {
        ReconcileTarget::ConcurrencySlots(digest) => queue::fill_concurrency_slots(tx, &digest),
        ReconcileTarget::Dependents(id) => task::propagate_to_dependents(tx, id),
        ReconcileTarget::Task(id) => match tx.run_isolated(|tx| reconcile_task(tx, id))? {
            Err(error) if error.is_server_fault() => task::quarantine_task(tx, id, &error),
            result => Ok(result?),
        },
    }
}

fn reconcile_task(tx: &mut Transaction, id: Id) -> TxResult<()> {
    let Some(mut task) = tx.salvage_task(id)?.filter(|task| !task.is_quarantined()) else {
        return Ok(());
    };
    // A leased task keeps its concurrency slot until its lease expires.
    if task.is_live() && !task.is_leased() {
        tx.check_spec(&task)?;
    }
    task::reconcile_limits(tx, &mut task)?;
    task::resume_if_children_ended(tx, &mut task)?;
    task::resume_if_message_arrived(tx, &mut task)?;
    schedule::record_task_outcome(tx, &task)?;
    match get_controller(task.kind()) {
        Some(controller) => controller.reconcile(tx, task),
        None => Ok(()),
    }
}
