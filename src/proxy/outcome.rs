//! Classifies the response to a model call, so that a worker can tell an outage from a failure.

use std::time::{Duration, SystemTime};

use chrono::DateTime;
use http::{HeaderMap, Response, header::RETRY_AFTER};

/// Marks a proxy's own 429, which an agent cannot tell from the provider's.
pub(super) const DENIAL_HEADER: &str = "x-tasklease-denied";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum CallOutcome {
    /// No call was made, or the provider served it or rejected it as invalid.
    #[default]
    Other,
    DeniedByProxy,
    ProviderUnavailable {
        reset_time: Option<SystemTime>,
    },
}

impl CallOutcome {
    pub(super) fn from_response<B>(response: &Response<B>) -> Self {
        if response.headers().contains_key(DENIAL_HEADER) {
            Self::DeniedByProxy
        } else if is_outage_status(response.status().as_u16().into()) {
            let reset_time = parse_retry_after(response.headers());
            Self::ProviderUnavailable { reset_time }
        } else {
            Self::Other
        }
    }
}

/// Returns `true` for the HTTP status of a provider that is out of quota, rate limited, overloaded
/// or down.
pub(crate) fn is_outage_status(status_code: u64) -> bool {
    matches!(status_code, 402 | 408 | 429 | 500 | 502..=504 | 520..=529)
}

fn parse_retry_after(headers: &HeaderMap) -> Option<SystemTime> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse::<u32>() {
        Ok(seconds) => Some(SystemTime::now() + Duration::from_secs(seconds.into())),
        Err(_) => Some(DateTime::parse_from_rfc2822(text).ok()?.into()),
    }
}
