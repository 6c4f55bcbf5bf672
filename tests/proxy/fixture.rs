//! A server, a proxy, a scripted provider and a running attempt.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    process::Command,
};

pub use serde_json::{Value, json};
pub use test_support::*;

pub use crate::wire::{Connection, Message};

pub const ANTHROPIC_KEY: &str = "anthropic-provider-key";
pub const OPENAI_KEY: &str = "openai-provider-key";
pub const MESSAGES: &str = "/v1/messages";
pub const RESPONSES: &str = "/v1/responses";
pub const CHAT: &str = "/v1/chat/completions";

/// In micro-dollars per token.
pub const PRICES: &str =
    "[prices.test-model]\ninput = 2.0\noutput = 10.0\ncache_read = 1.0\ncache_write = 3.0\n";

pub struct Fixture {
    pub proxy: Process,
    pub server: Server,
    pub lease: Lease,
    pub provider: TcpListener,
    pub proxy_address: SocketAddr,
    base_path: String,
    api_key: String,
    _proxy_port: Option<ReservedPort>,
}

impl Fixture {
    pub fn start(limits: Limits) -> Self {
        Self::start_with(Store::Sqlite, limits, |command| command)
    }

    pub fn start_with(
        store: Store,
        limits: Limits,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        Self::start_on_server(Server::start(store, PRICES), limits, configure)
    }

    pub fn start_on_server(
        server: Server,
        limits: Limits,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let lease = server.create_running_task(spec_with_limits(limits));
        let proxy_port = ReservedPort::reserve();
        let (mut command, provider) = prepare_command(
            &server,
            &["proxy", "--listen", &proxy_port.address.to_string()],
        );
        let proxy = configure(&mut command).spawn_captured();
        proxy.wait_for_output("the proxy is listening");
        Self {
            proxy,
            server,
            api_key: lease.token.clone(),
            lease,
            provider,
            proxy_address: proxy_port.address,
            base_path: String::new(),
            _proxy_port: Some(proxy_port),
        }
    }

    /// Here `proxy` is a worker. Its command runs until [`Self::end_command`], and the test makes
    /// the command's calls.
    pub fn start_in_worker(store: Store, lease_ttl: &str) -> Self {
        let server = Server::start(store, PRICES);
        let task = server.create_task(spec_with_limits(ample_limits()));
        let script = "echo $ANTHROPIC_BASE_URL > url.tmp; mv url.tmp url; until [ -e exit ]; do sleep 0.05; done";
        let (mut command, provider) = prepare_command(
            &server,
            &[
                "worker",
                "--proxy",
                "--lease-ttl",
                lease_ttl,
                "--",
                "sh",
                "-c",
                script,
            ],
        );
        let proxy = command.spawn_captured();
        let url = wait_until("the command to start", || {
            fs::read_to_string(server.path("url")).ok()
        });
        let url: http::Uri = url.trim().parse().unwrap();
        Self {
            proxy,
            server,
            lease: Lease {
                task: Some(task),
                ..default()
            },
            provider,
            proxy_address: url.authority().unwrap().as_str().parse().unwrap(),
            base_path: url.path().into(),
            api_key: ANTHROPIC_KEY.into(),
            _proxy_port: None,
        }
    }

    pub fn end_command(&self) {
        self.server.write_file("exit", "");
    }

    /// `target` is a method and a path under the proxy's base URL.
    pub fn send_request(&self, target: &str, headers: &[&str], body: &str) -> Connection {
        let authorization = format!("authorization: Bearer {}", self.api_key);
        let headers = [headers, &[authorization.as_str()]].concat();
        let target = target.replacen(' ', &format!(" {}", self.base_path), 1);
        Connection::send_request(self.proxy_address, &target, &headers, body)
    }

    pub fn send_call(&self, path: &str, body: &Value) -> Connection {
        self.send_request(&format!("POST {path}"), &[], &body.to_string())
    }

    /// Waits for the next request to the provider.
    pub fn accept_call(&self) -> (Message, Connection) {
        let (stream, _) = wait_until("a call to the provider", || self.provider.accept().ok());
        let mut connection = Connection::new(stream);
        (connection.read_message(), connection)
    }

    #[track_caller]
    pub fn assert_no_pending_call(&self) {
        assert!(self.provider.accept().is_err(), "the provider was called");
    }

    /// The provider responds with `usage`. Returns the request that it received.
    pub fn complete_call(&self, path: &str, body: &Value, usage: Value) -> Message {
        let mut caller = self.send_call(path, body);
        let (request, provider) = self.accept_call();
        let response = json!({"usage": usage}).to_string();
        provider.send_response(200, &[], &response);
        assert_eq!(caller.read_message().body, response);
        request
    }

    /// The provider streams `events`, one byte at a time. Returns the request that it received,
    /// and the body that the caller received.
    pub fn complete_stream(&self, path: &str, body: &Value, events: &str) -> (Message, String) {
        let mut caller = self.send_call(path, body);
        let (request, mut provider) = self.accept_call();
        provider.start_stream();
        for character in events.chars() {
            provider.send_chunk(&character.to_string());
        }
        provider.send_chunk("");
        (request, caller.read_message().body)
    }

