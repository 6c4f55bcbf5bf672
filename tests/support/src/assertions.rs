//! Assertions on text and on gRPC errors.

use tonic::{Code, Status};
use tonic_types::StatusExt;

#[track_caller]
pub fn assert_contains(text: &str, substring: &str) {
    assert!(
        text.contains(substring),
        "expected {substring:?} in:\n{text}"
    );
}

/// Returns the `ErrorInfo` reason of `status`, or "" if it has none in the `tasklease` domain.
pub fn get_error_reason(status: &Status) -> String {
    status
        .get_details_error_info()
        .filter(|info| info.domain == "tasklease")
        .map_or_default(|info| info.reason)
}

/// Asserts that `status` has the reason `expected`, the matching code and a message.
#[track_caller]
pub fn assert_reason(status: &Status, expected: &str) {
    let message = status.message();
    assert_eq!(get_error_reason(status), expected, "{status}");
    assert_eq!(status.code(), get_expected_code(expected), "{message}");
    assert!(!message.is_empty(), "the {expected} error has no message");
}

#[track_caller]
fn get_expected_code(reason: &str) -> Code {
    match reason {
        "INVALID_FIELD" | "TOO_LARGE" | "INVALID_CRON" => Code::InvalidArgument,
        "WRONG_STATUS" | "NOT_READY" | "LEASE_LOST" | "PARENT_CLOSED" | "AMBIGUOUS"
        | "GATE_CLOSED" | "STILL_BLOCKED" | "MODEL_UNPRICED" => Code::FailedPrecondition,
        "RUN_ID_CONFLICT" | "GOAL_ACTIVE" => Code::AlreadyExists,
        "REVISION_MISMATCH" => Code::Aborted,
        "NOT_ALLOWED" | "AGENT_INELIGIBLE" => Code::PermissionDenied,
        "BUDGET_EXHAUSTED" | "BUDGET_RESERVED" | "OVERLOADED" | "INBOX_FULL" | "QUEUE_FULL"
        | "TREE_TOO_LARGE" => Code::ResourceExhausted,
        "STORE_UNAVAILABLE" => Code::Unavailable,
        "CURSOR_EXPIRED" => Code::OutOfRange,
        "DAMAGED" => Code::DataLoss,
        "NOT_FOUND" => Code::NotFound,
        "UNAUTHENTICATED" => Code::Unauthenticated,
        _ => panic!("unknown error reason {reason:?}"),
    }
}
