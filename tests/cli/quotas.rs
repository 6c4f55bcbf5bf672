//! `tasklease quota`

use crate::prelude::*;

#[test]
fn quota_is_set_shown_listed_and_deleted() {
    let server = start_server();
    let quota = server.run_expect_json(
        "quota set team --owner acme:* --per-owner --agent coder --model big* --period minute \
         --tz europe/berlin --cost 0.50 --tokens 2k --calls 60",
    );
    assert_eq!(quota["timeZone"], "Europe/Berlin");
    for (owner_key, cost_micro_usd) in [("acme:ann", Some(250_000)), ("acme:bob", None)] {
        let lease = server.create_running_task(TaskSpec {
            agent_id: "coder".into(),
            ..spec_with_owner(owner_key)
        });
        let usage = Usage {
            model: "big-1".into(),
            cost_micro_usd,
            ..new_usage("a", 100)
        };
        server.call_ok(usage_report_request(&lease, usage));
    }
    let list = server.run_expect_success("quota list");
    assert_contains(&list, "owner acme:*, agent coder, model big*");
    assert_contains(&list, "$0.50, 2k tokens, 60 calls per owner");
    assert_contains(
        &list,
        "cost at least $0.25, 200 tokens, 2 calls by all owners",
    );
    let details = server.run_expect_success("quota show team --owner acme:bob");
    assert_contains(&details, "cost unknown, 100 tokens, 1 call");

    server.run_expect_success("quota delete team");
    for (line, expected_error) in [
        ("quota show team", "no quota is named \"team\""),
        ("quota delete team", "no quota is named \"team\""),
        ("quota set team --period day", "--cost"),
        (
            "quota set team --period day --calls 1 --tz Nowhere",
            "give an IANA zone",
        ),
    ] {
        assert_contains(&server.run_expect_failure(line), expected_error);
    }
}

#[test]
fn paused_task_names_its_quota_and_runs_once_it_is_raised() {
    let server = start_server();
    server.run_expect_success("quota set monthly --period month --cost 1");
    let script = "[ -e spent ] || { touch spent; tasklease usage --cost 2; exit 1; }";
    let _worker = server.spawn_worker("", script);
    let id = server.create_task(default()).id;
    server.wait_for_status(&id, Paused);
    let details = server.run_expect_success(&format!("task show {id}"));
    assert_contains(&details, "out of quota (resumes in");
    assert_contains(
        &details,
        "quota \"monthly\" has used $2.00 of its limit of $1.00",
    );
    server.run_expect_success("quota set monthly --period month --cost 3");
    server.wait_for_status(&id, Succeeded);
}
