//! Support for tests and benchmarks that run the `tasklease` binary on a real socket and a real store.
//!
//! Every call blocks, so tests are synchronous functions. Use threads or [`TestClient::spawn_call`] for
//! concurrent calls, and [`block_on`] for async code.
//!
//! ```ignore
//! use test_support::{fixtures::*, *};
//!
//! test_on_both_stores!(
//!     fn start_rejects_claimed_task(store: Store) {
//!         let server = Server::start(store, "");
//!         let task = server.create_task(spec_with_input("hello"));
//!         server.create_credential("worker", Role::Worker).claim_task("default");
//!         server.assert_rejected(start_request(&task.id), "WRONG_STATUS");
//!     }
//! );
//! ```

mod assertions;
pub mod bench;
mod calls;
mod cleanup;
mod client;
mod codec;
mod concurrency;
pub mod cron;
mod disk;
mod fake_clock;
pub mod fixtures;
mod messages;
mod output;
mod port;
mod postgres;
mod process;
mod proxy;
mod queues;
pub mod rpc_table;
mod server;
mod skip;
mod sql;
mod webhook_receiver;

pub use assertions::{assert_contains, assert_reason, get_error_reason};
pub use client::{PendingCall, ReplyStream, Rpc, TestClient, get_method_path};
pub use concurrency::{TEST_TIMEOUT, block_on, run_in_parallel, sleep_past_deadline, wait_until};
pub use disk::TmpfsDisk;
pub use fake_clock::FakeClock;
pub use messages::*;
pub use output::*;
pub use port::ReservedPort;
pub use postgres::{PostgresCluster, has_postgres};
pub use process::{
    Process, ProcessOutput, RunCommand, Signal, binary_path, create_temp_dir, isolated_command,
};
pub use proxy::TcpProxy;
pub use queues::{get_owner, new_rate, set_queue_request};
pub use server::{ROOT_TOKEN, Server, Store};
pub use skip::has_program;
pub use tasklease::proto::*;
pub use webhook_receiver::{
    ReceiverBehavior, URL_SECRET, WEBHOOK_SECRET, WebhookReceiver, WebhookRequest,
};

/// Declares tests that take a [`Store`], and runs each as `NAME::sqlite` and `NAME::postgres`.
#[macro_export]
macro_rules! test_on_both_stores {
    ($($(#[$attribute:meta])* fn $name:ident($store:ident: Store) $body:block)*) => {$(
        $(#[$attribute])*
        fn $name($store: $crate::Store) $body

        mod $name {
            #[test]
            fn sqlite() {
                super::$name($crate::Store::Sqlite)
            }

            #[test]
            fn postgres() {
                if $crate::has_postgres() {
                    super::$name($crate::Store::Postgres)
                }
            }
        }
    )*};
}
