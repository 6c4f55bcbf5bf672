//! The ranges of one index for which the cache holds every row.

use std::{collections::BTreeMap, ops::Range};

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::{Id, Key};

/// Invariant: `entries` has every current row whose key is in `complete_ranges`, and no other.
#[derive(Default)]
pub struct IndexCache {
    complete_ranges: RangeSet<Key>,
    entries: BTreeMap<Key, Id>,
    /// The row counts of some groups, by prefix. They include rows that are not cached.
    group_sizes: FxHashMap<Key, usize>,
}

impl IndexCache {
    /// The number of ranges and group sizes.
    pub fn item_count(&self) -> usize {
        self.complete_ranges.len() + self.group_sizes.len()
    }

    pub fn get_group_size(&self, prefix: &Key) -> Option<usize> {
        self.group_sizes.get(prefix).copied()
    }

    pub fn set_group_size(&mut self, prefix: Key, size: usize) {
        self.group_sizes.insert(prefix, size);
    }

    /// Adds `change` to the size of the group of `key`, if that is cached.
    pub fn resize_group(&mut self, key: &Key, change: isize) {
        if !self.group_sizes.is_empty()
            && let Some(size) = self.group_sizes.get_mut(key.group_prefix())
        {
            *size = size.saturating_add_signed(change);
        }
    }

    pub fn clear_group_sizes(&mut self) {
        self.group_sizes.clear();
    }

    pub fn has_entries(&self) -> bool {
        !self.entries.is_empty()
    }

    /// Returns the entries in the cached part at the start of `range`, and the end of that part.
    pub fn scan<'a>(
        &'a self,
        range: &'a Range<Key>,
    ) -> (impl Iterator<Item = (&'a Key, Id)>, &'a Key) {
        let cached_end = match self.complete_ranges.get(&range.start) {
            Some(complete) => (&complete.end).min(&range.end),
            None => &range.start,
        };
        let entries = self.entries.range::<Key, _>(&range.start..cached_end);
        (entries.map(|(key, &id)| (key, id)), cached_end)
    }

    /// The caller must then [`insert`](Self::insert) every row in `ranges`.
    pub fn add_complete_ranges(&mut self, ranges: Vec<Range<Key>>) {
        self.complete_ranges.extend(ranges);
    }

    /// Ignores a `key` outside the complete ranges.
    pub fn insert(&mut self, key: Key, id: Id) {
        if self.complete_ranges.contains(&key) {
            self.entries.insert(key, id);
        }
    }

    pub fn remove(&mut self, key: &Key) {
        self.entries.remove(key);
    }

    /// Evicts the entire range that contains `key`. Splitting it for each evicted row would cost
    /// more than loading it again.
    pub fn evict_range(&mut self, key: &Key) {
        if let Some(range) = self.complete_ranges.get(key).cloned() {
            self.entries
                .extract_if(range.clone(), |_, _| true)
                .for_each(drop);
            self.complete_ranges.remove(range);
        }
    }
}
