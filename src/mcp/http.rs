//! The streamable HTTP transport. It keeps no session, so any replica can serve any request.

use std::{io, sync::Arc};

use http::{Request, Response};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use tonic::body::Body;

use super::create_tool_server;
use crate::client::Client;

const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_BODY_VALUES: usize = 10_000;

/// Calls the API through `client`, with the request's `token`.
pub(crate) async fn serve_request(
    client: Client,
    token: String,
    request: Request<Body>,
) -> Response<Body> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        .with_max_request_body_values(MAX_BODY_VALUES)
        // DNS rebinding gains nothing where every request needs a token.
        .disable_allowed_hosts()
        .enforce_origin_validation();
    let create_server = move || {
        let server = client
            .with_token(&token)
            .and_then(|client| create_tool_server(client, &token));
        server.map_err(io::Error::other)
    };
    StreamableHttpService::new(
        create_server,
        Arc::new(NeverSessionManager::default()),
        config,
    )
    .handle(request)
    .await
    .map(Body::new)
}
