//! `--format claude`, `--format codex` and `--format check`.
//!
//! The streams in `recorded/` are from Claude Code 2.1.358 and 2.1.361, and Codex 0.177.4 and
//! 0.182.0, each against a mock model. Times and tool lists were removed from Claude Code's.

use serde_json::{Value, json};

use crate::prelude::*;

const PRICES_CONFIG: &str =
    "[agents.default]\n[prices.priced]\ninput = 10.0\noutput = 100.0\ncache_read = 1.0";

pub fn quote_recording_path(name: &str) -> String {
    format!(
        "'{}/tests/cli/recorded/{name}.jsonl'",
        env!("CARGO_MANIFEST_DIR")
    )
}

#[track_caller]
fn assert_fully_priced_usage(server: &Server, expected_tokens: i64, expected_micro_usd: i64) {
    let ledger = server.call_ok(UsageListRequest::default());
    let total = ledger.total.unwrap_or_default();
    assert_eq!(total.tokens, expected_tokens);
    assert_eq!(total.cost_micro_usd, expected_micro_usd);
    assert_eq!(ledger.unpriced_calls, 0);
}

#[test]
fn claude_stream_yields_result_and_usage() {
    let server = start_server();
    let _worker = server.spawn_worker(
        "--format claude",
        &format!("cat {}", quote_recording_path("claude-success")),
    );
    assert_eq!(server.run_expect_success("run x"), "All done.");
    assert_fully_priced_usage(&server, 2320, 3300);
}

#[test]
fn codex_usage_is_priced_by_model_flag() {
    let server = Server::start(Store::Sqlite, PRICES_CONFIG);
    let _worker = server.spawn_worker(
        "--format codex --model priced",
        &format!("cat {}", quote_recording_path("codex-success")),
    );
    assert_eq!(server.run_expect_success("run x"), "All done.");
    assert_fully_priced_usage(&server, 2100, 800 * 10 + 1200 + 100 * 100);
}

#[test]
fn api_error_fails_task_with_provider_message() {
    let server = start_server();
    for agent in ["claude", "codex"] {
        let script = format!(
            "cat {}; exit 1",
            quote_recording_path(&format!("{agent}-api-error"))
        );
        let _worker = server.spawn_worker(&format!("--format {agent} --queue {agent}"), &script);
        let stderr = server.run_expect_failure(&format!("run x --queue {agent}"));
        assert_contains(&stderr, &format!("{agent} failed: "));
        assert_contains(&stderr, "the mock refuses");
    }
}

#[test]
fn plain_text_output_fails_and_names_required_flags() {
    let server = start_server();
    let _worker = server.spawn_worker("--format claude", "echo All done.");
    assert_contains(
        &server.run_expect_failure("run x"),
        "--output-format stream-json",
    );
}

#[test]
fn streamed_usage_stops_turn_that_exceeds_token_limit() {
    let server = start_server();
    let _worker = server.spawn_worker(
        "--format claude",
        &format!(
            "head -n 3 {}; sleep 600",
            quote_recording_path("claude-success")
        ),
    );
    let goal = server.run_expect_success("goal start x --tokens 1k");
    assert_eq!(
        server.wait_for_status(&goal, Paused).pause_reasons(),
        [PauseReason::BudgetExhausted]
    );
    let turn = &server.list_tasks(TaskFilter {
        parent_id: goal,
        ..default()
    })[0];
    assert!(!server.wait_for_status(&turn.id, Cancelled).unconfirmed);
    let ledger = server.call_ok(UsageListRequest::default());
    assert_eq!(ledger.total.unwrap_or_default().tokens, 1111);
}

