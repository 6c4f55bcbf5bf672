//! An in-memory store for the simulation, with a fake clock, commit latency and commit faults.
//!
//! Like Postgres, it is shared by replicas that take turns holding a write lock. It is stricter
//! than the SQL stores: a duplicate key, a duplicate insert or an update of a missing row panics.

use std::{
    collections::BTreeMap,
    io, mem,
    ops::{Range, RangeInclusive},
    sync::{Arc, Weak},
    time::Duration,
};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as AsyncMutex, Notify, OwnedMutexGuard},
    time::{Instant, sleep},
};

use super::{Result, Store, TransactionStart};
use crate::{
    kv::{Direction, EncodedRow, Id, IdScan, Key, Query, QueryKind, QueryRow, TableWriteSet},
    model::{StoreMetadata, WallTime, WriteSet},
};

/// The database that the replicas share, and the simulation's handle on it.
#[derive(Clone)]
pub struct MemoryDatabase {
    state: Arc<Mutex<State>>,
    /// Fair, like a Postgres row lock.
    write_lock: Arc<AsyncMutex<()>>,
}

/// One replica's handle on the database.
#[derive(Clone)]
pub struct MemoryStore {
    database: MemoryDatabase,
    replica_index: usize,
}

pub struct WriteConnection {
    store: MemoryStore,
    lock_guard: Option<OwnedMutexGuard<()>>,
}

/// Shares the tables until the next commit, which copies them if a snapshot is still open.
#[derive(Clone, Default)]
pub struct Snapshot(Arc<BTreeMap<&'static str, Table>>);

/// A way in which a commit returns an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommitFault {
    /// The commit is not applied.
    Failed,
    /// The commit is applied.
    Ambiguous,
}

pub struct CommitRecord {
    pub replica_index: usize,
    pub write_set: WriteSet,
    pub fault: Option<CommitFault>,
}

struct State {
    metadata: StoreMetadata,
    tables: Snapshot,
    /// The store's clock read `clock_base` at `clock_start`, and runs with tokio's clock.
    clock_base: WallTime,
    clock_start: Instant,
    rng: Rng,
    commit_latency_millis: RangeInclusive<u64>,
    /// The faults of the next commits, last first.
    planned_faults: Vec<Option<CommitFault>>,
    commit_records: Vec<CommitRecord>,
    listeners: BTreeMap<usize, Weak<Notify>>,
    are_listeners_connected: bool,
}

#[derive(Clone, Default)]
struct Table {
    rows: BTreeMap<Id, StoredRow>,
    indexes: BTreeMap<&'static str, BTreeMap<Vec<u8>, Id>>,
}

#[derive(Clone)]
struct StoredRow {
    keys: Vec<Option<Vec<u8>>>,
    body: Vec<u8>,
}

impl MemoryDatabase {
    /// Call it inside the runtime whose clock the store is to follow. `seed` determines latencies.
    pub fn new(now: WallTime, seed: u64) -> Self {
        let state = State {
            metadata: StoreMetadata::new([7; 32], now),
            tables: Snapshot::default(),
            clock_base: now,
            clock_start: Instant::now(),
            rng: Rng::with_seed(seed),
            commit_latency_millis: 0..=0,
            planned_faults: Vec::new(),
            commit_records: Vec::new(),
            listeners: BTreeMap::new(),
            are_listeners_connected: true,
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            write_lock: Arc::default(),
        }
    }

    /// The counterpart of [`Store::open`].
    pub fn open_store(&self, replica_index: usize) -> (Store, super::WriteConnection) {
        let store = MemoryStore {
            database: self.clone(),
            replica_index,
        };
        let connection = WriteConnection {
            store: store.clone(),
            lock_guard: None,
        };
        (
            Store::Memory(store),
            super::WriteConnection::Memory(connection),
        )
    }

    pub fn now(&self) -> WallTime {
        let state = self.state.lock();
        state.clock_base + state.clock_start.elapsed()
    }

