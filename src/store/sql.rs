//! The SQL that both dialects share. Only identifiers from the code are interpolated into it.

use sqlx::AssertSqlSafe;

use crate::kv::{Direction, Id, IdScan, QueryRow, ScanSource, TableWriteSet};

/// `id`, `body`.
pub type RecordColumns = (i64, Option<Vec<u8>>);
/// The index of the range, the key, `id`, `body`.
pub type ScanColumns = (i64, Vec<u8>, i64, Option<Vec<u8>>);
/// `id`.
pub type IdColumns = (i64,);
/// The key.
pub type KeyColumns = (Vec<u8>,);
/// The suffix, the number of keys that have it, and their least `id`.
pub type GroupColumns = (Option<Vec<u8>>, i64, i64);

/// The columns that one [`crate::kv::QueryKind`] selects.
pub trait ResultColumns: Send + Unpin {
    fn into_query_row(self) -> QueryRow;
}

impl ResultColumns for RecordColumns {
    fn into_query_row(self) -> QueryRow {
        let (id, body) = self;
        QueryRow {
            id: decode_id(id),
            body: body.unwrap_or_default(),
            ..QueryRow::default()
        }
    }
}

impl ResultColumns for ScanColumns {
    fn into_query_row(self) -> QueryRow {
        let (range_index, key, id, body) = self;
        QueryRow {
            range_index: range_index as usize,
            key,
            ..(id, body).into_query_row()
        }
    }
}

impl ResultColumns for IdColumns {
    fn into_query_row(self) -> QueryRow {
        (self.0, None).into_query_row()
    }
}

impl ResultColumns for KeyColumns {
    fn into_query_row(self) -> QueryRow {
        QueryRow {
            key: self.0,
            ..QueryRow::default()
        }
    }
}

impl ResultColumns for GroupColumns {
    fn into_query_row(self) -> QueryRow {
        let (suffix, key_count, min_id) = self;
        QueryRow {
            key: suffix.unwrap_or_default(),
            key_count: key_count as usize,
            id: decode_id(min_id),
            ..QueryRow::default()
        }
    }
}

/// An out-of-range id becomes one that differs from the id in the row's body, so the cache treats
/// the row as corrupt.
fn decode_id(id: i64) -> Id {
    Id::new(id.cast_unsigned()).unwrap_or_default()
}

pub fn encode_id(id: Id) -> i64 {
    id.get().cast_signed()
}

/// Selects [`RecordColumns`]. `id_condition` tests `id` against a bound list.
pub fn build_select_by_id(table: &str, id_condition: &str) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "SELECT id, body FROM {table} WHERE id {id_condition}"
    ))
}

/// Selects [`KeyColumns`]. Its parameters are the range's start, its end, the limit and the offset.
pub fn build_select_keys(table: &str, column: &str) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "SELECT {column} {} OFFSET $4",
        build_range_clauses(table, column, "$1", "$2", "$3")
    ))
}

/// Selects [`IdColumns`]. Its parameters are the range's start, its end, `max_rows`, `start_id` and
/// `limit`. The subquery's `LIMIT` keeps the query planner from choosing the other source.
pub fn build_select_ids(table: &str, scan: &IdScan) -> AssertSqlSafe<String> {
    let column = scan.column;
    let (id_condition, order) = match scan.direction {
        Direction::Ascending => ("id >= $4", "ORDER BY id"),
        Direction::Descending => ("id <= $4", "ORDER BY id DESC"),
    };
    let (subquery, condition) = match scan.source {
        ScanSource::Index => (
            format!(
                "id {}",
                build_range_clauses(table, column, "$1", "$2", "$3")
            ),
            id_condition.into(),
        ),
        ScanSource::Table => (
            format!("id, {column} FROM {table} WHERE {id_condition} {order} LIMIT $3"),
            format!("{column} >= $1 AND {column} < $2"),
        ),
    };
    AssertSqlSafe(format!(
        "SELECT id FROM (SELECT {subquery}) AS examined WHERE {condition} {order} LIMIT $5"
    ))
}

/// Selects [`GroupColumns`]. Its parameters are the range's start, its end, and `prefix_bytes`.
pub fn build_count_by_suffix(table: &str, column: &str) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "SELECT substr({column}, CAST($3 AS integer) + 1), count(*), min(id) FROM {table} \
         WHERE {column} >= $1 AND {column} < $2 GROUP BY 1"
    ))
}

/// Returns the clauses, from `FROM` on, that select the first `limit` rows of `start..end`.
pub fn build_range_clauses(
    table: &str,
    column: &str,
    start: &str,
    end: &str,
    limit: &str,
) -> String {
    format!(
        "FROM {table} WHERE {column} >= {start} AND {column} < {end} \
         ORDER BY {column} LIMIT {limit}"
    )
}

/// Selects [`ScanColumns`] for the first row of each group, with one index seek for each.
/// `ranges` selects the index, start and end of each range. `join_head` joins `heads` to the first
/// row of `low..high`, and `group_end` computes the end of that row's group.
pub fn build_select_group_heads(
    column: &str,
    ranges: &str,
    join_head: &str,
    group_end: &str,
    limit: &str,
) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "WITH RECURSIVE heads (range_index, low, high, group_count, head_key, head_id, head_body) AS (\
           SELECT ranges.*, 0, CAST(NULL AS bytea), CAST(NULL AS bigint), CAST(NULL AS bytea) \
           FROM ({ranges}) AS ranges \
           UNION ALL \
           SELECT range_index, {group_end}, high, group_count + 1, {column}, id, body \
           FROM heads {join_head} WHERE group_count < {limit}\
         ) SELECT range_index, head_key, head_id, head_body FROM heads WHERE group_count > 0"
    ))
}

/// Lists the columns in the order of the fields of [`crate::kv::EncodedRow`].
pub fn build_column_list(writes: &TableWriteSet) -> String {
    let index_columns: String = writes
        .index_columns
        .iter()
        .flat_map(|column| [column, ", "])
        .collect();
    format!("(id, {index_columns}body)")
}

/// Makes an `INSERT` overwrite existing rows. Unlike an `UPDATE` with a join, it does not depend on
/// the query planner.
pub fn build_upsert_clause(writes: &TableWriteSet) -> String {
    let columns = writes.index_columns.iter().chain(&["body"]);
    let assignments: Vec<_> = columns
        .map(|column| format!("{column} = excluded.{column}"))
        .collect();
    format!("ON CONFLICT (id) DO UPDATE SET {}", assignments.join(", "))
}
