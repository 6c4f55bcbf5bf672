//! A task starts only after the tasks in its `depends_on` have succeeded.

use crate::prelude::*;

const GRAPH_SIZE: usize = 1000;
const SHORT_RETENTION_CONFIG: &str = "[tasks]\nretention = '300ms'";

fn spec_with_dependencies(ids: &[&str]) -> TaskSpec {
    TaskSpec {
        depends_on: to_strings(ids),
        ..default()
    }
}

fn create_dependent(client: &TestClient, ids: &[&str]) -> String {
    client.create_task(spec_with_dependencies(ids)).id
}

/// Returns the ids of the top, left, right and bottom tasks.
fn create_diamond(server: &Server, parent_id: &str) -> [String; 4] {
    let references: [&[&str]; 4] = [&[], &["#0"], &["#0"], &["#1", "#2"]];
    let tasks = references.map(|references| TaskSpec {
        parent_id: parent_id.into(),
        ..spec_with_dependencies(references)
    });
    let request = BatchCreateQueuedRequest {
        tasks: tasks.into(),
    };
    server.call_ok(request).task_ids.try_into().unwrap()
}

fn count_tasks(server: &Server, status: TaskStatus) -> usize {
    let filter = TaskFilter {
        statuses: vec![status.into()],
        ..default()
    };
    server.list_tasks(filter).len()
}

/// Each task depends on the previous one.
fn build_chain_request() -> BatchCreateQueuedRequest {
    let build_spec = |index: usize| TaskSpec {
        depends_on: Vec::from_iter(index.checked_sub(1).map(|index| format!("#{index}"))),
        ..spec_with_run_id(&index.to_string())
    };
    BatchCreateQueuedRequest {
        tasks: (0..GRAPH_SIZE).map(build_spec).collect(),
    }
}

/// Returns the id of a task, followed by those of its dependents.
fn create_fan_out(server: &Server) -> Vec<String> {
    let head_id = server.create_task(default()).id;
    let ids = server.create_tasks(&spec_with_dependencies(&[&head_id]), GRAPH_SIZE);
    [vec![head_id], ids].concat()
}

/// Fails, cancels and retries `head_id`, on which all of `dependent_ids` depend. The server is
/// killed directly after each change, before a long cascade can have completed.
fn check_cascades(server: &mut Server, head_id: &str, dependent_ids: &[String]) {
    let last_id = dependent_ids.last().unwrap();
    for (status, end) in [(Failed, "failed"), (Cancelled, "was cancelled")] {
        if status == Failed {
            server.finalize_task(&server.start_task(head_id), Failed);
        } else {
            server.cancel_task(head_id);
        }
        server.restart();
        let last = server.wait_for_status(last_id, Cancelled);
        let expected_reason = format!("it depends on task {head_id}, which {end}");
        assert_eq!(last.cancel_reason, expected_reason);
        assert_eq!(count_tasks(server, Queued), 0);

        server.call_ok(retry_request(head_id));
        server.restart();
        let last = server.wait_for_status(last_id, Queued);
        assert_eq!(last.waiting_for(), WaitingFor::Dependencies);
        assert_eq!(count_tasks(server, Queued), dependent_ids.len() + 1);
    }
}

#[track_caller]
fn assert_results(lease: &Lease, expected: &[(&str, &str)]) {
    let actual: Vec<_> = lease
        .dependencies
        .iter()
        .map(|dependency| (&*dependency.task_id, &*dependency.result))
        .collect();
    assert_eq!(actual, expected);
}

/// Checks that each of `ids` is the only task to claim after the previous one has succeeded.
fn run_chain(server: &Server, ids: &[String]) {
    for (index, id) in ids.iter().enumerate() {
        let leases = server.claim_all_tasks("default");
        assert_eq!(collect_leased_ids(&leases), [id]);
        if let Some(previous_id) = ids[..index].last() {
            assert_results(&leases[0], &[(previous_id, previous_id)]);
        }
        server.finalize_with_result(&leases[0], id);
    }
}