    /// Steps the store's clock, in either direction. Tokio's clock is unaffected.
    pub fn set_clock(&self, now: WallTime) {
        let mut state = self.state.lock();
        state.clock_base = now;
        state.clock_start = Instant::now();
    }

    pub fn set_commit_latency(&self, millis: RangeInclusive<u64>) {
        self.state.lock().commit_latency_millis = millis;
    }

    /// Applies `faults` to the next commits in order, replacing any earlier plan.
    pub fn plan_faults(&self, faults: &[Option<CommitFault>]) {
        self.state.lock().planned_faults = faults.iter().rev().copied().collect();
    }

    /// Drops notifications between replicas until [`Self::reconnect_listeners`].
    pub fn disconnect_listeners(&self) {
        self.state.lock().are_listeners_connected = false;
    }

    /// As on Postgres, a listener that reconnects assumes that it missed a notification.
    pub fn reconnect_listeners(&self) {
        let mut state = self.state.lock();
        state.are_listeners_connected = true;
        state.notify_listeners(None);
    }

    /// Makes a row undecodable, and keeps its keys. Does nothing if there is no such row.
    pub fn corrupt_row(&self, table: &str, id: Id) {
        self.edit_table(table, |table| {
            if let Some(row) = table.rows.get_mut(&id) {
                row.body = vec![u8::MAX; 3];
            }
        });
    }

    pub fn delete_row(&self, table: &str, id: Id) {
        self.edit_table(table, |table| {
            table.rows.remove(&id);
            for index in table.indexes.values_mut() {
                index.retain(|_, row_id| *row_id != id);
            }
        });
    }

    fn edit_table(&self, name: &str, edit: impl FnOnce(&mut Table)) {
        if let Some(table) = Arc::make_mut(&mut self.state.lock().tables.0).get_mut(name) {
            edit(table);
        }
    }

    /// Returns the commits since the last call, in order, including those that failed.
    pub fn take_commit_records(&self) -> Vec<CommitRecord> {
        mem::take(&mut self.state.lock().commit_records)
    }

    pub fn get_metadata(&self) -> StoreMetadata {
        self.state.lock().metadata.clone()
    }

    pub fn get_version(&self) -> u64 {
        self.state.lock().metadata.version
    }

    pub fn is_write_locked(&self) -> bool {
        self.write_lock.try_lock().is_err()
    }

    /// Returns the row count of each non-empty table.
    pub fn count_rows(&self) -> BTreeMap<&'static str, usize> {
        let Snapshot(tables) = self.get_snapshot();
        let row_counts = tables.iter().map(|(name, table)| (*name, table.rows.len()));
        row_counts.filter(|(_, row_count)| *row_count > 0).collect()
    }

    fn get_snapshot(&self) -> Snapshot {
        self.state.lock().tables.clone()
    }

    fn read_transaction_start(&self) -> TransactionStart {
        TransactionStart {
            metadata: self.get_metadata(),
            now: self.now(),
        }
    }
}

impl MemoryStore {
    pub(super) fn begin_snapshot(&self) -> (Snapshot, TransactionStart) {
        (
            self.database.get_snapshot(),
            self.database.read_transaction_start(),
        )
    }

    pub(super) fn has_listeners(&self) -> bool {
        self.database
            .state
            .lock()
            .listeners
            .values()
            .any(|listener| listener.strong_count() > 0)
    }

    pub(super) fn notify_replicas(&self) {
        self.database
            .state
            .lock()
            .notify_listeners(Some(self.replica_index));
    }

    pub(super) async fn listen_for_commits(&self, on_commit: impl Fn()) -> Result<()> {
        let listener = Arc::new(Notify::new());
        self.database
            .state
            .lock()
            .listeners
            .insert(self.replica_index, Arc::downgrade(&listener));
        loop {
            on_commit();
            listener.notified().await;
        }
    }
}

impl WriteConnection {
    pub(super) async fn begin(&mut self) -> TransactionStart {
        assert!(self.lock_guard.is_none(), "begin inside a transaction");
        let database = &self.store.database;
        self.lock_guard = Some(database.write_lock.clone().lock_owned().await);
        database.read_transaction_start()
    }

