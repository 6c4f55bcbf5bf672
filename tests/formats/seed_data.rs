//! Seed data that leaves a row in every table, including unfinished work. Listed tasks are retained for 100 years.

use serde::{Deserialize, Serialize};
use test_support::{fixtures::*, *};

const CONFIG: &str = r#"
[tasks]
retention = "100y"
lost_retention = "1ms"
[sop]
sops_dir = "sops"
drain = "1ms"
abort_grace = "1ms"
[agents.default]
[agents.clerk]
[agents.coder]
"#;
const SOP_MANIFEST: &str = r#"
sop = { name = "ship", description = "Ship it.", agent = "clerk", max_concurrent = 2 }
steps = [{ title = "Deploy" }]
"#;

#[derive(Serialize, Deserialize)]
pub struct Tokens {
    worker: String,
    revoked: String,
    report_lease: String,
    turn_lease: String,
}

pub fn prepare_server() -> Server {
    let server = Server::prepare(Store::Sqlite, CONFIG);
    server.write_file("sops/ship/SOP.toml", SOP_MANIFEST);
    server
}

pub fn populate_store(server: &Server) -> Tokens {
    let worker = server.create_credential("worker", Role::Worker).token;
    let revoked = server.create_credential("revoked", Role::Worker).token;
    server.call_ok(TokenRevokeRequest {
        name: "revoked".into(),
    });
    create_sop_runs(server);
    create_fired_schedule(server);
    create_usage_of_pruned_task(server);

    for status in REPORTABLE_STATUSES {
        let spec = TaskSpec {
            input: "a\0b ✓".into(),
            ..spec_with_owner("ann")
        };
        server.create_task_in_status(status, spec);
    }
    for owner_key in ["ann", "bob"] {
        server.create_task(TaskSpec {
            queue: "shared".into(),
            ..spec_with_owner(owner_key)
        });
    }
    server.claim_task("shared");
    server.create_task(spec_with_queue("held"));
    server.call_ok(QueuePauseRequest {
        queue: "held".into(),
        paused: true,
    });

    let flow_id = server.create_flow(spec_with_run_id("flow"));
    let child_lease = server.create_running_task(spec_with_parent(&flow_id));
    server.call_ok(worker_pause_request(&child_lease, PauseReason::NeedsInput));
    server.close_flow(&flow_id);

    for run_id in ["report-1", "report-2"] {
        server.create_task(report_spec(run_id));
    }
    let report_lease = server.claim_task("reports");
    for page in 0..12 {
        let summary = format!("page {page} ").repeat(20);
        server.call_ok(ProgressRequest {
            checkpoint: Some(page.to_string()),
            ..progress_request(&report_lease, &summary)
        });
    }

    server.admit_goal(GoalAdmitRequest {
        limits: Some(token_limits(1000)),
        ..goal_admit_request("coder")
    });
    let turn_lease = server.claim_task("coder");
    server.call_ok(usage_report_request(&turn_lease, new_usage("first", 100)));
    server.call_ok(usage_reserve_request(&turn_lease, "second", 800));
    Tokens {
        worker,
        revoked,
        report_lease: report_lease.token,
        turn_lease: turn_lease.token,
    }
}

fn report_spec(run_id: &str) -> TaskSpec {
    TaskSpec {
        run_id: run_id.into(),
        queue: "reports".into(),
        input: "long ".repeat(KIB),
        labels: to_string_map(&[("team", "café")]),
        ..spec_with_concurrency("printer", 1)
    }
}

/// Leaves one run whose step outlived a drain, and one that waits at its gate.
fn create_sop_runs(server: &Server) {
    let run_request = SopRunRequest {
        name: "ship".into(),
        ..default()
    };
    server.call_ok(run_request.clone());
    approve_pending_gate(server);
    let step_lease = server.claim_task("clerk");
    server.call_ok(ReloadRequest { drain: true });
    server.wait_for_task(step_lease.id(), |_| {
        !server
            .call_ok(ReloadRequest::default())
            .still_running
            .is_empty()
    });
    server.call_ok(run_request);
}

