//! The Model Context Protocol server, which exposes part of the API as tools. It enforces no rules
//! itself: the tasklease server authorizes and validates every call.

mod arguments;
mod handles;
pub(crate) mod http;
mod journal_tools;
mod output;
mod replies;
mod tools;

use anyhow::Context;
use rmcp::ServiceExt;

use crate::client::{Client, Options, SetupError};
use crate::model::lease_token::LEASE_TOKEN_PREFIX;
use tools::ToolServer;

/// The only owner that the model reaches with a token that has no owner limit.
const MODEL_OWNER: &str = "mcp";

/// Serves on stdin and stdout until the MCP host closes them.
pub(crate) async fn serve(options: Options) -> anyhow::Result<()> {
    let token = options.token.read_secret().unwrap_or_default();
    let server = create_tool_server(Client::with_options(options)?, &token)?;
    let session = server
        .serve(rmcp::transport::stdio())
        .await
        .context("no MCP host connected on stdin; name this command in the host's configuration")?;
    session.waiting().await?;
    Ok(())
}

/// `token` is the one that `client` sends.
fn create_tool_server(client: Client, token: &str) -> Result<ToolServer, SetupError> {
    if token.starts_with(LEASE_TOKEN_PREFIX) {
        return Ok(ToolServer::with_all_tools(client));
    }
    // The server treats a lease token as a model's. Any other token needs these headers.
    let client = client
        .with_metadata("tasklease-by-model", "true")?
        .with_metadata("tasklease-model-owner", MODEL_OWNER)?;
    Ok(ToolServer::with_task_tools(client))
}
