//! Executes queries on SQLite.

use std::{collections::BTreeMap, ops::Range};

use sqlx::{
    AssertSqlSafe, FromRow, Sqlite, SqliteConnection,
    query::QueryAs,
    sqlite::{SqliteArguments, SqliteRow},
};

use super::{IN_ID_LIST, build_values_clause, encode_id_list};
use crate::{
    kv::{GROUP_END_BYTE, Key, Query, QueryKind, QueryRow},
    store::{
        Result,
        sql::{
            self, GroupColumns, IdColumns, KeyColumns, RecordColumns, ResultColumns, ScanColumns,
        },
    },
};

const MAX_RANGES_PER_STATEMENT: usize = 512;
const MAX_GROUPED_KEYS_PER_STATEMENT: usize = 4096;

type Statement<'q, Columns> = QueryAs<'q, Sqlite, Columns, SqliteArguments>;

pub async fn fetch_rows(connection: &mut SqliteConnection, query: &Query) -> Result<Vec<QueryRow>> {
    let table = query.table;
    match &query.kind {
        QueryKind::RowsById(ids) => {
            let statement = sqlx::query_as(sql::build_select_by_id(table, IN_ID_LIST))
                .bind(encode_id_list(ids));
            fetch_all::<RecordColumns>(connection, statement).await
        }
        QueryKind::ScanRows {
            column,
            ranges,
            limit,
        } => {
            let build_text = |values: &str| build_select_rows(table, column, values);
            scan_ranges(connection, ranges, *limit, build_text).await
        }
        QueryKind::ScanGroups {
            column,
            ranges,
            limit,
        } => {
            let build_text = |values: &str| build_select_group_heads(table, column, values);
            scan_ranges(connection, ranges, *limit, build_text).await
        }
        QueryKind::ScanIds(scan) => {
            let statement = bind_range(sql::build_select_ids(table, scan), &scan.range)
                .bind(scan.max_rows as i64)
                .bind(sql::encode_id(scan.start_id))
                .bind(scan.limit as i64);
            fetch_all::<IdColumns>(connection, statement).await
        }
        QueryKind::ScanKeys {
            column,
            range,
            offset,
            limit,
        } => {
            let statement = bind_range(sql::build_select_keys(table, column), range)
                .bind(*limit as i64)
                .bind(*offset as i64);
            fetch_all::<KeyColumns>(connection, statement).await
        }
        QueryKind::CountBySuffix {
            column,
            range,
            prefix_bytes,
        } => count_by_suffix(connection, table, column, range, *prefix_bytes).await,
    }
}

fn build_select_rows(table: &str, column: &str, values: &str) -> AssertSqlSafe<String> {
    let range_clauses = sql::build_range_clauses(table, column, "low", "high", "?");
    AssertSqlSafe(format!(
        "WITH ranges (range_index, low, high) AS ({values}) SELECT range_index, {column}, id, body \
         FROM ranges CROSS JOIN {table} WHERE id IN (SELECT id {range_clauses})"
    ))
}

fn build_select_group_heads(table: &str, column: &str, values: &str) -> AssertSqlSafe<String> {
    let range_clauses = sql::build_range_clauses(table, column, "low", "high", "1");
    let join_head = format!("CROSS JOIN {table} ON id = (SELECT id {range_clauses})");
    let group_end =
        format!("CAST(substr({column}, 1, length({column}) - 8) || x'{GROUP_END_BYTE:x}' AS BLOB)");
    sql::build_select_group_heads(column, values, &join_head, &group_end, "?")
}

/// `build_text` is given the `VALUES` clause of the ranges. The last parameter is `limit`.
async fn scan_ranges(
    connection: &mut SqliteConnection,
    ranges: &[Range<Key>],
    limit: usize,
    build_text: impl Fn(&str) -> AssertSqlSafe<String>,
) -> Result<Vec<QueryRow>> {
    let empty_range = Key::new()..Key::new();
    let mut rows = Vec::new();
    for (chunk_index, chunk) in ranges.chunks(MAX_RANGES_PER_STATEMENT).enumerate() {
        let padded_count = chunk.len().next_power_of_two();
        let mut statement = sqlx::query_as(build_text(&build_values_clause(padded_count, 3)));
        for index in 0..padded_count {
            let range = chunk.get(index).unwrap_or(&empty_range);
            let range_index = chunk_index * MAX_RANGES_PER_STATEMENT + index;
            statement = statement
                .bind(range_index as i64)
                .bind(&range.start[..])
                .bind(&range.end[..]);
        }
        rows.extend(fetch_all::<ScanColumns>(connection, statement.bind(limit as i64)).await?);
    }
    Ok(rows)
}

/// SQLite groups by sorting in memory, so a long range is counted in chunks.
async fn count_by_suffix(
    connection: &mut SqliteConnection,
    table: &str,
    column: &str,
    range: &Range<Key>,
    prefix_bytes: usize,
) -> Result<Vec<QueryRow>> {
    let mut totals = BTreeMap::<_, QueryRow>::new();
    let mut remaining = range.clone();
    while !remaining.is_empty() {
        let chunk_end = find_chunk_end(connection, table, column, &remaining).await?;
        let chunk = remaining.start..chunk_end.clone();
        remaining.start = chunk_end;
        let statement =
            bind_range(sql::build_count_by_suffix(table, column), &chunk).bind(prefix_bytes as i64);
        for group in fetch_all::<GroupColumns>(connection, statement).await? {
            if let Some(total) = totals.get_mut(&group.key) {
                total.key_count += group.key_count;
                total.id = total.id.min(group.id);
            } else {
                totals.insert(group.key.clone(), group);
            }
        }
    }
    Ok(totals.into_values().collect())
}

/// Returns the exclusive end of the first [`MAX_GROUPED_KEYS_PER_STATEMENT`] keys of `range`.
async fn find_chunk_end(
    connection: &mut SqliteConnection,
    table: &str,
    column: &str,
    range: &Range<Key>,
) -> Result<Key> {
    let statement = bind_range::<KeyColumns>(sql::build_select_keys(table, column), range)
        .bind(1)
        .bind(MAX_GROUPED_KEYS_PER_STATEMENT as i64);
    Ok(match statement.fetch_optional(connection).await? {
        Some((key,)) => Key::from(&key[..]),
        None => range.end.clone(),
    })
}

fn bind_range<Columns: for<'row> FromRow<'row, SqliteRow>>(
    text: AssertSqlSafe<String>,
    range: &Range<Key>,
) -> Statement<'_, Columns> {
    sqlx::query_as(text)
        .bind(range.start.to_vec())
        .bind(range.end.to_vec())
}

async fn fetch_all<Columns: ResultColumns + for<'row> FromRow<'row, SqliteRow>>(
    connection: &mut SqliteConnection,
    statement: Statement<'_, Columns>,
) -> Result<Vec<QueryRow>> {
    let rows = statement.fetch_all(connection).await?;
    Ok(rows.into_iter().map(Columns::into_query_row).collect())
}
