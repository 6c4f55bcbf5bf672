//! The externally visible effects of a batch, which are withheld until it is durable.

use std::sync::Arc;

use tokio::time::Instant;

use super::job::Job;
use crate::{
    engine::{
        Engine, WriterStatus,
        clock::{ClockReading, log_clock_steps},
        store_unavailable_error,
    },
    model::{
        WallTime,
        event::{EventBatch, EventTypes},
        telemetry_record::TelemetryRecord,
    },
    telemetry::{metrics, traces},
    tx::Transaction,
};

pub struct BatchOutcome {
    pub jobs: Vec<Box<dyn Job>>,
    pub events: EventBatch,
    pub telemetry_records: Vec<TelemetryRecord>,
    pub status: WriterStatus,
    pub has_writes: bool,
    pub start_time: Instant,
    pub commit_time: WallTime,
}

impl BatchOutcome {
    pub fn publish(self, engine: &Engine) {
        // The status comes first, so that a revoked token is rejected before the revocation's
        // reply.
        engine
            .status
            .send_if_modified(|status| status.replace_if_changed(self.status));
        if engine.store.is_shared() {
            engine.clock.set_reading(ClockReading {
                store_time: self.commit_time,
                local_time: self.start_time,
            });
        }
        log_clock_steps(&self.telemetry_records);
        if self.has_writes {
            metrics::record_batch_commit(self.jobs.len(), self.start_time.elapsed());
            metrics::record_events(&self.events.events, &self.telemetry_records);
            traces::record_events(
                &self.events.events,
                &self.telemetry_records,
                self.commit_time,
            );
            log_damage(&self.telemetry_records);
            engine.committed.notify_one();
        }
        for job in self.jobs {
            job.send_reply();
        }
        engine
            .output_broadcaster
            .publish_appends(&self.telemetry_records);
        let is_published = engine.broadcaster.publish(self.events, EventTypes::ALL);
        if !is_published {
            engine.log_advanced.notify_one();
        }
    }

    /// For a commit that returned an error, and so may or may not have been applied.
    pub fn reject_jobs(self) {
        for job in self.jobs {
            job.send_error(store_unavailable_error());
        }
    }
}

fn log_damage(telemetry_records: &[TelemetryRecord]) {
    for telemetry_record in telemetry_records {
        if let TelemetryRecord::DamageRecorded { record } = telemetry_record {
            tracing::error!(
                task = record.task_id().map(tracing::field::display),
                "quarantined: {}",
                record.message
            );
        }
    }
}

impl WriterStatus {
    /// Returns the status that holds once the finished batch of `tx` is committed.
    pub(super) fn from_transaction(tx: &Transaction) -> Self {
        let metadata = tx.committed_metadata();
        Self {
            is_writable: true,
            active_policy: tx.active_policy.clone(),
            signing_key: metadata.signing_key.clone(),
            revocation_count: metadata.revocation_count,
        }
    }

    /// Returns `true` if it replaced `self`.
    fn replace_if_changed(&mut self, latest: Self) -> bool {
        let has_changed = !self.is_writable
            || self.revocation_count < latest.revocation_count
            || self.signing_key != latest.signing_key
            || !Arc::ptr_eq(&self.active_policy.policy, &latest.active_policy.policy);
        if has_changed {
            *self = latest;
        }
        has_changed
    }
}