test_on_both_stores!(
    fn diamond_runs_in_order_after_failure_cancel_and_restart(store: Store) {
        let mut server = Server::start(store, "");
        let ids = create_diamond(&server, "");
        let [top, left, right, bottom] = &ids;
        check_cascades(&mut server, top, &ids[1..]);
        server.assert_rejected(start_request(left), "NOT_READY");

        let leases = server.claim_all_tasks("default");
        assert_eq!(collect_leased_ids(&leases), [top]);
        server.finalize_with_result(&leases[0], "top");
        let leases = server.claim_all_tasks("default");
        assert_eq!(collect_leased_ids(&leases), [left, right]);
        assert_results(&leases[0], &[(top, "top")]);
        server.finalize_with_result(&leases[1], "right");
        assert_eq!(server.get_task(bottom).pending_dependency_ids, [&**left]);
        server.assert_nothing_to_claim("default");
        server.finalize_with_result(&leases[0], "left");
        let lease = server.claim_task("default");
        assert_results(&lease, &[(left, "left"), (right, "right")]);
    }

    fn chain_of_1000_follows_failure_cancel_and_retry_across_restarts(store: Store) {
        let mut server = Server::start(store, "");
        let ids = server.call_ok(build_chain_request()).task_ids;
        assert_eq!(server.call_ok(build_chain_request()).task_ids, ids);
        check_cascades(&mut server, &ids[0], &ids[1..]);
        run_chain(&server, &ids[..20]);
    }

    fn fan_out_of_1000_runs_after_failure_cancel_and_restart(store: Store) {
        let mut server = Server::start(store, "");
        let mut ids = create_fan_out(&server);
        let head_id = ids.remove(0);
        check_cascades(&mut server, &head_id, &ids);

        server.finalize_with_result(&server.claim_task("default"), "head");
        let leases = server.claim_all_tasks("default");
        assert_eq!(collect_leased_ids(&leases), ids);
        for lease in &leases {
            assert_results(lease, &[(&head_id, "head")]);
        }
    }

    fn dependency_is_pruned_only_after_its_dependents_end(store: Store) {
        let server = Server::start(store, SHORT_RETENTION_CONFIG);
        let graphs = [
            create_diamond(&server, "").into(),
            server.call_ok(build_chain_request()).task_ids,
            create_fan_out(&server),
        ];
        for ids in &graphs {
            server.finalize_with_result(&server.start_task(&ids[0]), "head");
        }
        let marker_id = server.create_task_in_status(Succeeded, default());
        wait_until("pruning", || server.call(get_request(&marker_id)).err());
        for ids in &graphs {
            let lease = server.start_task(&ids[1]);
            assert_results(&lease, &[(&ids[0], "head")]);
            server.finalize_task(&lease, Failed);
        }
        let filter = Some(TaskFilter {
            statuses: vec![Queued.into()],
            ..default()
        });
        server.call_ok(BatchCancelRequest {
            filter,
            ..default()
        });
        wait_until("every task to be pruned", || {
            (server.count_table_rows()["task_states"] == 0).then_some(())
        });
        assert_eq!(server.count_table_rows()["dependency_edges"], 0);
    }

    fn dependent_returns_after_every_failed_dependency_is_retried(store: Store) {
        let server = Server::start(store, "");
        let first = server.create_task_in_status(Failed, default());
        let second = server.create_task_in_status(TimedOut, default());
        let dependent = server.create_task(spec_with_dependencies(&[&first, &second]));
        assert_eq!(dependent.status(), Cancelled);
        let error = server.assert_rejected(retry_request(&dependent.id), "WRONG_STATUS");
        assert_contains(error.message(), &format!("task {first}, which failed"));

        server.call_ok(retry_request(&first));
        let reason = server.get_task(&dependent.id).cancel_reason;
        assert_contains(&reason, &format!("task {second}, which timed out"));
        server.call_ok(retry_request(&second));
        assert_eq!(server.get_status(&dependent.id), Queued);
    }
);

