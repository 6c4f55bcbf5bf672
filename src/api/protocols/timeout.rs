//! Ends a call with `DEADLINE_EXCEEDED` when its caller's timeout expires.

use std::time::Duration;

use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{Instant, timeout_at};
use tonic::{Status, body::Body};
use tower::ServiceExt;

use super::{GrpcService, get_header};
use crate::model::ApiError;

pub const GRPC_TIMEOUT: &str = "grpc-timeout";

pub async fn call_with_grpc_timeout(
    grpc: impl GrpcService,
    request: Request<Body>,
) -> Result<Response<Body>, !> {
    let timeout = match get_header(request.headers(), GRPC_TIMEOUT).map(parse_grpc_timeout) {
        Some(None) => {
            let error =
                ApiError::invalid_field(GRPC_TIMEOUT, "must be digits and a unit, as in 5S");
            return Ok(Status::from(error).into_http());
        }
        timeout => timeout.flatten(),
    };
    Ok(call_with_timeout(grpc, request, timeout).await)
}

/// `timeout` also covers the body of the response, which for a stream is the whole call.
pub async fn call_with_timeout(
    grpc: impl GrpcService,
    request: Request<Body>,
    timeout: Option<Duration>,
) -> Response<Body> {
    let call = grpc.oneshot(request);
    let Some(deadline) = timeout.and_then(|timeout| Instant::now().checked_add(timeout)) else {
        let Ok(response) = call.await;
        return response;
    };
    match timeout_at(deadline, call).await {
        // A response with its status in the headers must have no body.
        Ok(Ok(response)) if response.headers().contains_key(Status::GRPC_STATUS) => response,
        Ok(Ok(response)) => response.map(|body| end_body_at(deadline, body)),
        Err(_) => deadline_exceeded_error().into_http(),
    }
}

fn end_body_at(deadline: Instant, mut body: Body) -> Body {
    Body::new(StreamBody::new(async_stream::stream! {
        loop {
            match timeout_at(deadline, body.frame()).await {
                Ok(Some(frame)) => yield frame,
                Ok(None) => return,
                Err(_) => break,
            }
        }
        let mut trailers = HeaderMap::new();
        let result = deadline_exceeded_error().add_header(&mut trailers);
        yield result.map(|()| Frame::trailers(trailers));
    }))
}

fn deadline_exceeded_error() -> Status {
    Status::deadline_exceeded("the call exceeded its timeout, and may have taken effect")
}

fn parse_grpc_timeout(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grpc_timeout_units_are_case_sensitive() {
        assert_eq!(parse_grpc_timeout("2M"), Some(Duration::from_mins(2)));
        assert_eq!(parse_grpc_timeout("2m"), Some(Duration::from_millis(2)));
    }

    #[test]
    fn malformed_grpc_timeout_is_rejected() {
        for text in ["", "S", "5", "-1S", "5s", "5é", "99999999999S"] {
            assert_eq!(parse_grpc_timeout(text), None, "{text}");
        }
    }
}
