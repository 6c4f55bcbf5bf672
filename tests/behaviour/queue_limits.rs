//! SetQueue's limits on running tasks, starts and backlogs.

use std::time::Duration;

use crate::prelude::*;

fn with_max_running(max_running: i32) -> QueueSettings {
    QueueSettings {
        max_running,
        ..default()
    }
}

fn with_rate(count: i32, period_ms: u64) -> QueueSettings {
    QueueSettings {
        rate: new_rate(count, period_ms),
        ..default()
    }
}

fn long_poll_request() -> ClaimRequest {
    ClaimRequest {
        wait: duration_ms(25_000),
        ..default()
    }
}

test_on_both_stores!(
    fn running_limit_counts_every_owner_and_earlier_leases(store: Store) {
        let mut server = Server::start(store, "");
        let earlier_lease = server.create_running_task(spec_with_owner("ann"));
        server.set_queue("default", with_max_running(3));
        let ids = server.create_tasks(&spec_with_owner("bob"), 6);
        let leases = server.claim_all_tasks("default");
        assert_eq!(collect_leased_ids(&leases), ids[..2]);

        server.restart();
        let other_ids = server.create_tasks(&spec_with_queue("other"), 2);
        let other_leases = server.claim_tasks(&["default", "other"], 10);
        assert_eq!(collect_leased_ids(&other_leases), other_ids);
        server.assert_rejected(start_request(&ids[5]), "NOT_READY");
        let waiting_tasks = [
            server.get_task(&ids[2]),
            server.create_task(default()),
            server.list_tasks(default()).remove(0),
        ];
        for task in waiting_tasks {
            assert_eq!(task.waiting_for(), WaitingFor::QueueRunningLimit);
        }

        server.finalize_task(&earlier_lease, Succeeded);
        assert_eq!(server.get_task(&ids[2]).waiting_for(), WaitingFor::Worker);
        assert_eq!(server.claim_all_tasks("default").len(), 1);
    }

    fn long_poll_ends_when_running_limit_has_room(store: Store) {
        let server = Server::start(store, "");
        server.set_queue("default", with_max_running(1));
        let ids = server.create_tasks(&default(), 4);
        let lease = server.claim_task("default");
        let assert_next_claim = |expected_id: &str, release: &dyn Fn()| {
            let claim = server.spawn_call(long_poll_request());
            server.assert_nothing_to_claim("default");
            release();
            assert_eq!(claim.wait_for_reply().unwrap().leases[0].id(), expected_id);
        };
        assert_next_claim(&ids[1], &|| drop(server.finalize_task(&lease, Succeeded)));
        assert_next_claim(&ids[2], &|| {
            server.set_queue("default", with_max_running(2))
        });
        assert_next_claim(&ids[3], &|| server.set_queue("default", default()));
    }

    fn rate_counts_claims_and_starts_across_restart(store: Store) {
        let mut server = Server::start(store, "");
        server.set_queue("default", with_rate(3, HOUR_MS));
        let ids = server.create_tasks(&default(), 5);
        server.finalize_task(&server.start_task(&ids[0]), Succeeded);
        assert_eq!(server.claim_all_tasks("default").len(), 2);

        server.restart();
        server.assert_nothing_to_claim("default");
        server.assert_rejected(start_request(&ids[4]), "NOT_READY");
        let waiting_for = server.get_task(&ids[4]).waiting_for();
        assert_eq!(waiting_for, WaitingFor::QueueRateLimit);
        server.set_queue("default", with_rate(4, HOUR_MS));
        assert_eq!(server.claim_all_tasks("default").len(), 1);
    }

    fn long_poll_ends_when_rate_has_room(store: Store) {
        let server = Server::start(store, "");
        server.set_queue("default", with_rate(2, 200));
        server.create_tasks(&default(), 6);
        let start_times =
            [(); 6].map(|()| to_system_time(server.claim_task("default").task().start_time));
        for [first, _, third] in start_times.array_windows() {
            assert!(*third >= *first + Duration::from_millis(200));
        }
    }

    fn backlog_limit_rejects_only_new_tasks_of_its_owner(store: Store) {
        let server = Server::start(store, "");
        let delayed_spec = TaskSpec {
            not_before: timestamp_after_ms(HOUR_MS),
            run_id: "delayed".into(),
            ..spec_with_owner("ann")
        };
        let delayed_id = server.create_task(delayed_spec.clone()).id;
        let settings = QueueSettings {
            max_queued_per_owner: 3,
            ..default()
        };
        server.set_queue("default", settings);
        let tasks = vec![spec_with_owner("ann"); 3];
        server.assert_rejected(BatchCreateQueuedRequest { tasks }, "QUEUE_FULL");
        let ids = server.create_tasks(&spec_with_owner("ann"), 2);
        let assert_full =
            || server.assert_rejected(create_request(spec_with_owner("ann")), "QUEUE_FULL");
        assert_full();
        assert_eq!(server.create_task(delayed_spec).id, delayed_id);
        server.create_tasks(&spec_with_owner("bob"), 3);

        server.finalize_task(&server.start_task(&ids[0]), Failed);
        server.cancel_task(&delayed_id);
        server.create_tasks(&spec_with_owner("ann"), 2);
        assert_full();
        server.call_ok(retry_request(&ids[0]));
        assert_eq!(server.get_status(&ids[0]), Queued);
    }
);

#[test]
fn set_queue_validates_and_stats_show_settings() {
    let server = Server::start(Store::Sqlite, "");
    let negative_backlog = QueueSettings {
        max_queued_per_owner: -1,
        ..default()
    };
    for settings in [
        with_max_running(-1),
        with_rate(0, 1000),
        with_rate(1, 0),
        negative_backlog,
    ] {
        server.assert_rejected(set_queue_request("mail", settings), "INVALID_FIELD");
    }
    server.assert_rejected(set_queue_request("", default()), "INVALID_FIELD");

    server.set_queue("mail", with_rate(5, 1000));
    let queues = server.call_ok(StatsRequest::default()).queues;
    assert_eq!(queues[0].settings, Some(with_rate(5, 1000)));
    server.set_queue("mail", default());
    assert_eq!(server.call_ok(StatsRequest::default()).queues, []);
}
