//! Recognizes a provider's outage in Codex's error messages, which have no code.

use std::time::SystemTime;

use chrono::{Local, NaiveDateTime, NaiveTime, TimeDelta};
use prost_types::Timestamp;

use crate::proxy::is_outage_status;

/// Each is followed by an HTTP status.
const STATUS_PREFIXES: [&str; 2] = ["unexpected status ", "last status: "];
const REJECTION_PHRASES: [&str; 5] = [
    "Quota exceeded",
    "hit your usage limit",
    "experiencing high demand",
    "model is at capacity",
    "error sending request",
];
const DISCONNECT_PHRASE: &str = "stream disconnected before completion";
/// The provider ended the reply deliberately, so a retry would end in the same way.
const INCOMPLETE_REPLY_PHRASE: &str = "Incomplete response";

/// Returns `true` if the provider was unavailable before it began to serve the call.
pub(super) fn is_outage_rejection(message: &str) -> bool {
    let status_code = STATUS_PREFIXES
        .iter()
        .find_map(|prefix| message.split_once(prefix)?.1.get(..3)?.parse().ok());
    match status_code {
        Some(status_code) => is_outage_status(status_code),
        None => REJECTION_PHRASES
            .iter()
            .any(|phrase| message.contains(phrase)),
    }
}

pub(super) fn is_outage(message: &str) -> bool {
    is_outage_rejection(message)
        || (message.contains(DISCONNECT_PHRASE) && !message.contains(INCOMPLETE_REPLY_PHRASE))
}

/// Parses the local time in "try again at Mar 17th, 2030 5:46 PM." or "Try again at 5:46 PM.".
pub(super) fn parse_reset_time(message: &str) -> Option<Timestamp> {
    let text = message.rsplit_once("ry again at ")?.1.trim_end_matches('.');
    let local_time = match text.split_once(", ") {
        Some((day, year_and_time)) => {
            let day = day.trim_end_matches(char::is_alphabetic);
            let text = format!("{day} {year_and_time}");
            NaiveDateTime::parse_from_str(&text, "%b %d %Y %I:%M %p").ok()?
        }
        None => {
            let time = NaiveTime::parse_from_str(text, "%I:%M %p").ok()?;
            Local::now().date_naive().and_time(time)
        }
    };
    // Codex omits the seconds.
    let local_time = local_time.checked_add_signed(TimeDelta::minutes(1))?;
    Some(SystemTime::from(local_time.and_local_timezone(Local).latest()?).into())
}

#[cfg(test)]
mod tests {
    use chrono::TimeZone;

    use super::*;

    #[test]
    fn only_errors_of_unavailable_provider_are_outages() {
        for (message, expected) in [
            ("unexpected status 402 Payment Required: no", true),
            ("exceeded retry limit, last status: 429 Too Many", true),
            ("Quota exceeded. Check your plan and billing details.", true),
            ("We’re currently experiencing high demand, which", true),
            ("Selected model is at capacity. Please try a", true),
            ("stream disconnected before completion: closed", true),
            ("unexpected status 401 Unauthorized: Quota exceeded", false),
            ("unexpected status 語語", false),
            (
                "stream disconnected before completion: Incomplete response returned",
                false,
            ),
        ] {
            assert_eq!(is_outage(message), expected, "{message}");
        }
    }

    #[test]
    fn reset_time_is_end_of_stated_minute() {
        let expected = Local.with_ymd_and_hms(2030, 3, 2, 17, 47, 0).unwrap();
        let reset_time = parse_reset_time("or try again at Mar 2nd, 2030 5:46 PM.");
        assert_eq!(reset_time, Some(SystemTime::from(expected).into()));
        assert!(parse_reset_time("Try again at 5:46 PM.").is_some());
        assert_eq!(parse_reset_time("Try again later."), None);
    }
}
