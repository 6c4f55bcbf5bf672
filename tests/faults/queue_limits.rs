//! Kills replicas under load, then checks the limits of a queue against the event log.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use crate::prelude::*;

const LIMITED_QUEUE: &str = "limited";
const MAX_RUNNING: usize = 3;
const RATE_COUNT: usize = 8;
const RATE_PERIOD_MS: u64 = 400;
const DEFAULT_KILL_COUNT: usize = 3;
/// The limited queue's backlog outlasts the run.
const TASKS_PER_KILL: usize = 150;

test_on_both_stores!(
    fn queue_limits_hold_while_replicas_are_killed(store: Store) {
        let mut servers = vec![Server::start(store, "")];
        if store == Store::Postgres {
            servers.extend([(); 2].map(|()| servers[0].start_replica()));
        }
        let settings = QueueSettings {
            max_running: MAX_RUNNING as i32,
            rate: new_rate(RATE_COUNT as i32, RATE_PERIOD_MS),
            ..default()
        };
        servers[0].set_queue(LIMITED_QUEUE, settings);
        let start_cursor = servers[0].call_ok(ListRequest::default()).cursor;
        let kill_count = read_env_number("TASKLEASE_KILLS", DEFAULT_KILL_COUNT);
        let build_spec = |queue: &str, owner_key: &str| TaskSpec {
            queue: queue.into(),
            owner_key: owner_key.into(),
            ..spec_with_attempts(1000)
        };
        for owner_key in ["ann", "bob"].repeat(kill_count) {
            servers[0].create_tasks(&build_spec(LIMITED_QUEUE, owner_key), TASKS_PER_KILL / 2);
        }

        let clients = Vec::from_iter(servers.iter().map(|server| TestClient::clone(server)));
        let is_running = AtomicBool::new(true);
        thread::scope(|scope| {
            for _ in 0..2 * MAX_RUNNING {
                scope.spawn(|| run_worker(&clients, &is_running));
            }
            let fault_thread = scope.spawn(|| {
                for index in 0..kill_count {
                    let server = &mut servers[index % clients.len()];
                    // These tasks are newer than the limited queue's backlog, and share its workers.
                    for id in server.create_tasks(&build_spec("default", "ann"), 20) {
                        server.wait_for_status(&id, Succeeded);
                    }
                    sleep_ms(fastrand::u64(..RATE_PERIOD_MS));
                    server.restart();
                }
            });
            let outcome = fault_thread.join();
            is_running.store(false, Relaxed);
            outcome.unwrap();
        });
        check_limits(&read_limited_queue_events(&clients[0], start_cursor));
    }
);

/// Ignores errors, so a lease whose reply or Finalize is lost expires.
fn run_worker(clients: &[TestClient], is_running: &AtomicBool) {
    let choose_client = || fastrand::choice(clients).unwrap();
    while is_running.load(Relaxed) {
        let request = ClaimRequest {
            queues: to_strings(&[LIMITED_QUEUE, "default"]),
            max_tasks: 4,
            wait: duration_ms(200),
            lease_ttl: duration_ms(300),
            ..default()
        };
        let reply = choose_client().call(request).unwrap_or_default();
        sleep_ms(fastrand::u64(5..40));
        for lease in reply.leases {
            let _ = choose_client().call(finalize_request(&lease, Succeeded));
        }
    }
}

fn read_limited_queue_events(client: &TestClient, cursor: String) -> Vec<Event> {
    let marker_id = client.create_task(spec_with_queue(LIMITED_QUEUE)).id;
    let mut stream = client.open_stream(WatchRequest {
        filter: Some(TaskFilter {
            queues: to_strings(&[LIMITED_QUEUE]),
            ..default()
        }),
        cursor,
        ..default()
    });
    let mut events = Vec::<Event>::new();
    while events.iter().all(|event| event.task_id != marker_id) {
        events.extend(stream.next_message().unwrap().events);
    }
    events
}

fn check_limits(events: &[Event]) {
    let mut running_ids = BTreeSet::new();
    let mut max_running = 0;
    for event in events {
        if event.status() == Running {
            running_ids.insert(&event.task_id);
        } else {
            running_ids.remove(&event.task_id);
        }
        max_running = max_running.max(running_ids.len());
    }
    assert_eq!(max_running, MAX_RUNNING);

    let starts = events
        .iter()
        .filter(|event| event.r#type() == EventType::Started);
    let start_times = Vec::from_iter(starts.map(|event| to_system_time(event.time)));
    assert!(start_times.len() > RATE_COUNT);
    for window in start_times.windows(RATE_COUNT + 1) {
        let earliest_time = window[0] + Duration::from_millis(RATE_PERIOD_MS);
        assert!(window[RATE_COUNT] >= earliest_time, "{window:?}");
    }
    println!(
        "{} starts, at most {max_running} running",
        start_times.len()
    );
}