    pub(super) fn fetch_rows(&self, query: &Query) -> Vec<QueryRow> {
        assert!(self.lock_guard.is_some(), "read without the write lock");
        self.store.database.get_snapshot().fetch_rows(query)
    }

    pub(super) async fn commit(&mut self, write_set: WriteSet) -> Result<()> {
        let _lock_guard = self
            .lock_guard
            .take()
            .expect("commit without the write lock");
        let state = &self.store.database.state;
        let latency = state.lock().sample_commit_latency();
        if !latency.is_zero() {
            sleep(latency).await;
        }
        let mut state = state.lock();
        let fault = state.planned_faults.pop().flatten();
        if fault != Some(CommitFault::Failed) {
            state.apply_write_set(&write_set);
        }
        state.commit_records.push(CommitRecord {
            replica_index: self.store.replica_index,
            write_set,
            fault,
        });
        match fault {
            Some(fault) => Err(io::Error::other(format!("injected fault: {fault:?}")).into()),
            None => Ok(()),
        }
    }

    pub(super) fn release_lock(&mut self) {
        self.lock_guard = None;
    }
}

impl State {
    fn notify_listeners(&self, sender_index: Option<usize>) {
        for (&replica_index, listener) in &self.listeners {
            if self.are_listeners_connected
                && Some(replica_index) != sender_index
                && let Some(listener) = listener.upgrade()
            {
                listener.notify_one();
            }
        }
    }

    fn sample_commit_latency(&mut self) -> Duration {
        Duration::from_millis(self.rng.u64(self.commit_latency_millis.clone()))
    }

    fn apply_write_set(&mut self, write_set: &WriteSet) {
        let metadata = &write_set.metadata;
        assert_eq!(
            metadata.version,
            self.metadata.version + 1,
            "commit is based on a stale version"
        );
        assert!(metadata.last_id >= self.metadata.last_id);
        assert!(metadata.log_position >= self.metadata.log_position);
        self.metadata.clone_from(metadata);
        let tables = Arc::make_mut(&mut self.tables.0);
        for writes in &write_set.tables {
            tables.entry(writes.table).or_default().apply_writes(writes);
        }
    }
}

impl Snapshot {
    pub(super) fn fetch_rows(&self, query: &Query) -> Vec<QueryRow> {
        let Some(table) = self.0.get(query.table) else {
            return Vec::new();
        };
        match &query.kind {
            QueryKind::RowsById(ids) => ids.iter().filter_map(|&id| table.find_row(id)).collect(),
            QueryKind::ScanRows {
                column,
                ranges,
                limit,
            } => table.scan_rows(column, ranges, *limit, Key::successor),
            QueryKind::ScanGroups {
                column,
                ranges,
                limit,
            } => table.scan_rows(column, ranges, *limit, |key| key.range_to_group_end().end),
            QueryKind::ScanIds(scan) => table.scan_ids(scan),
            QueryKind::ScanKeys {
                column,
                range,
                offset,
                limit,
            } => {
                let entries = table.scan_index(column, range).skip(*offset).take(*limit);
                entries
                    .map(|(key, _)| QueryRow {
                        key: key.clone(),
                        ..QueryRow::default()
                    })
                    .collect()
            }
            QueryKind::CountBySuffix {
                column,
                range,
                prefix_bytes,
            } => table.count_by_suffix(column, range, *prefix_bytes),
        }
    }
}

impl Table {
    fn find_row(&self, id: Id) -> Option<QueryRow> {
        let body = self.rows.get(&id)?.body.clone();
        Some(QueryRow {
            id,
            body,
            ..QueryRow::default()
        })
    }

