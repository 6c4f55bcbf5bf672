//! Pauses for an unavailable model provider. They back off, and need a person after a day.

use std::time::Duration;

use crate::{
    backoff::Backoff,
    model::{
        Task, WallTime,
        goal::Goal,
        limits::truncate_summary,
        task::ProviderOutage,
        time::{DAY, format_duration},
    },
    proto::{Blocker, TaskKind},
    tx::{Transaction, TxResult},
};

/// Also bounds how long a worker stops claiming, so that it notices an early recovery.
const MAX_OUTAGE_DELAY: Duration = Duration::from_mins(5);
const OUTAGE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(2), MAX_OUTAGE_DELAY);
const MAX_UNATTENDED_DURATION: Duration = DAY;

/// Records that the worker of `task` pauses it on `blocker`, which is for its provider. Returns
/// `blocker` with the end of the pause. The caller saves `task`.
pub fn track_provider_outage(
    tx: &mut Transaction,
    task: &mut Task,
    blocker: Blocker,
) -> TxResult<Blocker> {
    if task.kind() == TaskKind::GoalTurn
        && let Some(goal) = tx.find_readable::<Goal>(task.spec.root_id())?
    {
        task.provider_outage.clone_from(&goal.provider_outage);
    }
    let seed = task.id.get();
    let now = tx.service_time();
    let outage = task.provider_outage.get_or_insert_with(|| {
        Box::new(ProviderOutage {
            start_time: now,
            pause_count: 0,
        })
    });
    outage.pause_count = outage.pause_count.saturating_add(1);
    let duration = now - outage.start_time;
    if duration >= MAX_UNATTENDED_DURATION {
        let message = format!(
            "it has been unavailable for {}; resume to retry\n{}",
            format_duration(duration),
            blocker.message
        );
        return Ok(Blocker {
            message: truncate_summary(message.trim_end()),
            until: None,
            ..blocker
        });
    }
    let backoff_end = tx.now() + OUTAGE_BACKOFF.get_delay(outage.pause_count, seed);
    let reset_time = blocker.until.map(WallTime::from_timestamp);
    Ok(Blocker {
        until: Some(
            backoff_end
                .max(reset_time.unwrap_or_default())
                .to_timestamp(),
        ),
        ..blocker
    })
}

/// Returns how long the worker that paused `task` should claim nothing, if its provider is
/// unavailable.
pub fn compute_claim_delay(tx: &Transaction, task: &Task) -> Option<Duration> {
    let blocker = task
        .blockers
        .iter()
        .chain(task.latest_attempt.requested_pause.as_deref())
        .find(|blocker| blocker.is_for_provider())?;
    let end_time = blocker
        .until
        .map_or(WallTime::MAX, WallTime::from_timestamp);
    Some((end_time - tx.now()).min(MAX_OUTAGE_DELAY))
}
