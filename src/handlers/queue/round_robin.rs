//! Selects rows so that owners take turns, in order of name, and each owner's rows are in order of
//! id. A stored cursor continues the rotation in the next call, on any replica.

use std::{ops::Range, sync::Arc};

use crate::{
    kv::{Group, Index},
    model::{Id, Key, queue::OwnerCursor},
    tx::{Stored, Transaction, TxResult},
};

/// The first scans of several ranges read this many times the requested rows. Each rescan
/// multiplies its limit by it.
const SCAN_FACTOR: usize = 4;

/// A part of an index in which the rows of each owner are one [`Group`].
pub struct OwnerRange {
    /// The part of each key that precedes the owner.
    pub prefix: Key,
    pub range: Range<Key>,
    /// The most rows to select from this range.
    pub max_count: usize,
}

type ScanGroup<'a, R> = dyn Fn(&mut Transaction, &Group<R>, usize) -> TxResult<Vec<Arc<R>>> + 'a;

pub struct RoundRobin<'a, R> {
    pub index: &'a Index<R>,
    pub get_owner: fn(&R) -> &str,
    /// Returns the first rows of a group that the caller may take, up to a limit.
    pub scan_group: &'a ScanGroup<'a, R>,
}

pub struct Selection<R> {
    pub rows: Vec<Arc<R>>,
    /// For [`save_cursor`]. `None` if the ranges have at most one owner.
    pub cursor_id: Option<Id>,
}

struct Candidate<R> {
    row: Arc<R>,
    /// The number of candidates of the same owner that precede this one.
    round: usize,
    range_index: usize,
}

impl OwnerRange {
    /// Returns disjoint ranges for the owners that match `patterns`, or for all if that is empty.
    pub fn from_patterns(prefix: &Key, patterns: &[String], max_count: usize) -> Vec<Self> {
        let mut keys = Vec::from_iter(patterns.iter().map(|text| prefix.clone().pattern(text)));
        keys.sort_unstable();
        keys.dedup_by(|key, previous| key.starts_with(previous));
        let all_owners = patterns.is_empty().then(|| prefix.clone());
        let to_range = |key: Key| Self {
            prefix: prefix.clone(),
            range: key.prefix_range(),
            max_count,
        };
        keys.into_iter().chain(all_owners).map(to_range).collect()
    }
}

/// Records that `owner` had the last turn.
pub fn save_cursor(tx: &mut Transaction, id: Id, owner: &str) -> TxResult<()> {
    let time = tx.now();
    let create_cursor = || OwnerCursor {
        id,
        owner: owner.into(),
        time,
    };
    match tx.find_readable::<OwnerCursor>(id)? {
        None => tx.insert(create_cursor()),
        Some(previous) if previous.owner != owner => tx.update(create_cursor()),
        Some(_) => {}
    }
    Ok(())
}

