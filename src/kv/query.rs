//! The reads and writes that pass between the cache and a store.

use std::ops::Range;

use super::{Id, Key};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub table: &'static str,
    pub kind: QueryKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum QueryKind {
    /// The rows with these ids. Sets `id` and `body`.
    RowsById(Vec<Id>),
    /// The first `limit` rows of each range, in any order. Sets `range_index`, `key`, `id` and
    /// `body`.
    ScanRows {
        column: &'static str,
        ranges: Vec<Range<Key>>,
        limit: usize,
    },
    /// Like `ScanRows`, but omits a row whose key differs from an earlier one only in its final id.
    ScanGroups {
        column: &'static str,
        ranges: Vec<Range<Key>>,
        limit: usize,
    },
    /// Sets `id`.
    ScanIds(IdScan),
    /// The `limit` keys of a range that follow its first `offset`, in order. Sets `key`.
    ScanKeys {
        column: &'static str,
        range: Range<Key>,
        offset: usize,
        limit: usize,
    },
    /// The keys of a range, grouped by what follows their first `prefix_bytes`. For each group,
    /// sets `key` to that suffix, `key_count`, and `id` to the least id.
    CountBySuffix {
        column: &'static str,
        range: Range<Key>,
        prefix_bytes: usize,
    },
}

/// Selects the first `limit` ids from `start_id`, in `direction`, whose keys are in `range`. It
/// examines only the first `max_rows` rows of `source`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IdScan {
    pub column: &'static str,
    pub range: Range<Key>,
    pub start_id: Id,
    pub direction: Direction,
    pub limit: usize,
    pub source: ScanSource,
    pub max_rows: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Ascending,
    Descending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScanSource {
    /// The rows of `range`, in key order.
    Index,
    /// All rows from `start_id`, in `direction`.
    Table,
}

/// One row of a query's result. [`QueryKind`] says which fields are set.
#[derive(Clone, Debug, Default)]
pub struct QueryRow {
    pub range_index: usize,
    pub key_count: usize,
    pub key: Vec<u8>,
    pub id: Id,
    pub body: Vec<u8>,
}

/// What one commit writes to one table.
#[derive(Default)]
pub struct TableWriteSet {
    pub table: &'static str,
    pub index_columns: Vec<&'static str>,
    pub inserted: Vec<EncodedRow>,
    pub updated: Vec<EncodedRow>,
    pub deleted: Vec<Id>,
}

pub struct EncodedRow {
    pub id: Id,
    /// One for each of the table's `index_columns`.
    pub keys: Vec<Option<Vec<u8>>>,
    pub body: Vec<u8>,
}
