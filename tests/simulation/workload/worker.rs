//! The calls of workers, and of the models that they run.

use handlers::{goal, task, usage};
use tasklease::internal::model::{access::Identity, lease_token::LeaseToken};

use super::{HOSTS, QUEUES, Workload};
use crate::{
    call::{Call, Reply},
    prelude::*,
    snapshot::Snapshot,
};

impl Workload {
    pub fn claim_on_host(&mut self, host: &str, max_tasks: i32) -> Call {
        let request = ClaimRequest {
            queues: to_strings(&QUEUES),
            request_id: self.generate_name(),
            max_tasks,
            host: host.into(),
            ..default()
        };
        let to_reply = |response: ClaimResponse| Reply::from_leases(response.leases);
        Call::with_reply(&self.root, task::claim_tasks, request, to_reply)
            .idempotent()
            .long_poll()
    }

    pub(super) fn claim_on_random_host(&mut self) -> Call {
        let host = self.choose(&HOSTS);
        let max_tasks = self.rng.i32(1..=3);
        self.claim_on_host(host, max_tasks)
    }

    pub(super) fn claim_tasks(&mut self, _: &Snapshot) -> Option<Call> {
        Some(self.claim_on_random_host())
    }

    pub(super) fn create_running(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let request = CreateRunningRequest {
            task: Some(self.generate_spec(snapshot)),
            ..default()
        };
        let to_reply = |response: CreateRunningResponse| Reply::from_leases(response.lease);
        Some(Call::with_reply(&self.root, task::create_running, request, to_reply).idempotent())
    }

    pub(super) fn start_task(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let task_id = self.choose_task_id(snapshot, |task| task.status == Queued)?;
        let request = StartRequest {
            request_id: self.generate_name(),
            lease_ttl: Some(to_proto_duration(self.generate_duration(40))),
            ..start_request(&task_id)
        };
        let to_reply = |response: StartResponse| Reply::from_leases(response.lease);
        Some(Call::with_reply(&self.root, task::start_task, request, to_reply).idempotent())
    }

    pub(super) fn recover_task(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let lease = self.choose_lease(snapshot)?;
        let request = RecoverRequest {
            task: task_ref(lease.id()),
            attempt: lease.task().attempt,
            ..default()
        };
        let to_reply = |response: RecoverResponse| Reply::from_leases(response.lease);
        Some(Call::with_reply(
            &self.root,
            task::recover_task,
            request,
            to_reply,
        ))
    }

    pub(super) fn report_progress(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let lease = self.choose_lease(snapshot)?;
        let request = ProgressRequest {
            summary: self.generate_optional(2, Self::generate_text),
            checkpoint: self.generate_optional(4, Self::generate_text),
            intent: self
                .generate_optional(5, Self::generate_blocker)
                .map(progress_request::Intent::Pause),
            ..heartbeat_request(&lease)
        };
        let call = Call::with_reply(&self.root, task::report_progress, request, |_| {
            Reply::LeaseRenewed
        });
        Some(call.with_lease(&lease))
    }

    pub(super) fn finalize_attempt(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let lease = self.choose_lease(snapshot)?;
        let status = if self.one_in(2) {
            Succeeded
        } else {
            self.choose(&REPORTABLE_STATUSES)
        };
        let usage = if self.one_in(6) {
            Vec::new()
        } else {
            vec![new_usage("", 0)]
        };
        let request = FinalizeRequest {
            result: self.generate_text(),
            verdict: self.choose(&[0, 0, 1, 2, 2, 2, 2, 3]),
            no_retry: self.one_in(8),
            interrupted: self.one_in(8),
            usage,
            ..finalize_request(&lease, status)
        };
        Some(
            Call::new(&self.root, task::finalize_task, request)
                .with_lease(&lease)
                .idempotent(),
        )
    }

    pub(super) fn pause_as_worker(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let lease = self.choose_lease(snapshot)?;
        let mut blocker = self.generate_blocker();
        if self.one_in(4) {
            blocker.set_reason(PauseReason::ProviderUnavailable);
        }
        let request = PauseRequest {
            blocker: Some(blocker),
            usage: vec![new_usage("", 0)],
            ..worker_pause_request(&lease, default())
        };
        Some(
            Call::new(&self.root, task::pause_task, request)
                .with_lease(&lease)
                .idempotent(),
        )
    }

    pub(super) fn reserve_usage(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let lease = self.choose_lease(snapshot)?;
        let usage = self.generate_usage();
        let request = usage_reserve_request(&lease, &usage.call_id, usage.input_tokens);
        let to_reply = |result: ApiResult<UsageReserveResponse>| {
            Reply::Reservation(result.ok().and_then(|response| response.budget))
        };
        let call = Call::with_reply(&self.root, usage::reserve_usage, request, to_reply);
        Some(
            call.with_lease(&lease)
                .with_model_call(&lease, usage.call_id),
        )
    }

    pub(super) fn report_usage(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let lease = self.choose_lease(snapshot)?;
        let usage = self.generate_usage();
        let call_id = usage.call_id.clone();
        let call = Call::new(
            &self.root,
            usage::report_usage,
            usage_report_request(&lease, usage),
        );
        Some(call.with_model_call(&lease, call_id).idempotent())
    }

    /// A model, authenticated only by its lease token, creates a child task or a goal.
    pub(super) fn delegate_as_model(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let lease = self.choose_lease(snapshot)?;
        let run_id = self.generate_name();
        let token = LeaseToken::verify(&lease.token, &self.signing_key).unwrap();
        let model = Caller::new(Identity::Model(token));
        let call = if self.one_in(8) {
            Call::new(
                &model,
                goal::admit_goal,
                GoalAdmitRequest {
                    run_id,
                    ..goal_admit_request("")
                },
            )
        } else {
            let spec = TaskSpec {
                run_id,
                agent_id: self.choose(&["", "", "coder"]).into(),
                ..default()
            };
            Call::new(&model, task::create_queued, create_request(spec))
        };
        Some(call.with_lease(&lease).idempotent())
    }
}
