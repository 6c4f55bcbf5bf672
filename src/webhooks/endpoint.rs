//! Sends one request to a webhook's URL.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::Full;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::{
    secrets::SecretFile,
    signature::{ID_HEADER, SIGNATURE_HEADER, TIMESTAMP_HEADER, get_unix_seconds, sign_message},
};
use crate::{
    backoff::Backoff,
    config::WebhookSettings,
    handlers::webhook::RequestFailure,
    http_client::{HttpClient, build_http_client},
    model::{
        ApiError, Caller, ErrorReason,
        time::{HOUR, SECOND, format_duration},
    },
};

const USER_AGENT: &str = concat!("tasklease/", env!("CARGO_PKG_VERSION"));
const RETRY_BACKOFF: Backoff = Backoff::new(SECOND, Duration::from_mins(5));
const MAX_RETRY_AFTER: Duration = HOUR;

pub(super) struct Endpoint {
    pub settings: WebhookSettings,
    /// The actor of the events that the webhook causes.
    pub caller: Caller,
    secret_file: Option<SecretFile>,
    client: HttpClient,
    /// Only a change of this is logged.
    is_failing: AtomicBool,
}

impl Endpoint {
    pub fn new(settings: &WebhookSettings, config_directory: &Path) -> Result<Self> {
        let secret_path = settings.secret_file.as_ref();
        Ok(Self {
            settings: settings.clone(),
            caller: Caller::operator(&format!("webhook:{}", settings.name)),
            secret_file: secret_path
                .map(|path| SecretFile::open(config_directory.join(path)))
                .transpose()?,
            client: build_http_client()?,
            is_failing: AtomicBool::new(false),
        })
    }

    /// The time after which another replica may repeat a request whose outcome was not recorded.
    pub fn get_lease_ttl(&self) -> Duration {
        2 * self.settings.timeout.as_duration() + SECOND
    }

    /// Succeeds on a 2xx status. `attempt` is 1-based, and selects the failure's retry delay.
    pub async fn send_message(
        &self,
        id: &str,
        json: Bytes,
        attempt: u32,
    ) -> Result<(), RequestFailure> {
        let name = &self.settings.name;
        let mut retry_delay = RETRY_BACKOFF.get_delay(attempt, fastrand::u64(..));
        // The response's body is never read, so its size and speed do not matter.
        let error = match self.send_request(id, json).await {
            Ok(response) if response.status().is_success() => {
                if self.is_failing.swap(false, Relaxed) {
                    tracing::info!("the webhook {name:?} succeeds again");
                }
                return Ok(());
            }
            Ok(response) => {
                retry_delay = retry_delay.max(parse_retry_after(&response).unwrap_or_default());
                anyhow!("the response status is {}", response.status())
            }
            Err(error) => error,
        };
        let error = format!("the webhook {name:?} failed: {error:#}");
        if !self.is_failing.swap(true, Relaxed) {
            tracing::warn!("{error}; retrying");
        }
        Err(RequestFailure { error, retry_delay })
    }

    async fn send_request(&self, id: &str, json: Bytes) -> Result<Response<Incoming>> {
        let timestamp = get_unix_seconds().to_string();
        let mut request = Request::post(self.settings.url.to_uri())
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::USER_AGENT, USER_AGENT)
            .header(ID_HEADER, id)
            .header(TIMESTAMP_HEADER, &timestamp);
        if let Some(secret_file) = &self.secret_file {
            let signatures: Vec<_> = secret_file
                .get_secrets()
                .iter()
                .map(|secret| sign_message(secret, id, &timestamp, &json))
                .collect();
            ensure!(!signatures.is_empty(), "secret_file has no valid secret");
            request = request.header(SIGNATURE_HEADER, signatures.join(" "));
        }
        let response = self.client.request(request.body(Full::new(json))?);
        let limit = self.settings.timeout.as_duration();
        let result = timeout(limit, response).await.ok();
        Ok(result.with_context(|| format!("no response in {}", format_duration(limit)))??)
    }

    /// Waits before the caller retries a transaction that failed with `error`.
    pub async fn back_off_after(&self, error: ApiError) {
        if error.reason != ErrorReason::StoreUnavailable {
            tracing::warn!("the webhook {:?} is delayed: {error}", self.settings.name);
        }
        tokio::time::sleep(SECOND).await;
    }
}

fn parse_retry_after(response: &Response<Incoming>) -> Option<Duration> {
    let header = response.headers().get(header::RETRY_AFTER)?;
    let seconds = header.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}
