//! Model calls through a standalone proxy under token limits, and their check against the ledger.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tasklease::client::generate_id;

use crate::{clients::Clients, prelude::*};

const TOKEN_LIMIT: i64 = 1000;
const INPUT_TOKENS: i64 = 10;
/// Each call reserves twice this, so concurrent calls also wait for each other's reservations.
const OUTPUT_TOKENS: i64 = 100;
const CONCURRENT_CALL_COUNT: usize = 3;
const PROVIDER_LATENCY_MS: u64 = 200;
const RETRY_DELAY_MS: u64 = 50;

/// A proxy and a scripted provider.
pub struct Metering {
    server_addresses: String,
    provider_url: String,
    proxy_port: ReservedPort,
    proxy: Mutex<Option<Process>>,
    served_calls_by_task: Arc<Mutex<BTreeMap<String, i64>>>,
}

impl Metering {
    pub fn start(servers: &[Server]) -> Self {
        let server_addresses: Vec<_> = servers.iter().map(Server::address).collect();
        let provider = TcpListener::bind("127.0.0.1:0").unwrap();
        let metering = Self {
            server_addresses: server_addresses.join(","),
            provider_url: format!("http://{}", provider.local_addr().unwrap()),
            proxy_port: ReservedPort::reserve(),
            proxy: default(),
            served_calls_by_task: default(),
        };
        let served_calls = metering.served_calls_by_task.clone();
        thread::spawn(move || {
            for stream in provider.incoming().flatten() {
                let served_calls = served_calls.clone();
                thread::spawn(move || serve_call(stream, &served_calls));
            }
        });
        metering.restart_proxy();
        metering
    }

    /// Kills the proxy, if one is running, and starts another on the same port.
    pub fn restart_proxy(&self) {
        let mut proxy = self.proxy.lock();
        drop(proxy.take());
        let process = isolated_command(binary_path())
            .args(["proxy", "--reservation-ttl", "1s", "--listen"])
            .arg(self.proxy_port.address.to_string())
            .env("TASKLEASE_ADDR", &self.server_addresses)
            .env("TASKLEASE_TOKEN", ROOT_TOKEN)
            .env("ANTHROPIC_BASE_URL", &self.provider_url)
            .spawn_captured();
        proxy.insert(process).wait_for_output("is listening");
    }

    /// Starts limited tasks in sequence. Each makes concurrent calls until they are rejected.
    pub fn run_caller(&self, clients: &Clients) -> Option<()> {
        let quota = Some(daily_quota(i64::MAX));
        clients.call_with_retry(SetQuotaRequest { quota })?.unwrap();
        while clients.is_creating() {
            let spec = TaskSpec {
                limits: Some(token_limits(TOKEN_LIMIT)),
                ..spec_with_run_id(&generate_id())
            };
            let create_request = CreateRunningRequest {
                task: Some(spec),
                ..default()
            };
            let lease = clients.call_with_retry(create_request)?.unwrap().lease?;
            run_in_parallel(CONCURRENT_CALL_COUNT, |_| {
                while clients.is_creating() && !self.send_call(&lease).is_ok_and(is_rejection) {
                    sleep_ms(RETRY_DELAY_MS);
                }
            });
            let budget_request = GetBudgetRequest {
                task: task_ref(lease.id()),
            };
            wait_until("every reservation to be released", || {
                let reply = clients.call_with_retry(budget_request.clone());
                let reserved = reply.and_then(|reply| reply.unwrap().budget?.reserved);
                (reserved.unwrap_or_default() == Amount::default()).then_some(())
            });
            let cancel_request = CancelRequest {
                task: task_ref(lease.id()),
                force: true,
                ..default()
            };
            clients.call_with_retry(cancel_request)?.unwrap();
        }
        Some(())
    }

    fn send_call(&self, lease: &Lease) -> io::Result<String> {
        let body = json!({"model": "m", "max_tokens": 2 * OUTPUT_TOKENS, "system": lease.id()});
        let body = body.to_string();
        let mut stream = TcpStream::connect(self.proxy_port.address)?;
        stream.set_read_timeout(Some(TEST_TIMEOUT))?;
        let request = format!(
            "POST /v1/messages HTTP/1.1\r\nconnection: close\r\nx-api-key: {}\r\ncontent-length: {}\r\n\r\n{body}",
            lease.token,
            body.len()
        );
        stream.write_all(request.as_bytes())?;
        io::read_to_string(stream)
    }

    /// No task was served more than its limit, and no served call is free or counted twice. The
    /// quota has the total of the ledger.
    pub fn check_ledger(&self, server: &Server) {
        let ledger_total = server.call_ok(UsageListRequest::default()).total.unwrap();
        let quota_usage = server.call_ok(ListQuotasRequest::default()).quotas[0].usage;
        assert_eq!(quota_usage.unwrap().tokens, ledger_total.tokens);
        let served_calls_by_task = self.served_calls_by_task.lock().clone();
        assert!(!served_calls_by_task.is_empty(), "no call was served");
        for (id, served_count) in served_calls_by_task {
            let served_tokens = served_count * (INPUT_TOKENS + OUTPUT_TOKENS);
            assert!(
                served_tokens <= TOKEN_LIMIT,
                "task {id} was served {served_tokens} tokens"
            );
            let ledger = server.call_ok(UsageListRequest {
                task_id: id.clone(),
                ..default()
            });
            let charged_tokens = ledger.total.unwrap_or_default().tokens;
            assert!(
                (served_tokens..=TOKEN_LIMIT).contains(&charged_tokens),
                "task {id} was served {served_tokens} tokens, and charged {charged_tokens}"
            );
            let exact_count = ledger
                .records
                .iter()
                .filter_map(|record| record.usage.as_ref())
                .filter(|usage| {
                    usage.accuracy() == UsageAccuracy::Unspecified && usage.output_tokens > 0
                })
                .count();
            assert!(
                exact_count as i64 <= served_count,
                "a call of task {id} was counted twice"
            );
        }
    }
}

fn is_rejection(response: String) -> bool {
    response.starts_with("HTTP/1.1 429")
}

/// Counts a call once its whole request has arrived. Fails if the proxy is killed.
fn serve_call(stream: TcpStream, served_calls: &Mutex<BTreeMap<String, i64>>) -> io::Result<()> {
    let mut reader = BufReader::new(&stream);
    for line in reader.by_ref().lines() {
        if line?.is_empty() {
            break;
        }
    }
    let request: Value =
        serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_reader(reader))?;
    let task_id = request["system"].as_str().unwrap().to_owned();
    *served_calls.lock().entry(task_id).or_default() += 1;
    sleep_ms(fastrand::u64(..2 * PROVIDER_LATENCY_MS));
    let body = json!({"usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}});
    write!(
        &stream,
        "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}"
    )
}
