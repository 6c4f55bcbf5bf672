//! The command line, the worker and the examples, tested through the built binary.

mod admin;
mod agent_formats;
mod attempt;
mod budgets;
mod connection;
mod credential_isolation;
mod deliveries;
mod dependencies;
mod examples;
mod goals;
mod hints;
mod logs;
mod messages_and_steps;
mod outages;
mod prelude;
mod queues;
mod quotas;
mod readme;
mod run;
mod tasks;
mod termination;
mod worker_library;
mod worktrees;
