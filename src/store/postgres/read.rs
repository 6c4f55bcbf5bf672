//! Executes queries on Postgres.

use std::ops::Range;

use sqlx::{
    AssertSqlSafe, FromRow, PgConnection, Postgres,
    postgres::{PgArguments, PgRow},
    query::QueryAs,
};
use tokio::time::timeout;

use super::STATEMENT_TIMEOUT;
use crate::{
    kv::{GROUP_END_BYTE, Key, Query, QueryKind, QueryRow},
    store::{
        Result,
        sql::{
            self, GroupColumns, IdColumns, KeyColumns, RecordColumns, ResultColumns, ScanColumns,
        },
    },
};

const BOUND_RANGES: &str = "unnest($1, $2) WITH ORDINALITY AS ranges (low, high, ordinal)";

type Statement<'q, Columns> = QueryAs<'q, Postgres, Columns, PgArguments>;

pub async fn fetch_rows(connection: &mut PgConnection, query: &Query) -> Result<Vec<QueryRow>> {
    let table = query.table;
    match &query.kind {
        QueryKind::RowsById(ids) => {
            let ids: Vec<_> = ids.iter().copied().map(sql::encode_id).collect();
            let statement = sqlx::query_as(sql::build_select_by_id(table, "= ANY($1)")).bind(ids);
            fetch_all::<RecordColumns>(connection, statement).await
        }
        QueryKind::ScanRows {
            column,
            ranges,
            limit,
        } => {
            let text = AssertSqlSafe(format!(
                "SELECT ordinal - 1, matches.* FROM {BOUND_RANGES}, \
                 LATERAL (SELECT {column}, id, body {}) AS matches",
                sql::build_range_clauses(table, column, "low", "high", "$3")
            ));
            scan_ranges(connection, text, ranges, *limit).await
        }
        QueryKind::ScanGroups {
            column,
            ranges,
            limit,
        } => {
            let text = build_select_group_heads(table, column);
            scan_ranges(connection, text, ranges, *limit).await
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
        } => {
            let statement = bind_range(sql::build_count_by_suffix(table, column), range)
                .bind(*prefix_bytes as i64);
            fetch_all::<GroupColumns>(connection, statement).await
        }
    }
}

fn build_select_group_heads(table: &str, column: &str) -> AssertSqlSafe<String> {
    let ranges = format!("SELECT ordinal - 1, low, high FROM {BOUND_RANGES}");
    let range_clauses = sql::build_range_clauses(table, column, "low", "high", "1");
    let join_head =
        format!("CROSS JOIN LATERAL (SELECT {column}, id, body {range_clauses}) AS head");
    let group_end = format!(
        "substr({column}, 1, greatest(length({column}) - 8, 0)) || decode('{GROUP_END_BYTE:x}', 'hex')"
    );
    sql::build_select_group_heads(column, &ranges, &join_head, &group_end, "$3")
}

/// The parameters of `text` are the starts of `ranges`, their ends, and `limit`.
async fn scan_ranges(
    connection: &mut PgConnection,
    text: AssertSqlSafe<String>,
    ranges: &[Range<Key>],
    limit: usize,
) -> Result<Vec<QueryRow>> {
    let starts: Vec<_> = ranges.iter().map(|range| &range.start[..]).collect();
    let ends: Vec<_> = ranges.iter().map(|range| &range.end[..]).collect();
    let statement = sqlx::query_as(text)
        .bind(starts)
        .bind(ends)
        .bind(limit as i64);
    fetch_all::<ScanColumns>(connection, statement).await
}

fn bind_range<Columns: for<'row> FromRow<'row, PgRow>>(
    text: AssertSqlSafe<String>,
    range: &Range<Key>,
) -> Statement<'_, Columns> {
    sqlx::query_as(text)
        .bind(range.start.to_vec())
        .bind(range.end.to_vec())
}

async fn fetch_all<Columns: ResultColumns + for<'row> FromRow<'row, PgRow>>(
    connection: &mut PgConnection,
    statement: Statement<'_, Columns>,
) -> Result<Vec<QueryRow>> {
    let rows = timeout(STATEMENT_TIMEOUT, statement.fetch_all(connection)).await??;
    Ok(rows.into_iter().map(Columns::into_query_row).collect())
}
