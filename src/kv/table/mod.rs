//! The cached rows of one table, including the uncommitted changes of the current batch.

mod groups;
mod missing;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    sync::Arc,
};

use rustc_hash::FxHashMap;

pub use self::groups::Group;
use self::missing::MissingRanges;
use super::{
    EncodedRow, Id, Index, Key, Query, QueryKind, QueryRow, Record, TableWriteSet,
    index_cache::IndexCache,
};

/// An index cache with more ranges or group sizes is cleared.
const MAX_CACHED_RANGES: usize = 8192;
/// The approximate memory that a row uses beyond its encoded size.
const ROW_OVERHEAD_BYTES: usize = 600;

#[derive(Debug, PartialEq)]
pub enum ReadError {
    /// The table has recorded what to load.
    CacheMiss,
    /// The row's body does not decode.
    Corrupt { table: &'static str, id: Id },
}

enum Slot<R> {
    Present(Arc<R>),
    Absent,
    /// Scans skip a corrupt row.
    Corrupt,
}

struct CachedRow<R> {
    slot: Slot<R>,
    size_bytes: usize,
    /// The number of the last batch that read or wrote the row.
    last_used_batch: u64,
}

/// What one change replaced. `previous` is `None` if the row was not cached.
struct UndoEntry<R> {
    id: Id,
    previous: Option<Slot<R>>,
}

pub struct Table<R> {
    rows: FxHashMap<Id, CachedRow<R>>,
    /// One for each of `R::INDEXES`.
    index_caches: Vec<IndexCache>,
    /// The changes of this batch, oldest first.
    undo_log: Vec<UndoEntry<R>>,
    /// The rows that this batch loaded or changed.
    touched_ids: Vec<Id>,
    size_bytes: usize,
    /// Counts the calls of [`AnyTable::evict_unpinned_rows`], so it is the same in every table.
    batch_number: u64,
    missing_ids: BTreeSet<Id>,
    missing_ranges: MissingRanges,
    missing_groups: MissingRanges,
    /// The corrupt rows that scans have loaded, by index position and stored key. Their keys cannot
    /// be computed, so the entries outlast eviction.
    corrupt_keys: BTreeMap<(usize, Key), Id>,
    loaded_corrupt_ids: Vec<Id>,
}

/// The operations that do not depend on a table's record type.
pub trait AnyTable {
    fn name(&self) -> &'static str;
    fn size_bytes(&self) -> usize;
    fn contains_row(&mut self, id: Id) -> Result<bool, ReadError>;
    /// Returns the corrupt rows that were loaded since the last call.
    fn take_loaded_corrupt_ids(&mut self) -> Vec<Id>;
    fn undo_last_change(&mut self);
    /// Appends to `queries` what the reads since the last call have missed.
    fn take_queries(&mut self, queries: &mut Vec<Query>);
    fn apply_query_result(&mut self, kind: QueryKind, rows: &[QueryRow]);
    /// Returns the changes of this batch, if there are any, and clears the undo log.
    fn take_write_set(&mut self) -> Option<TableWriteSet>;
    /// Evicts the rows that this batch touched, unless they are [pinned](Record::is_pinned).
    fn evict_unpinned_rows(&mut self);
    /// Adds the size of each row to the entry of the last batch that used it.
    fn add_sizes_by_batch(&self, bytes_by_batch: &mut FxHashMap<u64, usize>);
    /// Evicts the rows that no batch after `batch_number` has used.
    fn evict_rows_unused_since(&mut self, batch_number: u64);
}

impl<R> Slot<R> {
    fn as_row(&self) -> Option<&Arc<R>> {
        match self {
            Self::Present(row) => Some(row),
            Self::Absent | Self::Corrupt => None,
        }
    }
}

impl<R> CachedRow<R> {
    fn mark_used(&mut self, batch_number: u64) -> &Slot<R> {
        self.last_used_batch = batch_number;
        &self.slot
    }
}

impl<R: Record> Default for Table<R> {
    fn default() -> Self {
        Self {
            rows: FxHashMap::default(),
            index_caches: R::INDEXES.iter().map(|_| IndexCache::default()).collect(),
            undo_log: Vec::new(),
            touched_ids: Vec::new(),
            size_bytes: 0,
            batch_number: 0,
            missing_ids: BTreeSet::new(),
            missing_ranges: MissingRanges::default(),
            missing_groups: MissingRanges::default(),
            corrupt_keys: BTreeMap::new(),
            loaded_corrupt_ids: Vec::new(),
        }
    }
}

impl<R: Record> Table<R> {
    pub fn get(&mut self, id: Id) -> Result<Option<Arc<R>>, ReadError> {
        let cached = self.rows.get_mut(&id);
        match cached.map(|cached| cached.mark_used(self.batch_number)) {
            Some(Slot::Present(row)) => Ok(Some(row.clone())),
            Some(Slot::Absent) => Ok(None),
            Some(Slot::Corrupt) => Err(ReadError::Corrupt {
                table: R::TABLE,
                id,
            }),
            None => {
                self.missing_ids.insert(id);
                Err(ReadError::CacheMiss)
            }
        }
    }

