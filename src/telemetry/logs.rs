//! The `tracing` subscriber.

use std::io::{self, IsTerminal};

use anyhow::Result;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Level, Metadata};
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::{FilterExt, Targets, filter_fn},
    fmt,
    prelude::*,
};

use super::SERVICE_NAME;

/// `RUST_LOG` overrides this.
/// rmcp warns of each request that it rejects, which its caller already learns.
const DEFAULT_LOG_FILTER: &str = "warn,tasklease=info,rmcp=error";

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
pub enum LogFormat {
    Text,
    Json,
}

/// Logs to stderr, and exports this crate's spans to `tracer_provider` if there is one.
pub fn init_logs(format: LogFormat, tracer_provider: Option<&SdkTracerProvider>) -> Result<()> {
    // Reporting a write error to a closed stderr would panic.
    let log_layer = fmt::layer()
        .with_writer(io::stderr)
        .log_internal_errors(false);
    let log_layer = match format {
        LogFormat::Text => log_layer
            .with_ansi(io::stderr().is_terminal())
            .with_target(false)
            .boxed(),
        LogFormat::Json => log_layer
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    let log_filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_LOG_FILTER));
    let span_layer = tracer_provider.map(|provider| {
        tracing_opentelemetry::layer()
            .with_tracer(provider.tracer(SERVICE_NAME))
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            .with_filter(Targets::new().with_target(SERVICE_NAME, Level::INFO))
    });
    tracing_subscriber::registry()
        .with(log_layer.with_filter(log_filter.and(filter_fn(has_no_secret))))
        .with(span_layer)
        .try_init()?;
    Ok(())
}

/// sqlx logs a malformed line of `.pgpass`, password included.
fn has_no_secret(metadata: &Metadata) -> bool {
    !metadata.target().ends_with("::pgpass") || metadata.fields().field("line").is_none()
}
