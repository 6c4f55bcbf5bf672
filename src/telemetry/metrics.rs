//! This replica's counters and histograms. Recording is a no-op unless they are scraped or exported.

use std::{sync::OnceLock, time::Duration};

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, Meter},
};
use prometheus::{Registry, TextEncoder};

use super::labels::{LabelInterner, to_status_label};
use crate::{
    model::{event::TaskEvent, telemetry_record::TelemetryRecord, usage::UsageRow},
    proto::{DeliveryStatus, EventType, TaskStatus, UsageAccuracy},
};

const LATENCY_BUCKETS: [f64; 14] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 10., 60.,
];
const LAG_BUCKETS: [f64; 11] = [0.01, 0.1, 0.5, 1., 2.5, 10., 30., 60., 300., 3600., 86_400.];
const BATCH_SIZE_BUCKETS: [f64; 8] = [1., 2., 4., 16., 64., 256., 1024., 4096.];
const TERMINAL_TASK_STATUSES: [TaskStatus; 5] = [
    TaskStatus::Succeeded,
    TaskStatus::Failed,
    TaskStatus::TimedOut,
    TaskStatus::Cancelled,
    TaskStatus::Lost,
];
const TERMINAL_DELIVERY_STATUSES: [DeliveryStatus; 3] = [
    DeliveryStatus::Delivered,
    DeliveryStatus::Failed,
    DeliveryStatus::ParentMissing,
];

static METRICS: OnceLock<Metrics> = OnceLock::new();

struct Metrics {
    meter: Meter,
    registry: Registry,
    rpc_duration: Histogram<f64>,
    commit_duration: Histogram<f64>,
    batch_size: Histogram<u64>,
    tasks_created: Counter<u64>,
    tasks_ended: Counter<u64>,
    leases_expired: Counter<u64>,
    deliveries_closed: Counter<u64>,
    delivery_lag: Histogram<f64>,
    cron_lag: Histogram<f64>,
    cron_tick_duration: Histogram<f64>,
    usage_tokens: Counter<f64>,
    usage_cost_usd: Counter<f64>,
    unpriced_calls: Counter<u64>,
    unknown_calls: Counter<u64>,
    estimated_calls: Counter<u64>,
    agent_labels: LabelInterner,
    provider_labels: LabelInterner,
    model_labels: LabelInterner,
}

pub(super) fn install_meter(meter: Meter, registry: Registry) {
    let metrics = Metrics::new(meter, registry);
    metrics.initialize_series();
    let _ = METRICS.set(metrics);
}

pub(super) fn get_meter() -> Option<&'static Meter> {
    METRICS.get().map(|metrics| &metrics.meter)
}

/// Blocks while the gauges read the store.
pub fn render_prometheus_text() -> String {
    let families = METRICS
        .get()
        .map_or_default(|metrics| metrics.registry.gather());
    TextEncoder::new()
        .encode_to_string(&families)
        .unwrap_or_default()
}

pub fn record_batch_commit(job_count: usize, duration: Duration) {
    let Some(metrics) = METRICS.get() else { return };
    metrics.batch_size.record(job_count as u64, &[]);
    metrics.commit_duration.record(duration.as_secs_f64(), &[]);
}

pub fn record_cron_tick(duration: Duration) {
    let Some(metrics) = METRICS.get() else { return };
    metrics
        .cron_tick_duration
        .record(duration.as_secs_f64(), &[]);
}

/// Counts the events and telemetry_records of a committed batch.
pub fn record_events(events: &[TaskEvent], telemetry_records: &[TelemetryRecord]) {
    let Some(metrics) = METRICS.get() else { return };
    metrics.count_events(events);
    for telemetry_record in telemetry_records {
        match telemetry_record {
            TelemetryRecord::AttemptEnded { .. } | TelemetryRecord::ClockStepped { .. } => {}
            TelemetryRecord::UsageRecorded { row, .. } => metrics.count_usage(row),
            TelemetryRecord::DeliveryClosed { status, lag } => {
                metrics.deliveries_closed.add(1, &[to_status_label(status)]);
                if *status == DeliveryStatus::Delivered {
                    metrics.delivery_lag.record(lag.as_secs_f64(), &[]);
                }
            }
            TelemetryRecord::DamageRecorded { .. } | TelemetryRecord::OutputAppended { .. } => {}
            TelemetryRecord::ScheduleFired { lag } => {
                metrics.cron_lag.record(lag.as_secs_f64(), &[])
            }
        }
    }
}

pub(super) fn record_rpc(method: &'static str, code: &'static str, duration: Duration) {
    let Some(metrics) = METRICS.get() else { return };
    let labels = [KeyValue::new("method", method), KeyValue::new("code", code)];
    metrics.rpc_duration.record(duration.as_secs_f64(), &labels);
}

