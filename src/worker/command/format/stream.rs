//! An agent's stdout, which has one JSON event per line.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::capture::{LineSplitter, truncate_middle};
use super::event::EventParser;
use super::transcript::Transcript;
use super::{MAX_ERROR_BYTES, MAX_FEEDBACK_BYTES, append_stderr, build_ending, report_progress};
use crate::proto::{OutputChannel, OutputRecord, Usage, UsageAccuracy, UsageSource};
use crate::worker::command::create_zero_usage;
use crate::worker::{Ending, Job, MAX_RESULT_BYTES};

const MAX_EVENT_LINE_BYTES: usize = 32 << 20;
/// How long a command may run after its agent has finished.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(10);
/// The length of `\uXXXX`.
const UNICODE_ESCAPE_BYTES: usize = 6;
const PROXY_BYPASS_ERROR: &str = "the agent called a tool without using the worker's proxy or \
    showing its usage, so its limit cannot be enforced; pass it ANTHROPIC_BASE_URL, or run \
    `codex exec -c openai_base_url=\"$OPENAI_BASE_URL\"`; with `tasklease worker --no-proxy`, a \
    limit is checked only after each run";

pub(super) struct EventStream {
    lines: LineSplitter,
    parser: Box<dyn EventParser>,
    transcript: Transcript,
    transcribe_event: fn(&mut Transcript, &Value),
    /// The command that prints this format, for error messages.
    expected_command: &'static str,
    /// Set while the agent is finished.
    pub(super) exit_deadline: Option<Instant>,
    /// If set, later events and the exit status are ignored.
    pub(super) is_closed: bool,
    pub(super) is_proxied: bool,
    has_bypassed_proxy: bool,
}

impl EventStream {
    pub(super) fn new(
        parser: impl EventParser + 'static,
        transcribe_event: fn(&mut Transcript, &Value),
        expected_command: &'static str,
    ) -> Self {
        Self {
            lines: LineSplitter::new(MAX_EVENT_LINE_BYTES),
            parser: Box::new(parser),
            transcript: Transcript::default(),
            transcribe_event,
            expected_command,
            exit_deadline: None,
            is_closed: false,
            is_proxied: false,
            has_bypassed_proxy: false,
        }
    }

    pub(super) fn push_chunk(&mut self, job: &Job, chunk: &[u8]) {
        if self.is_closed {
            return;
        }
        self.lines.push_chunk(chunk, |line| {
            let Some(event) = decode_event(line).filter(Value::is_object) else {
                let text = format!("{}\n", String::from_utf8_lossy(line));
                return job.push_output(OutputRecord::new(OutputChannel::Stdout, text));
            };
            (self.transcribe_event)(&mut self.transcript, &event);
            for record in self.transcript.take_records() {
                job.push_output(record);
            }
            let update = self.parser.parse_event(&event);
            if let Some(summary) = update.progress {
                report_progress(job, &summary);
            }
            for usage in update.usage {
                record_stream_usage(job, usage);
            }
            let deadline = self
                .exit_deadline
                .unwrap_or_else(|| Instant::now() + EXIT_GRACE_PERIOD);
            self.exit_deadline = self.parser.is_finished().then_some(deadline);
        });
    }

    pub(super) fn abort_if_usage_is_missing(&mut self) {
        if !self.is_closed && !self.parser.is_finished() && self.parser.is_usage_missing() {
            self.has_bypassed_proxy = true;
            self.is_closed = true;
            self.exit_deadline = Some(Instant::now());
        }
    }

    pub(super) fn into_ending(
        mut self,
        job: &Job,
        exit_error: Option<String>,
        stderr: &str,
    ) -> Ending {
        // Flushes an unterminated last line.
        self.push_chunk(job, b"\n");
        let outcome = self.parser.take_outcome();
        for mut usage in outcome.usage {
            // A proxy that has rejected every call leaves no reservation to supersede this record.
            if self.is_proxied && usage.accuracy() == UsageAccuracy::Unknown {
                usage = create_zero_usage();
            }
            record_stream_usage(job, usage);
        }
        if self.has_bypassed_proxy {
            return Ending {
                no_retry: true,
                ..Ending::failure(PROXY_BYPASS_ERROR)
            };
        }

        let mut error = outcome.error.or(exit_error.filter(|_| !self.is_closed));
        if error.is_none() && !outcome.has_final_event {
            let command = self.expected_command;
            let cause = format!("the command printed no final event; is it `{command}`?");
            error = Some(append_stderr(&cause, stderr));
        }
        if let Some(message) = &error
            && (outcome.is_provider_unavailable || outcome.quota_reset_time.is_some())
        {
            let reset_time = outcome
                .quota_reset_time
                .and_then(|time| time.try_into().ok());
            return Ending::provider_unavailable(
                truncate_middle(message, MAX_ERROR_BYTES),
                reset_time,
            );
        }
        let mut ending = build_ending(truncate_middle(&outcome.result, MAX_RESULT_BYTES), error);
        if !outcome.denied_tools.is_empty() {
            let tool_names = Vec::from_iter(outcome.denied_tools).join(", ");
            let notice = format!("the agent was denied permission to use: {tool_names}");
            report_progress(job, &notice);
            ending.error = format!("{}\n{notice}", ending.error)
                .trim_start()
                .to_owned();
        }
        ending.error = truncate_middle(&ending.error, MAX_FEEDBACK_BYTES);
        ending
    }
}

fn record_stream_usage(job: &Job, mut usage: Usage) {
    usage.set_source(UsageSource::EventStream);
    job.record_usage(usage);
}

fn decode_event(line: &[u8]) -> Option<Value> {
    let mut json = line.to_vec();
    replace_unpaired_surrogates(&mut json);
    serde_json::from_str(&String::from_utf8_lossy(&json)).ok()
}

/// JavaScript escapes half of a truncated character as an unpaired surrogate, which `serde_json`
/// rejects. Replaces each with the escape of U+FFFD.
fn replace_unpaired_surrogates(json: &mut [u8]) {
    let mut index = 0;
    while let Some(&byte) = json.get(index) {
        if byte != b'\\' {
            index += 1;
            continue;
        }
        let end = index + UNICODE_ESCAPE_BYTES;
        index = match (parse_code_unit(json, index), parse_code_unit(json, end)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => end + UNICODE_ESCAPE_BYTES,
            (Some(0xD800..=0xDFFF), _) => {
                json[index..end].copy_from_slice(br"\ufffd");
                end
            }
            // Skips the escaped byte, which may be a backslash.
            _ => index + 2,
        };
    }
}

/// Parses the `\uXXXX` escape at `index`, if there is one.
fn parse_code_unit(json: &[u8], index: usize) -> Option<u16> {
    let escape = json.get(index..index + UNICODE_ESCAPE_BYTES)?;
    let digits = str::from_utf8(escape.strip_prefix(br"\u")?).ok()?;
    u16::from_str_radix(digits, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unpaired_surrogates_are_replaced() {
        for (json, expected) in [
            (r#""a\ud83d""#, "a\u{fffd}"),
            (r#""\uDE00b""#, "\u{fffd}b"),
            (r#""\ud83d\ud83d\ude00""#, "\u{fffd}😀"),
            (r#""\ud83d\u0041\n""#, "\u{fffd}A\n"),
            (r#""\\ud83d\\\ud83d""#, "\\ud83d\\\u{fffd}"),
        ] {
            assert_eq!(
                decode_event(json.as_bytes()),
                Some(expected.into()),
                "{json}"
            );
        }
    }
}
