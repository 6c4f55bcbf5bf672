//! The invariants that relate events and replies to all earlier ones.

use std::collections::{BTreeMap, BTreeSet};

use tasklease::internal::model::{
    event::TaskEvent,
    task::{LIVE_STATUSES, UNSUCCESSFUL_STATUSES},
    time::from_proto_duration,
    usage::UsageRow,
};

use crate::{
    call::{Call, ModelCallId, Reply},
    clock_model::ClockModel,
    policies::GATED_STEP_LABEL,
    prelude::*,
    snapshot::{Snapshot, decode_rows},
};

#[derive(Default)]
pub struct History {
    pub clock: ClockModel,
    pub events: Vec<TaskEvent>,
    latest_event_by_task: BTreeMap<Id, TaskEvent>,
    current_lease_by_task: BTreeMap<Id, CurrentLease>,
    /// Has every lease token that was ever issued.
    task_by_token: BTreeMap<String, Id>,
    reported_calls: BTreeSet<ModelCallId>,
    ledger_calls: BTreeSet<ModelCallId>,
    /// For the task and revision of each `ENDED` event that requires a delivery: the id of that
    /// delivery, once it is received.
    end_deliveries: BTreeMap<(Id, i64), Option<String>>,
    acknowledged_delivery_ids: BTreeSet<String>,
    approved_run_ids: BTreeSet<Id>,
}

struct CurrentLease {
    token: String,
    ttl: Duration,
    uptime_at_renewal: Duration,
}

impl History {
    /// `snapshot` includes the commit of `events`.
    pub fn record_events(&mut self, events: Vec<TaskEvent>, snapshot: &Snapshot) {
        let first_index = self.events.len();
        for event in events {
            let TaskEvent { spec, entry } = &event;
            let is_checked = !snapshot.is_damaged(spec);
            if is_checked {
                self.check_event(&event);
            }
            if is_checked && entry.event_type == EventType::Ended {
                self.record_end(&event, &snapshot.tasks[&spec.id]);
            }
            if spec.kind == TaskKind::SopRun && entry.summary.starts_with("root approved") {
                self.approved_run_ids.insert(spec.id);
            }
            self.latest_event_by_task.insert(spec.id, event.clone());
            self.events.push(event);
        }
        for task in self.events[first_index..]
            .iter()
            .filter_map(|event| snapshot.tasks.get(&event.spec.id))
        {
            let entry = &self.latest_event_by_task[&task.id].entry;
            assert_eq!(
                task.revision, entry.revision,
                "{task} changed with no event"
            );
            assert_eq!(task.status, entry.status, "{task} changed with no event");
        }
    }

    fn record_end(&mut self, TaskEvent { spec, entry }: &TaskEvent, task: &Task) {
        if entry.delivery_status == DeliveryStatus::Pending {
            self.end_deliveries.insert((spec.id, entry.revision), None);
            return;
        }
        let requires_delivery =
            spec.requested.scope() == Scope::Session && task.notify_policy != NotifyPolicy::Silent;
        // A later call in the batch may have changed `notify_policy`.
        assert!(
            !requires_delivery || task.revision > entry.revision,
            "{task} ended with no delivery"
        );
    }

    fn check_event(&self, event: &TaskEvent) {
        let TaskEvent { spec, entry } = event;
        let task_id = spec.id;
        let previous = self
            .latest_event_by_task
            .get(&task_id)
            .map_or_default(|latest| latest.entry.clone());
        assert!(
            self.events
                .last()
                .is_none_or(|last| last.entry.position < entry.position)
        );
        assert_eq!(
            entry.revision,
            previous.revision + 1,
            "{task_id} skipped an event"
        );
        assert_eq!(
            entry.previous_status, previous.status,
            "{task_id} skipped an event"
        );
        assert!(
            is_valid_transition(event),
            "{task_id}, a {:?}, made an invalid transition: {entry:?}",
            spec.kind
        );
        let starts_attempt = entry.event_type == EventType::Started && !spec.is_controller();
        assert_eq!(entry.attempt, previous.attempt + i32::from(starts_attempt));
        if starts_attempt {
            for ancestor in spec
                .ancestor_ids
                .iter()
                .map(|id| &self.latest_event_by_task[id])
            {
                let status = ancestor.entry.status;
                let prevents_start =
                    status == Cancelled || (status == Paused && ancestor.spec.is_controller());
                assert!(
                    !prevents_start,
                    "{task_id} started with an ancestor that is {status:?}"
                );
            }
        }
        if entry.event_type == EventType::Created && spec.requested.label == GATED_STEP_LABEL {
            assert!(
                self.approved_run_ids.contains(&spec.root_id()),
                "step {task_id} was created before its gate was approved"
            );
        }
        if entry.event_type == EventType::LeaseLapsed {
            let lease = &self.current_lease_by_task[&task_id];
            assert!(
                self.clock.to_uptime(entry.time) >= lease.uptime_at_renewal + lease.ttl,
                "the lease of {task_id} expired early"
            );
        }
    }

