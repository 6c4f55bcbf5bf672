//! Routes a command's model calls through the worker's metering proxy.

mod codex;

use std::env;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::OnceCell;

use super::OutputFormat;
use crate::client::Client;
use crate::proto::Lease;
use crate::proxy::{AttemptRoute, LoopbackProxy, Provider, Upstreams};
use codex::CodexProvider;

const LOOPBACK_HOST: &str = "127.0.0.1";
/// A killed worker's reservations expire with its lease, whose grace period is a second TTL.
const LEASE_TTLS_PER_RESERVATION: u32 = 2;

/// Selects the attempts that use the proxy.
#[derive(Clone, Copy)]
pub(crate) enum ProxyMode {
    /// Those of an agent format that a token or cost limit covers.
    Automatic,
    Always,
    Never,
}

pub(crate) struct Metering {
    mode: ProxyMode,
    /// Started by the first attempt that uses it.
    proxy: OnceCell<LoopbackProxy>,
}

/// An attempt's route through the proxy, and the command that uses it.
pub(super) struct ProxiedCommand {
    pub route: AttemptRoute,
    pub command: Vec<OsString>,
    pub env: Vec<(&'static str, OsString)>,
}

impl Metering {
    pub(crate) fn new(mode: ProxyMode) -> Self {
        Self {
            mode,
            proxy: OnceCell::new(),
        }
    }

    /// Returns `None` if the attempt of `lease` does not use the proxy.
    pub(super) async fn route_command(
        &self,
        client: &Client,
        lease: &Lease,
        format: OutputFormat,
        command: &[OsString],
    ) -> Result<Option<ProxiedCommand>> {
        let is_enabled = match self.mode {
            ProxyMode::Automatic => lease.metered && format.is_agent(),
            ProxyMode::Always => true,
            ProxyMode::Never => false,
        };
        if !is_enabled {
            return Ok(None);
        }
        let is_codex = codex::is_codex(command);
        let openai_url = read_variable(Provider::OpenAi.base_url_variable());
        // A script that starts Codex passes it `OPENAI_BASE_URL`.
        let uses_codex_config = is_codex || (format == OutputFormat::Codex && openai_url.is_none());
        let codex_provider = if uses_codex_config {
            CodexProvider::load(command)?
        } else {
            None
        };
        let upstreams = Upstreams {
            anthropic: read_variable(Provider::Anthropic.base_url_variable())
                .unwrap_or_else(|| Provider::Anthropic.default_base_url().into()),
            openai: match &codex_provider {
                Some(provider) => provider.base_url.clone(),
                None => openai_url.unwrap_or_else(|| Provider::OpenAi.default_base_url().into()),
            },
        };
        let proxy = self
            .proxy
            .get_or_try_init(|| LoopbackProxy::start(client.clone()))
            .await
            .context("cannot start the metering proxy")?;
        let lease_ttl = Duration::try_from(lease.ttl.unwrap_or_default())?;
        let route = proxy.register_attempt(
            &lease.token,
            upstreams,
            lease_ttl * LEASE_TTLS_PER_RESERVATION,
        )?;
        let mut command = command.to_vec();
        let mut env = build_no_proxy_variables();
        env.push((
            Provider::Anthropic.base_url_variable(),
            route.anthropic_base_url().into(),
        ));
        // The programs that Codex runs must not inherit a route to its provider.
        match codex_provider.filter(|_| is_codex) {
            Some(provider) => provider.insert_overrides(&mut command, &route.openai_base_url()),
            None => env.push((
                Provider::OpenAi.base_url_variable(),
                route.openai_base_url().into(),
            )),
        }
        Ok(Some(ProxiedCommand {
            route,
            command,
            env,
        }))
    }
}

/// An HTTP proxy on another host cannot reach the loopback listener.
fn build_no_proxy_variables() -> Vec<(&'static str, OsString)> {
    let excluded_hosts = match read_variable("no_proxy").or_else(|| read_variable("NO_PROXY")) {
        Some(hosts) if hosts == "*" => hosts,
        Some(hosts) => format!("{hosts},{LOOPBACK_HOST}"),
        None => LOOPBACK_HOST.into(),
    };
    vec![
        ("no_proxy", (&excluded_hosts).into()),
        ("NO_PROXY", excluded_hosts.into()),
    ]
}

/// Returns `None` if the environment variable `name` is unset or empty.
fn read_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns `true` if a token limit or a cost limit covers the attempt of `lease`.
pub(super) fn has_usage_limit(lease: &Lease) -> bool {
    let remaining = lease.budget.and_then(|budget| budget.remaining);
    remaining.is_some_and(|limits| limits.tokens.is_some() || limits.cost_micro_usd.is_some())
}
