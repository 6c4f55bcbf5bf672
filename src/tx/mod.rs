//! The transaction that handlers read and write: the cached part of the store, with the changes of
//! the current batch applied.
//!
//! Reading something that is not cached records a query and returns [`TxError::CacheMiss`]. The
//! engine then rolls the handler back, runs the queries, and runs the handler again.

mod batch;
mod clock;
mod controller;
mod damage;
mod error;
pub mod event_log;
#[cfg(feature = "test-internals")]
pub mod failpoint;
pub mod payload;
mod policy;
mod queues;
mod rows;
mod salvage;
mod savepoint;
mod tables;
mod tasks;
pub mod tree;
pub mod view;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

pub use controller::{Controller, Dispatch, ReconcileTarget};
pub use damage::RowStatus;
pub use error::{TxError, TxResult};
pub use policy::ActivePolicy;
use rustc_hash::FxHashMap;
pub use tables::Stored;

/// The first byte of a topic whose notification runs every waiter. That of any other topic stops at
/// the first waiter that finds nothing.
pub const BROADCAST_TOPIC_TAG: u8 = b'*';
use tables::Tables;

use crate::{
    kv::{Query, QueryRow},
    model::{
        Caller, Id, Key, StoreMetadata, WallTime, damage::DamagedRow, event::TaskEvent,
        policy::Policy, telemetry_record::TelemetryRecord, usage::UsageTotal,
    },
};

/// The signature of a function that answers an RPC.
pub type Handler<Request, Response> = fn(&mut Transaction, &Caller, &Request) -> TxResult<Response>;

pub struct Transaction {
    dispatch: &'static Dispatch,

    // Kept between batches.
    tables: Tables,
    committed_metadata: Arc<StoreMetadata>,
    pub active_policy: ActivePolicy,
    /// For each goal, the total of its committed usage rows. Those rows never change, so a total
    /// is never stale.
    pub usage_totals: FxHashMap<Id, UsageTotal>,

    // The state of one batch.
    metadata: Arc<StoreMetadata>,
    last_id: Option<Id>,
    now: WallTime,
    /// The time of the previous batch or commit, on any replica.
    previous_time: WallTime,
    is_cache_warm: bool,
    must_commit: bool,
    /// The [`Stored::TABLE_INDEX`] of each change, oldest first.
    change_log: Vec<usize>,
    /// The results of key scans and counts. `None` marks a query that has yet to run.
    key_query_results: FxHashMap<Query, Option<Arc<[QueryRow]>>>,
    events: Vec<TaskEvent>,
    notified_topics: Vec<Key>,
    telemetry_records: Vec<TelemetryRecord>,
    missing_rows: Vec<DamagedRow>,
    /// An estimate of the rows that the handlers since the last load will read in bulk.
    planned_row_count: usize,

    // The state of one handler.
    actor: String,
    must_run_again: bool,
    awaited_topics: Vec<Key>,
    delayed_topics: Vec<(Key, Duration)>,
    reconcile_queue: BTreeSet<ReconcileTarget>,
    cascade: controller::CascadeUsage,
}

impl Transaction {
    pub fn new(dispatch: &'static Dispatch) -> Self {
        Self {
            dispatch,
            tables: Tables::default(),
            committed_metadata: Arc::default(),
            active_policy: ActivePolicy::default(),
            usage_totals: FxHashMap::default(),
            metadata: Arc::default(),
            last_id: None,
            now: WallTime::MIN,
            previous_time: WallTime::MIN,
            is_cache_warm: false,
            must_commit: false,
            change_log: Vec::new(),
            key_query_results: FxHashMap::default(),
            events: Vec::new(),
            notified_topics: Vec::new(),
            telemetry_records: Vec::new(),
            missing_rows: Vec::new(),
            planned_row_count: 0,
            actor: String::new(),
            must_run_again: false,
            awaited_topics: Vec::new(),
            delayed_topics: Vec::new(),
            reconcile_queue: BTreeSet::new(),
            cascade: Default::default(),
        }
    }

    pub fn metadata(&self) -> &StoreMetadata {
        &self.metadata
    }

    pub fn metadata_mut(&mut self) -> &mut StoreMetadata {
        Arc::make_mut(&mut self.metadata)
    }

    /// The metadata without the changes of the current batch.
    pub fn committed_metadata(&self) -> &StoreMetadata {
        &self.committed_metadata
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.active_policy.policy
    }

    /// Returns `true` if the cache survived from the previous batch, and so is likely to be reused.
    pub fn is_cache_warm(&self) -> bool {
        self.is_cache_warm
    }

    /// The id may differ when the handler runs again after a cache miss, so a handler must not
    /// read an uncached row or range by an id that it allocated.
    pub fn allocate_id(&mut self) -> Id {
        let id = self
            .now
            .to_first_id()
            .max(self.last_id.map_or(Id::MIN, Id::next));
        self.last_id = Some(id);
        id
    }

    /// Makes a long poll wait, and run again when a key that starts with `topic` is notified. If
    /// it times out first, the handler's current response is sent.
    pub fn await_topic(&mut self, topic: Key) {
        self.awaited_topics.push(topic);
    }

    /// If this long poll waits, notifies `topic` on this replica after `delay`.
    pub fn notify_topic_after(&mut self, topic: Key, delay: Duration) {
        self.delayed_topics.push((topic, delay));
    }

    /// Keeps the handler's changes, discards its response, and runs it again. It is for a handler
    /// that has only removed unusable items from the head of a queue.
    pub fn request_rerun(&mut self) {
        self.must_run_again = true;
    }

    /// Counts `row_count` against the batch's size before the rows are loaded, so that one load
    /// does not serve many large trees.
    pub fn plan_bulk_read(&mut self, row_count: usize) {
        self.planned_row_count += row_count;
    }

    pub fn notify_topic(&mut self, topic: Key) {
        if self.notified_topics.last() != Some(&topic) {
            self.notified_topics.push(topic);
        }
    }

    pub fn record_telemetry(&mut self, telemetry_record: TelemetryRecord) {
        self.telemetry_records.push(telemetry_record);
    }

    /// Commits the batch even if it changes nothing, which records that the service was up.
    pub fn force_commit(&mut self) {
        self.must_commit = true;
    }
}
