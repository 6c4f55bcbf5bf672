//! An exclusive workspace has one goal at a time.

use test_support::{fixtures::*, *};

const CONFIG: &str = r#"
agents.coder = { workspace = "/srv/checkout", verifier = "review" }
agents.writer = { workspace = "/srv/checkout/" }
agents.other = { workspace = "/srv/other" }
"#;

fn admit_goal(server: &Server, agent: &str, owner: &str) -> String {
    server.admit_goal(GoalAdmitRequest {
        owner_key: owner.into(),
        ..goal_admit_request(agent)
    })
}

#[track_caller]
fn assert_waiting(server: &Server, id: &str) {
    let task = server.get_task(id);
    assert_eq!(task.status(), Queued);
    assert_eq!(task.waiting_for(), WaitingFor::Workspace);
}

/// Claims the only ready task of `queue`, which must belong to `goal_id`.
#[track_caller]
fn claim_only_task(server: &Server, queue: &str, goal_id: &str) -> Lease {
    let mut leases = server.claim_all_tasks(queue);
    let root_ids = Vec::from_iter(leases.iter().map(|lease| lease.task().root_id.as_str()));
    assert_eq!(root_ids, [goal_id]);
    assert_eq!(server.get_status(goal_id), Running);
    leases.remove(0)
}

test_on_both_stores!(
    fn goal_holds_workspace_through_pause_check_and_restart(store: Store) {
        let mut server = Server::start(store, CONFIG);
        let first_id = admit_goal(&server, "coder", "ann");
        let second_id = admit_goal(&server, "writer", "bob");
        let third_id = admit_goal(&server, "coder", "ann");
        claim_only_task(&server, "other", &admit_goal(&server, "other", "ann"));

        let turn = claim_only_task(&server, "coder", &first_id);
        server.call_ok(owner_pause_request(&first_id));
        server.finalize_with_verdict(&turn, Verdict::Complete, "done");
        server.restart();
        assert_waiting(&server, &second_id);
        server.resume_task(&first_id, "");
        let check = claim_only_task(&server, "review", &first_id);
        server.assert_nothing_to_claim("writer");

        server.finalize_with_verdict(&check, Verdict::Complete, "");
        assert_eq!(server.get_status(&first_id), Succeeded);
        claim_only_task(&server, "writer", &second_id);
        assert_waiting(&server, &third_id);
    }

    fn cancelled_goal_holds_workspace_until_its_turn_stops(store: Store) {
        let server = Server::start(store, CONFIG);
        let [holder_id, cancelled_id, paused_id, next_id] =
            [(); 4].map(|()| admit_goal(&server, "coder", "ann"));
        let turn = claim_only_task(&server, "coder", &holder_id);
        server.cancel_task(&cancelled_id);
        server.call_ok(owner_pause_request(&paused_id));
        server.cancel_task(&holder_id);
        assert_waiting(&server, &next_id);

        server.finalize_task(&turn, Cancelled);
        let turn = claim_only_task(&server, "coder", &next_id);
        server.resume_task(&paused_id, "");
        assert_waiting(&server, &paused_id);
        server.cancel_task(&next_id);
        server.finalize_task(&turn, Cancelled);
        claim_only_task(&server, "coder", &paused_id);
    }
);

#[test]
fn waiting_goal_keeps_its_concurrency_slot() {
    let server = Server::start(Store::Sqlite, CONFIG);
    admit_goal(&server, "coder", "ann");
    let [waiting_id, urgent_id] = [("coder", 0), ("other", 1)].map(|(agent, priority)| {
        server.admit_goal(GoalAdmitRequest {
            priority,
            concurrency: spec_with_concurrency("key", 1).concurrency,
            ..goal_admit_request(agent)
        })
    });
    assert_waiting(&server, &waiting_id);
    let waiting_for = server.get_task(&urgent_id).waiting_for();
    assert_eq!(waiting_for, WaitingFor::Concurrency);
}

#[test]
fn reload_to_worktree_mode_starts_waiting_goals() {
    let server = Server::start(Store::Sqlite, CONFIG);
    let holder_id = admit_goal(&server, "coder", "ann");
    let waiting_id = admit_goal(&server, "coder", "ann");
    claim_only_task(&server, "coder", &holder_id);

    server.write_config(&CONFIG.replace("verifier", "workspace_mode = 'worktree', verifier"));
    server.call_ok(ReloadRequest::default());
    let turn = claim_only_task(&server, "coder", &waiting_id);
    assert!(turn.agent.unwrap().worktree);
}
