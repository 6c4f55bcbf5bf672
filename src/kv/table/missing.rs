//! The ranges that scans have missed in the cache, and the queries that load them.

use std::{collections::BTreeMap, mem, ops::Range};

use crate::kv::Key;

/// Bounds on the rows that one query loads from one range.
pub const MIN_SCAN_ROWS: usize = 16;
const MAX_SCAN_ROWS: usize = 16_384;
/// The ranges of one load share this many rows, if [`MIN_SCAN_ROWS`] for each would exceed it.
const MAX_READ_AHEAD_ROWS: usize = 1024;

/// The row count for each index position, start and end.
#[derive(Default)]
pub struct MissingRanges(BTreeMap<(usize, Key, Key), usize>);

impl MissingRanges {
    /// The row counts of scans of one range add up, since each handler may consume what it finds.
    pub fn add(&mut self, index_position: usize, range: Range<Key>, row_count: usize) {
        let key = (index_position, range.start, range.end);
        let total = self.0.entry(key).or_default();
        *total = total.saturating_add(row_count);
    }

    /// Returns the ranges by index position and limit. Rounding the limits lets many ranges share
    /// one query.
    pub fn take_scans(&mut self) -> BTreeMap<(usize, usize), Vec<Range<Key>>> {
        let mut scans = BTreeMap::<_, Vec<_>>::new();
        let min_rows = (MAX_READ_AHEAD_ROWS / self.0.len().max(1)).min(MIN_SCAN_ROWS);
        for ((index_position, start, end), row_count) in mem::take(&mut self.0) {
            let limit = row_count.clamp(min_rows, MAX_SCAN_ROWS).next_power_of_two();
            scans
                .entry((index_position, limit))
                .or_default()
                .push(start..end);
        }
        scans
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
