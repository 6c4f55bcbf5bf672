//! The calls of task owners and delivery receivers.

use handlers::{
    admin,
    delivery::{self, DeliveryReceiver},
    flow, goal, sop, task,
};

use super::Workload;
use crate::{
    call::{Call, Reply},
    policies::SOP_NAMES,
    prelude::*,
    service::root_caller,
    snapshot::Snapshot,
};

impl Workload {
    pub(super) fn create_queued(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let request = create_request(self.generate_spec(snapshot));
        Some(Call::new(&self.root, task::create_queued, request).idempotent())
    }

    pub(super) fn create_flow(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let task = Some(TaskSpec {
            not_before: None,
            concurrency: None,
            ..self.generate_spec(snapshot)
        });
        Some(Call::new(&self.root, flow::create_flow, FlowCreateRequest { task }).idempotent())
    }

    pub(super) fn close_flow(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let flow_id = self.choose_task_id(snapshot, |task| task.kind() == TaskKind::Flow)?;
        let request = FlowUpdateRequest {
            flow_id,
            close: true,
            ..default()
        };
        Some(Call::new(&self.root, flow::update_flow, request).idempotent())
    }

    pub(super) fn admit_goal(&mut self, _: &Snapshot) -> Option<Call> {
        let request = GoalAdmitRequest {
            run_id: self.generate_name(),
            limits: Some(self.generate_limits()),
            owner_key: "ann".into(),
            priority: self.rng.i32(-1..=1),
            concurrency: spec_with_concurrency("one", 1)
                .concurrency
                .filter(|_| self.one_in(3)),
            ..goal_admit_request(self.choose(&["default", "coder", "coder"]))
        };
        Some(Call::new(&self.root, goal::admit_goal, request).idempotent())
    }

    pub(super) fn update_or_complete_goal(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let goal_id = self.choose_task_id(snapshot, |task| task.kind() == TaskKind::Goal)?;
        if self.one_in(6) {
            let request = GoalCompleteRequest {
                goal_id,
                ..default()
            };
            return Some(Call::new(&self.root, goal::complete_goal, request).idempotent());
        }
        let cleared_limits: &[&str] = if self.one_in(4) {
            &["tokens", "cost_micro_usd"]
        } else {
            &[]
        };
        let request = GoalUpdateRequest {
            goal_id,
            objective: self.generate_optional(3, Self::generate_text),
            limits: Some(self.generate_limits()),
            clear_limits: to_strings(cleared_limits),
        };
        Some(Call::new(&self.root, goal::update_goal, request).idempotent())
    }

    pub(super) fn update_limits(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let task_id = self.choose_task_id(snapshot, |task| task.limits.is_some())?;
        let request = UpdateLimitsRequest {
            task: task_ref(&task_id),
            limits: Some(self.generate_task_limits()),
            ..default()
        };
        Some(Call::new(&self.root, admin::update_limits, request))
    }

    pub(super) fn cancel_task(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let task_id = self.choose_task_id(snapshot, |task| task.is_live())?;
        let request = CancelRequest {
            task: task_ref(&task_id),
            force: self.one_in(4),
            ..default()
        };
        Some(Call::new(&self.root, task::cancel_task, request).idempotent())
    }

    pub(super) fn pause_as_owner(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let task_id = self.choose_task_id(snapshot, |task| task.is_live() && !task.is_leased())?;
        let request = PauseRequest {
            blocker: Some(self.generate_blocker()),
            ..owner_pause_request(&task_id)
        };
        Some(Call::new(&self.root, task::pause_task, request))
    }

    pub(super) fn resume_task(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let task_id = self.choose_task_id(snapshot, |task| task.status == Paused)?;
        let request = ResumeRequest {
            input: self.generate_text(),
            ..resume_request(&task_id)
        };
        Some(Call::new(&self.root, task::resume_task, request))
    }

    pub(super) fn retry_task(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let task_id = self.choose_task_id(snapshot, |task| {
            task.is_unsuccessful() || task.kind() == TaskKind::Flow
        })?;
        Some(Call::new(
            &self.root,
            task::retry_task,
            retry_request(&task_id),
        ))
    }

    pub(super) fn finalize_unstarted_task(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let task_id = self.choose_task_id(snapshot, |task| task.attempt == 0)?;
        let request = FinalizeRequest {
            task: task_ref(&task_id),
            status: self.choose(&REPORTABLE_STATUSES).into(),
            ..default()
        };
        Some(Call::new(&self.root, task::finalize_task, request).idempotent())
    }

    pub(super) fn set_notify_policy(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let task_id = self.choose_task_id(snapshot, |task| task.is_live())?;
        let request = SetNotifyPolicyRequest {
            task: task_ref(&task_id),
            notify_policy: self.rng.i32(1..4),
        };
        Some(Call::new(&self.root, delivery::set_notify_policy, request).idempotent())
    }

    pub(super) fn run_sop(&mut self, _: &Snapshot) -> Option<Call> {
        let request = SopRunRequest {
            name: self.choose(&SOP_NAMES).into(),
            run_id: self.generate_name(),
            payload: self.generate_text(),
            ..default()
        };
        Some(Call::new(&self.root, sop::run_sop, request).idempotent())
    }

    pub(super) fn decide_gate(&mut self, snapshot: &Snapshot) -> Option<Call> {
        let run_id =
            self.choose_task_id(snapshot, |task| task.is_blocked_by(PauseReason::Approval))?;
        let decision = if self.one_in(6) {
            Decision::Deny
        } else {
            Decision::Approve
        };
        let request = SopDecideRequest {
            gate_id: format!("{run_id}-{}", self.choose(&[1, 1, 1, 2])),
            decision: decision.into(),
            ..default()
        };
        Some(Call::new(&self.root, sop::decide_gate, request))
    }

    pub(super) fn receive_deliveries(&mut self, _: &Snapshot) -> Option<Call> {
        // It never waits, since these calls share their streams.
        Some(Call {
            is_long_poll: false,
            ..new_receive_call(self.rng.u64(1..=2), 4)
        })
    }

    pub(super) fn set_delivery_status(&mut self, _: &Snapshot) -> Option<Call> {
        use DeliveryStatus::{Delivered, Failed, Pending, SessionQueued};
        let delivery_id = self.rng.choice(&self.delivery_ids)?.clone();
        let status = self.choose(&[Delivered, Delivered, Failed, Pending, SessionQueued]);
        Some(new_ack_call(delivery_id, status))
    }
}

pub fn new_receive_call(stream_id: u64, max_in_flight: i32) -> Call {
    let request = ReceiveDeliveriesRequest {
        owner_keys: to_strings(&["*"]),
        max_in_flight,
        ack_timeout: duration_ms(10_000),
    };
    let receiver =
        DeliveryReceiver::new(&root_caller(), &request, Id::new(stream_id).unwrap()).unwrap();
    Call::from_closure("receive", move |tx| {
        delivery::lease_deliveries(tx, &receiver).map(Reply::Deliveries)
    })
    .long_poll()
}

pub fn new_ack_call(delivery_id: String, status: DeliveryStatus) -> Call {
    let request = SetDeliveryStatusRequest {
        delivery_id: delivery_id.clone(),
        status: status.into(),
        retry_after: duration_ms(5000),
        ..default()
    };
    let to_reply = move |response: SetDeliveryStatusResponse| match response.status() {
        DeliveryStatus::Delivered => Reply::Acknowledged(delivery_id.clone()),
        _ => Reply::Other,
    };
    Call::with_reply(
        &root_caller(),
        delivery::set_delivery_status,
        request,
        to_reply,
    )
    .idempotent()
}
