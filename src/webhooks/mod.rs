//! Sends the requests of `[[webhooks]]`, and holds the secrets of `[[inbound_webhooks]]`.
//!
//! Like credential files, these tables are local to a replica. The replicas that have the same
//! webhook coordinate through the store.

mod deliveries;
mod endpoint;
mod secrets;
pub mod signature;
mod slack;

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::endpoint::Endpoint;
pub use self::secrets::Secret;
use self::secrets::SecretFile;
use crate::{
    config::{Config, WebhookFormat},
    engine::Engine,
};

/// The webhooks of a config file.
#[derive(Default)]
pub struct LoadedWebhooks {
    endpoints: Vec<Arc<Endpoint>>,
    /// By request path.
    inbound_secrets: HashMap<String, SecretFile>,
}

#[derive(Default)]
pub struct Webhooks(Mutex<Option<ActiveWebhooks>>);

struct ActiveWebhooks {
    inbound_secrets: HashMap<String, SecretFile>,
    /// Stops the senders, which first finish the requests in progress.
    _stop_guard: DropGuard,
}

impl LoadedWebhooks {
    /// Reads and validates the secret files of `config`, without sending anything.
    pub fn load(config: &Config) -> Result<Self> {
        let mut loaded = Self::default();
        for settings in &config.webhooks {
            let endpoint = Endpoint::new(settings, &config.directory)
                .with_context(|| format!("cannot use the webhook {:?}", settings.name))?;
            loaded.endpoints.push(Arc::new(endpoint));
        }
        for settings in &config.inbound_webhooks {
            let secrets = SecretFile::open(config.directory.join(&settings.secret_file))
                .with_context(|| format!("cannot use the inbound webhook {:?}", settings.path))?;
            loaded
                .inbound_secrets
                .insert(settings.path.clone(), secrets);
        }
        Ok(loaded)
    }
}

impl Webhooks {
    /// Replaces the active webhooks. A new Slack webhook covers every event after this returns.
    pub async fn activate(&self, loaded: LoadedWebhooks, engine: &Engine) {
        let stop = CancellationToken::new();
        *self.0.lock() = Some(ActiveWebhooks {
            inbound_secrets: loaded.inbound_secrets,
            _stop_guard: stop.clone().drop_guard(),
        });
        let mut slack_endpoints = Vec::new();
        for endpoint in loaded.endpoints {
            let sender = Sender {
                engine: engine.clone(),
                endpoint,
                stop: stop.clone(),
            };
            match sender.endpoint.settings.format {
                WebhookFormat::Json => engine.spawn(deliveries::send_deliveries(sender)),
                WebhookFormat::Slack => {
                    slack_endpoints.push(sender.endpoint.clone());
                    engine.spawn(slack::send_notifications(sender));
                }
            }
        }
        for endpoint in slack_endpoints {
            // If this fails, the sender retries it.
            let _ = slack::open_cursor(engine, &endpoint).await;
        }
    }

    /// Returns no secret if `path` has no `[[inbound_webhooks]]` table.
    pub fn get_inbound_secrets(&self, path: &str) -> Vec<Secret> {
        let active = self.0.lock();
        let file = active
            .as_ref()
            .and_then(|active| active.inbound_secrets.get(path));
        file.map_or_default(SecretFile::get_secrets)
    }
}

/// What the task of one outbound webhook needs.
struct Sender {
    engine: Engine,
    endpoint: Arc<Endpoint>,
    /// Cancelled by a reload.
    stop: CancellationToken,
}
