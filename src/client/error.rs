//! Errors of calls and of client construction.

use std::error::Error as _;
use std::iter::successors;
use std::time::Duration;

use tonic::{Code, ConnectError, Status};
use tonic_types::StatusExt;

use crate::proto::Refusal;

/// The codes that tonic gives to a connection failure. The server's own errors also have a reason.
const TRANSPORT_ERROR_CODES: [Code; 4] = [
    Code::Unavailable,
    Code::Unknown,
    Code::Cancelled,
    Code::Internal,
];

/// A call that the server rejected or did not respond to.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: Code,
    reason: String,
    message: String,
    pub(super) retry_after: Option<Duration>,
    is_connect_error: bool,
}

impl Error {
    /// The gRPC status code. Every connection failure is `Unavailable`.
    pub fn code(&self) -> Code {
        self.code
    }

    /// The ErrorInfo reason, such as `LEASE_LOST`. Empty if no server responded.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// Returns `true` if the server is unavailable or overloaded, so that a retry may succeed.
    pub fn is_transient(&self) -> bool {
        self.code == Code::Unavailable || self.is_overload()
    }

    pub(super) fn is_overload(&self) -> bool {
        self.reason == "OVERLOADED"
    }

    /// Returns `true` if the server is known not to have executed the call.
    pub(super) fn is_unexecuted(&self) -> bool {
        self.is_connect_error || self.is_overload()
    }

    fn new(code: Code, reason: String, message: String) -> Self {
        Self {
            code,
            reason,
            message,
            retry_after: None,
            is_connect_error: false,
        }
    }

    pub(super) fn from_dropped_call() -> Self {
        let message = "the call was dropped before its reply arrived".to_owned();
        Self::new(Code::Unavailable, String::new(), message)
    }

    pub(super) fn from_status(status: &Status, address: &str) -> Self {
        let details = status.get_error_details();
        let reason = details
            .error_info()
            .map_or_default(|info| info.reason.clone());
        if reason.is_empty() && TRANSPORT_ERROR_CODES.contains(&status.code()) {
            return Self::from_transport_error(status, address);
        }
        Self {
            retry_after: details.retry_info().and_then(|info| info.retry_delay),
            ..Self::new(status.code(), reason, status.message().to_owned())
        }
    }

    fn from_transport_error(status: &Status, address: &str) -> Self {
        let iter_causes = || successors(status.source(), |&cause| cause.source());
        let root_cause = iter_causes()
            .last()
            .map_or_else(|| status.message().to_owned(), ToString::to_string);
        let is_connect_error = iter_causes().any(|cause| cause.is::<ConnectError>());
        let message = if is_connect_error {
            format!("cannot reach the server at {address}: {root_cause}")
        } else {
            format!("lost the connection to the server at {address}: {root_cause}")
        };
        Self {
            is_connect_error,
            ..Self::new(Code::Unavailable, String::new(), message)
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let code = Code::from_i32(refusal.code);
        Self::new(code, refusal.reason, refusal.message)
    }
}

impl From<prost::DecodeError> for Error {
    fn from(error: prost::DecodeError) -> Self {
        let message = format!("cannot decode the server's reply: {error}");
        Self::new(Code::Internal, String::new(), message)
    }
}

impl From<SetupError> for Error {
    fn from(error: SetupError) -> Self {
        Self::new(Code::InvalidArgument, String::new(), error.to_string())
    }
}

/// Invalid client options.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("{0:?} is not a server address; write HOST:PORT, https://HOST:PORT or unix:PATH")]
    InvalidAddress(String),
    #[error(
        "a server address cannot contain credentials; remove the part before @, and use a token"
    )]
    AddressWithCredentials,
    #[error("{0} is a plaintext address, but TLS options are set; write https:// or remove them")]
    PlaintextAddress(String),
    #[error("cannot set up TLS; check that the certificates and the key are PEM")]
    InvalidTls(#[source] tonic::transport::Error),
    #[error("the token has invalid characters; check that it was copied without other text")]
    InvalidToken,
    #[error("the metadata {0:?} must have a lowercase name and a printable ASCII value")]
    InvalidMetadata(String),
}

#[cfg(test)]
mod tests {
    use tonic_types::ErrorDetails;

    use super::*;

    #[test]
    fn internal_status_without_reason_is_a_connection_failure() {
        let error = Error::from_status(&Status::internal("stream reset"), "host:1");
        assert_eq!(error.code(), Code::Unavailable);
        assert_eq!(
            error.message(),
            "lost the connection to the server at host:1: stream reset"
        );
        assert!(!error.is_unexecuted());
    }

    #[test]
    fn overload_is_transient_and_keeps_retry_delay() {
        let retry_delay = Some(Duration::from_millis(100));
        let mut details = ErrorDetails::with_error_info("OVERLOADED", "tasklease", []);
        details.set_retry_info(retry_delay);
        let status = Status::with_error_details(Code::ResourceExhausted, "overloaded", details);

        let error = Error::from_status(&status, "host:1");
        assert!(error.is_transient());
        assert!(error.is_unexecuted());
        assert_eq!(error.retry_after, retry_delay);
    }
}