    /// Unlike [`Self::get`], does not request a row that is not cached.
    pub fn get_cached(&self, id: Id) -> Option<&Arc<R>> {
        self.rows.get(&id)?.slot.as_row()
    }

    /// Adds the row to the next load, unless it is cached.
    pub fn prefetch(&mut self, id: Id) {
        if !self.rows.contains_key(&id) {
            self.missing_ids.insert(id);
        }
    }

    pub fn scan(
        &mut self,
        index: &Index<R>,
        range: Range<Key>,
        limit: usize,
    ) -> Result<Vec<Arc<R>>, ReadError> {
        if range.is_empty() || limit == 0 {
            return Ok(Vec::new());
        }
        let index_position = Self::get_index_position(index.column);
        let (entries, cached_end) = self.index_caches[index_position].scan(&range);
        let rows: Vec<_> = entries
            .filter_map(|(_, id)| {
                let slot = self.rows.get_mut(&id)?.mark_used(self.batch_number);
                slot.as_row().cloned()
            })
            .take(limit)
            .collect();
        if rows.len() == limit || *cached_end == range.end {
            return Ok(rows);
        }
        let missing_range = cached_end.clone()..range.end.clone();
        self.missing_ranges
            .add(index_position, missing_range, limit - rows.len());
        Err(ReadError::CacheMiss)
    }

    /// Returns the corrupt rows whose stored keys are in `range`, which must have been scanned.
    pub fn list_corrupt_ids(&self, index: &Index<R>, range: Range<Key>) -> Vec<Id> {
        if self.corrupt_keys.is_empty() || range.is_empty() {
            return Vec::new();
        }
        let position = Self::get_index_position(index.column);
        let entries = self
            .corrupt_keys
            .range((position, range.start)..(position, range.end));
        let ids = entries.map(|(_, &id)| id);
        ids.filter(|id| !is_replaced(self.rows.get(id))).collect()
    }

    /// # Panics
    /// If a row with this id is cached.
    pub fn insert(&mut self, row: Arc<R>) {
        let id = row.id();
        assert!(
            self.get_cached(id).is_none(),
            "insert into {}: row {id} exists",
            R::TABLE
        );
        self.write(id, Slot::Present(row));
    }

    /// # Panics
    /// If the row has not been read, or has been deleted.
    pub fn update(&mut self, row: Arc<R>) {
        let id = row.id();
        assert!(
            self.get_cached(id).is_some(),
            "update of {}: row {id} is not cached",
            R::TABLE
        );
        self.write(id, Slot::Present(row));
    }

    /// The row need not be cached, or exist.
    pub fn delete(&mut self, id: Id) {
        self.write(id, Slot::Absent);
    }

    pub fn touched_ids(&self) -> &[Id] {
        &self.touched_ids
    }

    pub fn evict_row(&mut self, id: Id) {
        let Some(cached) = self.rows.remove(&id) else {
            return;
        };
        self.size_bytes -= cached.size_bytes;
        let Slot::Present(row) = cached.slot else {
            return;
        };
        for (index, cache) in R::INDEXES.iter().zip(&mut self.index_caches) {
            if cache.has_entries()
                && let Some(key) = (index.key)(&row)
            {
                cache.evict_range(&key);
            }
        }
    }

    fn get_index_position(column: &str) -> usize {
        R::INDEXES
            .iter()
            .position(|index| index.column == column)
            .expect("Record::INDEXES lists every index")
    }

    fn write(&mut self, id: Id, slot: Slot<R>) {
        let previous = self.replace_slot(id, Some(slot));
        self.undo_log.push(UndoEntry { id, previous });
        self.touched_ids.push(id);
    }

    /// Replaces a row in the cache and its indexes. A `slot` of `None` leaves the row uncached.
    fn replace_slot(&mut self, id: Id, slot: Option<Slot<R>>) -> Option<Slot<R>> {
        let previous = self.rows.remove(&id);
        let old_row = previous.as_ref().and_then(|cached| cached.slot.as_row());
        let new_row = slot.as_ref().and_then(Slot::as_row);
        self.reindex_row(id, old_row, new_row);
        if let Some(slot) = slot {
            let size_bytes = match (&previous, &slot) {
                // Updates are frequent and the size is an estimate, so a row is measured once.
                (
                    Some(CachedRow {
                        slot: Slot::Present(_),
                        size_bytes,
                        ..
                    }),
                    _,
                ) => *size_bytes,
                (_, Slot::Present(row)) => ROW_OVERHEAD_BYTES + row.encoded_len(),
                _ => 0,
            };
            self.cache_slot(id, slot, size_bytes);
        }
        let previous = previous?;
        self.size_bytes -= previous.size_bytes;
        Some(previous.slot)
    }

