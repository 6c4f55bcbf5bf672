//! `--format acp`: the worker is the client of an agent that speaks the Agent Client Protocol v1.

mod connection;
mod conversation;
mod permission;
mod session;

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::CommandExit;
use super::format::{AcpStream, OutputCollector};
use super::process::SupervisedCommand;
use super::streamed_input::create_input_pipe;
use crate::worker::{Ending, Job};
use connection::AgentConnection;
use conversation::{ConversationEnd, run_conversation};
pub(super) use session::SessionOptions;

/// How long an agent may run after its stdin is closed, such as to save its session.
const EXIT_GRACE_PERIOD: Duration = Duration::from_secs(2);

/// Runs `command` as an agent, whose stdout `output` passes to `stream`. Also returns the ending
/// of an attempt that was interrupted, by a stop or by a request for approval.
pub(super) async fn run_agent(
    command: SupervisedCommand<'_>,
    job: &Job,
    output: &mut OutputCollector,
    stream: AcpStream,
    options: SessionOptions,
) -> Result<(CommandExit, Option<Ending>)> {
    let (stdin, _stdin_reader) = create_input_pipe(command.task_directory)?;
    let connection = AgentConnection::open(stdin, stream.open_connection_input()).await?;
    let conversation_ended = CancellationToken::new();
    let run_process = async {
        let stop = async {
            conversation_ended.cancelled().await;
            sleep(EXIT_GRACE_PERIOD).await;
        };
        let result = command.run(job, output, stop).await;
        stream.close_connection_input();
        result
    };
    let converse = async {
        let _guard = conversation_ended.drop_guard_ref();
        run_conversation(connection, job, &stream, options).await
    };
    let (run_result, end) = tokio::join!(run_process, converse);
    let (exit, _) = run_result?;
    match end {
        ConversationEnd::Finished { error } => {
            stream.record_end(error);
            output.close_event_stream();
            Ok((exit, None))
        }
        ConversationEnd::Interrupted(ending) => Ok((exit, Some(*ending))),
        ConversationEnd::Disconnected => Ok((exit, None)),
    }
}
