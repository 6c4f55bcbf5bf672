//! The proxy inside a worker. Each attempt has a secret path, and keeps its own credentials.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use data_encoding::HEXLOWER;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::body::Body;
use tracing::warn;

use super::{
    CallOutcome, Provider,
    endpoint::Endpoint,
    meter::{CallGroup, Meter},
    rejection::Rejection,
    upstream::{BaseUrl, iter_lease_tokens},
};
use crate::{
    client::Client,
    server::{address::ListenAddress, connections::serve_connections, listener::Listener},
};

const SECRET_BYTES: usize = 16;

/// Base URLs, as `ANTHROPIC_BASE_URL` and `OPENAI_BASE_URL` give them.
#[derive(Clone)]
pub(crate) struct Upstreams {
    pub anthropic: String,
    pub openai: String,
}

/// Dropping it closes the listener.
pub(crate) struct LoopbackProxy {
    origin: String,
    router: Arc<Router>,
    _shutdown_guard: DropGuard,
}

/// One attempt's route. Dropping it removes the route and cuts its calls, without waiting.
pub(crate) struct AttemptRoute {
    origin: String,
    secret: String,
    route: Arc<Route>,
    router: Arc<Router>,
}

struct Router {
    meter: Arc<Meter>,
    routes_by_secret: Mutex<HashMap<String, Arc<Route>>>,
}

struct Route {
    lease_token: String,
    anthropic: BaseUrl,
    openai: BaseUrl,
    calls: CallGroup,
    has_seen_calls: AtomicBool,
    last_outcome: Mutex<CallOutcome>,
}

impl LoopbackProxy {
    /// `client` must have a worker's credential.
    pub(crate) async fn start(client: Client) -> Result<Self> {
        let listener = Listener::bind_plaintext(&ListenAddress::Tcp("127.0.0.1:0".into())).await?;
        let origin = format!("http://{}", listener.address());
        let router = Arc::new(Router {
            meter: Meter::new(client)?,
            routes_by_secret: Mutex::default(),
        });
        let service_router = router.clone();
        let service =
            tower::service_fn(move |request| service_router.clone().handle_request(request));
        let shutdown = CancellationToken::new();
        tokio::spawn(serve_connections(listener, service, shutdown.clone()));
        Ok(Self {
            origin,
            router,
            _shutdown_guard: shutdown.drop_guard(),
        })
    }

    pub(crate) fn register_attempt(
        &self,
        lease_token: &str,
        upstreams: Upstreams,
        reservation_ttl: Duration,
    ) -> Result<AttemptRoute> {
        let route = Arc::new(Route {
            lease_token: lease_token.into(),
            anthropic: BaseUrl::parse(Provider::Anthropic, &upstreams.anthropic)?,
            openai: BaseUrl::parse(Provider::OpenAi, &upstreams.openai)?,
            calls: CallGroup::new(reservation_ttl),
            has_seen_calls: AtomicBool::new(false),
            last_outcome: Mutex::default(),
        });
        let mut secret = [0; SECRET_BYTES];
        getrandom::fill(&mut secret)
            .ok()
            .context("cannot generate the secret path of the proxy")?;
        let secret = HEXLOWER.encode(&secret);
        self.router
            .routes_by_secret
            .lock()
            .insert(secret.clone(), route.clone());
        Ok(AttemptRoute {
            origin: self.origin.clone(),
            secret,
            route,
            router: self.router.clone(),
        })
    }
}

impl AttemptRoute {
    pub(crate) fn anthropic_base_url(&self) -> String {
        format!("{}/{}/anthropic", self.origin, self.secret)
    }

    pub(crate) fn openai_base_url(&self) -> String {
        format!("{}/{}/openai/v1", self.origin, self.secret)
    }

    /// Returns `true` once a model call has arrived, whichever proxy meters it.
    pub(crate) fn has_seen_calls(&self) -> bool {
        self.route.has_seen_calls.load(Ordering::Relaxed)
    }

    /// Returns the outcome of the model call that most recently got a response.
    pub(crate) fn get_last_outcome(&self) -> CallOutcome {
        *self.route.last_outcome.lock()
    }

    /// Removes the route, cuts its calls in flight, and waits briefly for their reports. A call
    /// that is not reported by then keeps its reservation, so the limit still holds.
    pub(crate) async fn close(self) {
        let route = self.route.clone();
        drop(self);
        if route.calls.close().await.is_err() {
            warn!("the attempt is ending before its model calls are reported; still retrying");
        }
    }
}

impl Drop for AttemptRoute {
    fn drop(&mut self) {
        self.router.routes_by_secret.lock().remove(&self.secret);
        self.route.calls.cancellation.cancel();
    }
}

impl Router {
    async fn handle_request(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<Body>, Infallible> {
        let uri = request.uri().clone();
        let Some((secret, provider, path)) = split_path(uri.path()) else {
            let rejection = Rejection::new(
                StatusCode::NOT_FOUND,
                "the path is not under an attempt's base URL",
            );
            return Ok(rejection.into_response(Provider::Anthropic));
        };
        let result = self.forward_request(secret, provider, path, request).await;
        Ok(result.unwrap_or_else(|rejection| rejection.into_response(provider)))
    }

    async fn forward_request(
        &self,
        secret: &str,
        provider: Provider,
        path: &str,
        request: Request<Body>,
    ) -> Result<Response<Body>, Rejection> {
        let route = self.routes_by_secret.lock().get(secret).cloned();
        let route = route.ok_or_else(|| {
            Rejection::from_denial("LEASE_LOST: no running attempt has this base URL")
        })?;
        let base_url = match provider {
            Provider::Anthropic => &route.anthropic,
            Provider::OpenAi => &route.openai,
        };
        let request = base_url.build_request(path, request).await?;
        match Endpoint::classify(request.method(), path) {
            Endpoint::Metered(api) => {
                route.has_seen_calls.store(true, Ordering::Relaxed);
                let result = if is_for_standalone_proxy(request.headers()) {
                    self.meter.forward_unmetered(request).await
                } else {
                    self.meter
                        .forward_metered(&route.calls, route.lease_token.clone(), api, request)
                        .await
                };
                let response = result.unwrap_or_else(|rejection| rejection.into_response(provider));
                *route.last_outcome.lock() = CallOutcome::from_response(&response);
                return Ok(response);
            }
            Endpoint::Unknown if request.method() == Method::POST => {
                warn!(
                    path,
                    "forwarding a request to an endpoint that is not metered"
                );
            }
            Endpoint::Unknown | Endpoint::Free => {}
        }
        self.meter.forward_unmetered(request).await
    }
}

/// Splits `/SECRET/PROVIDER/PATH`. The returned path keeps its leading slash.
fn split_path(path: &str) -> Option<(&str, Provider, &str)> {
    let (secret, remainder) = path.strip_prefix('/')?.split_once('/')?;
    [Provider::Anthropic, Provider::OpenAi]
        .into_iter()
        .find_map(|provider| {
            let path = remainder.strip_prefix(provider.name())?;
            (path.is_empty() || path.starts_with('/')).then_some((secret, provider, path))
        })
}

/// Only a standalone proxy accepts a call whose credentials are all lease tokens, and it meters
/// the call itself.
fn is_for_standalone_proxy(headers: &HeaderMap) -> bool {
    let mut lease_tokens = iter_lease_tokens(headers).peekable();
    lease_tokens.peek().is_some() && lease_tokens.all(|token| token.is_some())
}
