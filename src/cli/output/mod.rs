//! Printing. Text from a user or a model must pass through [`sanitize_text`] or [`sanitize_line`]
//! before it reaches a terminal. Tables, records and JSON sanitize their values automatically.

pub mod format;
mod json;
mod record;
mod sanitize;
mod table;
mod transcript;

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::process;

pub use self::json::{print_json, print_json_list, print_json_value};
pub use self::record::{print_field, print_section};
pub use self::sanitize::{sanitize_line, sanitize_text};
pub use self::table::{Cell, Table};
pub use self::transcript::TranscriptFormatter;

/// The exit code that a shell reports for a process terminated by SIGPIPE.
const EXIT_BROKEN_PIPE: i32 = 141;

/// Like `println!`, but exits instead of panicking if the write fails, silently on a broken pipe.
macro_rules! print_stdout {
    () => {
        $crate::cli::output::print_stdout!("")
    };
    ($($format:tt)*) => {
        $crate::cli::output::write_stdout(format_args!("{}\n", format_args!($($format)*)))
    };
}

/// Like `eprintln!`, but ignores write errors. For diagnostics, hints and progress.
macro_rules! print_stderr {
    ($($format:tt)*) => {
        $crate::cli::output::write_stderr_line(format_args!($($format)*))
    };
}

pub(super) use {print_stderr, print_stdout};

pub fn write_stdout(text: fmt::Arguments<'_>) {
    let mut stdout = io::stdout().lock();
    match stdout.write_fmt(text).and_then(|()| stdout.flush()) {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => process::exit(EXIT_BROKEN_PIPE),
        Err(error) => {
            print_stderr!("error: cannot write to stdout: {error}");
            process::exit(1)
        }
    }
}

pub fn write_stderr_line(text: fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Prints a task's `result`: unmodified to a pipe or a file, and sanitized on a terminal.
pub fn print_task_result(result: &str) {
    if !io::stdout().is_terminal() {
        write_stdout(format_args!("{result}"));
    } else if !result.is_empty() {
        print_stdout!("{}", sanitize_text(result).trim_end_matches('\n'));
    }
}
