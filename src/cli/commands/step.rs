//! `tasklease step`

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::attempt::create_attempt_client;
use crate::cli::args::GlobalArgs;
use crate::cli::output::{print_stderr, print_task_result};
use crate::model::limits::MAX_PAYLOAD_BYTES;

/// Names the running step, so that `receive` can tie its messages to it.
pub const STEP_VARIABLE: &str = "TASKLEASE_STEP";
/// A shell adds this to the number of the signal that killed a command.
const SIGNAL_EXIT_OFFSET: i32 = 128;

#[derive(clap::Args)]
pub struct Args {
    /// Identifies the step within its task
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    /// The command. Its stdout is saved if it exits with 0
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run_command(args: Args, globals: &GlobalArgs) -> Result<ExitCode> {
    let client = create_attempt_client(globals)?;
    if let Some(result) = client.find_step_result(&args.name).await? {
        print_task_result(&result);
        return Ok(ExitCode::SUCCESS);
    }
    let (status, stdout) = capture_stdout(&args).await?;
    if !status.success() {
        print_task_result(&String::from_utf8_lossy(&stdout));
        return Ok(to_exit_code(status));
    }
    let stdout = String::from_utf8(stdout)
        .context("the step's stdout is not valid UTF-8; encode it, for example with base64")?;
    match client.save_step(&args.name, stdout.clone()).await {
        Ok(result) => print_task_result(&result),
        // The attempt has an intent to pause, which a failure would discard.
        Err(error) if error.reason() == "WRONG_STATUS" => {
            print_stderr!("The step is not saved: {error}");
            print_task_result(&stdout);
        }
        Err(error) => return Err(error.into()),
    }
    Ok(ExitCode::SUCCESS)
}

async fn capture_stdout(args: &Args) -> Result<(ExitStatus, Vec<u8>)> {
    let (program, arguments) = args.command.split_first().context("missing command")?;
    let mut child = Command::new(program)
        .args(arguments)
        .env(STEP_VARIABLE, &args.name)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let pipe = child.stdout.take().context("the step has no stdout pipe")?;
    let mut stdout = Vec::new();
    pipe.take(MAX_PAYLOAD_BYTES as u64 + 1)
        .read_to_end(&mut stdout)
        .await?;
    ensure!(
        stdout.len() <= MAX_PAYLOAD_BYTES,
        "the step's stdout exceeds the limit of 1 MiB; write it to a file, and print the path"
    );
    Ok((child.wait().await?, stdout))
}

fn to_exit_code(status: ExitStatus) -> ExitCode {
    let signal_code = status.signal().map(|signal| SIGNAL_EXIT_OFFSET + signal);
    let code = status.code().or(signal_code);
    code.and_then(|code| u8::try_from(code).ok())
        .map_or(ExitCode::FAILURE, ExitCode::from)
}
