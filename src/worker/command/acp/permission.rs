//! Answers an agent's permission request, from the task's tool policy or else by an approver.

use agent_client_protocol::v1::schema::{
    PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    SelectedPermissionOutcome,
};
use serde_json::Value;

use super::super::format::AcpStream;
use crate::model::limits::MAX_SUMMARY_BYTES;
use crate::proto::ToolPolicy;
use crate::tool_policy::{expand_tool_names, has_allow_list, is_permitted, is_verdict_command};
use crate::worker::{Ending, Job};

/// The server authorizes each call of these tools itself.
const OWN_TOOL_PREFIX: &str = "mcp__tasklease__";
/// Fits in a blocker's message, with a digest.
const MAX_QUESTION_BYTES: usize = MAX_SUMMARY_BYTES - 256;

/// The error is the pause that asks an approver, or a stop.
#[allow(clippy::result_large_err)]
pub(super) async fn decide_permission(
    job: &Job,
    stream: &AcpStream,
    request: &RequestPermissionRequest,
) -> Result<RequestPermissionOutcome, Ending> {
    let call = stream.get_tool_call(&request.tool_call.tool_call_id.0);
    let policy = job.task().spec.as_ref().and_then(|spec| spec.tools.clone());
    let is_allowed = match apply_policy(&policy.unwrap_or_default(), &call) {
        Some(is_allowed) => is_allowed,
        None => {
            let question = format_question(&call);
            tokio::select! {
                result = job.request_approval(&question) => result?,
                reason = job.stopped() => return Err(Ending::stopped(reason)),
            }
        }
    };
    // An agent may store an "always" in its settings, where it would apply to other tasks.
    let kind = if is_allowed {
        PermissionOptionKind::AllowOnce
    } else {
        stream.record_denial(get_tool_name(&call));
        PermissionOptionKind::RejectOnce
    };
    let option = request.options.iter().find(|option| option.kind == kind);
    Ok(
        option.map_or(RequestPermissionOutcome::Cancelled, |option| {
            RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
                option.option_id.clone(),
            ))
        }),
    )
}

/// Returns `None` if `policy` neither allows nor denies `call`.
fn apply_policy(policy: &ToolPolicy, call: &Value) -> Option<bool> {
    let name = get_tool_name(call);
    let command = call["rawInput"]["command"].as_str().unwrap_or_default();
    let nothing_allowed = ToolPolicy {
        allow_listed_only: true,
        ..ToolPolicy::default()
    };
    if is_verdict_command(name, command) || is_permitted(&nothing_allowed, name) {
        return Some(true);
    }
    let deny_list = ToolPolicy {
        deny: policy.deny.clone(),
        ..ToolPolicy::default()
    };
    // Denying `shell` must also deny a shell tool whose name no group has.
    let has_aliases = expand_tool_names([name]).len() > 1;
    let is_kind_denied = !has_aliases && !is_permitted(&deny_list, get_name_for_kind(call));
    if is_kind_denied || !is_permitted(policy, name) {
        return Some(false);
    }
    (has_allow_list(policy) || name.starts_with(OWN_TOOL_PREFIX)).then_some(true)
}

fn get_tool_name(call: &Value) -> &str {
    call["name"]
        .as_str()
        .unwrap_or_else(|| get_name_for_kind(call))
}

fn get_name_for_kind(call: &Value) -> &str {
    match call["kind"].as_str().unwrap_or("other") {
        "read" => "read_file",
        "edit" | "delete" | "move" => "apply_patch",
        "search" => "content_search",
        "execute" => "shell",
        "fetch" => "web_fetch",
        kind => kind,
    }
}

/// A decision applies to every call with the same question, so it identifies the entire input.
fn format_question(call: &Value) -> String {
    let input = call.get("rawInput").unwrap_or(&call["title"]);
    let question = format!("Allow the tool {} with {input}", get_tool_name(call));
    if question.len() <= MAX_QUESTION_BYTES {
        return question;
    }
    let start = &question[..question.floor_char_boundary(MAX_QUESTION_BYTES)];
    let digest = blake3::hash(question.as_bytes());
    format!(
        "{start}... (truncated from {} bytes, BLAKE3 {digest})",
        question.len()
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn policy_decides_only_what_it_names() {
        let bash = json!({"name": "Bash", "kind": "execute"});
        let terminal = json!({"name": "run_terminal", "kind": "execute"});
        let unnamed_edit = json!({"kind": "edit"});
        let write = json!({"name": "Write", "kind": "edit"});
        let verdict =
            json!({"kind": "execute", "rawInput": {"command": "tasklease verdict complete"}});
        let own_tool = json!({"name": "mcp__tasklease__spawn_task"});
        for (allow, deny, call, expected) in [
            ("", "", &bash, None),
            ("", "web", &bash, None),
            ("shell", "", &bash, Some(true)),
            ("fs", "", &bash, Some(false)),
            ("*", "shell", &terminal, Some(false)),
            ("fs", "", &unnamed_edit, Some(true)),
            ("", "Write", &unnamed_edit, Some(false)),
            ("Write", "Edit", &write, Some(true)),
            ("", "shell", &verdict, Some(true)),
            ("", "", &own_tool, Some(true)),
            ("fs", "", &own_tool, Some(false)),
        ] {
            let policy = ToolPolicy {
                allow: allow.split_whitespace().map(String::from).collect(),
                deny: deny.split_whitespace().map(String::from).collect(),
                allow_listed_only: false,
            };
            assert_eq!(apply_policy(&policy, call), expected, "{policy:?} {call}");
        }
    }

    #[test]
    fn long_inputs_with_the_same_start_are_different_questions() {
        let format_with_suffix =
            |suffix| format_question(&json!({"rawInput": "語".repeat(MAX_SUMMARY_BYTES) + suffix}));
        assert_ne!(format_with_suffix("a"), format_with_suffix("b"));
        assert!(format_with_suffix("a").len() <= MAX_SUMMARY_BYTES);
    }
}
