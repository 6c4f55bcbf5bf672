//! Quotas, as the commands of a real worker meet them through its proxy.

use std::{
    net::TcpListener,
    thread,
    time::{Duration, Instant},
};

use test_support::fixtures::*;

use crate::fixture::*;

/// Starts a worker whose command makes one model call, and fails unless it is served.
fn start_worker(server: &Server, concurrency: &str) -> (Process, TcpListener) {
    let script = format!(
        "exec curl --silent --fail --noproxy '*' --json '{}' $ANTHROPIC_BASE_URL{MESSAGES}",
        messages_request(100)
    );
    let args = [
        "worker",
        "--proxy",
        "--concurrency",
        concurrency,
        "--",
        "sh",
        "-c",
        &script,
    ];
    let (mut command, provider) = prepare_command(server, &args);
    (command.spawn_captured(), provider)
}

fn set_minute_quota(server: &Server, calls: &str) {
    let args = [
        "quota", "set", "rate", "--period", "minute", "--calls", calls,
    ];
    server.cli_command(&args).run().expect_success();
}

/// Serves the provider's next call, and returns the time at which it arrived.
fn serve_call(provider: &TcpListener) -> Instant {
    // A call may wait for an entire window, which is longer than `wait_until` allows.
    let deadline = Instant::now() + Duration::from_mins(2);
    let stream = loop {
        if let Ok((stream, _)) = provider.accept() {
            break stream;
        }
        assert!(Instant::now() < deadline, "the provider received no call");
        thread::sleep(Duration::from_millis(5));
    };
    let mut connection = Connection::new(stream);
    connection.read_message();
    let arrival_time = Instant::now();
    connection.send_response(200, &[], &json!({"usage": token_usage(10, 10)}).to_string());
    arrival_time
}

#[test]
fn call_waits_for_minute_quota_and_task_pauses_for_a_quota_of_zero() {
    let server = Server::start(Store::Sqlite, PRICES);
    set_minute_quota(&server, "0");
    let (_worker, provider) = start_worker(&server, "2");
    let first_id = server.create_task(default()).id;
    server.wait_for_status(&first_id, Paused);
    server.assert_paused(&first_id, PauseReason::QuotaExhausted);

    set_minute_quota(&server, "1");
    serve_call(&provider);
    server.wait_for_status(&first_id, Succeeded);
    let second_id = server.create_task(default()).id;
    server.wait_for_status(&second_id, Running);
    server.wait_for_sweep();
    assert!(provider.accept().is_err(), "the provider was called");

    set_minute_quota(&server, "2");
    serve_call(&provider);
    assert_eq!(server.wait_for_status(&second_id, Succeeded).attempt, 1);
}

#[test]
#[ignore = "it waits for four minutes"]
fn minute_quota_keeps_300_tasks_within_provider_rate() {
    let server = Server::start(Store::Sqlite, PRICES);
    set_minute_quota(&server, "60");
    let task_ids = server.create_tasks(&default(), 300);
    let (_worker, provider) = start_worker(&server, "100");
    let arrival_times: Vec<_> = task_ids.iter().map(|_| serve_call(&provider)).collect();
    for id in &task_ids {
        assert_eq!(server.wait_for_status(id, Succeeded).attempt, 1);
    }
    // A provider that allows 60 calls a minute rejects a call if the 60 before it are that recent.
    let spans = arrival_times.windows(61).map(|times| times[60] - times[0]);
    let min_span = spans.min().unwrap();
    let duration = arrival_times[299] - arrival_times[0];
    println!("300 calls took {duration:?}, and any 61 at least {min_span:?}");
    assert!(min_span > Duration::from_mins(1));
}
