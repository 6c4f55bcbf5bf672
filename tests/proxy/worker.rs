//! The proxy inside `tasklease worker`.

use crate::fixture::*;

test_on_both_stores!(
    fn reservation_of_killed_worker_is_charged_as_estimate(store: Store) {
        let mut fixture = Fixture::start_in_worker(store, "1s");
        let _connections = fixture.open_stream();
        fixture.proxy.kill();
        assert_reservation_charged(&fixture);
    }

    fn stream_survives_server_kill_and_is_reported_once(store: Store) {
        let mut fixture = Fixture::start_in_worker(store, "30s");
        let (caller, provider) = fixture.open_stream();
        fixture.server.kill();
        finish_stream(caller, provider);
        fixture.server.start_process();
        assert_exact_usage(&fixture.wait_for_usage(1), 70, 300);
        assert_eq!(fixture.get_reserved(), Amount::default());
    }
);

#[test]
fn stream_that_outlives_its_command_is_cut_and_charged() {
    let fixture = Fixture::start_in_worker(Store::Sqlite, "30s");
    let (_caller, mut provider) = fixture.open_stream();
    fixture.end_command();
    provider.wait_until_closed();
    assert_cut_stream_charged(&fixture);
}

#[test]
fn attempt_ends_while_server_is_down_and_its_call_is_reported_later() {
    let mut fixture = Fixture::start_in_worker(Store::Sqlite, "30s");
    let _connections = fixture.open_stream();
    fixture.server.kill();
    fixture.end_command();
    fixture.proxy.wait_for_output("finished in");

    fixture.server.start_process();
    assert_cut_stream_charged(&fixture);
    fixture
        .server
        .wait_for_status(fixture.get_task_id(), TaskStatus::Succeeded);
}

#[test]
fn unknown_endpoint_is_forwarded_unmetered_with_warning() {
    let fixture = Fixture::start_in_worker(Store::Sqlite, "30s");
    let request = fixture.complete_call("/v1/messages/batches", &json!({}), token_usage(1, 1));
    assert_eq!(request.start_line, "POST /v1/messages/batches HTTP/1.1");
    assert_contains(&request.headers["authorization"], ANTHROPIC_KEY);
    fixture
        .proxy
        .wait_for_output("an endpoint that is not metered");
    assert_eq!(
        fixture.get_budget().used.unwrap_or_default(),
        Amount::default()
    );
}
