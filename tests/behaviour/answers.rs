//! Remembered answers, approvals, and how long the input of a Resume remains with its task.

use crate::prelude::*;

/// Returns a queued task that has asked a question and received "yes".
fn create_answered_task(server: &Server, spec: TaskSpec) -> String {
    let lease = server.create_running_task(spec);
    server.call_ok(worker_pause_request(&lease, PauseReason::NeedsInput));
    server.resume_task(&lease.task().id, "yes").id
}

fn ask_question(server: &Server, lease: &Lease, reason: PauseReason, question: &str) {
    server.call_ok(PauseRequest {
        blocker: Some(Blocker::new(reason, question)),
        ..worker_pause_request(lease, reason)
    });
}

/// Returns each question with its answer.
fn list_answers(server: &Server, id: &str) -> Vec<String> {
    let request = ListStepsRequest {
        task: task_ref(id),
        answers: true,
        ..default()
    };
    let answers = server.call_ok(request).steps.into_iter();
    answers
        .map(|answer| format!("{} {}", answer.name, answer.result))
        .collect()
}

fn decide_request(gate_id: &str, decision: Decision) -> SopDecideRequest {
    SopDecideRequest {
        gate_id: gate_id.into(),
        decision: decision.into(),
        reason: "because".into(),
    }
}

test_on_both_stores!(
    fn each_question_keeps_its_answer_until_operator_retry(store: Store) {
        let server = Server::start(store, "");
        let id = server.create_task(spec_with_attempts(2)).id;
        for (question, answer) in [("where?", "eu"), ("when?", "now"), ("why?", "")] {
            ask_question(
                &server,
                &server.start_task(&id),
                PauseReason::NeedsInput,
                question,
            );
            server.resume_task(&id, answer);
        }
        server.finalize_task(&server.start_task(&id), Failed);
        let automatic_retry = server.claim_task("default");
        assert_eq!(automatic_retry.task().answer_count, 2);
        assert_eq!(list_answers(&server, &id), ["where? eu", "when? now"]);
        server.finalize_task(&automatic_retry, Failed);
        server.call_ok(retry_request(&id));
        assert_eq!(list_answers(&server, &id), [""; 0]);
    }

    fn only_approver_decides_approval_and_denial_resumes_task(store: Store) {
        let server = Server::start(store, "");
        let approver = server.create_scoped_credential("ann", Role::Approver, &["team"], &[]);
        let outsider = server.create_scoped_credential("bob", Role::Approver, &["other"], &[]);
        let lease = server.create_running_task(spec_with_owner("team"));
        let id = lease.id();
        ask_question(&server, &lease, PauseReason::Approval, "deploy?");
        server.assert_rejected(resume_request(id), "STILL_BLOCKED");
        assert_eq!(outsider.call_ok(SopPendingRequest::default()).gates, []);
        let gate = approver
            .call_ok(SopPendingRequest::default())
            .gates
            .remove(0);
        assert_eq!(
            (gate.task_id.as_str(), gate.prompt.as_str()),
            (id, "deploy?")
        );
        outsider.assert_rejected(decide_request(&gate.id, Decision::Approve), "NOT_FOUND");
        approver.call_ok(decide_request(&gate.id, Decision::Deny));
        assert_eq!(list_answers(&server, id), ["deploy? denied: because"]);
        assert_eq!(approver.call_ok(SopPendingRequest::default()).gates, []);

        ask_question(
            &server,
            &server.start_task(id),
            PauseReason::Approval,
            "roll back?",
        );
        approver.assert_rejected(decide_request(&gate.id, Decision::Approve), "GATE_CLOSED");
        server.cancel_task(id);
        assert_eq!(approver.call_ok(SopPendingRequest::default()).gates, []);
    }

    fn approval_is_rejected_from_owner_or_if_too_long_to_show(store: Store) {
        let server = Server::start(store, "");
        let request = PauseRequest {
            blocker: Some(new_blocker(PauseReason::Approval)),
            ..owner_pause_request(&server.create_task(default()).id)
        };
        server.assert_rejected(request, "INVALID_FIELD");
        let request = PauseRequest {
            blocker: Some(Blocker::new(
                PauseReason::Approval,
                "x".repeat(16 * KIB + 1),
            )),
            ..worker_pause_request(&server.create_running_task(default()), default())
        };
        server.assert_rejected(request, "TOO_LARGE");
    }

    fn decision_on_goal_reaches_next_turn(store: Store) {
        let server = Server::start(store, "");
        let id = server.admit_goal(goal_admit_request("default"));
        ask_question(
            &server,
            &server.claim_task("default"),
            PauseReason::Approval,
            "merge?",
        );
        let gate = server.call_ok(SopPendingRequest::default()).gates.remove(0);
        assert_eq!(gate.task_id, id);
        server.call_ok(decide_request(&gate.id, Decision::Approve));
        let turn = server.claim_task("default");
        assert_contains(&turn.task().spec().input, "was approved: because");
        assert_eq!(
            list_answers(&server, turn.id()),
            ["merge? approved: because"]
        );
    }

    fn answer_survives_pause_and_empty_resume(store: Store) {
        let server = Server::start(store, "");
        let id = create_answered_task(&server, default());
        server.call_ok(owner_pause_request(&id));
        server.resume_task(&id, "");
        assert_eq!(server.start_task(&id).task().resume_input, "yes");
    }

    fn goal_answer_survives_pause_and_empty_resume(store: Store) {
        let server = Server::start(store, "");
        let id = server.admit_goal(goal_admit_request("default"));
        let first_turn = server.claim_task("default");
        for input in ["use the staging database", ""] {
            server.call_ok(owner_pause_request(&id));
            server.resume_task(&id, input);
        }
        server.finalize_with_verdict(&first_turn, Verdict::Continue, "half done");
        let second_turn = server.claim_task("default");
        assert_eq!(second_turn.task().resume_input, "use the staging database");
    }

    fn second_question_does_not_inherit_first_answer(store: Store) {
        let server = Server::start(store, "");
        let id = create_answered_task(&server, default());
        let mut request = worker_pause_request(&server.start_task(&id), PauseReason::NeedsInput);
        request.blocker.as_mut().unwrap().until = Some(std::time::SystemTime::now().into());
        server.call_ok(request);
        assert_eq!(server.claim_task("default").task().resume_input, "");
    }

    fn only_operator_retry_discards_answer(store: Store) {
        let server = Server::start(store, "");
        let id = create_answered_task(&server, spec_with_attempts(2));
        server.finalize_task(&server.start_task(&id), Failed);
        let automatic_retry = server.claim_task("default");
        assert_eq!(automatic_retry.task().resume_input, "yes");
        server.finalize_task(&automatic_retry, Failed);
        server.call_ok(retry_request(&id));
        assert_eq!(server.start_task(&id).task().resume_input, "");
    }
);
