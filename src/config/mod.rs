//! The config file.

mod webhooks;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use self::webhooks::{InboundWebhookSettings, validate_inbound_webhooks, validate_webhooks};
pub use self::webhooks::{WebhookFormat, WebhookSettings};
use crate::{
    handlers::task::is_reserved_queue,
    model::{
        limits::MAX_NAME_BYTES,
        policy::{Agent, GoalSettings, Policy, Price, SopSettings, TaskSettings},
    },
    proto::Problem,
    sop,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub server: ServerSettings,
    pub credentials: Vec<CredentialFile>,
    pub webhooks: Vec<WebhookSettings>,
    pub inbound_webhooks: Vec<InboundWebhookSettings>,
    tasks: TaskSettings,
    goals: GoalSettings,
    sop: SopSettings,
    agents: BTreeMap<String, Agent>,
    prices: BTreeMap<String, Price>,
    /// The directory against which relative paths in the file are resolved.
    #[serde(skip)]
    pub directory: PathBuf,
}

/// Flags and environment variables override these.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerSettings {
    pub listen: Option<String>,
    pub db: Option<String>,
    pub data_dir: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CredentialFile {
    pub name: String,
    pub roles: Vec<String>,
    #[serde(default)]
    pub owner_keys: Vec<String>,
    #[serde(default)]
    pub queues: Vec<String>,
    pub token_file: PathBuf,
}

impl Config {
    /// Returns the defaults if `path` is `None`.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self::default());
        };
        let text =
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let config =
            Self::parse(&text).with_context(|| format!("{} is invalid", path.display()))?;
        Ok(Self {
            directory: path.parent().unwrap_or(path).into(),
            ..config
        })
    }

    /// Builds the policy with the SOPs in `sop.sops_dir`, and logs their problems.
    pub fn load_policy(&self) -> Result<Policy> {
        let policy = self.load_policy_with_sops(self.resolve_sops_directory().as_deref())?;
        for problem in &policy.catalog.problems {
            tracing::warn!("{}", Problem::from(problem));
        }
        Ok(policy)
    }

    pub fn resolve_sops_directory(&self) -> Option<PathBuf> {
        Some(self.directory.join(self.sop.sops_dir.as_ref()?))
    }

    pub fn load_policy_with_sops(&self, sops_directory: Option<&Path>) -> Result<Policy> {
        let agents = if self.agents.is_empty() {
            Policy::default().agents
        } else {
            self.agents.clone()
        };
        let enabled_by_agent = agents
            .iter()
            .map(|(name, agent)| (name.clone(), agent.enabled))
            .collect();
        let catalog = sops_directory
            .map(|directory| sop::load_catalog(directory, Some(&enabled_by_agent)))
            .transpose()?;
        Ok(Policy {
            tasks: self.tasks.clone(),
            goals: self.goals.clone(),
            sop: self.sop.clone(),
            agents,
            prices: self.prices.clone(),
            catalog: catalog.unwrap_or_default(),
        })
    }

    fn parse(text: &str) -> Result<Self> {
        let config: Self = toml::from_str(text).map_err(|error| redact_toml_error(&error, text))?;
        config.validate_periods()?;
        let owner_bytes = config.sop.notify_owner.len();
        ensure!(
            (1..=MAX_NAME_BYTES).contains(&owner_bytes),
            "sop.notify_owner has {owner_bytes} bytes; use 1 to {MAX_NAME_BYTES} bytes"
        );
        config.validate_agents()?;
        config.validate_prices()?;
        validate_webhooks(&config.webhooks)?;
        validate_inbound_webhooks(&config.inbound_webhooks)?;
        Ok(config)
    }

    fn validate_periods(&self) -> Result<()> {
        for (key, period) in [
            ("tasks.sweep_interval", self.tasks.sweep_interval),
            ("tasks.lease_ttl", self.tasks.lease_ttl),
            ("tasks.timeout", self.tasks.timeout),
            ("tasks.retention", self.tasks.retention),
            ("tasks.lost_retention", self.tasks.lost_retention),
            ("tasks.delivery_window", self.tasks.delivery_window),
            ("goals.turn_timeout", self.goals.turn_timeout),
            ("sop.step_timeout", self.sop.step_timeout),
        ] {
            ensure!(
                period.0.as_millis() > 0,
                "{key} is zero; give a duration, such as \"30s\""
            );
        }
        Ok(())
    }

    fn validate_agents(&self) -> Result<()> {
        for (name, agent) in &self.agents {
            for queue in [name].into_iter().chain(&agent.verifier) {
                ensure!(
                    (1..=MAX_NAME_BYTES).contains(&queue.len()) && !is_reserved_queue(queue),
                    "agents.{name}: {queue:?} is not a valid queue name; use 1 to {MAX_NAME_BYTES} bytes, without sop: or capability:"
                );
            }
            ensure!(
                agent.workspace_mode.is_exclusive() || !agent.workspace.is_empty(),
                "agents.{name}.workspace_mode is \"worktree\"; set its workspace to a git repository"
            );
            for delegate in &agent.delegates {
                ensure!(
                    self.agents.contains_key(delegate),
                    "agents.{name}.delegates names {delegate:?}, which is not a configured agent; add [agents.{delegate}]"
                );
            }
        }
        Ok(())
    }

    fn validate_prices(&self) -> Result<()> {
        for (model, price) in &self.prices {
            for (key, amount) in [
                ("input", Some(price.input)),
                ("output", Some(price.output)),
                ("cache_read", price.cache_read),
                ("cache_write", price.cache_write),
            ] {
                let Some(amount) = amount else { continue };
                ensure!(
                    amount.is_finite() && amount >= 0.,
                    "prices.{model:?}.{key} is {amount}; give a finite number, zero or more"
                );
            }
        }
        Ok(())
    }
}

