//! Checks the replies that clients received against the store, the Watch stream and the deliveries.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    clients::{History, SHELL_QUEUE},
    messages::assert_messages_saved_once,
    output::check_output,
    prelude::*,
};

/// `start_cursor` is the cursor at which the Watch client started.
pub fn check_history(client: &TestClient, history: &History, start_cursor: &str) {
    let tasks = client.list_tasks(default());
    let tasks_by_id: BTreeMap<_, _> = tasks.iter().map(|task| (task.id.as_str(), task)).collect();
    let mut events_by_task = BTreeMap::<_, Vec<_>>::new();
    for event in &history.events {
        events_by_task
            .entry(event.task_id.as_str())
            .or_default()
            .push(event);
    }

    assert_acknowledged_writes_stored(client, history, &tasks_by_id);
    assert_one_lease_per_attempt(history, &events_by_task);
    assert_stream_matches_log(client, history, start_cursor);
    for task in &tasks {
        assert_events_complete(task, &events_by_task[task.id.as_str()]);
    }
    assert_one_delivery_per_end(history);
    assert_messages_saved_once(client, &history.sent_messages);
    check_output(client, &history.output, &tasks);
    assert_outage_usage_counted_once(client, history);
    assert_dependencies_succeeded_first(history, &tasks_by_id);

    let fires: Vec<_> = history.fires.values().cloned().collect();
    let cron_task_ids = tasks
        .iter()
        .filter(|task| task.spec().runtime() == Runtime::Cron)
        .map(|task| task.id.clone())
        .collect();
    cron::assert_one_outcome_per_instant(&fires, history.first_instant.unwrap(), 1, &cron_task_ids);
}

fn assert_acknowledged_writes_stored(
    client: &TestClient,
    history: &History,
    tasks_by_id: &BTreeMap<&str, &Task>,
) {
    let get_stored_task = |id: &str| {
        *tasks_by_id
            .get(id)
            .unwrap_or_else(|| panic!("acknowledged task {id} is missing"))
    };
    for (run_id, id) in &history.task_ids_by_run_id {
        let listed_task = get_stored_task(id);
        let task = if listed_task.preview {
            &client.get_task(id)
        } else {
            listed_task
        };
        let input = &task.spec().input;
        let expected_input = run_id.repeat(input.len().div_ceil(run_id.len()).max(1));
        assert!(*input == expected_input, "the input of task {id} changed");
        if task.spec().queue == SHELL_QUEUE && task.status() == Succeeded {
            assert!(
                task.result == *input,
                "the result of task {id} differs from its input"
            );
        }
    }
    let stored_count = tasks_by_id
        .values()
        .filter(|task| history.task_ids_by_run_id.contains_key(&task.spec().run_id))
        .count();
    assert_eq!(
        stored_count,
        history.task_ids_by_run_id.len(),
        "a retried create stored a duplicate task"
    );
    for expected in &history.results {
        let task = get_stored_task(&expected.task_id);
        assert_eq!(task.attempt, expected.attempt, "task {}", task.id);
        assert_eq!(task.result, expected.result, "task {}", task.id);
    }
    for expected in &history.cancelled_tasks {
        let task = get_stored_task(&expected.id);
        assert_eq!(task.status, expected.status, "cancelled task {}", task.id);
        assert_eq!(
            task.end_time, expected.end_time,
            "cancelled task {}",
            task.id
        );
    }
}

fn assert_dependencies_succeeded_first(history: &History, tasks_by_id: &BTreeMap<&str, &Task>) {
    let mut succeeded_ids = BTreeSet::new();
    for event in &history.events {
        let id = &event.task_id;
        if event.status() == Succeeded {
            succeeded_ids.insert(id);
        }
        let depends_on = &tasks_by_id[id.as_str()].spec().depends_on;
        assert!(
            event.r#type() != EventType::Started
                || depends_on.iter().all(|id| succeeded_ids.contains(id)),
            "task {id} started before its dependencies succeeded"
        );
    }
}

fn assert_one_lease_per_attempt(history: &History, events_by_task: &BTreeMap<&str, Vec<&Event>>) {
    for ((id, attempt), tokens) in &history.lease_tokens {
        assert_eq!(
            tokens.len(),
            1,
            "attempt {attempt} of task {id} had several leases"
        );
        let has_started_event = events_by_task[id.as_str()]
            .iter()
            .any(|event| event.r#type() == EventType::Started && event.attempt == *attempt);
        assert!(
            has_started_event,
            "attempt {attempt} of task {id} has no STARTED event"
        );
    }
    for outcome in &history.stale_lease_outcomes {
        assert_eq!(
            *outcome,
            Err("LEASE_LOST".into()),
            "a superseded lease was accepted"
        );
    }
}

/// The events streamed during the faults must equal a replay of the event log.
fn assert_stream_matches_log(client: &TestClient, history: &History, start_cursor: &str) {
    let mut replay = client.open_stream(WatchRequest {
        cursor: start_cursor.into(),
        ..default()
    });
    let logged_events = std::iter::repeat_with(|| replay.next_message().unwrap().events).flatten();
    for (streamed, logged) in history.events.iter().zip(logged_events) {
        assert_eq!(*streamed, logged, "the stream differs from the event log");
    }
}

fn assert_events_complete(task: &Task, events: &[&Event]) {
    let id = &task.id;
    let revisions = events.iter().map(|event| event.revision);
    assert!(
        revisions.eq(1..=task.revision),
        "the event revisions of task {id} have a gap"
    );
    for [previous, next] in events.array_windows() {
        assert_eq!(previous.status, next.previous_status, "task {id}");
    }
    assert_eq!(events.last().unwrap().status, task.status);

    let started_events: Vec<_> = events
        .iter()
        .filter(|event| event.r#type() == EventType::Started)
        .collect();
    for event in &started_events {
        assert_eq!(
            event.previous_status(),
            Queued,
            "task {id} started while not QUEUED"
        );
    }
    let attempts = started_events.iter().map(|event| event.attempt);
    assert!(
        attempts.eq(1..=task.attempt),
        "the attempts of task {id} have a gap"
    );
}

fn assert_outage_usage_counted_once(client: &TestClient, history: &History) {
    let groups = client.call_ok(SummarizeUsageRequest::default()).groups;
    for model in &history.outage_models {
        let group = groups.iter().find(|group| group.key == *model);
        let call_count = group.map(|group| group.totals.unwrap().calls);
        assert_eq!(call_count, Some(1), "model {model}");
    }
}

fn assert_one_delivery_per_end(history: &History) {
    let ended_events: Vec<_> = history
        .events
        .iter()
        .filter(|event| {
            event.r#type() == EventType::Ended && event.delivery_status() == DeliveryStatus::Pending
        })
        .collect();
    for event in &ended_events {
        let delivery_ids = history
            .delivery_ids
            .get(&(event.task_id.clone(), event.revision));
        assert_eq!(
            delivery_ids.map_or(0, BTreeSet::len),
            1,
            "delivery count of task {}",
            event.task_id
        );
    }
    let created_count = history.task_ids_by_run_id.len();
    assert_eq!(ended_events.len(), created_count);
    assert_eq!(history.delivery_ids.len(), created_count);
    assert_eq!(
        history.redelivered_ids, [""; 0],
        "deliveries were sent again after their acknowledgement"
    );
}
