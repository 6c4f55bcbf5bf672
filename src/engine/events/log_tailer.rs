//! Reads other replicas' commits from the event log, and passes their events to the broadcaster and
//! their notified topics to the writer.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::{
    engine::{Engine, writer::RemoteNotifications},
    kv::Key,
    model::{ApiError, ApiResult, ErrorReason},
    tx::event_log,
};

/// Bounds the delay that a lost notification causes.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Coalesces the notifications of a busy replica.
const MIN_NOTIFICATION_INTERVAL: Duration = Duration::from_millis(2);

pub async fn run_log_tailer(engine: Engine) {
    if engine.store.is_shared() {
        tokio::join!(
            tail_log(&engine, POLL_INTERVAL),
            send_notifications(&engine),
            receive_notifications(&engine)
        );
    } else {
        // With no other replica, the log is ahead only after a commit that returned an error but
        // was applied. The next commit detects that gap, so there is no need to poll.
        tail_log(&engine, Duration::MAX).await;
    }
}

async fn tail_log(engine: &Engine, poll_interval: Duration) {
    loop {
        let _ = timeout(poll_interval, engine.log_advanced.notified()).await;
        engine.output_broadcaster.request_poll();
        match publish_next_pages(engine).await {
            Err(error) if error.reason != ErrorReason::StoreUnavailable => {
                skip_to_log_end(engine, &error).await
            }
            Ok(()) | Err(_) => {}
        }
    }
}

async fn publish_next_pages(engine: &Engine) -> ApiResult<()> {
    let Some((position, types)) = engine.broadcaster.get_log_demand() else {
        return Ok(());
    };
    let read = engine.read(|tx| {
        let pages = event_log::read_pages(tx, position)?;
        let events = event_log::decode_pages(tx, position, &pages, types)?;
        Ok((
            pages,
            events,
            tx.metadata().log_position,
            tx.metadata().revocation_count,
        ))
    });
    let (pages, events, log_end, revocation_count) = read.await?;

    engine.status.send_if_modified(|status| {
        let has_increased = revocation_count > status.revocation_count;
        status.revocation_count = status.revocation_count.max(revocation_count);
        has_increased
    });
    let topics: Vec<_> = pages
        .iter()
        .flat_map(|page| &page.notified_topics)
        .map(|topic| Key::from(&topic[..]))
        .collect();
    if !topics.is_empty() {
        engine.write_queue.add_notifications(RemoteNotifications {
            topics,
            is_incomplete: false,
        });
    }
    if events.until < log_end {
        engine.log_advanced.notify_one();
    }
    engine.broadcaster.publish(events, types);
    Ok(())
}

async fn skip_to_log_end(engine: &Engine, cause: &ApiError) {
    if let Ok(position) = engine.read(|tx| Ok(tx.metadata().log_position)).await {
        tracing::warn!(
            reason = cause.reason.name(),
            "cannot read the next page of the event log; skipping to its end"
        );
        engine.broadcaster.skip_to(position);
        engine.write_queue.add_notifications(RemoteNotifications {
            topics: Vec::new(),
            is_incomplete: true,
        });
    }
}

async fn send_notifications(engine: &Engine) {
    loop {
        engine.committed.notified().await;
        if let Err(error) = engine.store.notify_replicas().await {
            tracing::debug!(%error, "cannot notify other replicas");
        }
        sleep(MIN_NOTIFICATION_INTERVAL).await;
    }
}

async fn receive_notifications(engine: &Engine) {
    // Other replicas count a listener as serving, so listen only after the first commit.
    let _ = engine
        .watch_status()
        .wait_for(|status| status.is_writable)
        .await;
    loop {
        if let Err(error) = engine
            .store
            .listen_for_commits(|| engine.log_advanced.notify_one())
            .await
        {
            tracing::debug!(%error, "cannot listen to other replicas");
        }
        sleep(POLL_INTERVAL).await;
    }
}
