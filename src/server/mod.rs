//! The `serve` command.

pub(crate) mod address;
mod banner;
pub(crate) mod connections;
pub(crate) mod listener;
mod mcp_endpoint;
mod probes;
mod root_token;
mod store_metrics;
mod tls;

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    thread,
};

use anyhow::{Context, Result, anyhow};
use tokio::{
    runtime::{self, Runtime},
    signal::unix::{Signal, SignalKind, signal},
};
use tower::ServiceBuilder;

use self::{address::ListenAddress, listener::Listener, root_token::RootToken};
use crate::{
    api::{
        self, Api,
        auth::{StaticCredentials, TokenCache},
        protocols::ProtocolLayer,
    },
    client::DEFAULT_ADDRESS,
    config::Config,
    console::ConsoleLayer,
    engine::Engine,
    model::{Caller, access::SYSTEM_ACTOR},
    paths,
    proto::ReloadRequest,
    signals::ShutdownSignals,
    store::{DatabaseUrl, Store},
    telemetry::{self, RpcLayer, ScrapeEndpoint},
    webhooks::LoadedWebhooks,
};

const MAX_RUNTIME_THREADS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file of settings, agents and prices
    #[arg(long, env = "TASKLEASE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// sqlite://PATH or postgres://... [default: tasklease.db in the data directory]
    #[arg(long, env = "TASKLEASE_DB", value_name = "URL", hide_env_values = true)]
    db: Option<String>,
    #[command(flatten)]
    listener: listener::Args,
    /// Serve /healthz, /readyz and /metrics on this address, without TLS or authentication
    #[arg(long, env = "TASKLEASE_PROBE_LISTEN", value_name = "ADDR")]
    probe_listen: Option<ListenAddress>,
    #[command(flatten)]
    telemetry: telemetry::Args,
}

pub fn run(args: Args, data_dir: Option<&Path>) -> Result<()> {
    let scrape_endpoint = match args.probe_listen {
        Some(_) => ScrapeEndpoint::Enabled,
        None => ScrapeEndpoint::Disabled,
    };
    let _telemetry_guard = telemetry::init(&args.telemetry, scrape_endpoint)?;
    let runtime = build_runtime()?;
    let result = runtime.block_on(serve_until_shutdown(args, data_dir));
    runtime.shutdown_background();
    result
}

/// Uses half of the cores, leaving the others to the writer and the store.
fn build_runtime() -> io::Result<Runtime> {
    match thread::available_parallelism().map_or(1, |core_count| core_count.get() / 2) {
        // Polling all of a batch's replies before their connection lets them share socket writes.
        0 | 1 => runtime::Builder::new_current_thread()
            .global_queue_interval(1)
            .enable_all()
            .build(),
        thread_count => runtime::Builder::new_multi_thread()
            .worker_threads(thread_count.min(MAX_RUNTIME_THREADS))
            .enable_all()
            .build(),
    }
}