    /// Ignores `max_rows`, so the result is complete for either source.
    fn scan_ids(&self, scan: &IdScan) -> Vec<QueryRow> {
        let entries = self.scan_index(scan.column, &scan.range);
        let mut ids: Vec<_> = entries.map(|(_, &id)| id).collect();
        ids.sort_unstable();
        match scan.direction {
            Direction::Ascending => ids.retain(|&id| id >= scan.start_id),
            Direction::Descending => {
                ids.retain(|&id| id <= scan.start_id);
                ids.reverse();
            }
        }
        ids.truncate(scan.limit);
        ids.into_iter().filter_map(|id| self.find_row(id)).collect()
    }

    fn scan_index(
        &self,
        column: &str,
        range: &Range<Key>,
    ) -> impl Iterator<Item = (&Vec<u8>, &Id)> + use<'_> {
        // As in SQL, a reversed range is empty.
        let end = (&range.end).max(&range.start);
        self.indexes[column].range(range.start.to_vec()..end.to_vec())
    }

    /// After each row, the scan continues from `get_next_start` of its key.
    fn scan_rows(
        &self,
        column: &str,
        ranges: &[Range<Key>],
        limit: usize,
        get_next_start: fn(Key) -> Key,
    ) -> Vec<QueryRow> {
        let mut rows = Vec::new();
        for (range_index, range) in ranges.iter().enumerate() {
            let mut remaining = range.clone();
            for _ in 0..limit {
                let Some((key, &id)) = self.scan_index(column, &remaining).next() else {
                    break;
                };
                let body = self.rows[&id].body.clone();
                rows.push(QueryRow {
                    range_index,
                    key: key.clone(),
                    id,
                    body,
                    key_count: 0,
                });
                remaining.start = get_next_start(Key::from(&key[..]));
            }
        }
        // SQL guarantees no order here, so the cache must not depend on one.
        rows.reverse();
        rows
    }

    fn count_by_suffix(
        &self,
        column: &str,
        range: &Range<Key>,
        prefix_bytes: usize,
    ) -> Vec<QueryRow> {
        let mut groups = BTreeMap::new();
        for (key, &id) in self.scan_index(column, range) {
            let suffix = key.get(prefix_bytes..).unwrap_or_default();
            let group = groups.entry(suffix).or_insert_with(|| QueryRow {
                id,
                key: suffix.into(),
                ..QueryRow::default()
            });
            group.key_count += 1;
            group.id = group.id.min(id);
        }
        groups.into_values().collect()
    }

    /// Removes all old rows first, so that one commit can move a key from one row to another.
    fn apply_writes(&mut self, writes: &TableWriteSet) {
        for row in &writes.updated {
            assert!(
                self.rows.contains_key(&row.id),
                "updated row {} is not in {}",
                row.id,
                writes.table
            );
            self.remove_row(writes, row.id);
        }
        for &id in &writes.deleted {
            self.remove_row(writes, id);
        }
        for column in &writes.index_columns {
            self.indexes.entry(column).or_default();
        }
        for row in writes.inserted.iter().chain(&writes.updated) {
            self.insert_row(writes, row);
        }
    }

    fn remove_row(&mut self, writes: &TableWriteSet, id: Id) {
        let Some(row) = self.rows.remove(&id) else {
            return;
        };
        for (column, key) in writes.index_columns.iter().zip(row.keys) {
            if let Some(key) = key {
                self.indexes.entry(column).or_default().remove(&key);
            }
        }
    }

    fn insert_row(&mut self, writes: &TableWriteSet, row: &EncodedRow) {
        let table = writes.table;
        for (column, key) in writes.index_columns.iter().zip(&row.keys) {
            if let Some(key) = key {
                let previous_id = self
                    .indexes
                    .entry(column)
                    .or_default()
                    .insert(key.clone(), row.id);
                assert_eq!(previous_id, None, "duplicate key in {table}.{column}");
            }
        }
        let stored_row = StoredRow {
            keys: row.keys.clone(),
            body: row.body.clone(),
        };
        let previous_row = self.rows.insert(row.id, stored_row);
        assert!(
            previous_row.is_none(),
            "inserted row {} is already in {table}",
            row.id
        );
    }
}
