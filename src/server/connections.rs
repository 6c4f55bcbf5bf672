//! Serves HTTP/2 and HTTP/1 on a listener's connections.

use std::{pin::pin, sync::Arc, time::Duration};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tower::{BoxError, Service, ServiceExt};

use super::listener::Listener;
use crate::api::request_limits::MeteredBody;

/// Applies to the TLS handshake, and separately to the HTTP/1 headers or the HTTP/2 preface.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// Each long poll and watch occupies a stream, and a gateway has thousands on one connection.
const MAX_CONCURRENT_STREAMS: u32 = 8192;
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 8 << 20;
/// Bounds the request head. A connection keeps this buffer, and a proxy has one for each stream.
const MAX_HTTP1_BUFFER_BYTES: usize = 16 << 10;
/// Prevents a busy loop while `accept` fails for lack of file descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// The time that in-flight requests have to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// Serves until `shutdown` is cancelled, then drains the connections for up to [`DRAIN_TIMEOUT`].
pub async fn serve_connections<S>(listener: Listener, service: S, shutdown: CancellationToken)
where
    S: Service<Request<Body>, Response = Response<Body>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
{
    let builder = Arc::new(configure_http());
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            () = shutdown.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        let stream = match accepted {
            Ok(stream) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_BACKOFF).await;
                continue;
            }
        };
        let tls_acceptor = listener.get_tls_acceptor();
        let builder = builder.clone();
        let service = service.clone();
        let shutdown = shutdown.child_token();
        connections.spawn(async move {
            let Some(tls_acceptor) = tls_acceptor else {
                return serve_connection(&builder, stream, service, shutdown).await;
            };
            // Boxed, so the TLS state does not enlarge the future of a plaintext connection.
            let handshake = Box::pin(timeout(HANDSHAKE_TIMEOUT, tls_acceptor.accept(stream)));
            match shutdown.run_until_cancelled(handshake).await {
                Some(Ok(Ok(stream))) => {
                    serve_connection(&builder, Box::new(stream), service, shutdown).await
                }
                Some(Ok(Err(error))) => tracing::debug!(%error, "TLS handshake failed"),
                Some(Err(_)) | None => {}
            }
        });
    }
    drop(listener);
    let drain = async { while connections.join_next().await.is_some() {} };
    if timeout(DRAIN_TIMEOUT, drain).await.is_err() {
        tracing::info!(
            connections = connections.len(),
            "drain timed out; closing the remaining connections"
        );
    }
}

pub(super) fn configure_http() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HANDSHAKE_TIMEOUT)
        .max_buf_size(MAX_HTTP1_BUFFER_BYTES);
    builder
        .http2()
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .max_concurrent_streams(MAX_CONCURRENT_STREAMS)
        // A legitimate client may cancel all of its requests simultaneously.
        .max_pending_accept_reset_streams(MAX_CONCURRENT_STREAMS as usize)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    builder
}

pub(super) async fn serve_connection<I, S>(
    builder: &Builder<TokioExecutor>,
    stream: I,
    service: S,
    shutdown: CancellationToken,
) where
    I: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    S: Service<Request<Body>, Response = Response<Body>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
{
    let service = service.map_request(|request: Request<Incoming>| {
        request.map(|body| Body::new(MeteredBody::new(body)))
    });
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
    let result = match shutdown.run_until_cancelled(connection.as_mut()).await {
        Some(result) => result,
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = result {
        tracing::debug!(%error, "connection failed");
    }
}
