//! Facts for telemetry and for followers of output that no event carries.
//! They are never stored, and no handler reads them.

use std::{sync::Arc, time::Duration};

use super::{WallTime, damage::DamageRecord, output::OutputLog, task::Spec, usage::UsageRow};
use crate::proto::{DeliveryStatus, TaskStatus};

pub enum TelemetryRecord {
    /// `status` is the task's status after the attempt.
    AttemptEnded {
        spec: Arc<Spec>,
        attempt: i32,
        start_time: WallTime,
        status: TaskStatus,
    },
    UsageRecorded {
        spec: Arc<Spec>,
        row: Arc<UsageRow>,
    },
    /// `lag` is the time since the event that the delivery carries.
    DeliveryClosed {
        status: DeliveryStatus,
        lag: Duration,
    },
    /// The store's clock changed by this much between two batches.
    ClockStepped {
        from_time: WallTime,
        to_time: WallTime,
    },
    DamageRecorded {
        record: Arc<DamageRecord>,
    },
    OutputAppended {
        log: Arc<OutputLog>,
    },
    /// `lag` is the time since the scheduled time.
    ScheduleFired {
        lag: Duration,
    },
}
