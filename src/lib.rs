//! A gRPC control plane for durable AI-agent work.
//!
//! [`client`] calls a server, [`worker`] runs leased tasks, and [`proto`] has the messages. With
//! `default-features = false`, the crate builds only these, without the server's dependencies.

mod backoff;
pub mod client;
pub mod proto;
pub mod worker;

#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
mod cli;
#[cfg(feature = "server")]
mod config;
#[cfg(feature = "server")]
mod console;
#[cfg(feature = "server")]
mod cron;
#[cfg(feature = "server")]
mod engine;
#[cfg(feature = "server")]
mod file_watcher;
#[cfg(feature = "server")]
mod handlers;
#[cfg(feature = "server")]
mod http_client;
#[cfg(feature = "server")]
mod kv;
#[cfg(feature = "server")]
mod mcp;
#[cfg(feature = "server")]
mod model;
#[cfg(feature = "server")]
mod paths;
#[cfg(feature = "server")]
mod proxy;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod signals;
#[cfg(feature = "server")]
mod sop;
#[cfg(feature = "server")]
mod store;
#[cfg(feature = "server")]
mod telemetry;
#[cfg(feature = "server")]
mod tool_policy;
#[cfg(feature = "server")]
mod tx;
#[cfg(feature = "server")]
mod values;
#[cfg(feature = "server")]
mod webhooks;

/// The entry point of the `tasklease` binary.
#[cfg(feature = "server")]
#[doc(hidden)]
pub use cli::main;

/// The private modules, for this repository's own tests. They change without notice.
#[cfg(feature = "test-internals")]
#[doc(hidden)]
pub mod internal {
    macro_rules! expose {
        ($($module:ident),*) => { $(pub mod $module { pub use crate::$module::*; })* };
    }

    expose!(
        cron,
        engine,
        handlers,
        kv,
        model,
        sop,
        store,
        tool_policy,
        tx
    );
}
