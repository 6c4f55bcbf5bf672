//! Authentication, and the resources that each caller may access.

use crate::prelude::*;

test_on_both_stores!(
    fn only_health_check_allows_unauthenticated_calls(store: Store) {
        let server = Server::start(store, "");
        let lease_token = server.create_running_task(default()).token;
        let forged = format!("{}{}", &lease_token[..lease_token.len() - 8], "a".repeat(8));
        for token in ["", "guess", &ROOT_TOKEN[1..], &forged] {
            let unauthenticated = server.with_token(token);
            assert!(unauthenticated.is_serving());
            for path in TestClient::list_methods().iter().map(get_method_path) {
                assert_reason(
                    &unauthenticated
                        .call_raw(&path, Vec::new())
                        .expect_err(&path),
                    "UNAUTHENTICATED",
                );
            }
        }
    }

    fn token_is_valid_until_revoked_or_expired(store: Store) {
        let mut server = Server::start(store, "");
        let [active, revoked] =
            ["kept", "revoked"].map(|name| server.create_credential(name, Role::Viewer));
        revoked.list_tasks(default());
        server.call_ok(TokenRevokeRequest {
            name: "revoked".into(),
        });
        revoked.assert_rejected(ListRequest::default(), "UNAUTHENTICATED");
        server.assert_rejected(
            TokenRevokeRequest {
                name: "unknown".into(),
            },
            "NOT_FOUND",
        );

        server.restart();
        active.list_tasks(default());
        let own_credential = active.call_ok(GetCredentialRequest {}).credential.unwrap();
        assert_eq!(own_credential.name, "kept");
        assert_eq!(own_credential.roles, [Role::Viewer as i32]);
        revoked.assert_rejected(ListRequest::default(), "UNAUTHENTICATED");
        let names: Vec<_> = server
            .call_ok(TokenListRequest::default())
            .credentials
            .into_iter()
            .map(|credential| credential.name)
            .collect();
        assert!(names.contains(&"kept".into()), "{names:?}");
        assert!(!names.contains(&"revoked".into()), "{names:?}");

        let credential = Some(Credential {
            name: "brief".into(),
            roles: vec![Role::Viewer.into()],
            ..default()
        });
        let short_lived = server.with_token(
            &server
                .call_ok(TokenCreateRequest {
                    credential,
                    ttl: duration_ms(100),
                })
                .token,
        );
        assert_reason(
            &wait_until("the token to expire", || {
                short_lived.call(ListRequest::default()).err()
            }),
            "UNAUTHENTICATED",
        );
    }

    fn credential_loads_from_config(store: Store) {
        let config = "[[credentials]]\nname = 'gateway'\nroles = ['runtime']\nowner_keys = ['slack:*']\ntoken_file = 'g.token'";
        let mut server = Server::prepare(store, config);
        server.write_file(
            "g.token",
            "the-old-token-of-the-gateway\r\nthe-new-token-of-the-gateway\n\n",
        );
        server.start_process();
        for token in [
            "the-old-token-of-the-gateway",
            "the-new-token-of-the-gateway",
        ] {
            let gateway = server.with_token(token);
            assert_eq!(
                gateway
                    .create_task(spec_with_owner("slack:ann"))
                    .requester
                    .unwrap()
                    .credential,
                "gateway"
            );
            gateway.assert_rejected(create_request(spec_with_owner("mail:ann")), "NOT_ALLOWED");
        }
    }

    fn task_of_another_owner_is_not_found(store: Store) {
        let server = Server::start(store, "");
        let scoped_runtime =
            server.create_scoped_credential("app", Role::Runtime, &["slack:*", "ann"], &[]);
        let mut watch = scoped_runtime.subscribe(WatchRequest::default());
        let lease = server.create_running_task(TaskSpec {
            run_id: "run".into(),
            ..spec_with_owner("anna")
        });
        server.call_ok(usage_report_request(&lease, new_usage("call", 5)));
        let id = lease.id();
        let goal = server.admit_goal(GoalAdmitRequest {
            owner_key: "anna".into(),
            ..goal_admit_request("")
        });

        scoped_runtime.assert_rejected(get_request(id), "NOT_FOUND");
        scoped_runtime.assert_rejected(
            GetRequest {
                task: Some(TaskRef {
                    run_id: "run".into(),
                    ..default()
                }),
            },
            "NOT_FOUND",
        );
        scoped_runtime.assert_rejected(
            HistoryRequest {
                task: task_ref(id),
                ..default()
            },
            "NOT_FOUND",
        );
        scoped_runtime.assert_rejected(
            WaitRequest {
                task: task_ref(id),
                wait: None,
            },
            "NOT_FOUND",
        );
        scoped_runtime.assert_rejected(
            CancelRequest {
                task: task_ref(id),
                ..default()
            },
            "NOT_FOUND",
        );
        scoped_runtime.assert_rejected(retry_request(id), "NOT_FOUND");
        scoped_runtime.assert_rejected(FlowGetRequest { flow_id: id.into() }, "NOT_FOUND");
        scoped_runtime.assert_rejected(GoalGetRequest { goal_id: goal }, "NOT_FOUND");
        scoped_runtime.assert_rejected(
            create_request(TaskSpec {
                owner_key: "ann".into(),
                ..spec_with_parent(id)
            }),
            "NOT_FOUND",
        );
        let filter = Some(TaskFilter {
            statuses: vec![Running.into()],
            ..default()
        });
        assert_eq!(
            scoped_runtime.call_ok(BatchCancelRequest {
                filter,
                ..default()
            }),
            default()
        );
        let usage = scoped_runtime.call_ok(UsageListRequest::default());
        assert_eq!(usage.records, vec![]);
        assert_eq!(usage.total.unwrap_or_default().tokens, 0);

        let own_task_id = scoped_runtime.create_task(spec_with_owner("slack:bob")).id;
        assert_eq!(
            collect_task_ids(&scoped_runtime.list_tasks(default())),
            [&own_task_id]
        );
        assert_eq!(
            wait_until("an event", || watch
                .next_message()
                .unwrap()
                .events
                .into_iter()
                .next())
            .task_id,
            own_task_id
        );
    }

    fn runtime_receives_only_deliveries_of_its_owners(store: Store) {
        let server = Server::start(store, "");
        let gateway = server.create_scoped_credential("gateway", Role::Runtime, &["slack:*"], &[]);
        let [foreign, own] = ["mail:ann", "slack:ann"]
            .map(|owner| server.create_task_in_status(Succeeded, spec_with_owner(owner)));
        let receive_request = |key| ReceiveDeliveriesRequest {
            owner_keys: to_strings(&[key]),
            ..default()
        };
        gateway.assert_rejected(receive_request("mail:ann"), "NOT_ALLOWED");
        let status = DeliveryStatus::Delivered.into();
        gateway.assert_rejected(
            SetDeliveryStatusRequest {
                task: task_ref(&foreign),
                status,
                ..default()
            },
            "NOT_FOUND",
        );

        // A pattern wider than the credential's scope may be rejected or narrowed.
        let mut receiver = gateway.open_stream(receive_request("*"));
        if receiver.next_message().is_err() {
            receiver = gateway.subscribe(receive_request("slack:*"));
        }
        let received: Vec<_> = receiver
            .next_message()
            .unwrap()
            .deliveries
            .into_iter()
            .flat_map(|delivery| delivery.task)
            .collect();
        assert_eq!(collect_task_ids(&received), [own]);
    }

    fn worker_is_restricted_to_its_queues_and_leases(store: Store) {
        let server = Server::start(store, "");
        let worker = server.create_scoped_credential("w", Role::Worker, &[], &["gpu-*"]);
        let [own, foreign] =
            ["gpu-1", "cpu"].map(|queue| server.create_task(spec_with_queue(queue)).id);
        worker.assert_rejected(
            ClaimRequest {
                queues: to_strings(&["gpu-1", "cpu"]),
                ..default()
            },
            "NOT_ALLOWED",
        );
        worker.assert_rejected(start_request(&foreign), "NOT_FOUND");
        assert_eq!(worker.claim_task("gpu-1").id(), own);

        let other_worker = server.create_scoped_credential("rival", Role::Worker, &[], &["gpu-*"]);
        assert!(
            other_worker
                .call(FinalizeRequest {
                    task: task_ref(&own),
                    status: Failed.into(),
                    ..default()
                })
                .is_err()
        );
        assert_eq!(server.get_status(&own), Running);
    }

    fn only_worker_of_queue_may_start_or_finalize_turn(store: Store) {
        let server = Server::start(store, "");
        let runtime = server.create_credential("app", Role::Runtime);
        let goal = runtime.admit_goal(goal_admit_request(""));
        let turn = runtime
            .list_tasks(TaskFilter {
                parent_id: goal.clone(),
                ..default()
            })
            .remove(0)
            .id;
        runtime.assert_rejected(start_request(&turn), "NOT_ALLOWED");
        for id in [&turn, &goal] {
            assert!(
                runtime
                    .call(FinalizeRequest {
                        task: task_ref(id),
                        status: Succeeded.into(),
                        ..default()
                    })
                    .is_err()
            );
        }
        assert_eq!(
            server
                .create_scoped_credential("w", Role::Worker, &[], &["default"])
                .start_task(&turn)
                .task()
                .status(),
            Running
        );
    }

    fn create_rejects_reserved_sop_step_queues(store: Store) {
        let server = Server::start(store, "");
        for name in ["capability:deploy", "sop:release"] {
            server.assert_rejected(create_request(spec_with_queue(name)), "NOT_ALLOWED");
            assert!(
                server
                    .call(create_request(TaskSpec {
                        agent_id: name.into(),
                        ..default()
                    }))
                    .is_err()
            );
        }
    }

    fn lease_token_reads_only_its_task_and_descendants(store: Store) {
        let server = Server::start(store, "");
        let root = server.create_running_task(default());
        let sibling = server.create_task(spec_with_parent(root.id())).id;
        let own = server.create_running_task(spec_with_parent(root.id()));
        let model = server.with_token(&own.token);
        let child = model.create_task(default()).id;

        assert_eq!(model.get_status(own.id()), Running);
        assert_eq!(model.get_status(&child), Queued);
        assert!(
            collect_task_ids(&model.list_tasks(default()))
                .iter()
                .all(|id| [own.id(), &child].contains(id))
        );
        for id in [root.id(), &sibling] {
            model.assert_rejected(get_request(id), "NOT_FOUND");
            model.assert_rejected(
                CancelRequest {
                    task: task_ref(id),
                    ..default()
                },
                "NOT_FOUND",
            );
            assert!(model.call(create_request(spec_with_parent(id))).is_err());
        }
        assert!(
            model
                .call(ProgressRequest {
                    task: task_ref(root.id()),
                    ..default()
                })
                .is_err()
        );
        model.assert_rejected(
            CancelRequest {
                task: task_ref(own.id()),
                ..default()
            },
            "NOT_ALLOWED",
        );
    }

    fn lease_token_may_set_only_allowed_child_fields(store: Store) {
        let server = Server::start(store, AGENTS_CONFIG);
        let spec_with_agent = |agent_id: &str| TaskSpec {
            agent_id: agent_id.into(),
            ..default()
        };
        let model = server.with_token(&server.create_running_task(spec_with_agent("coder")).token);
        let labels = to_string_map(&[("k", "v")]);
        model.create_task(TaskSpec {
            input: "in".into(),
            label: "l".into(),
            labels,
            timeout: duration_ms(9000),
            ..spec_with_run_id("run")
        });
        assert_eq!(
            model
                .create_task(spec_with_agent("researcher"))
                .spec()
                .queue,
            "researcher"
        );

        assert_eq!(
            model
                .call(create_request(spec_with_agent("default")))
                .unwrap_err()
                .code(),
            tonic::Code::PermissionDenied
        );
        for spec in [
            spec_with_queue("elsewhere"),
            spec_with_owner("ann"),
            spec_with_attempts(9),
            spec_with_concurrency("key", 1),
            TaskSpec {
                priority: 9,
                ..default()
            },
            TaskSpec {
                not_before: timestamp_after_ms(HOUR_MS),
                ..default()
            },
            TaskSpec {
                origin: to_string_map(&[("channel", "#all")]),
                ..default()
            },
            TaskSpec {
                requester_session_key: "chat".into(),
                ..default()
            },
            TaskSpec {
                notify_policy: NotifyPolicy::StateChanges.into(),
                ..default()
            },
        ] {
            model.assert_rejected(create_request(spec), "NOT_ALLOWED");
        }
    }

    fn lease_token_may_only_report_usage_after_attempt_ends(store: Store) {
        let server = Server::start(store, "");
        let lease = server.create_running_task(default());
        let model = server.with_token(&lease.token);
        let child = model.create_task(default()).id;
        server.finalize_with_result(&lease, "");

        model.assert_rejected(ProgressRequest::default(), "LEASE_LOST");
        model.assert_rejected(create_request(default()), "LEASE_LOST");
        model.assert_rejected(get_request(&child), "LEASE_LOST");
        model.assert_rejected(ListRequest::default(), "LEASE_LOST");
        model.assert_rejected(
            CancelRequest {
                task: task_ref(&child),
                ..default()
            },
            "LEASE_LOST",
        );
        model.call_ok(UsageReportRequest {
            usage: vec![new_usage("late", 3)],
            ..default()
        });
    }

    fn only_runtime_or_operator_may_set_requester_metadata(store: Store) {
        let server = Server::start(store, "");
        let metadata = [
            ("tasklease-principal", "ann"),
            ("tasklease-surface", "channel"),
            ("tasklease-channel", "slack"),
            ("tasklease-route", "#ops"),
            ("tasklease-by-model", "true"),
        ];
        let gateway = server.create_credential("gateway", Role::Runtime);
        let gateway = metadata.iter().fold(gateway, |caller, (key, value)| {
            caller.with_metadata(key, value)
        });
        let requester = gateway.create_task(default()).requester.unwrap();
        assert_eq!(requester.credential, "gateway");
        assert_eq!(requester.principal, "ann");
        assert_eq!(requester.surface, "channel");
        assert_eq!(requester.channel, "slack");
        assert_eq!(requester.route, "#ops");
        assert!(requester.by_model);

        let model = server.with_token(&server.create_running_task(default()).token);
        let worker = server.create_credential("w", Role::Worker);
        let viewer = server.create_credential("v", Role::Viewer);
        for (key, value) in metadata {
            model
                .with_metadata(key, value)
                .assert_rejected(create_request(default()), "NOT_ALLOWED");
            worker
                .with_metadata(key, value)
                .assert_rejected(ClaimRequest::default(), "NOT_ALLOWED");
            viewer
                .with_metadata(key, value)
                .assert_rejected(ListRequest::default(), "NOT_ALLOWED");
        }
    }

    fn tokens_never_appear_in_logs_listings_or_errors(store: Store) {
        let mut server = Server::prepare(store, "");
        server.env.push(("RUST_LOG", "trace".into()));
        server.start_process();
        let worker = server.create_credential("w", Role::Worker);
        let lease = worker.start_task(&server.create_task(default()).id);
        server.with_token(&lease.token).call_ok(ProgressRequest {
            summary: Some("hi".into()),
            ..default()
        });
        worker.finalize_with_result(&lease, "");

        let error = worker.assert_rejected(heartbeat_request(&lease), "LEASE_LOST");
        let responses = (
            server.list_tasks(default()),
            server.get_history(lease.id()),
            server.call_ok(TokenListRequest::default()),
        );
        let output = format!("{lease:?} {error:?} {responses:?} {:?}", server.stop());
        for token in [ROOT_TOKEN, &worker.token, &lease.token] {
            assert!(!output.contains(token));
        }
    }
);

#[test]
fn unknown_service_returns_unimplemented() {
    let server = Server::start(Store::Sqlite, "");
    let status = server.call_raw("/no.Such/Method", Vec::new()).unwrap_err();
    assert_eq!(status.code(), tonic::Code::Unimplemented);
    assert_eq!(status.message(), "there is no such service");
}
