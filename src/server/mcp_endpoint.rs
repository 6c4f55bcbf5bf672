//! Serves MCP at `/mcp` on the API port. Its tools call the API over an in-memory connection.

use std::{io, sync::Arc};

use futures_util::future::{Either, FutureExt, ready};
use http::{Request, Uri};
use hyper_util::rt::TokioIo;
use tonic::{Status, body::Body, transport::Endpoint};
use tower::{Layer, ServiceExt, service_fn};

use super::connections::{configure_http, serve_connection};
use crate::{
    api::{
        auth::{AuthLayer, TokenCache, parse_bearer_token},
        protocols::{GrpcService, to_error_response},
    },
    client::Client,
    engine::Engine,
    mcp,
};

const PATH: &str = "/mcp";
const CONNECTION_BUFFER_BYTES: usize = 64 << 10;

/// Passes every other path to `api`.
pub fn add_mcp_endpoint(
    api: impl GrpcService + Sync,
    token_cache: Arc<TokenCache>,
    engine: &Engine,
) -> impl GrpcService {
    let client = connect_in_memory(api.clone(), engine);
    let tools = service_fn(move |request: Request<Body>| {
        let token = parse_bearer_token(request.headers()).unwrap_or_default();
        mcp::http::serve_request(client.clone(), token.to_owned(), request).map(Ok::<_, !>)
    });
    let endpoint = AuthLayer(token_cache)
        .layer(tools)
        .map_response(|response| {
            // An MCP host expects an HTTP status, such as 401.
            Status::from_header_map(response.headers())
                .map_or(response, |status| to_error_response(&status))
        });
    let routes = Arc::new((endpoint, api));
    service_fn(move |request: Request<Body>| {
        let (endpoint, api) = &*routes;
        if request.uri().path() == PATH {
            Either::Left(endpoint.clone().oneshot(request).boxed())
        } else {
            Either::Right(api.clone().call(request))
        }
    })
}

fn connect_in_memory(api: impl GrpcService, engine: &Engine) -> Client {
    let shutdown = engine.shutdown.clone();
    let connector = service_fn(move |_: Uri| {
        let (client_stream, server_stream) = tokio::io::duplex(CONNECTION_BUFFER_BYTES);
        let api = api.clone();
        let shutdown = shutdown.clone();
        tokio::spawn(async move {
            serve_connection(&configure_http(), server_stream, api, shutdown).await;
        });
        ready(Ok::<_, io::Error>(TokioIo::new(client_stream)))
    });
    let channel = Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector);
    Client::from_channel(channel)
}
