//! Every index on tasks, and the key prefixes with which handlers scan them.

use super::{Spec, State};
use crate::{
    kv::{GROUP_END_BYTE, Index},
    model::{Deadline, Id, Key, WallTime},
    proto::{DeliveryStatus, TaskStatus, WaitingFor},
};

/// In a key of [`BY_STATUS`], a status and an id precede the queue.
pub const STATUS_KEY_QUEUE_OFFSET: usize = 1 + size_of::<Id>();

pub const BY_RUN_ID: Index<Spec> = Index {
    column: "by_run_id",
    key: |spec| {
        let has_run_id = !spec.requested.run_id.is_empty();
        has_run_id.then(|| scoped_run_id_prefix(spec).id_descending(spec.id))
    },
};

pub const BY_OWNER: Index<Spec> = Index {
    column: "by_owner",
    key: |spec| Some(Key::new().text(spec.owner()).id_descending(spec.id)),
};

pub const BY_QUEUE: Index<Spec> = Index {
    column: "by_queue",
    key: |spec| Some(Key::new().text(spec.queue()).id_descending(spec.id)),
};

/// Contains only the tasks that Claim may dispatch. Within a priority, those of a FIFO queue are
/// one group, as all were in format 1. The others follow, in one group for each owner.
pub const BY_READY: Index<State> = Index {
    column: "by_ready",
    key: |task| {
        task.is_ready().then(|| {
            let key =
                ready_prefix(&task.queue, &task.sticky_host).priority_descending(task.priority);
            if task.is_fair {
                key.byte(GROUP_END_BYTE)
                    .text(&task.queued_owner)
                    .id(task.id)
            } else {
                key.id(task.id)
            }
        })
    },
};

/// Has one group for each count that a queue limits.
pub const BY_LIMITED_QUEUE: Index<State> = Index {
    column: "by_limited_queue",
    key: |task| match task.status {
        _ if !task.is_queue_limited => None,
        TaskStatus::Queued => Some(backlog_prefix(&task.queue, &task.queued_owner).id(task.id)),
        TaskStatus::Running => Some(running_prefix(&task.queue).id(task.id)),
        _ => None,
    },
};

/// The time at which each task next needs the sweeper.
pub const BY_DUE_TIME: Index<State> = Index {
    column: "by_due_time",
    key: |task| Some(get_timer_key(task)?.id(task.id)),
};

/// The queue is the suffix, so one pass over the index counts every queue.
pub const BY_STATUS: Index<State> = Index {
    column: "by_status",
    key: |task| {
        let key = status_prefix(task.status).id_descending(task.id);
        Some(if task.is_live() {
            key.bytes(task.queue.as_bytes())
        } else {
            key
        })
    },
};

/// The status is the prefix, so the live part of a subtree is found without reading the rest.
pub const BY_TREE: Index<State> = Index {
    column: "by_tree",
    key: |task| {
        let has_parent = !task.ancestor_ids.is_empty();
        has_parent
            .then(|| to_children_prefix(path_prefix(task.status, &task.ancestor_ids)).id(task.id))
    },
};

pub const BY_CONCURRENCY_KEY: Index<State> = Index {
    column: "by_concurrency_key",
    key: |task| {
        let slot_state = match (task.status, task.waiting_for) {
            _ if task.concurrency_digest.is_empty() => return None,
            (TaskStatus::Running, _) => SlotState::Running,
            // A goal, which has no queue, holds its slot from its start to its end.
            (TaskStatus::Paused, _) if task.queue.is_empty() && task.start_time.is_some() => {
                SlotState::Running
            }
            (TaskStatus::Queued, WaitingFor::Workspace) => SlotState::Running,
            (TaskStatus::Queued, WaitingFor::Worker) => SlotState::Admitted,
            (TaskStatus::Queued, WaitingFor::Concurrency) => SlotState::Waiting,
            _ => return None,
        };
        Some(append_dispatch_order(
            slot_prefix(&task.concurrency_digest, slot_state),
            task,
        ))
    },
};

/// The running tasks of each Claim that had a request id.
pub const BY_REQUEST_ID: Index<State> = Index {
    column: "by_request_id",
    key: |task| {
        let request_digest = &task.latest_attempt.request_digest;
        let is_indexed = task.status == TaskStatus::Running && !request_digest.is_empty();
        is_indexed.then(|| append_dispatch_order(Key::new().bytes(request_digest), task))
    },
};

/// The tasks whose result is delivered to someone.
pub const BY_DELIVERY_STATUS: Index<State> = Index {
    column: "by_delivery_status",
    key: |task| Some(delivery_status_prefix(task.delivery_status)?.id_descending(task.id)),
};

