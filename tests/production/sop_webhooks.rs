//! `POST /sop/...`. The Python tests send Standard Webhooks signatures, with the official library.

use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;

use crate::{http::send_request, prelude::*};

const CONFIG: &str = r#"
sop.sops_dir = "sops"
inbound_webhooks = [{ path = "/sop/deploy", secret_file = "deploy.secret" }]
"#;
/// From the example in GitHub's documentation.
const SECRET: &str = "It's a Secret to Everybody";

fn write_sop(server: &Server, name: &str, path: &str) {
    let manifest = format!(
        "sop = {{ name = '{name}', description = 'Ship.', agent = 'default' }}\n\
         triggers = [{{ type = 'webhook', path = '{path}' }}]\n\
         steps = [{{ title = 'Publish', body = 'Publish it.' }}]"
    );
    server.write_file(&format!("sops/{name}/SOP.toml"), &manifest);
}

fn start_server(store: Store) -> Server {
    let mut server = Server::prepare(store, CONFIG);
    server.write_file("deploy.secret", SECRET);
    write_sop(&server, "deploy", "/sop/deploy");
    write_sop(&server, "rollback", "/sop/rollback");
    write_sop(&server, "report", "/sop/rollback");
    server.start_process();
    server
}

fn send_post(server: &Server, path: &str, headers: &[&str], body: &str) -> (u16, Value) {
    let (status, body) = send_request(&server.address(), &format!("POST {path}"), headers, body);
    (status, serde_json::from_str(&body).unwrap())
}

fn format_bearer_header(token: &str) -> String {
    format!("authorization: Bearer {token}")
}

fn format_github_header(secret: &str, body: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    let digest = mac.chain_update(body).finalize().into_bytes();
    let hex_digest = data_encoding::HEXLOWER.encode(&digest);
    format!("x-hub-signature-256: sha256={hex_digest}")
}

/// Returns the run ids of all SOP runs, sorted.
fn list_run_ids(server: &Server) -> Vec<String> {
    let runs = server.list_tasks(TaskFilter {
        kinds: vec![TaskKind::SopRun.into()],
        ..default()
    });
    let mut run_ids = Vec::from_iter(runs.iter().map(|run| run.spec().run_id.clone()));
    run_ids.sort();
    run_ids
}

test_on_both_stores!(
    fn idempotency_key_starts_one_run_for_each_path_and_sop(store: Store) {
        let mut server = start_server(store);
        let bearer = format_bearer_header(ROOT_TOKEN);
        let headers = [bearer.as_str(), "x-idempotency-key: k1"];
        let payload = r#"{"revision": "abc"}"#;
        let responses =
            run_in_parallel(4, |_| send_post(&server, "/sop/deploy", &headers, payload));
        for (status, response) in &responses {
            assert_eq!(*status, 200, "{response}");
            assert_eq!(*response, responses[0].1);
        }
        let result = &responses[0].1["results"][0];
        assert_eq!(result["admission"], "started");
        let run = server.get_task(result["taskId"].as_str().unwrap());
        assert_eq!(run.spec().input, payload);

        let first_response = send_post(&server, "/sop/rollback", &headers, "");
        assert_eq!(first_response.1["results"][1]["sop"], "rollback");
        server.restart();
        assert_eq!(
            send_post(&server, "/sop/rollback", &headers, ""),
            first_response
        );
        assert_eq!(send_post(&server, "/sop/deploy", &headers, "{}").0, 409);
        assert_eq!(
            list_run_ids(&server),
            ["k1", "report:/sop/rollback:k1", "rollback:/sop/rollback:k1"]
        );
    }
);