async fn serve_until_shutdown(args: Args, data_dir: Option<&Path>) -> Result<()> {
    let mut shutdown_signals = ShutdownSignals::register()?;
    let sighup = signal(SignalKind::hangup())?;
    let config = Config::load(args.config.as_deref())?;
    let policy = config.load_policy()?;
    let data_dir = resolve_data_dir(data_dir, &config);
    let database_url = resolve_database_url(&args, &config, data_dir.as_deref())?;
    let root_token = RootToken::load_or_create(data_dir.as_deref(), &database_url)?;
    let static_credentials = StaticCredentials::new(&root_token.secret);
    let loaded_credentials = static_credentials.load(&config)?;
    let loaded_webhooks = LoadedWebhooks::load(&config)?;
    let listen_address = resolve_listen_address(&args, &config)?;
    let api_listener = Listener::bind_api(&listen_address, &args.listener).await?;
    let probe_listener = match &args.probe_listen {
        Some(address) => Some(Listener::bind_plaintext(address).await?),
        None => None,
    };
    let banner = banner::format_banner(&api_listener, probe_listener.as_ref(), &root_token)?;
    let probed_engine = Arc::new(OnceLock::new());
    if let Some(probe_listener) = probe_listener {
        tokio::spawn(probes::serve_probes(probe_listener, probed_engine.clone()));
    }

    let (store, connection) = Store::open(&database_url)
        .await
        .map_err(|error| anyhow!("cannot open {database_url}: {error}"))?;
    let (engine, engine_handle) = Engine::start(store, connection, policy).await?;
    let token_cache = TokenCache::new(&engine);
    static_credentials.activate(loaded_credentials, &token_cache)?;
    store_metrics::register_gauges(&engine);
    let api = Api {
        engine: engine.clone(),
        token_cache,
        static_credentials,
        webhooks: Default::default(),
        config_file: args.config,
    };
    api.webhooks.activate(loaded_webhooks, &engine).await;
    engine.spawn(reload_on_sighup(sighup, api.clone()));
    let token_cache = api.token_cache.clone();
    let routes = api::build_routes(api.clone()).await?;
    let service = ServiceBuilder::new()
        .layer(ConsoleLayer)
        .layer_fn(|api| mcp_endpoint::add_mcp_endpoint(api, token_cache.clone(), &engine))
        .layer_fn(|inner| api::add_sop_webhooks(inner, api.clone()))
        .layer(ProtocolLayer)
        .layer(RpcLayer)
        .service(routes);

    probed_engine.get_or_init(|| engine.clone());
    // A closed or full stdout must not stop the server.
    let _ = io::stdout().write_all(banner.as_bytes());
    tracing::info!(store = %database_url, version = env!("CARGO_PKG_VERSION"), "serving");
    let shut_down_on_signal = async {
        shutdown_signals.recv().await;
        tracing::info!("stopping");
        engine.shutdown.cancel();
    };
    tokio::join!(
        connections::serve_connections(api_listener, service, engine.shutdown.clone()),
        shut_down_on_signal
    );
    engine_handle.stop().await;
    Ok(())
}

async fn reload_on_sighup(mut sighup: Signal, api: Api) {
    while sighup.recv().await.is_some() {
        let caller = Caller::operator(SYSTEM_ACTOR);
        if let Err(error) = api.reload_config(caller, ReloadRequest::default()).await {
            tracing::error!("the reload on SIGHUP failed: {error}");
        }
    }
}

fn resolve_data_dir(flag_value: Option<&Path>, config: &Config) -> Option<PathBuf> {
    match (flag_value, &config.server.data_dir) {
        (Some(path), _) => Some(path.into()),
        (None, Some(path)) => Some(config.directory.join(path)),
        (None, None) => paths::default_data_dir(),
    }
}

fn resolve_database_url(
    args: &Args,
    config: &Config,
    data_dir: Option<&Path>,
) -> Result<DatabaseUrl> {
    // The error omits the URL, which may contain a password.
    let parse_url = |setting: &str, text: &str| {
        text.parse::<DatabaseUrl>()
            .map_err(|error| anyhow!("{setting} is invalid: {error}"))
    };
    if let Some(text) = args.db.as_deref().filter(|text| !text.is_empty()) {
        return parse_url("--db", text);
    }
    if let Some(text) = &config.server.db {
        return Ok(match parse_url("server.db", text)? {
            DatabaseUrl::Sqlite(path) => DatabaseUrl::Sqlite(config.directory.join(path)),
            postgres_url => postgres_url,
        });
    }
    let data_dir = data_dir.context("this user has no default data directory; set --data-dir")?;
    Ok(DatabaseUrl::Sqlite(data_dir.join("tasklease.db")))
}

fn resolve_listen_address(args: &Args, config: &Config) -> Result<ListenAddress> {
    if let Some(address) = &args.listener.listen {
        return Ok(address.clone());
    }
    let text = config.server.listen.as_deref().unwrap_or(DEFAULT_ADDRESS);
    text.parse()
        .map_err(|error| anyhow!("server.listen {text:?} is invalid: {error}"))
}
