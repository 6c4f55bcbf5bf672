//! `tasklease worker`

use std::env;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf, absolute};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use nix::unistd::{AccessFlags, access};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::cli::args::parse::{parse_duration, parse_nonzero_duration};
use crate::cli::args::{ConnectionArgs, GlobalArgs};
use crate::cli::output::format::{format_count, format_duration};
use crate::client::{self, Client, Token};
use crate::paths::default_data_dir;
use crate::proto::format_enum;
use crate::signals::ShutdownSignals;
use crate::telemetry::{self, LogFormat};
use crate::worker::command::isolation::{build_isolation_variable, hide_own_tokens};
use crate::worker::command::supervisor::KILL_GRACE_PERIOD;
use crate::worker::command::{CommandRunner, Metering, OutputFormat, ProxyMode};
use crate::worker::{Options, Worker};

/// The timeout for reporting results to the server after every command has been killed.
const FINAL_REPORT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(override_usage = "tasklease worker [OPTIONS] -- <COMMAND>...")]
pub struct Args {
    /// A queue to claim tasks from; repeat the flag for several
    #[arg(long, short, default_value = "default", value_parser = NonEmptyStringValueParser::new())]
    queue: Vec<String>,
    /// The maximum number of commands to run concurrently
    #[arg(
        long,
        short,
        value_name = "N",
        default_value_t = 1,
        value_parser = clap::value_parser!(u32).range(1..=100_000)
    )]
    concurrency: u32,
    /// The format of the command's output
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    /// The model for pricing usage, if the output specifies none [default: the agent's model]
    #[arg(long)]
    model: Option<String>,
    /// The command calls no model, so each attempt reports zero usage
    #[arg(long, conflicts_with = "model")]
    no_model: bool,
    /// Meter the command's model calls through a proxy [default: for an agent's format, under a token or cost limit]
    #[arg(long, conflicts_with = "no_model")]
    proxy: bool,
    /// Never use the proxy, although an agent can then exceed a limit by a whole run
    #[arg(long, conflicts_with = "proxy")]
    no_proxy: bool,
    /// Do not record the command's output for `tasklease task logs`
    #[arg(long)]
    no_logs: bool,
    /// How long a lease stays valid without a renewal from this worker
    #[arg(long, default_value = "30s", value_parser = parse_nonzero_duration)]
    lease_ttl: Duration,
    /// The timeout for running commands to finish after SIGTERM or Ctrl-C
    #[arg(long, default_value = "30s", value_parser = parse_duration)]
    drain: Duration,
    /// The worker id that is recorded on its tasks [default: HOST:PID]
    #[arg(long, alias = "worker-id")]
    id: Option<String>,
    /// The host, for goals that are pinned to one [default: the host name]
    #[arg(long)]
    host: Option<String>,
    /// Hide the token file's directory, and other processes' environments, from commands (Linux)
    #[arg(long, env = "TASKLEASE_ISOLATE", value_parser = BoolishValueParser::new())]
    isolate: bool,
    /// The program and its arguments. Each task's input is written to its stdin
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub async fn run_command(mut args: Args, globals: &GlobalArgs) -> Result<()> {
    ensure!(
        !args.no_model || !args.format.is_agent(),
        "--no-model with --format {} would count unreported model calls as free; remove --no-model",
        format_enum(args.format)
    );
    args.command[0] = resolve_program(&args.command[0])?.into();
    let client_options = client::Options {
        wait_for_server: true,
        ..globals.connection.load_options()?
    };
    let binary = env::current_exe().context("cannot find the tasklease binary")?;
    let mut command_env = build_command_environment(&globals.connection, &binary)?;
    if args.isolate {
        let token_file = match &client_options.token {
            Token::File(path) => Some(path.as_path()),
            Token::Fixed(_) | Token::None => None,
        };
        command_env.push(build_isolation_variable(token_file).context(
            "cannot use --isolate (TASKLEASE_ISOLATE); without it, pass the token in \
             TASKLEASE_TOKEN instead of a file",
        )?);
    }
    let client = Client::with_options(client_options)?;
    let data_directory = globals
        .connection
        .data_dir
        .clone()
        .or_else(default_data_dir);
    let runner = Arc::new(CommandRunner {
        command: args.command,
        format: args.format,
        model: args.model,
        no_model: args.no_model,
        records_output: !args.no_logs,
        env: command_env,
        // `/proc/self/exe` stays valid after an upgrade replaces the binary on disk.
        supervisor_path: if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            binary.clone()
        },
        binary_path: binary,
        session_directory: data_directory.map(|directory| directory.join("agent-sessions")),
        metering: Metering::new(match (args.proxy, args.no_proxy) {
            (true, _) => ProxyMode::Always,
            (_, true) => ProxyMode::Never,
            _ => ProxyMode::Automatic,
        }),
        client: client.clone(),
    });
    let defaults = Options::default();
    let options = Options {
        queues: args.queue,
        concurrency: args.concurrency,
        lease_ttl: args.lease_ttl,
        worker_id: args.id.unwrap_or(defaults.worker_id),
        host: args.host.unwrap_or(defaults.host),
    };

    let worker = Worker::new(client, options.clone());
    let signals = ShutdownSignals::register()?;
    let log_format = if globals.json {
        LogFormat::Json
    } else {
        LogFormat::Text
    };
    telemetry::init_logs(log_format, None)?;
    if let Err(error) = hide_own_tokens(&globals.connection.list_inline_tokens()) {
        warn!("commands may be able to read this worker's token in /proc: {error:#}");
    }
    info!(
        "{} is waiting for tasks on {}",
        options.worker_id,
        options.queues.join(", ")
    );
    let worker_loop = worker.run(|job| {
        let runner = runner.clone();
        async move { runner.run(job).await }
    });
    tokio::select! {
        result = worker_loop => Ok(result?),
        () = shut_down_on_signal(&worker, signals, args.drain) => {
            let tasks = format_leased_tasks(&worker);
            bail!("shutdown timed out before the server accepted the results of {tasks}")
        }
    }
}

