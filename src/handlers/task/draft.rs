//! Turns a requested `TaskSpec` into a [`Spec`]: validation, inheritance and defaults.

use std::time::Duration;

use prost::Message;

use crate::{
    model::{
        ApiError, ApiResult, Task,
        budget::parse_task_limits,
        limits::MAX_SPEC_BYTES,
        policy::{DEFAULT_NAME, Policy},
        task::Spec,
        time::{SECOND, to_proto_duration},
        validate,
    },
    proto::{NotifyPolicy, Requester, RetryPolicy, Runtime, Scope, TaskKind, TaskSpec, ToolPolicy},
    tool_policy::intersect_policies,
    tx::Transaction,
};

/// Only SOP steps use the queues that have these prefixes.
const RESERVED_QUEUE_PREFIXES: [&str; 2] = ["capability:", "sop:"];
const DEFAULT_INITIAL_BACKOFF: Duration = SECOND;
const DEFAULT_MAX_BACKOFF: Duration = Duration::from_mins(5);

pub struct TaskDraft<'a> {
    kind: TaskKind,
    pub requested: TaskSpec,
    parent: Option<&'a Task>,
    /// Defaults to the parent's.
    pub requester: Requester,
    /// The owner if `requested` and the parent give none. Defaults to the requester's credential.
    pub default_owner: String,
    /// Defaults to the parent's.
    pub traceparent: String,
}

pub fn is_reserved_queue(queue: &str) -> bool {
    RESERVED_QUEUE_PREFIXES
        .iter()
        .any(|prefix| queue.starts_with(prefix))
}

/// Rejects a spec that is malformed or exceeds a limit.
pub fn validate_spec(spec: &TaskSpec) -> ApiResult<()> {
    validate::check_payload("input", &spec.input)?;
    parse_task_limits(spec.limits)?;
    let input_bytes = if spec.input.is_empty() {
        0
    } else {
        prost::encoding::string::encoded_len(1, &spec.input)
    };
    validate::check_size(
        "the task, apart from its input,",
        spec.encoded_len() - input_bytes,
        MAX_SPEC_BYTES,
    )?;
    validate::parse_enum::<Runtime>("runtime", spec.runtime)?;
    validate::parse_enum::<Scope>("scope", spec.scope)?;
    validate::parse_enum::<NotifyPolicy>("notify_policy", spec.notify_policy)?;
    validate::check_name("run_id", &spec.run_id)?;
    validate::check_name("owner_key", &spec.owner_key)?;
    validate::check_name("requester_session_key", &spec.requester_session_key)?;
    validate::check_name("child_session_key", &spec.child_session_key)?;
    validate::check_name("agent_id", &spec.agent_id)?;
    validate::check_name("queue", &spec.queue)?;
    validate::check_names("depends_on", &spec.depends_on)?;
    for key in spec.labels.keys() {
        validate::check_name("a key of labels", key)?;
    }
    for key in spec.origin.keys() {
        validate::check_name("a key of origin", key)?;
    }
    validate::parse_timestamp("not_before", spec.not_before)?;
    validate::parse_duration("timeout", spec.timeout)?;
    if let Some(retry) = spec.retry {
        validate::check_non_negative("retry.max_attempts", retry.max_attempts)?;
        validate::parse_duration("retry.initial_backoff", retry.initial_backoff)?;
        validate::parse_duration("retry.max_backoff", retry.max_backoff)?;
    }
    if let Some(concurrency) = &spec.concurrency {
        validate::check_name("concurrency.key", &concurrency.key)?;
        validate::check_non_negative("concurrency.limit", concurrency.limit)?;
        if concurrency.key.is_empty() && concurrency.limit != 0 {
            return Err(ApiError::invalid_field(
                "concurrency.key",
                "is empty; give the key to which concurrency.limit applies",
            ));
        }
    }
    if let Some(tools) = &spec.tools {
        validate::check_names("tools.allow", &tools.allow)?;
        validate::check_names("tools.deny", &tools.deny)?;
    }
    Ok(())
}

impl<'a> TaskDraft<'a> {
    pub fn new(kind: TaskKind, requested: TaskSpec, parent: Option<&'a Task>) -> Self {
        Self {
            kind,
            requested,
            parent,
            requester: parent.map_or_default(|parent| parent.spec.requester.clone()),
            default_owner: String::new(),
            traceparent: parent.map_or_default(|parent| parent.spec.traceparent.clone()),
        }
    }

