//! The result of loading a directory of SOPs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::Path,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::Sop;
use crate::proto;

/// Leaves most of a response for its other fields.
const MAX_REPORTED_PROBLEMS: usize = 200;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub sops: BTreeMap<String, Arc<Sop>>,
    /// Maps the directory of each SOP that failed to load to its name, if that was readable.
    #[serde(rename = "broken")]
    pub invalid_sops: BTreeMap<String, Option<String>>,
    pub problems: Vec<Problem>,
    /// Maps each path of a `webhook` trigger to its SOPs' names. It is not part of their digests.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub webhook_paths: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    /// `false` for a warning.
    pub fatal: bool,
    pub message: String,
}

impl Catalog {
    /// Returns `true` if the SOP exists, valid or not. An invalid SOP whose name is unreadable is
    /// matched by `directory`.
    pub fn contains_sop(&self, name: &str, directory: &str) -> bool {
        self.sops.contains_key(name)
            || self.invalid_sops.iter().any(
                |(invalid_directory, invalid_name)| match invalid_name {
                    Some(invalid_name) => invalid_name == name,
                    None => invalid_directory == directory,
                },
            )
    }

    /// Returns the problems for a response. If they exceed the limit, errors take precedence.
    pub fn list_reported_problems(&self) -> Vec<proto::Problem> {
        let mut problems: Vec<_> = self.problems.iter().collect();
        if problems.len() > MAX_REPORTED_PROBLEMS {
            problems.sort_by_key(|problem| !problem.fatal);
        }
        problems
            .into_iter()
            .take(MAX_REPORTED_PROBLEMS)
            .map(Into::into)
            .collect()
    }

    /// Returns the first error of the invalid SOP `name`, which is its directory if it has no name.
    pub fn find_load_error(&self, name: &str) -> Option<&Problem> {
        let (directory, _) = self
            .invalid_sops
            .iter()
            .find(|(directory, invalid_name)| invalid_name.as_ref().unwrap_or(directory) == name)?;
        self.problems.iter().find(|problem| {
            let parent = Path::new(&problem.file).parent();
            problem.fatal && parent.is_some_and(|parent| parent.ends_with(directory))
        })
    }
}

impl From<&Problem> for proto::Problem {
    fn from(problem: &Problem) -> Self {
        let Problem {
            file,
            line,
            fatal,
            message,
        } = problem.clone();
        Self {
            file,
            line: line as i32,
            message,
            fatal,
        }
    }
}

impl fmt::Display for proto::Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.fatal { "error" } else { "warning" };
        write!(
            formatter,
            "{}:{}: {severity}: {}",
            self.file, self.line, self.message
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contains_sop_matches_directory_only_if_name_is_unreadable() {
        let invalid_sops = [
            ("first".into(), None),
            ("second".into(), Some("renamed".into())),
        ]
        .into();
        let catalog = Catalog {
            invalid_sops,
            ..Catalog::default()
        };
        assert!(catalog.contains_sop("deploy", "first"));
        assert!(!catalog.contains_sop("deploy", "second"));
        assert!(catalog.contains_sop("renamed", "third"));
    }
}
