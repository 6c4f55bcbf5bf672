//! The wall clock and the service clock of a batch, and the detection of wall-clock steps.

use std::{sync::Arc, time::Duration};

use super::Transaction;
use crate::model::{
    Deadline, ServiceTime, StoreMetadata, WallTime,
    metadata::BackwardStep,
    telemetry_record::TelemetryRecord,
    time::{JUMP_THRESHOLD, SECOND},
};

/// A smaller backward step stalls the wall clock instead. This keeps times in order although
/// speculative batches extrapolate theirs.
const BACKWARD_STEP_TOLERANCE: Duration = SECOND;
/// The time after a jump in which a wrong clock can be corrected before it deletes anything.
const CLEANUP_DELAY: Duration = Duration::from_mins(10);

impl Transaction {
    pub fn now(&self) -> WallTime {
        self.now
    }

    pub fn service_time(&self) -> ServiceTime {
        self.metadata.to_service_time(self.now)
    }

    /// Returns the deadline that is `duration` from now on the service clock.
    pub fn compute_deadline(&self, duration: Duration) -> Deadline {
        Deadline::Service(self.service_time() + duration)
    }

    pub fn get_remaining_time(&self, deadline: Deadline) -> Duration {
        match deadline {
            Deadline::Wall(time) => time - self.now,
            Deadline::Service(time) => time - self.service_time(),
        }
    }

    pub fn is_due(&self, deadline: Deadline) -> bool {
        self.get_remaining_time(deadline).is_zero()
    }

    /// Returns the time until pruning and the closing of idle flows may continue, or zero.
    pub fn get_cleanup_delay(&self) -> Duration {
        let jump_time = self.metadata.last_jump_time;
        jump_time.map_or_default(|jump_time| jump_time + CLEANUP_DELAY - self.now)
    }

    /// A long interval between commits counts as downtime. So while any deadline is on the service
    /// clock, the sweeper must commit whenever this returns `true`.
    pub fn is_heartbeat_due(&self) -> bool {
        let idle_duration = self.now - self.committed_metadata.commit_time;
        idle_duration >= self.policy().tasks.sweep_interval.as_duration() / 2
    }

    /// Sets the batch's time from `store_time`, a reading of the store's clock.
    pub(super) fn set_time(&mut self, metadata: &StoreMetadata, store_time: WallTime) {
        let commit_time = metadata.commit_time;
        self.previous_time = if self.is_cache_warm {
            self.now
        } else {
            commit_time
        };
        self.now = if commit_time - store_time > BACKWARD_STEP_TOLERANCE {
            store_time
        } else {
            store_time.max(commit_time)
        };
    }

    /// Excludes the time since the last commit from the service clock, if it is negative or the
    /// sweeper has missed two intervals. Records any step of the wall clock.
    pub fn detect_downtime(&mut self) {
        let threshold = 2 * self.policy().tasks.sweep_interval.as_duration() + SECOND;
        let commit_time = self.committed_metadata.commit_time;
        if self.now < commit_time || self.now - commit_time > threshold {
            self.exclude_elapsed_time();
        }
        // An idle server does not commit, but it still runs a batch at every sweep.
        if self.now - self.previous_time > threshold {
            self.record_clock_step();
            self.record_jump();
        }
        self.detect_backward_step();
    }

    /// Excludes the time since the last commit from the service clock, after a start or a store
    /// failure. Call it in place of [`Self::detect_downtime`].
    pub fn record_downtime(&mut self) {
        self.exclude_elapsed_time();
        // Downtime cannot be distinguished from a step of the clock during it.
        self.record_jump();
        self.detect_backward_step();
        self.force_commit();
    }

    /// Changes the committed copy too, so that downtime alone does not cause a commit.
    fn exclude_elapsed_time(&mut self) {
        let committed = Arc::make_mut(&mut self.committed_metadata);
        committed.clock_offset_micros += self.now.as_micros() - committed.commit_time.as_micros();
        self.metadata = self.committed_metadata.clone();
    }

    fn detect_backward_step(&mut self) {
        if self.previous_time - self.now <= BACKWARD_STEP_TOLERANCE {
            return;
        }
        self.record_clock_step();
        self.record_jump();
        let earlier_step = self.metadata.last_backward_step.as_deref();
        let unprocessed_time = earlier_step.and_then(|step| step.rewind_from_time);
        let step = BackwardStep {
            time: self.now,
            id_time: WallTime::from_id(self.last_id.unwrap_or_default()),
            rewind_from_time: unprocessed_time.max(Some(self.previous_time)),
            next_schedule_name: String::new(),
            min_time: earlier_step.map_or(self.now, |step| step.min_time.min(self.now)),
        };
        self.metadata_mut().last_backward_step = Some(Box::new(step));
    }

    /// Does nothing unless the clock has changed by more than [`JUMP_THRESHOLD`].
    fn record_jump(&mut self) {
        let distance = (self.now - self.previous_time).max(self.previous_time - self.now);
        if distance > JUMP_THRESHOLD {
            self.metadata_mut().last_jump_time = Some(self.now);
        }
    }

    fn record_clock_step(&mut self) {
        // So that the next batch, on any replica, measures from the new time.
        self.force_commit();
        self.record_telemetry(TelemetryRecord::ClockStepped {
            from_time: self.previous_time,
            to_time: self.now,
        });
    }
}
