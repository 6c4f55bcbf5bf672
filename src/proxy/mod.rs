//! The metering proxy: it reserves each model call, forwards it, and reports its usage.
//!
//! It is a client of the API. [`LoopbackProxy`] runs in a worker and passes the agent's credentials
//! through. [`StandaloneProxy`] holds the provider keys and takes lease tokens in their place.

mod endpoint;
mod estimate;
mod json_object;
mod loopback;
mod meter;
mod outcome;
mod rejection;
mod request;
mod reservation;
mod standalone;
mod upstream;
mod usage_reader;

pub(crate) use endpoint::Provider;
pub(crate) use loopback::{AttemptRoute, LoopbackProxy, Upstreams};
pub(crate) use outcome::{CallOutcome, is_outage_status};
pub(crate) use standalone::{ProviderAccount, StandaloneProxy};
