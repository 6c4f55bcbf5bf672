//! Claim: leases the next ready tasks of a worker's queues.

use super::{
    lease::{LeaseRequest, build_lease, start_attempt},
    ready::{QueueCapacity, ReadyTask, get_matching_hosts, select_ready_tasks},
};
use crate::{
    handlers::queue::{
        await_queue_capacity, build_task_ready_topic, record_poll, record_start, save_cursor,
    },
    model::{
        Action, ApiResult, Caller, ErrorReason, Key, Task,
        limits::{MAX_BATCH_ITEMS, truncate_to_response_size},
        policy::DEFAULT_NAME,
        task::indexes,
        validate,
    },
    proto::{ClaimRequest, ClaimResponse},
    tx::{Transaction, TxResult, view},
};

/// A retry with the same `request_id` returns the leases of the original request.
pub fn claim_tasks(
    tx: &mut Transaction,
    caller: &Caller,
    request: &ClaimRequest,
) -> TxResult<ClaimResponse> {
    caller.require(Action::Claim)?;
    let host = request.host.as_str();
    validate::check_name("host", host)?;
    let max_tasks = validate::parse_count("max_tasks", request.max_tasks, 1)?;
    let queues = resolve_queues(caller, &request.queues)?;
    let mut lease_request = LeaseRequest::new(
        tx,
        caller,
        &request.worker_id,
        &request.request_id,
        request.lease_ttl,
    )?;
    lease_request.host = host;

    let (claimed_tasks, (mut ready_tasks, capacities)) = tx.join(
        |tx| find_claimed_tasks(tx, &lease_request.request_digest),
        |tx| poll_queues(tx, caller, &queues, host, max_tasks),
    )?;
    let leases: Vec<_> = if claimed_tasks.is_empty() {
        let get_size_bytes = |ready: &&ReadyTask| view::estimate_full_view_bytes(&ready.task);
        let fitting_count = truncate_to_response_size(&ready_tasks, get_size_bytes).count();
        ready_tasks.truncate(fitting_count);
        record_dispatch(tx, &ready_tasks)?;
        let results = tx.try_map(ready_tasks, |tx, ReadyTask { task, .. }| {
            tx.run_or_quarantine(task.id, |tx| start_attempt(tx, &lease_request, task))
        })?;
        if !results.is_empty() && results.iter().all(Option::is_none) {
            tx.request_rerun();
        }
        results.into_iter().flatten().collect()
    } else {
        let tasks = truncate_to_response_size(claimed_tasks, view::estimate_full_view_bytes);
        let results = tx.map_isolated(tasks, |tx, task| build_lease(tx, &task))?;
        results.into_iter().flatten().collect()
    };
    if leases.is_empty() {
        subscribe_to_ready_topics(tx, caller, &capacities, host);
    }
    Ok(ClaimResponse { leases })
}

/// Returns the distinct queue names, with the default applied.
fn resolve_queues<'a>(caller: &Caller, requested: &'a [String]) -> ApiResult<Vec<&'a str>> {
    validate::check_names("queues", requested)?;
    let mut queues: Vec<_> = requested
        .iter()
        .map(|queue| {
            if queue.is_empty() {
                DEFAULT_NAME
            } else {
                queue
            }
        })
        .collect();
    if queues.is_empty() {
        queues.push(DEFAULT_NAME);
    }
    queues.sort_unstable();
    queues.dedup();
    if let Some(queue) = queues.iter().find(|queue| !caller.has_queue(queue)) {
        let patterns = caller.queue_patterns();
        return ErrorReason::NotAllowed.reject(format!(
            "{queue:?} is not a queue of this token; claim within {patterns:?}"
        ));
    }
    Ok(queues)
}

/// Returns the running tasks that an earlier request with `request_digest` claimed.
fn find_claimed_tasks(tx: &mut Transaction, request_digest: &[u8]) -> TxResult<Vec<Task>> {
    if request_digest.is_empty() {
        return Ok(Vec::new());
    }
    if tx.is_cache_warm() {
        // The index is usually small enough to load completely, so later claims have no cache miss.
        tx.prefetch_scan(&indexes::BY_REQUEST_ID, Key::full_range(), 1);
    }
    tx.scan_tasks(
        &indexes::BY_REQUEST_ID,
        Key::new().bytes(request_digest).prefix_range(),
        MAX_BATCH_ITEMS,
    )
}

/// Records a poll of each queue. Returns the ready tasks to lease, and the capacities that would
/// then remain.
fn poll_queues<'a>(
    tx: &mut Transaction,
    caller: &Caller,
    names: &[&'a str],
    host: &str,
    max_tasks: usize,
) -> TxResult<(Vec<ReadyTask>, Vec<QueueCapacity<'a>>)> {
    let select_tasks = |tx: &mut Transaction| {
        let mut queues = tx.try_map(names, |tx, &name| {
            let capacity = tx.get_queue_capacity(name)?;
            Ok(QueueCapacity { name, capacity })
        })?;
        let tasks = select_ready_tasks(tx, caller, &mut queues, host, max_tasks)?;
        Ok((tasks, queues))
    };
    let record_polls = |tx: &mut Transaction| tx.try_map(names, |tx, name| record_poll(tx, name));
    Ok(tx.join(record_polls, select_tasks)?.1)
}

/// Counts `ready_tasks` against their queues' rates, and ends their owners' turns.
fn record_dispatch(tx: &mut Transaction, ready_tasks: &[ReadyTask]) -> TxResult<()> {
    for ReadyTask { task, .. } in ready_tasks {
        record_start(tx, &task.queue);
    }
    for rotation in ready_tasks.chunk_by(|left, right| left.cursor_id == right.cursor_id) {
        if let Some(last) = rotation.last()
            && let Some(cursor_id) = last.cursor_id
        {
            save_cursor(tx, cursor_id, last.task.get_dispatch_owner())?;
        }
    }
    Ok(())
}

fn subscribe_to_ready_topics(
    tx: &mut Transaction,
    caller: &Caller,
    queues: &[QueueCapacity],
    host: &str,
) {
    for queue in queues {
        if queue.capacity == 0 {
            await_queue_capacity(tx, queue.name);
            continue;
        }
        for host in get_matching_hosts(host) {
            let topic = build_task_ready_topic(queue.name, host);
            for pattern in caller.owner_patterns() {
                tx.await_topic(topic.clone().pattern(pattern));
            }
            if caller.owner_patterns().is_empty() {
                tx.await_topic(topic);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolve_queues_applies_default_and_removes_duplicates() {
        let caller = Caller::operator("root");
        assert_eq!(resolve_queues(&caller, &[]).unwrap(), [DEFAULT_NAME]);
        let requested = ["", "build", DEFAULT_NAME].map(String::from);
        assert_eq!(
            resolve_queues(&caller, &requested).unwrap(),
            ["build", DEFAULT_NAME]
        );
    }
}
