//! Clients that retry through faults and record every reply.
//!
//! Methods that return an `Option` return `None` once [`Clients::stop`] is called.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tasklease::client::generate_id;
use tonic::Status;

use crate::{
    output::{OutputHistory, create_final_chunk},
    prelude::*,
    webhooks::WEBHOOK_OWNER_KEY,
};

/// Served by a `tasklease worker` process that returns each task's input as its result.
pub const SHELL_QUEUE: &str = "shell";
const OWNER_KEY: &str = "ann";
const SCHEDULE_NAME: &str = "each-second";
const RETRY_DELAY_MS: u64 = 20;

/// Everything that the servers acknowledged or streamed to the clients.
#[derive(Default)]
pub struct History {
    pub task_ids_by_run_id: BTreeMap<String, String>,
    /// By task id and attempt.
    pub lease_tokens: BTreeMap<(String, i32), BTreeSet<String>>,
    pub results: Vec<AcknowledgedResult>,
    /// Each task as Cancel returned it.
    pub cancelled_tasks: Vec<Task>,
    /// The outcome of each Finalize with a superseded lease. An error holds its reason.
    pub stale_lease_outcomes: Vec<Result<(), String>>,
    pub events: Vec<Event>,
    /// By task id and the revision of the ENDED event.
    pub delivery_ids: BTreeMap<(String, i64), BTreeSet<String>>,
    /// Deliveries received on a stream that was opened after their acknowledgement.
    pub redelivered_ids: Vec<String>,
    /// The schedule's first fire time, in Unix seconds.
    pub first_instant: Option<i64>,
    /// By scheduled time and task id.
    pub fires: BTreeMap<(i64, String), Fire>,
    /// Each acknowledged provider pause reported one call, to a model with a unique name.
    pub outage_models: Vec<String>,
    pub sent_messages: crate::messages::SentMessages,
    pub output: OutputHistory,
    pub store_unavailable_count: usize,
    /// Leases that a worker left to expire, by task id.
    abandoned_leases: BTreeMap<String, Lease>,
}

pub struct AcknowledgedResult {
    pub task_id: String,
    pub attempt: i32,
    pub result: String,
}

pub struct Clients {
    connections: Vec<TestClient>,
    history: Mutex<History>,
    is_creating: AtomicBool,
    is_running: AtomicBool,
}

/// Returns `true` with probability `1 / denominator`.
fn sample_one_in(denominator: u8) -> bool {
    fastrand::u8(..denominator) == 0
}

impl Clients {
    pub fn new(addresses: &[String]) -> Self {
        let connections = addresses
            .iter()
            .map(|address| TestClient::connect(address, ROOT_TOKEN))
            .collect();
        Self {
            connections,
            history: default(),
            is_creating: true.into(),
            is_running: true.into(),
        }
    }

    pub fn lock_history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    /// Ends [`Self::run_creator`] and [`Self::run_scheduler`].
    pub fn stop_creating(&self) {
        self.is_creating.store(false, Relaxed);
    }

    pub fn is_creating(&self) -> bool {
        self.is_creating.load(Relaxed) && self.is_running.load(Relaxed)
    }

    pub fn stop(&self) {
        self.is_running.store(false, Relaxed);
    }

    pub fn is_running(&self) -> bool {
        self.is_running.load(Relaxed)
    }

    fn choose_connection(&self) -> &TestClient {
        fastrand::choice(&self.connections).unwrap()
    }

    /// Retries `request` after transport errors and STORE_UNAVAILABLE.
    pub fn call_with_retry<K, R: Rpc<K> + Clone>(
        &self,
        request: R,
    ) -> Option<Result<R::Reply, Status>> {
        while self.is_running() {
            match self.choose_connection().call(request.clone()) {
                Err(status) if get_error_reason(&status) == "STORE_UNAVAILABLE" => {
                    self.lock_history().store_unavailable_count += 1
                }
                Err(status) if get_error_reason(&status).is_empty() => {}
                outcome => return Some(outcome),
            }
            sleep_ms(RETRY_DELAY_MS);
        }
        None
    }

