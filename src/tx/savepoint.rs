//! Rolling back part of a batch.

use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use super::{Transaction, TxError, TxResult, error::panic_error};
use crate::model::{ApiResult, Id, StoreMetadata};

struct Savepoint {
    metadata: Arc<StoreMetadata>,
    last_id: Option<Id>,
    change_count: usize,
    event_count: usize,
    telemetry_record_count: usize,
}

impl Transaction {
    /// Runs `operation`, and rolls back its changes if it returns an error or panics.
    pub fn with_savepoint<T>(
        &mut self,
        operation: impl FnOnce(&mut Self) -> TxResult<T>,
    ) -> TxResult<T> {
        let savepoint = Savepoint {
            metadata: self.metadata.clone(),
            last_id: self.last_id,
            change_count: self.change_log.len(),
            event_count: self.events.len(),
            telemetry_record_count: self.telemetry_records.len(),
        };
        // A table checks its preconditions before it changes, so a panic leaves the undo log valid.
        let result = catch_unwind(AssertUnwindSafe(|| operation(self)))
            .unwrap_or_else(|_| Err(panic_error()));
        if result.is_err() {
            self.roll_back_to(savepoint);
        }
        result
    }

    /// Runs `operation` in a savepoint, with a reconcile queue of its own that is dropped if it
    /// fails. The outer error is always a cache miss.
    pub fn run_isolated<T>(
        &mut self,
        operation: impl FnOnce(&mut Self) -> TxResult<T>,
    ) -> TxResult<ApiResult<T>> {
        let outer_queue = mem::take(&mut self.reconcile_queue);
        let result = self.with_savepoint(operation);
        let inner_queue = mem::replace(&mut self.reconcile_queue, outer_queue);
        match result {
            Ok(value) => {
                self.reconcile_queue.extend(inner_queue);
                Ok(Ok(value))
            }
            Err(TxError::Rejected(error)) => Ok(Err(error)),
            Err(TxError::CacheMiss) => Err(TxError::CacheMiss),
        }
    }

    /// Runs `operation` on each item in its own savepoint, so a rejected item affects no other.
    pub fn map_isolated<I, T>(
        &mut self,
        items: impl IntoIterator<Item = I>,
        mut operation: impl FnMut(&mut Self, I) -> TxResult<T>,
    ) -> TxResult<Vec<ApiResult<T>>> {
        let items = items.into_iter();
        let mut results = Vec::with_capacity(items.size_hint().0);
        let mut has_cache_miss = false;
        for item in items {
            match self.with_savepoint(|tx| operation(tx, item)) {
                Ok(value) => results.push(Ok(value)),
                Err(TxError::Rejected(error)) => results.push(Err(error)),
                // Continuing finds what the other items miss, so one load serves all of them.
                Err(TxError::CacheMiss) => has_cache_miss = true,
            }
        }
        if has_cache_miss {
            Err(TxError::CacheMiss)
        } else {
            Ok(results)
        }
    }

    /// Like [`Self::map_isolated`], but fails with the first rejection.
    pub fn try_map<I, T>(
        &mut self,
        items: impl IntoIterator<Item = I>,
        operation: impl FnMut(&mut Self, I) -> TxResult<T>,
    ) -> TxResult<Vec<T>> {
        let results = self.map_isolated(items, operation)?;
        Ok(results.into_iter().collect::<ApiResult<_>>()?)
    }

    /// Notified topics are kept, since a spurious notification is harmless.
    fn roll_back_to(&mut self, savepoint: Savepoint) {
        let tables = self.tables.all_mut();
        for table_index in self.change_log.drain(savepoint.change_count..).rev() {
            tables[table_index].undo_last_change();
        }
        self.events.truncate(savepoint.event_count);
        self.telemetry_records
            .truncate(savepoint.telemetry_record_count);
        self.metadata = savepoint.metadata;
        self.last_id = savepoint.last_id;
    }
}
