//! Reads an index by groups. A group is the keys that differ only in their final id.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use super::{ReadError, Slot, Table, missing::MIN_SCAN_ROWS};
use crate::kv::{Index, Key, QueryRow, Record};

pub struct Group<R> {
    /// The row with the lowest id.
    pub head: Arc<R>,
    /// From the key of `head` to the end of the group.
    pub range: Range<Key>,
}

impl<R: Record> Group<R> {
    /// Returns `None` if `head` is not in `index`.
    pub fn from_head(index: &Index<R>, head: Arc<R>) -> Option<Self> {
        let range = (index.key)(&head)?.range_to_group_end();
        Some(Self { head, range })
    }
}

impl<R: Record> Table<R> {
    /// Returns the first `limit` groups of `range`. Its cost does not depend on their sizes.
    pub fn scan_groups(
        &mut self,
        index: &Index<R>,
        mut range: Range<Key>,
        limit: usize,
    ) -> Result<Vec<Group<R>>, ReadError> {
        let index_position = Self::get_index_position(index.column);
        let mut groups = Vec::new();
        while groups.len() < limit && !range.is_empty() {
            let (first_entry, cached_end) = {
                let (mut entries, cached_end) = self.index_caches[index_position].scan(&range);
                (entries.next(), cached_end)
            };
            let Some((key, id)) = first_entry else {
                if *cached_end == range.end {
                    break;
                }
                let missing_range = cached_end.clone()..range.end.clone();
                self.missing_groups
                    .add(index_position, missing_range, limit - groups.len());
                return Err(ReadError::CacheMiss);
            };
            let group_range = key.clone().range_to_group_end();
            range.start = group_range.end.clone();
            groups.extend(self.get(id)?.map(|head| Group {
                head,
                range: group_range,
            }));
        }
        Ok(groups)
    }

    /// Returns the number of rows in the group `prefix`, if [`Self::cache_group_size`] has set it.
    pub fn get_group_size(&self, index: &Index<R>, prefix: &Key) -> Option<usize> {
        self.index_caches[Self::get_index_position(index.column)].get_group_size(prefix)
    }

    /// Adds this batch's changes to `stored_size`, and keeps the result current from now on.
    pub fn cache_group_size(&mut self, index: &Index<R>, prefix: Key, stored_size: usize) -> usize {
        let count_row = |row: Option<&Arc<R>>| {
            let key = row.and_then(|row| (index.key)(row));
            usize::from(key.is_some_and(|key| *key.group_prefix() == *prefix))
        };
        let mut stored_rows = BTreeMap::new();
        for entry in &self.undo_log {
            stored_rows.entry(entry.id).or_insert(&entry.previous);
        }
        let mut size = stored_size;
        for (id, stored_slot) in stored_rows {
            size += count_row(self.get_cached(id));
            size = size.saturating_sub(count_row(stored_slot.as_ref().and_then(Slot::as_row)));
        }
        self.index_caches[Self::get_index_position(index.column)].set_group_size(prefix, size);
        size
    }

    /// Caches the result of a [`crate::kv::QueryKind::ScanGroups`].
    pub(super) fn cache_group_heads(
        &mut self,
        index_position: usize,
        ranges: Vec<Range<Key>>,
        limit: usize,
        rows: &[QueryRow],
    ) {
        let mut groups_by_range = vec![Vec::new(); ranges.len()];
        for row in rows {
            groups_by_range[row.range_index].push(Key::from(&row.key[..]).range_to_group_end());
        }
        // The store has no other row between the end of one group and the head of the next.
        let mut complete_ranges = Vec::new();
        for (mut range, groups) in ranges.into_iter().zip(&mut groups_by_range) {
            groups.sort_by(|left, right| left.start.cmp(&right.start));
            for group in &*groups {
                complete_ranges.push(range.start..group.start.clone().successor());
                range.start = group.end.clone();
            }
            if groups.len() < limit {
                complete_ranges.push(range);
            }
        }
        complete_ranges.retain(|range| !range.is_empty());
        self.cache_complete_ranges(index_position, complete_ranges, rows);

        // One more query replaces all the heads that this batch has removed. If there are few
        // groups, the next turn of each is near, so it reads ahead in all of them.
        let row_count = if rows.len() < MIN_SCAN_ROWS { 2 } else { 1 };
        for group in groups_by_range.into_iter().flatten() {
            let _ = self.scan(&R::INDEXES[index_position], group, row_count);
        }
    }
}
