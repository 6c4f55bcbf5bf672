//! `[[webhooks]]`. The Python tests verify the signatures with the official library.

use std::collections::BTreeSet;

use crate::prelude::{ReceiverBehavior::*, *};

const SECRET_FILE: &str = "webhook.secret";

fn format_json_webhook(receiver: &WebhookReceiver, owner: &str, timeout: &str) -> String {
    let settings =
        format!("owner_keys = ['{owner}']\nsecret_file = '{SECRET_FILE}'\ntimeout = '{timeout}'");
    receiver.format_config(owner, &settings)
}

fn format_slack_webhook(receiver: &WebhookReceiver) -> String {
    let settings = "format = 'slack'\nowner_keys = ['ann', 'ops']\ntimeout = '2s'";
    receiver.format_config("slack", settings)
}

fn start_server(store: Store, config: &str) -> Server {
    let mut server = Server::prepare(store, config);
    server.write_file(SECRET_FILE, WEBHOOK_SECRET);
    server.start_process();
    server
}

fn complete_task(server: &TestClient, owner: &str) -> String {
    server.create_task_in_status(Succeeded, spec_with_owner(owner))
}

fn wait_until_delivered(server: &TestClient, id: &str) {
    server.wait_for_task(id, |task| {
        task.delivery_status() == DeliveryStatus::Delivered
    });
}

/// Returns the id of a task that waits for the answer to `question`.
fn ask_question(server: &TestClient, owner: &str, question: &str) -> String {
    let lease = server.create_running_task(spec_with_owner(owner));
    let mut request = worker_pause_request(&lease, PauseReason::NeedsInput);
    request.blocker.as_mut().unwrap().message = question.into();
    server.call_ok(request);
    lease.id().into()
}

fn get_text(request: &WebhookRequest) -> &str {
    request.body["text"].as_str().unwrap()
}

/// Returns the texts of the accepted messages, once one of them contains `last_text`.
#[track_caller]
fn wait_for_texts(receiver: &WebhookReceiver, last_text: &str) -> Vec<String> {
    receiver.wait_for_requests(1, |request| {
        request.is_accepted() && get_text(request).contains(last_text)
    });
    let requests = receiver.wait_for_requests(1, WebhookRequest::is_accepted);
    Vec::from_iter(requests.iter().map(|request| get_text(request).to_owned()))
}

test_on_both_stores!(
    fn failing_receivers_lose_nothing_and_delay_no_other(store: Store) {
        let cases = [
            (Status(503), "503"),
            (Status(307), "307"),
            (Disconnect, "connection"),
            (Hang, "no response in 1s"),
            (EndlessBody(500), "500"),
        ];
        let receivers = cases.map(|(behavior, _)| WebhookReceiver::start(behavior));
        let stuck_receiver = WebhookReceiver::start(Hang);
        let healthy_receiver = WebhookReceiver::start(EndlessBody(200));
        let mut config = format_json_webhook(&stuck_receiver, "stuck", "5m")
            + &format_json_webhook(&healthy_receiver, "ann", "5m");
        for (index, receiver) in receivers.iter().enumerate() {
            config += &format_json_webhook(receiver, &index.to_string(), "1s");
        }
        let server = start_server(store, &config);

        for _ in 0..12 {
            complete_task(&server, "stuck");
        }
        stuck_receiver.wait_for_requests(8, |_| true);
        let ids = [0, 1, 2, 3, 4].map(|index| complete_task(&server, &index.to_string()));
        wait_until_delivered(&server, &complete_task(&server, "ann"));

        for ((id, receiver), (_, expected_error)) in ids.iter().zip(&receivers).zip(cases) {
            let task = server.wait_for_task(id, |task| !task.delivery_error.is_empty());
            assert_eq!(task.delivery_status(), DeliveryStatus::Pending);
            assert_contains(&task.delivery_error, expected_error);
            assert!(!task.delivery_error.contains(URL_SECRET));
            receiver.set_behavior(Status(204));
        }
        for (id, receiver) in ids.iter().zip(&receivers) {
            wait_until_delivered(&server, id);
            for request in receiver.list_requests() {
                assert_eq!(request.path, format!("/{URL_SECRET}"));
                assert_eq!(request.body["type"], "task.ended");
                assert_eq!(request.body["data"]["id"], request.id());
                assert_eq!(request.body["data"]["task"]["id"], *id);
            }
        }
        assert_eq!(stuck_receiver.list_requests().len(), 8);
        assert_contains(&server.process().stderr(), "the webhook \"0\" failed");
        assert!(!server.process().stderr().contains(URL_SECRET));
    }

    fn slack_resumes_in_order_after_outage_and_restart(store: Store) {
        let receiver = WebhookReceiver::start(Status(500));
        let mut server = start_server(store, &format_slack_webhook(&receiver));
        let first_id = ask_question(&server, "ann", "first");
        let answered_id = ask_question(&server, "ann", "answered");
        server.resume_task(&answered_id, "yes");
        ask_question(&server, "ann", "second");
        receiver.wait_for_requests(1, |_| true);
        server.stop();

        receiver.set_behavior(Status(200));
        server.start_process();
        let texts = wait_for_texts(&receiver, "second");
        assert_eq!(texts.len(), 2, "{texts:?}");
        assert_contains(&texts[0], &first_id);
    }
);

