//! Converting API errors to gRPC statuses.

use std::{collections::HashMap, time::Duration};

use http::Response;
use tonic::{Code, Status, body::Body};
use tonic_types::{ErrorDetails, StatusExt};

use super::routes::MAX_REQUEST_BYTES;
use crate::model::{ApiError, ErrorReason, error::MAX_MESSAGE_BYTES, limits::truncate_utf8};

const ERROR_DOMAIN: &str = "tasklease";
const RETRY_DELAY: Duration = Duration::from_millis(250);

impl From<ApiError> for Status {
    fn from(
        ApiError {
            reason,
            message,
            field,
        }: ApiError,
    ) -> Self {
        let message = truncate_utf8(&message, MAX_MESSAGE_BYTES);
        let mut details =
            ErrorDetails::with_error_info(reason.name(), ERROR_DOMAIN, HashMap::new());
        if let Some(field) = field {
            details.add_bad_request_violation(field, message);
        }
        if matches!(
            reason,
            ErrorReason::Overloaded | ErrorReason::StoreUnavailable | ErrorReason::BudgetReserved
        ) {
            details.set_retry_info(Some(RETRY_DELAY));
        }
        Status::with_error_details(Code::from_i32(reason.grpc_code()), message, details)
    }
}

/// Adds a reason and a remedy to the errors that tonic returns before any handler runs.
pub fn add_error_details(response: Response<Body>) -> Response<Body> {
    let headers = response.headers();
    if !headers.contains_key(Status::GRPC_STATUS)
        || headers.contains_key(Status::GRPC_STATUS_DETAILS)
    {
        return response;
    }
    let Some(status) = Status::from_header_map(headers) else {
        return response;
    };
    let error = match status.code() {
        // The second is for a request that passes the limit once it is decompressed.
        Code::OutOfRange | Code::ResourceExhausted => ErrorReason::TooLarge.with_message(format!(
            "the request is over the limit of {MAX_REQUEST_BYTES} bytes; send several smaller ones"
        )),
        Code::Internal => {
            ApiError::invalid_field("request", format!("cannot be read: {}", status.message()))
        }
        _ => return response,
    };
    Status::from(error).into_http()
}
