//! Production features: probes, telemetry, TLS, secrets, backups, manifests and rolling updates.

mod backup;
mod certificate_authority;
mod collector;
mod cookbook;
mod credentials;
mod http;
mod json;
mod key_upgrade;
mod manifests;
mod many_queues;
mod metrics;
mod otlp;
mod probes;
mod rolling;
mod sop_webhooks;
mod tls;
mod webhooks;

mod prelude {
    pub use test_support::{fixtures::*, *};
}
