//! The metering proxy, tested through the built binary against a scripted provider on loopback.

mod access;
mod failures;
mod fixture;
mod limits;
mod passthrough;
mod quotas;
mod wire;
mod worker;
