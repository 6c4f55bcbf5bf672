//! Deletes a tree, in bounded batches, once all of its tasks are past retention.

use std::time::Duration;

use super::{damage::prune_damage_records, run_jobs};
use crate::{
    handlers::{
        delivery::{delete_tree_deliveries, has_open_deliveries_in_tree},
        output::{prune_orphan_output, release_output},
        queue::prune_polls,
        task::{EdgePruning, delete_journal_rows, prune_edges, rebuild_task},
        usage::delete_tree_usage,
    },
    model::{
        Key, Task, WallTime,
        event::{self, HistoryChunk},
        payload::LargePayload,
        task::{
            ALL_STATUSES, Spec, State,
            indexes::{self, Timer},
            tags::Tag,
        },
        usage::{self, UsageExpiration},
    },
    tx::{Transaction, TxResult, event_log, tree},
};

const ROOT_BATCH_SIZE: usize = 512;
/// A root with children or dependents may have many rows, so a batch includes few of them.
const MAX_PARENTS_PER_BATCH: usize = 16;
/// Applies to each status.
const DESCENDANT_BATCH_SIZE: usize = 64;
const DELIVERY_BATCH_SIZE: usize = 512;
const HISTORY_BATCH_SIZE: usize = 64;
/// Applies both to the trees and to the rows of each tree.
const USAGE_BATCH_SIZE: usize = 64;
const USAGE_RETENTION: Duration = Duration::from_hours(90 * 24);

#[derive(PartialEq)]
enum TreeProgress {
    Deleted,
    PartlyDeleted,
    Postponed,
}

/// Deletes one batch of the rows that are past retention. Returns `true` if more remain.
pub fn prune_expired(tx: &mut Transaction) -> TxResult<bool> {
    if !tx.get_cleanup_delay().is_zero() {
        return Ok(false);
    }
    run_jobs(
        tx,
        &[
            prune_trees,
            event_log::prune_pages,
            event_log::prune_retained_specs,
            prune_usage,
            prune_orphan_output,
            prune_polls,
            prune_damage_records,
        ],
    )
}

fn prune_trees(tx: &mut Transaction) -> TxResult<bool> {
    let due_range = indexes::timer_prefix(Timer::Prune).range_until(tx.now());
    let mut roots = tx.scan_tasks(&indexes::BY_DUE_TIME, due_range, ROOT_BATCH_SIZE)?;
    let first_excess_parent = (0..roots.len())
        .filter(|&index| {
            roots[index].has_children || roots[index].dependencies().has_tree_dependents
        })
        .nth(MAX_PARENTS_PER_BATCH);
    let has_more_roots = roots.len() == ROOT_BATCH_SIZE || first_excess_parent.is_some();
    if let Some(index) = first_excess_parent {
        roots.truncate(index);
    }
    let results = tx.try_map(roots, |tx, root| {
        let progress = tx.run_or_quarantine(root.id, |tx| prune_tree(tx, root.clone()))?;
        let retry_time = tx.now() + tx.policy().tasks.retention.as_duration();
        Ok(progress.unwrap_or_else(|| postpone_pruning(tx, root, retry_time)))
    })?;
    Ok(has_more_roots || results.contains(&TreeProgress::PartlyDeleted))
}

