//! The handler of `tasklease worker`, which runs a command for each task.

mod acp;
mod context;
mod exit;
mod format;
pub(crate) mod isolation;
mod metering;
mod outage;
mod process;
mod process_tree;
mod streamed_input;
pub(crate) mod supervisor;
pub(crate) mod worktree;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use tracing::info;

pub(crate) use exit::CommandExit;
pub(crate) use format::OutputFormat;
pub(crate) use metering::{Metering, ProxyMode};

use super::{Ending, Job};
use crate::client::Client;
use crate::proto::{TaskStatus, Usage};
use format::OutputCollector;
use process::SupervisedCommand;

pub(crate) struct CommandRunner {
    /// The program and its arguments. No shell interprets them.
    pub command: Vec<OsString>,
    pub format: OutputFormat,
    /// The model that prices usage if the output names none. Defaults to the agent's model.
    pub model: Option<String>,
    /// Report zero usage for each attempt, in addition to any usage that the command reports.
    pub no_model: bool,
    /// Record the command's streams, or its agent's transcript, as the task's output.
    pub records_output: bool,
    /// Added to the command's environment. Inherited `TASKLEASE_` variables are removed.
    pub env: Vec<(&'static str, OsString)>,
    /// The `tasklease` binary that runs [`supervisor::run`].
    pub supervisor_path: PathBuf,
    /// The `tasklease` binary that an ACP agent runs as its MCP server.
    pub binary_path: PathBuf,
    /// Stores the ids and usage totals of agents' sessions.
    pub session_directory: Option<PathBuf>,
    pub metering: Metering,
    /// Has the worker's credential.
    pub client: Client,
}

impl CommandRunner {
    pub(crate) async fn run(&self, job: Job) -> Ending {
        if !self.records_output {
            job.output().close();
        }
        let id = &job.task().id;
        let start_time = Instant::now();
        info!("{id} started, attempt {}", job.task().attempt);
        let ending = match self.run_attempt(&job).await {
            Ok(ending) => ending,
            Err(error) => {
                job.record_usage(create_zero_usage());
                Ending::failure(format!("{error:#}"))
            }
        };
        // The log names no task status, because the server decides it: an intent may pause the
        // task, and a stop may be a timeout.
        let elapsed = start_time.elapsed();
        match (ending.status, ending.error.lines().next()) {
            (TaskStatus::Failed, Some(cause)) => {
                info!("{id} failed after {elapsed:.1?}: {cause:?}");
            }
            (TaskStatus::Paused, _) => info!("{id} was interrupted after {elapsed:.1?}"),
            (TaskStatus::Cancelled, _) => info!("{id} was stopped after {elapsed:.1?}"),
            _ => info!("{id} finished in {elapsed:.1?}"),
        }
        ending
    }

    /// Returns an error only if the command did not start.
    async fn run_attempt(&self, job: &Job) -> Result<Ending> {
        let task_directory = tokio::select! {
            biased;
            reason = job.stopped() => {
                job.record_usage(create_zero_usage());
                return Ok(Ending::stopped(reason));
            }
            result = context::create_task_directory(&self.client, job) => {
                result.context("cannot write the task's context")?
            }
        };
        let profile = job.lease().agent.clone().unwrap_or_default();
        let model = self.model.clone().unwrap_or(profile.model);
        let mut env = self.env.clone();
        env.extend(context::build_environment(
            job,
            task_directory.path(),
            &model,
        ));
        let proxied = self
            .metering
            .route_command(&self.client, job.lease(), self.format, &self.command)
            .await?;
        env.extend(proxied.iter().flat_map(|proxied| proxied.env.clone()));
        let command = SupervisedCommand {
            supervisor_path: &self.supervisor_path,
            command: proxied
                .as_ref()
                .map_or(&self.command, |proxied| &proxied.command),
            required_route: proxied
                .as_ref()
                .filter(|_| metering::has_usage_limit(job.lease()))
                .map(|proxied| &proxied.route),
            workspace: (!profile.workspace.is_empty()).then(|| profile.workspace.into()),
            task_directory: task_directory.path(),
            has_streamed_input: self.format == OutputFormat::Claude
                && streamed_input::has_streamed_input(&self.command),
            env,
        };
        let mut output = OutputCollector::new(
            self.format,
            job.clone(),
            model,
            self.session_directory.clone(),
        );
        let run_result = match output.get_acp_stream() {
            Some(stream) => {
                let session_directory = self.session_directory.as_deref();
                let options =
                    acp::SessionOptions::new(&command, job, &self.binary_path, session_directory)?;
                acp::run_agent(command, job, &mut output, stream, options).await
            }
            None => {
                command
                    .run(job, &mut output, job.stopped().map(Ending::stopped))
                    .await
            }
        };
        let last_call = proxied
            .as_ref()
            .map_or_default(|proxied| proxied.route.get_last_outcome());
        if let Some(proxied) = proxied {
            if proxied.route.has_seen_calls() {
                output.mark_proxied();
            }
            // The calls in flight must be in the ledger before the attempt ends.
            proxied.route.close().await;
        }
        let (exit, interruption) = run_result?;

        if self.no_model || self.format == OutputFormat::Check {
            job.record_usage(create_zero_usage());
        }
        let ending = output.into_ending(exit);
        // A stopped command may exit with status 0 although its work is incomplete.
        Ok(match interruption {
            Some(interruption) => Ending {
                result: ending.result,
                ..interruption
            },
            None => outage::apply_call_outcome(ending, last_call),
        })
    }
}

/// A budget distinguishes zero usage from unreported usage.
fn create_zero_usage() -> Usage {
    Usage {
        cost_micro_usd: Some(0),
        ..Usage::default()
    }
}
