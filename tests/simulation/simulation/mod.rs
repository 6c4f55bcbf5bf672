//! One seeded run: random calls and faults, then a fault-free drain, then the end of all retention.

mod clock_steps;
mod damage;
mod drain;
mod read_checks;

use fastrand::Rng;
use tasklease::internal::{engine::Subscription, kv::Record, model::event::LogPage};

use crate::{
    call::{Call, Reply},
    checker::Checker,
    driver::{Batch, Coverage, Driver, SendOptions},
    policies::SHORT_PERIODS,
    prelude::*,
    service::{MAINTENANCE_HANDLERS, Service},
    workload::{PERMANENT_SCHEDULE, Workload},
};

const REPLICA_COUNT: usize = 2;
const STEP_COUNT: usize = 80;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// Bounds the loops that must converge.
const MAX_DRAIN_ROUNDS: usize = 100;

pub struct Simulation {
    rng: Rng,
    driver: Driver,
    workload: Workload,
    pub checker: Checker,
    sent_calls: Vec<Call>,
    /// The replica that receives most calls, until a step switches to another.
    replica_index: usize,
    /// The cursor of a watcher that reads the log occasionally, and how many events precede it.
    log_cursor: Id,
    log_event_count: usize,
    /// Receives every event as it is committed. Only some seeds have one, since it slows the run.
    subscription: Option<Subscription>,
    /// Set for the seeds that corrupt rows and make tasks panic.
    injects_damage: bool,
    /// Only some seeds step the clock, since a backward step weakens several checks.
    has_unstable_clock: bool,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let service = Service::start_cluster(&SHORT_PERIODS, REPLICA_COUNT, rng.u64(..));
        let metadata = service.database.get_metadata();
        let mut simulation = Self {
            workload: Workload::new(rng.fork(), &metadata.signing_key),
            has_unstable_clock: rng.bool(),
            injects_damage: rng.u32(..3) == 0,
            rng,
            driver: Driver::new(service),
            checker: Checker::default(),
            sent_calls: Vec::new(),
            replica_index: 0,
            log_cursor: metadata.log_position,
            log_event_count: 0,
            subscription: None,
        };
        if simulation.rng.u32(..6) == 0 {
            simulation.subscribe_to_events();
        }
        simulation
    }

    pub fn run(&mut self) -> Coverage {
        let set_schedule = self.workload.set_schedule(PERMANENT_SCHEDULE);
        self.run_calls([set_schedule]);
        for _ in 0..STEP_COUNT {
            self.run_step();
        }
        self.cancel_long_polls();
        self.check_budgets();
        self.check_schedule_fires();
        self.drain_tasks();
        self.cancel_live_tasks();
        self.drain_deliveries();
        self.expire_retention();
        self.driver.coverage
    }

    fn run_step(&mut self) {
        if self.rng.u32(..12) == 0 {
            self.replica_index = self.rng.usize(..REPLICA_COUNT);
        }
        match self.rng.u32(..100) {
            0..2 => self.inject_outage(),
            2..4 => self.check_log_read(),
            4..18 => {
                let duration = self.sample_duration(2 * SWEEP_INTERVAL);
                self.run_maintenance_after(duration);
            }
            18..22 => {
                let delayed_duplicate = self.rng.choice(&self.sent_calls).cloned();
                self.run_calls(delayed_duplicate);
            }
            22..30 => self.run_simultaneous_calls(),
            30..40 => self.run_overlapping_calls(),
            40..46 => self.start_long_poll(),
            46 => self.cancel_long_polls(),
            97 => self.run_panicking_call(),
            98 if self.injects_damage => self.inject_task_panics(),
            94..97 if self.injects_damage => self.inject_row_damage(),
            47..52 if self.has_unstable_clock => self.step_clock(),
            _ => self.run_call_with_retry(),
        }
    }

    /// Several calls reach one replica together, and so share a batch.
    fn run_simultaneous_calls(&mut self) {
        let call_count = self.rng.u32(2..6);
        let calls: Vec<_> = (0..call_count).map(|_| self.generate_call()).collect();
        let fault = self.sample_fault(25);
        self.driver.service.database.plan_faults(&[fault]);
        self.run_calls(calls);
    }

    /// Calls reach both replicas while commits are in progress, which causes speculation and write
    /// conflicts. A fault may hit any of the first commits.
    fn run_overlapping_calls(&mut self) {
        let mut faults = vec![None; self.rng.usize(..3)];
        faults.push(self.sample_fault(10));
        self.driver.service.database.plan_faults(&faults);
        self.driver.service.database.set_commit_latency(1..=4);
        self.driver.reconnect_listeners();
        let mut replica_indexes = vec![self.replica_index; self.rng.usize(2..5)];
        // Only the last call may go to another replica, whose commit would end speculation.
        replica_indexes.push(self.rng.usize(..REPLICA_COUNT));
        let mut arrival_delay = Duration::ZERO;
        for replica_index in replica_indexes {
            let call = self.generate_call();
            let poll_timeout = Duration::from_millis(self.rng.u64(..10));
            self.send_call(
                call,
                SendOptions {
                    replica_index,
                    arrival_delay,
                    poll_timeout,
                },
            );
            arrival_delay += Duration::from_millis(self.rng.u64(..3));
        }
        self.run_until_quiescent();
        self.driver.service.database.set_commit_latency(0..=0);
    }

    /// Its timeout lasts for up to about 15 steps.
    fn start_long_poll(&mut self) {
        self.driver.reconnect_listeners();
        let call = self.workload.generate_long_poll();
        let options = SendOptions {
            replica_index: self.rng.usize(..REPLICA_COUNT),
            poll_timeout: Duration::from_millis(self.rng.u64(1..100)),
            ..default()
        };
        self.send_call(call, options);
        self.run_until_quiescent();
    }

    fn cancel_long_polls(&mut self) {
        for call_id in self.driver.list_calls_in_flight() {
            self.driver.cancel_call(call_id);
        }
    }

    fn run_call_with_retry(&mut self) {
        let call = self.generate_call();
        let fault = self.sample_fault(25);
        // The writer records damage in whichever batch follows its discovery.
        let has_damage = !self.checker.snapshot.damaged_root_ids.is_empty();
        if fault.is_none()
            && !has_damage
            && self.driver.list_calls_in_flight().is_empty()
            && self.rng.u32(..5) == 0
        {
            return self.compare_with_cold_cache(call);
        }
        let wakeup_count = self.driver.coverage.wakeups;
        let had_long_polls = !self.driver.list_calls_in_flight().is_empty();
        self.driver.service.database.plan_faults(&[fault]);
        let has_succeeded = !self.run_calls([call.clone()]).is_empty();
        // A retry is not immediate if a long poll took work since the call, which it may have done
        // without a reply if the commit was ambiguous.
        let is_immediate =
            self.driver.coverage.wakeups == wakeup_count && !(had_long_polls && fault.is_some());
        if has_succeeded
            && !has_damage
            && call.is_idempotent
            && is_immediate
            && (fault.is_some() || self.rng.u32(..4) == 0)
        {
            let event_count = self.checker.history.events.len();
            self.replica_index = self.rng.usize(..REPLICA_COUNT);
            let replies = self.run_calls([call.clone()]);
            assert!(
                !replies.is_empty(),
                "a retry was rejected: {:?}",
                call.request
            );
            assert_eq!(
                self.checker.history.events.len(),
                event_count,
                "a retry recorded an event: {:?}",
                call.request
            );
        }
    }

    /// The order of calls in a batch depends on the cache, so only a single call can be compared.
    fn compare_with_cold_cache(&mut self, call: Call) {
        let expected = self.driver.run_with_cold_cache(&call);
        self.send_call(
            call,
            SendOptions {
                replica_index: self.replica_index,
                ..default()
            },
        );
        let batches = self.run_until_quiescent();
        let actual = batches.iter().find_map(|batch| batch.write_set.as_ref());
        assert!(
            list_row_writes(actual) == list_row_writes(expected.as_ref()),
            "the cache changed the write set"
        );
    }

    /// Stops every replica, and starts them again later.
    fn inject_outage(&mut self) {
        self.cancel_long_polls();
        // An earlier read may have found damage, whose record must be checked before the outage.
        self.run_until_quiescent();
        let duration = self.sample_duration(2 * MINUTE);
        let service = &mut self.driver.service;
        // Restarting with the active policy leaves it active.
        let policy = service.read(|tx| Ok(tx.policy().clone())).unwrap();
        service.stop_replicas();
        service.advance_clock(duration);
        service.start_replicas(&policy, REPLICA_COUNT);
        self.checker.history.clock.record_outage(duration);
        if self.subscription.is_some() {
            self.subscribe_to_events();
        }
        self.run_until_quiescent();
    }

    /// Runs each maintenance handler once, so that calls also meet partly finished maintenance.
    /// Returns `true` if more is due.
    fn run_maintenance_after(&mut self, duration: Duration) -> bool {
        self.driver.service.advance_clock(duration);
        let calls = MAINTENANCE_HANDLERS.map(|handler| {
            Call::from_closure("maintenance", move |tx| {
                Ok(Reply::Maintenance {
                    has_more: handler(tx)?,
                })
            })
        });
        let replies = self.run_calls(calls);
        assert_eq!(
            replies.len(),
            MAINTENANCE_HANDLERS.len(),
            "a maintenance handler was rejected"
        );
        replies
            .iter()
            .any(|reply| matches!(reply, Reply::Maintenance { has_more: true }))
    }

    /// Sends `calls` together to the current replica. Returns the replies of those that succeeded,
    /// including in an ambiguous commit.
    fn run_calls(&mut self, calls: impl IntoIterator<Item = Call>) -> Vec<Reply> {
        let first_call_id = self.driver.next_call_id();
        for call in calls {
            self.send_call(
                call,
                SendOptions {
                    replica_index: self.replica_index,
                    ..default()
                },
            );
        }
        let completed_calls = self
            .run_until_quiescent()
            .into_iter()
            .flat_map(|batch| batch.calls);
        completed_calls
            .filter(|completed| completed.execution.call_id >= first_call_id)
            .filter_map(|completed| completed.execution.result.ok())
            .collect()
    }

    fn send_call(&mut self, call: Call, options: SendOptions) {
        self.sent_calls.push(call.clone());
        self.driver.send_call(call, options);
    }

    fn run_until_quiescent(&mut self) -> Vec<Batch> {
        let previous_event_count = self.checker.history.events.len();
        let batches = self.driver.run_until_quiescent();
        self.driver.service.database.plan_faults(&[]);
        for batch in &batches {
            self.checker.check_batch(batch);
            for reply in batch
                .calls
                .iter()
                .flat_map(|completed| &completed.execution.result)
            {
                self.workload.record_reply(reply);
            }
        }
        self.check_subscription(previous_event_count);
        let Checker {
            output, snapshot, ..
        } = &mut self.checker;
        output.check_new_records(&self.driver.service, snapshot);
        // Tailing every commit is slow, and without notifications the tailers' other paths run.
        if self.subscription.is_none() && self.driver.list_calls_in_flight().is_empty() {
            self.driver.service.database.disconnect_listeners();
        }
        batches
    }

    fn generate_call(&mut self) -> Call {
        self.workload
            .generate_call(&self.checker.snapshot, self.driver.service.now())
    }

    /// Each of the two faults has a probability of `1 / denominator`.
    fn sample_fault(&mut self, denominator: usize) -> Option<CommitFault> {
        [CommitFault::Ambiguous, CommitFault::Failed]
            .get(self.rng.usize(..denominator))
            .copied()
    }

    fn sample_duration(&mut self, max: Duration) -> Duration {
        Duration::from_micros(
            self.rng
                .u64(SECOND.as_micros() as u64..=max.as_micros() as u64),
        )
    }
}

/// Returns each written id with its body, or `None` for a deletion. Omits the event log, since a
/// handler that runs again after a cache miss may notify extra topics.
fn list_row_writes(write_set: Option<&WriteSet>) -> Vec<(Id, Option<&[u8]>)> {
    let mut row_writes = Vec::new();
    let tables = write_set.iter().flat_map(|write_set| &write_set.tables);
    for writes in tables.filter(|writes| writes.table != LogPage::TABLE) {
        let rows = writes.inserted.iter().chain(&writes.updated);
        row_writes.extend(rows.map(|row| (row.id, Some(&row.body[..]))));
        row_writes.extend(writes.deleted.iter().map(|&id| (id, None)));
    }
    row_writes
}
