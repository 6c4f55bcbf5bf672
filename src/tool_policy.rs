//! Evaluates tool policies. Matching is case-insensitive, a group expands to its tools, a trailing
//! `*` matches any suffix, and deny takes precedence over allow.

use std::collections::BTreeSet;

use crate::proto::ToolPolicy;

/// Denied to every step regardless of its scope, so it cannot start, advance or approve a run.
pub const SOP_CONTROL_TOOLS: [&str; 3] = ["sop_execute", "sop_advance", "sop_approve"];

/// Permitted under every policy, so that a task can always report that it is blocked. Claude Code
/// loads an MCP tool's definition with `ToolSearch`.
const VERDICT_TOOLS: [&str; 3] = ["give_verdict", "mcp__tasklease__give_verdict", "ToolSearch"];
const VERDICT_COMMANDS: [&str; 3] = [
    "tasklease verdict complete",
    "tasklease verdict continue",
    "tasklease verdict blocked",
];

struct ToolGroup {
    names: &'static [&'static str],
    /// For each tool, the aliases that agents use for it.
    tools: &'static [&'static [&'static str]],
}

/// The names are those of ZeroClaw, Claude Code, Codex and Gemini CLI.
const TOOL_GROUPS: [ToolGroup; 4] = [
    ToolGroup {
        names: &["fs", "filesystem"],
        tools: &[
            &[
                "read_file",
                "file_read",
                "Read",
                "NotebookRead",
                "read_many_files",
                "view_image",
            ],
            &["write_file", "file_write", "Write"],
            &[
                "edit_file",
                "file_edit",
                "Edit",
                "MultiEdit",
                "NotebookEdit",
                "apply_patch",
                "replace",
            ],
            &[
                "content_search",
                "Grep",
                "grep_files",
                "grep_search",
                "search_file_content",
            ],
            &["glob_search", "Glob", "LS", "list_dir", "list_directory"],
            &["LSP"],
        ],
    },
    ToolGroup {
        names: &["web", "network"],
        tools: &[
            &["http_request", "web_fetch", "WebFetch"],
            &[
                "web_search",
                "web_search_tool",
                "WebSearch",
                "google_web_search",
            ],
            &["browser", "browser_open"],
        ],
    },
    ToolGroup {
        names: &["shell", "terminal"],
        tools: &[&[
            "shell",
            "Bash",
            "PowerShell",
            "Monitor",
            "REPL",
            "exec_command",
            "write_stdin",
            "shell_command",
            "local_shell",
            "run_shell_command",
        ]],
    },
    ToolGroup {
        names: &["sop"],
        tools: &[
            &["sop_execute"],
            &["sop_advance"],
            &["sop_approve"],
            &["sop_status"],
        ],
    },
];

/// Returns `true` if `policy` permits `tool`. A group is permitted if all of its tools are.
pub fn is_permitted(policy: &ToolPolicy, tool: &str) -> bool {
    if VERDICT_TOOLS
        .iter()
        .any(|name| name.eq_ignore_ascii_case(tool))
    {
        return true;
    }
    let mut denied = ToolSet::default();
    for entry in &policy.deny {
        // Arguments are not matched, so `Bash(rm:*)` denies the entire tool.
        denied.insert_entry(entry.split_once('(').map_or(entry, |(name, _)| name));
    }
    // `apply_patch` also creates files.
    let is_denied_write =
        tool.eq_ignore_ascii_case("apply_patch") && denied.contains_name("write_file");
    let is_denied = expand_entry(tool)
        .iter()
        .any(|name| denied.contains_name(name));
    ToolSet::from_allow_list(policy).contains_entry(tool) && !is_denied && !is_denied_write
}

/// Returns `true` for a shell call that only gives a verdict, which every policy permits.
pub fn is_verdict_command(tool: &str, command: &str) -> bool {
    expand_entry(tool).contains(&"shell") && VERDICT_COMMANDS.contains(&command.trim())
}

/// Returns the policy that permits exactly the tools that both `outer` and `inner` permit.
pub fn intersect_policies(outer: &ToolPolicy, inner: &ToolPolicy) -> ToolPolicy {
    let outer_allowed = ToolSet::from_allow_list(outer);
    let inner_allowed = ToolSet::from_allow_list(inner);
    let mut allow: Vec<_> = inner
        .allow
        .iter()
        .filter(|entry| outer_allowed.contains_entry(entry))
        .cloned()
        .collect();
    let mut allowed = ToolSet::from_entries(&allow);
    for entry in &outer.allow {
        if inner_allowed.contains_entry(entry) && !allowed.contains_entry(entry) {
            allowed.insert_entry(entry);
            allow.push(entry.clone());
        }
    }
    ToolPolicy {
        allow_listed_only: has_allow_list(outer) || has_allow_list(inner),
        allow,
        deny: deduplicate_names(outer.deny.iter().chain(&inner.deny).map(String::as_str)),
    }
}

/// Adds the group members and aliases of `entries`, so that a deny list is effective even for a
/// worker that only compares names.
pub fn expand_tool_names<'a>(entries: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    deduplicate_names(
        entries
            .into_iter()
            .flat_map(|entry| std::iter::once(entry).chain(expand_entry(entry))),
    )
}

/// Returns all aliases of the tool, or of the group's tools, that `entry` names.
fn expand_entry(entry: &str) -> Vec<&str> {
    let entry = entry.trim();
    let contains_entry = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(entry));
    if let Some(group) = TOOL_GROUPS.iter().find(|group| contains_entry(group.names)) {
        return group.tools.concat();
    }
    let mut tools = TOOL_GROUPS.iter().flat_map(|group| group.tools);
    match tools.find(|aliases| contains_entry(aliases)) {
        Some(aliases) => aliases.to_vec(),
        None => vec![entry],
    }
}

pub fn has_allow_list(policy: &ToolPolicy) -> bool {
    policy.allow_listed_only || !policy.allow.is_empty()
}

/// Keeps the first occurrence of each name.
fn deduplicate_names<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let mut unique_names = Vec::new();
    for name in names {
        if seen.insert(name) {
            unique_names.push(name.into());
        }
    }
    unique_names
}

/// The lowercase expansion of a list of entries, computed once because the list may be long.
#[derive(Default)]
struct ToolSet {
    names: BTreeSet<String>,
    prefixes: Vec<String>,
}

impl ToolSet {
    fn from_entries(entries: &[String]) -> Self {
        let mut set = Self::default();
        for entry in entries {
            set.insert_entry(entry);
        }
        set
    }

    fn from_allow_list(policy: &ToolPolicy) -> Self {
        if has_allow_list(policy) {
            Self::from_entries(&policy.allow)
        } else {
            Self::from_entries(&["*".into()])
        }
    }

    fn insert_entry(&mut self, entry: &str) {
        for name in expand_entry(entry).into_iter().map(str::to_lowercase) {
            if let Some(prefix) = name.strip_suffix('*') {
                self.prefixes.push(prefix.into());
            } else {
                self.names.insert(name);
            }
        }
    }

    fn contains_name(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        self.names.contains(&name) || self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    fn contains_entry(&self, entry: &str) -> bool {
        expand_entry(entry)
            .iter()
            .all(|name| self.contains_name(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expand_tool_names_adds_aliases_once() {
        assert_eq!(
            expand_tool_names(["Write", "write_file", "deploy"]),
            ["Write", "write_file", "file_write", "deploy"]
        );
    }
}
