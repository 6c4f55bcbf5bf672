//! The spans of a task's lifecycle.
//!
//! One Claim serves tasks of many traces, and a task outlives RPCs and processes. The replica that
//! commits an event therefore emits its span, as a child of the RPC that created the task.

use std::{
    collections::HashMap,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Span as _, SpanBuilder, Status},
};
use opentelemetry_sdk::{
    propagation::TraceContextPropagator,
    trace::{SdkTracer, Span},
};

use super::labels::{OVERFLOW_LABEL, is_valid_label};
use crate::{
    model::{
        WallTime,
        event::{EventEntry, TaskEvent},
        task::Spec,
        telemetry_record::TelemetryRecord,
        usage::UsageRow,
    },
    proto::{EventType, TaskStatus, UsageAccuracy, format_enum},
};

pub const TRACEPARENT: &str = "traceparent";

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

pub(super) fn install_tracer(tracer: SdkTracer) {
    let _ = TRACER.set(tracer);
}

pub(super) fn is_enabled() -> bool {
    TRACER.get().is_some()
}

/// Emits the spans of a committed batch. All of them end at `commit_time`.
pub fn record_events(
    events: &[TaskEvent],
    telemetry_records: &[TelemetryRecord],
    commit_time: WallTime,
) {
    let Some(tracer) = TRACER.get() else { return };
    let emit_span = |name: &'static str,
                     spec: &Spec,
                     start_time: WallTime,
                     set_attributes: &dyn Fn(&mut Span)| {
        if spec.traceparent.is_empty() {
            return;
        }
        let mut span = SpanBuilder::from_name(name)
            .with_start_time(to_system_time(start_time))
            .start_with_context(tracer, &parse_traceparent(&spec.traceparent));
        if span.is_recording() {
            set_task_attributes(&mut span, spec);
            set_attributes(&mut span);
        }
        span.end_with_timestamp(to_system_time(commit_time));
    };
    for TaskEvent { spec, entry } in events {
        if let Some(name) = get_span_name(entry.event_type) {
            emit_span(name, spec, commit_time, &|span| {
                set_event_attributes(span, entry)
            });
        }
    }
    for telemetry_record in telemetry_records {
        match telemetry_record {
            TelemetryRecord::AttemptEnded {
                spec,
                attempt,
                start_time,
                status,
            } => {
                emit_span("attempt", spec, *start_time, &|span| {
                    set_status_attributes(span, *attempt, *status)
                });
            }
            TelemetryRecord::UsageRecorded { spec, row } => {
                emit_span("usage", spec, commit_time, &|span| {
                    set_usage_attributes(span, row)
                });
            }
            TelemetryRecord::ClockStepped { .. }
            | TelemetryRecord::DamageRecorded { .. }
            | TelemetryRecord::DeliveryClosed { .. }
            | TelemetryRecord::OutputAppended { .. }
            | TelemetryRecord::ScheduleFired { .. } => {}
        }
    }
}

fn get_span_name(event_type: EventType) -> Option<&'static str> {
    Some(match event_type {
        EventType::Created => "create",
        EventType::Started => "claim",
        EventType::Paused => "pause",
        EventType::Resumed => "resume",
        EventType::Requeued => "requeue",
        EventType::CancelRequested => "cancel",
        EventType::LeaseLapsed => "lapse",
        EventType::Recovered => "recover",
        EventType::Ended => "finalize",
        EventType::DeliveryChanged => "deliver",
        EventType::Progress | EventType::Updated | EventType::Ready | EventType::Unspecified => {
            return None;
        }
    })
}

fn set_task_attributes(span: &mut Span, spec: &Spec) {
    span.set_attributes([
        KeyValue::new("tasklease.task.id", spec.id.to_string()),
        KeyValue::new("tasklease.task.root_id", spec.root_id().to_string()),
        KeyValue::new("tasklease.task.kind", format_enum(spec.kind)),
    ]);
    set_sanitized_attribute(span, "tasklease.queue", spec.queue());
    set_sanitized_attribute(span, "gen_ai.agent.name", &spec.requested.agent_id);
}

fn set_event_attributes(span: &mut Span, entry: &EventEntry) {
    set_status_attributes(span, entry.attempt, entry.status);
    if entry.event_type == EventType::DeliveryChanged {
        let status = format_enum(entry.delivery_status);
        span.set_attribute(KeyValue::new("tasklease.delivery.status", status));
    }
}

fn set_status_attributes(span: &mut Span, attempt: i32, status: TaskStatus) {
    span.set_attribute(KeyValue::new("tasklease.task.attempt", i64::from(attempt)));
    span.set_attribute(KeyValue::new("tasklease.task.status", format_enum(status)));
    if matches!(
        status,
        TaskStatus::Failed | TaskStatus::TimedOut | TaskStatus::Lost
    ) {
        span.set_status(Status::error(format_enum(status)));
    }
}

fn set_usage_attributes(span: &mut Span, row: &UsageRow) {
    let usage = &row.usage;
    span.set_attributes([
        KeyValue::new("tasklease.task.attempt", i64::from(row.attempt)),
        KeyValue::new("gen_ai.operation.name", "chat"),
    ]);
    set_sanitized_attribute(span, "gen_ai.provider.name", &usage.provider);
    set_sanitized_attribute(span, "gen_ai.request.model", &usage.model);
    let accuracy = usage.accuracy();
    set_sanitized_attribute(span, "tasklease.usage.accuracy", &format_enum(accuracy));
    if accuracy == UsageAccuracy::Unknown {
        return;
    }
    span.set_attributes([
        KeyValue::new("gen_ai.usage.input_tokens", usage.input_tokens),
        KeyValue::new("gen_ai.usage.output_tokens", usage.output_tokens),
        KeyValue::new(
            "gen_ai.usage.cache_read.input_tokens",
            usage.cache_read_tokens,
        ),
        KeyValue::new(
            "gen_ai.usage.cache_write.input_tokens",
            usage.cache_write_tokens,
        ),
    ]);
    if let Some(cost) = usage.cost_micro_usd {
        span.set_attribute(KeyValue::new("tasklease.usage.cost_micro_usd", cost));
    }
}

/// Omits an empty `value`, and replaces one that is not a valid label.
fn set_sanitized_attribute(span: &mut Span, key: &'static str, value: &str) {
    if value.is_empty() {
        return;
    }
    let value = if is_valid_label(value) {
        value
    } else {
        OVERFLOW_LABEL
    };
    span.set_attribute(KeyValue::new(key, value.to_owned()));
}

fn to_system_time(time: WallTime) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(time.as_micros().unsigned_abs())
}

/// Returns an empty context if `traceparent` is malformed.
pub(super) fn parse_traceparent(traceparent: &str) -> Context {
    let carrier = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
}

pub(super) fn format_traceparent(context: &Context) -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(context, &mut carrier);
    carrier.remove(TRACEPARENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traceparent_round_trips() {
        let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        let context = parse_traceparent(traceparent);
        assert_eq!(format_traceparent(&context).as_deref(), Some(traceparent));
    }

    #[test]
    fn malformed_traceparent_yields_empty_context() {
        assert_eq!(format_traceparent(&parse_traceparent("00-xyz")), None);
    }
}
