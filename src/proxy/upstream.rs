//! Forwards requests to a provider.

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy;
use tonic::body::Body;

use super::{Provider, rejection::Rejection};
use crate::{
    http_client::{HttpClient, build_http_client},
    model::lease_token::LEASE_TOKEN_PREFIX,
};

pub(super) const CREDENTIAL_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];
const HOP_BY_HOP_HEADERS: [&str; 9] = [
    "connection",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// The limit of the Messages API.
const MAX_REQUEST_BYTES: usize = 32 << 20;
/// A caller may state a length and never send the body.
const MAX_PREALLOCATED_BYTES: usize = 256 << 10;

/// A provider's base URL, without a trailing slash.
pub(super) struct BaseUrl {
    provider: Provider,
    url: String,
}

impl BaseUrl {
    /// The error does not quote `url`, which may contain a secret.
    pub(super) fn parse(provider: Provider, url: &str) -> Result<Self> {
        let is_valid = url.parse::<Uri>().is_ok_and(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri
                    .authority()
                    .is_some_and(|authority| !authority.as_str().contains('@'))
                && uri.query().is_none()
        });
        ensure!(
            is_valid,
            "{} must be an http:// or https:// URL without a user name or a query",
            provider.base_url_variable()
        );
        Ok(Self {
            provider,
            url: url.trim_end_matches('/').into(),
        })
    }

    /// Buffers the body of `request`, and addresses the request to `path` on the provider.
    pub(super) async fn build_request(
        &self,
        path: &str,
        request: Request<Body>,
    ) -> Result<Request<Bytes>, Rejection> {
        let (mut parts, body) = request.into_parts();
        if parts
            .headers
            .get(header::UPGRADE)
            .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
        {
            let message = "a WebSocket cannot be metered; use HTTP streaming";
            return Err(Rejection::new(StatusCode::UPGRADE_REQUIRED, message));
        }
        // By convention, OpenAI's base URL includes the version and Anthropic's does not.
        let path = match self.provider {
            Provider::Anthropic => path,
            Provider::OpenAi => path.strip_prefix("/v1").unwrap_or(path),
        };
        let query = parts
            .uri
            .query()
            .map_or_default(|query| format!("?{query}"));
        let uri = format!("{}{path}{query}", self.url).parse::<Uri>();
        parts.uri = uri.map_err(|error| {
            Rejection::from_invalid_request(format!("invalid request path: {error}"))
        })?;
        parts.version = http::Version::HTTP_11;
        parts.extensions.clear();
        let body = read_body(&parts.headers, body).await?;
        remove_hop_by_hop_headers(&mut parts.headers);
        for name in [header::HOST, header::CONTENT_LENGTH, header::EXPECT] {
            parts.headers.remove(name);
        }
        // Usage cannot be read from a compressed response.
        parts.headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        Ok(Request::from_parts(parts, body))
    }
}

/// Copies each chunk as it arrives. Collecting the chunks first would double the peak memory.
async fn read_body(headers: &HeaderMap, mut body: Body) -> Result<Bytes, Rejection> {
    let content_length = headers
        .get(header::CONTENT_LENGTH)
        .and_then(|value| value.to_str().ok()?.parse().ok());
    let mut bytes = Vec::with_capacity(MAX_PREALLOCATED_BYTES.min(content_length.unwrap_or(0)));
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| {
            let message = format!("cannot read the request body: {error}");
            Rejection::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })?;
        let chunk = frame.into_data().unwrap_or_default();
        if bytes.len() + chunk.len() > MAX_REQUEST_BYTES {
            let message = format!("the request body exceeds {MAX_REQUEST_BYTES} bytes");
            return Err(Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}

fn remove_hop_by_hop_headers(headers: &mut HeaderMap) {
    for name in HOP_BY_HOP_HEADERS {
        headers.remove(name);
    }
}

/// Yields each credential in `headers`: a lease token, or `None` for any other kind.
pub(super) fn iter_lease_tokens(headers: &HeaderMap) -> impl Iterator<Item = Option<&str>> {
    let values = CREDENTIAL_HEADERS
        .into_iter()
        .flat_map(|name| headers.get_all(name));
    values.filter(|value| !value.is_empty()).map(|value| {
        let credential = value.to_str().ok()?.rsplit(' ').next()?;
        credential
            .starts_with(LEASE_TOKEN_PREFIX)
            .then_some(credential)
    })
}

pub(super) struct UpstreamClient(HttpClient);

impl UpstreamClient {
    pub(super) fn new() -> Result<Self> {
        build_http_client().map(Self)
    }

    pub(super) async fn send_request(
        &self,
        request: Request<Bytes>,
    ) -> Result<Response<Incoming>, legacy::Error> {
        let mut response = self.0.request(request.map(Full::new)).await?;
        remove_hop_by_hop_headers(response.headers_mut());
        *response.version_mut() = http::Version::HTTP_11;
        Ok(response)
    }
}

impl From<legacy::Error> for Rejection {
    fn from(error: legacy::Error) -> Self {
        let message = format!(
            "no response from the provider: {:#}",
            anyhow::Error::from(error)
        );
        Self::new(StatusCode::BAD_GATEWAY, message)
    }
}