#[test]
fn exhausted_provider_quota_pauses_task_or_goal_until_reset() {
    let server = start_server();
    let reset_time = timestamp_after_ms(HOUR_MS).unwrap().seconds;
    let rate_limit_event = serde_json::json!({
        "type": "rate_limit_event",
        "rate_limit_info": {"status": "rejected", "resetsAt": reset_time},
    });
    let script = format!(
        "echo '{rate_limit_event}'; cat {}; exit 1",
        quote_recording_path("claude-api-error")
    );
    for command in ["goal start x --cost 5", "task create x"] {
        let _worker = server.spawn_worker("--format claude", &script);
        let task = server.wait_for_status(&server.run_expect_success(command), Paused);
        assert_eq!(task.pause_reasons(), [PauseReason::ProviderUnavailable]);
        assert_eq!(task.blockers[0].until.unwrap().seconds, reset_time);
    }
}

/// Writes `events` to a file, and returns the shell command that prints them.
fn write_events(server: &Server, file_name: &str, events: &[Value]) -> String {
    let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
    server.write_file(file_name, &lines);
    format!("cat {file_name}")
}

fn create_message(id: &str, text: &str) -> Value {
    let content = json!([{"type": "text", "text": text}]);
    let usage = json!({"input_tokens": 1000, "output_tokens": 100});
    json!({"type": "assistant", "message": {"id": id, "model": "m", "content": content, "usage": usage}})
}

/// Each call has used 1,100 tokens and cost $1.
fn create_result_event(result: &str, call_count: i64) -> Value {
    let total = json!({"inputTokens": 1000 * call_count, "outputTokens": 100 * call_count, "costUSD": call_count});
    json!({"type": "result", "subtype": "success", "session_id": "s1", "result": result, "modelUsage": {"m": total}})
}

/// Runs one task on a new worker, and returns the task once it has ended.
fn run_task(server: &Server, flags: &str, script: &str) -> Task {
    let queue = format!("queue-{}", server.list_tasks(default()).len());
    let _worker = server.spawn_worker(&format!("--queue {queue} {flags}"), script);
    let id = server.create_task(spec_with_queue(&queue)).id;
    server.wait_for_task(&id, |task| task.end_time.is_some());
    server.get_task(&id)
}

#[test]
fn resumed_claude_session_counts_each_call_once_across_workers() {
    let server = start_server();
    for turn_count in 1..=3 {
        let events = [
            create_message("a", "Done."),
            create_result_event("Done.", turn_count),
        ];
        run_task(
            &server,
            "--format claude",
            &write_events(&server, "events", &events),
        );
        assert_fully_priced_usage(&server, 1100 * turn_count, 1_000_000 * turn_count);
    }
}

#[test]
fn claude_session_started_elsewhere_counts_only_this_run() {
    let server = start_server();
    let script = format!("cat {}", quote_recording_path("claude-resumed"));
    run_task(&server, "--format claude", &script);
    assert_fully_priced_usage(&server, 1100, 6000);
}

#[test]
fn resumed_codex_thread_counts_each_call_once_across_workers() {
    let server = Server::start(Store::Sqlite, PRICES_CONFIG);
    for recording in ["codex-first-turn", "codex-resumed"] {
        let script = format!("cat {}", quote_recording_path(recording));
        run_task(&server, "--format codex --model priced", &script);
    }
    assert_fully_priced_usage(&server, 2200, 2000 * 10 + 200 * 100);
}

#[test]
fn streamed_answer_replaces_empty_result() {
    let server = start_server();
    let events = [
        create_message("a", "The total is 17."),
        create_result_event("", 1),
    ];
    let task = run_task(
        &server,
        "--format claude",
        &write_events(&server, "events", &events),
    );
    assert_eq!(task.status(), Succeeded);
    assert_eq!(task.result, "The total is 17.");
}

#[test]
fn command_that_outlives_its_final_event_succeeds() {
    run_in_parallel(2, |index| {
        let agent = ["claude", "codex"][index];
        let server = start_server();
        // The failure that the worker's own signal causes is not the task's result.
        let script = format!(
            "on_term() {{ cat {}; exit 1; }}; trap on_term TERM; cat {}; sleep 600 & wait",
            quote_recording_path(&format!("{agent}-api-error")),
            quote_recording_path(&format!("{agent}-success")),
        );
        let task = run_task(&server, &format!("--format {agent}"), &script);
        assert_eq!(task.status(), Succeeded, "{agent}: {}", task.error);
        assert_eq!(task.result, "All done.");
    });
}

