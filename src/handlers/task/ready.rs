//! Selects the tasks that a Claim leases: by priority, and then round-robin across owners.

use std::sync::Arc;

use crate::{
    handlers::{
        auth::scan_accessible,
        queue::{OwnerRange, RoundRobin},
    },
    kv::Group,
    model::{
        Caller, Id, Key, Task,
        queue::OwnerCursor,
        task::{
            State,
            indexes::{self, BY_READY},
        },
    },
    tx::{Transaction, TxResult},
};

/// The rows to read ahead for each priority that a Claim has passed.
const READ_AHEAD_FACTOR: usize = 4;

pub struct QueueCapacity<'a> {
    pub name: &'a str,
    /// The number of attempts that may start.
    pub capacity: usize,
}

pub struct ReadyTask {
    pub task: Task,
    /// The cursor to advance if the task is leased.
    pub cursor_id: Option<Id>,
}

/// The ready tasks of one queue and sticky host.
struct HostRange {
    queue_index: usize,
    prefix: Key,
    /// The first task of the highest priority that has not been examined.
    head: Arc<State>,
}

/// Returns the values of `sticky_host` that `host` may claim: the empty one, and its own name.
pub fn get_matching_hosts(host: &str) -> impl Iterator<Item = &str> {
    std::iter::once("").chain((!host.is_empty()).then_some(host))
}

/// Returns up to `max_tasks` tasks in dispatch order, and subtracts them from the capacities of
/// `queues`, which must be sorted by name.
pub fn select_ready_tasks(
    tx: &mut Transaction,
    caller: &Caller,
    queues: &mut [QueueCapacity],
    host: &str,
    max_tasks: usize,
) -> TxResult<Vec<ReadyTask>> {
    let open_queues = queues.iter().enumerate();
    let prefixes = open_queues
        .filter(|(_, queue)| queue.capacity > 0)
        .flat_map(|(index, queue)| {
            get_matching_hosts(host)
                .map(move |host| (index, indexes::ready_prefix(queue.name, host)))
        });
    let mut ranges = tx.try_map(prefixes, |tx, (queue_index, prefix)| {
        let head = tx.find_first(&BY_READY, prefix.clone().prefix_range())?;
        Ok(head.map(|head| HostRange {
            queue_index,
            prefix,
            head,
        }))
    })?;
    let round_robin = RoundRobin {
        index: &BY_READY,
        get_owner: State::get_dispatch_owner,
        scan_group: &|tx, group, limit| scan_group(tx, caller, group, limit),
    };

    let mut selected = Vec::new();
    'priorities: for passed_count in 1.. {
        let priorities = ranges.iter().flatten().map(|range| range.head.priority);
        let Some(priority) = priorities.max() else {
            break;
        };
        let competing = ranges.iter().flatten();
        let competing = competing.filter(|range| range.head.priority == priority);
        let owner_ranges: Vec<_> = competing
            .clone()
            .flat_map(|range| range.split_by_owner(caller, queues[range.queue_index].capacity))
            .collect();
        let selection =
            round_robin.select_rows(tx, &owner_ranges, max_tasks - selected.len(), || {
                compute_cursor_id(caller, queues, priority, competing)
            })?;
        for state in selection.rows {
            // The ranges of one queue share its capacity.
            match queues.binary_search_by_key(&&*state.queue, |queue| queue.name) {
                Ok(index) if queues[index].capacity > 0 => queues[index].capacity -= 1,
                _ => break 'priorities,
            }
            selected.push((state, selection.cursor_id));
        }
        if selected.len() == max_tasks {
            break;
        }
        let open_ranges = ranges.into_iter().flatten();
        let open_ranges = open_ranges.filter(|range| queues[range.queue_index].capacity > 0);
        ranges = tx.try_map(open_ranges, |tx, range| {
            range.skip_priority(tx, priority, passed_count)
        })?;
    }
    let tasks = tx.try_map(selected, |tx, (state, cursor_id)| {
        let task = tx.salvage_spec(state.id)?.map(|spec| Task { spec, state });
        Ok(task.map(|task| ReadyTask { task, cursor_id }))
    })?;
    Ok(tasks.into_iter().flatten().collect())
}

/// The keys of a FIFO queue have no owner, so an owner limit has to filter its tasks.
fn scan_group(
    tx: &mut Transaction,
    caller: &Caller,
    group: &Group<State>,
    limit: usize,
) -> TxResult<Vec<Arc<State>>> {
    if group.head.is_fair || caller.owner_patterns().is_empty() {
        return tx.scan(&BY_READY, group.range.clone(), limit);
    }
    scan_accessible(tx, &BY_READY, group.range.clone(), limit, |tx, state| {
        Ok(caller.has_owner(tx.get_task(state.id)?.spec.owner()))
    })
}

/// Workers on different hosts share a cursor, unless sticky tasks compete.
fn compute_cursor_id<'a>(
    caller: &Caller,
    queues: &[QueueCapacity],
    priority: i32,
    competing: impl Iterator<Item = &'a HostRange>,
) -> Id {
    let hosts = competing.map(|range| range.head.sticky_host.as_str());
    let sticky_host = hosts.max().unwrap_or_default();
    let scope = Key::new().priority_descending(priority).text(sticky_host);
    let open_queues = queues.iter().filter(|queue| queue.capacity > 0);
    let scope = open_queues.fold(scope, |scope, queue| scope.text(queue.name));
    OwnerCursor::compute_id(scope, &[caller.owner_patterns()])
}

impl HostRange {
    /// Returns the ranges that `caller` may claim from, at the priority of `head`.
    fn split_by_owner(&self, caller: &Caller, max_count: usize) -> Vec<OwnerRange> {
        let fifo_range = self.get_priority_prefix().group_range();
        let prefix = fifo_range.end.clone();
        let mut ranges = OwnerRange::from_patterns(&prefix, caller.owner_patterns(), max_count);
        if !self.head.is_fair {
            ranges.push(OwnerRange {
                prefix,
                range: fifo_range,
                max_count,
            });
        }
        ranges
    }

    /// Advances `head` below `priority`. Returns `None` if there is no such task.
    fn skip_priority(
        self,
        tx: &mut Transaction,
        priority: i32,
        passed_count: usize,
    ) -> TxResult<Option<Self>> {
        if self.head.priority < priority {
            return Ok(Some(self));
        }
        let start = self.get_priority_prefix().prefix_range().end;
        let range = start..self.prefix.clone().prefix_range().end;
        let head = tx.find_first(&BY_READY, range.clone()).inspect_err(|_| {
            tx.prefetch_scan(&BY_READY, range, READ_AHEAD_FACTOR * passed_count);
        })?;
        Ok(head.map(|head| Self { head, ..self }))
    }

    fn get_priority_prefix(&self) -> Key {
        self.prefix.clone().priority_descending(self.head.priority)
    }
}
