//! Selects the events that a subscriber receives.

use super::{
    Action, ApiResult, Caller, Id, Key,
    access::{SYSTEM_ACTOR, matches_any_pattern},
    event::{EventTypes, TaskEvent},
    filter::{Filter, matches_any},
    task::Spec,
    validate,
};
use crate::proto::{
    DeliveryStatus, EventType, SubscribeDeliveryStatusRequest, TaskKind, TaskStatus, WatchRequest,
};

pub struct EventFilter {
    caller: Caller,
    task_filter: Filter,
    /// Empty matches every type.
    event_types: Vec<EventType>,
    owner_patterns: Vec<String>,
    predicate: fn(&TaskEvent) -> bool,
}

/// The attribute by which a topic groups events. An event is matched only against the subscribers
/// of its topics.
#[derive(Clone, Copy)]
enum TopicKind {
    Task,
    Root,
    Owner,
    Queue,
    EventType,
}

impl EventFilter {
    pub fn for_watch(caller: &Caller, request: &WatchRequest) -> ApiResult<Self> {
        caller.require(Action::Watch)?;
        validate::check_enums::<EventType>("types", &request.types)?;
        Ok(Self {
            task_filter: Filter::new(&request.filter)?,
            event_types: request.types().collect(),
            ..Self::for_all_events(caller)
        })
    }

    pub fn for_deliveries(
        caller: &Caller,
        request: &SubscribeDeliveryStatusRequest,
    ) -> ApiResult<Self> {
        caller.require(Action::ReadReports)?;
        validate::check_names("owner_keys", &request.owner_keys)?;
        Ok(Self {
            event_types: vec![EventType::Ended, EventType::DeliveryChanged],
            owner_patterns: request.owner_keys.clone(),
            predicate: |event| event.entry.delivery_status != DeliveryStatus::NotApplicable,
            ..Self::for_all_events(caller)
        })
    }

    /// Matches the events after which a Wait on `task_id` may return.
    pub fn for_wait(caller: &Caller, task_id: Id) -> Self {
        Self {
            event_types: vec![EventType::Ended, EventType::Paused],
            task_filter: Filter {
                task_id: Some(task_id),
                ..Filter::default()
            },
            ..Self::for_all_events(caller)
        }
    }

    /// Matches the events that may need a person: pauses, notices, and delivered failures.
    pub fn for_notifications(caller: &Caller) -> Self {
        Self {
            event_types: vec![EventType::Ended, EventType::Paused],
            predicate: |TaskEvent { spec, entry }| {
                let is_reported_failure = entry.delivery_status == DeliveryStatus::Pending
                    && !matches!(entry.status, TaskStatus::Succeeded | TaskStatus::Cancelled);
                entry.event_type == EventType::Paused || is_notice(spec) || is_reported_failure
            },
            ..Self::for_all_events(caller)
        }
    }

    fn for_all_events(caller: &Caller) -> Self {
        Self {
            caller: caller.clone(),
            task_filter: Filter::default(),
            event_types: Vec::new(),
            owner_patterns: Vec::new(),
            predicate: |_| true,
        }
    }

    pub fn event_types(&self) -> EventTypes {
        self.event_types
            .iter()
            .copied()
            .map(EventTypes::from)
            .reduce(EventTypes::union)
            .unwrap_or(EventTypes::ALL)
    }

    pub fn matches(&self, event: &TaskEvent) -> bool {
        matches_any(&self.event_types, &event.entry.event_type)
            && (self.predicate)(event)
            && matches_any_pattern(&self.owner_patterns, event.spec.owner())
            && self.task_filter.matches_event(event)
            && self.caller.can_read(&event.spec)
    }

    /// Every matching event has a [topic](get_event_topics) that starts with one of these keys.
    pub fn get_topics(&self) -> Vec<Key> {
        let requested = &self.task_filter.requested;
        let to_owner_topic = |pattern: &String| TopicKind::Owner.to_prefix().pattern(pattern);
        // Every task ends, so the topic of that type excludes few tasks.
        let has_selective_types = !matches_any(&self.event_types, &EventType::Ended);
        if let Some(task_id) = self.task_filter.task_id {
            vec![TopicKind::Task.to_prefix().id(task_id)]
        } else if let Some(root_id) = self.task_filter.root_id {
            vec![TopicKind::Root.to_prefix().id(root_id)]
        } else if !requested.owner_key.is_empty() {
            vec![to_owner_topic(&requested.owner_key)]
        } else if !self.owner_patterns.is_empty() {
            self.owner_patterns.iter().map(to_owner_topic).collect()
        } else if has_selective_types {
            self.event_types
                .iter()
                .map(|&event_type| TopicKind::EventType.to_prefix().byte(event_type as u8))
                .collect()
        } else if !requested.queues.is_empty() {
            requested
                .queues
                .iter()
                .map(|queue| TopicKind::Queue.to_prefix().pattern(queue))
                .collect()
        } else if !self.caller.owner_patterns().is_empty() {
            self.caller
                .owner_patterns()
                .iter()
                .map(to_owner_topic)
                .collect()
        } else {
            vec![TopicKind::EventType.to_prefix()]
        }
    }
}

/// Returns `true` if the server created the task only to deliver its result, as a quota does.
pub fn is_notice(spec: &Spec) -> bool {
    spec.kind == TaskKind::Work
        && spec.ancestor_ids.is_empty()
        && spec.requester.credential == SYSTEM_ACTOR
}

pub fn get_event_topics(TaskEvent { spec, entry }: &TaskEvent) -> [Key; 5] {
    [
        TopicKind::Task.to_prefix().id(spec.id),
        TopicKind::Root.to_prefix().id(spec.root_id()),
        TopicKind::Owner.to_prefix().text(spec.owner()),
        TopicKind::Queue.to_prefix().text(spec.queue()),
        TopicKind::EventType
            .to_prefix()
            .byte(entry.event_type as u8),
    ]
}

impl TopicKind {
    fn to_prefix(self) -> Key {
        Key::new().byte(self as u8)
    }
}
