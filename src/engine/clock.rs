//! Estimates the store's clock between batches, and logs its steps.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    model::{WallTime, telemetry_record::TelemetryRecord, time::format_duration},
    store::read_system_clock,
};

/// A reading of the store's clock, from which later times are extrapolated.
pub struct ClockReading {
    pub store_time: WallTime,
    pub local_time: Instant,
}

impl ClockReading {
    pub fn new(store_time: WallTime) -> Self {
        Self {
            store_time,
            local_time: Instant::now(),
        }
    }

    pub fn estimate_now(&self) -> WallTime {
        self.store_time + self.local_time.elapsed()
    }
}

/// The store's clock, for code that runs outside a transaction.
#[derive(Clone, Default)]
pub struct StoreClock {
    /// `None` if the store uses this host's clock, and until the first batch.
    last_reading: Arc<Mutex<Option<ClockReading>>>,
}

impl StoreClock {
    /// After a step of a database server's clock, this is wrong until the next batch.
    pub fn estimate_now(&self) -> WallTime {
        self.last_reading
            .lock()
            .as_ref()
            .map_or_else(read_system_clock, ClockReading::estimate_now)
    }

    pub(super) fn set_reading(&self, reading: ClockReading) {
        *self.last_reading.lock() = Some(reading);
    }
}

pub(super) fn log_clock_steps(telemetry_records: &[TelemetryRecord]) {
    for telemetry_record in telemetry_records {
        let &TelemetryRecord::ClockStepped { from_time, to_time } = telemetry_record else {
            continue;
        };
        if to_time < from_time {
            let distance = format_duration(from_time - to_time);
            tracing::warn!("the store's clock stepped back by {distance}");
        } else {
            let distance = format_duration(to_time - from_time);
            tracing::warn!(
                "the store's clock stepped forward by {distance}, or the server was suspended for that long"
            );
        }
    }
}
