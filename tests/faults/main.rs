//! Real processes under faults, overload and sustained load. docs/guarantees.md has the commands for the long runs.
// Memory usage is read from /proc.
#![cfg(target_os = "linux")]

mod checker;
mod clients;
mod crashes;
mod deployment;
mod messages;
mod metering;
mod output;
mod overload;
mod queue_limits;
mod soak;
mod webhooks;

mod prelude {
    pub use test_support::{fixtures::*, *};

    pub fn read_env_number(name: &str, default: usize) -> usize {
        std::env::var(name).map_or(default, |value| value.parse().expect(name))
    }

    pub fn sleep_ms(milliseconds: u64) {
        std::thread::sleep(std::time::Duration::from_millis(milliseconds));
    }
}