    fn cache_slot(&mut self, id: Id, slot: Slot<R>, size_bytes: usize) {
        let cached = CachedRow {
            slot,
            size_bytes,
            last_used_batch: self.batch_number,
        };
        self.size_bytes += size_bytes;
        self.rows.insert(id, cached);
    }

    fn reindex_row(&mut self, id: Id, old_row: Option<&Arc<R>>, new_row: Option<&Arc<R>>) {
        for (index, cache) in R::INDEXES.iter().zip(&mut self.index_caches) {
            if cache.item_count() == 0 {
                continue;
            }
            let old_key = old_row.and_then(|row| (index.key)(row));
            let new_key = new_row.and_then(|row| (index.key)(row));
            if old_key == new_key {
                continue;
            }
            if let Some(key) = old_key {
                cache.resize_group(&key, -1);
                cache.remove(&key);
            }
            if let Some(key) = new_key {
                cache.resize_group(&key, 1);
                cache.insert(key, id);
            }
        }
    }

    /// A `body` of `None` records that the store has no such row.
    fn cache_loaded_row(&mut self, id: Id, body: Option<&[u8]>) {
        // A cached row is at least as recent as the store's.
        if self.rows.contains_key(&id) {
            return;
        }
        let (slot, size_bytes) = match body {
            None => (Slot::Absent, 0),
            Some(body) => match R::decode(body) {
                Ok(row) if row.id() == id => (
                    Slot::Present(Arc::new(row)),
                    ROW_OVERHEAD_BYTES + body.len(),
                ),
                _ => {
                    self.loaded_corrupt_ids.push(id);
                    (Slot::Corrupt, 0)
                }
            },
        };
        self.cache_slot(id, slot, size_bytes);
        self.touched_ids.push(id);
    }

    /// `rows` must be all the stored rows of `ranges`.
    fn cache_complete_ranges(
        &mut self,
        index_position: usize,
        ranges: Vec<Range<Key>>,
        rows: &[QueryRow],
    ) {
        for row in rows {
            self.cache_loaded_row(row.id, Some(&row.body));
            if !is_replaced(self.rows.get(&row.id)) {
                let key = Key::from(&row.key[..]);
                self.corrupt_keys.insert((index_position, key), row.id);
            }
        }
        self.index_caches[index_position].add_complete_ranges(ranges);
        // The store does not have this batch's changes, which may also fall in the new ranges.
        let changed_ids = self.undo_log.iter().map(|entry| entry.id);
        for id in rows.iter().map(|row| row.id).chain(changed_ids) {
            let key = self
                .get_cached(id)
                .and_then(|row| (R::INDEXES[index_position].key)(row));
            if let Some(key) = key {
                self.index_caches[index_position].insert(key, id);
            }
        }
    }
}

/// Returns `true` if the cache has something other than a corrupt row.
fn is_replaced<R>(cached: Option<&CachedRow<R>>) -> bool {
    cached.is_some_and(|cached| !matches!(cached.slot, Slot::Corrupt))
}

/// A range that returned `limit` rows is complete only up to its last key.
fn truncate_to_loaded_keys(ranges: &mut [Range<Key>], limit: usize, rows: &[QueryRow]) {
    let mut row_counts = vec![0; ranges.len()];
    let mut last_keys: Vec<&[u8]> = vec![&[]; ranges.len()];
    for row in rows {
        row_counts[row.range_index] += 1;
        last_keys[row.range_index] = last_keys[row.range_index].max(&row.key);
    }
    for (range_index, range) in ranges.iter_mut().enumerate() {
        if row_counts[range_index] >= limit {
            range.end = Key::from(last_keys[range_index]).successor();
        }
    }
}

impl<R: Record> AnyTable for Table<R> {
    fn name(&self) -> &'static str {
        R::TABLE
    }

    fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    fn contains_row(&mut self, id: Id) -> Result<bool, ReadError> {
        Ok(self.get(id)?.is_some())
    }

    fn take_loaded_corrupt_ids(&mut self) -> Vec<Id> {
        mem::take(&mut self.loaded_corrupt_ids)
    }

    fn undo_last_change(&mut self) {
        if let Some(entry) = self.undo_log.pop() {
            self.replace_slot(entry.id, entry.previous);
        }
    }

