//! Reading and writing the rows of any table.

use std::{ops::Range, sync::Arc};

use super::{Stored, Transaction, TxError, TxResult};
use crate::kv::{
    Direction, Group, Id, IdScan, Index, Key, Query, QueryKind, QueryRow, Record, ScanSource,
};

/// Each attempt of [`Transaction::scan_ids`] examines this many times more rows than the last.
const ID_SCAN_GROWTH_FACTOR: usize = 8;

impl Transaction {
    pub fn get<R: Stored>(&mut self, id: Id) -> TxResult<Option<Arc<R>>> {
        Ok(R::get_table(&mut self.tables).get(id)?)
    }

    /// Reads a row that another row refers to. Its absence is a `DAMAGED` error.
    pub fn get_required<R: Stored>(&mut self, id: Id) -> TxResult<Arc<R>> {
        self.get(id)?
            .ok_or_else(|| self.report_missing_row::<R>(id))
    }

    /// Adds a row to the load that follows the handler's next cache miss, saving a round trip.
    pub fn prefetch<R: Stored>(&mut self, id: Id) {
        R::get_table(&mut self.tables).prefetch(id);
    }

    /// Like [`Self::prefetch`], for the first `limit` rows of `range`.
    pub fn prefetch_scan<R: Stored>(&mut self, index: &Index<R>, range: Range<Key>, limit: usize) {
        let _ = self.scan(index, range, limit);
    }

    /// Runs `second` even if `first` misses the cache, so that one load serves both.
    pub fn join<A, B>(
        &mut self,
        first: impl FnOnce(&mut Self) -> TxResult<A>,
        second: impl FnOnce(&mut Self) -> TxResult<B>,
    ) -> TxResult<(A, B)> {
        let first_result = first(self);
        let second_result = second(self);
        Ok((first_result?, second_result?))
    }

    /// Returns the first `limit` rows of `range`, skipping corrupt ones.
    pub fn scan<R: Stored>(
        &mut self,
        index: &Index<R>,
        range: Range<Key>,
        limit: usize,
    ) -> TxResult<Vec<Arc<R>>> {
        Ok(R::get_table(&mut self.tables).scan(index, range, limit)?)
    }

    pub fn find_first<R: Stored>(
        &mut self,
        index: &Index<R>,
        range: Range<Key>,
    ) -> TxResult<Option<Arc<R>>> {
        Ok(self.scan(index, range, 1)?.pop())
    }

    /// Returns the first `limit` groups of `range`, without reading the other rows of each.
    pub fn scan_groups<R: Stored>(
        &mut self,
        index: &Index<R>,
        range: Range<Key>,
        limit: usize,
    ) -> TxResult<Vec<Group<R>>> {
        Ok(R::get_table(&mut self.tables).scan_groups(index, range, limit)?)
    }

    /// Counts the rows of the group `prefix`, corrupt ones included. Unlike [`Self::count`], it sees
    /// uncommitted changes, and reads the store only once while the cache is warm.
    pub fn count_group<R: Stored>(&mut self, index: &Index<R>, prefix: Key) -> TxResult<usize> {
        if let Some(size) = R::get_table(&mut self.tables).get_group_size(index, &prefix) {
            return Ok(size);
        }
        let stored_size = self.count(index, prefix.clone().group_range())? as usize;
        Ok(R::get_table(&mut self.tables).cache_group_size(index, prefix, stored_size))
    }

    /// Stores a new row. Panics if the row exists.
    pub fn insert<R: Stored>(&mut self, row: impl Into<Arc<R>>) {
        R::get_table(&mut self.tables).insert(row.into());
        self.change_log.push(R::TABLE_INDEX);
    }

    /// Replaces a row. Panics unless the row was read or inserted in this batch.
    pub fn update<R: Stored>(&mut self, row: impl Into<Arc<R>>) {
        R::get_table(&mut self.tables).update(row.into());
        self.change_log.push(R::TABLE_INDEX);
    }

    /// The row need not have been read, or exist.
    pub fn delete<R: Stored>(&mut self, id: Id) {
        R::get_table(&mut self.tables).delete(id);
        self.change_log.push(R::TABLE_INDEX);
    }

    /// See [`QueryKind::ScanKeys`]. It does not see uncommitted changes, so it is for reads only.
    pub fn scan_keys<R: Record>(
        &mut self,
        index: &Index<R>,
        range: Range<Key>,
        limit: usize,
    ) -> TxResult<Arc<[QueryRow]>> {
        self.get_key_query_result::<R>(QueryKind::ScanKeys {
            column: index.column,
            range,
            offset: 0,
            limit,
        })
    }

    /// Returns the first `limit` ids from `start_id` whose keys are in `range`, which need not sort
    /// by id. Like [`Self::scan_keys`], it is for reads only.
    ///
    /// Sorting the range is fast if it has few rows, and filtering the table is fast if it has many.
    /// Trying both with a growing bound costs a small multiple of the faster one.
    pub fn scan_ids<R: Record>(
        &mut self,
        index: &Index<R>,
        range: Range<Key>,
        start_id: Id,
        direction: Direction,
        limit: usize,
    ) -> TxResult<Vec<Id>> {
        let mut max_rows = limit.max(1);
        loop {
            max_rows *= ID_SCAN_GROWTH_FACTOR;
            let excess_keys = self.get_key_query_result::<R>(QueryKind::ScanKeys {
                column: index.column,
                range: range.clone(),
                offset: max_rows,
                limit: 1,
            })?;
            let source = if excess_keys.is_empty() {
                ScanSource::Index
            } else {
                ScanSource::Table
            };
            let rows = self.get_key_query_result::<R>(QueryKind::ScanIds(IdScan {
                column: index.column,
                range: range.clone(),
                start_id,
                direction,
                limit,
                source,
                max_rows,
            }))?;
            if source == ScanSource::Index || rows.len() == limit {
                return Ok(rows.iter().map(|row| row.id).collect());
            }
        }
    }

    /// See [`QueryKind::CountBySuffix`]. Like [`Self::scan_keys`], it is for reads only.
    pub fn count_by_suffix<R: Record>(
        &mut self,
        index: &Index<R>,
        range: Range<Key>,
        prefix_bytes: usize,
    ) -> TxResult<Arc<[QueryRow]>> {
        self.get_key_query_result::<R>(QueryKind::CountBySuffix {
            column: index.column,
            range,
            prefix_bytes,
        })
    }

    /// Like [`Self::scan_keys`], it is for reads only.
    pub fn count<R: Record>(&mut self, index: &Index<R>, range: Range<Key>) -> TxResult<i64> {
        // No key is this long, so all of them fall in one group.
        let groups = self.count_by_suffix(index, range, u16::MAX.into())?;
        Ok(groups.iter().map(|group| group.key_count as i64).sum())
    }

    fn get_key_query_result<R: Record>(&mut self, kind: QueryKind) -> TxResult<Arc<[QueryRow]>> {
        let result = self
            .key_query_results
            .entry(Query {
                table: R::TABLE,
                kind,
            })
            .or_default();
        result.clone().ok_or(TxError::CacheMiss)
    }
}
