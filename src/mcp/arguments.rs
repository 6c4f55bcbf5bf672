//! The tools' arguments. The fields' doc comments are sent to the model as JSON Schema descriptions.

use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use strum::{EnumString, VariantNames};

use crate::proto;
use crate::values::deserialize::{read_enum, read_optional_seconds};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SpawnTaskArgs {
    /// The complete assignment: what to do, the context needed, and what to return.
    pub input: String,
    /// A few words that name the task for people.
    pub label: Option<String>,
    /// The agent to do it, if you were told of one that you may delegate to. Omit it otherwise.
    pub agent: Option<String>,
    /// Your own name for this work. The same key and input again return the first task, not a second one.
    pub key: Option<String>,
    /// Stop the task if it runs longer than this.
    #[serde(default, deserialize_with = "read_optional_seconds")]
    pub timeout_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CheckTaskArgs {
    /// The task's id. Omit it to see your own task, with its checkpoint and the answer to your question.
    pub task_id: Option<String>,
    /// To continue reading a long result: the `next_result_offset` of the last reply.
    pub result_offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WaitForTaskArgs {
    /// The id that spawn_task returned.
    pub task_id: String,
    /// How long to wait: 30 unless given, and at most 50.
    #[serde(default, deserialize_with = "read_optional_seconds")]
    pub seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CancelTaskArgs {
    /// The id that spawn_task returned.
    pub task_id: String,
    /// Why the task is cancelled.
    pub reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StartGoalArgs {
    /// What must be true at the end, in terms that someone else can check.
    pub objective: String,
    /// A few words that name the goal for people.
    pub label: Option<String>,
    /// Your own name for this goal. The same key again returns the first goal, not a second one.
    pub key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReportProgressArgs {
    /// One line on what is done and what is next.
    pub summary: String,
    /// Notes from which you could continue if you were restarted. They replace your earlier notes.
    pub checkpoint: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AskPersonArgs {
    /// The question, with the context and choices that someone who has not seen your work needs.
    pub question: String,
    /// Set it to ask for permission to do something. An approver then approves or denies it.
    pub approval: Option<bool>,
    /// Notes for when you are started again, since you may not remember this turn.
    pub checkpoint: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct YieldToChildrenArgs {
    /// Notes for when you are started again, since you may not remember this turn.
    pub checkpoint: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GiveVerdictArgs {
    /// `complete` if the objective is met and you have checked that it is; `continue` if there is more to
    /// do; `blocked` if nothing more can be done without a person.
    #[serde(deserialize_with = "read_enum")]
    pub verdict: Verdict,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SendMessageArgs {
    /// The id that spawn_task returned.
    pub task_id: String,
    /// The message, of at most 64 KiB.
    pub text: String,
    /// The topic that the task listens on, if it has one.
    pub topic: Option<String>,
    /// Your own name for this message. The same key again sends nothing.
    pub key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReceiveMessageArgs {
    /// Only a message with this topic. Omit it for any message.
    pub topic: Option<String>,
    /// How long to wait for one: not at all unless given, and at most 50.
    #[serde(default, deserialize_with = "read_optional_seconds")]
    pub seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PauseForMessageArgs {
    /// Only a message with this topic. Omit it for any message.
    pub topic: Option<String>,
    /// Be started again after this long, even with no message.
    #[serde(default, deserialize_with = "read_optional_seconds")]
    pub timeout_seconds: Option<u64>,
    /// Notes for when you are started again, since you may not remember this turn.
    pub checkpoint: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SaveStepArgs {
    /// A short name for the work, unique within your task.
    pub name: String,
    /// What you would need in order not to repeat the work.
    pub result: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadStepsArgs {
    /// The step whose result to read. Omit it to list the names of all saved steps.
    pub name: Option<String>,
    /// To continue reading a long result: the `next_result_offset` of the last reply.
    pub result_offset: Option<usize>,
}

#[derive(JsonSchema, EnumString, VariantNames)]
#[schemars(inline, rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(super) enum Verdict {
    Complete,
    Continue,
    Blocked,
}

impl From<Verdict> for proto::Verdict {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Complete => Self::Complete,
            Verdict::Continue => Self::Continue,
            Verdict::Blocked => Self::Blocked,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn seconds_accept_numbers_and_durations() {
        let parse_seconds = |seconds| {
            from_value::<WaitForTaskArgs>(json!({ "task_id": "a", "seconds": seconds }))
                .map(|args| args.seconds)
        };
        for seconds in [json!(60), json!(59.5), json!("60"), json!("1m")] {
            assert_eq!(parse_seconds(seconds).unwrap(), Some(60));
        }
        assert_eq!(parse_seconds(json!(null)).unwrap(), None);
        assert!(parse_seconds(json!("1M")).is_err());
    }

    #[test]
    fn verdict_is_case_insensitive() {
        let args: GiveVerdictArgs = from_value(json!({ "verdict": "BLOCKED" })).unwrap();
        assert_eq!(proto::Verdict::from(args.verdict), proto::Verdict::Blocked);
    }
}
