//! The engine's side of a transaction: begin a batch, run handlers, load what they miss, finish.

use std::{mem, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::{Tables, Transaction, TxError, TxResult, event_log};
use crate::{
    kv::{Key, Query, QueryKind, QueryRow, Record},
    model::{
        StoreMetadata, WallTime, WriteSet, event::EventBatch, task::State,
        telemetry_record::TelemetryRecord,
    },
};

/// A larger cache is reduced to [`RETAINED_CACHE_BYTES`] after the batch.
const MAX_CACHE_BYTES: usize = 24 << 20;
const RETAINED_CACHE_BYTES: usize = 12 << 20;
/// A batch is full once it has made this many changes, or added this many bytes to a full cache.
const MAX_BATCH_CHANGES: usize = 8192;
const MAX_BATCH_BYTES: usize = 8 << 20;

impl Transaction {
    /// Starts a batch from the store's current `metadata`.
    pub fn begin_batch(&mut self, metadata: StoreMetadata, now: WallTime) {
        let committed = &self.committed_metadata;
        self.is_cache_warm =
            metadata.version == committed.version && metadata.commit_time == committed.commit_time;
        if !self.is_cache_warm {
            self.tables = Tables::default();
        }
        let was_restored_from_backup = metadata.last_id < committed.last_id;
        if was_restored_from_backup {
            self.usage_totals.clear();
        }
        self.set_time(&metadata, now);
        self.last_id = metadata.last_id;
        self.telemetry_records.clear();
        self.planned_row_count = 0;
        self.committed_metadata = Arc::new(metadata);
        self.metadata = self.committed_metadata.clone();
    }

    /// Runs `handler` and the reconciliation that it enqueued, as one savepoint. Its events name
    /// `actor`.
    pub fn run_handler<T>(
        &mut self,
        actor: &str,
        handler: impl FnOnce(&mut Self) -> TxResult<T>,
    ) -> TxResult<T> {
        self.awaited_topics.clear();
        self.delayed_topics.clear();
        self.reconcile_queue.clear();
        self.cascade = Default::default();
        actor.clone_into(&mut self.actor);
        self.must_run_again = false;
        let missing_row_count = self.missing_rows.len();
        let result = self.with_savepoint(|tx| {
            tx.load_active_policy()?;
            let response = handler(tx)?;
            tx.reconcile_pending()?;
            Ok(response)
        });
        if let Err(TxError::CacheMiss) = result {
            // A handler that continues after a miss may look for a row that it would have inserted.
            self.missing_rows.truncate(missing_row_count);
        }
        result
    }

    /// Returns `true` if the last handler called [`Self::request_rerun`].
    pub fn must_run_again(&self) -> bool {
        self.must_run_again
    }

    /// Returns the topics that the last handler awaits.
    pub fn take_awaited_topics(&mut self) -> Vec<Key> {
        mem::take(&mut self.awaited_topics)
    }

    /// Returns what the last handler passed to [`Self::notify_topic_after`].
    pub fn take_delayed_topics(&mut self) -> Vec<(Key, Duration)> {
        mem::take(&mut self.delayed_topics)
    }

    /// Every topic that this batch has notified, in order.
    pub fn notified_topics(&self) -> &[Key] {
        &self.notified_topics
    }

    pub fn take_telemetry_records(&mut self) -> Vec<TelemetryRecord> {
        mem::take(&mut self.telemetry_records)
    }

    /// Returns `true` if the batch has reached `limit_multiplier` times its size limit.
    pub fn is_batch_full(&self, limit_multiplier: usize) -> bool {
        self.change_log.len().max(self.planned_row_count) >= limit_multiplier * MAX_BATCH_CHANGES
            || self.tables.size_bytes() >= MAX_CACHE_BYTES + limit_multiplier * MAX_BATCH_BYTES
    }

    /// Returns the queries for what handlers have missed. Applying their results may add more.
    pub fn take_queries(&mut self) -> Vec<Query> {
        self.planned_row_count = 0;
        let pending = self
            .key_query_results
            .iter()
            .filter(|(_, result)| result.is_none());
        let mut queries = pending.map(|(query, _)| query.clone()).collect();
        for table in self.tables.all_mut() {
            table.take_queries(&mut queries);
        }
        queries
    }

    pub fn apply_query_result(&mut self, query: Query, rows: Vec<QueryRow>) {
        if !matches!(
            query.kind,
            QueryKind::RowsById(_) | QueryKind::ScanRows { .. } | QueryKind::ScanGroups { .. }
        ) {
            self.key_query_results.insert(query, Some(rows.into()));
            return;
        }
        if query.table == State::TABLE {
            // A handler that reads a task's state almost always reads its spec next.
            for row in &rows {
                self.tables.task_specs.prefetch(row.id);
            }
        }
        let mut tables = self.tables.all_mut().into_iter();
        if let Some(table) = tables.find(|table| table.name() == query.table) {
            table.apply_query_result(query.kind, &rows);
        }
    }

    /// Returns what to commit, if anything changed, and the events to publish afterwards. If the
    /// commit fails, call [`Self::discard_uncommitted`].
    pub fn finish_batch(&mut self) -> (Option<WriteSet>, EventBatch) {
        let has_changes = mem::take(&mut self.must_commit)
            || !self.change_log.is_empty()
            || self.metadata != self.committed_metadata;
        let after = self.metadata.log_position;
        let events = mem::take(&mut self.events);
        let mut topics = mem::take(&mut self.notified_topics);
        let mut write_set = None;
        if has_changes {
            topics.sort();
            topics.dedup();
            event_log::append_pages(self, &events, &topics);
            write_set = Some(self.take_write_set());
        }
        self.change_log.clear();
        (
            write_set,
            EventBatch {
                after,
                until: self.metadata.log_position,
                events,
            },
        )
    }

    fn take_write_set(&mut self) -> WriteSet {
        let metadata = StoreMetadata {
            version: self.metadata.version + 1,
            last_id: self.last_id,
            commit_time: self.now,
            ..StoreMetadata::clone(&self.metadata)
        };
        self.committed_metadata = Arc::new(metadata.clone());
        let tables = self
            .tables
            .all_mut()
            .into_iter()
            .filter_map(|table| table.take_write_set());
        WriteSet {
            metadata,
            tables: tables.collect(),
        }
    }

    /// Evicts what the finished batch used and the next is unlikely to need.
    pub fn evict_unpinned_rows(&mut self) {
        let Tables {
            task_specs,
            task_states,
            ..
        } = &mut self.tables;
        let touched_ids = task_states
            .touched_ids()
            .iter()
            .chain(task_specs.touched_ids())
            .copied();
        let unpinned_ids: Vec<_> = touched_ids
            .filter(|&id| {
                !task_states
                    .get_cached(id)
                    .is_some_and(|state| state.is_pinned())
            })
            .collect();
        for id in unpinned_ids {
            task_specs.evict_row(id);
        }
        for table in self.tables.all_mut() {
            table.evict_unpinned_rows();
        }
        self.key_query_results.clear();
        if self.tables.size_bytes() > MAX_CACHE_BYTES {
            self.evict_least_recently_used();
        }
    }

    /// Keeps the rows of as many recent batches as fit in [`RETAINED_CACHE_BYTES`].
    fn evict_least_recently_used(&mut self) {
        let mut bytes_by_batch = FxHashMap::default();
        for table in self.tables.all_mut() {
            table.add_sizes_by_batch(&mut bytes_by_batch);
        }
        let mut batch_sizes = Vec::from_iter(bytes_by_batch);
        batch_sizes.sort_unstable();
        let mut total_bytes = 0;
        let newest_evicted = batch_sizes.into_iter().rfind(|(_, size_bytes)| {
            total_bytes += size_bytes;
            total_bytes > RETAINED_CACHE_BYTES
        });
        if let Some((batch_number, _)) = newest_evicted {
            for table in self.tables.all_mut() {
                table.evict_rows_unused_since(batch_number);
            }
        }
    }

    /// Drops everything that the store may not have.
    pub fn discard_uncommitted(&mut self) {
        *self = Self {
            active_policy: self.active_policy.to_unconfirmed(),
            ..Self::new(self.dispatch)
        };
    }
}
