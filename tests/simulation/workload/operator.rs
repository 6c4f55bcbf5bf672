//! The calls of operators: queues, policy reloads and schedules.

use handlers::{
    admin, queue,
    schedule::{delete_schedule, pause_schedule, set_schedule},
    sop::DrainScope,
};
use tasklease::internal::model::policy::{Policy, Recovery};

use super::{CRON_PERIOD_SECONDS, QUEUES, SCHEDULES, TEMPORARY_SCHEDULE, Workload};
use crate::{
    call::{Call, Reply},
    policies::{EDITED_CATALOG, SHORT_PERIODS, SOP_NAMES},
    prelude::*,
    queue_model::{MAX_RUNNING, RATE_COUNT, RATE_PERIOD},
    snapshot::Snapshot,
};

impl Workload {
    /// The tasks that the schedule creates have `name` as their requester's credential.
    pub fn set_schedule(&mut self, name: &str) -> Call {
        let target = if self.one_in(3) {
            schedule::Target::Sop(self.choose(&SOP_NAMES).into())
        } else if self.one_in(4) {
            schedule::Target::Goal(goal_admit_request("default"))
        } else {
            schedule::Target::Task(spec_with_owner("ann"))
        };
        let schedule = Some(Schedule {
            name: name.into(),
            expression: format!("*/{CRON_PERIOD_SECONDS} * * * * *"),
            target: Some(target),
            overlap: self.rng.i32(1..=3),
            catch_up_window: Some(to_proto_duration(self.generate_duration(90))),
            ..default()
        });
        Call::new(
            &Caller::operator(name),
            set_schedule,
            ScheduleSetRequest { schedule },
        )
        .idempotent()
    }

    pub(super) fn change_schedule(&mut self, _: &Snapshot) -> Option<Call> {
        let name = TEMPORARY_SCHEDULE.to_owned();
        let paused = self.one_in(2);
        Some(match self.rng.u32(..4) {
            0 => Call::new(
                &self.root,
                pause_schedule,
                SchedulePauseRequest { name, paused },
            ),
            1 => Call::new(&self.root, delete_schedule, ScheduleDeleteRequest { name }),
            _ => {
                let name = self.choose(&SCHEDULES);
                self.set_schedule(name)
            }
        })
    }

    pub(super) fn pause_queue(&mut self, _: &Snapshot) -> Option<Call> {
        let request = QueuePauseRequest {
            queue: self.choose(&QUEUES).into(),
            paused: self.one_in(3),
        };
        Some(Call::new(&self.root, queue::pause_queue, request).idempotent())
    }

    /// Each queue always gets the same running limit and rate, so the order of calls does not matter
    /// to the checker.
    pub(super) fn set_queue(&mut self, _: &Snapshot) -> Option<Call> {
        let queue = self.choose(&QUEUES);
        let rate = new_rate(RATE_COUNT, RATE_PERIOD.as_millis() as u64);
        let settings = QueueSettings {
            max_running: if queue == "review" { 0 } else { MAX_RUNNING },
            rate: rate.filter(|_| queue != "coder"),
            max_queued_per_owner: self.choose(&[0, 0, 5]),
            fifo: self.one_in(3),
        };
        let request = set_queue_request(queue, settings);
        Some(Call::new(&self.root, queue::set_queue, request).idempotent())
    }

    pub(super) fn reload_policy(&mut self, _: &Snapshot) -> Option<Call> {
        let mut policy = Policy::clone(&SHORT_PERIODS);
        let coder = policy.agents.get_mut("coder").unwrap();
        match self.rng.u32(..8) {
            0 => coder.enabled = false,
            1 => coder.verifier = None,
            2 => drop(policy.agents.remove("coder")),
            3 => policy.goals.recovery = Recovery::Pause,
            4 => policy.catalog = EDITED_CATALOG.clone(),
            5 => policy.catalog = default(),
            _ => {}
        }
        let drain_scope = if self.one_in(3) {
            DrainScope::All
        } else {
            DrainScope::Withdrawn
        };
        Some(new_reload_call(policy.into(), drain_scope))
    }
}

pub fn new_reload_call(policy: Arc<Policy>, drain_scope: DrainScope) -> Call {
    Call::from_closure("reload", move |tx| {
        admin::reload_policy(tx, &policy, drain_scope).map(|_| Reply::Other)
    })
}
