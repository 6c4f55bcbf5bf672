//! `--cost` and `--tokens` outside goals, `task update`, and how spend is shown.

use crate::prelude::*;

/// Returns the output of `line` with each run of whitespace replaced by one space.
fn run_and_normalize(server: &Server, line: &str) -> String {
    let stdout = server.run_expect_success(line);
    stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn creating_commands_set_limits() {
    let server = start_server();
    let expected_limits = serde_json::json!({"tokens": "2000", "costMicroUsd": "500000"});
    for (command, pointer) in [
        ("task create work", "/spec/limits"),
        ("flow create release", "/task/spec/limits"),
        ("schedule set nightly @daily work", "/task/limits"),
    ] {
        let created = server.run_expect_json(&format!("{command} --tokens 2k --cost 0.50"));
        assert_eq!(
            created.pointer(pointer),
            Some(&expected_limits),
            "{created}"
        );
    }
}

#[test]
fn schedule_of_sop_rejects_task_flags() {
    let server = start_server();
    for flag in ["--attempts 2", "--queue other"] {
        let stderr = server.run_expect_failure(&format!("schedule set a @daily --sop b {flag}"));
        assert_contains(&stderr, "cannot be used with");
    }
}

#[test]
fn run_pauses_at_limit_and_update_resumes_it() {
    let server = start_server();
    let script = "[ -e spent ] || { touch spent; tasklease usage --cost 2; exit 1; }; echo done";
    let _worker = server.spawn_worker("", script);
    let output = server.parse_command("run work --run-id it --cost 1").run();
    assert_eq!(output.status.code(), Some(75), "{}", output.stderr);
    let task = server.run_expect_json("task show it");
    let task_id = task["id"].as_str().unwrap();
    assert_contains(
        &output.stderr,
        &format!("Next: tasklease task update {task_id} "),
    );
    assert_eq!(task["budget"]["used"]["costMicroUsd"], "2000000");
    assert_contains(&server.run_expect_success("task show it"), "$2.00 of $1.00");
    assert_contains(
        &server.run_expect_success("task update it --cost 3"),
        "$2.00 of $3.00",
    );
    assert_eq!(server.run_expect_success("task wait it"), "done");
}

#[test]
fn queued_descendant_hint_names_ancestor_with_exhausted_limit() {
    let server = start_server();
    let parent_id = server.run_expect_success("task create parent --tokens 100");
    let lease = server.claim_task("default");
    let child_id = server.run_expect_success(&format!(
        "task create child --parent {parent_id} --tokens 1M"
    ));
    server.call_ok(usage_report_request(&lease, new_usage("a", 100)));
    server.wait_for_task(&child_id, |child| child.waiting_for() == WaitingFor::Budget);

    let details = run_and_normalize(&server, &format!("task show {child_id}"));
    assert_contains(&details, "waiting for budget");
    assert_contains(&details, &format!("tasklease task update {parent_id} "));
    assert_contains(&details, "remaining 0 tokens");

    server.run_expect_success(&format!("task update {parent_id} --clear tokens"));
    assert_eq!(server.claim_task("default").task().id, child_id);
    assert_contains(
        &server.run_expect_failure(&format!("task update {parent_id}")),
        "nothing to update",
    );
}

#[test]
fn unknown_and_estimated_spend_are_marked() {
    let server = Server::start(Store::Sqlite, AGENTS_CONFIG);
    let goal_id = server.run_expect_success("goal start work");
    let lease = server.claim_task("default");
    let budget_commands = ["goal status".to_owned(), format!("task show {goal_id}")];

    let unknown_usage = Usage {
        accuracy: UsageAccuracy::Unknown.into(),
        ..new_usage("a", 0)
    };
    server.call_ok(usage_report_request(&lease, unknown_usage));
    assert_contains(
        &run_and_normalize(&server, "cost"),
        "1 unknown unknown unknown",
    );
    for command in &budget_commands {
        assert_contains(
            &run_and_normalize(&server, command),
            "tokens unknown (no limit) cost unknown (no limit)",
        );
    }

    let estimated_usage = Usage {
        model: "claude-sonnet-4-5".into(),
        accuracy: UsageAccuracy::Estimated.into(),
        cost_micro_usd: None,
        ..new_usage("b", 100_000)
    };
    server.call_ok(usage_report_request(&lease, estimated_usage));
    assert_contains(
        &run_and_normalize(&server, "cost"),
        "claude-sonnet-4-5 1 100k 0 $0.30 (1 estimated)",
    );
    assert_eq!(server.run_expect_json("cost")["estimatedCalls"], "1");
    for command in &budget_commands {
        let details = run_and_normalize(&server, command);
        assert_contains(&details, "tokens at least 100k");
        assert_contains(&details, "cost at least $0.30");
        assert_contains(&details, "includes 1 estimated call");
    }
}

#[test]
fn sop_run_and_schedule_of_sop_set_limits() {
    let mut server = rpc_table::RpcFixture::prepare_server(Store::Sqlite, "");
    server.start_process();
    let expected_limits = Some(Limits {
        cost_micro_usd: Some(500_000),
        ..token_limits(2000)
    });
    let flags = "--tokens 2k --cost 0.50";
    let created = server.run_expect_json(&format!("sop run gated {flags}"));
    let run_id = created["task"]["id"].as_str().unwrap();
    assert_eq!(server.get_task(run_id).spec().limits, expected_limits);
    server.cancel_task(run_id);

    server
        .parse_command(&format!("schedule set often --sop gated {flags}"))
        .arg("* * * * * *")
        .run()
        .expect_success();
    let fired_id = wait_until("the schedule to start a run", || {
        let name = "often".into();
        let fires = server.call_ok(ScheduleGetRequest { name }).fires;
        fires
            .into_iter()
            .map(|fire| fire.task_id)
            .find(|id| !id.is_empty())
    });
    assert_eq!(server.get_task(&fired_id).spec().limits, expected_limits);
    assert_contains(
        &run_and_normalize(&server, "schedule show often"),
        "limits 2k tokens, $0.50",
    );
}

#[test]
fn cost_csv_is_exact_and_has_no_formulas() {
    let server = start_server();
    let priced = Usage {
        cost_micro_usd: Some(1_234_567),
        ..new_usage("a", 1500)
    };
    let unknown = Usage {
        accuracy: UsageAccuracy::Unknown.into(),
        ..default()
    };
    for (owner, usage) in [("=1+\"2\",3", priced), ("ann;=4\x1b", unknown)] {
        let lease = server.create_running_task(TaskSpec {
            labels: to_string_map(&[("team", "red")]),
            ..spec_with_owner(owner)
        });
        server.call_ok(usage_report_request(&lease, usage));
    }
    let csv = server.run_expect_success("cost --by owner --csv");
    let lines: Vec<_> = csv.lines().collect();
    assert!(lines[0].starts_with(r#""owner","calls","#), "{csv}");
    assert_eq!(lines[1], r#""'=1+""2"",3",1,1500,0,0,0,1.234567,0,0,0"#);
    assert!(lines[2].starts_with(r#""ann;=4"#), "{csv}");
    assert!(lines[2].ends_with(r#""unknown","unknown",1,1,0"#), "{csv}");
    assert!(!csv.contains('\x1b'));

    assert_eq!(
        server
            .run_expect_success("cost --until 1h --csv")
            .lines()
            .count(),
        1
    );
    assert_eq!(
        server.run_expect_json("cost --by-tag team")["groups"][0]["key"],
        "red"
    );
    assert_contains(
        &server.run_expect_failure("cost --csv --json"),
        "cannot be used with",
    );
}

#[test]
fn cost_by_day_uses_time_zone() {
    let server = start_server();
    let lease = server.create_running_task(default());
    server.call_ok(usage_report_request(&lease, new_usage("a", 1)));
    let get_day = |zone| {
        let report = server.run_expect_json(&format!("cost --by day --tz {zone}"));
        report["groups"][0]["key"].as_str().unwrap().to_owned()
    };
    // These zones are 25 hours apart.
    assert!(get_day("Pacific/Pago_Pago") < get_day("Pacific/Kiritimati"));
}
