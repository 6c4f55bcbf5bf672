//! Whichever party fails, a call is charged once for what the provider may bill, and its
//! reservation is released.

use crate::fixture::*;

#[track_caller]
fn assert_call_free(fixture: &Fixture) {
    assert_exact_usage(&fixture.wait_for_usage(1), 0, 0);
    assert_eq!(fixture.get_reserved(), Amount::default());
}

#[test]
fn cancelled_stream_is_closed_and_charged() {
    let fixture = Fixture::start(ample_limits());
    let (caller, mut provider) = fixture.open_stream();
    drop(caller);
    provider.wait_until_closed();
    assert_cut_stream_charged(&fixture);
}

#[test]
fn truncated_stream_fails_for_caller_and_is_charged() {
    let fixture = Fixture::start(ample_limits());
    let (mut caller, provider) = fixture.open_stream();
    drop(provider);
    assert!(caller.read_remaining_chunks().is_err());
    assert_cut_stream_charged(&fixture);
}

#[test]
fn call_cancelled_before_response_is_charged_in_full() {
    let fixture = Fixture::start(ample_limits());
    let caller = fixture.send_call(MESSAGES, &messages_request(500));
    let (_, _provider) = fixture.accept_call();
    drop(caller);
    let usage = fixture.wait_for_usage(1);
    assert_eq!(usage.accuracy(), UsageAccuracy::Estimated);
    assert_eq!(usage.output_tokens, 500);
}

#[test]
fn provider_error_passes_through_and_is_free() {
    let fixture = Fixture::start(ample_limits());
    let mut caller = fixture.send_call(MESSAGES, &messages_request(500));
    let body = r#"{"type":"error","error":{"type":"build_overloaded_error"}}"#;
    fixture
        .accept_call()
        .1
        .send_response(529, &["retry-after: 7"], body);
    let response = caller.read_message();
    assert_eq!(response.get_status(), 529);
    assert_eq!(response.headers["retry-after"], "7");
    assert_eq!(response.body, body);
    assert_call_free(&fixture);
}

#[test]
fn error_event_before_any_output_is_free() {
    let fixture = Fixture::start(ample_limits());
    let events = format_events(&[json!({"type": "response.failed", "response": {"usage": null}})]);
    fixture.complete_stream(
        RESPONSES,
        &json!({"model": "test-model", "stream": true}),
        &events,
    );
    assert_call_free(&fixture);
}

#[test]
fn unreachable_provider_is_free() {
    let closed_port = ReservedPort::reserve();
    let url = format!("http://{}", closed_port.address);
    let fixture = Fixture::start_with(Store::Sqlite, ample_limits(), |command| {
        command.env("ANTHROPIC_BASE_URL", url)
    });
    let response = fixture
        .send_call(MESSAGES, &messages_request(500))
        .read_message();
    assert_eq!(response.get_status(), 502);
    assert_call_free(&fixture);
}

#[test]
fn call_waits_while_server_is_down() {
    let mut fixture = Fixture::start(ample_limits());
    fixture.server.kill();
    let _caller = fixture.send_call(MESSAGES, &messages_request(500));
    fixture.proxy.wait_for_output("waiting for its reservation");
    fixture.assert_no_pending_call();

    fixture.server.start_process();
    let (_, _provider) = fixture.accept_call();
    assert!(fixture.get_reserved().tokens > 500);
}

#[test]
fn call_waits_while_reservation_cannot_be_written() {
    let Some(disk) = TmpfsDisk::mount() else {
        return;
    };
    let mut server = Server::prepare(Store::Sqlite, PRICES);
    std::os::unix::fs::symlink(disk.path(), server.path("data")).unwrap();
    server.start_process();
    let fixture = Fixture::start_on_server(server, ample_limits(), |command| command);
    disk.fill();
    let _caller = fixture.send_call(MESSAGES, &messages_request(500));
    fixture.proxy.wait_for_output("waiting for its reservation");
    fixture.assert_no_pending_call();

    disk.free_space();
    let (_, _provider) = fixture.accept_call();
    assert!(fixture.get_reserved().tokens > 500);
}

#[test]
fn call_cancelled_while_waiting_is_not_sent() {
    let mut fixture = Fixture::start(ample_limits());
    fixture.server.kill();
    let mut caller = fixture.send_call(MESSAGES, &messages_request(500));
    fixture.proxy.wait_for_output("waiting for its reservation");
    caller.close_output();
    caller.wait_until_closed();

    fixture.server.start_process();
    assert_call_free(&fixture);
    fixture.assert_no_pending_call();
}

#[test]
fn call_is_reported_after_its_attempt_ends() {
    let fixture = Fixture::start(ample_limits());
    let (caller, provider) = fixture.open_stream();
    fixture
        .server
        .finalize_task(&fixture.lease, TaskStatus::Succeeded);
    finish_stream(caller, provider);
    assert_exact_usage(&fixture.wait_for_usage(1), 70, 300);
}

#[test]
fn sigterm_lets_streams_finish() {
    let mut fixture = Fixture::start(ample_limits());
    let (caller, provider) = fixture.open_stream();
    fixture.proxy.send_signal(Signal::SIGTERM);
    fixture.proxy.wait_for_output("draining");
    assert_eq!(
        fixture
            .send_call(MESSAGES, &messages_request(1))
            .read_message()
            .get_status(),
        503
    );
    finish_stream(caller, provider);
    fixture.proxy.wait().expect_success();
    assert_exact_usage(&fixture.wait_for_usage(1), 70, 300);
}

#[test]
fn drain_timeout_cuts_and_charges_streams() {
    let mut fixture = Fixture::start_with(Store::Sqlite, ample_limits(), |command| {
        command.args(["--drain", "1ms"])
    });
    let _connections = fixture.open_stream();
    fixture.proxy.send_signal(Signal::SIGTERM);
    fixture.proxy.wait().expect_success();
    assert_cut_stream_charged(&fixture);
}

#[test]
fn renewal_keeps_reservation_beyond_its_ttl() {
    let fixture = Fixture::start_with(Store::Sqlite, ample_limits(), |command| {
        command.args(["--reservation-ttl", "4s"])
    });
    let (caller, provider) = fixture.open_stream();
    sleep_past_deadline(timestamp_after_ms(4000));
    finish_stream(caller, provider);
    assert_exact_usage(&fixture.wait_for_usage(1), 70, 300);
}

test_on_both_stores!(
    fn stream_survives_server_kill_and_is_reported_once(store: Store) {
        let mut fixture = Fixture::start_with(store, ample_limits(), |command| command);
        let (caller, provider) = fixture.open_stream();
        fixture.server.kill();
        finish_stream(caller, provider);
        fixture.server.start_process();
        assert_exact_usage(&fixture.wait_for_usage(1), 70, 300);
        assert_eq!(fixture.get_reserved(), Amount::default());
    }

    fn reservation_of_killed_proxy_is_charged_as_estimate(store: Store) {
        let mut fixture = Fixture::start_with(store, ample_limits(), |command| {
            command.args(["--reservation-ttl", "1s"])
        });
        let _connections = fixture.open_stream();
        fixture.proxy.kill();
        assert_reservation_charged(&fixture);
    }
);
