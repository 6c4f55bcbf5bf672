//! Stores a new task of any kind, and enforces the limits of its tree.

use std::sync::Arc;

use super::dependencies::{cancel_if_dependency_unmet, insert_edges};
use crate::{
    handlers::{
        auth::find_run_id_holder, delivery::get_initial_delivery_status, queue::enqueue_task,
    },
    kv::compute_digest,
    model::{
        ApiError, Deadline, ErrorReason, Task,
        budget::is_metered,
        limits::{MAX_TREE_DEPTH, MAX_TREE_LIVE_TASKS, MAX_TREE_MODEL_TASKS},
        task::{
            LIVE_STATUSES, Spec, State, format_status, indexes,
            tags::{Tag, compute_tag_hashes},
        },
        validate,
    },
    proto::{DeliveryStatus, EventType, Runtime, TaskKind},
    tx::{Transaction, TxResult, payload, tree},
};

pub struct CreatedTask {
    pub task: Task,
    /// Set if an identical earlier request with the same run id created the task.
    pub existed: bool,
}

/// A controller sets its own initial status. Every other task is queued.
pub fn insert_task(tx: &mut Transaction, mut spec: Spec, input: &str) -> TxResult<CreatedTask> {
    if let Some(task) = find_run_id_holder(tx, &spec)? {
        if task.spec.kind == spec.kind && task.spec.input.has_text(input) {
            return Ok(CreatedTask {
                task,
                existed: true,
            });
        }
        return ErrorReason::RunIdConflict.reject(format!(
            "the run id {:?} belongs to {task}, which has a different kind or input; use a new one",
            spec.requested.run_id
        ));
    }
    let concurrency_digest = compute_concurrency_digest(&spec);
    if let Some(parent_id) = spec.parent_id() {
        let parent = tx.get_task(parent_id)?;
        add_to_tree(tx, &spec, &concurrency_digest, parent)?;
    }

    spec.id = tx.allocate_id();
    let notify_policy = spec.requested.notify_policy();
    let mut state = State {
        id: spec.id,
        priority: spec.requested.priority,
        ancestor_ids: spec.ancestor_ids.clone(),
        concurrency_digest,
        ready_time: validate::parse_timestamp("not_before", spec.requested.not_before)?
            .map(Deadline::Wall),
        limits: spec.requested.limits.filter(is_metered).map(Box::new),
        notify_policy,
        delivery_status: get_initial_delivery_status(&spec, notify_policy),
        ..State::default()
    };
    // A top-level agent run whose result is delivered is listed as a flow of its own.
    let is_agent_run = spec.kind == TaskKind::Work
        && matches!(spec.requested.runtime(), Runtime::Subagent | Runtime::Acp);
    if is_agent_run
        && spec.parent_id().is_none()
        && state.delivery_status == DeliveryStatus::Pending
    {
        spec.flow_id = Some(spec.id);
    }
    insert_tags(tx, &mut spec);
    insert_edges(tx, &spec, &mut state)?;
    spec.input = payload::store_payload(tx, &mut state, input);
    let spec = Arc::new(spec);
    tx.insert::<Spec>(spec.clone());

    let mut task = Task::new(spec, state);
    if let Some(controller) = tx.get_controller(task.kind()) {
        controller.initialize(tx, &mut task);
        tx.enqueue_reconcile(task.id);
    } else {
        task.queue = task.spec.queue().into();
        enqueue_task(tx, &mut task)?;
        if task.limits.is_some() {
            tx.enqueue_reconcile(task.id);
        }
    }
    tx.record_event(&mut task, EventType::Created, "");
    Ok(CreatedTask {
        task: cancel_if_dependency_unmet(tx, task)?,
        existed: false,
    })
}

/// `spec.id` must be the last allocated id, so that the ids of the tags directly follow it.
fn insert_tags(tx: &mut Transaction, spec: &mut Spec) {
    let hashes = compute_tag_hashes(spec);
    spec.tag_count = hashes.len() as u64;
    for hash in hashes {
        let id = tx.allocate_id();
        tx.insert(Tag {
            id,
            hash,
            task_id: spec.id,
        });
    }
}

pub fn compute_concurrency_digest(spec: &Spec) -> Vec<u8> {
    let Some(concurrency) = &spec.requested.concurrency else {
        return Vec::new();
    };
    compute_digest(&[spec.owner().as_bytes(), concurrency.key.as_bytes()])
}

fn add_to_tree(
    tx: &mut Transaction,
    spec: &Spec,
    concurrency_digest: &[u8],
    mut parent: Task,
) -> TxResult<()> {
    if !parent.is_live() || parent.is_cancelled() || parent.is_closed {
        let condition = match (parent.is_live(), parent.is_closed) {
            (false, _) => format_status(parent.status),
            (true, true) => "closed".into(),
            (true, false) => "being cancelled".into(),
        };
        return ErrorReason::ParentClosed.reject(format!(
            "{parent} is {condition}, so it accepts no more children"
        ));
    }
    if spec.ancestor_ids.len() >= MAX_TREE_DEPTH {
        return ErrorReason::TreeTooLarge.reject(format!(
            "{parent} is at the maximum tree depth of {MAX_TREE_DEPTH}; \
                 use one of its ancestors as the parent"
        ));
    }
    let has_same_key = |ancestor: &Task| ancestor.concurrency_digest == concurrency_digest;
    if !concurrency_digest.is_empty() && tree::list_ancestors(tx, spec)?.iter().any(has_same_key) {
        let problem = "equals an ancestor's key, which could deadlock; choose another";
        return ApiError::invalid_field("concurrency.key", problem).into_result();
    }
    if !parent.has_children {
        parent.has_children = true;
        tx.save_task(&mut parent);
    }

    let mut root = tx.get_task(spec.root_id())?;
    if spec.requester.by_model && spec.kind == TaskKind::Work {
        if root.model_created_count >= MAX_TREE_MODEL_TASKS {
            return ErrorReason::TreeTooLarge.reject(format!(
                "models have created the {MAX_TREE_MODEL_TASKS} tasks that one tree allows; \
                 do the rest yourself"
            ));
        }
        root.model_created_count += 1;
    }
    reserve_descendant_capacity(tx, root, spec.kind)
}

/// Counts one more live descendant of `root`. Turns, checks and steps are exempt from the limit.
pub fn reserve_descendant_capacity(
    tx: &mut Transaction,
    mut root: Task,
    kind: TaskKind,
) -> TxResult<()> {
    if root.live_descendant_bound as usize >= MAX_TREE_LIVE_TASKS
        && matches!(kind, TaskKind::Work | TaskKind::Flow)
    {
        let counts = tx.try_map(LIVE_STATUSES, |tx, status| {
            let range = indexes::descendants_prefix(&root, status).prefix_range();
            Ok(tx
                .scan(&indexes::BY_TREE, range, MAX_TREE_LIVE_TASKS)?
                .len())
        })?;
        let live_count: usize = counts.into_iter().sum();
        if live_count >= MAX_TREE_LIVE_TASKS {
            return ErrorReason::TreeTooLarge.reject(format!(
                "{root} has {MAX_TREE_LIVE_TASKS} live descendants, which is the limit; \
                 wait for some to end"
            ));
        }
        root.live_descendant_bound = live_count as u32;
    }
    root.live_descendant_bound += 1;
    tx.save_task(&mut root);
    Ok(())
}
