//! The request handlers. They do no I/O and read no clock.
//!
//! A handler is a function of a [`Transaction`](crate::tx::Transaction), a caller and a request.
//! Each group below imports only from the groups before it:
//!
//! 1. [`auth`], [`queue`]
//! 2. [`delivery`], [`output`], [`usage`]
//! 3. [`task`]
//! 4. [`flow`], [`goal`], [`quota`], [`sop`]
//! 5. [`schedule`]
//! 6. [`admin`], [`maintenance`], [`webhook`]

pub mod admin;
pub mod auth;
pub mod delivery;
mod dispatch;
pub mod flow;
pub mod goal;
pub mod maintenance;
pub mod output;
pub mod queue;
pub mod quota;
pub mod schedule;
pub mod sop;
pub mod task;
pub mod usage;
pub mod webhook;

pub use dispatch::DISPATCH;
