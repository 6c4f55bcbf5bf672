//! The command worker, while the model provider is unavailable.

use std::{
    io::{Read, Write},
    net::TcpListener,
    time::{Duration, SystemTime},
};

use crate::{agent_formats::quote_recording_path, prelude::*};

const CLAIM_DELAY_MESSAGE: &str = "claiming nothing";

/// Returns a script that replays `outage_recording` once, and afterwards succeeds.
fn build_recovering_script(agent: &str, outage_recording: &str) -> String {
    format!(
        "[ -e recovered ] && exec cat {}; touch recovered; cat {}; exit 1",
        quote_recording_path(&format!("{agent}-success")),
        quote_recording_path(outage_recording),
    )
}

/// Asserts that `later` did not start within the first backoff after `paused_id` paused.
#[track_caller]
fn assert_started_after_backoff(server: &Server, paused_id: &str, later: &Task) {
    let history = server.get_history(paused_id);
    let pause = history
        .iter()
        .find(|event| event.r#type() == EventType::Paused);
    let pause_time = to_system_time(pause.unwrap().time);
    assert!(to_system_time(later.start_time) >= pause_time + Duration::from_millis(1900));
}

#[test]
fn queued_tasks_wait_for_outage_and_then_succeed() {
    let server = start_server();
    let ids = server.create_tasks(&spec_with_input("x"), 20);
    let script = build_recovering_script("claude", "claude-overloaded");
    let _worker = server.spawn_worker("--format claude", &script);
    for id in &ids[1..] {
        assert_started_after_backoff(&server, &ids[0], &server.wait_for_status(id, Succeeded));
    }
    assert_eq!(server.wait_for_status(&ids[0], Succeeded).attempt, 2);
}

#[test]
fn outage_interrupts_open_claim() {
    let server = start_server();
    let script = build_recovering_script("claude", "claude-no-credit");
    let worker = server.spawn_worker("--format claude --concurrency 4", &script);
    let paused_id = server.run_expect_success("task create x");
    worker.wait_for_output(CLAIM_DELAY_MESSAGE);
    let later_id = server.run_expect_success("task create y");
    let later = server.wait_for_status(&later_id, Succeeded);
    assert_started_after_backoff(&server, &paused_id, &later);
}

#[test]
fn limited_goal_continues_after_402_without_using_turn() {
    let server = start_server();
    let script = build_recovering_script("codex", "codex-payment-required");
    let _worker = server.spawn_worker("--format codex --no-proxy", &script);
    let id = server.run_expect_success("goal start x --tokens 1M --turns 1");
    server.wait_for_task(&id, |goal| {
        goal.pause_reasons() == [PauseReason::BudgetExhausted]
    });
    let budget = server.get_goal(&id).budget.unwrap();
    assert_eq!(budget.used.unwrap().tokens, 2100);
    assert_eq!(budget.unknown_calls, 0);
}

#[test]
fn proxy_pauses_failed_text_command_until_retry_after() {
    if !has_program("curl") {
        return;
    }
    let server = start_server();
    let provider = TcpListener::bind("127.0.0.1:0").unwrap();
    let body = r#"{"model":"m","max_tokens":5}"#;
    let _worker = server
        .parse_command("worker --proxy -- sh -c")
        .arg(format!(
            "curl -sSf -d '{body}' \"$ANTHROPIC_BASE_URL/v1/messages\""
        ))
        .env(
            "ANTHROPIC_BASE_URL",
            format!("http://{}", provider.local_addr().unwrap()),
        )
        .spawn_captured();
    let id = server.run_expect_success("task create x");
    provider.set_nonblocking(true).unwrap();
    let (mut stream, _) = wait_until("a call to the provider", || provider.accept().ok());
    stream.set_nonblocking(false).unwrap();
    assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
    let response =
        "HTTP/1.1 429 Too Many Requests\r\nretry-after: 3600\r\ncontent-length: 0\r\n\r\n";
    stream.write_all(response.as_bytes()).unwrap();

    let task = server.wait_for_status(&id, Paused);
    assert_eq!(task.pause_reasons(), [PauseReason::ProviderUnavailable]);
    assert!(to_system_time(task.blockers[0].until) > SystemTime::now() + Duration::from_mins(50));
}
