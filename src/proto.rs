//! The messages and services generated from `proto/`.

use std::fmt;

use append_output_request::Item as AppendOutputItem;
use heck::ToSnakeCase;

pub use generated::*;

#[allow(clippy::large_enum_variant)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/tasklease.v1.rs"));
}

/// The encoded `FileDescriptorSet` of `proto/` and its imports, comments included.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Formats an enum value in snake case: `TaskStatus::TimedOut` becomes `timed_out`. `Unspecified`
/// becomes the empty string.
pub fn format_enum(value: impl fmt::Debug) -> String {
    match format!("{value:?}").as_str() {
        "Unspecified" => String::new(),
        variant => variant.to_snake_case(),
    }
}

impl ProgressRequest {
    /// Sets the intent to pause once the attempt succeeds.
    pub fn for_pause(blocker: Blocker, checkpoint: Option<String>) -> Self {
        Self {
            intent: Some(progress_request::Intent::Pause(blocker)),
            checkpoint,
            ..Self::default()
        }
    }
}

impl Blocker {
    pub fn new(reason: PauseReason, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
            ..Self::default()
        }
    }

    /// Clears when a message with `topic` arrives, or any message if `topic` is empty.
    pub fn for_message(topic: &str, until: Option<prost_types::Timestamp>) -> Self {
        Self {
            topic: topic.to_owned(),
            until,
            ..Self::new(PauseReason::Message, "")
        }
    }

    /// Returns `true` if a limit is exhausted, or usage cannot be compared with it.
    pub fn is_for_budget(&self) -> bool {
        matches!(
            self.reason(),
            PauseReason::BudgetExhausted | PauseReason::BudgetUnavailable
        )
    }

    pub fn is_for_provider(&self) -> bool {
        self.reason() == PauseReason::ProviderUnavailable
    }

    /// Returns `true` if only a person can clear the blocker and no operator set it. The Wait RPC
    /// returns early for such a blocker.
    pub fn requires_human_action(&self) -> bool {
        match self.reason() {
            PauseReason::Operator | PauseReason::Children => false,
            PauseReason::ExternalDependency
            | PauseReason::Message
            | PauseReason::ProviderUnavailable
            | PauseReason::QuotaExhausted => self.until.is_none(),
            _ => true,
        }
    }
}

impl SummarizeUsageRequest {
    /// Returns the request that lists the records to summarize.
    pub fn to_list_request(&self) -> UsageListRequest {
        UsageListRequest {
            since: self.since,
            until: self.until,
            owner_key: self.owner_key.clone(),
            agent_id: self.agent_id.clone(),
            root_id: self.root_id.clone(),
            task_id: self.task_id.clone(),
            ..UsageListRequest::default()
        }
    }
}

/// Implements `Debug` with only the listed fields, so that tokens never reach a log.
macro_rules! impl_redacted_debug {
    ($($message:ident { $($field:ident),* })*) => {$(
        impl fmt::Debug for $message {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($message))
                    $(.field(stringify!($field), &self.$field))*
                    .finish_non_exhaustive()
            }
        }
    )*};
}

impl_redacted_debug! {
    Lease { task, ttl, traceparent, agent, budget, metered, dependencies }
    ProgressRequest { task, summary, checkpoint, intent }
    FinalizeRequest { task, status, result, error, outcome, no_retry, usage, verdict, interrupted }
    PauseRequest { task, blocker, checkpoint, usage }
    UsageReserveRequest { call_id, amount, model, wait, estimate, min_output_tokens, ttl }
    UsageReportRequest { task, usage }
    AppendOutputItem { chunk }
    ReceiveMessagesRequest { topic, wait, max_messages, request_id, step, will_pause }
    SaveStepRequest { name, result }
    TokenCreateResponse {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_enum_uses_snake_case() {
        assert_eq!(format_enum(TaskStatus::TimedOut), "timed_out");
        assert_eq!(format_enum(TaskStatus::Unspecified), "");
    }

    #[test]
    fn external_dependency_requires_human_action_only_without_deadline() {
        let mut blocker = Blocker {
            reason: PauseReason::ExternalDependency.into(),
            ..Blocker::default()
        };
        assert!(blocker.requires_human_action());

        blocker.until = Some(prost_types::Timestamp::default());
        assert!(!blocker.requires_human_action());
    }

    #[test]
    fn debug_output_omits_lease_token() {
        let lease = Lease {
            token: "secret".into(),
            ..Lease::default()
        };
        assert!(!format!("{lease:?}").contains("secret"));
    }
}
