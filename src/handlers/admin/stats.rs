//! Stats: the task counts of each queue, and the time at which a worker last polled it.

use std::{collections::BTreeMap, time::Duration};

use prost::Message;

use crate::{
    handlers::delivery::count_open_deliveries,
    model::{
        Action, Caller, Id, Key, WallTime,
        filter::matches_any,
        limits::truncate_to_response_size,
        queue_poll,
        task::{LIVE_STATUSES, Spec, indexes},
        validate,
    },
    proto::{StatsRequest, StatsResponse, StatusCount, TaskStatus, stats_response::Queue},
    tx::{Transaction, TxResult},
};

/// Each load of [`get_max_queue_wait`] covers this many times more queues than the previous one.
const LOAD_GROWTH_FACTOR: usize = 8;
/// The owners of a queue whose next tasks [`get_queue_wait`] compares.
const MAX_SAMPLED_OWNERS: usize = 64;

/// Returns the longest time for which the next task of one of `queues` has been ready, or zero.
/// `queues` holds each queue's `oldest_queued_time` and name, sorted. That bounds a queue's wait, so
/// usually few are read.
pub fn get_max_queue_wait(
    tx: &mut Transaction,
    queues: &[(WallTime, String)],
) -> TxResult<Duration> {
    let mut max_wait = Duration::ZERO;
    let mut remaining = queues;
    let mut load_size = 1;
    while let Some(&(oldest_queued_time, _)) = remaining.first()
        && tx.now() - oldest_queued_time > max_wait
    {
        let (loaded, later) = remaining.split_at(load_size.min(remaining.len()));
        let waits = tx.try_map(loaded, |tx, (time, queue)| get_queue_wait(tx, queue, *time))?;
        max_wait = waits.into_iter().fold(max_wait, Duration::max);
        remaining = later;
        load_size *= LOAD_GROWTH_FACTOR;
    }
    Ok(max_wait)
}

fn get_queue_wait(
    tx: &mut Transaction,
    queue: &str,
    oldest_queued_time: WallTime,
) -> TxResult<Duration> {
    let next_task = tx.find_first(&indexes::BY_READY, Key::new().text(queue).prefix_range())?;
    let Some(task) = next_task else {
        return Ok(Duration::ZERO);
    };
    // No other owner's task can have waited much longer.
    if task.last_event_time - oldest_queued_time < Duration::from_secs(1) {
        return Ok(tx.now() - task.last_event_time);
    }
    let prefix = indexes::ready_prefix(queue, &task.sticky_host).priority_descending(task.priority);
    let groups = tx.scan_groups(
        &indexes::BY_READY,
        prefix.prefix_range(),
        MAX_SAMPLED_OWNERS,
    )?;
    let waits = groups
        .iter()
        .map(|group| tx.now() - group.head.last_event_time);
    Ok(waits.max().unwrap_or_default())
}

/// Every page counts all live tasks, so by default a page is as large as a response can be.
pub fn get_stats(
    tx: &mut Transaction,
    caller: &Caller,
    request: &StatsRequest,
) -> TxResult<StatsResponse> {
    caller.require(Action::Operate)?;
    validate::check_enums::<TaskStatus>("statuses", &request.statuses)?;
    validate::check_name("page_token", &request.page_token)?;
    let page_size = match request.page_size {
        0 => usize::MAX,
        page_size => validate::parse_page_size(page_size)?,
    };
    let mut stats = collect_stats(tx, &request.statuses)?;
    let queues = &mut stats.queues;
    queues.drain(..queues.partition_point(|queue| queue.name < request.page_token));
    let fitting_count =
        truncate_to_response_size(queues.iter(), |queue| queue.encoded_len()).count();
    let next_queue = queues.drain(fitting_count.min(page_size)..).next();
    stats.next_page_token = next_queue.map_or_default(|queue| queue.name);
    Ok(stats)
}

/// Returns the statistics of all queues, in order of name.
pub fn collect_stats(tx: &mut Transaction, statuses: &[i32]) -> TxResult<StatsResponse> {
    let (pending_deliveries, queues_by_name) =
        tx.join(count_open_deliveries, |tx| collect_queues(tx, statuses))?;
    let mut totals = BTreeMap::<i32, i64>::new();
    for entry in queues_by_name.values().flat_map(|queue| &queue.counts) {
        *totals.entry(entry.status).or_default() += entry.count;
    }
    let to_status_count = |(status, count)| StatusCount { status, count };
    let to_named_queue = |(name, queue)| Queue { name, ..queue };
    Ok(StatsResponse {
        version: env!("CARGO_PKG_VERSION").into(),
        generation: tx.active_policy.generation_number,
        queue_count: queues_by_name.len() as i64,
        total_counts: totals.into_iter().map(to_status_count).collect(),
        queues: queues_by_name.into_iter().map(to_named_queue).collect(),
        pending_deliveries,
        next_page_token: String::new(),
    })
}

/// Returns every queue that has tasks of `statuses`, was polled, is paused, or has settings.
fn collect_queues(tx: &mut Transaction, statuses: &[i32]) -> TxResult<BTreeMap<String, Queue>> {
    let statuses = LIVE_STATUSES
        .into_iter()
        .filter(|&status| matches_any(statuses, &status.into()));
    let count_by_queue = |tx: &mut Transaction, status| {
        let range = indexes::status_prefix(status).prefix_range();
        Ok((
            status,
            tx.count_by_suffix(&indexes::BY_STATUS, range, indexes::STATUS_KEY_QUEUE_OFFSET)?,
        ))
    };
    let (groups_by_status, polls) = tx.join(
        |tx| tx.try_map(statuses, count_by_queue),
        |tx| tx.scan(&queue_poll::BY_TIME, Key::full_range(), usize::MAX),
    )?;

    let mut queues = BTreeMap::<String, Queue>::new();
    for (status, groups) in groups_by_status {
        if status == TaskStatus::Queued {
            // Loads all the missing specs together.
            tx.try_map(groups.iter(), |tx, group| get_create_time(tx, group.id))?;
        }
        // Controllers have no queue.
        for group in groups.iter().filter(|group| !group.key.is_empty()) {
            let queue = queues
                .entry(String::from_utf8_lossy(&group.key).into())
                .or_default();
            queue.counts.push(StatusCount {
                status: status.into(),
                count: group.key_count as i64,
            });
            if status == TaskStatus::Queued {
                queue.oldest_queued_time = Some(get_create_time(tx, group.id)?.to_timestamp());
            }
        }
    }
    for poll in polls {
        queues.entry(poll.queue.clone()).or_default().last_poll_time =
            Some(poll.time.to_timestamp());
    }
    for name in &tx.metadata().paused_queues {
        queues.entry(name.clone()).or_default().paused = true;
    }
    for configured in &tx.metadata().configured_queues {
        queues.entry(configured.name.clone()).or_default().settings = Some(configured.settings);
    }
    for name in &tx.metadata().withdrawn_queues {
        if let Some(queue) = queues.get_mut(name) {
            queue.paused = true;
        }
    }
    Ok(queues)
}

/// Reads the task's spec only if its id may be ahead of the clock.
fn get_create_time(tx: &mut Transaction, task_id: Id) -> TxResult<WallTime> {
    if Some(task_id) > tx.metadata().get_max_early_id() {
        return Ok(WallTime::from_id(task_id));
    }
    Ok(tx.get_required::<Spec>(task_id)?.create_time)
}
