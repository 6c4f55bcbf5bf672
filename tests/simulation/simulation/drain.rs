//! The liveness checks that end a run: once faults stop, all work completes and is pruned.

use handlers::{queue, schedule, sop::DrainScope, task};
use tasklease::internal::{
    kv::Record,
    model::task::{Spec, State},
};

use super::{MAX_DRAIN_ROUNDS, SWEEP_INTERVAL, Simulation};
use crate::{
    call::Call,
    clock_model::CLEANUP_DELAY,
    policies::SHORT_PERIODS,
    prelude::*,
    queue_model::MAX_RUNNING,
    service::root_caller,
    workload::{
        HOSTS, QUEUES, QUOTA_NAMES, SCHEDULES, new_ack_call, new_delete_quota_call,
        new_receive_call, new_reload_call,
    },
};

impl Simulation {
    /// With correct workers and no more faults, every task ends or waits for a human.
    pub(super) fn drain_tasks(&mut self) {
        let root = root_caller();
        let resume_queues = QUEUES.map(|name| {
            Call::new(
                &root,
                queue::pause_queue,
                QueuePauseRequest {
                    queue: name.into(),
                    paused: false,
                },
            )
        });
        // A running limit stays, to show that no slot has leaked. A corrupt task would keep its slot.
        let has_damage = !self.checker.snapshot.damaged_root_ids.is_empty();
        let settings = QueueSettings {
            max_running: if has_damage { 0 } else { MAX_RUNNING },
            ..default()
        };
        let reset_queues = QUEUES
            .map(|name| Call::new(&root, queue::set_queue, set_queue_request(name, settings)));
        let delete_schedules = SCHEDULES.map(|name| {
            Call::new(
                &root,
                schedule::delete_schedule,
                ScheduleDeleteRequest { name: name.into() },
            )
        });
        let reload = new_reload_call(SHORT_PERIODS.clone(), DrainScope::Withdrawn);
        self.run_calls(
            resume_queues
                .into_iter()
                .chain(reset_queues)
                .chain(delete_schedules)
                .chain(QUOTA_NAMES.map(new_delete_quota_call))
                .chain([reload]),
        );
        for _ in 0..MAX_DRAIN_ROUNDS {
            if self
                .checker
                .snapshot
                .list_runnable_tasks(self.driver.service.now())
                .is_empty()
            {
                return self.check_budgets();
            }
            let known_lease_count = self.workload.leases.len();
            let claims = HOSTS.map(|host| self.workload.claim_on_host(host, 100));
            self.run_calls(claims);
            let results: Vec<_> = self.workload.leases[known_lease_count..]
                .iter()
                .map(new_success_call)
                .collect();
            if self.run_calls(results).is_empty() {
                self.run_maintenance_after(2 * SWEEP_INTERVAL);
            }
        }
        panic!(
            "these tasks neither end nor wait for a human: {:#?}",
            self.checker
                .snapshot
                .list_runnable_tasks(self.driver.service.now())
        );
    }

    pub(super) fn cancel_live_tasks(&mut self) {
        let new_cancel_call = |id: Id| {
            let request = CancelRequest {
                task: task_ref(&id.to_string()),
                force: true,
                ..default()
            };
            Call::new(&root_caller(), task::cancel_task, request)
        };
        for _ in 0..MAX_DRAIN_ROUNDS {
            let snapshot = &self.checker.snapshot;
            let live_ids = snapshot.live_tasks().map(|task| task.id);
            let ids = live_ids.chain(snapshot.corrupt_state_ids.iter().copied());
            let calls: Vec<_> = ids.map(new_cancel_call).collect();
            if calls.is_empty() {
                return;
            }
            self.run_calls(calls);
        }
        panic!("some tasks cannot be cancelled");
    }

    pub(super) fn drain_deliveries(&mut self) {
        for _ in 0..MAX_DRAIN_ROUNDS {
            if self
                .checker
                .snapshot
                .tasks
                .values()
                .all(|task| task.open_delivery_ids.is_empty())
            {
                break;
            }
            let known_delivery_count = self.workload.delivery_ids.len();
            self.run_calls([new_receive_call(3, 1000)]);
            let new_ids = &self.workload.delivery_ids[known_delivery_count..];
            let acks: Vec<_> = new_ids
                .iter()
                .map(|id| new_ack_call(id.clone(), DeliveryStatus::Delivered))
                .collect();
            if self.run_calls(acks).is_empty() {
                self.run_maintenance_after(2 * SWEEP_INTERVAL);
            }
        }
        assert_eq!(
            self.checker
                .history
                .list_undelivered_task_ids(&self.checker.snapshot),
            [],
            "an ENDED event was not delivered"
        );
    }

    pub(super) fn expire_retention(&mut self) {
        // The end of a reload's drain is an event, which has its own retention period. So has the record
        // of a corrupt row that pruning finds.
        for _ in 0..4 {
            self.driver.service.advance_clock(100 * DAY);
            self.run_maintenance_after(Duration::ZERO);
            // Pruning waits after that jump, and a larger interval would be another.
            let delay_end = self.driver.service.now() + CLEANUP_DELAY;
            while self.driver.service.now() < delay_end {
                self.run_maintenance_after(MINUTE - SECOND);
            }
            // One maintenance handler may create work for another.
            while self.run_maintenance_after(Duration::ZERO)
                || self.run_maintenance_after(Duration::ZERO)
            {}
        }
        if self.checker.snapshot.damaged_root_ids.is_empty() {
            return self.driver.service.assert_only_policy_row_remains();
        }
        let snapshot = &self.checker.snapshot;
        assert!(
            snapshot
                .tasks
                .values()
                .all(|task| snapshot.is_damaged(&task.spec)),
            "an undamaged tree was not pruned"
        );
        // A task that has lost both its spec and its state cannot be rebuilt, so its rows remain.
        let has_lost_both = |&(table, id): &(&str, Id)| {
            table == Spec::TABLE && snapshot.damaged_rows.contains(&(State::TABLE, id))
        };
        if snapshot.damaged_rows.iter().any(has_lost_both) {
            return;
        }
        let mut row_counts = self.driver.service.database.count_rows();
        // Only a task's state lists its payloads.
        row_counts.remove("payloads");
        assert_eq!(row_counts, [("policy_generations", 1)].into());
    }
}

fn new_success_call(lease: &Lease) -> Call {
    let request = FinalizeRequest {
        verdict: Verdict::Complete.into(),
        usage: vec![new_usage("", 0)],
        result: "{}".into(),
        ..finalize_request(lease, Succeeded)
    };
    Call::new(&root_caller(), task::finalize_task, request)
}
