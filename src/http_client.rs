//! The HTTP/1 client of the proxy and of webhooks. It follows no redirect.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::{Context as _, Result};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Uri, uri::Scheme};
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto;
use tower::{BoxError, Service, ServiceExt};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const TCP_KEEPALIVE_TIME: Duration = Duration::from_secs(30);
/// Short, because a model call that fails on a stale connection is charged as if it had arrived.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub type HttpClient = legacy::Client<HttpsConnector<TcpConnector>, Full<Bytes>>;

pub fn build_http_client() -> Result<HttpClient> {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    direct.set_connect_timeout(Some(CONNECT_TIMEOUT));
    direct.set_keepalive(Some(TCP_KEEPALIVE_TIME));
    #[allow(deprecated, reason = "tonic and sqlx use ring too")]
    let crypto_provider = crypto::ring::default_provider();
    let connector = HttpsConnectorBuilder::new()
        .with_provider_and_native_roots(crypto_provider)
        .context("cannot load the system's root certificates; install them, or set SSL_CERT_FILE")?
        .https_or_http()
        .enable_http1()
        .wrap_connector(TcpConnector {
            direct,
            proxy_matcher: Arc::new(Matcher::from_env()),
        });
    let client = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .build(connector);
    Ok(client)
}

/// Connects directly, or through `HTTPS_PROXY`.
#[derive(Clone)]
pub struct TcpConnector {
    direct: HttpConnector,
    proxy_matcher: Arc<Matcher>,
}

impl Service<Uri> for TcpConnector {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let direct = self.direct.clone();
        let is_https = uri.scheme() == Some(&Scheme::HTTPS);
        let Some(proxy) = self.proxy_matcher.intercept(&uri).filter(|_| is_https) else {
            return Box::pin(async move { Ok(direct.oneshot(uri).await?) });
        };
        let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
        if let Some(authorization) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        Box::pin(async move { Ok(tunnel.oneshot(uri).await?) })
    }
}