impl Metrics {
    fn new(meter: Meter, registry: Registry) -> Self {
        let build_timer = |name, description, buckets: &[f64]| {
            meter
                .f64_histogram(name)
                .with_description(description)
                .with_unit("s")
                .with_boundaries(buckets.into())
                .build()
        };
        let build_counter = |name, description| {
            meter
                .u64_counter(name)
                .with_description(description)
                .build()
        };
        // For amounts that callers report, which could overflow an integer.
        let build_float_counter = |name, description| {
            meter
                .f64_counter(name)
                .with_description(description)
                .build()
        };
        Self {
            registry,
            rpc_duration: build_timer(
                "tasklease.rpc.duration",
                "Time to respond to an RPC or open a stream.",
                &LATENCY_BUCKETS,
            ),
            commit_duration: build_timer(
                "tasklease.commit.duration",
                "Time to write one batch.",
                &LATENCY_BUCKETS,
            ),
            batch_size: meter
                .u64_histogram("tasklease.batch.size")
                .with_description("Commands in one transaction.")
                .with_boundaries(BATCH_SIZE_BUCKETS.into())
                .build(),
            tasks_created: build_counter("tasklease.tasks.created", "Tasks created."),
            tasks_ended: build_counter("tasklease.tasks.ended", "Tasks ended."),
            leases_expired: build_counter(
                "tasklease.lease.lapses",
                "Leases that expired without renewal.",
            ),
            deliveries_closed: build_counter(
                "tasklease.deliveries.settled",
                "Deliveries that reached a terminal status.",
            ),
            delivery_lag: build_timer(
                "tasklease.delivery.lag",
                "Time from an event to its delivery.",
                &LAG_BUCKETS,
            ),
            cron_lag: build_timer(
                "tasklease.cron.lag",
                "Time from a scheduled time to its firing.",
                &LAG_BUCKETS,
            ),
            cron_tick_duration: build_timer(
                "tasklease.cron.tick.duration",
                "Time to fire the schedules that are due.",
                &LATENCY_BUCKETS,
            ),
            usage_tokens: build_float_counter("tasklease.usage.tokens", "Tokens of model calls."),
            usage_cost_usd: build_float_counter(
                "tasklease.usage.cost_usd",
                "The cost of model calls, in US dollars.",
            ),
            unpriced_calls: build_counter(
                "tasklease.usage.unpriced_calls",
                "Model calls whose cost is unknown.",
            ),
            unknown_calls: build_counter(
                "tasklease.usage.unknown_calls",
                "Model calls whose tokens and cost are unknown.",
            ),
            estimated_calls: build_counter(
                "tasklease.usage.estimated_calls",
                "Model calls whose tokens and cost are estimates.",
            ),
            agent_labels: LabelInterner::default(),
            provider_labels: LabelInterner::default(),
            model_labels: LabelInterner::default(),
            meter,
        }
    }

    /// Prometheus computes no increase for a series whose first sample is 1.
    fn initialize_series(&self) {
        self.tasks_created.add(0, &[]);
        self.leases_expired.add(0, &[]);
        for status in TERMINAL_DELIVERY_STATUSES {
            self.deliveries_closed.add(0, &[to_status_label(status)]);
        }
        for status in TERMINAL_TASK_STATUSES {
            self.tasks_ended.add(0, &[to_status_label(status)]);
        }
    }

    fn count_events(&self, events: &[TaskEvent]) {
        let filter_entries = |event_type| {
            events
                .iter()
                .map(|event| &event.entry)
                .filter(move |entry| entry.event_type == event_type)
        };
        let created_count = filter_entries(EventType::Created).count();
        self.tasks_created.add(created_count as u64, &[]);
        let expired_count = filter_entries(EventType::LeaseLapsed).count();
        self.leases_expired.add(expired_count as u64, &[]);
        for status in TERMINAL_TASK_STATUSES {
            let ended_count = filter_entries(EventType::Ended)
                .filter(|entry| entry.status == status)
                .count();
            if ended_count > 0 {
                self.tasks_ended
                    .add(ended_count as u64, &[to_status_label(status)]);
            }
        }
    }

    fn count_usage(&self, row: &UsageRow) {
        let usage = &row.usage;
        let labels = [
            KeyValue::new("gen_ai.agent.name", self.agent_labels.intern(&row.agent_id)),
            KeyValue::new(
                "gen_ai.provider.name",
                self.provider_labels.intern(&usage.provider),
            ),
            KeyValue::new(
                "gen_ai.request.model",
                self.model_labels.intern(&usage.model),
            ),
        ];
        match usage.accuracy() {
            UsageAccuracy::Unspecified => {}
            UsageAccuracy::Estimated => self.estimated_calls.add(1, &labels),
            UsageAccuracy::Unknown => self.unknown_calls.add(1, &labels),
            // A counter cannot decrease, so it keeps the estimate.
            UsageAccuracy::Correction => return,
        }
        for (token_type, token_count) in [
            ("input", usage.input_tokens),
            ("output", usage.output_tokens),
        ] {
            let type_label = KeyValue::new("gen_ai.token.type", token_type);
            let token_labels = [&labels[..], &[type_label]].concat();
            self.usage_tokens.add(token_count as f64, &token_labels);
        }
        match usage.cost_micro_usd {
            Some(micro_usd) => self.usage_cost_usd.add(micro_usd as f64 / 1e6, &labels),
            None => self.unpriced_calls.add(1, &labels),
        }
    }
}
