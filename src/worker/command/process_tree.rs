//! Spawns, signals and reaps a command and its descendants.
//!
//! On Linux the current process becomes a subreaper, so the tree includes daemonized processes. On
//! other systems the tree is the command's process group.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rustix::io::Errno;
use rustix::process::{WaitOptions, wait};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::timeout;

use super::CommandExit;

const KILL_RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct ProcessTree {
    command_pid: Pid,
    command_exit: Option<CommandExit>,
    sigchld: unix::Signal,
}

/// `path` may be a FIFO. A blocking open would never return if its writer, the worker, has exited.
fn open_stdin(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.read(true).custom_flags(OFlag::O_NONBLOCK.bits());
    let file = options.open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    Ok(file)
}

impl ProcessTree {
    /// Spawns `command_line` in a new process group, with the file at `stdin_path` as its stdin.
    pub(super) fn spawn(
        command_line: &[OsString],
        stdin_path: &Path,
        working_directory: Option<&Path>,
    ) -> Result<Self> {
        let sigchld = unix::signal(SignalKind::child())?;
        let (program, arguments) = command_line
            .split_first()
            .context("there is no command to run")?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .stdin(open_stdin(stdin_path)?)
            .process_group(0);
        if let Some(directory) = working_directory {
            command.current_dir(directory).env("PWD", directory);
        }
        #[cfg(target_os = "linux")]
        bind_to_current_process(&mut command)?;
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Self {
            command_pid: Pid::from_raw(child.id().cast_signed()),
            command_exit: None,
            sigchld,
        })
    }

    pub(super) fn command_exit(&self) -> CommandExit {
        self.command_exit.unwrap_or(CommandExit::Unknown)
    }

    pub(super) async fn wait_for_command(&mut self) {
        while self.reap_children() && self.command_exit.is_none() {
            self.sigchld.recv().await;
        }
    }

    pub(super) async fn wait_until_empty(&mut self) {
        while self.reap_children() {
            self.sigchld.recv().await;
        }
    }

    /// Sends SIGKILL repeatedly, because a process may fork between the scan and the signal.
    pub(super) async fn kill_all(&mut self) {
        // Without a subreaper, the process group may have members that are not children.
        if !cfg!(target_os = "linux") {
            self.send_signal(Signal::SIGKILL);
        }
        while self.reap_children() {
            self.send_signal(Signal::SIGKILL);
            let _ = timeout(KILL_RETRY_INTERVAL, self.wait_until_empty()).await;
        }
    }

    /// Reaps every child that has exited. Returns `true` if any child remains.
    pub(super) fn reap_children(&mut self) -> bool {
        loop {
            // Uses rustix, because nix loses the status of a process killed by a real-time signal.
            match wait(WaitOptions::NOHANG) {
                Ok(None) => return true,
                Ok(Some((pid, status))) if pid.as_raw_pid() == self.command_pid.as_raw() => {
                    self.command_exit = status
                        .exit_status()
                        .map(CommandExit::Code)
                        .or(status.terminating_signal().map(CommandExit::Signal));
                }
                Err(Errno::CHILD) => return false,
                Ok(_) | Err(_) => {}
            }
        }
    }

    pub(super) fn send_signal(&self, signal: Signal) {
        let descendants = list_descendants();
        if descendants.is_empty() {
            let _ = killpg(self.command_pid, signal);
        }
        for pid in descendants {
            let _ = kill(pid, signal);
        }
    }
}

/// Makes the current process adopt the orphans of `command`, and kills `command` if it exits.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn bind_to_current_process(command: &mut Command) -> Result<()> {
    use nix::sys::prctl;
    prctl::set_child_subreaper(true)?;
    // SAFETY: the closure makes one system call, which allocates nothing and takes no lock.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
    Ok(())
}

/// Returns the current process's descendants, parents first. Empty on a system without /proc.
fn list_descendants() -> Vec<Pid> {
    let Ok(entries) = fs::read_dir("/proc") else {
        return Vec::new();
    };
    let mut children_by_parent: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in entries.flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(parse_pid)
            && let Some(parent_pid) = read_parent_pid(pid)
        {
            children_by_parent.entry(parent_pid).or_default().push(pid);
        }
    }
    let mut descendants = children_by_parent.remove(&Pid::this()).unwrap_or_default();
    let mut index = 0;
    while let Some(parent_pid) = descendants.get(index) {
        let children = children_by_parent.remove(parent_pid).unwrap_or_default();
        descendants.extend(children);
        index += 1;
    }
    descendants
}

fn read_parent_pid(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    parse_parent_pid(&String::from_utf8_lossy(&stat))
}

/// `stat` has the form `PID (NAME) STATE PARENT_PID ...`, where `NAME` may contain any character.
fn parse_parent_pid(stat: &str) -> Option<Pid> {
    let (_, fields_after_name) = stat.rsplit_once(')')?;
    parse_pid(fields_after_name.split_whitespace().nth(1)?)
}

fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().map(Pid::from_raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_parent_pid_ignores_fields_inside_process_name() {
        let stat = "12 (a) S 99 (b) R 34 12 12";
        assert_eq!(parse_parent_pid(stat), Some(Pid::from_raw(34)));
    }

    #[test]
    fn parse_parent_pid_rejects_truncated_stat() {
        assert_eq!(parse_parent_pid("12 (a) S"), None);
    }
}
