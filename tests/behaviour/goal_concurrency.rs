//! A goal's labels, priority and concurrency key, and the goals that schedules start.

use crate::prelude::*;

const SCHEDULE_NAME: &str = "nightly";

fn request_with_key() -> GoalAdmitRequest {
    GoalAdmitRequest {
        concurrency: spec_with_concurrency("repo", 1).concurrency,
        ..goal_admit_request("")
    }
}

fn complete_goal(server: &Server, goal_id: &str) {
    server.call_ok(GoalCompleteRequest {
        goal_id: goal_id.into(),
        ..default()
    });
}

fn schedule_request(goal: GoalAdmitRequest, overlap: Overlap) -> ScheduleSetRequest {
    ScheduleSetRequest {
        schedule: Some(Schedule {
            name: SCHEDULE_NAME.into(),
            expression: "* * * * * *".into(),
            target: Some(schedule::Target::Goal(goal)),
            overlap: overlap.into(),
            ..default()
        }),
    }
}

fn wait_for_fire(server: &Server, predicate: impl Fn(&Fire) -> bool) -> Fire {
    let request = ScheduleGetRequest {
        name: SCHEDULE_NAME.into(),
    };
    wait_until("a matching fire", || {
        let fires = server.call_ok(request.clone()).fires;
        fires.into_iter().find(&predicate)
    })
}

test_on_both_stores!(
    fn goal_holds_its_slot_until_it_ends(store: Store) {
        let mut server = Server::start(store, AGENTS_CONFIG);
        let first_id = server.admit_goal(request_with_key());
        let second_id = server.admit_goal(request_with_key());
        let urgent_id = server.admit_goal(GoalAdmitRequest {
            priority: 5,
            labels: to_string_map(&[("team", "web")]),
            ..request_with_key()
        });
        let task = server.create_task(spec_with_concurrency("repo", 1));
        assert_eq!(task.waiting_for(), WaitingFor::Concurrency);
        let turn = server.claim_task("default");
        assert_eq!(turn.task().root_id, first_id);

        server.call_ok(owner_pause_request(&first_id));
        server.finalize_with_verdict(&turn, Verdict::Continue, "more");
        server.call_ok(owner_pause_request(&second_id));
        let second = server.resume_task(&second_id, "");
        assert_eq!(second.waiting_for(), WaitingFor::Concurrency);
        server.restart();
        server.assert_nothing_to_claim("default");

        complete_goal(&server, &first_id);
        let turn = server.claim_task("default");
        assert_eq!(turn.task().root_id, urgent_id);
        assert_eq!(turn.task().spec().priority, 5);
        let filter = TaskFilter {
            labels: to_string_map(&[("team", "web")]),
            ..default()
        };
        assert_eq!(collect_task_ids(&server.list_tasks(filter)), [&urgent_id]);
        server.cancel_task(&urgent_id);
        assert_eq!(server.get_status(&second_id), Running);
        complete_goal(&server, &second_id);
        assert_eq!(server.claim_task("default").id(), task.id);
    }

    fn schedule_starts_goals_and_defers_overlapping_one(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        let goal = GoalAdmitRequest {
            limits: Some(token_limits(500)),
            ..goal_admit_request("")
        };
        let request = schedule_request(goal, Overlap::Defer);
        let schedule = server.call_ok(request.clone()).schedule.unwrap();
        assert_eq!(schedule.target, request.schedule.unwrap().target);

        let first = server.get_goal(&server.claim_task("default").task().root_id);
        assert_eq!(first.budget.unwrap().limits.unwrap().tokens, Some(500));
        let first = first.task.unwrap();
        assert_eq!(first.spec().label, SCHEDULE_NAME);
        let deferred = wait_for_fire(&server, |fire| fire.admission() == Admission::Deferred);
        assert_eq!(server.get_status(&deferred.task_id), Queued);
        complete_goal(&server, &first.id);
        assert_eq!(
            server.claim_task("default").task().root_id,
            deferred.task_id
        );
        wait_for_fire(&server, |fire| {
            fire.task_id == first.id && fire.task_status() == Succeeded
        });
    }
);

#[test]
fn admission_gate_applies_when_schedule_is_set_and_when_it_fires() {
    let mut server = Server::start(Store::Sqlite, AGENTS_CONFIG);
    let to_request = |goal| schedule_request(goal, Overlap::Allow);
    server.assert_rejected(
        to_request(goal_admit_request("unknown")),
        "AGENT_INELIGIBLE",
    );
    let with_run_id = GoalAdmitRequest {
        run_id: "once".into(),
        ..goal_admit_request("")
    };
    server.assert_rejected(to_request(with_run_id), "INVALID_FIELD");
    let limited = server.create_scoped_credential("ann", Role::Runtime, &[], &["coder"]);
    limited.assert_rejected(to_request(goal_admit_request("")), "NOT_ALLOWED");

    limited.call_ok(to_request(goal_admit_request("coder")));
    let schedules = limited.call_ok(ScheduleListRequest::default()).schedules;
    assert_eq!(schedules.len(), 1);
    server.write_config(&format!("{AGENTS_CONFIG}\n[goals]\nenabled = false"));
    server.restart();
    wait_for_fire(&server, |fire| fire.reason.contains("goals are disabled"));
}

#[test]
fn model_may_not_set_priority_or_concurrency_of_goal() {
    let server = Server::start(Store::Sqlite, AGENTS_CONFIG);
    let lease = server.create_running_task(TaskSpec {
        agent_id: "coder".into(),
        ..default()
    });
    let model = server.with_token(&lease.token);
    model.assert_rejected(request_with_key(), "NOT_ALLOWED");
    let with_priority = GoalAdmitRequest {
        priority: 1,
        ..goal_admit_request("")
    };
    model.assert_rejected(with_priority, "NOT_ALLOWED");
}
