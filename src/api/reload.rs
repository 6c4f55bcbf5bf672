//! Reloading the configuration, for the Reload RPC and for SIGHUP.

use std::sync::Arc;

use super::Api;
use crate::{
    config::Config,
    engine::WriteOptions,
    handlers::{admin::reload_policy, sop::DrainScope},
    model::{Action, ApiError, ApiResult, Caller},
    proto::{ReloadRequest, ReloadResponse},
    webhooks::LoadedWebhooks,
};

impl Api {
    /// Reads the config file and the SOPs, and activates them. An invalid config changes nothing.
    pub async fn reload_config(
        &self,
        caller: Caller,
        request: ReloadRequest,
    ) -> ApiResult<ReloadResponse> {
        caller.require(Action::Operate)?;
        let api = self.clone();
        let load = tokio::task::spawn_blocking(move || {
            let config = Config::load(api.config_file.as_deref())?;
            anyhow::Ok((
                Arc::new(config.load_policy()?),
                api.static_credentials.load(&config)?,
                LoadedWebhooks::load(&config)?,
            ))
        });
        let to_api_error =
            |error| ApiError::invalid_field("config", format!("was not reloaded: {error:#}"));
        let loaded = load.await.unwrap_or_else(|panic| Err(panic.into()));
        let (policy, credentials, webhooks) = loaded.map_err(to_api_error)?;
        // These are local to the replica, and must be revocable while the store is unavailable.
        self.static_credentials
            .activate(credentials, &self.token_cache)
            .map_err(to_api_error)?;
        self.webhooks.activate(webhooks, &self.engine).await;
        let drain_scope = if request.drain {
            DrainScope::All
        } else {
            DrainScope::Withdrawn
        };
        let write = self
            .engine
            .write(WriteOptions::URGENT, caller, move |tx, _| {
                reload_policy(tx, &policy, drain_scope)
            });
        let response = write.await.map_err(|error| ApiError {
            message: format!(
                "the credentials were reloaded, but the store did not confirm the agents, policy \
                 and SOPs: {error}"
            ),
            ..error
        })?;
        tracing::info!(generation = response.generation, draining = ?response.draining, "reloaded");
        if !response.still_running.is_empty() {
            tracing::warn!(steps = ?response.still_running, "still_running: these were told to stop earlier");
        }
        Ok(response)
    }
}
