//! The JSON-RPC connection to an agent.

use std::future::pending;
use std::io;

use agent_client_protocol::v1::schema::{RequestPermissionRequest, RequestPermissionResponse};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Agent, Client, Lines, on_receive_request};
use anyhow::{Context, Result};
use futures_util::{SinkExt, stream};
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::sync::oneshot;
use tokio_util::codec::{FramedWrite, LinesCodec};
use tokio_util::task::AbortOnDropHandle;

pub(super) type PermissionRequest = (
    RequestPermissionRequest,
    Responder<RequestPermissionResponse>,
);

/// Dropping it closes the agent's stdin.
pub(super) struct AgentConnection {
    pub agent: ConnectionTo<Agent>,
    pub permission_requests: UnboundedReceiver<PermissionRequest>,
    _task: AbortOnDropHandle<agent_client_protocol::Result<()>>,
}

impl AgentConnection {
    pub(super) async fn open(
        stdin: pipe::Sender,
        mut stdout_lines: UnboundedReceiver<String>,
    ) -> Result<Self> {
        let outgoing = FramedWrite::new(stdin, LinesCodec::new());
        let outgoing = SinkExt::<String>::sink_map_err(outgoing, io::Error::other);
        let incoming = stream::poll_fn(move |context| {
            stdout_lines
                .poll_recv(context)
                .map(|line| line.map(io::Result::Ok))
        });
        let (request_sender, permission_requests) = mpsc::unbounded_channel();
        let (agent_sender, agent_receiver) = oneshot::channel();
        let run_connection = Client
            .v1()
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder, _connection| {
                    let _ = request_sender.send((request, responder));
                    Ok(())
                },
                on_receive_request!(),
            )
            .connect_with(
                Lines::new(outgoing, incoming),
                |agent: ConnectionTo<Agent>| async move {
                    let _ = agent_sender.send(agent);
                    pending().await
                },
            );
        let task = AbortOnDropHandle::new(tokio::spawn(run_connection));
        Ok(Self {
            agent: agent_receiver
                .await
                .context("cannot open the ACP connection")?,
            permission_requests,
            _task: task,
        })
    }
}