    /// Creates tasks, some of which depend on the previous ones, and cancels some of them.
    pub fn run_creator(&self) -> Option<()> {
        let mut dependency_ids = Vec::new();
        while self.is_creating.load(Relaxed) {
            let run_id = generate_id();
            let repeat_count = if sample_one_in(10) { 400 } else { 1 };
            let queue = if sample_one_in(16) { SHELL_QUEUE } else { "" };
            let owner_key = if sample_one_in(4) {
                WEBHOOK_OWNER_KEY
            } else {
                OWNER_KEY
            };
            let spec = TaskSpec {
                run_id: run_id.clone(),
                input: run_id.repeat(repeat_count),
                queue: queue.into(),
                owner_key: owner_key.into(),
                depends_on: dependency_ids.clone(),
                ..spec_with_attempts(1000)
            };
            let id = self
                .call_with_retry(create_request(spec))?
                .unwrap()
                .task?
                .id;
            self.lock_history()
                .task_ids_by_run_id
                .insert(run_id, id.clone());
            if sample_one_in(3) {
                dependency_ids.push(id.clone());
            } else {
                dependency_ids.clear();
            }
            if sample_one_in(16) {
                let request = CancelRequest {
                    task: task_ref(&id),
                    force: true,
                    ..default()
                };
                let reply = self
                    .call_with_retry(request)?
                    .expect("an acknowledged task is missing");
                self.lock_history().cancelled_tasks.extend(reply.task);
            }
            sleep_ms(fastrand::u64(..100));
        }
        Some(())
    }

    /// Pauses a new task until a person acts, and returns its id.
    pub fn ask_question(&self) -> Option<String> {
        let spec = TaskSpec {
            run_id: generate_id(),
            owner_key: WEBHOOK_OWNER_KEY.into(),
            notify_policy: NotifyPolicy::Silent.into(),
            ..spec_with_queue("questions")
        };
        let reply = self.call_with_retry(create_request(spec))?.unwrap();
        let id = reply.task?.id;
        let request = PauseRequest {
            blocker: Some(new_blocker(PauseReason::NeedsInput)),
            ..owner_pause_request(&id)
        };
        self.call_with_retry(request)?.unwrap();
        Some(id)
    }

    pub fn cancel_task(&self, id: &str) -> Option<()> {
        let request = CancelRequest {
            task: task_ref(id),
            ..default()
        };
        self.call_with_retry(request)?.unwrap();
        Some(())
    }

    /// Creates a schedule and polls its fires, since the server keeps only the latest ones.
    pub fn run_scheduler(&self) -> Option<()> {
        let schedule = Some(Schedule {
            name: SCHEDULE_NAME.into(),
            expression: "* * * * * *".into(),
            target: Some(schedule::Target::Task(spec_with_attempts(1000))),
            overlap: Overlap::Allow.into(),
            ..default()
        });
        let reply = self
            .call_with_retry(ScheduleSetRequest { schedule })?
            .unwrap();
        self.lock_history().first_instant = Some(reply.schedule?.next_time?.seconds);
        while self.is_creating.load(Relaxed) {
            self.record_fires()?;
            sleep_ms(1000);
        }
        let pause_request = SchedulePauseRequest {
            name: SCHEDULE_NAME.into(),
            paused: true,
        };
        self.call_with_retry(pause_request)?.unwrap();
        self.record_fires()
    }

    fn record_fires(&self) -> Option<()> {
        let request = ScheduleGetRequest {
            name: SCHEDULE_NAME.into(),
        };
        for fire in self.call_with_retry(request)?.unwrap().fires {
            let key = (fire.scheduled_time?.seconds, fire.task_id.clone());
            self.lock_history().fires.insert(key, fire);
        }
        Some(())
    }

    pub fn run_worker(&self) -> Option<()> {
        loop {
            let request = ClaimRequest {
                request_id: generate_id(),
                wait: duration_ms(200),
                lease_ttl: duration_ms(500),
                max_tasks: 4,
                ..default()
            };
            for lease in self.call_with_retry(request)?.unwrap().leases {
                self.process_lease(lease)?;
            }
        }
    }

