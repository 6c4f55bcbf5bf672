//! Sends concurrent calls through the writers, and reconstructs the serial order of their effects.
//!
//! The driver sees a writer only from outside: each run of a handler, each commit that reaches the
//! store, and each reply. It asserts that those agree, and that no long poll misses work.

use std::{collections::BTreeMap, iter::Sum};

use parking_lot::Mutex;
use tasklease::internal::{
    engine::{WriteOptions, run_to_completion},
    store::memory::CommitRecord,
    tx::TxError,
};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use crate::{
    call::{Call, Reply},
    prelude::*,
    service::Service,
};

/// Longer than the log tailer's minimum interval between notifications.
const QUIESCENCE_INTERVAL: Duration = Duration::from_millis(3);
/// Large enough for one queued call to start a speculative batch.
const REQUEST_BYTES: usize = 512;

/// Numbers calls in order of submission. Its text is the actor of the call's events.
pub type CallId = usize;

pub struct Driver {
    pub service: Service,
    pub coverage: Coverage,
    calls_in_flight: BTreeMap<CallId, CallInFlight>,
    execution_log: Arc<Mutex<ExecutionLog>>,
    /// When the last submitted call reaches its replica.
    last_arrival_time: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
pub struct SendOptions {
    pub replica_index: usize,
    pub arrival_delay: Duration,
    /// Applies only to a long poll.
    pub poll_timeout: Duration,
}

/// Calls that took effect together, in order, and what they committed.
pub struct Batch {
    pub calls: Vec<CompletedCall>,
    pub write_set: Option<WriteSet>,
}

pub struct CompletedCall {
    pub call: Call,
    pub replica_index: usize,
    /// The last run of its handler. It has a result even if an ambiguous commit hid the reply.
    pub execution: Execution,
}

/// A run of a handler that did not miss the cache.
pub struct Execution {
    pub call_id: CallId,
    pub time: WallTime,
    pub result: ApiResult<Reply>,
    sequence_number: usize,
    /// The store version on which its batch was based.
    base_version: u64,
    is_speculative: bool,
}

/// How often each of the writer's paths was observed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Coverage {
    pub calls: usize,
    /// Commits with two or more calls that are not long polls.
    pub group_commits: usize,
    /// Calls whose speculative run was committed.
    pub speculations: usize,
    /// Calls whose speculative run was discarded because another replica committed.
    pub write_conflicts: usize,
    /// Long polls that found nothing at first, and then returned work.
    pub wakeups: usize,
    pub poll_timeouts: usize,
    pub failed_commits: usize,
    pub ambiguous_commits: usize,
    pub cold_cache_runs: usize,
    pub panicking_calls: usize,
    pub panicking_tasks: usize,
    pub damaged_rows: usize,
}

struct CallInFlight {
    call: Call,
    options: SendOptions,
    deadline: Option<Instant>,
    executions: Vec<Execution>,
    /// Returns the reply, which is an execution's `sequence_number`, and its arrival time.
    task: JoinHandle<(ApiResult<usize>, Instant)>,
}

#[derive(Default)]
struct ExecutionLog {
    total_count: usize,
    unprocessed: Vec<Execution>,
}

impl Driver {
    pub fn new(service: Service) -> Self {
        Self {
            service,
            coverage: Coverage::default(),
            calls_in_flight: BTreeMap::new(),
            execution_log: Arc::default(),
            last_arrival_time: None,
        }
    }

    pub fn next_call_id(&self) -> CallId {
        self.coverage.calls
    }

    /// The calls that outlast [`Self::run_until_quiescent`] are all waiting long polls.
    pub fn list_calls_in_flight(&self) -> Vec<CallId> {
        self.calls_in_flight.keys().copied().collect()
    }

