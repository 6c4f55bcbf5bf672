//! The definition of one SOP.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumString, IntoStaticStr, VariantNames};

use super::{
    BuiltIn, Condition, Step, StepKind, parse_value,
    reply::{extract_value, list_embedded_values},
};
use crate::proto::{self, ToolPolicy};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sop {
    pub name: String,
    /// The last component of the directory's path.
    #[serde(rename = "folder")]
    pub directory: String,
    /// A hash of the other fields.
    pub digest: String,
    pub description: String,
    pub version: String,
    pub agent: Option<String>,
    pub priority: Priority,
    pub mode: ExecutionMode,
    pub cooldown_secs: u32,
    pub max_concurrent: u32,
    pub admission: AdmissionPolicy,
    /// Zero means unlimited.
    pub max_pending_approvals: u32,
    pub triggers: Vec<Trigger>,
    pub steps: Vec<Step>,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, EnumString, VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
    Critical,
}

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
    VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ExecutionMode {
    Auto,
    #[default]
    Supervised,
    StepByStep,
    PriorityBased,
    Deterministic,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, EnumString, VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AdmissionPolicy {
    #[default]
    Parallel,
    Hold,
    Coalesce,
    Drop,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Trigger {
    Cron {
        expression: String,
        time_zone: String,
    },
    /// `manual`, `webhook`, or an event source that an external system watches.
    #[serde(rename = "Other")]
    External(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum StepExecutor {
    /// A checkpoint has nothing to execute.
    None,
    Server,
    /// A worker on this queue, which receives JSON and is never a model.
    Program(String),
    Agent,
}

impl Sop {
    /// `number` is 1-based.
    pub fn get_step(&self, number: u32) -> Option<&Step> {
        self.steps.get(number.checked_sub(1)? as usize)
    }

    pub fn get_step_agent<'a>(&'a self, step: &'a Step) -> Option<&'a str> {
        step.agent.as_deref().or(self.agent.as_deref())
    }

    pub fn get_step_executor(&self, step: &Step) -> StepExecutor {
        match step.kind {
            StepKind::Checkpoint => StepExecutor::None,
            StepKind::Capability if BuiltIn::IDS.contains(&step.capability.as_str()) => {
                StepExecutor::Server
            }
            StepKind::Capability => StepExecutor::Program(step.get_capability_queue()),
            StepKind::Execute if self.mode == ExecutionMode::Deterministic => {
                StepExecutor::Program(format!("sop:{}", self.name))
            }
            StepKind::Execute => StepExecutor::Agent,
        }
    }

    /// Returns `true` if `step` needs approval. A step's own mode can add a gate, but not remove one.
    pub fn is_gated(&self, step: &Step) -> bool {
        let requires_gate = |mode| match mode {
            ExecutionMode::Auto | ExecutionMode::Deterministic => false,
            ExecutionMode::StepByStep => true,
            ExecutionMode::PriorityBased
                if matches!(self.priority, Priority::High | Priority::Critical) =>
            {
                true
            }
            ExecutionMode::PriorityBased | ExecutionMode::Supervised => step.number == 1,
        };
        step.kind == StepKind::Checkpoint
            || step.requires_confirmation
            || requires_gate(self.mode)
            || step.mode.is_some_and(requires_gate)
    }

    /// Returns `true` if `step` has an output schema, or a condition reads its output.
    pub fn expects_json_output(&self, step: &Step) -> bool {
        step.output.is_some() || !self.list_output_conditions(step).is_empty()
    }

    fn list_output_conditions(&self, step: &Step) -> Vec<&Condition> {
        let conditions = self.steps.iter().flat_map(Step::iter_conditions);
        conditions
            .filter(|condition| condition.get_step_number() == Some(step.number))
            .collect()
    }

    /// Parses the output of `step`. A value is extracted from prose only if the step's schema or a
    /// condition needs it, since the prose itself may be the output. An error is a predicate, such
    /// as "does not fit its schema".
    pub fn parse_step_output(&self, step: &Step, text: &str) -> Result<Value, String> {
        let format_ambiguity = |error| format!("is ambiguous: {error}");
        let reply = parse_value(text);
        if !self.expects_json_output(step) {
            return Ok(reply);
        }
        let Some(schema) = &step.output else {
            let conditions = self.list_output_conditions(step);
            let has_path = |value: &Value| {
                conditions
                    .iter()
                    .any(|condition| condition.resolve_value(value).is_some())
            };
            return extract_value(reply, has_path).map_err(format_ambiguity);
        };
        let value = extract_value(reply, schema.build_matcher()).map_err(format_ambiguity)?;
        let Err(error) = schema.validate(&value) else {
            return Ok(value);
        };
        // The violations of an embedded value are more useful than "want object, but got string".
        let embedded_value = value
            .as_str()
            .and_then(|text| list_embedded_values(text).pop());
        let embedded_error = embedded_value.and_then(|value| schema.validate(&value).err());
        Err(format!(
            "does not fit its schema: {}",
            embedded_error.unwrap_or(error)
        ))
    }

    /// Yields the schedule name, expression and time zone of each cron trigger.
    pub fn iter_schedules(&self) -> impl Iterator<Item = (String, &str, &str)> {
        let cron_triggers = self.triggers.iter().filter_map(|trigger| match trigger {
            Trigger::Cron {
                expression,
                time_zone,
            } => Some((expression.as_str(), time_zone.as_str())),
            Trigger::External(_) => None,
        });
        cron_triggers
            .zip(1..)
            .map(|((expression, time_zone), number)| {
                let suffix = if number == 1 {
                    String::new()
                } else {
                    format!("#{number}")
                };
                (format!("sop:{}{suffix}", self.name), expression, time_zone)
            })
    }

    /// `get_tool_policy` returns the policy under which a step would run.
    pub fn to_proto(&self, get_tool_policy: impl Fn(&Step) -> ToolPolicy) -> proto::Sop {
        proto::Sop {
            name: self.name.clone(),
            description: self.description.clone(),
            version: self.version.clone(),
            agent_id: self.agent.clone().unwrap_or_default(),
            execution_mode: <&str>::from(self.mode).into(),
            digest: self.digest.clone(),
            steps: self
                .steps
                .iter()
                .map(|step| self.to_proto_step(step, get_tool_policy(step)))
                .collect(),
            triggers: self.to_proto_triggers(),
        }
    }

    fn to_proto_step(&self, step: &Step, tools: ToolPolicy) -> proto::SopStep {
        let agent_id = self.get_step_agent(step).unwrap_or_default().to_owned();
        let queue = match self.get_step_executor(step) {
            StepExecutor::None | StepExecutor::Server => String::new(),
            StepExecutor::Program(queue) => queue,
            StepExecutor::Agent => agent_id.clone(),
        };
        proto::SopStep {
            number: step.number as i32,
            title: step.title.clone(),
            body: step.body.clone(),
            kind: <&str>::from(step.kind).into(),
            queue,
            agent_id,
            tools: Some(tools),
            gated: self.is_gated(step),
        }
    }

    fn to_proto_triggers(&self) -> Vec<proto::SopTrigger> {
        let mut schedule_names = self.iter_schedules().map(|(name, ..)| name);
        let mut triggers = Vec::new();
        for trigger in &self.triggers {
            triggers.push(match trigger {
                Trigger::Cron { .. } => proto::SopTrigger {
                    r#type: "cron".into(),
                    schedule_name: schedule_names.next().unwrap_or_default(),
                },
                Trigger::External(source) => proto::SopTrigger {
                    r#type: source.clone(),
                    schedule_name: String::new(),
                },
            });
        }
        triggers
    }
}
