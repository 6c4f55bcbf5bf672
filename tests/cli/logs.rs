//! The output that `tasklease worker` records, and the commands that print it.

use std::{fmt::Write, thread, time::Duration};

use crate::prelude::*;

const RECORDINGS_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/recorded");

/// Runs `script` for one task, and returns the task's id after it has succeeded.
fn run_script(server: &Server, worker_flags: &str, script: &str) -> String {
    let _worker = server.spawn_worker(worker_flags, script);
    let id = server.create_task(default()).id;
    server.wait_for_status(&id, Succeeded);
    id
}

fn join_channel(records: &[OutputRecord], channel: OutputChannel) -> String {
    let records = records.iter().filter(|record| record.channel() == channel);
    records.map(|record| record.text.as_str()).collect()
}

#[test]
fn both_streams_are_recorded_and_escapes_stay_text() {
    let server = start_server();
    let script = r"printf 'a\033]0;title\007\033[2J\377b\n'; printf 'warning\302\233' >&2";
    for format in ["text", "check"] {
        let id = run_script(&server, &format!("--format {format}"), script);
        let records = server.list_output(&id);
        let stdout = join_channel(&records, OutputChannel::Stdout);
        assert_eq!(stdout, "a\x1b]0;title\x07\x1b[2J\u{fffd}b\n");
        assert_eq!(
            join_channel(&records, OutputChannel::Stderr),
            "warning\u{9b}"
        );
        for flags in ["", "--follow", "--json"] {
            let printed = server.run_expect_success(&format!("task logs {id} {flags}"));
            assert_contains(&printed, "warning");
            assert!(!printed.contains(['\x1b', '\x07', '\u{9b}']), "{printed:?}");
        }
    }
}

#[test]
fn no_logs_flag_records_only_the_result() {
    let server = start_server();
    let id = run_script(&server, "--no-logs", "echo secret >&2; echo result");
    assert_eq!(server.get_task(&id).result, "result\n");
    assert_eq!(server.list_output(&id), []);
}

#[test]
fn agent_streams_become_transcripts() {
    for (agent, expected) in [
        (
            "claude",
            "Let me look.\n[call Bash] {\"command\":\"echo hi\"}\n[result Bash] hi\nAll done.",
        ),
        (
            "codex",
            "[session] 01a2e6f3-f5a3-7c73-a142-9d97efecaab9\n\
             [call command_execution] /bin/bash -lc 'echo hi'\n\
             [result command_execution] hi\nAll done.",
        ),
    ] {
        let server = start_server();
        let script = format!("echo banner; cat '{RECORDINGS_DIRECTORY}/{agent}-success.jsonl'");
        let id = run_script(&server, &format!("--format {agent}"), &script);
        let transcript = server.run_expect_success(&format!("task logs {id}"));
        assert_eq!(transcript, format!("banner\n{expected}"));
    }
}

#[test]
fn follow_prints_live_output_of_each_attempt() {
    let server = start_server();
    let script = format!("echo >>runs; echo started $(wc -l <runs); {WAIT_FOR_GO_FILE}; exit 1");
    let _worker = server.spawn_worker("", &script);
    let id = server.create_task(spec_with_attempts(2)).id;
    let mut follower = server
        .parse_command(&format!("task logs {id} --follow"))
        .spawn_captured();
    follower.wait_for_output("started 1\n");
    server.write_file("go", "");
    let followed = follower.wait().expect_success();
    assert_eq!(followed, "started 1\n--- attempt 2 ---\nstarted 2\n");

    let run_logs = |flags| server.run_expect_success(&format!("task logs {id} {flags}"));
    assert_eq!(
        run_logs(""),
        format!("--- attempt 1 ---\n{}", followed.trim_end())
    );
    assert_eq!(run_logs("--attempt 2"), "started 2");
    let json = server.run_expect_json(&format!("task logs {id} --attempt 1"));
    assert_eq!((&json["taskId"], &json["attempt"]), (&id.into(), &1.into()));
}

