//! `task send`, `receive`, `step` and `ask`, and the same features in the Rust worker.

use std::{convert::identity, fs, time::Duration};

use tasklease::{
    client::Client,
    worker::{Ending, Job, Options, Worker},
};

use crate::prelude::*;

fn approve_or_deny_gate(server: &Server, subcommand: &str) {
    let pending = server.run_expect_json("sop pending");
    let gate_id = pending["gates"][0]["id"].as_str().unwrap();
    server.run_expect_success(&format!("sop {subcommand} {gate_id} --reason checked"));
}

#[test]
fn running_command_receives_each_message_once() {
    let server = start_server();
    let script =
        "tasklease receive --wait 1m --topic b; tasklease receive; tasklease receive; echo $?";
    let _worker = server.spawn_worker("", script);
    let id = server.run_expect_success("task create x --run-id chat");
    server.wait_for_status(&id, Running);
    for _ in 0..2 {
        assert_eq!(
            server.run_expect_success("task send chat one --message-id m"),
            "m"
        );
    }
    server.run_expect_success("task send chat two --topic b");
    assert_eq!(server.run_expect_success("task wait chat"), "two\none\n124");
    assert_contains(
        &server.run_expect_failure("task send chat late"),
        "WRONG_STATUS",
    );
}

#[test]
fn receive_pauses_task_until_message_or_timeout() {
    let server = start_server();
    let script = "tasklease step first -- tasklease receive --pause --topic 'a b' || exit 0
        tasklease receive --pause --until 1ms; echo $?";
    let _worker = server.spawn_worker("", script);
    let output = server.parse_command("run x --run-id chat").run();
    assert_eq!(output.status.code(), Some(75));
    assert_contains(&output.stderr, "waiting for a message on the topic a b");
    assert_contains(&output.stderr, "--topic='a b' TEXT");
    assert_contains(
        &server.run_expect_success("task show chat"),
        "tasklease task send",
    );

    let mut send = server.cli_command(&["task", "send", "chat", "hello", "--topic=a b"]);
    send.run().expect_success();
    assert_eq!(server.run_expect_success("task wait chat"), "hello\n124");
}

#[test]
fn step_runs_until_it_has_succeeded_once() {
    let server = start_server();
    let script = "tasklease step paid -- sh -c 'echo paid >>calls; echo result'
        tasklease step flaky -- sh -c 'echo flaky >>calls; [ -e failed ] || { touch failed; exit 7; }'";
    let _worker = server.spawn_worker("", script);
    let output = server.parse_command("run x --run-id job").run();
    assert_eq!(output.status.code(), Some(7));
    server.run_expect_success("task retry job");
    assert_eq!(server.run_expect_success("task wait job"), "result");
    let calls = fs::read_to_string(server.path("calls")).unwrap();
    assert_eq!(calls, "paid\nflaky\nflaky\n");
}

#[test]
fn step_rejects_stdout_over_limit() {
    let server = start_server();
    let _worker = server.spawn_worker("", "tasklease step large -- yes");
    assert_contains(&server.run_expect_failure("run x"), "limit of 1 MiB");
}

#[test]
fn command_asks_several_questions_and_approvals() {
    let server = start_server();
    let script = r#"region=$(tasklease step region -- tasklease ask 'Region?'); [ "$region" ] || exit 0
        for action in deploy delete; do
            decision=$(tasklease ask --approval "$action?") || continue
            [ "$decision" ] || exit 0
            echo "$action $region $decision"
        done"#;
    let _worker = server.spawn_worker("", script);
    assert_contains(&server.run_expect_failure("run x --run-id job"), "Region?");
    server.run_expect_success("task resume job eu");
    for (question, subcommand) in [("deploy?", "approve"), ("delete?", "deny")] {
        assert_contains(&server.run_expect_failure("task wait job"), question);
        approve_or_deny_gate(&server, subcommand);
    }
    assert_eq!(
        server.run_expect_success("task wait job"),
        "deploy eu approved: checked"
    );
}

#[test]
fn shutdown_requeues_task_that_saved_step() {
    let server = start_server();
    let script = format!(
        "tasklease step paid -- sh -c 'echo paid >>calls'; echo $$ >>pids; {WAIT_FOR_GO_FILE}; cat calls"
    );
    let id = server.create_task(default()).id;
    let mut worker = server.spawn_worker("--drain 1ms", &script);
    server.wait_for_pids(1);
    worker.send_signal(Signal::SIGTERM);
    worker.wait().expect_success();
    assert_eq!(server.get_status(&id), Queued);
    server.write_file("go", "");
    let _worker = server.spawn_worker("", &script);
    assert_eq!(server.wait_for_status(&id, Succeeded).result, "paid\n");
}

#[allow(clippy::result_large_err)]
async fn run_conversation(job: Job) -> Result<Ending, Ending> {
    let attempt = job.task().attempt;
    let greeting = job.run_step("greeting", async {
        let message = job.wait_for_message("", None).await?;
        Ok(format!("{} in attempt {attempt}", message.unwrap().text))
    });
    let greeting = greeting.await?;
    let region = job.ask_question("Region?").await?;
    let is_approved = job.request_approval("Deploy?").await?;
    job.save_checkpoint("approved").await?;
    let messages = job.receive_messages("", Duration::MAX).await?;
    let text = &messages[0].text;
    Ok(Ending::success(format!(
        "{greeting}, {region}, {is_approved}, {text}"
    )))
}

#[test]
fn rust_handler_uses_steps_questions_and_messages() {
    let server = start_server();
    let client = block_on(async { Client::new(&server.address(), ROOT_TOKEN) }).unwrap();
    let start_worker = || {
        let worker = Worker::new(client.clone(), Options::default());
        let handle = worker.clone();
        let handler = async |job| run_conversation(job).await.unwrap_or_else(identity);
        let thread = std::thread::spawn(move || block_on(handle.run(handler)).unwrap());
        move || {
            worker.abort();
            thread.join().unwrap();
        }
    };
    let abort_worker = start_worker();
    let id = server.create_task(default()).id;
    let wait_for_pause =
        |reason| server.wait_for_task(&id, |task| task.pause_reasons() == [reason]);
    wait_for_pause(PauseReason::Message);
    server.call_ok(send_request(&id, "hello"));
    wait_for_pause(PauseReason::NeedsInput);
    server.resume_task(&id, "eu");
    wait_for_pause(PauseReason::Approval);
    approve_or_deny_gate(&server, "approve");
    server.wait_for_task(&id, |task| task.checkpoint == "approved");
    abort_worker();
    assert_eq!(server.get_status(&id), Queued);

    let abort_worker = start_worker();
    server.call_ok(send_request(&id, "bye"));
    let task = server.wait_for_status(&id, Succeeded);
    assert_eq!(task.result, "hello in attempt 2, eu, true, bye");
    abort_worker();
}