    /// Nothing runs until [`Self::run_until_quiescent`].
    pub fn send_call(&mut self, call: Call, options: SendOptions) -> CallId {
        let _context = self.service.runtime.enter();
        let call_id = self.next_call_id();
        self.coverage.calls += 1;
        let mut write_options = if call.is_long_poll {
            WriteOptions::long_poll(options.arrival_delay + options.poll_timeout)
        } else {
            WriteOptions::NORMAL
        };
        write_options.size_bytes = REQUEST_BYTES;
        let handler = self.wrap_handler(call_id, &call);
        let engine = self.service.engines[options.replica_index].clone();
        let task = self.service.spawn_task(async move {
            if !options.arrival_delay.is_zero() {
                sleep(options.arrival_delay).await;
            }
            let actor = Caller::operator(&call_id.to_string());
            let reply = engine.write(write_options, actor, handler).await;
            (reply, Instant::now())
        });
        self.last_arrival_time = self
            .last_arrival_time
            .max(Some(Instant::now() + options.arrival_delay));
        let in_flight = CallInFlight {
            call,
            options,
            deadline: write_options.deadline,
            executions: Vec::new(),
            task,
        };
        self.calls_in_flight.insert(call_id, in_flight);
        call_id
    }

    /// Restores notifications between replicas, and lets their log tailers catch up. One that has
    /// lagged past the log's retention ends its replica's long polls early, so call this first.
    pub fn reconnect_listeners(&self) {
        self.service.database.reconnect_listeners();
        self.service
            .runtime
            .block_on(async { sleep(QUIESCENCE_INTERVAL).await });
    }

    /// Disconnects the caller of a waiting long poll, whose handler must then never run again.
    pub fn cancel_call(&mut self, call_id: CallId) {
        let task = self.calls_in_flight.remove(&call_id).unwrap().task;
        task.abort();
        // The poll may have timed out since the last batch.
        if let Err(error) = self.service.runtime.block_on(task) {
            assert!(error.is_cancelled());
        }
    }

    /// Runs until every replica is writable and idle, and returns what took effect, in order.
    /// At most one commit may have a fault.
    pub fn run_until_quiescent(&mut self) -> Vec<Batch> {
        let wait = async { timeout(MINUTE, self.wait_for_quiescence()).await };
        self.service
            .runtime
            .block_on(wait)
            .expect("the writers did not become quiescent");
        for execution in self.execution_log.lock().unprocessed.drain(..) {
            let in_flight = self.calls_in_flight.get_mut(&execution.call_id);
            in_flight
                .expect("a handler ran after its call ended")
                .executions
                .push(execution);
        }

        let mut commits = self.service.database.take_commit_records();
        let mut completed_calls = Vec::new();
        let finished = Vec::from_iter(
            self.calls_in_flight
                .extract_if(.., |_, call| call.task.is_finished()),
        );
        for (_, in_flight) in finished {
            completed_calls.extend(self.complete_call(in_flight, &commits));
        }
        for commit in &commits {
            self.coverage.failed_commits += usize::from(commit.fault == Some(CommitFault::Failed));
            self.coverage.ambiguous_commits +=
                usize::from(commit.fault == Some(CommitFault::Ambiguous));
        }
        commits.retain(|commit| commit.fault != Some(CommitFault::Failed));
        self.check_waiting_polls();
        let batches = order_batches(completed_calls, commits);
        self.coverage.group_commits += batches
            .iter()
            .filter(|batch| batch.is_group_commit())
            .count();
        batches
    }

    /// Returns what `call` would commit if it were sent next, computed with an empty cache.
    pub fn run_with_cold_cache(&mut self, call: &Call) -> Option<WriteSet> {
        self.coverage.cold_cache_runs += 1;
        let engine = &self.service.engines[0];
        self.service.runtime.block_on(async {
            let (mut snapshot, start) = engine.store.begin_snapshot().await.unwrap();
            let mut tx = Transaction::new(&handlers::DISPATCH);
            tx.active_policy = engine.status().active_policy.clone();
            tx.begin_batch(start.metadata, start.now);
            tx.detect_downtime();
            let actor = self.next_call_id().to_string();
            let run = run_to_completion(&mut tx, &mut snapshot, &actor, &*call.handler);
            // A rejected call is compared too: it must write nothing.
            let _ = run.await.unwrap();
            tx.finish_batch().0
        })
    }