    /// Finalizes or pauses the attempt, or abandons it so that its lease expires.
    fn process_lease(&self, lease: Lease) -> Option<()> {
        let task_id = lease.id().to_owned();
        let attempt = lease.task().attempt;
        self.lock_history()
            .lease_tokens
            .entry((task_id.clone(), attempt))
            .or_default()
            .insert(lease.token.clone());

        let abandoned_lease = self.lock_history().abandoned_leases.remove(&task_id);
        if let Some(stale_lease) = abandoned_lease
            && stale_lease.task().attempt < attempt
        {
            let outcome = self
                .call_with_retry(finalize_request(&stale_lease, Succeeded))?
                .map(drop)
                .map_err(|status| get_error_reason(&status));
            self.lock_history().stale_lease_outcomes.push(outcome);
        }
        self.write_output(&lease)?;
        if sample_one_in(8) {
            self.lock_history().abandoned_leases.insert(task_id, lease);
            return Some(());
        }

        if sample_one_in(32) {
            return self.pause_for_provider(&lease);
        }

        let result = generate_id();
        let request = FinalizeRequest {
            result: result.clone(),
            output: Some(create_final_chunk(&lease)),
            ..finalize_request(&lease, Succeeded)
        };
        match self.call_with_retry(request)? {
            Ok(_) => self.lock_history().results.push(AcknowledgedResult {
                task_id,
                attempt,
                result,
            }),
            Err(status) => assert_reason(&status, "LEASE_LOST"),
        }
        Some(())
    }

    fn pause_for_provider(&self, lease: &Lease) -> Option<()> {
        let model = generate_id();
        let request = PauseRequest {
            usage: vec![Usage {
                model: model.clone(),
                ..new_usage("", 1)
            }],
            ..worker_pause_request(lease, PauseReason::ProviderUnavailable)
        };
        match self.call_with_retry(request)? {
            Ok(_) => self.lock_history().outage_models.push(model),
            Err(status) => assert_reason(&status, "LEASE_LOST"),
        }
        Some(())
    }

    /// Passes each message of a stream on a random server to `handle_message`, until the stream fails.
    pub fn read_stream<K, R: Rpc<K>>(&self, request: R, mut handle_message: impl FnMut(R::Reply)) {
        let mut stream = self.choose_connection().open_stream(request);
        while self.is_running() {
            match stream.next_message_within(Duration::from_millis(100)) {
                Some(Ok(message)) => handle_message(message),
                Some(Err(status)) => {
                    assert_ne!(
                        get_error_reason(&status),
                        "CURSOR_EXPIRED",
                        "the event log lost streamed events"
                    );
                    sleep_ms(RETRY_DELAY_MS);
                    return;
                }
                None => {}
            }
        }
    }

    pub fn run_watcher(&self, mut cursor: String) {
        while self.is_running() {
            let request = WatchRequest {
                cursor: cursor.clone(),
                ..default()
            };
            self.read_stream(request, |message| {
                cursor = message.cursor;
                self.lock_history().events.extend(message.events);
            });
        }
    }

    pub fn run_delivery_receiver(&self) {
        // The index of the stream on which each delivery was first acknowledged.
        let mut ack_stream_indexes = BTreeMap::new();
        for stream_index in (0..).take_while(|_| self.is_running()) {
            let request = ReceiveDeliveriesRequest {
                owner_keys: to_strings(&[OWNER_KEY]),
                ack_timeout: duration_ms(1000),
                ..default()
            };
            self.read_stream(request, |message| {
                for Delivery { id, event, .. } in message.deliveries {
                    let event = event.unwrap();
                    self.lock_history()
                        .delivery_ids
                        .entry((event.task_id, event.revision))
                        .or_default()
                        .insert(id.clone());
                    if ack_stream_indexes
                        .get(&id)
                        .is_some_and(|&ack_index| ack_index < stream_index)
                    {
                        self.lock_history().redelivered_ids.push(id.clone());
                    }
                    let ack_request = SetDeliveryStatusRequest {
                        delivery_id: id.clone(),
                        status: DeliveryStatus::Delivered.into(),
                        ..default()
                    };
                    if let Some(outcome) = self.call_with_retry(ack_request) {
                        outcome.expect("a received delivery is missing");
                        ack_stream_indexes.entry(id).or_insert(stream_index);
                    }
                }
            });
        }
    }
}
