//! Quotas. The simulation tests what takes a period to appear.

use std::thread;

use crate::prelude::*;

#[track_caller]
fn set_quota(server: &Server, quota: Quota) -> Quota {
    server
        .call_ok(SetQuotaRequest { quota: Some(quota) })
        .quota
        .unwrap()
}

#[track_caller]
fn get_usage(server: &Server, owner_key: &str) -> QuotaUsage {
    let request = ListQuotasRequest {
        owner_key: owner_key.into(),
        ..default()
    };
    wait_until("the quota's total", || {
        server.call_ok(request.clone()).quotas[0].usage
    })
}

#[track_caller]
fn make_call(server: &Server, lease: &Lease, call_id: &str, tokens: i64) {
    server.call_ok(usage_reserve_request(lease, call_id, tokens));
    let response = server.call_ok(usage_report_request(lease, new_usage(call_id, tokens)));
    assert!(!response.stop);
}

#[track_caller]
fn exhaust_quota(server: &Server, lease: &Lease, tokens: i64) {
    server.assert_rejected(
        usage_reserve_request(lease, "last", tokens),
        "BUDGET_EXHAUSTED",
    );
    server.call_ok(FinalizeRequest {
        usage: vec![new_usage("last", 0)],
        ..finalize_request(lease, Failed)
    });
}

fn delete_request(name: &str) -> DeleteQuotaRequest {
    DeleteQuotaRequest { name: name.into() }
}

test_on_both_stores!(
    fn quota_pauses_only_the_attempt_that_exceeds_it_until_raised(store: Store) {
        let mut server = Server::start(store, "");
        let earlier = server.create_running_task(default());
        assert!(!earlier.metered);
        make_call(&server, &earlier, "a", 60);
        let quota = set_quota(&server, daily_quota(100));
        assert_eq!(quota.usage.unwrap().tokens, 60);

        let lease = server.create_running_task(spec_with_owner("ann"));
        assert!(lease.metered);
        let child_id = server.create_task(spec_with_parent(lease.id())).id;
        make_call(&server, &lease, "a", 30);
        exhaust_quota(&server, &lease, 11);
        server.assert_paused(lease.id(), PauseReason::QuotaExhausted);
        let blocker = &server.get_task(lease.id()).blockers[0];
        assert_eq!(blocker.until, quota.usage.unwrap().period_end_time);
        assert!(!blocker.requires_human_action());
        assert_eq!(server.claim_task("default").id(), child_id);
        make_call(&server, &earlier, "b", 10);

        server.restart();
        set_quota(&server, daily_quota(90));
        assert_eq!(server.get_status(lease.id()), Paused);
        set_quota(&server, daily_quota(111));
        make_call(&server, &server.claim_task("default"), "a", 11);
        assert_eq!(get_usage(&server, "").calls, 4);
    }

    fn quota_covers_only_matching_usage_for_each_owner(store: Store) {
        let server = Server::start(store, "");
        let quota = Quota {
            owner_key: "é:*".into(),
            per_owner: true,
            agent_id: "coder".into(),
            model: "big*".into(),
            ..daily_quota(10)
        };
        set_quota(&server, quota);
        for (owner_key, agent_id, model, is_covered) in [
            ("é:ann", "coder", "big-1", true),
            ("é:bob", "coder", "big-2", true),
            ("é:bob", "coder", "small", false),
            ("é:bob", "writer", "big-1", false),
            ("éé", "coder", "big-1", false),
        ] {
            let lease = server.create_running_task(TaskSpec {
                agent_id: agent_id.into(),
                ..spec_with_owner(owner_key)
            });
            let usage = |call_id| Usage {
                model: model.into(),
                ..new_usage(call_id, 6)
            };
            let stops =
                ["a", "b"].map(|id| server.call_ok(usage_report_request(&lease, usage(id))).stop);
            assert_eq!(stops, [false, is_covered], "{owner_key} {agent_id} {model}");
        }
        assert_eq!(get_usage(&server, "").tokens, 24);
        assert_eq!(get_usage(&server, "é:ann").tokens, 12);
    }

    fn deleting_quota_resumes_goal_and_tasks_without_using_turns(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        set_quota(&server, daily_quota(0));
        let goal_id = server.admit_goal(GoalAdmitRequest {
            limits: Some(Limits {
                turns: Some(1),
                ..token_limits(100)
            }),
            ..goal_admit_request("coder")
        });
        exhaust_quota(&server, &server.claim_task("coder"), 1);
        server.assert_paused(&goal_id, PauseReason::QuotaExhausted);
        // More than one batch of stops.
        server.create_tasks(&default(), 270);
        let leases = server.claim_all_tasks("default");
        thread::scope(|scope| {
            for chunk in leases.chunks(30) {
                scope.spawn(|| {
                    chunk
                        .iter()
                        .for_each(|lease| exhaust_quota(&server, lease, 1))
                });
            }
        });
        let late_lease = server.create_running_task(default());
        server.assert_rejected(
            usage_reserve_request(&late_lease, "a", 1),
            "BUDGET_EXHAUSTED",
        );

        server.call_ok(delete_request("daily"));
        server.assert_rejected(delete_request("daily"), "NOT_FOUND");
        wait_until("the stops to be lifted", || {
            (server.count_table_rows()["quotas"] == 0).then_some(())
        });
        assert_eq!(server.finalize_task(&late_lease, Failed).status(), Queued);
        assert_eq!(server.claim_all_tasks("default").len(), 271);
        assert!(server.claim_task("coder").task().kind() == TaskKind::GoalTurn);
    }

    fn reservation_waits_for_others_under_the_same_quota(store: Store) {
        let server = Server::start(store, "");
        set_quota(&server, daily_quota(100));
        let [first, second] =
            ["ann", "bob"].map(|owner| server.create_running_task(spec_with_owner(owner)));
        server.call_ok(usage_reserve_request(&first, "a", 80));
        assert_eq!(get_usage(&server, "").reserved.unwrap().tokens, 80);
        let request = usage_reserve_request(&second, "a", 50);
        server.assert_rejected(request.clone(), "BUDGET_RESERVED");
        thread::scope(|scope| {
            scope.spawn(|| {
                server.call_ok(UsageReserveRequest {
                    wait: duration_ms(25_000),
                    ..request
                })
            });
            server.wait_for_sweep();
            server.call_ok(usage_report_request(&first, new_usage("a", 50)));
        });
    }

    fn ops_owner_is_notified_once_at_each_threshold(store: Store) {
        let server = Server::start(store, "");
        set_quota(&server, daily_quota(100));
        let list_notices = || {
            server.wait_for_sweep();
            let mut tasks = server.list_tasks(default());
            tasks.retain(|task| task.spec.as_ref().unwrap().owner_key == "ops");
            tasks
        };
        let lease = server.create_running_task(default());
        make_call(&server, &lease, "a", 79);
        assert_eq!(list_notices(), []);
        make_call(&server, &lease, "b", 1);
        make_call(&server, &lease, "c", 15);
        assert_eq!(list_notices().len(), 1);
        exhaust_quota(&server, &lease, 6);
        exhaust_quota(&server, &server.create_running_task(default()), 7);
        let notices = list_notices();
        let labels: Vec<_> = notices
            .iter()
            .map(|task| &task.spec.as_ref().unwrap().label)
            .collect();
        assert_eq!(
            labels,
            ["quota \"daily\" is at 100%", "quota \"daily\" is at 80%"]
        );
        assert_contains(&notices[1].result, "of its limit of 100 tokens");
        assert_eq!(notices[1].delivery_status(), DeliveryStatus::Pending);
    }

    fn total_is_recomputed_from_a_long_ledger_when_its_rollup_is_corrupt(store: Store) {
        let mut server = Server::start(store, "");
        let lease = server.create_running_task(default());
        for _ in 0..5 {
            server.call_ok(UsageReportRequest {
                usage: vec![new_usage("", 2); 1000],
                ..usage_report_request(&lease, default())
            });
        }
        set_quota(&server, daily_quota(10_001));
        assert_eq!(get_usage(&server, "").tokens, 10_000);
        server.corrupt_rows("quota_rollups", "id > 0");
        server.restart();
        let request = UsageReserveRequest {
            wait: duration_ms(25_000),
            ..usage_reserve_request(&lease, "a", 2)
        };
        server.assert_rejected(request, "BUDGET_EXHAUSTED");
        assert_eq!(get_usage(&server, "").tokens, 10_000);
    }
);

