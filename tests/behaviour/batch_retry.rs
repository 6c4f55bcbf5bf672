//! BatchRetry, and the filters on time and error that select its tasks.

use crate::prelude::*;

fn create_failed_task(server: &Server, error: &str) -> Task {
    let request = FinalizeRequest {
        error: error.into(),
        ..finalize_request(&server.create_running_task(default()), Failed)
    };
    server.call_ok(request).task.unwrap()
}

/// Returns the retried count and the skipped count.
fn retry_matching(client: &TestClient, filter: TaskFilter, dry_run: bool) -> (i64, i64) {
    let filter = Some(filter);
    let response = client.call_ok(BatchRetryRequest { filter, dry_run });
    (response.retried, response.skipped)
}

fn filter_by_status(status: TaskStatus) -> TaskFilter {
    TaskFilter {
        statuses: vec![status.into()],
        ..default()
    }
}

test_on_both_stores!(
    fn list_filters_by_creation_time_and_error(store: Store) {
        let server = Server::start(store, "");
        let [first, second, third] = ["HTTP 529 Overloaded", "100% full", "overloaded again"]
            .map(|error| create_failed_task(&server, error));
        let list_ids = |since, until, error: &str| -> Vec<String> {
            let filter = TaskFilter {
                since,
                until,
                error: error.into(),
                ..default()
            };
            let tasks = server.list_tasks(filter);
            tasks.into_iter().map(|task| task.id).collect()
        };
        assert_eq!(
            list_ids(second.create_time, None, ""),
            [&*third.id, &*second.id]
        );
        assert_eq!(list_ids(None, second.create_time, ""), [&*first.id]);
        assert_eq!(
            list_ids(second.create_time, third.create_time, ""),
            [&*second.id]
        );
        assert_eq!(list_ids(third.create_time, first.create_time, ""), [""; 0]);
        assert_eq!(list_ids(None, None, "OVERLOADED"), [&*third.id, &*first.id]);
        assert_eq!(list_ids(None, None, "%"), [&*second.id]);
    }

    fn batch_retry_requeues_every_page_of_matches(store: Store) {
        let server = Server::start(store, "");
        for _ in 0..2 {
            server.create_tasks(&default(), 550);
            let requests = Vec::from_iter(server.claim_all_tasks("default").iter().map(|lease| {
                FinalizeRequest {
                    error: "overloaded".into(),
                    ..finalize_request(lease, Failed)
                }
            }));
            server.call_ok(BatchFinalizeRequest { requests });
        }
        let other = create_failed_task(&server, "bad input");
        let filter = TaskFilter {
            error: "overloaded".into(),
            ..default()
        };
        assert_eq!(retry_matching(&server, filter.clone(), true), (1100, 0));
        server.assert_nothing_to_claim("default");
        assert_eq!(retry_matching(&server, filter.clone(), false), (1100, 0));
        assert_eq!(server.list_tasks(filter_by_status(Failed)), [other]);
        assert_eq!(retry_matching(&server, filter, false), (0, 0));
    }
);

#[test]
fn time_filters_find_tasks_created_after_clock_stepped_back() {
    let Some((clock, mut server)) = FakeClock::prepare_server(Store::Sqlite, "") else {
        return;
    };
    server.start_process();
    let first = server.create_task(default());
    clock.set_offset(-3600);
    let second = wait_until("the clock to step back", || {
        let task = server.create_task(default());
        (to_system_time(task.create_time) < to_system_time(first.create_time)).then_some(task)
    });
    let filter = TaskFilter {
        since: second.create_time,
        until: timestamp_after_ms(0).map(|mut time| {
            time.seconds -= 1800;
            time
        }),
        ..default()
    };
    assert_eq!(server.list_tasks(filter), [second]);
}

#[test]
fn batch_retry_reverts_cancel_only_if_filter_names_that_status() {
    let server = Server::start(Store::Sqlite, "");
    for status in [Queued, Succeeded, Failed, TimedOut, Cancelled] {
        server.create_task_in_status(status, default());
    }
    let filter = TaskFilter {
        queues: to_strings(&["default"]),
        ..default()
    };
    assert_eq!(retry_matching(&server, filter, false), (2, 0));
    assert_eq!(
        retry_matching(&server, filter_by_status(Succeeded), false),
        (0, 0)
    );
    assert_eq!(
        retry_matching(&server, filter_by_status(Cancelled), false),
        (1, 0)
    );
    server.assert_rejected(BatchRetryRequest::default(), "INVALID_FIELD");
}

#[test]
fn batch_retry_skips_rejected_tasks_and_omits_other_owners() {
    let server = Server::start(Store::Sqlite, "");
    let ann = server.create_scoped_credential("ann", Role::Runtime, &["ann"], &[]);
    let foreign_id = server.create_task_in_status(Failed, spec_with_owner("bob"));
    ann.create_task_in_status(Failed, default());
    let flow_id = ann.create_flow(default());
    ann.create_task_in_status(Failed, spec_with_parent(&flow_id));
    ann.cancel_task(&flow_id);
    assert_eq!(
        retry_matching(&ann, filter_by_status(Failed), false),
        (1, 1)
    );
    assert_eq!(server.get_status(&foreign_id), Failed);
}
