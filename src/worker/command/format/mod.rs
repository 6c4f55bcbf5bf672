//! Converts a command's output and exit status to records, progress, usage and an [`Ending`].

mod acp;
mod capture;
mod claude;
mod codex;
mod codex_errors;
mod event;
#[cfg(test)]
mod fuzz;
mod session;
mod stream;
mod totals;
mod transcript;

use std::path::PathBuf;

use tokio::time::Instant;

use super::CommandExit;
use crate::proto::{OutputChannel, TaskKind, Verdict};
use crate::worker::{Ending, Job, MAX_RESULT_BYTES};
pub(super) use acp::AcpStream;
use capture::{BoundedBuffer, LineSplitter};
use claude::ClaudeParser;
use codex::CodexParser;
use session::SessionTracker;
pub(super) use session::write_session_file;
use stream::EventStream;
use transcript::{StreamDecoder, transcribe_claude_event, transcribe_codex_event};

/// Large enough for the failures of a test run, and small enough for a prompt.
const MAX_FEEDBACK_BYTES: usize = 12 << 10;
const MAX_ERROR_BYTES: usize = 4 << 10;
const MAX_PROGRESS_LINE_BYTES: usize = 2 << 10;

// The variants' doc comments are the help text of `--format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum OutputFormat {
    /// Stdout is the result, and the exit code is the status
    #[default]
    Text,
    /// For a goal's verifier: exit 0 completes the goal, 126 or 127 pauses it, and any other sends the output back as feedback
    Check,
    /// The events of `claude -p --output-format stream-json --verbose`
    Claude,
    /// The events of `codex exec --json -`
    Codex,
    /// An agent that speaks the Agent Client Protocol on stdio
    Acp,
}

