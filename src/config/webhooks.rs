//! The `[[webhooks]]` and `[[inbound_webhooks]]` tables. They name secrets, so they are not stored.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use http::Uri;
use serde::Deserialize;
use strum::{EnumString, VariantNames};

use crate::{
    model::{filter::contains_pattern, policy::Period, validate},
    sop::check_webhook_path,
    values::deserialize::read_enum,
};

const DEFAULT_TIMEOUT: Period = Period(Duration::from_secs(15));
const MIN_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    pub name: String,
    pub url: WebhookUrl,
    #[serde(default)]
    pub owner_keys: Vec<String>,
    pub secret_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "read_enum")]
    pub format: WebhookFormat,
    /// Covers one request, from connecting until the response's headers.
    #[serde(default = "get_default_timeout")]
    pub timeout: Period,
}

#[derive(Clone, Copy, Default, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum WebhookFormat {
    #[default]
    Json,
    Slack,
}

/// It implements neither `Debug` nor `Display`, since a Slack URL is a secret.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct WebhookUrl(Uri);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InboundWebhookSettings {
    pub path: String,
    pub secret_file: PathBuf,
}

impl WebhookUrl {
    pub fn to_uri(&self) -> Uri {
        self.0.clone()
    }
}

impl TryFrom<String> for WebhookUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_valid = |url: &url::Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
        };
        let url = text.parse().ok().filter(is_valid);
        url.and_then(|url| url.as_str().parse().ok())
            .map(Self)
            .ok_or("url must be an http or https URL without a user name or password")
    }
}

fn get_default_timeout() -> Period {
    DEFAULT_TIMEOUT
}

pub(super) fn validate_webhooks(webhooks: &[WebhookSettings]) -> Result<()> {
    for (index, webhook) in webhooks.iter().enumerate() {
        webhook
            .validate(&webhooks[..index])
            .with_context(|| format!("the webhook {:?} is invalid", webhook.name))?;
    }
    Ok(())
}

pub(super) fn validate_inbound_webhooks(webhooks: &[InboundWebhookSettings]) -> Result<()> {
    for (index, InboundWebhookSettings { path, .. }) in webhooks.iter().enumerate() {
        if let Err(problem) = check_webhook_path(path) {
            bail!("inbound_webhooks: {problem}");
        }
        ensure!(
            webhooks[..index].iter().all(|other| other.path != *path),
            "inbound_webhooks: the path {path:?} is a duplicate; put its secrets in one secret_file"
        );
    }
    Ok(())
}

impl WebhookSettings {
    fn validate(&self, earlier_webhooks: &[Self]) -> Result<()> {
        validate::check_required_name("name", &self.name)?;
        validate::check_names("owner_keys", &self.owner_keys)?;
        ensure!(
            earlier_webhooks.iter().all(|other| other.name != self.name),
            "the name is already in use; choose a new one"
        );
        ensure!(
            (MIN_TIMEOUT..=MAX_TIMEOUT).contains(&self.timeout.0),
            "timeout is {:?}; use {MIN_TIMEOUT:?} to {MAX_TIMEOUT:?}",
            self.timeout.0
        );
        if self.format == WebhookFormat::Slack {
            return Ok(());
        }
        ensure!(
            !self.owner_keys.is_empty(),
            "owner_keys is empty; name the owners, or give \"*\" for all"
        );
        for other in earlier_webhooks {
            if other.format == WebhookFormat::Json
                && let Some((key, other_key)) = self.find_overlapping_keys(other)
            {
                bail!(
                    "{key:?} in owner_keys overlaps {other_key:?} of the webhook {:?}; an owner's \
                     deliveries can have only one json webhook",
                    other.name
                );
            }
        }
        ensure!(
            self.secret_file.is_some(),
            "secret_file is unset; a json webhook signs its requests"
        );
        Ok(())
    }

    fn find_overlapping_keys<'a>(&'a self, other: &'a Self) -> Option<(&'a String, &'a String)> {
        self.owner_keys.iter().find_map(|key| {
            let overlaps = |other_key: &&String| {
                contains_pattern(key, other_key) || contains_pattern(other_key, key)
            };
            Some((key, other.owner_keys.iter().find(overlaps)?))
        })
    }
}
