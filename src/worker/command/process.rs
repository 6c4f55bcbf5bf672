//! The worker's side of a command: spawns its supervisor, reads its output and requests a stop.

use std::env;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::stream::{self, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::io::ReaderStream;

use super::CommandExit;
use super::format::{OutputCollector, Pipe};
use super::streamed_input::InputForwarder;
use super::supervisor::{SUBCOMMAND, SupervisorReport};
use crate::proxy::AttemptRoute;
use crate::worker::Job;

/// How long the pipes are read after the supervisor exits. Only a process that escaped the
/// supervisor can keep them open for longer.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// Twice the largest capacity of two pipes. It bounds what is buffered without backpressure.
const MAX_DRAIN_BYTES: usize = 4 << 20;
const READ_BUFFER_BYTES: usize = 64 * 1024;
/// The supervisor treats any byte as a stop request.
const STOP_REQUEST: &[u8] = b"!";

pub(super) struct SupervisedCommand<'a> {
    pub supervisor_path: &'a Path,
    pub command: &'a [OsString],
    /// If set, an agent that neither uses this route nor shows its usage is stopped.
    pub required_route: Option<&'a AttemptRoute>,
    pub workspace: Option<PathBuf>,
    /// Created by [`super::context::create_task_directory`].
    pub task_directory: &'a Path,
    pub has_streamed_input: bool,
    pub env: Vec<(&'static str, OsString)>,
}

impl SupervisedCommand<'_> {
    /// Runs the command until it and its descendants have exited. Also returns the output of
    /// `stop` if that interrupted the command. Terminates a command that outlives its agent's final
    /// event.
    pub(super) async fn run<T>(
        self,
        job: &Job,
        output: &mut OutputCollector,
        stop: impl Future<Output = T>,
    ) -> Result<(CommandExit, Option<T>)> {
        let mut stop = pin!(stop);
        let required_route = self.required_route;
        let input_forwarder = self
            .has_streamed_input
            .then(|| InputForwarder::start(job, self.task_directory))
            .transpose()?;
        let (mut control_socket, supervisor_socket) = UnixStream::pair()?;
        let mut supervisor = self
            .into_supervisor_command(supervisor_socket)?
            .spawn()
            .context("cannot start the command's supervisor")?;
        let stdout = supervisor
            .stdout
            .take()
            .context("the supervisor has no stdout pipe")?;
        let stderr = supervisor
            .stderr
            .take()
            .context("the supervisor has no stderr pipe")?;
        let stdout_chunks = ReaderStream::with_capacity(stdout, READ_BUFFER_BYTES);
        let stderr_chunks = ReaderStream::with_capacity(stderr, READ_BUFFER_BYTES);
        let mut chunks = stream::select(
            stdout_chunks.map(|chunk| (Pipe::Stdout, chunk)),
            stderr_chunks.map(|chunk| (Pipe::Stderr, chunk)),
        );

        let mut stop_reason = None;
        let mut is_stopping = false;
        loop {
            if !is_stopping && required_route.is_some_and(|route| !route.has_seen_calls()) {
                output.abort_if_usage_is_missing();
            }
            let exit_deadline = output.get_exit_deadline();
            if let Some(forwarder) = &input_forwarder {
                forwarder.set_exit_deadline(exit_deadline);
            }
            // The command blocks on a full pipe while the server does not accept its output.
            let next_chunk = async {
                job.output().wait_for_capacity().await;
                chunks.next().await
            };
            tokio::select! {
                Some((pipe, Ok(chunk))) = next_chunk => output.push_chunk(pipe, &chunk),
                reason = &mut stop, if !is_stopping => {
                    is_stopping = true;
                    stop_reason = Some(reason);
                    let _ = control_socket.write_all(STOP_REQUEST).await;
                }
                () = wait_for_deadline(exit_deadline), if !is_stopping => {
                    is_stopping = true;
                    output.close_event_stream();
                    let _ = control_socket.write_all(STOP_REQUEST).await;
                }
                _ = supervisor.wait() => break,
            }
        }
        let drain_output = async {
            let mut drained_bytes = 0;
            while let Some((pipe, Ok(chunk))) = chunks.next().await {
                drained_bytes += chunk.len();
                if drained_bytes > MAX_DRAIN_BYTES {
                    job.output().wait_for_capacity().await;
                }
                output.push_chunk(pipe, &chunk);
            }
        };
        let _ = timeout(OUTPUT_DRAIN_TIMEOUT, drain_output).await;

        // If the supervisor never read the stop request, a connection reset follows the report.
        let mut report = Vec::new();
        let _ = control_socket.read_to_end(&mut report).await;
        match serde_json::from_slice(&report) {
            Ok(SupervisorReport::NotStarted(cause)) => bail!(cause),
            Ok(SupervisorReport::Ended(exit)) => Ok((exit, None)),
            Ok(SupervisorReport::Stopped(exit)) => Ok((exit, stop_reason)),
            Err(_) => Ok((CommandExit::Unknown, stop_reason)),
        }
    }

    fn into_supervisor_command(self, supervisor_socket: UnixStream) -> Result<Command> {
        let mut command = Command::new(self.supervisor_path);
        command
            .arg0("tasklease")
            .arg(SUBCOMMAND)
            .arg(self.task_directory)
            .args(self.command)
            .stdin(OwnedFd::from(supervisor_socket.into_std()?))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"TASKLEASE_") || name == "TRACEPARENT" {
                command.env_remove(name);
            }
        }
        command.envs(self.env);
        if let Some(workspace) = self.workspace {
            ensure!(
                workspace.is_dir(),
                "the agent's workspace {} is not a directory on this worker's host",
                workspace.display()
            );
            command
                .env("PWD", std::path::absolute(&workspace)?)
                .current_dir(workspace);
        }
        Ok(command)
    }
}

async fn wait_for_deadline(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
