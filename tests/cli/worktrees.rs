//! `workspace_mode`, and `worktree prune`.

use std::fs;

use crate::prelude::*;

const CONFIG: &str = r#"
agents.coder = { workspace = "repo/app", workspace_mode = "worktree", verifier = "review" }
agents.review = {}
"#;

/// Runs `script` in the server's directory, and returns its trimmed stdout.
#[track_caller]
fn run_shell(server: &Server, script: &str) -> String {
    let output = server.command("sh").args(["-ec", script]).run();
    output.expect_success().trim().into()
}

fn start_server_with_repository() -> Server {
    let server = Server::start(Store::Sqlite, CONFIG);
    server.write_file("repo/app/README", "hello");
    run_shell(
        &server,
        "cd repo; git init -q; git config user.name Test; git config user.email test@example.com
         git config commit.gpgsign false; git add -A; git commit -qm initial",
    );
    server
}

fn format_worktree_path(root_id: &str) -> String {
    format!("repo/.tasklease/worktrees/{root_id}")
}

/// Runs `script` as a task of the agent `coder`, and returns the task's id.
#[track_caller]
fn run_script_task(server: &Server, script: &str) -> String {
    let task = server.create_task(TaskSpec {
        agent_id: "coder".into(),
        ..spec_with_input(script)
    });
    server.wait_for_status(&task.id, Succeeded).id
}

#[test]
fn concurrent_goals_commit_only_their_own_files() {
    let server = start_server_with_repository();
    let pids = server.path("pids").display().to_string();
    // Neither turn commits until both have written their file.
    let turn_script = format!(
        r#"set -e; touch "$TASKLEASE_WORKTREE.txt"; echo $$ >> {pids}
           until [ "$(wc -l < {pids})" -ge 2 ]; do sleep 0.02; done
           git add -A; git commit -qm work; touch uncommitted
           tasklease verdict complete"#
    );
    let _coder = server.spawn_worker("--queue coder --concurrency 2 --no-model", &turn_script);
    let _verifier = server.spawn_worker("--queue review --format check", "LC_ALL=C ls");
    let ids = [(); 2].map(|()| server.admit_goal(goal_admit_request("coder")));

    for id in &ids {
        server.wait_for_status(id, Succeeded);
        let diff = format!("git -C repo diff --name-only HEAD tasklease/{id}");
        assert_eq!(run_shell(&server, &diff), format!("app/{id}.txt"));
        let checks = server.list_tasks(TaskFilter {
            root_id: id.clone(),
            kinds: vec![TaskKind::GoalCheck.into()],
            ..default()
        });
        let expected = format!("{id}.txt\nREADME\nuncommitted");
        assert_eq!(checks[0].result.trim(), expected);
    }
    assert_eq!(run_shell(&server, "git -C repo status --porcelain"), "");
}

#[test]
fn prune_keeps_branches_and_uncommitted_work() {
    let server = start_server_with_repository();
    run_shell(&server, "git -C repo config status.showUntrackedFiles no");
    let _worker = server.spawn_worker("--queue coder", "sh -e");
    let committed_id = run_script_task(&server, "touch a; git add a; git commit -qm a");
    let modified_id = run_script_task(&server, "echo more >> README");
    let untracked_id = run_script_task(&server, "touch b");
    let detached_id = run_script_task(&server, "git checkout -q --detach");
    let live_task = server.create_task(TaskSpec {
        agent_id: "coder".into(),
        ..spec_with_input("tasklease ask proceed")
    });
    server.wait_for_status(&live_task.id, Paused);

    let output = server.run_expect_success("worktree prune repo/app");
    for (id, expected) in [
        (&modified_id, "it has uncommitted changes"),
        (&untracked_id, "it has uncommitted changes"),
        (&detached_id, "its HEAD is detached"),
        (&live_task.id, "its task is live"),
    ] {
        assert_contains(&output, &format!("{id}: {expected}"));
        assert!(server.path(&format_worktree_path(id)).exists());
    }
    assert!(!server.path(&format_worktree_path(&committed_id)).exists());
    run_shell(
        &server,
        &format!("git -C repo show tasklease/{committed_id}:app/a"),
    );
}

#[test]
fn missing_or_incomplete_worktree_is_recreated_from_its_branch() {
    let server = start_server_with_repository();
    let _worker = server.spawn_worker("--queue coder", "sh -e");
    let script = "touch a; git add a; git commit -qm a --allow-empty; tasklease ask proceed";
    let task = server.create_task(TaskSpec {
        agent_id: "coder".into(),
        ..spec_with_input(script)
    });
    server.wait_for_status(&task.id, Paused);
    let worktree = server.path(&format_worktree_path(&task.id));
    let resume_until_paused = |attempt: i32| {
        server.resume_task(&task.id, "");
        server.wait_for_task(&task.id, |task| {
            task.attempt == attempt && task.status() == Paused
        });
        assert!(worktree.join("app/README").exists());
        let count_commits = format!("git -C repo rev-list --count HEAD..tasklease/{}", task.id);
        assert_eq!(run_shell(&server, &count_commits), attempt.to_string());
    };

    fs::remove_dir_all(&worktree).unwrap();
    resume_until_paused(2);
    fs::remove_file(worktree.join("app/README")).unwrap();
    fs::write(worktree.with_extension("incomplete"), "").unwrap();
    resume_until_paused(3);
}

#[test]
fn task_fails_if_workspace_is_not_repository() {
    let server = Server::start(Store::Sqlite, CONFIG);
    server.write_file("repo/app/README", "hello");
    let _worker = server.spawn_worker("--queue coder", "true");
    assert_contains(
        &server.run_expect_failure("run --agent coder hello"),
        "is not in a git working tree",
    );
}

#[test]
fn task_show_explains_wait_for_workspace() {
    let server = Server::start(Store::Sqlite, "agents.coder.workspace = 'repo'");
    let [holder_id, waiting_id] = [(); 2].map(|()| server.admit_goal(goal_admit_request("coder")));
    let output = server.run_expect_success(&format!("task show {waiting_id}"));
    assert_contains(&output, "waiting for the workspace of the agent coder");
    assert_contains(&output, &format!("tasklease goal status {holder_id}"));
}