    /// `has_events` is `true` if the call recorded any event.
    pub fn record_reply(&mut self, call: &Call, reply: &Reply, time: WallTime, has_events: bool) {
        let uptime = self.clock.to_uptime(time);
        if let Some(token) = &call.lease_token {
            let lease = self
                .current_lease_by_task
                .get_mut(&self.task_by_token[token])
                .unwrap();
            let has_effect = has_events
                || matches!(reply, Reply::Output(sent) if !sent.is_final)
                || matches!(
                    reply,
                    Reply::LeaseRenewed | Reply::LeaseUsed | Reply::Reservation(_)
                );
            assert!(
                lease.token == *token || !has_effect,
                "a fenced lease token had an effect: {:?}",
                call.request
            );
            if matches!(reply, Reply::LeaseRenewed) {
                lease.uptime_at_renewal = uptime;
            }
        }
        match reply {
            Reply::Leases(leases) => {
                for lease in leases {
                    self.record_lease(lease, uptime);
                }
            }
            Reply::Reservation(Some(budget))
                if !self
                    .reported_calls
                    .contains(call.model_call.as_ref().unwrap()) =>
            {
                let committed_tokens =
                    budget.used.unwrap().tokens + budget.reserved.unwrap().tokens;
                let limit = budget.limits.unwrap().tokens.unwrap_or(i64::MAX);
                assert!(
                    committed_tokens <= limit,
                    "a reservation exceeds the budget: {budget:?}"
                );
            }
            Reply::Other => self.reported_calls.extend(call.model_call.clone()),
            Reply::Acknowledged(id) => {
                self.acknowledged_delivery_ids.insert(id.clone());
            }
            Reply::Deliveries(deliveries) => {
                for Delivery { id, .. } in deliveries {
                    assert!(
                        !self.acknowledged_delivery_ids.contains(id),
                        "delivery {id} was resent after its acknowledgement"
                    );
                }
            }
            Reply::LeaseRenewed
            | Reply::LeaseUsed
            | Reply::Reservation(_)
            | Reply::Output(_)
            | Reply::Maintenance { .. } => {}
        }
    }

    fn record_lease(&mut self, lease: &Lease, uptime: Duration) {
        let task_id = lease.id().parse().unwrap();
        let token = lease.token.clone();
        if self.task_by_token.insert(token.clone(), task_id).is_some() {
            assert_eq!(
                self.current_lease_by_task[&task_id].token, token,
                "a fenced lease token was issued again"
            );
        } else {
            let ttl = from_proto_duration(lease.ttl.unwrap());
            self.current_lease_by_task.insert(
                task_id,
                CurrentLease {
                    token,
                    ttl,
                    uptime_at_renewal: uptime,
                },
            );
        }
    }

    /// Call it after [`Self::record_events`] for the same batch.
    pub fn record_delivery(&mut self, delivery: &Delivery) {
        let event = delivery.event.as_ref().unwrap();
        assert_eq!(
            delivery.task.as_ref().unwrap().status,
            event.status,
            "a delivery must show the task as of its event"
        );
        if event.r#type() == EventType::Ended {
            let key = (event.task_id.parse().unwrap(), event.revision);
            let delivery_id = self
                .end_deliveries
                .get_mut(&key)
                .expect("a delivery has no matching ENDED event");
            let first_id = delivery_id.get_or_insert(delivery.id.clone());
            assert_eq!(*first_id, delivery.id, "one ENDED event has two deliveries");
        }
    }

    /// Call it after [`Self::record_reply`] for all calls of the same batch.
    pub fn record_usage(&mut self, write_set: &WriteSet) {
        for row in decode_rows::<UsageRow>(write_set).filter(|row| !row.usage.call_id.is_empty()) {
            let model_call = ModelCallId {
                task_id: row.task_id.to_string(),
                attempt: row.attempt,
                call_id: row.usage.call_id,
            };
            let is_new = self.ledger_calls.insert(model_call);
            assert!(is_new, "a model call was counted twice");
        }
        assert_eq!(
            self.ledger_calls.len(),
            self.reported_calls.len(),
            "the ledger must have every reported call"
        );
    }

    pub fn get_leased_task_id(&self, lease_token: &str) -> Id {
        self.task_by_token[lease_token]
    }

    pub fn list_undelivered_task_ids(&self, snapshot: &Snapshot) -> Vec<Id> {
        let undelivered = self
            .end_deliveries
            .iter()
            .filter(|((task_id, _), delivery_id)| {
                delivery_id.is_none() && !snapshot.is_damaged_id(*task_id)
            });
        undelivered.map(|((task_id, _), _)| *task_id).collect()
    }
}

/// The table of transitions in docs/concepts.md.
fn is_valid_transition(TaskEvent { spec, entry }: &TaskEvent) -> bool {
    use EventType::{Created, Ended, Requeued, Resumed, Started};
    let from = entry.previous_status;
    let to = entry.status;
    let initial_status = if spec.is_controller() {
        Running
    } else {
        Queued
    };
    match entry.event_type {
        // A run or a goal waits for a concurrency slot.
        Created | Resumed
            if matches!(spec.kind, TaskKind::SopRun | TaskKind::Goal) && to == Queued =>
        {
            [TaskStatus::Unspecified, Paused].contains(&from)
        }
        Created => from == TaskStatus::Unspecified && to == initial_status,
        Started => from == Queued && to == Running,
        Resumed => from == Paused && to == initial_status,
        // A late report from a lost worker can find its task queued, paused or lost.
        EventType::Paused => {
            to == Paused
                && (LIVE_STATUSES.contains(&from) || (from == Lost && spec.kind == TaskKind::Work))
        }
        Requeued if UNSUCCESSFUL_STATUSES.contains(&from) => {
            to == initial_status && matches!(spec.kind, TaskKind::Work | TaskKind::Flow)
        }
        // A goal waits for its workspace.
        Requeued if spec.kind == TaskKind::Goal => from == Running && to == Queued,
        Requeued => {
            !spec.is_controller()
                && matches!((from, to), (Running | Queued, Queued) | (Paused, Paused))
        }
        Ended if to == Lost => from == Running && !spec.is_controller(),
        Ended => !LIVE_STATUSES.contains(&to) && (LIVE_STATUSES.contains(&from) || from == Lost),
        _ => from == to,
    }
}