    /// Returns a handler that logs each run of `call`, and responds with the run's sequence number.
    fn wrap_handler(
        &self,
        call_id: CallId,
        call: &Call,
    ) -> impl Fn(&mut Transaction, &Caller) -> TxResult<usize> + use<> {
        let handler = call.handler.clone();
        let database = self.service.database.clone();
        let execution_log = self.execution_log.clone();
        move |tx, _| {
            // Reconciliation can also miss the cache or reject, so the result is not final before it.
            let run = |tx: &mut Transaction| {
                handler(tx).and_then(|reply| tx.reconcile_pending().map(|()| reply))
            };
            let result = match tx.with_savepoint(run) {
                Ok(reply) => Ok(reply),
                Err(TxError::Rejected(error)) => Err(error),
                Err(TxError::CacheMiss) => return Err(TxError::CacheMiss),
            };
            let mut log = execution_log.lock();
            let sequence_number = log.total_count;
            let response = get_expected_reply(&result, sequence_number);
            let base_version = tx.committed_metadata().version;
            log.total_count += 1;
            log.unprocessed.push(Execution {
                call_id,
                time: tx.now(),
                result,
                sequence_number,
                base_version,
                is_speculative: base_version > database.get_version(),
            });
            Ok(response?)
        }
    }

    async fn wait_for_quiescence(&self) {
        let database = &self.service.database;
        let measure_progress = || {
            (
                database.get_version(),
                self.execution_log.lock().total_count,
            )
        };
        loop {
            let progress = measure_progress();
            let have_calls_arrived = self.last_arrival_time <= Some(Instant::now());
            sleep(QUIESCENCE_INTERVAL).await;
            for engine in self
                .service
                .engines
                .iter()
                .filter(|engine| !engine.is_writable())
            {
                engine
                    .watch_status()
                    .wait_for(|status| status.is_writable)
                    .await
                    .unwrap();
            }
            if have_calls_arrived && !database.is_write_locked() && measure_progress() == progress {
                return;
            }
        }
    }

    /// Checks the reply of a finished call. Returns `None` if the call had no effect.
    fn complete_call(
        &mut self,
        in_flight: CallInFlight,
        commits: &[CommitRecord],
    ) -> Option<CompletedCall> {
        let CallInFlight {
            call,
            options,
            deadline,
            mut executions,
            task,
        } = in_flight;
        let replica_index = options.replica_index;
        let (reply, reply_time) = self.service.runtime.block_on(task).unwrap();
        let execution = executions.pop();
        if reply
            .as_ref()
            .is_err_and(|error| error.reason == ErrorReason::StoreUnavailable)
        {
            let commit = commits
                .iter()
                .find(|commit| commit.replica_index == replica_index && commit.fault.is_some())
                .unwrap_or_else(|| {
                    panic!("{:?} got STORE_UNAVAILABLE without a fault", call.request)
                });
            let execution = execution?;
            let was_applied = commit.fault == Some(CommitFault::Ambiguous)
                && execution.base_version == get_base_version(commit);
            return was_applied.then_some(CompletedCall {
                call,
                replica_index,
                execution,
            });
        }

        let execution =
            execution.unwrap_or_else(|| panic!("{:?} got {reply:?} without a run", call.request));
        let expected_reply = get_expected_reply(&execution.result, execution.sequence_number);
        assert_eq!(
            reply, expected_reply,
            "the reply is not from the handler's last run"
        );
        if let Some(deadline) = deadline
            && has_found_nothing(&execution)
        {
            assert!(
                reply_time >= deadline,
                "a long poll returned nothing before its deadline"
            );
            self.coverage.poll_timeouts += usize::from(!options.poll_timeout.is_zero());
        }
        self.coverage
            .count_call(&executions, &execution, replica_index, commits);
        Some(CompletedCall {
            call,
            replica_index,
            execution,
        })
    }

