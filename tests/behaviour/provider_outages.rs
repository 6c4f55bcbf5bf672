//! Pauses for an unavailable model provider. `tests/simulation/outages.rs` covers long outages.

use crate::prelude::*;

fn pause_for_provider(server: &Server, lease: &Lease) -> PauseResponse {
    server.call_ok(worker_pause_request(
        lease,
        PauseReason::ProviderUnavailable,
    ))
}

test_on_both_stores!(
    fn limited_task_resumes_after_backoff_with_its_attempts(store: Store) {
        let mut server = Server::start(store, "");
        let lease = server.create_running_task(TaskSpec {
            limits: Some(token_limits(100)),
            ..spec_with_attempts(2)
        });
        let response = pause_for_provider(&server, &lease);
        assert_eq!(response.claim_delay.unwrap().seconds, 2);
        let blockers = response.task.unwrap().blockers;
        assert_eq!(blockers.len(), 1);
        assert!(!blockers[0].requires_human_action());

        server.restart();
        let response = pause_for_provider(&server, &server.claim_task("default"));
        assert_eq!(response.claim_delay.unwrap().seconds, 4);
        server.resume_task(lease.id(), "");
        let failed = server.call_ok(FinalizeRequest {
            usage: vec![new_usage("a", 1)],
            ..finalize_request(&server.claim_task("default"), Failed)
        });
        assert_eq!(failed.task.unwrap().status(), Queued);
    }

    fn repeated_turn_keeps_its_number_feedback_and_answer(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        let id = server.admit_goal(GoalAdmitRequest {
            limits: Some(Limits {
                turns: Some(2),
                ..token_limits(100)
            }),
            ..goal_admit_request("coder")
        });
        server.finalize_with_verdict(&server.claim_task("coder"), Verdict::Complete, "a claim");
        let check = server.claim_task("review");
        server.call_ok(owner_pause_request(&id));
        server.finalize_with_verdict(&check, Verdict::Continue, "the feedback");
        server.resume_task(&id, "the answer");
        for _ in 0..4 {
            let response = pause_for_provider(&server, &server.claim_task("coder"));
            assert!(response.claim_delay.is_some());
            server.assert_paused(&id, PauseReason::ProviderUnavailable);
            assert_eq!(server.get_goal(&id).turns, 1);
            server.resume_task(&id, "");
        }
        let turn = server.claim_task("coder");
        for expected_text in [
            "a claim",
            "the feedback",
            "the answer",
            "turn 2 of at most 2",
        ] {
            assert_contains(&turn.task().spec().input, expected_text);
        }
    }

    fn budget_stop_takes_precedence_over_provider_pause(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(TaskSpec {
            limits: Some(token_limits(100)),
            ..default()
        });
        server.assert_rejected(usage_reserve_request(&lease, "a", 101), "BUDGET_EXHAUSTED");
        for _ in 0..2 {
            assert_eq!(pause_for_provider(&server, &lease).claim_delay, None);
            server.assert_paused(lease.id(), PauseReason::BudgetExhausted);
        }
    }
);
