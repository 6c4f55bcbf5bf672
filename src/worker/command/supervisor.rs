//! The process between the worker and a command, which terminates everything the command started.
//!
//! Its stdin is a socket to the worker. Any byte is a stop request, and EOF means that the worker
//! has exited. The supervisor replies with a [`SupervisorReport`].

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use nix::unistd::setsid;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::CommandExit;
use super::context::{CONTEXT_FILE, INPUT_FILE};
use super::isolation::restrict_supervisor;
use super::process_tree::ProcessTree;
use super::worktree::{WorktreeGuard, open_task_worktree};

/// The first argument that runs the binary as a supervisor. The task directory and the command
/// follow it.
pub(crate) const SUBCOMMAND: &str = "__supervise";

/// The time between SIGTERM and SIGKILL.
pub(crate) const KILL_GRACE_PERIOD: Duration = Duration::from_secs(5);
/// How long the orphans of a finished command, such as a `tee`, may run before SIGTERM.
const ORPHAN_EXIT_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub(super) enum SupervisorReport {
    NotStarted(String),
    Ended(CommandExit),
    /// The command was still running when the stop request arrived.
    Stopped(CommandExit),
}

#[derive(PartialEq)]
enum ShutdownCause {
    CommandExited,
    StopRequested,
    WorkerExited,
}

pub(crate) async fn run(mut arguments: impl Iterator<Item = OsString>) -> Result<()> {
    let task_directory = PathBuf::from(arguments.next().unwrap_or_default());
    let command: Vec<_> = arguments.collect();
    let mut control_socket = open_control_socket()?;
    let report = match start_command(&task_directory, &command) {
        Ok((tree, _worktree)) => supervise_tree(tree, &mut control_socket).await,
        Err(error) => SupervisorReport::NotStarted(format!("{error:#}")),
    };
    // The worker also removes the directory, but it may have exited.
    for file_name in [INPUT_FILE, CONTEXT_FILE] {
        let _ = fs::remove_file(task_directory.join(file_name));
    }
    let _ = fs::remove_dir(task_directory);
    let _ = control_socket
        .write_all(&serde_json::to_vec(&report)?)
        .await;
    Ok(())
}

fn open_control_socket() -> Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket
        .peer_addr()
        .context("stdin is not a socket; only `tasklease worker` runs this command")?;
    socket.set_nonblocking(true)?;
    Ok(UnixStream::from_std(socket)?)
}

fn start_command(
    task_directory: &Path,
    command: &[OsString],
) -> Result<(ProcessTree, Option<WorktreeGuard>)> {
    // Without a controlling terminal, Ctrl-C reaches only the worker, and a password prompt fails
    // instead of blocking.
    setsid()?;
    // The handlers stay installed after the drop, so the supervisor survives a signal that is sent
    // to every process of the service.
    for kind in [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
    ] {
        drop(signal(kind)?);
    }
    restrict_supervisor().context("cannot isolate the command")?;
    let worktree = open_task_worktree().context("cannot create the task's worktree")?;
    let directory = worktree.as_ref().map(|guard| &*guard.working_directory);
    let tree = ProcessTree::spawn(command, &task_directory.join(INPUT_FILE), directory)?;
    Ok((tree, worktree))
}

async fn supervise_tree(
    mut tree: ProcessTree,
    control_socket: &mut UnixStream,
) -> SupervisorReport {
    let cause = tokio::select! {
        biased;
        () = tree.wait_for_command() => ShutdownCause::CommandExited,
        result = control_socket.read_u8() => match result {
            Ok(_) => ShutdownCause::StopRequested,
            Err(_) => ShutdownCause::WorkerExited,
        },
    };
    if cause == ShutdownCause::CommandExited {
        let _ = timeout(ORPHAN_EXIT_TIMEOUT, tree.wait_until_empty()).await;
    }
    // Without the worker nothing can report a result, so a grace period has no purpose.
    if cause != ShutdownCause::WorkerExited {
        terminate_gracefully(&mut tree, control_socket).await;
    }
    let _ = timeout(KILL_GRACE_PERIOD, tree.kill_all()).await;

    if cause == ShutdownCause::StopRequested {
        SupervisorReport::Stopped(tree.command_exit())
    } else {
        SupervisorReport::Ended(tree.command_exit())
    }
}

/// Sends SIGTERM, then waits until `tree` is empty, the grace period ends or the worker exits.
async fn terminate_gracefully(tree: &mut ProcessTree, control_socket: &mut UnixStream) {
    let has_processes = tree.reap_children();
    if !has_processes {
        return;
    }
    tree.send_signal(Signal::SIGTERM);
    let wait_for_eof = async { while control_socket.read_u8().await.is_ok() {} };
    tokio::select! {
        _ = timeout(KILL_GRACE_PERIOD, tree.wait_until_empty()) => {}
        () = wait_for_eof => {}
    }
}
