//! Generates random calls from owners, workers, models, receivers and operators. Some are invalid
//! for the state of their task.

mod dependencies;
mod journal;
mod operator;
mod output;
mod owner;
mod quota;
mod worker;

use fastrand::Rng;

pub use self::{
    operator::new_reload_call,
    owner::{new_ack_call, new_receive_call},
    quota::{QUOTA_NAMES, generate_quota, new_delete_quota_call},
};
use crate::{
    call::{Call, Reply},
    prelude::*,
    service::root_caller,
    snapshot::Snapshot,
};

pub const QUEUES: [&str; 3] = ["default", "coder", "review"];
pub const HOSTS: [&str; 2] = ["east", "west"];
/// Each key with its limit.
const CONCURRENCY_KEYS: [(&str, i32); 2] = [("one", 1), ("two", 2)];

/// Never paused or deleted, so each of its fire times must have an outcome.
pub const PERMANENT_SCHEDULE: &str = "permanent";
const TEMPORARY_SCHEDULE: &str = "temporary";
pub const SCHEDULES: [&str; 2] = [PERMANENT_SCHEDULE, TEMPORARY_SCHEDULE];
pub const CRON_PERIOD_SECONDS: i64 = 30;

pub struct Workload {
    rng: Rng,
    root: Caller,
    signing_key: Vec<u8>,
    now: WallTime,
    /// Each generator, repeated by its weight. Each seed omits some and favours others, which
    /// reaches states that a uniform mix does not.
    generators: Vec<Generator>,
    /// Every lease that was ever issued, since a worker may report at any time.
    pub leases: Vec<Lease>,
    pub delivery_ids: Vec<String>,
}

/// Returns `None` if there is nothing to apply the call to.
type Generator = fn(&mut Workload, &Snapshot) -> Option<Call>;

/// Each generator with its minimum and maximum weight.
const GENERATORS: &[(Generator, usize, usize)] = &[
    (Workload::create_queued, 0, 8),
    (Workload::create_running, 0, 3),
    (Workload::create_dependent, 0, 3),
    (Workload::create_graph, 0, 1),
    (Workload::retry_batch, 0, 1),
    (Workload::create_flow, 0, 2),
    (Workload::close_flow, 0, 1),
    (Workload::admit_goal, 0, 3),
    (Workload::update_or_complete_goal, 0, 2),
    (Workload::update_limits, 0, 2),
    (Workload::cancel_task, 0, 3),
    (Workload::pause_as_owner, 0, 2),
    (Workload::resume_task, 0, 3),
    (Workload::retry_task, 0, 4),
    (Workload::finalize_unstarted_task, 0, 1),
    (Workload::set_notify_policy, 0, 1),
    (Workload::claim_tasks, 4, 8),
    (Workload::start_task, 0, 2),
    (Workload::recover_task, 0, 1),
    (Workload::report_progress, 1, 4),
    (Workload::finalize_attempt, 2, 8),
    (Workload::pause_as_worker, 0, 4),
    (Workload::append_output, 0, 5),
    (Workload::finalize_with_output, 0, 2),
    (Workload::send_message, 0, 4),
    (Workload::receive_messages, 0, 4),
    (Workload::save_step, 0, 2),
    (Workload::pause_for_reply, 0, 2),
    (Workload::reserve_usage, 0, 3),
    (Workload::report_usage, 0, 3),
    (Workload::change_quota, 0, 2),
    (Workload::delegate_as_model, 0, 3),
    (Workload::receive_deliveries, 0, 2),
    (Workload::set_delivery_status, 0, 2),
    (Workload::pause_queue, 0, 1),
    (Workload::set_queue, 0, 1),
    (Workload::reload_policy, 0, 1),
    (Workload::run_sop, 0, 3),
    (Workload::decide_gate, 0, 3),
    (Workload::change_schedule, 0, 1),
];

impl Workload {
    pub fn new(mut rng: Rng, signing_key: &[u8]) -> Self {
        let mut generators = Vec::new();
        for &(generator, min_weight, max_weight) in GENERATORS {
            let weight = if rng.u32(..4) == 0 {
                min_weight
            } else {
                rng.usize(min_weight.max(1)..=max_weight)
            };
            generators.extend(std::iter::repeat_n(generator, weight));
        }
        Self {
            rng,
            root: root_caller(),
            signing_key: signing_key.into(),
            now: WallTime::MIN,
            generators,
            leases: Vec::new(),
            delivery_ids: Vec::new(),
        }
    }

    pub fn generate_call(&mut self, snapshot: &Snapshot, now: WallTime) -> Call {
        self.now = now;
        loop {
            let generator = *self.rng.choice(&self.generators).unwrap();
            if let Some(call) = generator(self, snapshot) {
                return call;
            }
        }
    }

    pub fn generate_long_poll(&mut self) -> Call {
        if self.one_in(4) {
            // As in the API, no two waiting polls share a stream.
            new_receive_call(self.rng.u64(100..1 << 60), 4)
        } else {
            self.claim_on_random_host()
        }
    }

