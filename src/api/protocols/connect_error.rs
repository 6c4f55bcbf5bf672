//! Errors in the Connect protocol's JSON form.

use data_encoding::BASE64_NOPAD;
use http::{HeaderValue, Response, StatusCode, header};
use prost::Message;
use prost_reflect::DynamicMessage;
use serde_json::{Value, json};
use tonic::{Code, Status, body::Body};

use super::build_response;
use crate::api::descriptors::DESCRIPTORS;

pub fn error_to_json(status: &Status) -> Value {
    let details = tonic_types::Status::decode(status.details())
        .unwrap_or_default()
        .details;
    let mut error =
        json!({ "code": to_connect_code(status.code()).0, "message": status.message() });
    if !details.is_empty() {
        error["details"] = details.iter().map(detail_to_json).collect();
    }
    error
}

/// Uses the HTTP status that the protocol assigns to the code of `status`.
pub fn to_error_response(status: &Status) -> Response<Body> {
    build_error_response(to_connect_code(status.code()).1, status)
}

pub fn build_error_response(http_status: StatusCode, status: &Status) -> Response<Body> {
    let body = Body::new(format!("{}\n", error_to_json(status)));
    let mut response = build_response("application/json", body);
    *response.status_mut() = http_status;
    let extra_header = match http_status {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "POST")),
        _ => None,
    };
    if let Some((name, value)) = extra_header {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// `value` is for Connect clients, and `debug` is its readable form for curl users.
fn detail_to_json(detail: &prost_types::Any) -> Value {
    let name = detail.type_url.rsplit('/').next().unwrap_or_default();
    let readable = DESCRIPTORS
        .get_message_by_name(name)
        .and_then(|descriptor| DynamicMessage::decode(descriptor, detail.value.as_slice()).ok())
        .and_then(|message| serde_json::to_value(message).ok());
    json!({ "type": name, "value": BASE64_NOPAD.encode(&detail.value), "debug": readable })
}

fn to_connect_code(code: Code) -> (&'static str, StatusCode) {
    let (name, http_status) = match code {
        Code::Ok => ("ok", 200),
        Code::Cancelled => ("canceled", 499),
        Code::Unknown => ("unknown", 500),
        Code::InvalidArgument => ("invalid_argument", 400),
        Code::DeadlineExceeded => ("deadline_exceeded", 504),
        Code::NotFound => ("not_found", 404),
        Code::AlreadyExists => ("already_exists", 409),
        Code::PermissionDenied => ("permission_denied", 403),
        Code::ResourceExhausted => ("resource_exhausted", 429),
        Code::FailedPrecondition => ("failed_precondition", 400),
        Code::Aborted => ("aborted", 409),
        Code::OutOfRange => ("out_of_range", 400),
        Code::Unimplemented => ("unimplemented", 501),
        Code::Internal => ("internal", 500),
        Code::Unavailable => ("unavailable", 503),
        Code::DataLoss => ("data_loss", 500),
        Code::Unauthenticated => ("unauthenticated", 401),
    };
    (
        name,
        StatusCode::from_u16(http_status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
    )
}