    fn take_queries(&mut self, queries: &mut Vec<Query>) {
        if self.missing_ids.is_empty()
            && self.missing_ranges.is_empty()
            && self.missing_groups.is_empty()
        {
            return;
        }
        let mut add_query = |kind| {
            queries.push(Query {
                table: R::TABLE,
                kind,
            })
        };
        for ((index_position, limit), ranges) in self.missing_ranges.take_scans() {
            let column = R::INDEXES[index_position].column;
            add_query(QueryKind::ScanRows {
                column,
                ranges,
                limit,
            });
        }
        for ((index_position, limit), ranges) in self.missing_groups.take_scans() {
            let column = R::INDEXES[index_position].column;
            add_query(QueryKind::ScanGroups {
                column,
                ranges,
                limit,
            });
        }
        let mut ids = Vec::from_iter(mem::take(&mut self.missing_ids));
        ids.retain(|id| !self.rows.contains_key(id));
        if !ids.is_empty() {
            add_query(QueryKind::RowsById(ids));
        }
    }

    fn apply_query_result(&mut self, kind: QueryKind, rows: &[QueryRow]) {
        match kind {
            QueryKind::RowsById(ids) => {
                for row in rows {
                    self.cache_loaded_row(row.id, Some(&row.body));
                }
                for id in ids {
                    self.cache_loaded_row(id, None);
                }
            }
            QueryKind::ScanRows {
                column,
                mut ranges,
                limit,
            } => {
                truncate_to_loaded_keys(&mut ranges, limit, rows);
                self.cache_complete_ranges(Self::get_index_position(column), ranges, rows);
            }
            QueryKind::ScanGroups {
                column,
                ranges,
                limit,
            } => {
                self.cache_group_heads(Self::get_index_position(column), ranges, limit, rows);
            }
            QueryKind::ScanKeys { .. }
            | QueryKind::ScanIds(_)
            | QueryKind::CountBySuffix { .. } => {}
        }
    }

    fn take_write_set(&mut self) -> Option<TableWriteSet> {
        if self.undo_log.is_empty() {
            return None;
        }
        self.corrupt_keys
            .retain(|_, id| !is_replaced(self.rows.get(id)));
        let mut changes = mem::take(&mut self.undo_log);
        // The sort is stable, so the entry that remains for each row has its committed value.
        changes.sort_by_key(|entry| entry.id);
        changes.dedup_by_key(|entry| entry.id);
        let mut write_set = TableWriteSet {
            table: R::TABLE,
            index_columns: R::INDEXES.iter().map(|index| index.column).collect(),
            ..TableWriteSet::default()
        };
        let mut buffer = Vec::new();
        for UndoEntry { id, previous } in changes {
            if matches!(previous, Some(Slot::Corrupt)) {
                // The groups that the row was in are unknown.
                self.index_caches
                    .iter_mut()
                    .for_each(IndexCache::clear_group_sizes);
            }
            match (self.get_cached(id), previous) {
                (None, _) => write_set.deleted.push(id),
                (Some(row), None | Some(Slot::Absent)) => {
                    write_set.inserted.push(encode_row(&**row, &mut buffer))
                }
                (Some(row), Some(Slot::Present(_) | Slot::Corrupt)) => {
                    write_set.updated.push(encode_row(&**row, &mut buffer))
                }
            }
        }
        Some(write_set)
    }

    fn evict_unpinned_rows(&mut self) {
        for id in mem::take(&mut self.touched_ids) {
            if !self.get_cached(id).is_some_and(|row| row.is_pinned()) {
                self.evict_row(id);
            }
        }
        for cache in &mut self.index_caches {
            if cache.item_count() > MAX_CACHED_RANGES {
                *cache = IndexCache::default();
            }
        }
        self.batch_number += 1;
    }

    fn add_sizes_by_batch(&self, bytes_by_batch: &mut FxHashMap<u64, usize>) {
        for cached in self.rows.values() {
            *bytes_by_batch.entry(cached.last_used_batch).or_default() += cached.size_bytes;
        }
    }

    fn evict_rows_unused_since(&mut self, batch_number: u64) {
        let rows = self.rows.iter();
        let unused = rows.filter(|(_, cached)| cached.last_used_batch <= batch_number);
        for id in Vec::from_iter(unused.map(|(&id, _)| id)) {
            self.evict_row(id);
        }
    }
}

/// Copying the body from a reused `buffer` is faster than measuring it first.
fn encode_row<R: Record>(row: &R, buffer: &mut Vec<u8>) -> EncodedRow {
    buffer.clear();
    row.encode_raw(buffer);
    let keys = R::INDEXES
        .iter()
        .map(|index| (index.key)(row).map(|key| key.to_vec()));
    EncodedRow {
        id: row.id(),
        keys: keys.collect(),
        body: buffer.clone(),
    }
}
