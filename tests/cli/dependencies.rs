//! `--after`, `task retry` with filters, and the flags of scheduled goals.

use crate::prelude::*;

#[test]
fn command_receives_complete_results_of_its_dependencies() {
    let server = start_server();
    let first = server.create_running_task(spec_with_run_id("first"));
    let second = server.create_running_task(spec_with_run_id("second"));
    let id = server.run_expect_success("task create join --after first --after second");
    let details = server.run_expect_success(&format!("task show {id}"));
    let expected = format!(
        "waiting for 2 dependencies: {}, {}",
        first.id(),
        second.id()
    );
    assert_contains(&details, &expected);

    // The second result does not fit in the lease.
    let results = ["a", "b"].map(|letter| letter.repeat(600 * KIB));
    server.finalize_with_result(&first, &results[0]);
    server.finalize_with_result(&second, &results[1]);
    let _worker = server.spawn_worker("", r#"cp "$TASKLEASE_CONTEXT" context.json"#);
    server.wait_for_status(&id, Succeeded);
    let context = std::fs::read(server.path("context.json")).unwrap();
    let context: serde_json::Value = serde_json::from_slice(&context).unwrap();
    for (index, lease) in [first, second].iter().enumerate() {
        assert_eq!(context["dependencies"][index]["taskId"], lease.id());
        assert!(context["dependencies"][index]["result"] == results[index]);
    }
}

#[test]
fn retry_with_filters_restarts_matches_and_their_dependents() {
    let server = start_server();
    let lease = server.create_running_task(spec_with_run_id("build"));
    let id = server.run_expect_success("task create deploy --after build");
    server.call_ok(FinalizeRequest {
        error: "HTTP 529".into(),
        ..finalize_request(&lease, Failed)
    });
    let reason = format!("it depends on task {}, which failed", lease.id());
    assert_contains(
        &server.run_expect_success(&format!("task show {id}")),
        &reason,
    );
    assert_contains(
        &server.run_expect_success("task list --error 529 --since 1h"),
        lease.id(),
    );
    assert_eq!(
        server.run_expect_json("task list --until 1h")["tasks"],
        serde_json::json!([])
    );

    let output = server.run_expect_success("task retry --error 529 --dry-run");
    assert_contains(&output, "Without --dry-run: 1 task retried");
    assert_eq!(server.get_status(&id), Cancelled);
    assert_eq!(
        server.run_expect_success("task retry --error 529"),
        "1 task retried"
    );
    assert_eq!(server.get_status(&id), Queued);
    for line in ["task retry", "task retry build --since 1h"] {
        assert_contains(&server.run_expect_failure(line), "but not both");
    }
}

#[test]
fn goal_flags_apply_to_started_and_scheduled_goals() {
    let config = format!("{AGENTS_CONFIG}\n[goals]\nsurfaces = ['cli']");
    let server = Server::start(Store::Sqlite, &config);
    let flags =
        "--agent coder --tag team=web --priority 3 --concurrency-key repo --cost 2 --turns 4";
    let started_id = server.run_expect_success(&format!("goal start work {flags}"));
    let mut command = server.parse_command(&format!("schedule set nightly --goal {flags}"));
    command.args(["* * * * * *", "work"]).run().expect_success();
    assert_contains(&server.run_expect_success("schedule list"), "a goal: work");

    let filter = TaskFilter {
        labels: to_string_map(&[("team", "web")]),
        statuses: vec![Queued.into()],
        ..default()
    };
    let scheduled = wait_until("a scheduled goal", || {
        server.list_tasks(filter.clone()).pop()
    });
    let status = server.run_expect_success(&format!("goal status {}", scheduled.id));
    assert_contains(&status, "waiting for a slot of the concurrency key repo");
    for id in [&started_id, &scheduled.id] {
        let goal = server.get_goal(id);
        assert_eq!(goal.task.unwrap().spec().priority, 3);
        let limits = goal.budget.unwrap().limits.unwrap();
        assert_eq!(limits.cost_micro_usd, Some(2_000_000));
        assert_eq!(limits.turns, Some(4));
    }
    let output = server
        .parse_command("schedule set other @daily work --goal --queue q")
        .run();
    assert_contains(&output.stderr, "cannot be used with");
}
