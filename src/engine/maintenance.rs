//! Submits the periodic handlers. Every replica runs them; whichever is first does the due work.

use std::time::{Duration, UNIX_EPOCH};

use tokio::time::{Instant, timeout_at};

use super::Engine;
use crate::{
    handlers::{maintenance, queue, schedule, sop},
    model::{ApiResult, ErrorReason, policy::Policy},
    telemetry::metrics,
};

/// Delays each cron tick past the second boundary, so that what is due on that second fires.
const TICK_MARGIN: Duration = Duration::from_millis(2);

pub async fn run_maintenance_loops(engine: Engine) {
    tokio::join!(
        run_periodically(&engine, get_sweep_interval, || engine
            .run_maintenance(maintenance::sweep_timers)),
        run_periodically(&engine, get_sweep_interval, || engine
            .run_maintenance(maintenance::prune_expired)),
        run_periodically(&engine, get_sweep_interval, || sweep_drains(&engine)),
        run_periodically(&engine, get_cron_tick_delay, || run_cron_tick(&engine)),
    );
}

/// Rebuilds the index keys of a format 1 store, one commit for each batch.
pub async fn upgrade_keys(engine: &Engine) -> ApiResult<()> {
    let Some(start_time) = engine.run_maintenance(queue::begin_key_upgrade).await? else {
        return Ok(());
    };
    tracing::info!("rebuilding the index keys of queued tasks");
    let upgrade_batch = move |tx: &mut _| queue::upgrade_keys(tx, start_time);
    while engine.run_maintenance(upgrade_batch).await? {}
    Ok(())
}

/// Runs `job` again immediately while it returns `true`, and otherwise after `get_delay`. A delay
/// of `None` disables the job.
async fn run_periodically<JobFuture: Future<Output = ApiResult<bool>>>(
    engine: &Engine,
    get_delay: fn(&Policy) -> Option<Duration>,
    job: impl Fn() -> JobFuture,
) {
    let mut status = engine.watch_status();
    loop {
        let start_time = Instant::now();
        let delay = get_delay(&engine.policy());
        if delay.is_some() {
            match job().await {
                Ok(true) => continue,
                Err(error) if error.reason != ErrorReason::StoreUnavailable => {
                    tracing::warn!("maintenance failed: {error}")
                }
                Ok(false) | Err(_) => {}
            }
        }
        // A new policy or the store's recovery ends the wait early.
        match delay.and_then(|delay| start_time.checked_add(delay)) {
            Some(deadline) => drop(timeout_at(deadline, status.changed()).await),
            None => drop(status.changed().await),
        }
    }
}

async fn sweep_drains(engine: &Engine) -> ApiResult<bool> {
    let unstopped_step_ids = engine.run_maintenance(sop::sweep_drains).await?;
    for step_id in &unstopped_step_ids {
        tracing::warn!(task = step_id.to_string(), "{}", sop::STILL_RUNNING_SUMMARY);
    }
    Ok(!unstopped_step_ids.is_empty())
}

async fn run_cron_tick(engine: &Engine) -> ApiResult<bool> {
    let start_time = Instant::now();
    let has_more = engine.run_maintenance(schedule::fire_due_schedules).await?;
    metrics::record_cron_tick(start_time.elapsed());
    Ok(has_more)
}

fn get_sweep_interval(policy: &Policy) -> Option<Duration> {
    Some(policy.tasks.sweep_interval.0)
}

fn get_cron_tick_delay(policy: &Policy) -> Option<Duration> {
    compute_tick_delay(
        UNIX_EPOCH.elapsed().unwrap_or_default(),
        policy.sop.maintenance_interval_secs.into(),
    )
}

/// Returns the delay until the next multiple of `period_seconds`, or `None` if that is zero.
fn compute_tick_delay(unix_time: Duration, period_seconds: u64) -> Option<Duration> {
    let next_tick_seconds = (unix_time.as_secs().checked_div(period_seconds)? + 1) * period_seconds;
    Some(Duration::from_secs(next_tick_seconds) - unix_time + TICK_MARGIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tick_delay_ends_after_next_period_boundary() {
        let delay = compute_tick_delay(Duration::from_millis(61_500), 30);
        assert_eq!(delay, Some(Duration::from_millis(28_500) + TICK_MARGIN));
    }

    #[test]
    fn zero_period_disables_ticks() {
        assert_eq!(compute_tick_delay(Duration::from_secs(60), 0), None);
    }
}
