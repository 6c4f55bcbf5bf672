//! One module for each service in `proto/`.

mod admin;
mod delivery;
mod flow;
mod goal;
mod message;
mod output;
mod quota;
mod schedule;
mod sop;
mod step;
mod task;
mod usage;