#[test]
fn unknown_spend_is_shown_and_blocks_nothing() {
    let server = Server::start(Store::Sqlite, "");
    let quota = Quota {
        cost_micro_usd: Some(1),
        ..daily_quota(1000)
    };
    set_quota(&server, quota);
    let lease = server.create_running_task(default());
    for (call_id, accuracy) in [
        ("a", UsageAccuracy::Unknown),
        ("b", UsageAccuracy::Unspecified),
    ] {
        let usage = Usage {
            model: "unpriced".into(),
            cost_micro_usd: None,
            accuracy: accuracy.into(),
            ..new_usage(call_id, 5)
        };
        server.call_ok(UsageReserveRequest {
            estimate: Some(usage.clone()),
            ..usage_reserve_request(&lease, call_id, 0)
        });
        assert!(!server.call_ok(usage_report_request(&lease, usage)).stop);
    }
    let usage = get_usage(&server, "");
    assert_eq!((usage.unpriced_calls, usage.unknown_calls), (2, 1));
}

#[test]
fn call_larger_than_a_minute_quota_needs_a_person() {
    let server = Server::start(Store::Sqlite, "");
    let quota = Quota {
        period: QuotaPeriod::Minute.into(),
        ..daily_quota(10)
    };
    set_quota(&server, quota);
    let lease = server.create_running_task(default());
    exhaust_quota(&server, &lease, 11);
    assert!(server.get_task(lease.id()).blockers[0].requires_human_action());
}

#[test]
fn invalid_quota_is_rejected_and_valid_ones_are_paged_by_name() {
    let server = Server::start(Store::Sqlite, "");
    let changes: [fn(&mut Quota); _] = [
        |quota| quota.name.clear(),
        |quota| quota.period = 0,
        |quota| quota.period = 9,
        |quota| quota.time_zone = "Mars/Olympus".into(),
        |quota| quota.tokens = None,
        |quota| quota.calls = Some(-1),
        |quota| quota.model = "*-mini".into(),
    ];
    for change in changes {
        let mut quota = daily_quota(1);
        change(&mut quota);
        server.assert_rejected(SetQuotaRequest { quota: Some(quota) }, "INVALID_FIELD");
    }
    for name in ["b", "c", "a"] {
        set_quota(
            &server,
            Quota {
                name: name.into(),
                ..daily_quota(i64::MAX)
            },
        );
    }
    let list_page = |page_token| {
        server.call_ok(ListQuotasRequest {
            page_size: 2,
            page_token,
            ..default()
        })
    };
    let first_page = list_page(String::new());
    let quotas = [
        first_page.quotas,
        list_page(first_page.next_page_token).quotas,
    ]
    .concat();
    assert_eq!(
        Vec::from_iter(quotas.iter().map(|quota| &quota.name)),
        ["a", "b", "c"]
    );
}
