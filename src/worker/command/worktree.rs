//! The git worktrees of root tasks, in `.tasklease/worktrees` of their agent's repository.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};

use crate::kv::Id;

/// Set to the root task's id for a command that runs in a worktree.
pub(super) const WORKTREE_VARIABLE: &str = "TASKLEASE_WORKTREE";
const WORKTREES_DIRECTORY: &str = ".tasklease/worktrees";
const BRANCH_PREFIX: &str = "tasklease/";

pub(crate) struct Repository {
    top_level: PathBuf,
    /// The workspace, relative to `top_level`.
    prefix: PathBuf,
}

/// A worktree that cannot be removed until this is dropped.
pub(super) struct WorktreeGuard {
    /// The workspace's counterpart in the worktree.
    pub working_directory: PathBuf,
    _shared_lock: File,
}

/// Returns the worktree that [`WORKTREE_VARIABLE`] names, in the working directory's repository.
///
/// The supervisor calls this after it is isolated, since git runs hooks that a command can write.
pub(super) fn open_task_worktree() -> Result<Option<WorktreeGuard>> {
    let Ok(text) = env::var(WORKTREE_VARIABLE) else {
        return Ok(None);
    };
    let root_id = text.parse().map_err(|_| anyhow!("{text:?} is not an id"))?;
    let repository = Repository::open(&env::current_dir()?)?;
    repository.ensure_worktree(root_id).map(Some)
}

impl Repository {
    pub(crate) fn open(workspace: &Path) -> Result<Self> {
        let read_path = |flag| {
            let output = run_git(workspace, &["rev-parse", flag])
                .with_context(|| format!("{} is not in a git working tree", workspace.display()))?;
            anyhow::Ok(PathBuf::from(OsStr::from_bytes(
                output.strip_suffix(b"\n").unwrap_or(&output),
            )))
        };
        Ok(Self {
            top_level: read_path("--show-toplevel")?,
            prefix: read_path("--show-prefix")?,
        })
    }

    pub(crate) fn get_worktree_path(&self, root_id: Id) -> PathBuf {
        self.top_level.join(format_relative_path(root_id))
    }

    /// Creates the worktree of `root_id` unless it exists. A new branch starts at `HEAD`.
    fn ensure_worktree(&self, root_id: Id) -> Result<WorktreeGuard> {
        let _lock = self.lock_worktrees()?;
        let path = self.get_worktree_path(root_id);
        // Exists until the checkout is complete, so no command has ever used a worktree that has it.
        let marker = path.with_extension("incomplete");
        if marker.try_exists()? && path.try_exists()? {
            fs::remove_dir_all(&path)?;
        }
        if !path.try_exists()? {
            File::create(&marker)?;
            self.add_worktree(root_id)?;
            fs::remove_file(&marker)?;
        }
        // Without this file, git would operate on the enclosing repository.
        ensure!(
            path.join(".git").is_file(),
            "{} is not a git worktree; move it away",
            path.display()
        );
        let working_directory: PathBuf = path.join(&self.prefix).components().collect();
        fs::create_dir_all(&working_directory)?;
        let shared_lock = File::open(&path)?;
        shared_lock.lock_shared()?;
        Ok(WorktreeGuard {
            working_directory,
            _shared_lock: shared_lock,
        })
    }

    /// The worktree's directory must not exist.
    fn add_worktree(&self, root_id: Id) -> Result<()> {
        let path = format_relative_path(root_id);
        let branch = format!("{BRANCH_PREFIX}{root_id}");
        let git = |arguments: &[&str]| run_git(&self.top_level, arguments);
        // Unregisters a worktree whose directory was deleted. It fails if there is none.
        let _ = git(&["worktree", "remove", "--force", "--force", &path]);
        if git(&["show-ref", "--verify", &format!("refs/heads/{branch}")]).is_err() {
            git(&["branch", "--no-track", &branch, "HEAD"])?;
        }
        git(&["worktree", "add", &path, &branch])?;
        Ok(())
    }

    /// Returns the root id of each worktree, oldest first.
    pub(crate) fn list_root_ids(&self) -> Result<Vec<Id>> {
        let entries = match fs::read_dir(self.top_level.join(WORKTREES_DIRECTORY)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut root_ids = Vec::new();
        for entry in entries {
            root_ids.extend(entry?.file_name().to_string_lossy().parse::<Id>());
        }
        root_ids.sort();
        Ok(root_ids)
    }

    /// Keeps the branch. Fails if the worktree has anything, apart from ignored files, that is not
    /// committed to a branch.
    pub(crate) fn remove_worktree(&self, root_id: Id) -> Result<()> {
        let _lock = self.lock_worktrees()?;
        let path = self.get_worktree_path(root_id);
        ensure!(
            File::open(&path)?.try_lock().is_ok(),
            "a command is running in it"
        );
        let changes = run_git(&path, &["status", "--porcelain", "--untracked-files=all"])?;
        ensure!(changes.is_empty(), "it has uncommitted changes");
        run_git(&path, &["symbolic-ref", "HEAD"]).map_err(|_| anyhow!("its HEAD is detached"))?;
        let arguments = ["worktree", "remove", &format_relative_path(root_id)];
        run_git(&self.top_level, &arguments)?;
        Ok(())
    }

    /// Excludes other processes until the returned file is closed.
    fn lock_worktrees(&self) -> Result<File> {
        let directory = self.top_level.join(WORKTREES_DIRECTORY);
        let lock = || {
            fs::create_dir_all(&directory)?;
            let file = File::create(directory.join(".lock"))?;
            file.lock()?;
            let ignore_file = directory.join(".gitignore");
            if !ignore_file.try_exists()? {
                fs::write(ignore_file, "*\n")?;
            }
            anyhow::Ok(file)
        };
        lock().with_context(|| format!("cannot lock {}", directory.display()))
    }
}

fn format_relative_path(root_id: Id) -> String {
    format!("{WORKTREES_DIRECTORY}/{root_id}")
}

/// Returns stdout. The error contains stderr.
fn run_git(directory: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
    let output = Command::new("git")
        .arg("-C")
        .arg(directory)
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .context("cannot run git")?;
    ensure!(
        output.status.success(),
        "`git {}` failed: {}",
        arguments.join(" "),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(output.stdout)
}
