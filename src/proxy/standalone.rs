//! The proxy as its own process. It holds the provider keys, and callers present lease tokens.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use tokio_util::task::TaskTracker;
use tonic::body::Body;

use super::{
    Provider,
    endpoint::Endpoint,
    meter::{CallGroup, Meter},
    rejection::Rejection,
    request::CHATGPT_ACCOUNT_HEADER,
    upstream::{BaseUrl, CREDENTIAL_HEADERS, iter_lease_tokens},
};
use crate::{
    client::Client,
    proto::UsageReportRequest,
    server::{connections::serve_connections, listener::Listener},
};

/// With these, a caller could select which account the proxy's key bills.
const ACCOUNT_HEADERS: [&str; 4] = [
    "cookie",
    "openai-organization",
    "openai-project",
    CHATGPT_ACCOUNT_HEADER,
];

/// A provider's base URL, and the header that authenticates the proxy to it.
pub(crate) struct ProviderAccount {
    base_url: BaseUrl,
    credential: Option<(&'static str, HeaderValue)>,
}

impl ProviderAccount {
    pub(crate) fn new(
        provider: Provider,
        base_url: Option<&str>,
        api_key: Option<&str>,
    ) -> Result<Self> {
        let base_url = BaseUrl::parse(provider, base_url.unwrap_or(provider.default_base_url()))?;
        let Some(api_key) = api_key else {
            return Ok(Self {
                base_url,
                credential: None,
            });
        };
        let (name, value) = match provider {
            Provider::Anthropic => ("x-api-key", api_key.to_owned()),
            Provider::OpenAi => ("authorization", format!("Bearer {api_key}")),
        };
        let mut value = HeaderValue::try_from(value)
            .with_context(|| format!("{} has invalid characters", provider.api_key_variable()))?;
        value.set_sensitive(true);
        Ok(Self {
            base_url,
            credential: Some((name, value)),
        })
    }

    fn replace_credentials(&self, headers: &mut HeaderMap) {
        for name in CREDENTIAL_HEADERS.into_iter().chain(ACCOUNT_HEADERS) {
            headers.remove(name);
        }
        if let Some((name, value)) = &self.credential {
            headers.insert(*name, value.clone());
        }
    }
}

pub(crate) struct StandaloneProxy {
    meter: Arc<Meter>,
    accounts: HashMap<Provider, ProviderAccount>,
    calls: CallGroup,
    /// Tracks the task that serves the connections.
    server: TaskTracker,
}

impl StandaloneProxy {
    /// `client` must have a worker's credential.
    pub(crate) fn start(
        client: Client,
        listener: Listener,
        accounts: HashMap<Provider, ProviderAccount>,
        reservation_ttl: Duration,
    ) -> Result<Arc<Self>> {
        let proxy = Arc::new(Self {
            meter: Meter::new(client)?,
            accounts,
            calls: CallGroup::new(reservation_ttl),
            server: TaskTracker::new(),
        });
        let service_proxy = proxy.clone();
        let service =
            tower::service_fn(move |request| service_proxy.clone().handle_request(request));
        proxy.server.spawn(serve_connections(
            listener,
            service,
            proxy.calls.cancellation.clone(),
        ));
        proxy.server.close();
        Ok(proxy)
    }

    /// Rejects new calls, and waits until those in flight have ended and are reported.
    pub(crate) async fn drain(&self) {
        self.calls.tracker.close();
        self.calls.tracker.wait().await;
    }

    /// Cuts the calls in flight, and waits briefly for their reports.
    pub(crate) async fn close(&self) -> Result<()> {
        let result = self.calls.close().await;
        // A reported call may still have response bytes to flush.
        self.server.wait().await;
        result.ok().context("shutdown timed out before every call was reported; the server charges their reservations")
    }

    async fn handle_request(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> Result<Response<Body>, Infallible> {
        let endpoint = Endpoint::classify(request.method(), request.uri().path());
        let is_anthropic = request.uri().path().contains("/messages")
            || request.headers().contains_key("anthropic-version");
        let provider = match endpoint {
            Endpoint::Metered(api) => api.provider(),
            _ if is_anthropic => Provider::Anthropic,
            _ => Provider::OpenAi,
        };
        let result = self.forward_request(provider, endpoint, request).await;
        Ok(result.unwrap_or_else(|rejection| rejection.into_response(provider)))
    }

    async fn forward_request(
        &self,
        provider: Provider,
        endpoint: Endpoint,
        request: Request<Body>,
    ) -> Result<Response<Body>, Rejection> {
        if self.calls.tracker.is_closed() {
            return Err(Rejection::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "shutting down; retry the call",
            ));
        }
        let lease_token = iter_lease_tokens(request.headers())
            .flatten()
            .next()
            .map(str::to_owned);
        let lease_token = lease_token.ok_or_else(|| {
            Rejection::new(
                StatusCode::UNAUTHORIZED,
                "the API key must be the attempt's lease token",
            )
        })?;
        let account = self.accounts.get(&provider).ok_or_else(|| {
            let message = format!(
                "this provider is not configured; start the proxy with {}",
                provider.api_key_variable()
            );
            Rejection::new(StatusCode::NOT_FOUND, message)
        })?;
        let path = request.uri().path().to_owned();
        let mut request = account.base_url.build_request(&path, request).await?;
        account.replace_credentials(request.headers_mut());
        match endpoint {
            Endpoint::Metered(api) => {
                self.meter
                    .forward_metered(&self.calls, lease_token, api, request)
                    .await
            }
            Endpoint::Free => {
                self.check_lease(lease_token).await?;
                self.meter.forward_unmetered(request).await
            }
            Endpoint::Unknown => {
                let message = format!(
                    "{} {path} is not forwarded, because it cannot be metered",
                    request.method()
                );
                Err(Rejection::new(StatusCode::NOT_FOUND, message))
            }
        }
    }

    /// An empty report verifies `lease_token` and records nothing.
    async fn check_lease(&self, lease_token: String) -> Result<(), Rejection> {
        let request = UsageReportRequest {
            lease_token,
            ..UsageReportRequest::default()
        };
        if self.meter.client.call(request).await?.stop {
            return Err(Rejection::from_denial(
                "the attempt has ended or is stopping; make no further calls",
            ));
        }
        Ok(())
    }
}