fn create_fired_schedule(server: &Server) {
    let schedule = Schedule {
        name: "tick".into(),
        expression: "* * * * * *".into(),
        target: Some(schedule::Target::Task(spec_with_queue("ticks"))),
        ..default()
    };
    server.call_ok(ScheduleSetRequest {
        schedule: Some(schedule),
    });
    let lease = server.claim_task("ticks");
    server.call_ok(SchedulePauseRequest {
        name: "tick".into(),
        paused: true,
    });
    server.finalize_with_result(&lease, "");
}

fn create_usage_of_pruned_task(server: &Server) {
    let lease = server.start_task_with_ttl(&server.create_task(default()).id, 500);
    server.call_ok(usage_report_request(&lease, new_usage("only", 1)));
    wait_until("the lost task to be pruned", || {
        server.call(get_request(lease.id())).err()
    });
}

/// Resumes the work that [`populate_store`] left, which exercises the indexes that only the writer reads.
pub fn resume_work(server: &Server, tokens: &Tokens) {
    let to_lease = |token: &str| Lease {
        token: token.into(),
        ..default()
    };
    let worker = server.with_token(&tokens.worker);
    server
        .with_token(&tokens.revoked)
        .assert_rejected(ListRequest::default(), "UNAUTHENTICATED");
    worker.assert_nothing_to_claim("held");
    // The stored task must share a turn with the new one of the same owner.
    server.create_task(spec_with_queue("held"));
    server.create_task(TaskSpec {
        queue: "held".into(),
        ..spec_with_owner("zoe")
    });
    server.call_ok(QueuePauseRequest {
        queue: "held".into(),
        paused: false,
    });
    let leases = worker.claim_all_tasks("held");
    assert_eq!(get_owner(&leases[1]), "zoe");
    assert!(leases[0].id() < leases[2].id());

    worker.assert_nothing_to_claim("reports");
    let first_report = server.finalize_with_result(&to_lease(&tokens.report_lease), "done");
    assert_eq!(
        worker.claim_task("reports").task().spec().run_id,
        "report-2"
    );
    assert_eq!(
        server.create_task(report_spec("report-1")).id,
        first_report.id
    );

    let turn_lease = to_lease(&tokens.turn_lease);
    server.assert_rejected(
        usage_reserve_request(&turn_lease, "third", 101),
        "BUDGET_RESERVED",
    );
    server.finalize_with_verdict(&turn_lease, Verdict::Complete, "done");

    let paused_tasks = server.list_tasks(TaskFilter {
        needs_person: true,
        kinds: vec![TaskKind::Work.into()],
        ..default()
    });
    let paused_task = &paused_tasks[0];
    server.resume_task(&paused_task.id, "yes");
    server.finalize_with_result(&server.claim_task("default"), "");
    assert_eq!(server.get_status(&paused_task.spec().parent_id), Succeeded);

    let run_task_id = approve_pending_gate(server);
    server.finalize_with_result(&worker.claim_task("clerk"), "deployed");
    assert_eq!(server.get_status(&run_task_id), Succeeded);

    let mut receiver = server.open_stream(ReceiveDeliveriesRequest {
        owner_keys: to_strings(&["ann"]),
        ..default()
    });
    let delivery = wait_until("a delivery", || {
        receiver.next_message().unwrap().deliveries.pop()
    });
    assert_eq!(delivery.task.unwrap().spec().input, "a\0b ✓");
}

/// Approves the only pending gate, and returns the task id of its run.
fn approve_pending_gate(server: &Server) -> String {
    let gate = server.call_ok(SopPendingRequest::default()).gates.remove(0);
    server.call_ok(SopDecideRequest {
        gate_id: gate.id,
        decision: Decision::Approve.into(),
        ..default()
    });
    gate.task_id
}