    /// Starts a Messages stream with 70 input tokens, a cap of 1,000 and 600 bytes of text. Returns
    /// the caller's and the provider's connections, once the caller has received that text.
    pub fn open_stream(&self) -> (Connection, Connection) {
        let mut caller = self.send_call(
            MESSAGES,
            &json!({"model": "test-model", "max_tokens": 1000, "stream": true}),
        );
        let (_, mut provider) = self.accept_call();
        let events = format_events(&[
            json!({"type": "message_start", "message": {"usage": token_usage(70, 1)}}),
            json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "x".repeat(600)}}),
        ]);
        provider.start_stream();
        provider.send_chunk(&events);
        assert_eq!(caller.read_head().get_status(), 200);
        let mut received = String::new();
        while received != events {
            received += &caller.read_chunk().unwrap();
        }
        (caller, provider)
    }

    pub fn get_budget(&self) -> Budget {
        let request = GetBudgetRequest {
            task: task_ref(self.get_task_id()),
        };
        self.server.call_ok(request).budget.unwrap()
    }

    pub fn get_reserved(&self) -> Amount {
        self.get_budget().reserved.unwrap_or_default()
    }

    pub fn get_task_id(&self) -> &str {
        &self.lease.task.as_ref().unwrap().id
    }

    /// Waits until the ledger has `count` records, and returns the last.
    pub fn wait_for_usage(&self, count: usize) -> Usage {
        let mut records = wait_until("the usage to be reported", || {
            let records = self.server.call_ok(UsageListRequest::default()).records;
            (records.len() >= count).then_some(records)
        });
        assert_eq!(records.len(), count);
        records.pop().unwrap().usage.unwrap()
    }
}

/// Returns `tasklease ARGS` with a worker's token, and the listener of both its providers.
pub fn prepare_command(server: &Server, args: &[&str]) -> (Command, TcpListener) {
    let provider = TcpListener::bind("127.0.0.1:0").unwrap();
    provider.set_nonblocking(true).unwrap();
    let origin = format!("http://{}", provider.local_addr().unwrap());
    let mut command = server.cli_command(args);
    command
        .env(
            "TASKLEASE_TOKEN",
            server.create_credential("proxy", Role::Worker).token,
        )
        .env("ANTHROPIC_BASE_URL", &origin)
        .env("ANTHROPIC_API_KEY", ANTHROPIC_KEY)
        .env("OPENAI_BASE_URL", format!("{origin}/openai/v1/"))
        .env("OPENAI_API_KEY", OPENAI_KEY);
    (command, provider)
}

fn spec_with_limits(limits: Limits) -> TaskSpec {
    TaskSpec {
        limits: Some(limits),
        ..default()
    }
}

/// Ends a stream of [`Fixture::open_stream`] with 300 output tokens.
pub fn finish_stream(mut caller: Connection, mut provider: Connection) {
    let events =
        format_events(&[json!({"type": "message_delta", "usage": {"output_tokens": 300}})]);
    provider.send_chunk(&events);
    provider.send_chunk("");
    assert_eq!(caller.read_remaining_chunks().unwrap(), events);
}

pub fn cost_limits(micro_usd: i64) -> Limits {
    Limits {
        cost_micro_usd: Some(micro_usd),
        ..default()
    }
}

pub fn ample_limits() -> Limits {
    cost_limits(100_000_000)
}

pub fn messages_request(max_tokens: i64) -> Value {
    json!({"model": "test-model", "max_tokens": max_tokens})
}

pub fn token_usage(input_tokens: i64, output_tokens: i64) -> Value {
    json!({"input_tokens": input_tokens, "output_tokens": output_tokens})
}

pub fn format_events(events: &[Value]) -> String {
    events
        .iter()
        .flat_map(|event| ["data: ".into(), event.to_string(), "\n\n".into()])
        .collect()
}

#[track_caller]
pub fn assert_exact_usage(usage: &Usage, input_tokens: i64, output_tokens: i64) {
    assert_eq!(
        (usage.input_tokens, usage.output_tokens),
        (input_tokens, output_tokens)
    );
    assert_eq!(usage.accuracy(), UsageAccuracy::Unspecified);
    assert_eq!(usage.source(), UsageSource::Proxy);
}

/// Asserts the rejection that no agent retries, and returns its `error` object.
#[track_caller]
pub fn assert_denied(mut caller: Connection, expected_text: &str) -> Value {
    let response = caller.read_message();
    assert_eq!(response.get_status(), 429, "{}", response.body);
    assert_eq!(response.headers["x-should-retry"], "false");
    assert_contains(&response.body, expected_text);
    response.parse_json()["error"].take()
}

/// Asserts the charge for a stream of [`Fixture::open_stream`] that was cut.
#[track_caller]
pub fn assert_cut_stream_charged(fixture: &Fixture) {
    let usage = fixture.wait_for_usage(1);
    assert_eq!(usage.accuracy(), UsageAccuracy::Estimated);
    assert_eq!(usage.input_tokens, 70);
    assert!((200..=1000).contains(&usage.output_tokens), "{usage:?}");
    assert_eq!(fixture.get_reserved(), Amount::default());
}

/// Asserts the charge for a stream of [`Fixture::open_stream`] whose reservation expired.
#[track_caller]
pub fn assert_reservation_charged(fixture: &Fixture) {
    let usage = fixture.wait_for_usage(1);
    assert_eq!(usage.accuracy(), UsageAccuracy::Estimated);
    assert_eq!(usage.output_tokens, 1000);
    assert_eq!(fixture.get_reserved(), Amount::default());
}