#[test]
#[ignore = "makes 2,000 sequential calls"]
fn chain_of_1000_runs_to_completion() {
    let server = Server::start(Store::Sqlite, "");
    run_chain(&server, &server.call_ok(build_chain_request()).task_ids);
}

#[test]
fn sweeper_releases_dependents_beyond_limit_of_one_handler() {
    let server = Server::start(Store::Sqlite, "");
    let head = server.create_running_task(default());
    let spec = spec_with_dependencies(&[head.id()]);
    let ids = [700; 3]
        .map(|count| server.create_tasks(&spec, count))
        .concat();
    server.finalize_with_result(&head, "");
    server.wait_for_task(ids.last().unwrap(), |task| {
        task.waiting_for() == WaitingFor::Worker
    });
    let tasks = server.list_tasks(default());
    assert!(
        tasks
            .iter()
            .all(|task| task.pending_dependency_ids.is_empty())
    );
}

#[test]
fn retry_does_not_restart_explicitly_cancelled_dependent() {
    let server = Server::start(Store::Sqlite, "");
    let head = server.create_running_task(default());
    let ids = server.create_tasks(&spec_with_dependencies(&[head.id()]), 3);
    server.cancel_task(&ids[0]);
    server.finalize_task(&head, Failed);
    server.cancel_task(&ids[1]);
    server.call_ok(retry_request(head.id()));
    let statuses: Vec<_> = ids.iter().map(|id| server.get_status(id)).collect();
    assert_eq!(statuses, [Cancelled, Cancelled, Queued]);
}

#[test]
fn late_success_of_lost_dependency_restarts_dependent() {
    let server = Server::start(Store::Sqlite, "");
    let head_id = server.create_task(default()).id;
    let id = create_dependent(&server, &[&head_id]);
    let lease = server.start_and_expire_lease(&head_id);
    assert_eq!(server.get_status(&id), Cancelled);
    server.finalize_with_result(&lease, "late");
    assert_results(&server.claim_task("default"), &[(&head_id, "late")]);
}

#[test]
fn retry_of_flow_restarts_its_graph_and_its_dependents() {
    let server = Server::start(Store::Sqlite, "");
    let flow_id = server.create_flow(default());
    let ids = create_diamond(&server, &flow_id);
    let after_id = create_dependent(&server, &[&flow_id]);
    server.close_flow(&flow_id);
    server.finalize_task(&server.claim_task("default"), Failed);
    assert_eq!(server.get_status(&flow_id), Failed);
    assert_eq!(server.get_status(&after_id), Cancelled);

    server.call_ok(retry_request(&flow_id));
    for id in ids.iter().chain([&after_id]) {
        let lease = server.claim_task("default");
        assert_eq!(lease.id(), id);
        server.finalize_with_result(&lease, "");
    }
    assert_eq!(server.get_status(&flow_id), Succeeded);
}

#[test]
fn paused_dependent_keeps_waiting_after_resume() {
    let server = Server::start(Store::Sqlite, "");
    let head = server.create_running_task(default());
    let ids = server.create_tasks(&spec_with_dependencies(&[head.id()]), 2);
    for id in &ids {
        server.call_ok(owner_pause_request(id));
    }
    assert_eq!(
        server.resume_task(&ids[0], "").waiting_for(),
        WaitingFor::Dependencies
    );
    server.finalize_with_result(&head, "");
    assert_eq!(server.get_status(&ids[1]), Paused);
    assert_eq!(
        server.resume_task(&ids[1], "").waiting_for(),
        WaitingFor::Worker
    );
}

