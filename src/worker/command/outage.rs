//! Combines a command's ending with what the proxy saw of its last model call.

use crate::proto::{Blocker, TaskStatus, Verdict};
use crate::proxy::CallOutcome;
use crate::worker::Ending;

pub(super) fn apply_call_outcome(mut ending: Ending, last_call: CallOutcome) -> Ending {
    // A check that exits with a non-zero status succeeds, with this verdict.
    let has_failed = ending.status == TaskStatus::Failed || ending.verdict == Verdict::Continue;
    match last_call {
        CallOutcome::ProviderUnavailable { reset_time } => {
            if has_failed && !ending.no_retry {
                ending = Ending::provider_unavailable(ending.error, None);
            }
            if let Some(blocker) = &mut ending.blocker {
                blocker.until = blocker.until.or(reset_time.map(Into::into));
            }
            ending
        }
        CallOutcome::DeniedByProxy => {
            match ending.blocker.take_if(|blocker| blocker.is_for_provider()) {
                Some(Blocker { message, .. }) => Ending::failure(message),
                None => ending,
            }
        }
        CallOutcome::Other => ending,
    }
}
