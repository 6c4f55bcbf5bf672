//! Sending and receiving messages, and pausing until one arrives.

use std::thread;

use crate::prelude::*;

fn send_on_topic(server: &Server, id: &str, topic: &str) {
    server.call_ok(SendMessageRequest {
        topic: topic.into(),
        ..send_request(id, topic)
    });
}

fn receive_texts(server: &TestClient, request: ReceiveMessagesRequest) -> Vec<String> {
    let messages = server.call_ok(request).messages;
    messages.into_iter().map(|message| message.text).collect()
}

fn pause_for_message(server: &Server, lease: &Lease, blocker: Blocker) -> Task {
    let request = PauseRequest {
        blocker: Some(blocker),
        ..worker_pause_request(lease, PauseReason::Message)
    };
    server.call_ok(request).task.unwrap()
}

test_on_both_stores!(
    fn messages_arrive_once_and_in_order_across_restart(store: Store) {
        let mut server = Server::start(store, "");
        let id = server.create_task(default()).id;
        let first = SendMessageRequest {
            message_id: "m".into(),
            ..send_request(&id, "first\0")
        };
        assert!(!server.call_ok(first.clone()).existed);
        server.call_ok(send_request(&id, "second"));
        server.restart();
        let lease = server.start_task(&id);
        assert_eq!(lease.task().pending_message_count, 2);
        let request = ReceiveMessagesRequest {
            max_messages: 1,
            request_id: "r".into(),
            ..receive_messages_request(&lease)
        };
        for _ in 0..2 {
            assert_eq!(receive_texts(&server, request.clone()), ["first\0"]);
        }
        assert_eq!(
            receive_texts(&server, receive_messages_request(&lease)),
            ["second"]
        );
        assert_eq!(
            receive_texts(&server, receive_messages_request(&lease)),
            [""; 0]
        );
        let task = server.finalize_task(&lease, Succeeded);
        assert_eq!(task.pending_message_count, 0);
        assert!(server.call_ok(first).existed);
        server.assert_rejected(send_request(&id, "late"), "WRONG_STATUS");
    }

    fn message_is_offered_again_until_attempt_pauses(store: Store) {
        let server = Server::start(store, "");
        let id = server.create_task(spec_with_attempts(9)).id;
        server.call_ok(send_request(&id, "hello"));
        let failed = server.start_task(&id);
        assert_eq!(
            receive_texts(&server, receive_messages_request(&failed)),
            ["hello"]
        );
        server.finalize_task(&failed, Failed);
        for reason in [PauseReason::ProviderUnavailable, PauseReason::NeedsInput] {
            let lease = server.claim_task("default");
            assert_eq!(
                receive_texts(&server, receive_messages_request(&lease)),
                ["hello"]
            );
            server.call_ok(worker_pause_request(&lease, reason));
            server.resume_task(&id, "");
        }
        let last = server.claim_task("default");
        assert_eq!(
            receive_texts(&server, receive_messages_request(&last)),
            [""; 0]
        );
        server.assert_rejected(receive_messages_request(&failed), "LEASE_LOST");
    }

    fn only_its_step_acknowledges_message_received_for_step(store: Store) {
        let server = Server::start(store, "");
        let id = server.create_task(spec_with_attempts(9)).id;
        server.call_ok(send_request(&id, "hello"));
        let receive_in_step = |lease: &Lease| {
            let request = ReceiveMessagesRequest {
                step: "read".into(),
                ..receive_messages_request(lease)
            };
            receive_texts(&server, request)
        };
        let paused = server.start_task(&id);
        assert_eq!(receive_in_step(&paused), ["hello"]);
        server.call_ok(save_step_request(&paused, "other", ""));
        let task = pause_for_message(&server, &paused, Blocker::for_message("", None));
        assert_eq!(task.status(), Paused);
        server.resume_task(&id, "");

        let failed = server.claim_task("default");
        assert_eq!(receive_in_step(&failed), ["hello"]);
        server.call_ok(save_step_request(&failed, "read", "hello"));
        server.finalize_task(&failed, Failed);
        assert_eq!(receive_in_step(&server.claim_task("default")), [""; 0]);
    }

    fn long_polls_receive_their_own_topics(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(default());
        thread::scope(|scope| {
            let receivers = ["a", "b"].map(|topic| {
                let request = ReceiveMessagesRequest {
                    topic: topic.into(),
                    wait: duration_ms(25_000),
                    ..receive_messages_request(&lease)
                };
                let client: &TestClient = &server;
                scope.spawn(move || receive_texts(client, request))
            });
            let [first, second] = receivers;
            send_on_topic(&server, lease.id(), "b");
            assert_eq!(second.join().unwrap(), ["b"]);
            send_on_topic(&server, lease.id(), "a");
            assert_eq!(first.join().unwrap(), ["a"]);
        });
    }

    fn pause_ends_only_for_its_topic(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(spec_with_attempts(1));
        let id = lease.id();
        pause_for_message(&server, &lease, Blocker::for_message("reply", None));
        send_on_topic(&server, id, "other");
        server.assert_paused(id, PauseReason::Message);
        send_on_topic(&server, id, "reply");

        // A message that was sent before the pause ends it too.
        let resumed = server.claim_task("default");
        let task = pause_for_message(&server, &resumed, Blocker::for_message("", None));
        assert_eq!(task.status(), Queued);
        let request = receive_messages_request(&server.claim_task("default"));
        assert_eq!(receive_texts(&server, request), ["other", "reply"]);
    }

    fn timeout_is_reported_once_to_each_attempt_until_acknowledged(store: Store) {
        let server = Server::start(store, "");
        let first = server.create_running_task(spec_with_attempts(9));
        let blocker = Blocker::for_message("", timestamp_after_ms(1));
        pause_for_message(&server, &first, blocker);
        let wait_for_message = |lease: &Lease| {
            server.call_ok(ReceiveMessagesRequest {
                will_pause: true,
                ..receive_messages_request(lease)
            })
        };
        for _ in 0..2 {
            let lease = server.claim_task("default");
            assert_eq!(server.call_ok(receive_messages_request(&lease)), default());
            assert!(wait_for_message(&lease).timed_out);
            assert_eq!(wait_for_message(&lease), default());
            server.finalize_task(&lease, Failed);
        }
        server.call_ok(send_request(first.id(), "late"));
        let last = server.claim_task("default");
        assert_eq!(wait_for_message(&last).messages.len(), 1);
        assert_eq!(wait_for_message(&last), default());
    }

    fn goal_message_reaches_live_turn_or_next_prompt(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        let id = server.admit_goal(goal_admit_request("default"));
        let first = server.claim_task("default");
        server.call_ok(send_request(&id, "read live"));
        assert_eq!(
            receive_texts(&server, receive_messages_request(&first)),
            ["read live"]
        );
        server.call_ok(send_request(first.id(), "left unread"));
        server.finalize_with_verdict(&first, Verdict::Continue, "one");

        let second = server.claim_task("default");
        assert!(!second.task().spec().input.contains("read live"));
        assert_contains(&second.task().spec().input, "left unread");
        assert_eq!(
            receive_texts(&server, receive_messages_request(&second)),
            [""; 0]
        );
        server.finalize_task(&second, Failed);

        let third = server.claim_task("default");
        assert_contains(&third.task().spec().input, "left unread");
        pause_for_message(&server, &third, Blocker::for_message("", None));
        server.assert_paused(&id, PauseReason::Message);
        server.call_ok(send_request(&id, "wake up"));
        let fourth = server.claim_task("default");
        assert!(!fourth.task().spec().input.contains("left unread"));
        assert_contains(&fourth.task().spec().input, "wake up");
    }

    fn goal_with_unread_message_takes_another_turn_after_its_check(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        let id = server.admit_goal(goal_admit_request("coder"));
        server.finalize_with_verdict(&server.claim_task("coder"), Verdict::Complete, "done");
        let check = server.claim_task("review");
        server.call_ok(send_request(&id, "one more thing"));
        server.finalize_with_verdict(&check, Verdict::Complete, "");
        let turn = server.claim_task("coder");
        assert_contains(&turn.task().spec().input, "one more thing");
        server.finalize_with_verdict(&turn, Verdict::Complete, "done again");
        server.finalize_with_verdict(&server.claim_task("review"), Verdict::Complete, "");
        assert_eq!(server.get_status(&id), Succeeded);
    }

    fn send_rejects_invalid_message_and_full_inbox(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(default());
        let id = lease.id();
        server.assert_rejected(send_request(id, ""), "INVALID_FIELD");
        server.assert_rejected(send_request(id, &"x".repeat(64 * KIB + 1)), "TOO_LARGE");
        let flow_id = server.create_flow(default());
        server.assert_rejected(send_request(&flow_id, "x"), "WRONG_STATUS");
        let model = server.with_token(&lease.token);
        model.assert_rejected(send_request(id, "to itself"), "NOT_ALLOWED");

        let large = send_request(id, &"x".repeat(64 * KIB));
        for _ in 0..31 {
            server.call_ok(large.clone());
        }
        server.assert_rejected(large.clone(), "INBOX_FULL");
        assert_eq!(
            receive_texts(&server, receive_messages_request(&lease)).len(),
            31
        );
        pause_for_message(&server, &lease, Blocker::for_message("", None));
        server.call_ok(large);
    }
);
