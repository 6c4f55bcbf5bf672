//! Saved steps, and the requeueing of an interrupted attempt.

use crate::prelude::*;

fn list_request(id: &str) -> ListStepsRequest {
    ListStepsRequest {
        task: task_ref(id),
        ..default()
    }
}

test_on_both_stores!(
    fn step_is_stored_once_and_fenced_by_lease(store: Store) {
        let mut server = Server::start(store, "");
        let first = server.create_running_task(default());
        let saved = server.call_ok(save_step_request(&first, "call", "paid\0"));
        assert!(!saved.existed);
        server.finalize_task(&first, Failed);
        server.assert_rejected(save_step_request(&first, "late", ""), "LEASE_LOST");
        server.restart();
        server.call_ok(retry_request(first.id()));
        let second = server.start_task(first.id());
        assert_eq!(second.task().step_count, 1);
        let repeated = server.call_ok(save_step_request(&second, "call", "other"));
        assert!(repeated.existed);
        assert_eq!(repeated.step, saved.step);
        let step = saved.step.unwrap();
        assert_eq!((step.result.as_str(), step.attempt), ("paid\0", 1));
    }

    fn list_pages_by_size_and_filters_by_name(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(default());
        let names = ["e", "d", "c", "b", "a"];
        for name in names {
            server.call_ok(save_step_request(&lease, name, &name.repeat(MIB)));
        }
        let first_page = server.call_ok(list_request(lease.id()));
        let second_page = server.call_ok(ListStepsRequest {
            page_token: first_page.next_page_token,
            ..list_request(lease.id())
        });
        assert_eq!(second_page.next_page_token, "");
        let steps = first_page.steps.iter().chain(&second_page.steps);
        assert!(steps.map(|step| &step.name).eq(names));
        for (name, expected_count) in [("c", 1), ("missing", 0)] {
            let response = server.call_ok(ListStepsRequest {
                name: name.into(),
                ..list_request(lease.id())
            });
            assert_eq!(response.steps.len(), expected_count);
        }
    }

    fn save_rejects_invalid_step_and_attempt_that_will_pause(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(default());
        server.assert_rejected(save_step_request(&lease, "", ""), "INVALID_FIELD");
        server.assert_rejected(save_step_request(&lease, &"n".repeat(513), ""), "TOO_LARGE");
        server.assert_rejected(
            save_step_request(&lease, "n", &"x".repeat(MIB + 1)),
            "TOO_LARGE",
        );
        let intent = ProgressRequest::for_pause(new_blocker(PauseReason::NeedsInput), None);
        server.with_token(&lease.token).call_ok(intent);
        server.assert_rejected(save_step_request(&lease, "n", ""), "WRONG_STATUS");
    }

    fn interrupted_attempt_is_requeued_only_with_step_or_checkpoint(store: Store) {
        let server = Server::start(store, "");
        let interrupt = |lease: &Lease| {
            let request = FinalizeRequest {
                interrupted: true,
                ..finalize_request(lease, Failed)
            };
            server.call_ok(request).task.unwrap().status()
        };
        assert_eq!(interrupt(&server.create_running_task(default())), Failed);

        let with_checkpoint = server.create_running_task(default());
        server.call_ok(ProgressRequest {
            checkpoint: Some("half".into()),
            ..heartbeat_request(&with_checkpoint)
        });
        assert_eq!(interrupt(&with_checkpoint), Queued);
        let cancelled = server.start_task(with_checkpoint.id());
        server.cancel_task(cancelled.id());
        assert_ne!(interrupt(&cancelled), Queued);

        let with_step = server.create_running_task(spec_with_attempts(2));
        server.call_ok(save_step_request(&with_step, "call", ""));
        assert_eq!(interrupt(&with_step), Queued);
        let second = server.start_task(with_step.id());
        assert_eq!(server.finalize_task(&second, Failed).status(), Queued);
    }
);
