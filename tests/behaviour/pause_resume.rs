//! Pausing for input, a time or child tasks, without holding a lease.

use progress_request::Intent;

use crate::prelude::*;

test_on_both_stores!(
    fn resume_input_and_checkpoint_reach_next_attempt(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(default());
        let waiter = server.spawn_call(WaitRequest {
            task: task_ref(lease.id()),
            wait: None,
        });
        server.call_ok(PauseRequest {
            lease_token: lease.token.clone(),
            checkpoint: Some("step 3".into()),
            ..default()
        });
        let paused = waiter.wait_for_reply().unwrap().task.unwrap();
        assert_eq!(paused.pause_reasons(), vec![PauseReason::NeedsInput]);
        assert_eq!(paused.lease_expire_time, None);
        server.assert_rejected(heartbeat_request(&lease), "LEASE_LOST");

        let stale = ResumeRequest {
            expected_revision: paused.revision - 1,
            ..resume_request(lease.id())
        };
        server.assert_rejected(stale, "REVISION_MISMATCH");
        server.resume_task(lease.id(), "use the blue one");
        let task = server.claim_task("default").task.unwrap();
        assert_eq!(task.checkpoint, "step 3");
        assert_eq!(task.resume_input, "use the blue one");
        assert_eq!(task.blockers, vec![]);
    }

    fn blocker_clears_at_its_until_time(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(default());
        let until = timestamp_after_ms(300);
        let blocker = Some(Blocker {
            until,
            ..new_blocker(PauseReason::ExternalDependency)
        });
        server.call_ok(PauseRequest {
            blocker,
            ..worker_pause_request(&lease, default())
        });
        server.claim_task("default");
        let history = server.get_history(lease.id());
        assert!(
            to_system_time(history.last().unwrap().time) + std::time::Duration::from_millis(1)
                >= to_system_time(until)
        );
    }

    fn paused_parent_waits_for_all_descendants(store: Store) {
        let server = Server::start(store, "");
        let parent = server.create_running_task(default());
        let child = server.create_running_task(spec_with_parent(parent.id()));
        let grandchild = server.create_running_task(spec_with_parent(child.id()));
        server.call_ok(worker_pause_request(&parent, PauseReason::Children));

        server.finalize_with_result(&child, "");
        server.assert_paused(parent.id(), PauseReason::Children);
        server.finalize_task(&grandchild, Failed);
        assert_eq!(server.get_status(parent.id()), Queued);
    }

    fn children_of_waiting_parent_are_dispatched(store: Store) {
        let server = Server::start(store, "");
        let parent = server.create_running_task(default());
        let child = server.create_task(spec_with_parent(parent.id())).id;
        server.call_ok(worker_pause_request(&parent, PauseReason::Children));
        assert_eq!(
            collect_leased_ids(&server.claim_all_tasks("default")),
            [child]
        );
    }

    fn immediately_cleared_pause_is_backed_off(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(default());
        server.call_ok(worker_pause_request(&lease, PauseReason::Children));
        let next = server.claim_task("default");
        let history = server.get_history(next.id());
        let elapsed = to_system_time(history.last().unwrap().time)
            .duration_since(to_system_time(history[0].time))
            .unwrap();
        assert!(
            elapsed.as_millis() >= 400,
            "dispatched again after {elapsed:?}"
        );
    }

    fn model_pause_intent_applies_only_if_worker_succeeds(store: Store) {
        let server = Server::start(store, "");
        for (reported, expected) in [(Succeeded, Paused), (Failed, Failed)] {
            let lease = server.create_running_task(default());
            let intent = Some(Intent::Pause(Blocker {
                message: "which?".into(),
                ..new_blocker(PauseReason::NeedsInput)
            }));
            server.with_token(&lease.token).call_ok(ProgressRequest {
                intent,
                ..default()
            });
            assert_eq!(server.get_status(lease.id()), Running);
            let task = server.finalize_task(&lease, reported);
            assert_eq!(task.status(), expected);
            assert_eq!(
                task.blockers
                    .iter()
                    .any(|blocker| blocker.message == "which?"),
                expected == Paused
            );
        }
    }

    fn pause_rejects_server_only_reasons(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(default());
        for reason in [PauseReason::CompletionReview, PauseReason::BudgetExhausted] {
            server.assert_rejected(worker_pause_request(&lease, reason), "INVALID_FIELD");
            let intent = Some(Intent::Pause(new_blocker(reason)));
            server.assert_rejected(
                ProgressRequest {
                    intent,
                    ..heartbeat_request(&lease)
                },
                "INVALID_FIELD",
            );
        }
    }

    fn paused_task_is_never_marked_lost(store: Store) {
        let server = Server::start(store, "[tasks]\nrecovery_grace = '1ms'");
        let [paused, unrenewed] =
            [(); 2].map(|()| server.start_task_with_ttl(&server.create_task(default()).id, 1500));
        server.call_ok(worker_pause_request(&paused, PauseReason::HumanEscalation));
        server.wait_for_status(unrenewed.id(), Lost);
        server.assert_paused(paused.id(), PauseReason::HumanEscalation);
    }
);
