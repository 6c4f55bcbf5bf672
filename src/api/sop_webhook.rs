//! Serves `POST /sop/...`, which fires the `webhook` triggers of SOPs.

use std::sync::Arc;

use futures_util::future::{Either, FutureExt};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tonic::{Status, body::Body};
use tonic_types::StatusExt;
use tower::{Layer, ServiceExt, service_fn};

use super::{
    Api,
    auth::{AuthLayer, Session},
    protocols::{GrpcService, read_body, to_error_response},
};
use crate::{
    engine::WriteOptions,
    handlers::sop::{WebhookRequest, fire_webhook_triggers},
    model::{
        ApiError, ApiResult, Caller, ErrorReason, access::Identity, limits::MAX_PAYLOAD_BYTES,
    },
    proto::{Credential, Role, format_enum},
    sop::WEBHOOK_PATH_PREFIX,
    webhooks::signature::{ID_HEADER, Signature},
};

/// The credential name of a request that only a signature authenticates.
const SIGNED_CALLER_NAME: &str = "webhook";
/// In order of precedence.
const IDEMPOTENCY_HEADERS: [&str; 4] = [
    "x-idempotency-key",
    "idempotency-key",
    "x-github-delivery",
    ID_HEADER,
];
const MAX_KEY_BYTES: usize = 255;

/// Passes every other path to `inner`.
pub fn add_sop_webhooks(inner: impl GrpcService + Sync, api: Api) -> impl GrpcService + Sync {
    let routes = Arc::new((Arc::new(api), inner));
    service_fn(move |request: Request<Body>| {
        let (api, inner) = &*routes;
        if request.uri().path().starts_with(WEBHOOK_PATH_PREFIX) {
            Either::Left(serve_request(api.clone(), request).map(Ok).boxed())
        } else {
            Either::Right(inner.clone().call(request))
        }
    })
}

async fn serve_request(api: Arc<Api>, request: Request<Body>) -> Response<Body> {
    if request.method() != Method::POST {
        let mut response = to_error_response(&Status::unimplemented("send a webhook with POST"));
        *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
        let headers = response.headers_mut();
        headers.insert(header::ALLOW, HeaderValue::from_static("POST"));
        return response;
    }
    let auth = AuthLayer(api.token_cache.clone());
    let endpoint = service_fn(move |request| {
        let results = fire_triggers(api.clone(), request);
        results.map(|results| Ok::<_, !>(to_response(results)))
    });
    let Ok(response) = if request.headers().contains_key(header::AUTHORIZATION) {
        auth.layer(endpoint).oneshot(request).boxed().await
    } else {
        endpoint.oneshot(request).await
    };
    // The layer rejects a token with a gRPC status.
    Status::from_header_map(response.headers())
        .map_or(response, |status| to_error_response(&status))
}

fn to_response(results: Result<Vec<Value>, Status>) -> Response<Body> {
    let status = match results {
        Ok(results) => {
            let json = format!("{}\n", json!({ "results": results }));
            let mut response = Response::new(Body::new(json));
            let content_type = HeaderValue::from_static("application/json");
            let headers = response.headers_mut();
            headers.insert(header::CONTENT_TYPE, content_type);
            return response;
        }
        Err(status) => status,
    };
    let mut response = to_error_response(&status);
    let error_info = status.get_details_error_info();
    if error_info.is_some_and(|info| info.reason == ErrorReason::TooLarge.name()) {
        *response.status_mut() = StatusCode::PAYLOAD_TOO_LARGE;
    }
    response
}

/// Requires a signature, unless `request` has a [`Session`].
async fn fire_triggers(api: Arc<Api>, request: Request<Body>) -> Result<Vec<Value>, Status> {
    let (mut head, body) = request.into_parts();
    let path = head.uri.path();
    let headers = &head.headers;
    let (caller, body, signature) = if let Some(Session { caller, .. }) = head.extensions.remove() {
        (caller, read_body(body, MAX_PAYLOAD_BYTES).await?, None)
    } else {
        let secrets = api.webhooks.get_inbound_secrets(path);
        let signature = Signature::from_headers(headers).filter(|_| !secrets.is_empty());
        let signature = signature.ok_or_else(|| {
            ErrorReason::Unauthenticated.with_message(
                "send `authorization: Bearer TOKEN`, or add the path to [[inbound_webhooks]] and \
                 sign the request with x-hub-signature-256 or the Standard Webhooks headers",
            )
        })?;
        let body = read_body(body, MAX_PAYLOAD_BYTES).await?;
        signature.verify(&secrets, &body)?;
        (create_signed_caller(), body, Some(signature))
    };
    // GitHub sends this event to test a new webhook.
    if headers
        .get("x-github-event")
        .is_some_and(|event| event == "ping")
    {
        return Ok(Vec::new());
    }
    let request = WebhookRequest {
        path: path.into(),
        idempotency_key: select_idempotency_key(headers, signature, &body)?,
        payload: parse_payload(&body)?,
    };
    let options = WriteOptions {
        size_bytes: body.len(),
        ..WriteOptions::NORMAL
    };
    let write = api.engine.write(options, caller, move |tx, caller| {
        fire_webhook_triggers(tx, caller, &request)
    });
    let results = write.await?.into_iter().map(|(sop_name, response)| {
        json!({
            "sop": sop_name,
            "admission": format_enum(response.admission()),
            "taskId": response.task.map(|task| task.id),
            "reason": response.reason,
        })
    });
    Ok(results.collect())
}

fn create_signed_caller() -> Caller {
    Caller::new(Identity::Credential(Arc::new(Credential {
        name: SIGNED_CALLER_NAME.into(),
        roles: vec![Role::Runtime.into()],
        ..Credential::default()
    })))
}

/// A signed request always has a key, so that its replay starts no run.
fn select_idempotency_key(
    headers: &HeaderMap,
    signature: Option<Signature>,
    body: &[u8],
) -> ApiResult<String> {
    let header = IDEMPOTENCY_HEADERS
        .iter()
        .find_map(|&name| headers.get(name).filter(|value| !value.is_empty()));
    let key: String = match (signature, header) {
        // The signature covers no other header.
        (Some(Signature::Standard { id, .. }), _) => id.into(),
        (_, Some(header)) => String::from_utf8(header.as_bytes().into())
            .map_err(|_| ApiError::invalid_field("the idempotency key", "is not UTF-8"))?,
        (Some(Signature::GitHub(_)), None) => blake3::hash(body).to_string(),
        (None, None) => String::new(),
    };
    if key.len() > MAX_KEY_BYTES {
        let problem = format!("has {} bytes; use at most {MAX_KEY_BYTES}", key.len());
        return Err(ApiError::invalid_field("the idempotency key", problem));
    }
    Ok(key)
}

fn parse_payload(body: &[u8]) -> ApiResult<String> {
    let reject = |error: &dyn std::error::Error| {
        ApiError::invalid_field("body", format!("must be empty or JSON: {error}"))
    };
    let text = str::from_utf8(body).map_err(|error| reject(&error))?;
    if !text.trim().is_empty() {
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| reject(&error))?;
    }
    Ok(text.into())
}
