//! `queue set`, and how its limits are shown.

use crate::prelude::*;

#[test]
fn queue_set_replaces_settings_and_task_show_names_limit() {
    let server = start_server();
    let run_cli = |line: &str| server.parse_command(line).run();
    let ids = server.create_tasks(&spec_with_queue("mail"), 3);
    let show_last_task = || run_cli(&format!("task show {}", ids[2])).expect_success();

    run_cli("queue set mail --max-running 1 --rate 9/90m --max-queued-per-owner 2 --fifo")
        .expect_success();
    let expected = "max-running 1, rate 9/1h 30m, max-queued-per-owner 2, fifo";
    assert_contains(&run_cli("queue list").expect_success(), expected);
    let error = run_cli("task create --queue mail hello").expect_failure();
    assert_contains(&error, "allows 2 queued tasks for each owner");
    server.claim_task("mail");
    assert_contains(&show_last_task(), "its queue mail is at its running limit");

    let output = run_cli("queue set mail --rate 1/hour").expect_success();
    assert_contains(&output, "is set to: rate 1/1h.");
    assert_contains(&show_last_task(), "its queue mail is at its rate limit");

    assert_contains(&run_cli("queue set mail").expect_success(), "has no limits");
    for rate in ["5", "0/s", "5/0s", "x/s"] {
        let error = run_cli(&format!("queue set mail --rate {rate}")).expect_failure();
        assert_contains(&error, "expected N/PERIOD");
    }
}
