//! The errors that callers receive.

use std::fmt::Display;

use super::limits::truncate_utf8;
use crate::proto;

/// A gRPC status travels in headers, which stock clients limit to 8 KiB. They contain the message
/// up to three times, and escaping may triple one copy.
pub const MAX_MESSAGE_BYTES: usize = 960;

/// The result of a function that reads no row, and so cannot miss the cache.
pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub reason: ErrorReason,
    /// States the cause and the remedy.
    pub message: String,
    /// The invalid field of the request, if there is one.
    pub field: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorReason {
    InvalidField,
    TooLarge,
    InvalidCron,
    NotFound,
    WrongStatus,
    NotReady,
    LeaseLost,
    ParentClosed,
    Ambiguous,
    GateClosed,
    StillBlocked,
    ModelUnpriced,
    WrongStore,
    RunIdConflict,
    GoalActive,
    NameTaken,
    RevisionMismatch,
    Unauthenticated,
    NotAllowed,
    AgentIneligible,
    BudgetExhausted,
    BudgetReserved,
    Overloaded,
    QueueFull,
    TreeTooLarge,
    InboxFull,
    StoreUnavailable,
    StreamClosed,
    CursorExpired,
    Damaged,
    Internal,
}

/// The gRPC status codes in use.
enum StatusCode {
    InvalidArgument = 3,
    NotFound = 5,
    AlreadyExists = 6,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    OutOfRange = 11,
    Internal = 13,
    Unavailable = 14,
    DataLoss = 15,
    Unauthenticated = 16,
}

impl ErrorReason {
    /// The documented name, such as `LEASE_LOST`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn grpc_code(self) -> i32 {
        let code = match self {
            Self::InvalidField | Self::TooLarge | Self::InvalidCron => StatusCode::InvalidArgument,
            Self::NotFound => StatusCode::NotFound,
            Self::WrongStatus
            | Self::NotReady
            | Self::LeaseLost
            | Self::ParentClosed
            | Self::Ambiguous
            | Self::GateClosed
            | Self::StillBlocked
            | Self::ModelUnpriced
            | Self::WrongStore => StatusCode::FailedPrecondition,
            Self::RunIdConflict | Self::GoalActive | Self::NameTaken => StatusCode::AlreadyExists,
            Self::RevisionMismatch => StatusCode::Aborted,
            Self::Unauthenticated => StatusCode::Unauthenticated,
            Self::NotAllowed | Self::AgentIneligible => StatusCode::PermissionDenied,
            Self::BudgetExhausted
            | Self::BudgetReserved
            | Self::Overloaded
            | Self::InboxFull
            | Self::QueueFull
            | Self::TreeTooLarge => StatusCode::ResourceExhausted,
            Self::StoreUnavailable | Self::StreamClosed => StatusCode::Unavailable,
            Self::CursorExpired => StatusCode::OutOfRange,
            Self::Damaged => StatusCode::DataLoss,
            Self::Internal => StatusCode::Internal,
        };
        code as i32
    }

    pub fn with_message(self, message: impl Into<String>) -> ApiError {
        ApiError {
            reason: self,
            message: message.into(),
            field: None,
        }
    }

    /// Shorthand for `Err(self.with_message(message).into())`.
    pub fn reject<T, E: From<ApiError>>(self, message: impl Into<String>) -> Result<T, E> {
        self.with_message(message).into_result()
    }
}

impl ApiError {
    /// The message is `field` followed by `problem`, such as "is empty; give a name".
    pub fn invalid_field(field: &str, problem: impl Display) -> Self {
        ErrorReason::InvalidField
            .with_message(format!("{field} {problem}"))
            .with_field(field)
    }

    /// Returns `true` if the cause is in the store or the server, and not in the request.
    pub fn is_server_fault(&self) -> bool {
        matches!(self.reason, ErrorReason::Damaged | ErrorReason::Internal)
    }

    pub fn with_field(self, field: &str) -> Self {
        Self {
            field: Some(field.into()),
            ..self
        }
    }

    pub fn into_result<T, E: From<Self>>(self) -> Result<T, E> {
        Err(self.into())
    }
}

impl From<ApiError> for proto::Refusal {
    fn from(error: ApiError) -> Self {
        Self {
            code: error.reason.grpc_code(),
            reason: error.reason.name().into(),
            message: truncate_utf8(&error.message, MAX_MESSAGE_BYTES).into(),
        }
    }
}
