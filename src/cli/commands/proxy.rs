//! `tasklease proxy`

use std::collections::HashMap;
use std::env;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::timeout;
use tracing::info;

use crate::cli::args::GlobalArgs;
use crate::cli::args::parse::{parse_duration, parse_nonzero_duration};
use crate::client::{self, Client};
use crate::proxy::{Provider, ProviderAccount, StandaloneProxy};
use crate::server::listener::{self, Listener};
use crate::signals::ShutdownSignals;
use crate::telemetry::{self, LogFormat};

#[derive(clap::Args)]
#[command(
    mut_arg("listen", |arg| arg.required(true).env("TASKLEASE_PROXY_LISTEN").help("The address of the proxy: HOST:PORT or unix:PATH")),
    after_help = "Provider keys and URLs are read from ANTHROPIC_API_KEY, ANTHROPIC_BASE_URL, OPENAI_API_KEY and OPENAI_BASE_URL. Callers use their lease token as the API key."
)]
pub struct Args {
    #[command(flatten)]
    listener: listener::Args,
    /// How long a call's reservation stays open without a renewal, before it is charged in full
    #[arg(long, default_value = "1m", value_parser = parse_nonzero_duration)]
    reservation_ttl: Duration,
    /// The timeout for calls in flight to finish after SIGTERM or Ctrl-C
    #[arg(long, default_value = "30s", value_parser = parse_duration)]
    drain: Duration,
}

pub async fn run_command(args: Args, globals: &GlobalArgs) -> Result<()> {
    let accounts = read_accounts()?;
    let client = Client::with_options(client::Options {
        wait_for_server: true,
        ..globals.connection.load_options()?
    })?;
    let mut signals = ShutdownSignals::register()?;
    telemetry::init_logs(
        if globals.json {
            LogFormat::Json
        } else {
            LogFormat::Text
        },
        None,
    )?;
    let address = args
        .listener
        .listen
        .as_ref()
        .context("--listen is required")?;
    let listener = Listener::bind_api(address, &args.listener).await?;
    let bound_address = listener.address().clone();
    let proxy = StandaloneProxy::start(client, listener, accounts, args.reservation_ttl)?;
    info!("the proxy is listening on {bound_address}");

    signals.recv().await;
    info!("draining the calls in flight; signal again to stop immediately");
    tokio::select! {
        () = proxy.drain() => {}
        _ = timeout(args.drain, signals.recv()) => {}
    }
    proxy.close().await
}

/// A provider is enabled by its key, or by its base URL alone if it needs no key.
fn read_accounts() -> Result<HashMap<Provider, ProviderAccount>> {
    let read_variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let mut accounts = HashMap::new();
    for provider in [Provider::Anthropic, Provider::OpenAi] {
        let base_url = read_variable(provider.base_url_variable());
        let api_key = read_variable(provider.api_key_variable());
        if base_url.is_some() || api_key.is_some() {
            accounts.insert(
                provider,
                ProviderAccount::new(provider, base_url.as_deref(), api_key.as_deref())?,
            );
        }
    }
    ensure!(
        !accounts.is_empty(),
        "no provider is configured; set ANTHROPIC_API_KEY or OPENAI_API_KEY"
    );
    Ok(accounts)
}
