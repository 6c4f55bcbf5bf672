//! Holds every SDK's worker to the same reactions to errors. See `README.md`.

mod harness;
mod proxy;
#[path = "drivers/rust.rs"]
mod rust_driver;
mod scenarios;

use std::{env, process::Command};

use test_support::{has_program, isolated_command};

const REPOSITORY_ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn build_rust_command() -> Command {
    let mut command = isolated_command(env::current_exe().unwrap());
    command.args([
        "rust_driver::run_driver",
        "--exact",
        "--ignored",
        "--nocapture",
    ]);
    command
}

/// `pytest` marks the SDK's development environment.
fn has_python_environment() -> bool {
    has_program("pytest")
}

fn build_python_command(handler_kind: &str) -> Command {
    let mut command = isolated_command("python3");
    command
        .arg(format!(
            "{REPOSITORY_ROOT}/tests/conformance/drivers/python.py"
        ))
        .arg(handler_kind)
        .env("PYTHONPATH", format!("{REPOSITORY_ROOT}/sdk/python/src"));
    command
}

/// `buf` marks the SDK's development environment, since it generates the SDK's messages.
fn has_typescript_environment() -> bool {
    has_program(&format!(
        "{REPOSITORY_ROOT}/sdk/typescript/node_modules/.bin/buf"
    ))
}

fn build_typescript_command() -> Command {
    let mut command = isolated_command("node");
    command.arg(format!(
        "{REPOSITORY_ROOT}/tests/conformance/drivers/typescript.mts"
    ));
    command
}

/// Declares scenarios, and runs each as `NAME::DRIVER` for every driver.
#[macro_export]
macro_rules! test_on_all_drivers {
    ($(fn $name:ident($driver:ident: Driver) $body:block)*) => {$(
        fn $name($driver: $crate::harness::Driver) $body

        mod $name {
            #[test]
            fn rust() {
                super::$name($crate::build_rust_command);
            }

            #[test]
            fn python_sync() {
                if $crate::has_python_environment() {
                    super::$name(|| $crate::build_python_command("sync"));
                }
            }

            #[test]
            fn python_async() {
                if $crate::has_python_environment() {
                    super::$name(|| $crate::build_python_command("async"));
                }
            }

            #[test]
            fn typescript() {
                if $crate::has_typescript_environment() {
                    super::$name($crate::build_typescript_command);
                }
            }
        }
    )*};
}