#[test]
fn replicas_send_each_message_once() {
    if !has_postgres() {
        return;
    }
    let json_receiver = WebhookReceiver::start(Status(200));
    let slack_receiver = WebhookReceiver::start(Status(200));
    let config =
        format_json_webhook(&json_receiver, "bob", "20s") + &format_slack_webhook(&slack_receiver);
    let mut first = start_server(Store::Postgres, &config);
    let second = first.start_replica();
    let mut ids = Vec::new();
    for index in 0..10 {
        let server = [&first, &second][index % 2];
        ask_question(server, "ann", &format!("question {index}"));
        ids.push(complete_task(server, "bob"));
    }
    for id in &ids {
        wait_until_delivered(&first, id);
    }
    assert_eq!(json_receiver.list_requests().len(), 10);
    assert_eq!(wait_for_texts(&slack_receiver, "question 9").len(), 10);

    first.stop();
    wait_until_delivered(&second, &complete_task(&second, "bob"));
    ask_question(&second, "ann", "after the failover");
    wait_for_texts(&slack_receiver, "after the failover");
}

#[test]
fn slack_reports_what_needs_a_person_and_takes_no_delivery() {
    let receiver = WebhookReceiver::start(Status(200));
    let config = format_slack_webhook(&receiver) + "[sop]\nsops_dir = 'sops'";
    let mut server = Server::prepare(Store::Sqlite, &config);
    server.write_file(
        "sops/release/SOP.toml",
        "sop = { name = 'release', description = 'Ship.', agent = 'default' }\n\
         steps = [{ title = 'Publish', body = 'Publish it.' }]",
    );
    server.start_process();

    let completed_id = complete_task(&server, "ann");
    server.create_task_in_status(Paused, spec_with_owner("ann"));
    ask_question(&server, "bob", "for another owner");
    server.call_ok(SopRunRequest {
        name: "release".into(),
        ..default()
    });
    let goal_id = server.admit_goal(GoalAdmitRequest {
        owner_key: "ann".into(),
        limits: Some(token_limits(10)),
        ..goal_admit_request("")
    });
    let turn = server.claim_task("default");
    server.call_ok(usage_report_request(&turn, new_usage("call", 20)));
    let question = "<!channel> & <https://example.com|click>\nSee: rm";
    let question_id = ask_question(&server, "ann", question);

    let texts = wait_for_texts(&receiver, &question_id);
    assert_eq!(texts.len(), 3, "{texts:?}");
    assert_contains(
        &texts[0],
        "\"release\" of \"ops\" is waiting for a person: approval",
    );
    assert_contains(&texts[1], &goal_id);
    assert_contains(&texts[1], "budget exhausted");
    let expected = format!(
        "The task {question_id} of \"ann\" is waiting for a person: needs input\n\
         | &lt;!channel&gt; &amp; &lt;https://example.com|click&gt;\n\
         | See: rm\n\
         See: tasklease task show {question_id}"
    );
    assert_eq!(texts[2], expected);
    assert_eq!(receiver.list_requests()[2].body["mrkdwn"], false);
    let delivery_status = server.get_task(&completed_id).delivery_status();
    assert_eq!(delivery_status, DeliveryStatus::Pending);
}

#[test]
fn slack_reports_quota_notices_and_failed_scheduled_tasks() {
    let receiver = WebhookReceiver::start(Status(200));
    let server = start_server(Store::Sqlite, &format_slack_webhook(&receiver));
    let run_cli = |args: &[&str]| server.cli_command(args).run().expect_success();
    server.create_task_in_status(Failed, spec_with_owner("ann"));
    run_cli(&["quota", "set", "cap", "--period", "month", "--tokens", "10"]);
    let lease = server.create_running_task(default());
    server.call_ok(usage_report_request(&lease, new_usage("call", 9)));
    let texts = wait_for_texts(&receiver, "is at 80%");
    assert_eq!(texts.len(), 1, "{texts:?}");
    assert_contains(&texts[0], "its period ends");

    run_cli(&["schedule", "set", "tick", "* * * * * *", "hello"]);
    let lease = server.claim_task("default");
    server.finalize_task(&lease, Failed);
    assert_contains(&wait_for_texts(&receiver, lease.id())[1], "ended as failed");
}

