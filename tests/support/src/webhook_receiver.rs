//! An HTTP server on loopback that records webhook requests.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;

use crate::wait_until;

/// A part of [`WebhookReceiver::url`] that the server must never show.
pub const URL_SECRET: &str = "the-secret-in-the-url";
/// The contents of a valid `secret_file`.
pub const WEBHOOK_SECRET: &str = "whsec_dGhlLXNlY3JldC1vZi10aGUtd2ViaG9vaw==";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReceiverBehavior {
    /// Responds with this status, and with a `location` header that a redirect would follow.
    Status(u16),
    Disconnect,
    /// Never responds.
    Hang,
    /// Responds with this status, and a body that never ends.
    EndlessBody(u16),
}

#[derive(Clone, Debug)]
pub struct WebhookRequest {
    pub path: String,
    /// By lowercase name.
    pub headers: BTreeMap<String, String>,
    pub body: serde_json::Value,
    pub behavior: ReceiverBehavior,
}

pub struct WebhookReceiver {
    address: SocketAddr,
    state: Arc<Mutex<ReceiverState>>,
}

struct ReceiverState {
    behavior: ReceiverBehavior,
    requests: Vec<WebhookRequest>,
}

impl WebhookRequest {
    pub fn id(&self) -> &str {
        &self.headers["webhook-id"]
    }

    pub fn is_accepted(&self) -> bool {
        use ReceiverBehavior::{EndlessBody, Status};
        matches!(self.behavior, Status(200..300) | EndlessBody(200..300))
    }
}

impl WebhookReceiver {
    pub fn start(behavior: ReceiverBehavior) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::new(Mutex::new(ReceiverState {
                behavior,
                requests: Vec::new(),
            })),
        };
        let state = receiver.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve_request(&stream, &state));
            }
        });
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://{}/{URL_SECRET}", self.address)
    }

    /// Returns a `[[webhooks]]` table for this receiver, which ends with `settings`.
    pub fn format_config(&self, name: &str, settings: &str) -> String {
        let url = self.url();
        format!("[[webhooks]]\nname = '{name}'\nurl = '{url}'\n{settings}\n")
    }

    pub fn set_behavior(&self, behavior: ReceiverBehavior) {
        self.state.lock().behavior = behavior;
    }

    pub fn list_requests(&self) -> Vec<WebhookRequest> {
        self.state.lock().requests.clone()
    }

    /// Waits until at least `min_count` requests satisfy `predicate`, and returns all that do.
    #[track_caller]
    pub fn wait_for_requests(
        &self,
        min_count: usize,
        predicate: impl Fn(&WebhookRequest) -> bool,
    ) -> Vec<WebhookRequest> {
        wait_until(&format!("{min_count} webhook requests"), || {
            let mut requests = self.list_requests();
            requests.retain(&predicate);
            (requests.len() >= min_count).then_some(requests)
        })
    }
}

/// Returns `None` if the request is incomplete, or the sender disconnects.
fn serve_request(mut stream: &TcpStream, state: &Mutex<ReceiverState>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines().map_while(Result::ok);
    let path = lines.next()?.split(' ').nth(1)?.to_owned();
    let headers: BTreeMap<_, _> = lines
        .map_while(|line| {
            let (name, value) = line.split_once(": ")?;
            Some((name.to_lowercase(), value.to_owned()))
        })
        .collect();
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    let mut state = state.lock();
    let behavior = state.behavior;
    state.requests.push(WebhookRequest {
        path,
        headers,
        body: serde_json::from_slice(&body).unwrap(),
        behavior,
    });
    drop(state);

    let format_head = |status| {
        format!("HTTP/1.1 {status} Status\r\nconnection: close\r\nlocation: /redirected\r\n\r\n")
    };
    match behavior {
        ReceiverBehavior::Status(status) => stream.write_all(format_head(status).as_bytes()).ok(),
        ReceiverBehavior::Disconnect => None,
        ReceiverBehavior::Hang => reader.read_to_end(&mut body).ok().map(drop),
        ReceiverBehavior::EndlessBody(status) => {
            stream.write_all(format_head(status).as_bytes()).ok()?;
            io::copy(&mut io::repeat(b'x'), &mut stream).ok().map(drop)
        }
    }
}
