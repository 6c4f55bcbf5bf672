//! Goal turns, completion checks, and the circuit breakers that pause a goal.

use PauseReason::*;
use Verdict::{Blocked, Complete, Continue};
use progress_request::Intent;

use crate::prelude::*;

fn get_input(lease: &Lease) -> &str {
    &lease.task().spec().input
}

/// Returns the only queued or running turn or check of `goal`.
fn get_live_child(server: &Server, goal: &str) -> Task {
    let statuses = vec![Queued.into(), Running.into()];
    let mut live = server.list_tasks(TaskFilter {
        parent_id: goal.into(),
        statuses,
        ..default()
    });
    assert_eq!(live.len(), 1, "{live:?}");
    live.remove(0)
}

/// Admits a goal whose first turn reports `Complete`. Returns its id and the lease on its check.
fn start_goal_check(server: &Server) -> (String, Lease) {
    let id = server.admit_goal(goal_admit_request("coder"));
    server.finalize_with_verdict(&server.claim_task("coder"), Complete, "wrote the file");
    (id, server.claim_task("review"))
}

test_on_both_stores!(
    fn turns_run_sequentially_with_objective_and_context(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        let id = server.admit_goal(GoalAdmitRequest {
            limits: Some(token_limits(987)),
            ..goal_admit_request("coder")
        });
        let first = server.claim_task("coder");
        assert_eq!(first.task().kind(), TaskKind::GoalTurn);
        assert_eq!(first.task().spec().timeout, duration_ms(HOUR_MS));
        assert_eq!(first.task().spec().tools.as_ref().unwrap().allow.len(), 2);
        assert_eq!(first.budget.unwrap().remaining.unwrap().tokens, Some(987));
        server.assert_nothing_to_claim("coder");

        server.call_ok(usage_report_request(&first, new_usage("call", 100)));
        server.finalize_with_verdict(&first, Continue, "fixed two of five");
        let second = server.claim_task("coder");
        for expected in ["make the tests pass", "fixed two of five", "887", "verdict"] {
            assert_contains(get_input(&second), expected);
        }
        assert_eq!(server.get_goal(&id).turns, 2);
    }

    fn next_turn_waits_for_children_and_receives_their_results(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        server.admit_goal(goal_admit_request("coder"));
        let turn = server.claim_task("coder");
        server.with_token(&turn.token).create_task(TaskSpec {
            agent_id: "researcher".into(),
            ..default()
        });
        assert_eq!(
            server
                .call_ok(worker_pause_request(&turn, Children))
                .task
                .unwrap()
                .status(),
            Succeeded
        );
        server.assert_nothing_to_claim("coder");
        server.finalize_with_result(&server.claim_task("researcher"), "the API changed in 2.0");
        assert_contains(
            get_input(&server.claim_task("coder")),
            "the API changed in 2.0",
        );
    }

    fn next_turn_waits_at_most_one_turn_timeout(store: Store) {
        let server = Server::start(
            store,
            &format!("{AGENTS_CONFIG}\n[goals]\nturn_timeout = '1500ms'"),
        );
        server.admit_goal(goal_admit_request("coder"));
        let turn = server.claim_task("coder");
        server.with_token(&turn.token).create_task(TaskSpec {
            agent_id: "researcher".into(),
            ..default()
        });
        server.finalize_with_result(&turn, "asked for help");
        assert_eq!(server.claim_task("coder").task().kind(), TaskKind::GoalTurn);
    }

    fn turn_prompt_is_truncated_and_references_source_task(store: Store) {
        let server = Server::start(store, "");
        server.admit_goal(goal_admit_request(""));
        let turn = server.claim_task("default");
        server.finalize_with_result(&turn, &"é".repeat(MIB / 2));
        let next = server.claim_task("default");
        assert!(get_input(&next).len() <= MIB);
        assert!(get_input(&next).contains(turn.id()));
        assert!(get_input(&next).contains("verdict"));
    }

    fn result_text_ends_turn_without_completing_goal(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        let id = server.admit_goal(goal_admit_request("coder"));
        let request = finalize_request(&server.claim_task("coder"), Succeeded);
        server.call_ok(FinalizeRequest {
            result: "VERDICT_COMPLETE. All done!".into(),
            outcome: Outcome::Complete.into(),
            ..request
        });
        assert_eq!(get_live_child(&server, &id).kind(), TaskKind::GoalTurn);
    }

    fn only_check_verdict_completes_goal(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        let (id, check) = start_goal_check(&server);
        assert_eq!(check.task().kind(), TaskKind::GoalCheck);
        assert_eq!(server.get_status(&id), Running);
        assert_contains(get_input(&check), "make the tests pass");
        assert_contains(get_input(&check), "wrote the file");
        server.finalize_with_verdict(&check, Continue, "there is no such file");

        let turn = server.claim_task("coder");
        assert_contains(get_input(&turn), "there is no such file");
        let intent = Some(Intent::Verdict(Complete.into()));
        server.with_token(&turn.token).call_ok(ProgressRequest {
            intent,
            ..default()
        });
        server.finalize_with_result(&turn, "really wrote it");
        server.finalize_with_verdict(&server.claim_task("review"), Complete, "it is there");
        let goal = server.get_task(&id);
        assert_eq!(goal.status(), Succeeded);
        assert_eq!(goal.result, "really wrote it");
    }

    fn goal_without_verifier_pauses_for_completion_review(store: Store) {
        let server = Server::start(store, "");
        let id = server.admit_goal(goal_admit_request(""));
        server.finalize_with_verdict(&server.claim_task("default"), Complete, "done");
        server.assert_paused(&id, CompletionReview);
        server.resume_task(&id, "the docs are missing");

        let turn = server.claim_task("default");
        assert_contains(get_input(&turn), "the docs are missing");
        server.finalize_with_verdict(&turn, Complete, "done, with docs");
        let goal = server
            .call_ok(GoalCompleteRequest {
                goal_id: id,
                ..default()
            })
            .goal
            .unwrap()
            .task
            .unwrap();
        assert_eq!(goal.status(), Succeeded);
        assert_eq!(goal.result, "done, with docs");
    }

    fn inconclusive_check_pauses_goal_and_resume_reruns_only_check(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        let (id, mut check) = start_goal_check(&server);
        for (status, verdict) in [
            (Failed, Complete),
            (Succeeded, Verdict::Unspecified),
            (Succeeded, Blocked),
        ] {
            server.call_ok(FinalizeRequest {
                verdict: verdict.into(),
                ..finalize_request(&check, status)
            });
            server.assert_paused(&id, VerifierBlocked);
            server.resume_task(&id, "");
            check = server.claim_task("review");
            server.assert_nothing_to_claim("coder");
        }
        assert_eq!(server.get_goal(&id).turns, 1);
    }

    fn check_of_stale_objective_does_not_complete_goal(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        let (id, check) = start_goal_check(&server);
        let before = server.get_goal(&id).objective_revision;
        let update = GoalUpdateRequest {
            goal_id: id.clone(),
            objective: Some("and the docs".into()),
            ..default()
        };
        assert_eq!(
            server.call_ok(update).goal.unwrap().objective_revision,
            before + 1
        );
        server.finalize_with_verdict(&check, Complete, "");
        assert_contains(&get_live_child(&server, &id).spec().input, "and the docs");
    }

    fn blocked_goal_creates_no_turn_until_resumed_across_restart(store: Store) {
        let mut server = Server::start(store, "");
        let id = server.admit_goal(goal_admit_request(""));
        server.finalize_with_verdict(&server.claim_task("default"), Blocked, "may I deploy?");
        server.restart();
        server.wait_for_sweep();
        server.assert_paused(&id, NeedsInput);
        server.assert_nothing_to_claim("default");

        server.resume_task(&id, "yes, to staging");
        let turn = server.claim_task("default");
        assert_contains(get_input(&turn), "yes, to staging");
        let blocker = Some(Blocker {
            message: "to which region?".into(),
            ..new_blocker(HumanEscalation)
        });
        let paused = server.call_ok(PauseRequest {
            blocker,
            ..worker_pause_request(&turn, default())
        });
        assert_eq!(paused.task.unwrap().status(), Succeeded);
        server.assert_paused(&id, HumanEscalation);
        server.resume_task(&id, "the nearest");
        assert_contains(get_input(&server.claim_task("default")), "to which region?");
    }

    fn next_turn_waits_until_provider_is_available(store: Store) {
        let server = Server::start(store, "");
        server.admit_goal(goal_admit_request(""));
        let until = timestamp_after_ms(400);
        let blocker = Some(Blocker {
            until,
            ..new_blocker(ProviderUnavailable)
        });
        server.call_ok(PauseRequest {
            blocker,
            ..worker_pause_request(&server.claim_task("default"), default())
        });
        let started = to_system_time(server.claim_task("default").task().start_time);
        assert!(started + std::time::Duration::from_millis(1) >= to_system_time(until));
    }

    fn immediately_cleared_turn_pauses_back_off_and_count_as_no_progress(store: Store) {
        let server = Server::start(store, "");
        let id = server.admit_goal(goal_admit_request(""));
        let blocker = Some(Blocker {
            until: timestamp_after_ms(0),
            ..new_blocker(PauseReason::ExternalDependency)
        });
        let pause_turn = |turn| {
            server.call_ok(PauseRequest {
                blocker: blocker.clone(),
                ..worker_pause_request(&turn, default())
            })
        };
        server.finalize_with_result(&server.claim_task("default"), "");
        let [second, third] =
            [(); 2].map(|()| pause_turn(server.claim_task("default")).task.unwrap());
        assert!(
            to_system_time(third.start_time)
                .duration_since(to_system_time(second.end_time))
                .unwrap()
                .as_millis()
                >= 500
        );
        server.wait_for_task(&id, |goal| goal.pause_reasons() == [NoProgress]);
    }

    fn turn_waiting_for_children_discards_its_verdict(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        let id = server.admit_goal(goal_admit_request("coder"));
        let turn = server.claim_task("coder");
        server.call_ok(ProgressRequest {
            intent: Some(Intent::Verdict(Complete.into())),
            ..heartbeat_request(&turn)
        });
        server.call_ok(worker_pause_request(&turn, Children));
        assert_eq!(get_live_child(&server, &id).kind(), TaskKind::GoalTurn);
    }

    fn three_empty_or_unchanged_results_pause_goal(store: Store) {
        let server = Server::start(store, "");
        for results in [&["", "", ""][..], &["", "", "new", "new", "new", "new"]] {
            let id = server.admit_goal(goal_admit_request(""));
            for result in results {
                server.finalize_with_result(&server.claim_task("default"), result);
            }
            server.assert_paused(&id, NoProgress);
            server.assert_nothing_to_claim("default");
            server.resume_task(&id, "");
            server.finalize_with_result(&server.claim_task("default"), "");
            assert_eq!(
                server.get_status(&id),
                Running,
                "Resume resets the no-progress count"
            );
            server.cancel_task(&id);
        }
    }

    fn three_consecutive_failed_turns_pause_goal_and_success_resets_count(store: Store) {
        let server = Server::start(store, "");
        let id = server.admit_goal(goal_admit_request(""));
        let failed = server.finalize_task(&server.claim_task("default"), Failed);
        let second = server.finalize_with_result(&server.claim_task("default"), "progress");
        assert!(
            to_system_time(second.start_time)
                .duration_since(to_system_time(failed.end_time))
                .unwrap()
                .as_millis()
                >= 500
        );
        for status in [Failed, TimedOut, Failed] {
            server.finalize_task(&server.claim_task("default"), status);
        }
        server.assert_paused(&id, NoProgress);
    }

    fn goal_pauses_at_turn_limit(store: Store) {
        let server = Server::start(store, "");
        let id = server.admit_goal(goal_admit_request(""));
        for turn in 0..50 {
            server.finalize_with_result(&server.claim_task("default"), &turn.to_string());
        }
        server.assert_paused(&id, BudgetExhausted);
        server.assert_rejected(resume_request(&id), "STILL_BLOCKED");
        server.call_ok(GoalUpdateRequest {
            goal_id: id,
            limits: Some(Limits {
                turns: Some(51),
                ..default()
            }),
            ..default()
        });
        server.claim_task("default");
    }

    fn last_allowed_turn_is_still_checked(store: Store) {
        let server = Server::start(
            store,
            &format!("{AGENTS_CONFIG}\n[goals]\nlimits = {{ turns = 1 }}"),
        );
        let (id, check) = start_goal_check(&server);
        server.finalize_with_verdict(&check, Complete, "");
        assert_eq!(server.get_status(&id), Succeeded);
    }

    fn lost_turn_is_replaced_and_its_late_result_is_ignored(store: Store) {
        let server = Server::start(store, "");
        let id = server.admit_goal(goal_admit_request(""));
        let lost = server.start_and_expire_lease(&get_live_child(&server, &id).id);
        let next = server.claim_task("default");
        server.finalize_with_verdict(&lost, Complete, "late");
        assert_eq!(server.get_status(&id), Running);
        assert_eq!(&*get_live_child(&server, &id).id, next.id());
    }

    fn lost_check_with_pause_intent_is_not_restored(store: Store) {
        let server = Server::start(
            store,
            &format!("{AGENTS_CONFIG}\n[tasks]\nrecovery_grace = '1ms'"),
        );
        let (id, check) = start_goal_check(&server);
        server.call_ok(ProgressRequest {
            intent: Some(Intent::Pause(new_blocker(NeedsInput))),
            ..heartbeat_request(&check)
        });
        let short_lease_request = RecoverRequest {
            task: task_ref(check.id()),
            lease_ttl: duration_ms(50),
            ..default()
        };
        let check = server.call_ok(short_lease_request).lease.unwrap();
        server.wait_for_status(check.id(), Lost);
        assert_eq!(server.finalize_with_result(&check, "").status(), Cancelled);
        server.assert_paused(&id, VerifierBlocked);
    }

    fn lost_turn_pauses_goal_when_recovery_is_pause(store: Store) {
        let server = Server::start(store, "[goals]\nrecovery = 'pause'");
        let id = server.admit_goal(goal_admit_request(""));
        server.start_and_expire_lease(&get_live_child(&server, &id).id);
        server.assert_paused(&id, WorkerLost);
    }

    fn sticky_goal_stays_on_host_of_first_turn(store: Store) {
        let server = Server::start(
            store,
            "[agents.default]\nsticky = true\nverifier = 'review'",
        );
        let claim_on_host = |host: &str| {
            server
                .call_ok(ClaimRequest {
                    queues: to_strings(&["default", "review"]),
                    host: host.into(),
                    ..default()
                })
                .leases
                .pop()
        };
        let id = server.admit_goal(goal_admit_request(""));
        server.finalize_with_verdict(&claim_on_host("a").unwrap(), Continue, "one");
        for result in ["turn", "check"] {
            assert_eq!(claim_on_host("b"), None);
            assert_eq!(claim_on_host(""), None);
            server.finalize_with_verdict(&claim_on_host("a").unwrap(), Complete, result);
        }
        assert_eq!(server.get_status(&id), Succeeded);
    }

    fn descendants_of_paused_goal_are_not_dispatched(store: Store) {
        let server = Server::start(store, "");
        let id = server.admit_goal(goal_admit_request(""));
        let turn = server.claim_task("default");
        let child = server.with_token(&turn.token).create_task(default()).id;
        server.call_ok(owner_pause_request(&id));
        server.finalize_with_result(&turn, "");
        server.assert_nothing_to_claim("default");
        server.resume_task(&id, "");
        assert_eq!(
            collect_leased_ids(&server.claim_all_tasks("default")),
            [child]
        );
    }

    fn ending_goal_permanently_cancels_descendants(store: Store) {
        let server = Server::start(store, "");
        let id = server.admit_goal(goal_admit_request(""));
        let turn = server.claim_task("default");
        let child = server.with_token(&turn.token).create_task(default()).id;
        server.call_ok(GoalCompleteRequest {
            goal_id: id.clone(),
            result: "good enough".into(),
        });
        assert!(server.call_ok(heartbeat_request(&turn)).cancel_requested);
        server.finalize_task(&turn, Cancelled);
        assert_eq!(server.get_status(&child), Cancelled);
        assert_eq!(server.get_task(&id).result, "good enough");
        server.assert_rejected(retry_request(&child), "PARENT_CLOSED");
        server.assert_rejected(retry_request(turn.id()), "WRONG_STATUS");
    }

    fn cancelled_goal_creates_no_turn_and_records_late_usage(store: Store) {
        let server = Server::start(store, "");
        let id = server.admit_goal(goal_admit_request(""));
        let turn = server.claim_task("default");
        server.cancel_task(&id);
        server.finalize_with_verdict(&turn, Continue, "more to do");
        assert_eq!(server.get_status(&id), Cancelled);
        assert!(
            server
                .call_ok(usage_report_request(&turn, new_usage("late", 40)))
                .stop
        );
        assert_eq!(
            server.get_goal(&id).budget.unwrap().used.unwrap().tokens,
            40
        );

        server.assert_rejected(retry_request(&id), "WRONG_STATUS");
        server.assert_rejected(
            GoalCompleteRequest {
                goal_id: id,
                ..default()
            },
            "WRONG_STATUS",
        );
        server.assert_nothing_to_claim("default");
    }

    fn goal_continues_after_sigkill_at_each_stage(store: Store) {
        let mut server = Server::start(store, AGENTS_CONFIG);
        let id = server.admit_goal(GoalAdmitRequest {
            limits: Some(token_limits(100)),
            owner_key: "ann".into(),
            ..goal_admit_request("coder")
        });
        server.restart();
        let turn = server.claim_task("coder");
        server.call_ok(usage_reserve_request(&turn, "one", 60));
        server.restart();
        server.assert_rejected(usage_reserve_request(&turn, "two", 60), "BUDGET_RESERVED");
        server.call_ok(usage_report_request(&turn, new_usage("one", 30)));
        server.with_token(&turn.token).create_task(TaskSpec {
            agent_id: "researcher".into(),
            ..default()
        });
        server.finalize_with_verdict(&turn, Continue, "asked");
        server.restart();
        server.assert_nothing_to_claim("coder");
        server.finalize_with_verdict(
            &server.claim_task("researcher"),
            Verdict::Unspecified,
            "found it",
        );
        server.restart();
        let turn = server.claim_task("coder");
        assert_contains(get_input(&turn), "found it");
        server.finalize_with_verdict(&turn, Complete, "done");
        server.restart();
        let check = server.claim_task("review");
        server.restart();
        server.finalize_with_verdict(&check, Complete, "");
        server.restart();

        let goal = server.get_goal(&id);
        assert_eq!(goal.turns, 2);
        assert_eq!(goal.budget.unwrap().used.unwrap().tokens, 30);
        assert_eq!(
            goal.task
                .map(|task| (task.status(), task.delivery_status())),
            Some((Succeeded, DeliveryStatus::Pending))
        );
        assert_eq!(server.list_tasks(default()).len(), 5);
        assert_eq!(
            server.call_ok(StatsRequest::default()).pending_deliveries,
            1
        );
    }
);
