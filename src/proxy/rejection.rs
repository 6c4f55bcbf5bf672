//! The proxy's own error responses, in the caller's dialect.

use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use serde_json::json;
use tonic::body::Body;

use super::{Provider, outcome::DENIAL_HEADER};
use crate::client;

#[derive(Debug)]
pub(super) struct Rejection {
    status: StatusCode,
    message: String,
}

impl Rejection {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    pub(super) fn from_invalid_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// The one response after which Claude Code, Codex and the providers' SDKs all stop retrying.
    pub(super) fn from_denial(message: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, message)
    }

    pub(super) fn into_response(self, provider: Provider) -> Response<Body> {
        let message = format!("tasklease proxy: {}", self.message);
        let (anthropic_type, openai_type) = match self.status {
            StatusCode::TOO_MANY_REQUESTS => ("rate_limit_error", "insufficient_quota"),
            StatusCode::UNAUTHORIZED => ("authentication_error", "invalid_api_key"),
            status if status.is_server_error() => ("api_error", "server_error"),
            _ => ("invalid_request_error", "invalid_request_error"),
        };
        let body = match provider {
            Provider::Anthropic => {
                json!({"type": "error", "error": {"type": anthropic_type, "message": message}})
            }
            Provider::OpenAi => {
                json!({"error": {"type": openai_type, "code": openai_type, "param": null, "message": message}})
            }
        };
        let should_retry = if self.status.is_server_error() {
            "true"
        } else {
            "false"
        };
        let mut response = Response::new(Body::new(Full::<bytes::Bytes>::from(body.to_string())));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert("x-should-retry", HeaderValue::from_static(should_retry));
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            headers.insert(DENIAL_HEADER, HeaderValue::from_static("true"));
        }
        response
    }
}

impl From<client::Error> for Rejection {
    fn from(error: client::Error) -> Self {
        if error.is_transient() {
            Self::new(StatusCode::SERVICE_UNAVAILABLE, error.message())
        } else {
            Self::from_denial(format!("{}: {error}", error.reason()))
        }
    }
}
