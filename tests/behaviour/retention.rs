//! Ended tasks are pruned after the retention period and leave no rows.

use std::time::Duration;

use crate::prelude::*;

/// Runs a flow and a goal to their end, with large payloads, a concurrency key and a delivery.
fn run_mixed_workload(server: &Server, name: &str) {
    let flow = server.create_flow(TaskSpec {
        run_id: name.into(),
        ..spec_with_owner(name)
    });
    let child = TaskSpec {
        input: name.repeat(8 * KIB),
        parent_id: flow.clone(),
        ..spec_with_concurrency(name, 1)
    };
    server.create_task(TaskSpec {
        labels: to_string_map(&[(name, name)]),
        ..child
    });
    let claim = ClaimRequest {
        request_id: name.into(),
        ..default()
    };
    let lease = server.call_ok(claim).leases.remove(0);
    for letter in ["a", "b"] {
        server.call_ok(ProgressRequest {
            checkpoint: Some(letter.repeat(8 * KIB)),
            ..progress_request(&lease, letter)
        });
    }
    server.call_ok(send_request(lease.id(), name));
    server.call_ok(save_step_request(&lease, name, name));
    server.finalize_with_result(&lease, &name.repeat(9 * KIB));
    server.close_flow(&flow);
    server.cancel_task(&server.admit_goal(goal_admit_request("")));
}

test_on_both_stores!(
    fn ended_tasks_are_pruned_and_usage_is_retained(store: Store) {
        let server = Server::start(store, "[tasks]\nretention = '100ms'\nlost_retention = '1h'");
        let lost = server.create_task_in_status(Lost, default());
        let undelivered = server.create_task_in_status(Succeeded, spec_with_owner("ann"));
        let parent = server.create_running_task(spec_with_run_id("parent"));
        let child = server.create_running_task(spec_with_parent(parent.id()));
        server.call_ok(usage_report_request(&parent, new_usage("call", 5)));
        server.finalize_with_result(&parent, "");

        let wait_until_pruned =
            |id: &str| wait_until("pruning", || server.call(get_request(id)).err());
        assert_reason(
            &wait_until_pruned(
                &server
                    .finalize_with_result(&server.create_running_task(default()), "")
                    .id,
            ),
            "NOT_FOUND",
        );
        assert_eq!(
            server.get_status(parent.id()),
            Succeeded,
            "a tree is retained while any of its tasks is live"
        );
        server.finalize_with_result(&child, "");
        wait_until_pruned(parent.id());
        wait_until_pruned(child.id());
        assert_eq!(
            collect_task_ids(&server.list_tasks(default())),
            [&undelivered, &lost]
        );

        let delivered = DeliveryStatus::Delivered.into();
        server.call_ok(SetDeliveryStatusRequest {
            task: task_ref(&undelivered),
            status: delivered,
            ..default()
        });
        wait_until_pruned(&undelivered);
        assert_eq!(
            server
                .call_ok(UsageListRequest::default())
                .total
                .unwrap()
                .tokens,
            5
        );
        assert!(
            !server
                .call_ok(create_request(spec_with_run_id("parent")))
                .existed
        );
    }

    fn cursor_outlives_pruned_lost_task(store: Store) {
        let server = Server::start(store, "[tasks]\nlost_retention = '50ms'");
        let cursor = server.call_ok(ListRequest::default()).cursor;
        let lost = server.create_task_in_status(Lost, default());
        wait_until("pruning", || server.call(get_request(&lost)).err());

        let mut stream = server.open_stream(WatchRequest {
            cursor,
            ..default()
        });
        let is_end = |event: &Event| event.task_id == lost && event.status() == Lost;
        while !stream.next_message().unwrap().events.iter().any(is_end) {}
    }

    fn default_retention_is_seven_days_or_one_for_lost_task(store: Store) {
        let server = Server::start(store, "");
        for (status, days) in [(Succeeded, 7), (Lost, 1)] {
            let task = server.get_task(&server.create_task_in_status(status, default()));
            assert_eq!(
                to_system_time(task.cleanup_time),
                to_system_time(task.end_time) + Duration::from_hours(24 * days)
            );
        }
    }

    fn row_counts_stay_bounded_under_steady_load(store: Store) {
        let config =
            "[tasks]\nretention = '50ms'\nlost_retention = '50ms'\ndelivery_window = '50ms'";
        let server = Server::start(store, config);
        let round_count = 20;
        let before = server.count_table_rows();
        for round in 0..round_count {
            run_mixed_workload(&server, &format!("round-{round}"));
        }
        wait_until("every task to be pruned", || {
            server.list_tasks(default()).is_empty().then_some(())
        });
        wait_until(
            "every table to grow by less than round_count / 2 rows",
            || {
                let row_counts = server.count_table_rows();
                let grown: Vec<_> = row_counts
                    .iter()
                    .filter(|(table, rows)| **rows >= before[*table] + round_count / 2)
                    .collect();
                println!("{grown:?}");
                grown.is_empty().then_some(())
            },
        );
    }
);
