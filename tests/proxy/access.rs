//! What the proxy forwards with its keys, for whom, and what it logs.

use crate::fixture::*;

const METERED_AND_FREE_TARGETS: [&str; 3] = [
    "POST /v1/messages",
    "POST /v1/messages/count_tokens",
    "GET /v1/models",
];

#[test]
fn only_token_of_running_attempt_is_accepted() {
    let fixture = Fixture::start(ample_limits());
    fixture
        .server
        .finalize_task(&fixture.lease, TaskStatus::Succeeded);
    let body = messages_request(10).to_string();
    for target in METERED_AND_FREE_TARGETS {
        let send_with_key =
            |header| Connection::send_request(fixture.proxy_address, target, &[header], &body);
        assert_eq!(
            send_with_key("x-api-key: other")
                .read_message()
                .get_status(),
            401
        );
        assert_denied(send_with_key("x-api-key: tll_invalid"), "lease_token");
        assert_denied(fixture.send_request(target, &[], &body), "has ended");
    }
    fixture.assert_no_pending_call();
}

#[test]
fn free_endpoint_is_forwarded_without_account_headers_or_usage() {
    let fixture = Fixture::start(ample_limits());
    let mut caller = fixture.send_request("POST /v1/messages/count_tokens", &["cookie: a=b"], "{}");
    let (request, provider) = fixture.accept_call();
    assert_eq!(request.headers["x-api-key"], ANTHROPIC_KEY);
    assert!(!request.headers.contains_key("authorization"));
    assert!(!request.headers.contains_key("cookie"));
    provider.send_response(200, &[], r#"{"input_tokens":3}"#);
    assert_eq!(caller.read_message().parse_json()["input_tokens"], 3);
    assert!(
        fixture
            .server
            .call_ok(UsageListRequest::default())
            .records
            .is_empty()
    );
}

#[test]
fn request_that_cannot_be_metered_is_rejected() {
    let fixture = Fixture::start(ample_limits());
    let get_status = |target, headers: &[&str], body: &str| {
        fixture
            .send_request(target, headers, body)
            .read_message()
            .get_status()
    };
    for target in [
        "POST /v1/embeddings",
        "POST /v1/messages/batches",
        "GET /v1/files",
    ] {
        assert_eq!(get_status(target, &[], "{}"), 404, "{target}");
    }
    for body in [
        "",
        "[]",
        r#"{"model":"test-model""#,
        r#"{"max_tokens":1}"#,
        r#"{"model":"test-model","max_tokens":-1}"#,
        r#"{"model":"test-model","max_tokens":1,"max_tokens":9000}"#,
    ] {
        assert_eq!(get_status("POST /v1/messages", &[], body), 400, "{body}");
    }
    assert_eq!(
        get_status("POST /v1/responses", &["content-encoding: zstd"], "{}"),
        415
    );
    assert_eq!(
        get_status("GET /v1/responses", &["upgrade: websocket"], ""),
        426
    );
    assert_eq!(
        get_status("POST /v1/messages", &[], &" ".repeat((32 << 20) + 1)),
        413
    );
    fixture.assert_no_pending_call();
}

#[test]
fn log_contains_no_key_or_prompt() {
    let fixture = Fixture::start_with(Store::Sqlite, ample_limits(), |command| {
        command.env("RUST_LOG", "trace")
    });
    let mut body = json!({"model": "test-model", "input": "confidential prompt"});
    fixture.complete_call(MESSAGES, &body, token_usage(1, 1));
    fixture.complete_call(RESPONSES, &body, token_usage(1, 1));
    body["model"] = "unlisted".into();
    assert_denied(fixture.send_call(RESPONSES, &body), "MODEL_UNPRICED");
    fixture.proxy.wait_for_output("a model call ended");

    let log = fixture.proxy.stderr() + &fixture.proxy.stdout();
    for secret in [
        ANTHROPIC_KEY,
        OPENAI_KEY,
        &fixture.lease.token,
        "confidential",
    ] {
        assert!(!log.contains(secret), "the log contains {secret}");
    }
}

#[test]
fn https_upstream_is_reached_through_https_proxy() {
    let tunnel = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    tunnel.set_nonblocking(true).unwrap();
    let closed_port = ReservedPort::reserve();
    let mut fixture = Fixture::start_with(Store::Sqlite, ample_limits(), |command| {
        command
            .env(
                "ANTHROPIC_BASE_URL",
                format!("https://{}", closed_port.address),
            )
            .env(
                "HTTPS_PROXY",
                format!("http://{}", tunnel.local_addr().unwrap()),
            )
            .env_remove("NO_PROXY")
            .env_remove("no_proxy")
    });
    fixture.provider = tunnel;
    let mut caller = fixture.send_call(MESSAGES, &messages_request(10));
    let (request, connection) = fixture.accept_call();
    assert_eq!(
        request.start_line,
        format!("CONNECT {} HTTP/1.1", closed_port.address)
    );
    connection.send_response(403, &[], "");
    assert_eq!(caller.read_message().get_status(), 502);
}

#[test]
fn invalid_configuration_fails_at_startup() {
    let server = Server::start(Store::Sqlite, "");
    for (base_url, expected) in [
        ("", "no provider is configured"),
        ("localhost:1", "OPENAI_BASE_URL must be"),
    ] {
        let mut command = server.cli_command(&["proxy", "--listen", "127.0.0.1:0"]);
        for name in ["ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"] {
            command.env_remove(name);
        }
        assert_contains(
            &command
                .env("OPENAI_BASE_URL", base_url)
                .run()
                .expect_failure(),
            expected,
        );
    }
}
