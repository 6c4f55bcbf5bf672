//! Opens an agent's session: the one that its goal or task has used on this host, or a new one.

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, EnvVariable, Implementation, InitializeRequest, LoadSessionRequest,
    McpServer, McpServerStdio, NewSessionRequest, ResumeSessionRequest, SessionId,
};
use agent_client_protocol::{Agent, Error, ErrorCode};
use anyhow::{Context, Result};
use tracing::{info, warn};

use super::super::format::write_session_file;
use super::super::process::SupervisedCommand;
use crate::proto::TaskKind;
use crate::worker::Job;

/// Agents prefix the names of our MCP tools with it.
const MCP_SERVER_NAME: &str = "tasklease";

pub(in super::super) struct SessionOptions {
    working_directory: PathBuf,
    mcp_servers: Vec<McpServer>,
    /// The file that stores the session's id. The agent keeps the session on this host too.
    id_path: Option<PathBuf>,
}

impl SessionOptions {
    pub(in super::super) fn new(
        command: &SupervisedCommand,
        job: &Job,
        binary_path: &Path,
        session_directory: Option<&Path>,
    ) -> Result<Self> {
        let working_directory = match &command.workspace {
            Some(workspace) => path::absolute(workspace),
            None => env::current_dir(),
        };
        // An agent may start an MCP server with an empty environment.
        let variables = command
            .env
            .iter()
            .filter(|(name, _)| name.starts_with("TASKLEASE_"));
        let mut server = McpServerStdio::new(MCP_SERVER_NAME, binary_path);
        server.args = vec!["mcp".into()];
        server.env = variables
            .map(|(name, value)| EnvVariable::new(*name, value.to_string_lossy()))
            .collect();
        let task = job.task();
        let owner_id = match &task.spec {
            Some(spec) if task.kind() == TaskKind::GoalTurn => &spec.parent_id,
            _ => &task.id,
        };
        let file_name = format!("{}.acp", blake3::hash(owner_id.as_bytes()));
        Ok(Self {
            working_directory: working_directory.context("cannot find the working directory")?,
            mcp_servers: vec![McpServer::Stdio(server)],
            id_path: session_directory.map(|directory| directory.join(file_name)),
        })
    }

    pub(super) async fn open_session(
        &self,
        agent: &ConnectionTo<Agent>,
    ) -> Result<SessionId, Error> {
        let capabilities = initialize_agent(agent).await?;
        let stored_id = self
            .id_path
            .as_ref()
            .and_then(|path| fs::read_to_string(path).ok());
        if let Some(id) = stored_id.map(SessionId::new) {
            match self.restore_session(agent, &capabilities, id.clone()).await {
                Ok(true) => return Ok(id),
                Ok(false) => {}
                Err(error) => info!(
                    "starting a new session, since the agent cannot resume: {:?}",
                    error.message
                ),
            }
        }
        let request =
            NewSessionRequest::new(&self.working_directory).mcp_servers(self.mcp_servers.clone());
        let id = agent.send_request(request).block_task().await?.session_id;
        if let Some(path) = &self.id_path
            && let Err(error) = write_session_file(path, id.0.as_bytes())
        {
            warn!(
                "cannot write {}: {error}; the session will not be resumed, so set --data-dir to a \
                 writable directory",
                path.display()
            );
        }
        Ok(id)
    }

    /// Returns `false` if the agent can neither resume nor load a session.
    async fn restore_session(
        &self,
        agent: &ConnectionTo<Agent>,
        capabilities: &AgentCapabilities,
        id: SessionId,
    ) -> Result<bool, Error> {
        let directory = &self.working_directory;
        let servers = self.mcp_servers.clone();
        if capabilities.session_capabilities.resume.is_some() {
            let request = ResumeSessionRequest::new(id, directory).mcp_servers(servers);
            agent.send_request(request).block_task().await?;
        } else if capabilities.load_session {
            let request = LoadSessionRequest::new(id, directory).mcp_servers(servers);
            agent.send_request(request).block_task().await?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

async fn initialize_agent(agent: &ConnectionTo<Agent>) -> Result<AgentCapabilities, Error> {
    let client = Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
    let request = InitializeRequest::new(ProtocolVersion::V1).client_info(client);
    let response = agent.send_request(request).block_task().await?;
    if response.protocol_version != ProtocolVersion::V1 {
        let message = format!("it speaks ACP version {}, not 1", response.protocol_version);
        return Err(Error::new(ErrorCode::INVALID_REQUEST, message));
    }
    Ok(response.agent_capabilities)
}