/// The parser quotes the invalid line, which may have a database's password or a webhook's URL.
fn redact_toml_error(error: &toml::de::Error, text: &str) -> anyhow::Error {
    let message = error.to_string();
    let Some(span) = error
        .span()
        .filter(|_| message.contains("://") || message.contains("url"))
    else {
        return anyhow::Error::msg(message);
    };
    let line_number = text
        .bytes()
        .take(span.start)
        .filter(|&byte| byte == b'\n')
        .count()
        + 1;
    let reason = Some(error.message()).filter(|reason| !reason.contains("://"));
    anyhow::anyhow!(
        "line {line_number}: {}",
        reason.unwrap_or("a URL is not valid here")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_rejects_unknown_keys_even_if_unset() {
        for section in [
            "",
            "[tasks]",
            "[goals]",
            "[goals.limits]",
            "[sop]",
            "[agents.coder]",
            "[prices.small]",
        ] {
            let error = Config::parse(&format!("{section}\nadded = false"))
                .err()
                .unwrap();
            assert!(
                error.to_string().contains("unknown field `added`"),
                "{error}"
            );
        }
    }

    #[test]
    fn parse_accepts_values_as_written_on_command_line() {
        let text = "[goals]\nturn_timeout = '2H'\nrecovery = 'Pause'\nlimits.tokens = '500k'";
        let goals = Config::parse(text).unwrap().goals;
        assert_eq!(goals.turn_timeout.0.as_secs(), 7200);
        assert_eq!(goals.recovery, crate::model::policy::Recovery::Pause);
        assert_eq!(goals.limits.tokens, Some(500_000));
    }

    #[test]
    fn parse_rejects_ambiguous_values() {
        for (text, expected) in [
            ("tasks.retention = '6M'", "the unit M is ambiguous"),
            ("tasks.retention = 7", "has no unit"),
            ("goals.limits.tokens = 250.000", "thousands separator"),
        ] {
            let error = Config::parse(text).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn parse_names_key_of_invalid_value() {
        for (text, expected) in [
            ("tasks.lease_ttl = '0s'", "tasks.lease_ttl is zero"),
            ("sop.notify_owner = ''", "sop.notify_owner has 0 bytes"),
            ("agents.coder.verifier = 'sop:x'", "agents.coder: \"sop:x\""),
            (
                "agents.coder.delegates = ['tester']",
                "agents.coder.delegates names \"tester\"",
            ),
            (
                "prices.small = { input = 1, output = -1 }",
                "prices.\"small\".output is -1",
            ),
        ] {
            let error = Config::parse(text).err().unwrap();
            assert!(error.to_string().starts_with(expected), "{error}");
        }
    }
}