impl OutputFormat {
    pub(crate) fn is_agent(self) -> bool {
        matches!(self, Self::Claude | Self::Codex | Self::Acp)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pipe {
    Stdout,
    Stderr,
}

enum StdoutSink {
    Text(BoundedBuffer),
    /// Also receives stderr, interleaved as in a terminal.
    Check(BoundedBuffer),
    Events(EventStream),
}

/// Consumes one command's output in bounded memory.
pub(super) struct OutputCollector {
    job: Job,
    stdout: StdoutSink,
    acp_stream: Option<AcpStream>,
    stderr: BoundedBuffer,
    stderr_lines: LineSplitter,
    stdout_decoder: StreamDecoder,
    stderr_decoder: StreamDecoder,
}

impl OutputCollector {
    pub(super) fn new(
        format: OutputFormat,
        job: Job,
        model: String,
        session_directory: Option<PathBuf>,
    ) -> Self {
        let sessions = SessionTracker::new(session_directory);
        let mut acp_stream = None;
        let stdout = match format {
            OutputFormat::Text => {
                StdoutSink::Text(BoundedBuffer::with_head_and_tail(MAX_RESULT_BYTES))
            }
            OutputFormat::Check => StdoutSink::Check(BoundedBuffer::with_tail(MAX_FEEDBACK_BYTES)),
            OutputFormat::Claude => {
                let remaining_budget = job.lease().budget.and_then(|budget| budget.remaining);
                let parser =
                    ClaudeParser::new(model, remaining_budget.unwrap_or_default(), sessions);
                StdoutSink::Events(EventStream::new(
                    parser,
                    transcribe_claude_event,
                    claude::COMMAND,
                ))
            }
            OutputFormat::Codex => {
                let parser = CodexParser::new(model, sessions);
                StdoutSink::Events(EventStream::new(
                    parser,
                    transcribe_codex_event,
                    codex::COMMAND,
                ))
            }
            OutputFormat::Acp => {
                let parser = acp_stream.insert(AcpStream::new(job.clone())).clone();
                // The parser transcribes, because that depends on the state of the session.
                StdoutSink::Events(EventStream::new(parser, |_, _| {}, acp::COMMAND))
            }
        };
        Self {
            job,
            stdout,
            acp_stream,
            stderr: BoundedBuffer::with_tail(MAX_ERROR_BYTES),
            stderr_lines: LineSplitter::new(MAX_PROGRESS_LINE_BYTES),
            stdout_decoder: StreamDecoder::new(OutputChannel::Stdout),
            stderr_decoder: StreamDecoder::new(OutputChannel::Stderr),
        }
    }

    pub(super) fn get_acp_stream(&self) -> Option<AcpStream> {
        self.acp_stream.clone()
    }

    pub(super) fn push_chunk(&mut self, pipe: Pipe, chunk: &[u8]) {
        let record = match (pipe, &self.stdout) {
            (Pipe::Stderr, _) => self.stderr_decoder.decode_chunk(chunk),
            (Pipe::Stdout, StdoutSink::Events(_)) => None,
            (Pipe::Stdout, _) => self.stdout_decoder.decode_chunk(chunk),
        };
        if let Some(record) = record {
            self.job.push_output(record);
        }
        if pipe == Pipe::Stderr {
            self.stderr.push_chunk(chunk);
            self.report_stderr_lines(chunk);
        }
        match (&mut self.stdout, pipe) {
            (StdoutSink::Text(buffer), Pipe::Stdout) | (StdoutSink::Check(buffer), _) => {
                buffer.push_chunk(chunk);
            }
            (StdoutSink::Events(events), Pipe::Stdout) => events.push_chunk(&self.job, chunk),
            (StdoutSink::Text(_) | StdoutSink::Events(_), Pipe::Stderr) => {}
        }
    }

    /// Returns the time by which the command must exit, if its agent has finished.
    pub(super) fn get_exit_deadline(&self) -> Option<Instant> {
        match &self.stdout {
            StdoutSink::Events(events) => events.exit_deadline,
            StdoutSink::Text(_) | StdoutSink::Check(_) => None,
        }
    }

    /// Makes the events so far decide the [`Ending`], whatever the command's termination causes.
    pub(super) fn close_event_stream(&mut self) {
        if let StdoutSink::Events(events) = &mut self.stdout {
            events.is_closed = true;
        }
    }

    /// Fails the attempt and expires its exit deadline if the agent has called a tool without
    /// showing any usage.
    pub(super) fn abort_if_usage_is_missing(&mut self) {
        if let StdoutSink::Events(events) = &mut self.stdout {
            events.abort_if_usage_is_missing();
        }
    }

    /// Records that the proxy has observed the agent's calls.
    pub(super) fn mark_proxied(&mut self) {
        if let StdoutSink::Events(events) = &mut self.stdout {
            events.is_proxied = true;
        }
    }

    pub(super) fn into_ending(mut self, exit: CommandExit) -> Ending {
        for decoder in [&mut self.stdout_decoder, &mut self.stderr_decoder] {
            if let Some(record) = decoder.take_remainder() {
                self.job.push_output(record);
            }
        }
        // Flushes an unterminated last line.
        self.report_stderr_lines(b"\n");
        let stderr = self.stderr.into_text();
        let exit_error = (!exit.is_success()).then(|| append_stderr(&exit.to_string(), &stderr));
        let is_goal_task = matches!(
            self.job.task().kind(),
            TaskKind::GoalTurn | TaskKind::GoalCheck
        );
        match self.stdout {
            StdoutSink::Check(buffer) if is_goal_task && exit.has_run() => {
                build_verdict_ending(buffer.into_text(), exit)
            }
            StdoutSink::Text(buffer) | StdoutSink::Check(buffer) => {
                build_ending(buffer.into_text(), exit_error)
            }
            StdoutSink::Events(events) => events.into_ending(&self.job, exit_error, &stderr),
        }
    }

    fn report_stderr_lines(&mut self, chunk: &[u8]) {
        self.stderr_lines.push_chunk(chunk, |line| {
            report_progress(&self.job, &String::from_utf8_lossy(line));
        });
    }
}

fn append_stderr(cause: &str, stderr: &str) -> String {
    format!("{cause}\n{stderr}").trim_end().to_owned()
}

fn build_ending(result: String, error: Option<String>) -> Ending {
    match error {
        Some(error) => Ending {
            result,
            ..Ending::failure(error)
        },
        None => Ending::success(result),
    }
}

/// A check that exits with a non-zero status still succeeds: its output is the goal's feedback.
fn build_verdict_ending(output: String, exit: CommandExit) -> Ending {
    if exit.is_success() {
        return Ending {
            verdict: Verdict::Complete,
            ..Ending::success(output)
        };
    }
    let feedback = format!("{}\n({exit})", output.trim_end());
    Ending {
        verdict: Verdict::Continue,
        ..Ending::success(feedback.trim_start())
    }
}

fn report_progress(job: &Job, summary: &str) {
    let summary = summary.trim();
    if !summary.is_empty() {
        job.progress(summary);
    }
}