    /// Runs the handler of each waiting long poll on a snapshot, where it must find nothing.
    fn check_waiting_polls(&self) {
        let _context = self.service.runtime.enter();
        for CallInFlight {
            call,
            options,
            deadline,
            ..
        } in self.calls_in_flight.values()
        {
            assert!(
                *deadline >= Some(Instant::now()),
                "{:?} got no reply",
                call.request
            );
            let read = self.service.engines[options.replica_index].read(|tx| {
                let mut reply = (call.handler)(tx)?;
                // The timer that ends a wait for a rate does not follow the store's fake clock.
                if let Reply::Leases(leases) = &mut reply {
                    let get_settings = |lease: &Lease| {
                        tx.metadata().get_queue_settings(&lease.task().spec().queue)
                    };
                    leases.retain(|lease| get_settings(lease).rate.is_none());
                }
                Ok(reply)
            });
            let reply = self.service.runtime.block_on(read).unwrap();
            assert!(
                !reply.has_work(),
                "{:?} waits while work is available",
                call.request
            );
        }
    }
}

impl Batch {
    fn is_group_commit(&self) -> bool {
        let regular_calls = self
            .calls
            .iter()
            .filter(|completed| !completed.call.is_long_poll);
        self.write_set.is_some() && regular_calls.count() >= 2
    }
}

impl Coverage {
    fn count_call(
        &mut self,
        earlier_runs: &[Execution],
        last_run: &Execution,
        replica_index: usize,
        commits: &[CommitRecord],
    ) {
        let had_conflict = |run: &Execution| {
            let is_next_commit =
                |commit: &&CommitRecord| get_base_version(commit) == run.base_version;
            run.is_speculative
                && commits
                    .iter()
                    .find(is_next_commit)
                    .is_some_and(|commit| commit.replica_index != replica_index)
        };
        let has_waited = earlier_runs
            .iter()
            .any(|run| !run.is_speculative && has_found_nothing(run));
        let has_work = last_run.result.as_ref().is_ok_and(Reply::has_work);
        self.speculations += usize::from(last_run.is_speculative);
        self.write_conflicts += usize::from(earlier_runs.iter().any(had_conflict));
        self.wakeups += usize::from(has_waited && has_work);
    }
}

impl Sum for Coverage {
    fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
        items.fold(Self::default(), |total, item| Self {
            calls: total.calls + item.calls,
            group_commits: total.group_commits + item.group_commits,
            speculations: total.speculations + item.speculations,
            write_conflicts: total.write_conflicts + item.write_conflicts,
            wakeups: total.wakeups + item.wakeups,
            poll_timeouts: total.poll_timeouts + item.poll_timeouts,
            failed_commits: total.failed_commits + item.failed_commits,
            ambiguous_commits: total.ambiguous_commits + item.ambiguous_commits,
            cold_cache_runs: total.cold_cache_runs + item.cold_cache_runs,
            panicking_calls: total.panicking_calls + item.panicking_calls,
            panicking_tasks: total.panicking_tasks + item.panicking_tasks,
            damaged_rows: total.damaged_rows + item.damaged_rows,
        })
    }
}

/// A call that ran on version `v` belongs to commit `v + 1` if its replica made that commit.
/// Otherwise it wrote nothing, and precedes that commit.
fn order_batches(mut calls: Vec<CompletedCall>, commits: Vec<CommitRecord>) -> Vec<Batch> {
    calls.sort_by_key(|call| (call.execution.base_version, call.execution.sequence_number));
    let mut batches = Vec::new();
    for commit in commits {
        let base_version = get_base_version(&commit);
        let (committed_calls, read_only_calls) = calls
            .extract_if(.., |call| call.execution.base_version <= base_version)
            .partition(|call| {
                call.execution.base_version == base_version
                    && call.replica_index == commit.replica_index
            });
        batches.push(Batch {
            calls: read_only_calls,
            write_set: None,
        });
        batches.push(Batch {
            calls: committed_calls,
            write_set: Some(commit.write_set),
        });
    }
    batches.push(Batch {
        calls,
        write_set: None,
    });
    batches
}

fn get_base_version(commit: &CommitRecord) -> u64 {
    commit.write_set.metadata.version - 1
}

fn get_expected_reply(result: &ApiResult<Reply>, sequence_number: usize) -> ApiResult<usize> {
    result
        .as_ref()
        .map(|_| sequence_number)
        .map_err(Clone::clone)
}

fn has_found_nothing(execution: &Execution) -> bool {
    execution
        .result
        .as_ref()
        .is_ok_and(|reply| !reply.has_work())
}
