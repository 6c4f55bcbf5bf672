//! Reading around corrupt and missing rows, and recording them.

use std::{mem, ops::Range, sync::Arc};

use super::{Stored, Transaction, TxError, TxResult, error::damaged_row_error};
use crate::{
    kv::{Id, Index, Key, ReadError},
    model::{
        damage::{DamageRecord, DamagedRow},
        telemetry_record::TelemetryRecord,
    },
};

#[derive(Clone, Copy, PartialEq)]
pub enum RowStatus {
    Readable,
    Corrupt,
    Absent,
}

impl Transaction {
    /// Like [`Self::get`], but returns `None` for a corrupt row too.
    pub fn find_readable<R: Stored>(&mut self, id: Id) -> TxResult<Option<Arc<R>>> {
        match R::get_table(&mut self.tables).get(id) {
            Err(ReadError::Corrupt { .. }) => Ok(None),
            result => Ok(result?),
        }
    }

    /// Returns `true` if the row exists, even if it is corrupt.
    pub fn has_row<R: Stored>(&mut self, id: Id) -> TxResult<bool> {
        Ok(self.get_row_status(R::TABLE, id)? != RowStatus::Absent)
    }

    pub fn get_row_status(&mut self, table_name: &str, id: Id) -> TxResult<RowStatus> {
        let mut tables = self.tables.all_mut().into_iter();
        let table = tables.find(|table| table.name() == table_name);
        match table.map_or(Ok(false), |table| table.contains_row(id)) {
            Ok(true) => Ok(RowStatus::Readable),
            Ok(false) => Ok(RowStatus::Absent),
            Err(ReadError::Corrupt { .. }) => Ok(RowStatus::Corrupt),
            Err(ReadError::CacheMiss) => Err(TxError::CacheMiss),
        }
    }

    /// Like [`Self::scan`], but also returns the ids of the corrupt rows that it skipped.
    pub fn scan_with_corrupt_ids<R: Stored>(
        &mut self,
        index: &Index<R>,
        mut range: Range<Key>,
        limit: usize,
    ) -> TxResult<(Vec<Arc<R>>, Vec<Id>)> {
        let rows = self.scan(index, range.clone(), limit)?;
        if rows.len() == limit
            && let Some(last_key) = rows.last().and_then(|row| (index.key)(row))
        {
            range.end = last_key;
        }
        let corrupt_ids = R::get_table(&mut self.tables).list_corrupt_ids(index, range);
        Ok((rows, corrupt_ids))
    }

    /// Like [`Self::scan`], but a corrupt row is a `DAMAGED` error. It is for results that would be
    /// wrong without that row.
    pub fn scan_strict<R: Stored>(
        &mut self,
        index: &Index<R>,
        range: Range<Key>,
        limit: usize,
    ) -> TxResult<Vec<Arc<R>>> {
        let (rows, corrupt_ids) = self.scan_with_corrupt_ids(index, range, limit)?;
        match corrupt_ids.first() {
            Some(&id) => Err(ReadError::Corrupt {
                table: R::TABLE,
                id,
            }
            .into()),
            None => Ok(rows),
        }
    }

    /// Like [`Self::scan`], but deletes the corrupt rows that it skipped.
    pub fn scan_deleting_corrupt<R: Stored>(
        &mut self,
        index: &Index<R>,
        range: Range<Key>,
        limit: usize,
    ) -> TxResult<Vec<Arc<R>>> {
        let (rows, corrupt_ids) = self.scan_with_corrupt_ids(index, range, limit)?;
        for id in corrupt_ids {
            self.delete::<R>(id);
        }
        Ok(rows)
    }

    /// Reports that another row refers to this absent one, and returns the error for it.
    pub fn report_missing_row<R: Stored>(&mut self, id: Id) -> TxError {
        let row = DamagedRow {
            table: R::TABLE,
            id,
            is_missing: true,
        };
        self.missing_rows.push(row);
        damaged_row_error(row)
    }

    /// Returns the rows that were found to be corrupt or missing since the last call.
    pub fn take_damaged_rows(&mut self) -> Vec<DamagedRow> {
        let mut rows = mem::take(&mut self.missing_rows);
        for table in self.tables.all_mut() {
            let corrupt_ids = table.take_loaded_corrupt_ids();
            rows.extend(corrupt_ids.into_iter().map(|id| DamagedRow {
                table: table.name(),
                id,
                is_missing: false,
            }));
        }
        rows.sort_unstable();
        rows.dedup();
        rows
    }

    /// Stores and logs `record`, whose `id` and `check_time` it sets. Returns `false`, and does
    /// neither, if the same row or task already has a record.
    pub fn record_damage(&mut self, mut record: DamageRecord) -> TxResult<bool> {
        record.id = record.compute_id();
        if self.find_readable::<DamageRecord>(record.id)?.is_some() {
            return Ok(false);
        }
        record.check_time = self.now + self.policy().tasks.retention.as_duration();
        let record = Arc::new(record);
        self.insert::<DamageRecord>(record.clone());
        self.record_telemetry(TelemetryRecord::DamageRecorded { record });
        Ok(true)
    }
}