#[test]
fn invalid_requests_start_no_run() {
    let server = start_server(Store::Sqlite);
    let root = format_bearer_header(ROOT_TOKEN);
    let unknown = format_bearer_header("a-token-that-was-never-issued");
    let model = format_bearer_header(&server.create_running_task(default()).token);
    let signed = format_github_header(SECRET, "{}");
    let forged = format_github_header("a-secret-of-somebody-else", "{}");
    let large_body = format!("\"{}\"", "x".repeat(MIB));
    let large_signed = format_github_header(SECRET, &large_body);
    let long_key = format!("{root}\r\nx-idempotency-key: {}", "k".repeat(256));
    let ping = format!("{signed}\r\nx-github-event: ping");
    let documented = "x-hub-signature-256: \
        sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    let cases: [(&str, &str, &str, u16); _] = [
        ("/sop/deploy", "x-other: 1", "{}", 401),
        ("/sop/absent", "x-other: 1", "{}", 401),
        ("/sop/deploy", &unknown, "{}", 401),
        ("/sop/deploy", &forged, "{}", 401),
        ("/sop/deploy", &signed, "{ }", 401),
        ("/sop/deploy", "x-hub-signature-256: ", "{}", 401),
        ("/sop/rollback", &signed, "{}", 401),
        ("/sop/deploy", &model, "{}", 403),
        ("/sop/deploy/", &root, "{}", 404),
        ("/sop/deploy", &root, "{", 400),
        ("/sop/deploy", &long_key, "{}", 400),
        // The signature is valid, but the body is not JSON.
        ("/sop/deploy", documented, "Hello, World!", 400),
        ("/sop/deploy", &root, &large_body, 413),
        ("/sop/deploy", &large_signed, &large_body, 413),
        ("/sop/deploy", &ping, "{}", 200),
    ];
    for (path, header, body, expected) in cases {
        let (status, response) = send_post(&server, path, &[header], body);
        assert_eq!(status, expected, "{path} {header}: {response}");
    }
    let (status, _) = send_request(&server.address(), "GET /sop/deploy", &[&root], "");
    assert_eq!(status, 405);
    assert_eq!(list_run_ids(&server), [""; 0]);
}

#[test]
fn github_redelivery_starts_no_run_and_secret_rotates() {
    let server = start_server(Store::Sqlite);
    let send_signed = |secret: &str, header: &str| {
        let signature = format_github_header(secret, "{}");
        send_post(&server, "/sop/deploy", &[&signature, header], "{}").0
    };
    for header in ["x-github-delivery: d1", "x-other: 1"].repeat(2) {
        assert_eq!(send_signed(SECRET, header), 200);
    }
    let run_ids = list_run_ids(&server);
    assert_eq!(run_ids.len(), 2);
    assert!(run_ids.contains(&"d1".into()), "{run_ids:?}");

    let new_secret = "the-new-secret-of-github";
    let wait_for_status = |secret: &str, expected: u16| {
        wait_until("the secret file to be read", || {
            (send_signed(secret, "x-github-delivery: d1") == expected).then_some(())
        })
    };
    server.write_file("deploy.secret", &format!("{new_secret}\n{SECRET}\n"));
    wait_for_status(new_secret, 200);
    wait_for_status(SECRET, 200);
    server.write_file("deploy.secret", new_secret);
    wait_for_status(SECRET, 401);
    wait_for_status(new_secret, 200);
}

#[test]
fn path_is_validated_and_does_not_change_digest() {
    let server = start_server(Store::Sqlite);
    let get_digest = || {
        let request = SopGetRequest {
            name: "deploy".into(),
        };
        server.call_ok(request).sop.unwrap().digest
    };
    let initial_digest = get_digest();
    write_sop(&server, "deploy", "/webhook");
    let problems = server.call_ok(ReloadRequest::default()).problems;
    assert_eq!(problems.len(), 1, "{problems:?}");
    assert_contains(&problems[0].message, "the path \"/webhook\" is invalid");
    assert_eq!(get_digest(), initial_digest);
    let bearer = format_bearer_header(ROOT_TOKEN);
    assert_eq!(send_post(&server, "/sop/deploy", &[&bearer], "").0, 404);
}
