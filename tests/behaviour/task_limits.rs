//! Limits on tasks and flows, and the reservations of a metering proxy.

use std::time::Duration;

use crate::prelude::*;

const PRICES: &str = "[prices.small]\ninput = 1.0\noutput = 10.0";

fn limited_spec(tokens: i64) -> TaskSpec {
    TaskSpec {
        limits: Some(token_limits(tokens)),
        ..default()
    }
}

fn cost_limited_spec(cost_micro_usd: i64) -> TaskSpec {
    let limits = Limits {
        cost_micro_usd: Some(cost_micro_usd),
        ..default()
    };
    TaskSpec {
        limits: Some(limits),
        ..default()
    }
}

fn raise_limit(server: &Server, id: &str, tokens: i64) {
    server.call_ok(UpdateLimitsRequest {
        task: task_ref(id),
        limits: Some(token_limits(tokens)),
        ..default()
    });
}

fn get_budget(server: &Server, id: &str) -> Budget {
    server
        .call_ok(GetBudgetRequest { task: task_ref(id) })
        .budget
        .unwrap()
}

/// Returns the id of a goal, and the lease of a child of its finished turn. Each has 100 tokens.
fn start_limited_task_in_goal(server: &Server) -> (String, Lease) {
    let goal_id = server.admit_goal(GoalAdmitRequest {
        limits: Some(token_limits(100)),
        ..goal_admit_request("")
    });
    let turn = server.claim_task("default");
    let child = server.create_running_task(TaskSpec {
        parent_id: turn.id().into(),
        limits: Some(token_limits(100)),
        ..spec_with_attempts(2)
    });
    server.finalize_with_verdict(&turn, Verdict::Continue, "delegated");
    (goal_id, child)
}

fn proxy_usage(call_id: &str, input_tokens: i64, output_tokens: i64) -> Usage {
    Usage {
        call_id: call_id.into(),
        model: "small".into(),
        source: UsageSource::Proxy.into(),
        input_tokens,
        output_tokens,
        ..default()
    }
}

fn proxy_reserve_request(lease: &Lease, estimate: Usage) -> UsageReserveRequest {
    UsageReserveRequest {
        lease_token: lease.token.clone(),
        call_id: estimate.call_id.clone(),
        estimate: Some(estimate),
        min_output_tokens: 10,
        ..default()
    }
}