    pub fn record_reply(&mut self, reply: &Reply) {
        match reply {
            Reply::Leases(leases) => self.leases.extend_from_slice(leases),
            Reply::Deliveries(deliveries) => self
                .delivery_ids
                .extend(deliveries.iter().map(|delivery| delivery.id.clone())),
            _ => {}
        }
    }

    fn one_in(&mut self, denominator: u32) -> bool {
        self.rng.u32(..denominator) == 0
    }

    fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        *self.rng.choice(choices).unwrap()
    }

    /// Usually chooses a task that satisfies `is_suitable`, and sometimes any task.
    fn choose_task_id(
        &mut self,
        snapshot: &Snapshot,
        is_suitable: impl Fn(&Task) -> bool,
    ) -> Option<String> {
        let accepts_any = self.one_in(10);
        let candidates: Vec<_> = snapshot
            .tasks
            .values()
            .filter(|task| accepts_any || is_suitable(task))
            .collect();
        Some(self.rng.choice(candidates)?.id.to_string())
    }

    /// Usually chooses the lease of a running task, sometimes an expired one, and sometimes any.
    fn choose_lease(&mut self, snapshot: &Snapshot) -> Option<Lease> {
        let is_suitable: fn(&Task) -> bool = match self.rng.u32(..8) {
            0 => return self.rng.choice(&self.leases).cloned(),
            1 | 2 => |task| task.latest_attempt.recovery_deadline.is_some() || task.unconfirmed,
            _ => Task::is_leased,
        };
        let task_id = self.choose_task_id(snapshot, is_suitable)?;
        self.leases
            .iter()
            .rfind(|lease| lease.id() == task_id)
            .cloned()
    }

    /// Returns `Some` with a probability of `1 / denominator`.
    fn generate_optional<T>(
        &mut self,
        denominator: u32,
        generate: impl FnOnce(&mut Self) -> T,
    ) -> Option<T> {
        if self.one_in(denominator) {
            Some(generate(self))
        } else {
            None
        }
    }

    fn generate_name(&mut self) -> String {
        self.rng.u32(..).to_string()
    }

    /// Sometimes returns a payload that is too large to store inline.
    fn generate_text(&mut self) -> String {
        let repeat_count = if self.one_in(16) { 800 } else { 1 };
        self.generate_name().repeat(repeat_count)
    }

    fn generate_duration(&mut self, max_seconds: u64) -> Duration {
        Duration::from_secs(self.rng.u64(1..=max_seconds))
    }

    fn generate_spec(&mut self, snapshot: &Snapshot) -> TaskSpec {
        let parent_id = if self.one_in(3) {
            None
        } else {
            self.choose_task_id(snapshot, |task| task.is_live())
        };
        let (key, limit) = self.choose(&CONCURRENCY_KEYS);
        let not_before = self.now + self.generate_duration(30);
        let timeout = self.generate_duration(30);
        TaskSpec {
            input: self.generate_text(),
            run_id: self.generate_name(),
            parent_id: parent_id.unwrap_or_default(),
            owner_key: self.choose(&["", "", "ann", "ann", "bob"]).into(),
            agent_id: self.choose(&["", "", "default"]).into(),
            notify_policy: self.rng.i32(0..4),
            priority: self.rng.i32(-1..=1),
            not_before: self.one_in(8).then(|| not_before.to_timestamp()),
            timeout: self.one_in(4).then(|| to_proto_duration(timeout)),
            retry: Some(RetryPolicy {
                max_attempts: self.rng.i32(1..=3),
                ..default()
            }),
            limits: self.generate_optional(6, Self::generate_task_limits),
            concurrency: self.one_in(3).then(|| Concurrency {
                key: key.into(),
                limit,
            }),
            ..default()
        }
    }

    /// Its `until` may be in the past.
    fn generate_blocker(&mut self) -> Blocker {
        use PauseReason::{Children, ExternalDependency, NeedsInput, Operator};
        let until = self.now + self.generate_duration(30) - 5 * SECOND;
        let reason = self.choose(&[Children, Children, ExternalDependency, NeedsInput, Operator]);
        Blocker {
            until: self.one_in(3).then(|| until.to_timestamp()),
            ..new_blocker(reason)
        }
    }

    fn generate_usage(&mut self) -> Usage {
        let cost_micro_usd = self.rng.i64(0..40);
        Usage {
            cost_micro_usd: (!self.one_in(8)).then_some(cost_micro_usd),
            ..new_usage(self.choose(&["a", "b", "c"]), self.rng.i64(0..40))
        }
    }

    fn generate_task_limits(&mut self) -> Limits {
        Limits {
            turns: None,
            ..self.generate_limits()
        }
    }

    fn generate_limits(&mut self) -> Limits {
        let generate_amount = |workload: &mut Self| workload.rng.i64(20..200);
        Limits {
            tokens: self.generate_optional(2, generate_amount),
            cost_micro_usd: self.generate_optional(4, generate_amount),
            turns: Some(self.rng.i32(1..8)),
        }
    }
}