#[test]
fn unpaired_surrogate_becomes_replacement_character() {
    let server = start_server();
    let event = create_result_event("deployed HALF", 1).to_string();
    server.write_file("events", &event.replace("HALF", r"\ud83d"));
    let task = run_task(&server, "--format claude", "cat events");
    assert_eq!(task.result, "deployed \u{fffd}");
    assert_fully_priced_usage(&server, 1100, 1_000_000);
}

#[test]
fn permission_denials_are_shown_on_task() {
    let server = start_server();
    let mut event = create_result_event("I could not continue.", 1);
    event["permission_denials"] =
        json!([{"tool_name": "Write"}, {"tool_name": "Bash"}, {"tool_name": "Write"}]);
    let task = run_task(
        &server,
        "--format claude",
        &write_events(&server, "events", &[event]),
    );
    assert_eq!(task.status(), Succeeded);
    for command in ["show", "history"] {
        let output = server.run_expect_success(&format!("task {command} {}", task.id));
        assert_contains(&output, "denied permission to use: Bash, Write");
    }
}

#[test]
fn overage_does_not_pause_goal() {
    let server = start_server();
    let reset_time = timestamp_after_ms(HOUR_MS).unwrap().seconds;
    let events = [
        json!({"type": "rate_limit_event",
            "rate_limit_info": {"status": "rejected", "resetsAt": reset_time, "isUsingOverage": true}}),
        json!({"type": "result", "subtype": "success", "is_error": true, "result": "API Error: 529"}),
    ];
    let _worker = server.spawn_worker("--format claude", &write_events(&server, "events", &events));
    let goal = server.wait_for_status(&server.run_expect_success("goal start x --turns 2"), Paused);
    assert_eq!(goal.pause_reasons(), [PauseReason::BudgetExhausted]);
}

#[test]
fn unsent_usage_beyond_request_limit_is_recorded_with_result() {
    let server = start_server();
    // Enough that over 1,000 records are unsent even if a periodic report takes half of them.
    let call_count = 2200;
    let mut events: Vec<_> = (0..call_count)
        .map(|index| create_message(&index.to_string(), "x"))
        .collect();
    events.push(create_result_event("Done.", call_count));
    let task = run_task(
        &server,
        "--format claude",
        &write_events(&server, "events", &events),
    );
    assert_eq!(task.status(), Succeeded, "{}", task.error);
    assert_eq!(task.result, "Done.");
    assert_fully_priced_usage(&server, 1100 * call_count, 1_000_000 * call_count);
}

#[test]
fn invalid_usage_record_discards_neither_result_nor_other_records() {
    let server = start_server();
    let mut event = create_result_event("Done.", 1);
    event["modelUsage"]["x".repeat(600)] = json!({"inputTokens": 1});
    let task = run_task(
        &server,
        "--format claude",
        &write_events(&server, "events", &[event]),
    );
    assert_eq!(task.status(), Succeeded, "{}", task.error);
    assert_fully_priced_usage(&server, 1100, 1_000_000);
}

#[test]
fn check_that_cannot_run_pauses_goal_after_one_turn() {
    for (script, exit_code) in [
        ("missing-test-runner --all", 127),
        ("./tasklease.toml", 126),
    ] {
        let server = Server::start(Store::Sqlite, "[agents.default]\nverifier = 'tests'");
        let _agent = server.spawn_worker("--no-model", "tasklease verdict complete; echo Done.");
        let _verifier = server.spawn_worker("--queue tests --format check", script);
        let goal =
            server.wait_for_status(&server.run_expect_success("goal start x --cost 20"), Paused);
        assert_eq!(goal.pause_reasons(), [PauseReason::VerifierBlocked]);
        assert_contains(
            &goal.blockers[0].message,
            &format!("exited with status {exit_code}"),
        );
        let children = server.list_tasks(TaskFilter {
            parent_id: goal.id,
            ..default()
        });
        assert_eq!(children.len(), 2);
    }
}