#[test]
fn lease_omits_results_over_limit_and_its_token_reads_them() {
    let server = Server::start(Store::Sqlite, "");
    let results = ["a".repeat(600 * KIB), "b".repeat(600 * KIB), "c".into()];
    let ids = results.each_ref().map(|result| {
        let lease = server.create_running_task(spec_with_input("private"));
        server.finalize_with_result(&lease, result).id
    });
    let spec = spec_with_dependencies(&ids.each_ref().map(String::as_str));
    server.create_tasks(&spec, 8);
    // The test client rejects a response over 4 MiB.
    let lease = server.claim_all_tasks("default").remove(0);
    assert_results(
        &lease,
        &[(&ids[0], &results[0]), (&ids[1], ""), (&ids[2], "c")],
    );
    assert!(lease.dependencies[1].omitted);

    let model = server.with_token(&lease.token);
    let dependency = model.get_task(&ids[1]);
    assert!(dependency.result == results[1]);
    assert_eq!(dependency.spec, None);
    model.assert_rejected(get_request(&server.create_task(default()).id), "NOT_FOUND");
}

#[test]
fn caller_depends_only_on_tasks_that_it_may_read() {
    let server = Server::start(Store::Sqlite, "");
    let ann = server.create_scoped_credential("ann", Role::Runtime, &["ann"], &[]);
    let own_id = ann.create_task(default()).id;
    let foreign_id = server.create_task(spec_with_owner("bob")).id;
    let foreign_request = create_request(spec_with_dependencies(&[&foreign_id]));
    ann.assert_rejected(foreign_request.clone(), "NOT_FOUND");
    let dependent = ann.create_task(spec_with_dependencies(&[&own_id.to_uppercase()]));
    assert_eq!(dependent.spec().depends_on, [own_id]);

    let model = server.with_token(&server.create_running_task(default()).token);
    model.assert_rejected(foreign_request, "NOT_FOUND");
    let sibling_id = model.create_task(default()).id;
    let id = create_dependent(&model, &[&sibling_id]);
    assert_eq!(model.get_task(&id).pending_dependency_ids, [sibling_id]);
}

#[test]
fn invalid_dependencies_are_rejected() {
    let server = Server::start(Store::Sqlite, "");
    for reference in ["#1", "#2", "#-1", "#"] {
        let tasks = vec![default(), spec_with_dependencies(&[reference]), default()];
        let error = server.assert_rejected(BatchCreateQueuedRequest { tasks }, "INVALID_FIELD");
        assert_contains(error.message(), "tasks[1]");
    }
    assert_eq!(server.list_tasks(default()), []);

    let flow_id = server.create_flow(default());
    let spec = spec_with_dependencies(&[&flow_id]);
    let child = TaskSpec {
        parent_id: flow_id.clone(),
        ..spec.clone()
    };
    server.assert_rejected(create_request(child), "INVALID_FIELD");
    server.assert_rejected(FlowCreateRequest { task: Some(spec) }, "INVALID_FIELD");
    for (ids, reason) in [
        (vec!["#0"], "INVALID_FIELD"),
        (vec!["unknown"], "NOT_FOUND"),
        (vec![&*flow_id; GRAPH_SIZE + 1], "TOO_LARGE"),
    ] {
        server.assert_rejected(create_request(spec_with_dependencies(&ids)), reason);
    }
}

#[test]
fn retry_is_rejected_after_dependency_is_pruned() {
    let server = Server::start(Store::Sqlite, SHORT_RETENTION_CONFIG);
    let head = server.create_running_task(default());
    // The open flow keeps the dependent beyond its own retention.
    let dependent = server.create_task(TaskSpec {
        parent_id: server.create_flow(default()),
        ..spec_with_dependencies(&[head.id()])
    });
    server.finalize_task(&head, Failed);
    wait_until("pruning", || server.call(get_request(head.id())).err());
    let error = server.assert_rejected(retry_request(&dependent.id), "WRONG_STATUS");
    assert_contains(error.message(), "which was pruned");
}
