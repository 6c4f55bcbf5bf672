//! The part of the configuration that handlers read. Replicas share it through the store.
//!
//! Field and variant names are stored as JSON, and are also the keys of the config file.

mod stored;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use strum::{EnumString, VariantNames};

use super::time::{DAY, HOUR, MINUTE, SECOND, normalize_duration};
use crate::{
    proto::{AgentProfile, Limits, ToolPolicy},
    sop::Catalog,
    values::deserialize::{read_duration, read_enum, read_optional_token_count},
};

/// The name of the default queue and of the default agent.
pub const DEFAULT_NAME: &str = "default";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub tasks: TaskSettings,
    pub goals: GoalSettings,
    pub sop: SopSettings,
    pub agents: BTreeMap<String, Agent>,
    pub prices: BTreeMap<String, Price>,
    pub catalog: Catalog,
}

/// A duration, written as `30s` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Period(
    #[serde(
        serialize_with = "humantime_serde::serialize",
        deserialize_with = "read_duration"
    )]
    pub Duration,
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSettings {
    pub sweep_interval: Period,
    pub lease_ttl: Period,
    pub recovery_grace: Period,
    pub cancel_grace: Period,
    pub timeout: Period,
    pub retention: Period,
    pub lost_retention: Period,
    pub delivery_window: Period,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GoalSettings {
    pub enabled: bool,
    #[serde(deserialize_with = "read_enum")]
    pub recovery: Recovery,
    pub turn_timeout: Period,
    pub limits: GoalLimits,
    /// `None` allows every surface.
    pub surfaces: Option<Vec<String>>,
}

/// What a goal does after a lost turn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Recovery {
    Continue,
    Pause,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GoalLimits {
    pub turns: u32,
    #[serde(deserialize_with = "read_optional_token_count")]
    pub tokens: Option<u64>,
    pub cost_micro_usd: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SopSettings {
    pub sops_dir: Option<String>,
    /// The interval between cron ticks. Zero disables them.
    pub maintenance_interval_secs: u32,
    pub step_scope_enforce: bool,
    pub step_timeout: Period,
    pub notify_owner: String,
    pub drain: Period,
    pub abort_grace: Period,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    pub enabled: bool,
    pub goals: bool,
    pub model_goals: bool,
    pub sticky: bool,
    /// The queue for the checks of this agent's goals.
    pub verifier: Option<String>,
    pub delegates: Vec<String>,
    /// `None` allows every tool.
    pub tools: Option<Vec<String>>,
    pub provider: String,
    pub model: String,
    pub workspace: String,
    #[serde(
        deserialize_with = "read_enum",
        skip_serializing_if = "WorkspaceMode::is_exclusive"
    )]
    pub workspace_mode: WorkspaceMode,
    pub risk_profile: String,
}

/// How the tasks of an agent share its workspace.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum WorkspaceMode {
    /// One goal at a time.
    Exclusive,
    /// A git worktree for each root task.
    Worktree,
}

/// US dollars per million tokens, which equals micro-dollars per token.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

impl Period {
    /// Returns the duration, truncated to microseconds and capped.
    pub fn as_duration(self) -> Duration {
        normalize_duration(self.0)
    }
}

impl WorkspaceMode {
    pub fn is_exclusive(&self) -> bool {
        *self == Self::Exclusive
    }
}

impl Agent {
    pub fn to_profile(&self) -> AgentProfile {
        let Self {
            provider,
            model,
            workspace,
            risk_profile,
            ..
        } = self.clone();
        AgentProfile {
            provider,
            model,
            workspace,
            risk_profile,
            worktree: self.workspace_mode == WorkspaceMode::Worktree,
        }
    }

    pub fn to_tool_policy(&self) -> Option<ToolPolicy> {
        Some(ToolPolicy {
            allow_listed_only: true,
            allow: self.tools.clone()?,
            deny: Vec::new(),
        })
    }
}

impl From<GoalLimits> for Limits {
    fn from(limits: GoalLimits) -> Self {
        let to_signed = |amount: u64| amount.try_into().unwrap_or(i64::MAX);
        Self {
            tokens: limits.tokens.map(to_signed),
            cost_micro_usd: limits.cost_micro_usd.map(to_signed),
            turns: Some(limits.turns.try_into().unwrap_or(i32::MAX)),
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            tasks: TaskSettings::default(),
            goals: GoalSettings::default(),
            sop: SopSettings::default(),
            agents: [(DEFAULT_NAME.into(), Agent::default())].into(),
            prices: BTreeMap::new(),
            catalog: Catalog::default(),
        }
    }
}

impl Default for TaskSettings {
    fn default() -> Self {
        Self {
            sweep_interval: Period(SECOND),
            lease_ttl: Period(30 * MINUTE),
            recovery_grace: Period(5 * MINUTE),
            cancel_grace: Period(MINUTE),
            timeout: Period(DAY),
            retention: Period(7 * DAY),
            lost_retention: Period(DAY),
            delivery_window: Period(7 * DAY),
        }
    }
}

impl Default for GoalSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            recovery: Recovery::Continue,
            turn_timeout: Period(HOUR),
            limits: GoalLimits::default(),
            surfaces: None,
        }
    }
}

impl Default for GoalLimits {
    fn default() -> Self {
        Self {
            turns: 50,
            tokens: None,
            cost_micro_usd: None,
        }
    }
}

impl Default for SopSettings {
    fn default() -> Self {
        Self {
            sops_dir: None,
            maintenance_interval_secs: 1,
            step_scope_enforce: true,
            step_timeout: Period(HOUR),
            notify_owner: "ops".into(),
            drain: Period(30 * SECOND),
            abort_grace: Period(5 * SECOND),
        }
    }
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            enabled: true,
            goals: true,
            model_goals: false,
            sticky: false,
            verifier: None,
            delegates: Vec::new(),
            tools: None,
            provider: String::new(),
            model: String::new(),
            workspace: String::new(),
            workspace_mode: WorkspaceMode::Exclusive,
            risk_profile: String::new(),
        }
    }
}