#[test]
fn slack_continues_after_its_cursor_expires() {
    let receiver = WebhookReceiver::start(Status(200));
    let retention = "[tasks]\nretention = '1s'";
    let config = format_slack_webhook(&receiver) + retention;
    let server = start_server(Store::Sqlite, &config);
    server.write_config(retention);
    server.call_ok(ReloadRequest::default());
    server.create_task(default());
    wait_until("the log to be pruned", || {
        (server.count_table_rows()["event_log"] == 0).then_some(())
    });

    server.write_config(&format_slack_webhook(&receiver));
    server.call_ok(ReloadRequest::default());
    ask_question(&server, "ann", "after the gap");
    assert_eq!(wait_for_texts(&receiver, "after the gap").len(), 1);
    server
        .process()
        .wait_for_output("skips events that are pruned");
}

#[test]
fn reload_replaces_url() {
    let old_receiver = WebhookReceiver::start(Status(410));
    let new_receiver = WebhookReceiver::start(Status(200));
    let config = format_json_webhook(&old_receiver, "ann", "2s");
    let server = start_server(Store::Sqlite, &config);
    let id = complete_task(&server, "ann");
    old_receiver.wait_for_requests(1, |_| true);

    server.write_config(&format_json_webhook(&new_receiver, "ann", "2s"));
    server.call_ok(ReloadRequest::default());
    wait_until_delivered(&server, &id);
    let requests = [old_receiver.list_requests(), new_receiver.list_requests()].concat();
    let ids: BTreeSet<_> = requests.iter().map(WebhookRequest::id).collect();
    assert_eq!(ids.len(), 1);
}

#[test]
fn failed_request_does_not_reopen_failed_delivery() {
    let receiver = WebhookReceiver::start(Hang);
    let server = start_server(Store::Sqlite, &format_json_webhook(&receiver, "ann", "1s"));
    let failed_id = complete_task(&server, "ann");
    receiver.wait_for_requests(1, |_| true);
    let command = ["delivery", "fail", &failed_id];
    server.cli_command(&command).run().expect_success();

    // This request times out after the first one.
    let later_id = complete_task(&server, "ann");
    server.wait_for_task(&later_id, |task| !task.delivery_error.is_empty());
    let delivery_status = server.get_task(&failed_id).delivery_status();
    assert_eq!(delivery_status, DeliveryStatus::Failed);
}

#[test]
fn invalid_config_is_rejected_without_its_secrets() {
    let server = start_server(Store::Sqlite, "");
    server.write_file("short.secret", "hunter2");
    server.write_file("text.secret", &format!("whsec_{URL_SECRET}"));
    let url = format!("url = 'http://127.0.0.1/{URL_SECRET}'");
    let json = format!("{url}, secret_file = '{SECRET_FILE}'");
    let slack = format!("name = 'a', format = 'slack', {url}");
    for (tables, expected) in [
        (
            format!(
                "name = 'a', owner_keys = ['chat:*'], {json} }}, \
                 {{ name = 'b', owner_keys = ['chat:1'], {json}"
            ),
            "\"chat:1\" in owner_keys overlaps \"chat:*\"",
        ),
        (format!("{slack} }}, {{ {slack}"), "already in use"),
        (format!("name = 'a', {json}"), "owner_keys is empty"),
        (
            format!("name = 'a', owner_keys = ['*'], {url}"),
            "secret_file is unset",
        ),
        (format!("{slack}, timeout = '0s'"), "timeout is 0"),
        (format!("{slack}, secret = 'a'"), "unknown field `secret`"),
        (format!("{slack}, secret_file = 'absent'"), "cannot read"),
        (format!("{slack}, secret_file = 'short.secret'"), "guessed"),
        (format!("{slack}, secret_file = 'text.secret'"), "base64"),
        (slack.replace("http:", "ftp:"), "url must be"),
        (slack.replace("http://", ""), "url must be"),
        (slack.replace("//", "//user:password@"), "url must be"),
    ] {
        server.write_file("tasklease.toml", &format!("webhooks = [{{ {tables} }}]"));
        let error = server.assert_rejected(ReloadRequest::default(), "INVALID_FIELD");
        assert_contains(error.message(), expected);
        assert!(!error.message().contains(URL_SECRET), "{error}");
    }
}
