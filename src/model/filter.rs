//! Matches tasks and events against a `TaskFilter`.

use super::{
    ApiResult, Id, Task, WallTime,
    access::{matches_any_pattern, matches_pattern},
    event::TaskEvent,
    task::Spec,
    validate,
};
use crate::proto::{Blocker, DeliveryStatus, Runtime, Scope, TaskFilter, TaskKind, TaskStatus};

/// A validated `TaskFilter`, with its ids and times parsed.
#[derive(Clone, Default)]
pub struct Filter {
    pub requested: TaskFilter,
    pub task_id: Option<Id>,
    pub root_id: Option<Id>,
    pub parent_id: Option<Id>,
    pub flow_id: Option<Id>,
    pub since: Option<WallTime>,
    pub until: Option<WallTime>,
    pub lowercase_error: String,
}

impl Filter {
    pub fn new(requested: &Option<TaskFilter>) -> ApiResult<Self> {
        let requested = requested.clone().unwrap_or_default();
        validate::check_enums::<TaskStatus>("filter.statuses", &requested.statuses)?;
        validate::check_enums::<TaskKind>("filter.kinds", &requested.kinds)?;
        validate::check_enums::<Runtime>("filter.runtimes", &requested.runtimes)?;
        validate::check_enums::<DeliveryStatus>(
            "filter.delivery_statuses",
            &requested.delivery_statuses,
        )?;
        validate::parse_enum::<Scope>("filter.scope", requested.scope)?;
        validate::check_names("filter.queues", &requested.queues)?;
        validate::check_item_count("filter.labels", requested.labels.len())?;
        validate::check_name("filter.run_id", &requested.run_id)?;
        validate::check_name("filter.owner_key", &requested.owner_key)?;
        validate::check_name("filter.error", &requested.error)?;
        Ok(Self {
            since: validate::parse_timestamp("filter.since", requested.since)?,
            until: validate::parse_timestamp("filter.until", requested.until)?,
            lowercase_error: requested.error.to_lowercase(),
            task_id: validate::parse_id_filter(&requested.task_id),
            root_id: validate::parse_id_filter(&requested.root_id),
            parent_id: validate::parse_id_filter(&requested.parent_id),
            flow_id: validate::parse_id_filter(&requested.flow_id),
            requested,
        })
    }

    pub fn matches_task(&self, task: &Task) -> bool {
        let filter = &self.requested;
        matches_any(&filter.statuses, &task.status.into())
            && matches_any(&filter.delivery_statuses, &task.delivery_status.into())
            && matches_text(&filter.worker_id, &task.latest_attempt.worker_id)
            && (!filter.needs_person || task.blockers.iter().any(Blocker::requires_human_action))
            && self.matches_spec(&task.spec)
            && self.matches_error(&task.error)
    }

    pub fn matches_event(&self, TaskEvent { spec, entry }: &TaskEvent) -> bool {
        let filter = &self.requested;
        let matches_status = |status: TaskStatus| matches_any(&filter.statuses, &status.into());
        (matches_status(entry.status) || matches_status(entry.previous_status))
            && matches_any(&filter.delivery_statuses, &entry.delivery_status.into())
            && matches_text(&filter.worker_id, &entry.worker_id)
            && self.matches_spec(spec)
            && self.matches_error(&entry.summary)
    }

    fn matches_error(&self, error: &str) -> bool {
        self.lowercase_error.is_empty() || error.to_lowercase().contains(&self.lowercase_error)
    }

    fn matches_spec(&self, spec: &Spec) -> bool {
        let filter = &self.requested;
        let task = &spec.requested;
        self.task_id.is_none_or(|id| id == spec.id)
            && self.root_id.is_none_or(|id| id == spec.root_id())
            && self.parent_id.is_none_or(|id| Some(id) == spec.parent_id())
            && self.flow_id.is_none_or(|id| Some(id) == spec.flow_id)
            && self.since.is_none_or(|time| spec.create_time >= time)
            && self.until.is_none_or(|time| spec.create_time < time)
            && matches_any(&filter.kinds, &spec.kind.into())
            && matches_any(&filter.runtimes, &task.runtime)
            && matches_any_pattern(&filter.queues, &task.queue)
            && matches_text(&filter.run_id, &task.run_id)
            && (filter.owner_key.is_empty() || matches_pattern(&filter.owner_key, &task.owner_key))
            && matches_text(&filter.agent_id, &task.agent_id)
            && (filter.scope() == Scope::Unspecified || filter.scope == task.scope)
            && (matches_text(&filter.session_key, &task.requester_session_key)
                || filter.session_key == task.child_session_key)
            && filter
                .labels
                .iter()
                .all(|(name, value)| task.labels.get(name) == Some(value))
            && (!filter.flows_only || spec.kind == TaskKind::Flow || spec.flow_id == Some(spec.id))
    }
}

/// An empty `expected` matches every value.
pub fn matches_any<T: PartialEq>(expected: &[T], actual: &T) -> bool {
    expected.is_empty() || expected.contains(actual)
}

/// An empty `expected` matches every value.
fn matches_text(expected: &str, actual: &str) -> bool {
    expected.is_empty() || expected == actual
}

/// Returns patterns for the names that match both `requested` and one of `allowed`. An empty
/// `allowed` allows every name.
pub fn intersect_patterns(requested: &str, allowed: &[String]) -> Vec<String> {
    let contains_requested = |pattern: &String| contains_pattern(pattern, requested);
    if allowed.is_empty() || allowed.iter().any(contains_requested) {
        return vec![requested.into()];
    }
    let is_requested = |pattern: &&String| contains_pattern(requested, pattern);
    allowed.iter().filter(is_requested).cloned().collect()
}

/// Returns `true` if `outer` matches every name that `inner` matches.
pub fn contains_pattern(outer: &str, inner: &str) -> bool {
    outer == inner
        || (outer.ends_with('*')
            && matches_pattern(outer, inner.strip_suffix('*').unwrap_or(inner)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::event::EventEntry;

    #[test]
    fn status_filter_matches_event_that_leaves_status() {
        let statuses = vec![TaskStatus::Queued.into()];
        let filter = Filter::new(&Some(TaskFilter {
            statuses,
            ..TaskFilter::default()
        }))
        .unwrap();
        let entry = EventEntry {
            status: TaskStatus::Running,
            ..EventEntry::default()
        };
        let mut event = TaskEvent {
            spec: Default::default(),
            entry,
        };
        assert!(!filter.matches_event(&event));
        event.entry.previous_status = TaskStatus::Queued;
        assert!(filter.matches_event(&event));
    }
}
