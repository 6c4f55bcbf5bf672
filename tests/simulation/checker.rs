//! Applies each batch to the test's model of the store, and checks every invariant.

use tasklease::internal::model::{ApiError, damage::DamageRecord, event::TaskEvent};

use crate::{
    call::{Call, PANICKING_CALL, Reply},
    dependency_checker::{DependencyChecker, check_lease_results},
    driver::Batch,
    history::History,
    journal_checker::JournalChecker,
    output::OutputModel,
    prelude::*,
    queue_model::QueueModel,
    quota_model::QuotaModel,
    service::START_TIME,
    snapshot::{Snapshot, decode_rows},
};

#[derive(Default)]
pub struct Checker {
    pub snapshot: Snapshot,
    pub history: History,
    pub queues: QueueModel,
    quotas: QuotaModel,
    pub output: OutputModel,
    pub journal: JournalChecker,
    dependencies: DependencyChecker,
    /// Prints each call and event.
    pub is_tracing: bool,
}

impl Checker {
    pub fn check_batch(&mut self, batch: &Batch) {
        let mut events = Vec::new();
        if let Some(write_set) = &batch.write_set {
            self.snapshot.apply_write_set(write_set);
            events = self.snapshot.decode_events(write_set);
        }
        if self.is_tracing {
            print_batch(batch, &events);
        }
        let mut claims = Vec::new();
        for completed in &batch.calls {
            let execution = &completed.execution;
            let actor = execution.call_id.to_string();
            let has_events = events.iter().any(|event| event.entry.actor == actor);
            if let Ok(Reply::Leases(leases)) = &execution.result
                && completed.call.is_long_poll
                && has_events
            {
                claims.push(&leases[..]);
            }
            match &execution.result {
                Ok(reply) => {
                    if let Reply::Output(sent) = reply {
                        self.output.record_chunk(sent, has_events);
                    }
                    self.history
                        .record_reply(&completed.call, reply, execution.time, has_events)
                }
                Err(error) => {
                    self.check_rejection(&completed.call, error);
                    assert!(!has_events, "a rejected call recorded an event: {error}");
                }
            }
        }
        if let Some(write_set) = &batch.write_set {
            self.dependencies
                .check_commit(write_set, &events, &self.snapshot);
            self.queues
                .check_commit(&write_set.metadata, &self.snapshot, &events, &claims);
            self.history.record_events(events, &self.snapshot);
            self.history.record_usage(write_set);
            // A damaged ledger row or reservation is in no quota's total.
            if self.snapshot.damaged_rows.is_empty() {
                self.quotas.check_commit(write_set);
            }
            for record in decode_rows::<DamageRecord>(write_set) {
                let is_expected = match record.task_id() {
                    Some(task_id) => self.snapshot.is_damaged_id(task_id),
                    None => !self.snapshot.damaged_root_ids.is_empty(),
                };
                assert!(
                    is_expected,
                    "an undamaged task or row was quarantined: {record:?}"
                );
            }
            self.history.clock.check_commit(write_set);
            if !write_set.tables.is_empty() {
                self.snapshot.check_invariants();
                self.journal.check_commit(write_set, &self.snapshot);
            }
        }
        for completed in &batch.calls {
            if let Ok(Reply::Leases(leases)) = &completed.execution.result {
                for lease in leases {
                    check_lease_results(lease, &self.snapshot);
                }
            }
            if let Ok(Reply::Deliveries(deliveries)) = &completed.execution.result {
                for delivery in deliveries {
                    let task_id = delivery.event.as_ref().unwrap().task_id.parse().unwrap();
                    if !self.snapshot.is_damaged_id(task_id) {
                        self.history.record_delivery(delivery);
                    }
                }
            }
        }
    }

    /// Damage may fail a call only if it is not a long poll, and names a damaged tree or no task.
    fn check_rejection(&self, call: &Call, error: &ApiError) {
        let request = format!("{:?}", call.request);
        if !error.is_server_fault() || request.contains(PANICKING_CALL) {
            return;
        }
        // An admission also reads the live goal that it conflicts with, which its error names.
        let text = if request.starts_with("GoalAdmitRequest") {
            format!("{request} {error}")
        } else {
            request.clone()
        };
        let words = text.split(|character: char| !character.is_alphanumeric());
        let task_ids: Vec<Id> = words
            .flat_map(str::parse)
            .chain(
                call.lease_token
                    .iter()
                    .map(|token| self.history.get_leased_task_id(token)),
            )
            .filter(|id| self.snapshot.tasks.contains_key(id))
            .collect();
        let may_fail = if task_ids.is_empty() {
            !call.is_long_poll && !self.snapshot.damaged_root_ids.is_empty()
        } else {
            task_ids.iter().any(|&id| self.snapshot.is_damaged_id(id))
        };
        assert!(may_fail, "{request:.600} failed with: {error}");
    }
}

fn print_batch(batch: &Batch, events: &[TaskEvent]) {
    if let Some(WriteSet { metadata, .. }) = &batch.write_set {
        println!(
            "commit {} at {:?}",
            metadata.version,
            metadata.commit_time - START_TIME
        );
    } else if !batch.calls.is_empty() {
        println!("no commit");
    }
    for completed in &batch.calls {
        let execution = &completed.execution;
        let status = execution
            .result
            .as_ref()
            .err()
            .map_or("OK", |error| error.reason.name());
        let request = format!("{:?}", completed.call.request);
        println!(
            "  call {} on replica {}: {status} {request:.600}",
            execution.call_id, completed.replica_index
        );
    }
    for TaskEvent { spec, entry } in events {
        println!(
            "    {:?} {} with parent {:?}: {:?} by {}, now {:?}",
            spec.kind,
            spec.id,
            spec.parent_id(),
            entry.event_type,
            entry.actor,
            entry.status
        );
    }
}
