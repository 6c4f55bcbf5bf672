//! Provider outages that last for hours or days.

use handlers::{goal, sop, task};

use crate::{
    policies::{SHORT_PERIODS, SOP_NAMES, parse_policy},
    prelude::*,
    service::Service,
};

fn start_service() -> Service {
    Service::start(&parse_policy("tasks.sweep_interval = '5m'"))
}

fn pause_for_provider(service: &Service, lease: &Lease) -> PauseResponse {
    let request = worker_pause_request(lease, PauseReason::ProviderUnavailable);
    service.call_ok(task::pause_task, request)
}

fn get_blockers(service: &Service, task_id: &str) -> Vec<Blocker> {
    let response = service.call_ok(task::get_task, get_request(task_id));
    response.task.unwrap().blockers
}

/// Pauses every attempt for the provider, until `task_id` needs a person. Returns how long it took.
fn run_until_escalated(service: &Service, task_id: &str) -> Duration {
    let start_time = service.now();
    loop {
        let response = pause_for_provider(service, &service.claim_task());
        assert!(response.claim_delay.unwrap().seconds <= 300);
        let blockers = get_blockers(service, task_id);
        assert!(blockers.iter().all(Blocker::is_for_provider));
        if blockers[0].requires_human_action() {
            return service.now() - start_time;
        }
        assert!(service.now() - start_time < DAY);
        service.run_for(5 * MINUTE);
    }
}

#[test]
fn outage_needs_person_after_each_day() {
    let create_functions: [fn(&Service) -> String; 2] = [
        |service| service.create_task(default()),
        |service| {
            let response = service.call_ok(goal::admit_goal, goal_admit_request(""));
            response.goal.unwrap().task.unwrap().id
        },
    ];
    for create_task in create_functions {
        let service = start_service();
        let task_id = create_task(&service);
        for _ in 0..2 {
            assert!(run_until_escalated(&service, &task_id) >= DAY);
            service.call_ok(task::resume_task, resume_request(&task_id));
        }
    }
}

#[test]
fn successful_turn_ends_outage() {
    let service = start_service();
    service.call_ok(goal::admit_goal, goal_admit_request(""));
    pause_for_provider(&service, &service.claim_task());
    service.run_for(DAY);
    service.report_success(&service.claim_task());
    let response = pause_for_provider(&service, &service.claim_task());
    assert_eq!(response.claim_delay.unwrap().seconds, 2);
}

#[test]
fn outage_does_not_time_out_sop_step() {
    let service = Service::start(&SHORT_PERIODS);
    let request = SopRunRequest {
        name: SOP_NAMES[0].into(),
        ..default()
    };
    service.call_ok(sop::run_sop, request);
    let step = service.claim_task();
    let blocker = Some(Blocker {
        until: Some((service.now() + 10 * MINUTE).to_timestamp()),
        ..new_blocker(PauseReason::ProviderUnavailable)
    });
    let request = PauseRequest {
        blocker,
        ..worker_pause_request(&step, default())
    };
    service.call_ok(task::pause_task, request);
    service.run_for(11 * MINUTE);
    assert_eq!(service.claim_task().id(), step.id());
}