    /// Returns the spec, which has no id yet, and its input.
    pub fn complete(self, tx: &Transaction) -> ApiResult<(Spec, String)> {
        let Self {
            kind,
            mut requested,
            parent,
            requester,
            mut default_owner,
            mut traceparent,
        } = self;
        let parent = parent.map(|parent| &*parent.spec);
        if requested.scope() == Scope::Unspecified {
            let has_session =
                !requested.owner_key.is_empty() || !requested.requester_session_key.is_empty();
            let inherited_scope = parent.map_or(Scope::System, |parent| parent.requested.scope());
            requested.set_scope(if has_session {
                Scope::Session
            } else {
                inherited_scope
            });
        }
        if requested.runtime() == Runtime::Unspecified {
            requested.set_runtime(if parent.is_some() {
                Runtime::Subagent
            } else {
                Runtime::Cli
            });
        }
        if let Some(parent) = parent {
            inherit_fields(&mut requested, parent);
            // All tasks of a tree belong to one trace, whichever call created them.
            if !parent.traceparent.is_empty() && !is_same_trace(&traceparent, &parent.traceparent) {
                traceparent.clone_from(&parent.traceparent);
            }
        }
        set_if_empty(&mut default_owner, &requester.credential);
        fill_defaults(tx.policy(), &mut requested, &default_owner)?;

        let agent = tx.policy().agents.get(&requested.agent_id);
        let agent_tools = agent.and_then(|agent| agent.to_tool_policy());
        let parent_tools = parent.and_then(|parent| parent.requested.tools.clone());
        requested.tools =
            combine_tool_policies([agent_tools, parent_tools, requested.tools.take()]);

        let input = std::mem::take(&mut requested.input);
        let spec = Spec {
            kind,
            ancestor_ids: parent
                .map_or_default(|parent| [&parent.ancestor_ids[..], &[parent.id]].concat()),
            root_kind: parent.map_or(kind, |parent| parent.root_kind),
            flow_id: parent.and_then(|parent| {
                if parent.kind == TaskKind::Flow {
                    Some(parent.id)
                } else {
                    parent.flow_id
                }
            }),
            agent_profile: agent.map(|agent| Box::new(agent.to_profile())),
            create_time: tx.now(),
            requested,
            requester,
            traceparent,
            ..Spec::default()
        };
        Ok((spec, input))
    }
}

fn inherit_fields(child: &mut TaskSpec, parent: &Spec) {
    child.parent_id = parent.id.to_string();
    let parent = &parent.requested;
    set_if_empty(&mut child.owner_key, &parent.owner_key);
    if child.owner_key == parent.owner_key {
        set_if_empty(
            &mut child.requester_session_key,
            &parent.requester_session_key,
        );
        if child.origin.is_empty() {
            child.origin.clone_from(&parent.origin);
        }
    }
    if child.agent_id.is_empty() && !is_reserved_queue(&parent.queue) {
        set_if_empty(&mut child.queue, &parent.queue);
    }
    set_if_empty(&mut child.agent_id, &parent.agent_id);
    if child.priority == 0 {
        child.priority = parent.priority;
    }
}

fn fill_defaults(policy: &Policy, spec: &mut TaskSpec, default_owner: &str) -> ApiResult<()> {
    set_if_empty(&mut spec.owner_key, &spec.requester_session_key);
    set_if_empty(&mut spec.owner_key, default_owner);
    set_if_empty(&mut spec.queue, &spec.agent_id);
    set_if_empty(&mut spec.queue, DEFAULT_NAME);
    let has_system_scope = spec.scope() == Scope::System;
    if has_system_scope {
        spec.requester_session_key.clear();
    }
    if spec.notify_policy() == NotifyPolicy::Unspecified {
        spec.set_notify_policy(if has_system_scope {
            NotifyPolicy::Silent
        } else {
            NotifyPolicy::DoneOnly
        });
    }
    let timeout = validate::parse_duration("timeout", spec.timeout)?
        .unwrap_or(policy.tasks.timeout.as_duration());
    spec.timeout = Some(to_proto_duration(timeout));
    spec.retry = Some(fill_retry_defaults(spec.retry.unwrap_or_default())?);
    match &mut spec.concurrency {
        Some(concurrency) if !concurrency.key.is_empty() => {
            concurrency.limit = concurrency.limit.max(1)
        }
        _ => spec.concurrency = None,
    }
    Ok(())
}

fn fill_retry_defaults(retry: RetryPolicy) -> ApiResult<RetryPolicy> {
    let initial_backoff = validate::parse_duration("retry.initial_backoff", retry.initial_backoff)?
        .unwrap_or(DEFAULT_INITIAL_BACKOFF);
    let max_backoff = validate::parse_duration("retry.max_backoff", retry.max_backoff)?
        .unwrap_or(initial_backoff.max(DEFAULT_MAX_BACKOFF));
    Ok(RetryPolicy {
        max_attempts: retry.max_attempts.max(1),
        initial_backoff: Some(to_proto_duration(initial_backoff)),
        max_backoff: Some(to_proto_duration(max_backoff)),
    })
}

/// Returns the intersection of the policies that are set.
fn combine_tool_policies(policies: [Option<ToolPolicy>; 3]) -> Option<ToolPolicy> {
    let mut combined = policies
        .into_iter()
        .flatten()
        .reduce(|outer, inner| intersect_policies(&outer, &inner))?;
    combined.allow_listed_only |= !combined.allow.is_empty();
    Some(combined)
}

fn set_if_empty(field: &mut String, default: &str) {
    if field.is_empty() {
        field.push_str(default);
    }
}

/// Compares the trace ids of two W3C `traceparent` values.
fn is_same_trace(left: &str, right: &str) -> bool {
    left.split('-').nth(1) == right.split('-').nth(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_max_backoff_is_at_least_initial_backoff() {
        let initial_backoff = Some(to_proto_duration(2 * DEFAULT_MAX_BACKOFF));
        let retry = fill_retry_defaults(RetryPolicy {
            initial_backoff,
            ..RetryPolicy::default()
        })
        .unwrap();
        assert_eq!(retry.max_backoff, initial_backoff);
    }

    #[test]
    fn child_does_not_inherit_reserved_queue() {
        let mut parent = Spec::default();
        parent.requested.queue = "sop:deploy".into();
        let mut child = TaskSpec::default();
        inherit_fields(&mut child, &parent);
        assert_eq!(child.queue, "");
    }
}