/// The discriminants are stored in [`BY_DUE_TIME`].
#[derive(Clone, Copy)]
pub enum Timer {
    /// A start time, a blocker's expiry or a controller's wake time, on the wall clock.
    WallWait = 0,
    /// A deadline of an attempt, on the service clock.
    Attempt = 1,
    /// The end of a tree's retention, on the wall clock.
    Prune = 2,
    /// A backoff or a controller's wake time, on the service clock.
    ServiceWait = 3,
}

/// The discriminants are stored in [`BY_CONCURRENCY_KEY`].
#[derive(Clone, Copy)]
pub enum SlotState {
    Running = 0,
    Admitted = 1,
    Waiting = 2,
}

pub fn run_id_prefix(run_id: &str, parent_id: Option<Id>) -> Key {
    Key::new().text(run_id).number(parent_id.map_or(0, Id::get))
}

/// A run id is unique within this prefix.
pub fn scoped_run_id_prefix(spec: &Spec) -> Key {
    run_id_prefix(&spec.requested.run_id, spec.parent_id())
        .text(spec.owner())
        .byte(spec.requested.scope as u8)
}

pub fn ready_prefix(queue: &str, host: &str) -> Key {
    Key::new().text(queue).text(host)
}

pub fn backlog_prefix(queue: &str, owner: &str) -> Key {
    status_prefix(TaskStatus::Queued).text(queue).text(owner)
}

pub fn running_prefix(queue: &str) -> Key {
    status_prefix(TaskStatus::Running).text(queue)
}

/// Returns the id and the queue in a key of [`BY_STATUS`].
pub fn parse_status_key(key: &[u8]) -> Option<(Id, &[u8])> {
    let (prefix, queue) = key.split_at_checked(STATUS_KEY_QUEUE_OFFSET)?;
    Some((Key::from(prefix).read_id_descending(1)?, queue))
}

pub fn timer_prefix(timer: Timer) -> Key {
    Key::new().byte(timer as u8)
}

pub fn status_prefix(status: TaskStatus) -> Key {
    Key::new().byte(status as u8)
}

/// Returns `None` for the status that is not indexed.
pub fn delivery_status_prefix(status: DeliveryStatus) -> Option<Key> {
    (status != DeliveryStatus::NotApplicable).then(|| Key::new().byte(status as u8))
}

pub fn descendants_prefix(task: &State, status: TaskStatus) -> Key {
    path_prefix(status, &task.ancestor_ids).id(task.id)
}

pub fn children_prefix(task: &State, status: TaskStatus) -> Key {
    to_children_prefix(descendants_prefix(task, status))
}

pub fn slot_prefix(concurrency_digest: &[u8], slot_state: SlotState) -> Key {
    Key::new().bytes(concurrency_digest).byte(slot_state as u8)
}

fn path_prefix(status: TaskStatus, ancestor_ids: &[Id]) -> Key {
    ancestor_ids
        .iter()
        .fold(status_prefix(status), |key, &id| key.id(id))
}

/// A zero, which no id equals, terminates the list of ancestors.
fn to_children_prefix(path: Key) -> Key {
    path.number(0)
}

fn append_dispatch_order(prefix: Key, task: &State) -> Key {
    prefix.priority_descending(task.priority).id(task.id)
}

fn get_timer_key(task: &State) -> Option<Key> {
    let wait_time = match task.status {
        TaskStatus::Paused if task.is_quarantined() => None,
        TaskStatus::Running if task.attempt > 0 => {
            return Some(
                timer_prefix(Timer::Attempt).time(task.latest_attempt.get_next_deadline()),
            );
        }
        TaskStatus::Queued if task.waiting_for == WaitingFor::Time => {
            task.ready_time.into_iter().chain(task.wake_time).min()
        }
        TaskStatus::Queued | TaskStatus::Running | TaskStatus::Paused => {
            let expiry_times = task.blockers.iter().filter_map(|blocker| blocker.until);
            // A blocker's expiry takes precedence over a wake time on the service clock, which a
            // paused controller does not need: it is reconciled when it resumes.
            expiry_times
                .map(|until| Deadline::Wall(WallTime::from_timestamp(until)))
                .chain(task.wake_time)
                .min()
        }
        _ if task.ancestor_ids.is_empty() => {
            return Some(timer_prefix(Timer::Prune).time(task.prune_time.unwrap_or_default()));
        }
        _ => None,
    };
    Some(match wait_time? {
        Deadline::Wall(time) => timer_prefix(Timer::WallWait).time(time),
        Deadline::Service(time) => timer_prefix(Timer::ServiceWait).time(time),
    })
}
