//! Deterministic tests of the real writer and handlers, on an in-memory store with a fake clock.

mod call;
mod checker;
mod clock_jumps;
mod clock_model;
mod default_periods;
mod dependency_checker;
mod driver;
mod fuzz;
mod history;
mod isolation;
mod journal_checker;
mod outages;
mod output;
mod panics;
mod policies;
mod queue_model;
mod quota_model;
mod quotas;
mod seeds;
mod service;
mod simulation;
mod snapshot;
mod webhook_cursor;
mod workload;
mod workspace_checker;
mod writer;

mod prelude {
    pub use std::{sync::Arc, time::Duration};

    pub use tasklease::internal::{
        handlers,
        model::{
            ApiResult, Caller, ErrorReason, Id, Task, WallTime, WriteSet,
            time::{DAY, MINUTE, SECOND, to_proto_duration},
        },
        store::memory::CommitFault,
        tx::{Handler, Transaction, TxResult},
    };
    pub use test_support::{fixtures::*, *};
}
