//! Watches secret files that are rotated while the server runs.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::errno::Errno;

/// Files are polled, because Kubernetes rotates a Secret by swapping symlinks, which inotify misses.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping this stops the polling thread.
pub struct FileWatcher {
    _stop_sender: mpsc::Sender<()>,
}

pub fn read_files(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    paths
        .iter()
        .map(|path| fs::read(path).with_context(|| format!("cannot read {}", path.display())))
        .collect()
}

/// Like [`read_files`], but a missing or unreadable file is empty. Fails only if this process is
/// out of descriptors or memory, which says nothing about the file.
pub fn read_files_or_empty(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    let read_file = |path: &PathBuf| {
        let error = match fs::read(path) {
            Ok(contents) => return Ok(contents),
            Err(error) => error,
        };
        match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM) => {
                Err(error).with_context(|| format!("cannot read {}", path.display()))
            }
            _ => Ok(Vec::new()),
        }
    };
    paths.iter().map(read_file).collect()
}

/// Returns the location and the text of each line that is neither blank nor a comment.
pub fn list_secret_lines(path: &Path, contents: &[u8]) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(contents);
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    (1..)
        .zip(lines)
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| (format!("line {number} of {}", path.display()), line.into()))
        .collect()
}

/// Calls `on_change` whenever the contents of `paths` differ from the previous poll, starting from
/// `initial_contents`. An error, such as from a partial rotation, is logged once.
pub fn watch_files(
    paths: Vec<PathBuf>,
    initial_contents: Vec<Vec<u8>>,
    on_change: impl FnMut(&[Vec<u8>]) -> Result<()> + Send + 'static,
) -> Result<FileWatcher> {
    watch_files_with_reader(paths, read_files, initial_contents, on_change)
}

pub fn watch_files_with_reader(
    paths: Vec<PathBuf>,
    read_files: fn(&[PathBuf]) -> Result<Vec<Vec<u8>>>,
    initial_contents: Vec<Vec<u8>>,
    mut on_change: impl FnMut(&[Vec<u8>]) -> Result<()> + Send + 'static,
) -> Result<FileWatcher> {
    let (stop_sender, stop_receiver) = mpsc::channel();
    let mut previous_contents = Some(initial_contents);
    let poll_files = move || {
        while stop_receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let contents = read_files(&paths);
            if contents.as_ref().ok() == previous_contents.as_ref() {
                continue;
            }
            previous_contents = contents.as_ref().ok().cloned();
            match contents.and_then(|contents| on_change(&contents)) {
                Ok(()) => tracing::info!(?paths, "read rotated files"),
                Err(error) => tracing::warn!("{error:#}; the previous contents stay active"),
            }
        }
    };
    thread::Builder::new()
        .name("file-watcher".into())
        .spawn(poll_files)?;
    Ok(FileWatcher {
        _stop_sender: stop_sender,
    })
}