impl<R: Stored> RoundRobin<'_, R> {
    /// Returns the next `max_count` rows of `ranges`. With one owner, it reads no cursor.
    pub fn select_rows(
        &self,
        tx: &mut Transaction,
        ranges: &[OwnerRange],
        max_count: usize,
        compute_cursor_id: impl FnOnce() -> Id,
    ) -> TxResult<Selection<R>> {
        let first_groups = tx.try_map(ranges, |tx, range| self.find_first_group(tx, range))?;
        let mut owners = first_groups
            .iter()
            .flatten()
            .map(|(group, is_last)| is_last.then(|| (self.get_owner)(&group.head)));
        let has_several_owners = owners
            .next()
            .is_some_and(|first| first.is_none() || owners.any(|owner| owner != first));
        let cursor_id = has_several_owners.then(compute_cursor_id);
        let rows = match (cursor_id, &first_groups[..]) {
            (None, [None]) => Vec::new(),
            (None, [Some((group, _))]) => {
                (self.scan_group)(tx, group, max_count.min(ranges[0].max_count))?
            }
            _ => {
                let cursor =
                    cursor_id.map_or(Ok(None), |id| tx.find_readable::<OwnerCursor>(id))?;
                let last_owner = cursor.as_ref().map_or("", |cursor| &cursor.owner);
                self.merge_ranges(tx, ranges, last_owner, max_count)?
            }
        };
        Ok(Selection { rows, cursor_id })
    }

    /// Returns the first group of `range`, and whether it is also the last.
    fn find_first_group(
        &self,
        tx: &mut Transaction,
        OwnerRange { range, .. }: &OwnerRange,
    ) -> TxResult<Option<(Group<R>, bool)>> {
        let head = tx.find_first(self.index, range.clone())?;
        let Some(group) = head.and_then(|head| Group::from_head(self.index, head)) else {
            return Ok(None);
        };
        let next_head = tx.find_first(self.index, group.range.end.clone()..range.end.clone())?;
        Ok(Some((group, next_head.is_none())))
    }

    /// Scans a few rows of each range, and more only of those that may have another row to select.
    fn merge_ranges(
        &self,
        tx: &mut Transaction,
        ranges: &[OwnerRange],
        last_owner: &str,
        max_count: usize,
    ) -> TxResult<Vec<Arc<R>>> {
        let mut scanned = Vec::from_iter(ranges.iter().map(|_| Vec::new()));
        let mut pending_indexes = Vec::from_iter(0..ranges.len());
        // Two rows are needed to show that a range has one owner.
        let mut limit = (SCAN_FACTOR * max_count)
            .div_ceil(ranges.len().max(1))
            .max(2);
        loop {
            tx.try_map(&pending_indexes, |tx, &index| {
                let limit = limit.min(max_count).min(ranges[index].max_count);
                let row_lists = self.scan_range(tx, &ranges[index], last_owner, limit)?;
                scanned[index] = interleave_rows(&row_lists, index, limit);
                Ok(())
            })?;
            if let [candidates] = &mut scanned[..] {
                return Ok(candidates.drain(..).map(|next| next.row).collect());
            }
            let selected = self.merge_candidates(&scanned, last_owner, max_count);
            let mut selected_counts = vec![0; ranges.len()];
            for candidate in &selected {
                selected_counts[candidate.range_index] += 1;
            }
            let cutoff = selected.get(max_count - 1);
            let cutoff_turn = cutoff.map(|cutoff| self.get_turn(cutoff, last_owner));
            pending_indexes.retain(|&index| {
                // An unscanned row has a later turn than `last`. It also follows at least
                // `last.round` scanned rows of its owner, which would be selected before it.
                limit < max_count.min(ranges[index].max_count)
                    && scanned[index].get(limit - 1).is_some_and(|last| {
                        cutoff_turn.is_none_or(|turn| self.get_turn(last, last_owner) <= turn)
                            && selected_counts[index] >= last.round
                    })
            });
            if pending_indexes.is_empty() {
                return Ok(selected.into_iter().map(|next| next.row).collect());
            }
            limit *= SCAN_FACTOR;
        }
    }

    /// Returns the first `max_count` of `scanned`, with rounds that count the rows of all ranges.
    fn merge_candidates(
        &self,
        scanned: &[Vec<Candidate<R>>],
        last_owner: &str,
        max_count: usize,
    ) -> Vec<Candidate<R>> {
        let get_owner = self.get_owner;
        let mut by_owner = Vec::from_iter(scanned.iter().flatten());
        by_owner.sort_by_key(|&candidate| (get_owner(&candidate.row), candidate.row.id()));
        let mut merged: Vec<_> = by_owner
            .chunk_by(|left, right| get_owner(&left.row) == get_owner(&right.row))
            .flat_map(|candidates| candidates.iter().enumerate())
            .map(|(round, candidate)| Candidate {
                row: candidate.row.clone(),
                round,
                range_index: candidate.range_index,
            })
            .collect();
        merged.sort_by(|left, right| {
            let right_turn = self.get_turn(right, last_owner);
            self.get_turn(left, last_owner).cmp(&right_turn)
        });
        merged.truncate(max_count);
        merged
    }

    /// The candidate with the least value is selected first.
    fn get_turn<'a>(
        &self,
        candidate: &'a Candidate<R>,
        last_owner: &str,
    ) -> (usize, bool, &'a str) {
        let owner = (self.get_owner)(&candidate.row);
        (candidate.round, owner <= last_owner, owner)
    }

    /// Returns the first rows of each owner after `last_owner`, wrapping around. They include the
    /// next `limit` rows of the rotation.
    fn scan_range(
        &self,
        tx: &mut Transaction,
        OwnerRange { prefix, range, .. }: &OwnerRange,
        last_owner: &str,
        limit: usize,
    ) -> TxResult<Vec<Vec<Arc<R>>>> {
        let last_group_end = prefix.clone().text(last_owner).group_range().end;
        let position = last_group_end.clamp(range.start.clone(), range.end.clone());
        let mut group_limit = limit;
        let mut depth = 1;
        loop {
            let later_range = position.clone()..range.end.clone();
            let mut groups = tx.scan_groups(self.index, later_range, group_limit)?;
            let earlier_range = range.start.clone()..position.clone();
            groups.extend(tx.scan_groups(self.index, earlier_range, group_limit - groups.len())?);
            depth = depth.max(limit.div_ceil(groups.len().max(1)));
            let row_lists = tx.try_map(&groups, |tx, group| (self.scan_group)(tx, group, depth))?;
            if row_lists.iter().map(Vec::len).sum::<usize>() >= limit {
                return Ok(row_lists);
            } else if groups.len() == group_limit {
                group_limit *= SCAN_FACTOR;
            } else if row_lists.iter().any(|rows| rows.len() == depth) {
                depth = limit.min(depth * SCAN_FACTOR);
            } else {
                return Ok(row_lists);
            }
        }
    }
}

/// Returns the first row of each list, then the second of each, and so on, up to `limit` rows.
fn interleave_rows<R>(
    row_lists: &[Vec<Arc<R>>],
    range_index: usize,
    limit: usize,
) -> Vec<Candidate<R>> {
    let mut candidates: Vec<_> = row_lists
        .iter()
        .flat_map(|rows| rows.iter().enumerate())
        .map(|(round, row)| Candidate {
            row: row.clone(),
            round,
            range_index,
        })
        .collect();
    candidates.sort_by_key(|candidate| candidate.round);
    candidates.truncate(limit);
    candidates
}
