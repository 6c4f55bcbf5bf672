//! The unauthenticated endpoints for liveness, readiness and metrics.

use std::sync::{Arc, OnceLock};

use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use super::{connections::serve_connections, listener::Listener};
use crate::{engine::Engine, telemetry::metrics};

/// Serves until the process exits, so the liveness probe succeeds during shutdown. `engine` is
/// empty while the store is opened and upgraded.
pub async fn serve_probes(listener: Listener, engine: Arc<OnceLock<Engine>>) {
    let service = tower::service_fn(move |request: Request<Body>| {
        let engine = engine.clone();
        let (parts, _) = request.into_parts();
        async move { Ok::<_, !>(handle_probe(engine.get(), &parts.method, parts.uri.path()).await) }
    });
    serve_connections(listener, service, CancellationToken::new()).await;
}

pub fn is_ready(engine: &Engine) -> bool {
    engine.is_writable() && !engine.shutdown.is_cancelled()
}

async fn handle_probe(engine: Option<&Engine>, method: &Method, path: &str) -> Response<Body> {
    let is_read = method == Method::GET || method == Method::HEAD;
    match (is_read, path) {
        // Liveness ignores the store, because a restart does not fix a database outage.
        (true, "/healthz") => build_text_response(StatusCode::OK, "ok"),
        (true, "/readyz") if engine.is_some_and(is_ready) => {
            build_text_response(StatusCode::OK, "ok")
        }
        (true, "/readyz") => build_text_response(StatusCode::SERVICE_UNAVAILABLE, "not ready"),
        (true, "/metrics") => {
            let body = tokio::task::spawn_blocking(metrics::render_prometheus_text)
                .await
                .unwrap_or_default();
            build_response(StatusCode::OK, prometheus::TEXT_FORMAT, body)
        }
        _ => build_text_response(
            StatusCode::NOT_FOUND,
            "this port serves only GET /healthz, /readyz and /metrics",
        ),
    }
}

fn build_text_response(status: StatusCode, line: &str) -> Response<Body> {
    build_response(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

fn build_response(status: StatusCode, content_type: &'static str, body: String) -> Response<Body> {
    let mut response = Response::new(Body::new(body));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
