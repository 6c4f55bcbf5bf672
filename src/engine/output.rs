//! Follows a task's output as it is appended, whichever replica commits it.
//!
//! A follower that has caught up takes new records from the latest [`OutputLog`], without reading
//! the store. The writer publishes the logs that it commits, and one read for all followers fetches
//! those that other replicas commit.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::Stream;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::Engine;
use crate::{
    handlers::output::{OutputPage, OutputReader},
    model::{
        ApiResult, Caller, Id, output::OutputLog, telemetry_record::TelemetryRecord,
        watch::EventFilter,
    },
    proto::{FollowOutputRequest, FollowOutputResponse},
};

/// Coalesces the commits of a busy replica.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct OutputBroadcaster {
    /// Has an entry for each task with a follower.
    senders: Mutex<FxHashMap<Id, watch::Sender<Arc<OutputLog>>>>,
    poll_requested: Notify,
}

/// Receives each later version of one task's log, or a newer one.
struct LogSubscription {
    engine: Engine,
    task_id: Id,
    receiver: watch::Receiver<Arc<OutputLog>>,
}

impl OutputBroadcaster {
    /// Publishes the appends of a committed batch.
    pub fn publish_appends(&self, records: &[TelemetryRecord]) {
        for record in records {
            if let TelemetryRecord::OutputAppended { log } = record {
                self.publish_log(log);
            }
        }
    }

    /// Call when the store may have a commit that was not published.
    pub fn request_poll(&self) {
        self.poll_requested.notify_one();
    }

    fn publish_log(&self, log: &Arc<OutputLog>) {
        if let Some(sender) = self.senders.lock().get(&log.task_id) {
            sender.send_if_modified(|latest| {
                let is_newer = log.record_count() > latest.record_count();
                if is_newer {
                    *latest = log.clone();
                }
                is_newer
            });
        }
    }
}

/// Reads and publishes the logs of all followed tasks after each request. It waits as long as the
/// read took, so that many followers cannot keep a connection busy.
pub async fn run_output_poller(engine: Engine) {
    let broadcaster = &engine.output_broadcaster;
    loop {
        broadcaster.poll_requested.notified().await;
        let task_ids: Vec<_> = broadcaster.senders.lock().keys().copied().collect();
        if task_ids.is_empty() {
            continue;
        }
        let start_time = Instant::now();
        let read = engine.read(|tx| tx.try_map(&task_ids, |tx, &id| tx.find_readable(id)));
        for log in read.await.unwrap_or_default().iter().flatten() {
            broadcaster.publish_log(log);
        }
        sleep(start_time.elapsed().max(MIN_POLL_INTERVAL)).await;
    }
}

impl Engine {
    /// Returns the messages of FollowOutput. They are at most `keep_alive_interval` apart.
    pub async fn follow_output(
        &self,
        caller: Caller,
        request: &FollowOutputRequest,
        keep_alive_interval: Duration,
    ) -> ApiResult<impl Stream<Item = ApiResult<FollowOutputResponse>> + use<>> {
        let mut reader = OutputReader::for_follow(request)?;
        let task_id = self.read(|tx| reader.resolve_task(tx, &caller)).await?;
        reader.set_task_id(task_id);
        let engine = self.clone();
        let mut logs = LogSubscription::new(&engine, task_id);
        Ok(async_stream::try_stream! {
            yield FollowOutputResponse { cursor: reader.cursor(), ..Default::default() };
            loop {
                let read = engine.read(|tx| {
                    Ok((reader.read_page(tx, &caller)?, tx.metadata().log_position))
                });
                let (page, log_position) = read.await?;
                let has_more = page.has_more;
                let has_ended = page.has_ended;
                yield build_response(&mut reader, page);
                if has_ended {
                    break;
                }
                if has_more {
                    continue;
                }
                let filter = EventFilter::for_wait(&caller, task_id);
                let mut events = engine.subscribe_at(filter, log_position);
                let mut next_event = pin!(events.next_events(Instant::now() + keep_alive_interval));
                loop {
                    let log = tokio::select! {
                        biased;
                        _ = &mut next_event => None,
                        log = logs.next_log() => Some(log),
                    };
                    // Only a read of the store detects that a bearer's lease has ended.
                    let log = log.filter(|_| caller.lease().is_none());
                    let Some(page) = log.and_then(|log| reader.read_inline_page(&log)) else {
                        break;
                    };
                    if !page.records.is_empty() {
                        yield build_response(&mut reader, page);
                    }
                }
            }
        })
    }
}

fn build_response(reader: &mut OutputReader, page: OutputPage) -> FollowOutputResponse {
    reader.advance_past(&page);
    FollowOutputResponse {
        records: page.records,
        cursor: reader.cursor(),
        ended: page.has_ended,
    }
}

impl LogSubscription {
    fn new(engine: &Engine, task_id: Id) -> Self {
        let mut senders = engine.output_broadcaster.senders.lock();
        Self {
            engine: engine.clone(),
            task_id,
            receiver: senders.entry(task_id).or_default().subscribe(),
        }
    }

    async fn next_log(&mut self) -> Arc<OutputLog> {
        // The sender outlives its receivers.
        let _ = self.receiver.changed().await;
        self.receiver.borrow_and_update().clone()
    }
}

impl Drop for LogSubscription {
    fn drop(&mut self) {
        let mut senders = self.engine.output_broadcaster.senders.lock();
        // Released under the lock, so that of two concurrent drops the second sees no receiver.
        self.receiver = watch::Sender::default().subscribe();
        if senders
            .get(&self.task_id)
            .is_some_and(watch::Sender::is_closed)
        {
            senders.remove(&self.task_id);
        }
    }
}
