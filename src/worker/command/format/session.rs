//! Converts the cumulative totals of an agent's session to the usage of one run.
//!
//! An agent that resumes a session restates the usage of its earlier runs. Each session's latest
//! totals are therefore stored in a file, which survives a restart and is shared by a host's workers.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::NamedTempFile;
use tracing::warn;

use super::totals::Totals;

/// The sessions that one run of a command has used.
#[derive(Default)]
pub(super) struct SessionTracker {
    /// If `None`, no totals are stored.
    directory: Option<PathBuf>,
    sessions_by_id: HashMap<String, Session>,
}

struct Session {
    path: Option<PathBuf>,
    /// What an earlier run stored.
    stored_totals: Totals,
    /// What this run has stated.
    latest_totals: Option<Totals>,
}

/// What an event says about a session's usage.
pub(super) struct UsageStatement {
    pub totals: Totals,
    /// The usage since the previous statement, if the agent states it.
    pub increase: Option<Totals>,
    /// A lower bound on this run's tokens. Totals that exceed the stored ones by less than this do
    /// not include them.
    pub min_run_tokens: i64,
}

impl SessionTracker {
    pub(super) fn new(directory: Option<PathBuf>) -> Self {
        Self {
            directory,
            sessions_by_id: HashMap::new(),
        }
    }

    /// Reads the stored totals when the agent starts, because a concurrent run may replace them.
    pub(super) fn open_session(&mut self, session_id: &str) {
        self.get_session(session_id);
    }

    /// Returns the part of `statement` that no earlier statement included.
    pub(super) fn record_statement(
        &mut self,
        session_id: &str,
        statement: UsageStatement,
    ) -> Totals {
        let session = self.get_session(session_id);
        let totals = statement.totals;
        let increase = match &session.latest_totals {
            Some(latest_totals) => totals.checked_sub(latest_totals).or(statement.increase),
            None => statement.increase.or_else(|| {
                totals
                    .checked_sub(&session.stored_totals)
                    .filter(|increase| increase.sum_tokens() >= statement.min_run_tokens)
            }),
        };
        // An agent that has crashed states zeros, although its session keeps the earlier totals.
        if totals.sum_tokens() > 0 {
            session.latest_totals = Some(totals.clone());
        }
        increase.unwrap_or(totals)
    }

    pub(super) fn save_totals(&self) {
        for session in self.sessions_by_id.values() {
            if let Some(path) = &session.path
                && let Some(totals) = &session.latest_totals
                && let Err(error) = write_totals(path, totals)
            {
                warn!(
                    "cannot write {}: {error}; a run that resumes this session may count its usage \
                     again, so set --data-dir to a writable directory",
                    path.display()
                );
            }
        }
    }

    fn get_session(&mut self, session_id: &str) -> &mut Session {
        let directory = self.directory.as_ref().filter(|_| !session_id.is_empty());
        let entry = self.sessions_by_id.entry(session_id.to_owned());
        entry.or_insert_with(|| {
            // The id comes from the command's output, so it is not safe as a file name.
            let file_name = format!("{}.json", blake3::hash(session_id.as_bytes()));
            let path = directory.map(|directory| directory.join(file_name));
            Session {
                stored_totals: path.as_deref().and_then(read_totals).unwrap_or_default(),
                latest_totals: None,
                path,
            }
        })
    }
}

fn read_totals(path: &Path) -> Option<Totals> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn write_totals(path: &Path, totals: &Totals) -> Result<()> {
    write_session_file(path, &serde_json::to_vec(totals)?)
}

/// Replaces the file atomically, and creates its private directory.
pub(in super::super) fn write_session_file(path: &Path, contents: &[u8]) -> Result<()> {
    let directory = path.parent().unwrap_or(path);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    let file = NamedTempFile::new_in(directory)?;
    fs::write(&file, contents)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::totals::{ModelTotal, TokenCounts};
    use super::*;

    /// Records one run's `(session id, cumulative tokens)` statements. Returns the run's tokens.
    fn count_run_tokens(directory: &Path, min_run_tokens: i64, statements: &[(&str, i64)]) -> i64 {
        let mut tracker = SessionTracker::new(Some(directory.to_owned()));
        let mut run_tokens = 0;
        for &(session_id, token_count) in statements {
            let total = ModelTotal {
                tokens: TokenCounts([token_count, 0, 0, 0]),
                cost_micro_usd: None,
            };
            let statement = UsageStatement {
                totals: Totals::from_model("m", total),
                increase: None,
                min_run_tokens,
            };
            run_tokens += tracker.record_statement(session_id, statement).sum_tokens();
        }
        tracker.save_totals();
        run_tokens
    }

    #[test]
    fn restated_totals_are_counted_once_for_each_session() {
        let directory = tempfile::tempdir().unwrap();
        let count_tokens = |statements| count_run_tokens(directory.path(), 0, statements);
        assert_eq!(count_tokens(&[("a", 10), ("a", 10), ("../b", 5)]), 15);
        assert_eq!(count_tokens(&[("a", 12), ("../b", 6), ("a", 13)]), 4);
        assert_eq!(count_tokens(&[("a", 13)]), 0);
    }

    #[test]
    fn zeros_of_crashed_run_keep_stored_totals() {
        let directory = tempfile::tempdir().unwrap();
        let count_tokens = |statements| count_run_tokens(directory.path(), 0, statements);
        assert_eq!(count_tokens(&[("a", 10)]), 10);
        assert_eq!(count_tokens(&[("a", 0)]), 0);
        assert_eq!(count_tokens(&[("a", 11)]), 1);
    }

    #[test]
    fn totals_that_exclude_earlier_runs_are_counted_in_full() {
        let directory = tempfile::tempdir().unwrap();
        for token_count in [10, 10, 15, 4] {
            let run_tokens = count_run_tokens(directory.path(), token_count, &[("a", token_count)]);
            assert_eq!(run_tokens, token_count);
        }
    }
}
