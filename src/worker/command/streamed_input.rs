//! Feeds the task's input, and then its messages, to Claude Code's `--input-format stream-json`.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::context::INPUT_FILE;
use crate::client::{Client, generate_id, to_proto_duration};
use crate::proto::{ReceiveMessagesRequest, TaskMessage};
use crate::worker::Job;

const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns `true` if `command`, or a shell line in it, has the option for streamed input.
pub(super) fn has_streamed_input(command: &[OsString]) -> bool {
    let line = command.join(" ".as_ref());
    let line = line.to_string_lossy();
    let words: Vec<_> = line
        .split([' ', '\t', '\n', '=', ';'])
        .filter(|word| !word.is_empty())
        .collect();
    words
        .array_windows()
        .any(|pair| *pair == ["--input-format", "stream-json"])
}

/// Replaces the input file in `task_directory` with a FIFO. Keep the returned reader, because a
/// FIFO accepts writes only while it has one.
pub(super) fn create_input_pipe(task_directory: &Path) -> Result<(pipe::Sender, pipe::Receiver)> {
    let path = task_directory.join(INPUT_FILE);
    fs::remove_file(&path)?;
    mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
    let reader = pipe::OpenOptions::new().open_receiver(&path)?;
    Ok((pipe::OpenOptions::new().open_sender(&path)?, reader))
}

/// Writes to the command's stdin until it is dropped, or the agent finishes with no unread message.
pub(super) struct InputForwarder {
    exit_deadline: watch::Sender<Option<Instant>>,
    _reader: pipe::Receiver,
    _task: AbortOnDropHandle<()>,
}

impl InputForwarder {
    pub(super) fn start(job: &Job, task_directory: &Path) -> Result<Self> {
        let (stdin, reader) = create_input_pipe(task_directory)?;
        let (exit_deadline, deadline_receiver) = watch::channel(None);
        let job = job.clone();
        let task = tokio::spawn(async move {
            if let Err(error) = forward_messages(&job, stdin, deadline_receiver).await {
                warn!("task {} receives no more messages: {error}", job.task().id);
            }
        });
        Ok(Self {
            exit_deadline,
            _reader: reader,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// The agent has a new `deadline` each time that it finishes, and none while it works.
    pub(super) fn set_exit_deadline(&self, deadline: Option<Instant>) {
        self.exit_deadline.send_replace(deadline);
    }
}

async fn forward_messages(
    job: &Job,
    mut stdin: pipe::Sender,
    mut exit_deadline: watch::Receiver<Option<Instant>>,
) -> Result<()> {
    write_user_message(&mut stdin, job.input()).await?;
    let client = job.create_lease_client()?;
    // That of the latest finish after which the agent was given more to do.
    let mut superseded_deadline = None;
    loop {
        let request_id = generate_id();
        let wait_for_finish = async {
            let is_new = |deadline: &Option<Instant>| *deadline > superseded_deadline;
            exit_deadline.wait_for(is_new).await.map(drop)
        };
        let messages = tokio::select! {
            result = receive_messages(&client, &request_id, LONG_POLL_TIMEOUT) => result?,
            result = wait_for_finish => {
                result?;
                // The cancelled call may have received messages. The same id returns them.
                let messages = receive_messages(&client, &request_id, Duration::ZERO).await?;
                if messages.is_empty() {
                    return Ok(());
                }
                messages
            }
        };
        for message in messages {
            superseded_deadline = *exit_deadline.borrow();
            write_user_message(&mut stdin, &message.text).await?;
        }
    }
}

async fn receive_messages(
    client: &Client,
    request_id: &str,
    timeout: Duration,
) -> Result<Vec<TaskMessage>> {
    let request = ReceiveMessagesRequest {
        request_id: request_id.to_owned(),
        wait: to_proto_duration(timeout),
        ..Default::default()
    };
    Ok(client.call(request).await?.messages)
}

async fn write_user_message(stdin: &mut pipe::Sender, text: &str) -> Result<()> {
    let event = json!({ "type": "user", "message": { "role": "user", "content": text } });
    Ok(stdin.write_all(format!("{event}\n").as_bytes()).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streamed_input_is_found_in_arguments_and_shell_lines() {
        let is_streamed = |command: &[&str]| {
            has_streamed_input(&command.iter().map(OsString::from).collect::<Vec<_>>())
        };
        assert!(is_streamed(&["claude", "--input-format", "stream-json"]));
        assert!(is_streamed(&[
            "sh",
            "-c",
            "claude --input-format=stream-json; true"
        ]));
        assert!(!is_streamed(&[
            "claude",
            "--input-format=text",
            "--output-format=stream-json"
        ]));
    }
}