/// On the first signal, drains `worker`. After `drain_timeout` or a second signal, aborts its
/// commands. Returns when the time for reporting their results has also elapsed.
async fn shut_down_on_signal(
    worker: &Worker,
    mut signals: ShutdownSignals,
    drain_timeout: Duration,
) {
    signals.recv().await;
    worker.drain();
    if worker.get_attempt_count() > 0 {
        info!(
            "draining {} for up to {}; signal again to stop immediately",
            format_leased_tasks(worker),
            format_duration(drain_timeout)
        );
    }
    let _ = timeout(drain_timeout, signals.recv()).await;
    worker.abort();
    sleep(KILL_GRACE_PERIOD + FINAL_REPORT_TIMEOUT).await;
}

fn format_leased_tasks(worker: &Worker) -> String {
    format_count(worker.get_attempt_count() as i64, "task")
}

/// Resolves `program` to an absolute path at startup, so that a typo fails the worker instead of
/// its tasks, and a relative path does not depend on a task's workspace.
fn resolve_program(program: &OsStr) -> Result<PathBuf> {
    let name = program.display();
    if program.as_encoded_bytes().contains(&b'/') {
        ensure!(
            is_executable(program.as_ref()),
            "cannot run {name}: it is missing, or needs `chmod +x`"
        );
        return Ok(absolute(program)?);
    }
    let search_path = env::var_os("PATH").unwrap_or_default();
    let program_path = env::split_paths(&search_path)
        .map(|directory| directory.join(program))
        .find(|path| is_executable(path))
        .with_context(|| {
            format!(
                "cannot run {name}: it is not on the PATH; use ./NAME for a file in the current \
                 directory, or sh -c 'LINE' for a shell command"
            )
        })?;
    Ok(absolute(program_path)?)
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

/// Builds the environment variables with which a task's command can run `tasklease` against the
/// same server, from any working directory.
fn build_command_environment(
    connection: &ConnectionArgs,
    binary: &Path,
) -> Result<Vec<(&'static str, OsString)>> {
    let addresses = connection
        .addr
        .iter()
        .map(|address| to_absolute_address(address))
        .collect::<io::Result<Vec<_>>>()?;
    let mut variables = vec![("TASKLEASE_ADDR", addresses.join(",").into())];

    let search_path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&search_path).chain(binary.parent().map(Path::to_owned));
    if let Ok(extended_path) = env::join_paths(directories) {
        variables.push(("PATH", extended_path));
    }
    for (name, file) in [
        ("TASKLEASE_CA_CERT", &connection.ca_cert),
        ("TASKLEASE_CLIENT_CERT", &connection.client_cert),
        ("TASKLEASE_CLIENT_KEY", &connection.client_key),
    ] {
        if let Some(file) = file {
            variables.push((name, absolute(file)?.into()));
        }
    }
    Ok(variables)
}

/// Makes the path of a `unix:` address absolute, and returns any other address unchanged.
fn to_absolute_address(address: &str) -> io::Result<String> {
    let Some(socket_path) = address.trim().strip_prefix("unix:") else {
        return Ok(address.to_owned());
    };
    let socket_path = absolute(socket_path.trim_prefix("//"))?;
    Ok(format!("unix:{}", socket_path.display()))
}