fn prune_tree(tx: &mut Transaction, mut root: Task) -> TxResult<TreeProgress> {
    let settings = &tx.policy().tasks;
    let min_retention = settings
        .retention
        .as_duration()
        .min(settings.lost_retention.as_duration());
    if tree::has_live_descendant(tx, &root)? || has_open_deliveries_in_tree(tx, &root)? {
        // The end of that task or delivery extends the retention again.
        return Ok(postpone_pruning(tx, root, tx.now() + min_retention));
    }
    match prune_edges(tx, &root, tx.now() + min_retention)? {
        EdgePruning::Complete => {}
        EdgePruning::Partial => return Ok(TreeProgress::PartlyDeleted),
        EdgePruning::PostponedUntil(time) => return Ok(postpone_pruning(tx, root, time)),
    }
    let mut descendants = tree::scan_descendants(tx, &root, &ALL_STATUSES, DESCENDANT_BATCH_SIZE)?;
    if descendants.is_empty() {
        let corrupt_ids = tree::list_corrupt_descendants(tx, &root, &ALL_STATUSES)?;
        descendants.extend(tx.try_map(corrupt_ids, rebuild_task)?.into_iter().flatten());
    }
    // A late report from a worker is also an event, and its watchers may want to read the task.
    let last_event_time = descendants
        .iter()
        .map(|task| task.last_event_time)
        .fold(root.last_event_time, WallTime::max);
    if last_event_time + min_retention > tx.now() {
        return Ok(postpone_pruning(tx, root, last_event_time + min_retention));
    }
    tx.try_map(&descendants, delete_task)?;
    root.tree_end_time = descendants
        .iter()
        .map(|task| task.end_time)
        .fold(root.tree_end_time, Option::max);
    if descendants.is_empty()
        && delete_tree_deliveries(tx, &root, DELIVERY_BATCH_SIZE)?
        && delete_task(tx, &root)?
    {
        if root.has_usage {
            let end_time = root.end_time.max(root.tree_end_time).unwrap_or_default();
            tx.insert(UsageExpiration {
                root_id: root.id,
                prune_time: end_time + USAGE_RETENTION,
            });
        }
        return Ok(TreeProgress::Deleted);
    }
    root.is_pruning = true;
    tx.save_task(&mut root);
    Ok(TreeProgress::PartlyDeleted)
}

fn postpone_pruning(tx: &mut Transaction, mut root: Task, prune_time: WallTime) -> TreeProgress {
    root.prune_time = Some(prune_time);
    tx.save_task(&mut root);
    TreeProgress::Postponed
}

/// Returns `true` if the task was deleted. A task with a long history takes several calls.
fn delete_task(tx: &mut Transaction, task: &Task) -> TxResult<bool> {
    if task.has_history_chunks {
        let chunks = tx.scan_deleting_corrupt(
            &event::BY_TASK,
            Key::new().id(task.id).prefix_range(),
            HISTORY_BATCH_SIZE,
        )?;
        for chunk in &chunks {
            tx.delete::<HistoryChunk>(chunk.id);
        }
        if chunks.len() == HISTORY_BATCH_SIZE {
            return Ok(false);
        }
    }
    if !delete_journal_rows(tx, task)? {
        return Ok(false);
    }
    release_output(tx, task)?;
    for &payload_id in &task.large_payload_ids {
        tx.delete::<LargePayload>(payload_id);
    }
    for offset in 1..=count_tags(tx, task)? {
        tx.delete::<Tag>(task.id.offset(offset));
    }
    if let Some(controller) = tx.get_controller(task.spec.root_kind) {
        controller.delete_records(tx, task);
    }
    event_log::retain_spec(tx, task);
    tx.delete::<Spec>(task.id);
    tx.delete::<State>(task.id);
    Ok(true)
}

fn count_tags(tx: &mut Transaction, task: &Task) -> TxResult<u64> {
    let mut tag_count = task.spec.tag_count;
    while task.spec.is_placeholder
        && let Some(tag) = tx.find_readable::<Tag>(task.id.offset(tag_count + 1))?
        && tag.task_id == task.id
    {
        tag_count += 1;
    }
    Ok(tag_count)
}

fn prune_usage(tx: &mut Transaction) -> TxResult<bool> {
    let due_range = Key::new().range_until(tx.now());
    let (expirations, mut root_ids) =
        tx.scan_with_corrupt_ids(&usage::BY_DUE_TIME, due_range, USAGE_BATCH_SIZE)?;
    root_ids.extend(expirations.iter().map(|expiration| expiration.root_id));
    tx.try_map(&root_ids, |tx, &root_id| {
        if delete_tree_usage(tx, root_id, USAGE_BATCH_SIZE)? {
            tx.delete::<UsageExpiration>(root_id);
        }
        Ok(())
    })?;
    Ok(!root_ids.is_empty())
}