#[test]
fn run_prints_live_output_on_stderr() {
    let server = start_server();
    let _worker = server.spawn_worker("", &format!("echo first; {WAIT_FOR_GO_FILE}; printf last"));
    let mut run = server.parse_command("run x --logs").spawn_captured();
    run.wait_for_output("first\n");
    server.write_file("go", "");
    let output = run.wait();
    assert!(
        output.stderr.ends_with("first\nlast\n"),
        "{}",
        output.stderr
    );
    assert_eq!(output.expect_success(), "first\nlast");
}

#[test]
fn goal_logs_show_its_turns() {
    let server = Server::start(Store::Sqlite, AGENTS_CONFIG);
    let script = "if [ -e seen ]; then tasklease verdict complete >/dev/null 2>&1; echo second; \
                  else touch seen; echo first; fi";
    let _worker = server.spawn_worker("--no-model", script);
    let output = server
        .parse_command("goal start x --wait --logs --run-id g")
        .run();
    let stored = server.run_expect_success("task logs g");
    assert_contains(&stored, "turn 1 ---\nfirst\n--- ");
    assert!(stored.ends_with("turn 2 ---\nsecond"), "{stored}");
    assert_contains(&output.stderr, &format!("{stored}\n"));
    server.run_expect_success("goal complete g");
    assert_eq!(server.run_expect_success("task logs g --follow"), stored);
    assert_contains(&server.run_expect_failure("goal start x --logs"), "--wait");
}

/// The command prints more than the worker buffers, so it is blocked when the server returns.
fn assert_output_survives_outage(min_outage: Duration) {
    let mut server = start_server();
    let script =
        format!("echo 0; {WAIT_FOR_GO_FILE}; seq 400000; touch printed; seq 400001 1000000");
    let _worker = server.spawn_worker("", &script);
    let id = server.create_task(default()).id;
    let mut stream = server.open_stream(follow_output_request(&id, ""));
    stream.read_records(1);
    server.kill();
    server.write_file("go", "");
    wait_until("the command to print", || {
        server.path("printed").exists().then_some(())
    });
    thread::sleep(min_outage);
    server.start_process();

    assert_eq!(server.wait_for_status(&id, Succeeded).attempt, 1);
    let mut expected = String::new();
    for number in 0..=1_000_000 {
        writeln!(expected, "{number}").unwrap();
    }
    assert!(join_channel(&server.list_output(&id), OutputChannel::Stdout) == expected);
}

#[test]
fn output_written_during_an_outage_arrives_whole() {
    assert_output_survives_outage(Duration::ZERO);
}

#[test]
#[ignore = "takes a minute"]
fn output_written_during_a_long_outage_arrives_whole() {
    assert_output_survives_outage(Duration::from_mins(1));
}

#[test]
#[ignore = "prints 1 GB"]
fn gigabyte_of_output_keeps_worker_and_store_bounded() {
    let server = start_server();
    let script = "echo first; yes 0123456789012345678 | head -c 1000000000; echo last";
    let worker = server.spawn_worker("", script);
    let id = server.create_task(default()).id;
    server.cli_command(&["task", "wait", &id]).output().unwrap();
    assert_eq!(server.get_status(&id), Succeeded);

    let worker_mib = worker.read_memory_mib("VmHWM");
    let store_mib = server.path("data/tasklease.db").metadata().unwrap().len() >> 20;
    let records = server.list_output(&id);
    let stdout = join_channel(&records, OutputChannel::Stdout);
    println!(
        "worker: {worker_mib} MiB; store: {store_mib} MiB; output: {} bytes",
        stdout.len()
    );
    assert!(worker_mib < 64);
    assert!(store_mib < 72);
    assert!((63 * MIB..=64 * MIB).contains(&stdout.len()));
    assert!(stdout.starts_with("first\n"));
    assert!(stdout.ends_with("last\n"));
    assert_contains(&join_channel(&records, OutputChannel::Gap), "were dropped");
}