test_on_both_stores!(
    fn budget_stop_pauses_without_using_attempt_or_cancelling_children(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(limited_spec(100));
        let id = &lease.task().id;
        assert!(lease.metered);
        let child_id = server.create_task(spec_with_parent(id)).id;
        assert!(
            server
                .call_ok(usage_report_request(&lease, new_usage("a", 100)))
                .stop
        );
        assert_eq!(server.get_task(&child_id).waiting_for(), WaitingFor::Budget);
        server.finalize_task(&lease, Failed);
        server.assert_paused(id, PauseReason::BudgetExhausted);
        server.assert_nothing_to_claim("default");
        server.assert_rejected(resume_request(id), "STILL_BLOCKED");

        raise_limit(&server, id, 200);
        let leases = server.claim_all_tasks("default");
        assert_eq!(collect_leased_ids(&leases), [id, &child_id]);
        assert_eq!(
            leases[1].budget.unwrap().remaining.unwrap().tokens,
            Some(100)
        );
    }

    fn limit_of_succeeded_task_holds_descendants_until_raised(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(limited_spec(100));
        let id = &lease.task().id;
        let child_id = server.create_task(spec_with_parent(id)).id;
        server.call_ok(FinalizeRequest {
            usage: vec![new_usage("a", 150)],
            ..finalize_request(&lease, Succeeded)
        });
        assert_eq!(server.get_status(id), Succeeded);
        server.assert_nothing_to_claim("default");
        raise_limit(&server, id, 120);
        server.assert_nothing_to_claim("default");
        raise_limit(&server, id, 200);
        assert_eq!(server.claim_task("default").task().id, child_id);
    }

    fn nested_limits_each_count_only_their_subtree(store: Store) {
        let mut server = Server::start(store, "");
        let flow_id = server.create_flow(limited_spec(100));
        let start_child = |server: &Server, parent_id: &str, limits| {
            server.create_running_task(TaskSpec {
                limits,
                ..spec_with_parent(parent_id)
            })
        };
        let limited = start_child(&server, &flow_id, Some(token_limits(30)));
        let grandchild = start_child(&server, &limited.task().id, None);
        let sibling = start_child(&server, &flow_id, None);
        server.call_ok(usage_report_request(&sibling, new_usage("a", 60)));
        server.call_ok(usage_report_request(&grandchild, new_usage("b", 20)));
        server.restart();
        let budget = get_budget(&server, &grandchild.task().id);
        assert_eq!(budget.used.unwrap().tokens, 20);
        assert_eq!(budget.remaining.unwrap().tokens, Some(10));

        server.assert_rejected(
            usage_reserve_request(&grandchild, "c", 11),
            "BUDGET_EXHAUSTED",
        );
        assert!(
            server
                .call_ok(progress_request(&limited, ""))
                .cancel_requested
        );
        server.call_ok(usage_reserve_request(&sibling, "d", 20));
        server.assert_rejected(usage_reserve_request(&sibling, "d", 21), "BUDGET_EXHAUSTED");
        server.assert_paused(&flow_id, PauseReason::BudgetExhausted);
    }

    fn task_is_requeued_if_limit_is_raised_while_it_stops(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(limited_spec(100));
        server.assert_rejected(usage_reserve_request(&lease, "a", 101), "BUDGET_EXHAUSTED");
        server.call_ok(usage_report_request(&lease, new_usage("a", 0)));
        raise_limit(&server, &lease.task().id, 200);
        assert_eq!(server.finalize_task(&lease, Cancelled).status(), Queued);
    }

    fn unpriced_call_stops_cost_limited_task_until_resumed(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(cost_limited_spec(1000));
        let id = &lease.task().id;
        let usage = Usage {
            cost_micro_usd: None,
            ..new_usage("a", 1)
        };
        assert!(server.call_ok(usage_report_request(&lease, usage)).stop);
        server.finalize_task(&lease, Cancelled);
        server.assert_paused(id, PauseReason::BudgetUnavailable);
        assert_eq!(server.resume_task(id, "").waiting_for(), WaitingFor::Worker);
    }

    fn attempt_without_usage_report_stops_limited_tree(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(limited_spec(1000));
        let id = &lease.task().id;
        let child_lease = server.create_running_task(spec_with_parent(id));
        server.finalize_task(&child_lease, Succeeded);
        assert_eq!(get_budget(&server, id).unpriced_calls, 1);
        server.finalize_task(&lease, Cancelled);
        server.assert_paused(id, PauseReason::BudgetUnavailable);
    }

    fn zero_limit_pauses_task_before_it_starts(store: Store) {
        let server = Server::start(store, "");
        let id = server.create_task(limited_spec(0)).id;
        server.assert_paused(&id, PauseReason::BudgetExhausted);
    }

    fn lease_token_cannot_evade_limit(store: Store) {
        let server = Server::start(store, PRICES);
        let lease = server.create_running_task(cost_limited_spec(1000));
        let model = server.with_token(&lease.token);
        model.assert_rejected(goal_admit_request(""), "NOT_ALLOWED");
        let estimate = Usage {
            call_id: "a".into(),
            model: "no-such-model".into(),
            output_tokens: 100_000,
            cost_micro_usd: Some(50_000),
            ..default()
        };
        model.assert_rejected(proxy_reserve_request(&lease, estimate), "MODEL_UNPRICED");
    }

    fn reservation_waits_for_others_to_be_reported(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(limited_spec(100));
        server.call_ok(usage_reserve_request(&lease, "a", 80));
        let request = usage_reserve_request(&lease, "b", 80);
        server.assert_rejected(request.clone(), "BUDGET_RESERVED");
        let wait = Duration::from_secs(20).try_into().ok();
        let pending = server.spawn_call(UsageReserveRequest { wait, ..request });
        server.wait_for_sweep();
        assert!(!pending.is_finished());
        server.call_ok(usage_report_request(&lease, new_usage("a", 20)));
        let budget = pending.wait_for_reply().unwrap().budget.unwrap();
        assert_eq!(budget.reserved.unwrap().tokens, 80);
    }

    fn estimate_is_priced_and_its_output_lowered_to_fit(store: Store) {
        let server = Server::start(store, PRICES);
        let lease = server.create_running_task(cost_limited_spec(1000));
        let unpriced = Usage {
            model: "no-such-model".into(),
            ..proxy_usage("a", 1, 1)
        };
        server.assert_rejected(proxy_reserve_request(&lease, unpriced), "MODEL_UNPRICED");
        let granted = server.call_ok(proxy_reserve_request(&lease, proxy_usage("a", 105, 4000)));
        assert_eq!(granted.output_tokens, 89);
        server.call_ok(usage_report_request(&lease, proxy_usage("a", 100, 80)));
        server.assert_rejected(
            proxy_reserve_request(&lease, proxy_usage("b", 1, 4000)),
            "BUDGET_EXHAUSTED",
        );
    }

    fn proxy_reservation_outlives_attempt_and_expires_as_estimate(store: Store) {
        let server = Server::start(store, PRICES);
        let lease = server.create_running_task(limited_spec(1000));
        let id = &lease.task().id;
        let request = proxy_reserve_request(&lease, proxy_usage("a", 100, 50));
        server.call_ok(request.clone());
        server.finalize_task(&lease, Succeeded);
        assert_eq!(get_budget(&server, id).reserved.unwrap().tokens, 150);
        let ttl = Duration::from_millis(1).try_into().ok();
        server.call_ok(UsageReserveRequest { ttl, ..request });
        let budget = wait_until("the reservation to expire", || {
            Some(get_budget(&server, id)).filter(|budget| budget.estimated_calls == 1)
        });
        assert_eq!(budget.reserved.unwrap().tokens, 0);
        assert_eq!(budget.used.unwrap().cost_micro_usd, 600);
    }

    fn lease_token_cannot_change_proxy_reservation(store: Store) {
        let server = Server::start(store, PRICES);
        let lease = server.create_running_task(limited_spec(1000));
        let model = server.with_token(&lease.token);
        server.call_ok(proxy_reserve_request(&lease, proxy_usage("a", 100, 50)));
        model.assert_rejected(
            usage_report_request(&lease, proxy_usage("a", 0, 0)),
            "NOT_ALLOWED",
        );
        model.assert_rejected(
            proxy_reserve_request(&lease, proxy_usage("a", 0, 0)),
            "NOT_ALLOWED",
        );
        let response = model.call_ok(usage_report_request(&lease, new_usage("a", 0)));
        assert_eq!(response.budget.unwrap().reserved.unwrap().tokens, 150);
    }

    fn direct_call_is_counted_if_proxy_is_rejected(store: Store) {
        let server = Server::start(store, PRICES);
        let lease = server.create_running_task(limited_spec(200));
        server.call_ok(UsageReserveRequest {
            model: "small".into(),
            ..usage_reserve_request(&lease, "direct", 150)
        });
        let request = proxy_reserve_request(&lease, proxy_usage("a", 300, 50));
        server.assert_rejected(request, "BUDGET_EXHAUSTED");
        assert_eq!(
            get_budget(&server, lease.id()).reserved.unwrap().tokens,
            150
        );
        server.call_ok(usage_report_request(&lease, new_usage("direct", 120)));
        assert_eq!(get_budget(&server, lease.id()).used.unwrap().tokens, 120);
    }

    fn direct_call_without_model_is_counted_beside_proxied_call(store: Store) {
        let server = Server::start(store, PRICES);
        let lease = server.create_running_task(limited_spec(200));
        server.call_ok(usage_reserve_request(&lease, "direct", 150));
        server.call_ok(proxy_reserve_request(&lease, proxy_usage("a", 100, 50)));
        server.call_ok(usage_report_request(&lease, new_usage("direct", 7)));
        assert_eq!(get_budget(&server, lease.id()).used.unwrap().tokens, 7);
    }

    fn late_proxy_report_corrects_estimate_once(store: Store) {
        let server = Server::start(store, PRICES);
        let lease = server.create_running_task(limited_spec(1000));
        server.call_ok(UsageReserveRequest {
            ttl: duration_ms(1),
            ..proxy_reserve_request(&lease, proxy_usage("a", 100, 50))
        });
        wait_until("the reservation to expire", || {
            (get_budget(&server, lease.id()).estimated_calls == 1).then_some(())
        });
        for _ in 0..2 {
            server.call_ok(usage_report_request(&lease, proxy_usage("a", 110, 5)));
        }
        let budget = get_budget(&server, lease.id());
        assert_eq!(budget.used.unwrap().tokens, 115);
        assert_eq!(budget.estimated_calls, 0);
        let expected_total = UsageTotals {
            calls: 1,
            input_tokens: 110,
            output_tokens: 5,
            cost_micro_usd: 160,
            ..default()
        };
        let summary = server.call_ok(SummarizeUsageRequest::default());
        assert_eq!(summary.total, Some(expected_total));

        let forged = Usage {
            accuracy: UsageAccuracy::Correction.into(),
            ..new_usage("b", 1)
        };
        server.assert_rejected(usage_report_request(&lease, forged), "INVALID_FIELD");
    }

    fn task_resumes_when_goal_is_last_to_lift_its_stop(store: Store) {
        let server = Server::start(store, "");
        let (goal_id, child) = start_limited_task_in_goal(&server);
        server.call_ok(usage_report_request(&child, new_usage("a", 100)));
        server.finalize_task(&child, Cancelled);
        raise_limit(&server, child.id(), 200);
        server.assert_paused(child.id(), PauseReason::BudgetExhausted);
        raise_limit(&server, &goal_id, 200);
        assert_eq!(
            server.get_task(child.id()).waiting_for(),
            WaitingFor::Worker
        );
    }

    fn resuming_goal_accepts_unknown_usage_of_limited_descendant(store: Store) {
        let server = Server::start(store, "");
        let (goal_id, child) = start_limited_task_in_goal(&server);
        server.finalize_task(&child, Failed);
        server.assert_paused(child.id(), PauseReason::BudgetUnavailable);
        server.resume_task(&goal_id, "");
        assert_eq!(server.get_status(child.id()), Queued);
    }

    fn accepted_unpriced_calls_hide_no_unknown_usage(store: Store) {
        let server = Server::start(store, "");
        let id = server.admit_goal(GoalAdmitRequest {
            limits: cost_limited_spec(1000).limits,
            ..goal_admit_request("")
        });
        let turn = server.claim_task("default");
        let mut usage = Usage {
            cost_micro_usd: None,
            ..new_usage("", 1)
        };
        server.call_ok(usage_report_request(&turn, usage.clone()));
        server.resume_task(&id, "");
        server.call_ok(UpdateLimitsRequest {
            task: task_ref(&id),
            limits: Some(token_limits(100)),
            clear_limits: to_strings(&["cost_micro_usd"]),
        });
        usage.set_accuracy(UsageAccuracy::Unknown);
        server.call_ok(usage_report_request(&turn, usage));
        server.assert_paused(&id, PauseReason::BudgetUnavailable);
    }

    fn missing_report_in_unlimited_goal_is_unknown_and_blocks_nothing(store: Store) {
        let server = Server::start(store, "");
        let id = server.admit_goal(goal_admit_request(""));
        server.finalize_with_result(&server.claim_task("default"), "no report");
        assert_eq!(get_budget(&server, &id).unknown_calls, 1);
        raise_limit(&server, &id, 100);
        assert_eq!(server.get_status(&id), Running);
    }

    fn proxied_call_is_counted_once(store: Store) {
        let server = Server::start(store, PRICES);
        let lease = server.create_running_task(limited_spec(200));
        server.call_ok(usage_reserve_request(&lease, "wrapper", 150));
        server.call_ok(proxy_reserve_request(&lease, proxy_usage("a", 100, 50)));
        let from_events = Usage {
            source: UsageSource::EventStream.into(),
            ..new_usage("event", 120)
        };
        let wrapper = Usage {
            model: "small".into(),
            ..new_usage("wrapper", 120)
        };
        for usage in [
            proxy_usage("a", 100, 20),
            wrapper.clone(),
            wrapper,
            from_events,
            new_usage("unproxied", 5),
        ] {
            server.call_ok(usage_report_request(&lease, usage));
        }
        assert_eq!(
            get_budget(&server, &lease.task().id).used.unwrap().tokens,
            125
        );
    }
);
