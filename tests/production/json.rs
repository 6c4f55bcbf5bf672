//! RPCs as JSON over HTTP.

use prost_reflect::DynamicMessage;
use serde_json::{Value, json};

use crate::{
    http,
    prelude::{
        rpc_table::{RPC_CASES, RpcFixture, find_method},
        *,
    },
};

const JSON_CONTENT_TYPE: &str = "content-type: application/json";
const CREATE_PATH: &str = "/tasklease.v1.TaskService/CreateQueued";

fn post_json(server: &Server, token: &str, path: &str, body: &str) -> (u16, Value) {
    let headers = [JSON_CONTENT_TYPE, &format!("authorization: Bearer {token}")];
    let (status, body) =
        http::send_request(&server.address(), &format!("POST {path}"), &headers, body);
    (status, serde_json::from_str(&body).expect(&body))
}

#[test]
fn every_unary_rpc_accepts_valid_token_and_rejects_invalid_token() {
    let mut server = RpcFixture::prepare_server(Store::Sqlite, "");
    server.start_process();
    let mut fixture = RpcFixture::new(&server, Some(Role::Operator));
    for (name, _, encode_request) in RPC_CASES {
        let method = find_method(name);
        let path = get_method_path(method);
        if method.is_server_streaming() {
            assert_eq!(post_json(&server, ROOT_TOKEN, &path, "{}").0, 415, "{name}");
            continue;
        }
        if fixture.has_ended() {
            fixture = RpcFixture::new(&server, Some(Role::Operator));
        }
        let body =
            json!(DynamicMessage::decode(method.input(), &encode_request(&fixture)[..]).unwrap())
                .to_string();
        assert_eq!(post_json(&server, "wrong", &path, &body).0, 401, "{name}");
        let (status, response) = post_json(&server, &fixture.client.token, &path, &body);
        assert_eq!(status, 200, "{name}: {response}");
        DynamicMessage::deserialize(method.output(), response).expect(name);
    }
}

#[test]
fn request_body_is_parsed_leniently_and_text_is_preserved() {
    let server = Server::start(Store::Sqlite, "");
    let input = "nul \0, \"quotes\" and 🦀";
    let body =
        json!({ "task": { "input": input, "run_id": "a", "ownerKey": "ann", "timeout": "90s" } });
    let (_, response) = post_json(
        &server,
        ROOT_TOKEN,
        CREATE_PATH,
        &format!("\u{feff}{body:#}\r\n"),
    );
    assert_eq!(response["task"]["status"], "TASK_STATUS_QUEUED");
    let task = server.get_task(response["task"]["id"].as_str().unwrap());
    assert_eq!(task.spec().input, input);
    assert_eq!(task.spec().run_id, "a");
    assert_eq!(task.spec().timeout, duration_ms(90_000));
    assert_eq!(
        post_json(&server, ROOT_TOKEN, "/tasklease.v1.AdminService/Stats", "").0,
        200
    );
}

#[test]
fn error_has_connect_code_and_error_reason() {
    let server = Server::start(Store::Sqlite, "");
    let viewer_token = server.create_credential("viewer", Role::Viewer).token;
    server.create_task(spec_with_run_id("taken"));
    let oversized_body = " ".repeat(8 * MIB + 1);
    let too_many_values = format!(
        r#"{{"task": {{"tools": {{"deny": [{}""]}}}}}}"#,
        r#""","#.repeat(MIB)
    );
    for (token, body, (expected_status, expected_code, expected_reason)) in [
        (
            &*viewer_token,
            r#"{"task": {}}"#,
            (403, "permission_denied", "NOT_ALLOWED"),
        ),
        (
            ROOT_TOKEN,
            r#"{"task": {"parentId": "none"}}"#,
            (404, "not_found", "NOT_FOUND"),
        ),
        (
            ROOT_TOKEN,
            r#"{"task": {"runId": "taken", "input": "x"}}"#,
            (409, "already_exists", "RUN_ID_CONFLICT"),
        ),
        (
            ROOT_TOKEN,
            r#"{"task": {"imput": "x"}}"#,
            (400, "invalid_argument", "INVALID_FIELD"),
        ),
        (
            ROOT_TOKEN,
            r#"{"task": {}} and more"#,
            (400, "invalid_argument", "INVALID_FIELD"),
        ),
        (
            ROOT_TOKEN,
            &oversized_body,
            (400, "invalid_argument", "TOO_LARGE"),
        ),
        (
            ROOT_TOKEN,
            &too_many_values,
            (400, "invalid_argument", "TOO_LARGE"),
        ),
    ] {
        let (status, error) = post_json(&server, token, CREATE_PATH, body);
        assert_eq!(status, expected_status, "{error}");
        assert_eq!(error["code"], expected_code, "{error}");
        let reason = &error["details"][0]["debug"]["reason"];
        assert_eq!(reason, expected_reason, "{error}");
    }
    assert_eq!(server.list_tasks(default()).len(), 1);

    // JSON values are counted before parsing, and a string counts once even if it has commas.
    let (_, error) = post_json(&server, ROOT_TOKEN, CREATE_PATH, &too_many_values);
    assert_contains(error["message"].as_str().unwrap(), "values");
    let csv = json!({ "task": { "input": format!("\"{}", "a,".repeat(400 * KIB)) } });
    assert_eq!(
        post_json(&server, ROOT_TOKEN, CREATE_PATH, &csv.to_string()).0,
        200
    );
}

#[test]
fn invalid_request_and_timeout_map_to_http_statuses() {
    let server = Server::start(Store::Sqlite, "");
    let bearer = format!("authorization: Bearer {ROOT_TOKEN}");
    for (request_line, content_type, expected_status, hint) in [
        (format!("GET {CREATE_PATH}"), JSON_CONTENT_TYPE, 405, "POST"),
        (
            format!("POST {CREATE_PATH}"),
            "content-type: text/plain",
            415,
            "application/json",
        ),
        ("POST /tasks".into(), JSON_CONTENT_TYPE, 404, CREATE_PATH),
    ] {
        let (status, body) = http::send_request(
            &server.address(),
            &request_line,
            &[content_type, &bearer],
            "",
        );
        assert_eq!(status, expected_status);
        assert_contains(&body, hint);
    }
    let headers = [JSON_CONTENT_TYPE, &bearer, "connect-timeout-ms: 50"];
    let claim = r#"{"queues": ["idle"], "wait": "60s"}"#;
    let request_line = "POST /tasklease.v1.TaskService/Claim";
    let (status, _) = http::send_request(&server.address(), request_line, &headers, claim);
    assert_eq!(status, 504);
}
