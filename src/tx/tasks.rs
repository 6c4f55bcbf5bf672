//! Reading and saving tasks, and recording their events.

use std::{mem, ops::Range};

use super::{Transaction, TxResult, event_log};
use crate::{
    kv::Index,
    model::{
        Id, Key, Task,
        event::{EventEntry, HistoryChunk, TaskEvent},
        limits::truncate_summary,
        queue::build_queue_resumed_topic,
        task::{State, StopCause},
        telemetry_record::TelemetryRecord,
    },
    proto::{EventType, TaskStatus},
};

/// A longer history moves to a chunk, since every lease renewal rewrites the state.
const MAX_INLINE_HISTORY_BYTES: usize = 1024;

impl Transaction {
    /// An unreadable spec or state is a `DAMAGED` error, except that a cancelled task may have a
    /// placeholder spec.
    pub fn find_task(&mut self, id: Id) -> TxResult<Option<Task>> {
        let (spec, state) = self.join(|tx| tx.salvage_spec(id), |tx| tx.get(id))?;
        let Some(spec) = spec else {
            return Ok(None);
        };
        let state = state.ok_or_else(|| self.report_missing_row::<State>(id))?;
        let task = Task { spec, state };
        if task.status != TaskStatus::Cancelled {
            self.check_spec(&task)?;
        }
        Ok(Some(task))
    }

    /// Reads a task that another row refers to. Its absence is a `DAMAGED` error.
    pub fn get_task(&mut self, id: Id) -> TxResult<Task> {
        self.find_task(id)?
            .ok_or_else(|| self.report_missing_row::<State>(id))
    }

    /// Returns the first `limit` tasks of `range`. A spec may be a placeholder.
    pub fn scan_tasks(
        &mut self,
        index: &Index<State>,
        range: Range<Key>,
        limit: usize,
    ) -> TxResult<Vec<Task>> {
        let states = self.scan(index, range, limit)?;
        let tasks = self.try_map(states, |tx, state| {
            Ok(tx.salvage_spec(state.id)?.map(|spec| Task { spec, state }))
        })?;
        Ok(tasks.into_iter().flatten().collect())
    }

    /// Stores the state of `task` without an event. For a change that callers should see, use
    /// [`Self::record_event`].
    ///
    /// # Panics
    /// If the task was saved after this copy was read, since that change would be lost.
    pub fn save_task(&mut self, task: &mut Task) {
        let stored_count = self
            .tables
            .task_states
            .get_cached(task.id)
            .map(|state| state.save_count);
        assert_eq!(
            stored_count.unwrap_or(0),
            task.save_count,
            "{task} was saved after this copy was read"
        );
        task.save_count += 1;
        match stored_count {
            Some(_) => self.update::<State>(task.state.clone()),
            None => self.insert::<State>(task.state.clone()),
        }
    }

    /// Saves `task`, and appends an event to its history and to the log.
    pub fn record_event(&mut self, task: &mut Task, event_type: EventType, summary: &str) {
        #[cfg(feature = "test-internals")]
        super::failpoint::run_event_hook(task);
        let state = &mut **task;
        state.revision += 1;
        state.last_event_time = self.now;
        let entry = EventEntry {
            position: event_log::get_next_position(self),
            event_type,
            time: self.now,
            revision: state.revision,
            status: state.status,
            previous_status: state.last_event_status,
            delivery_status: state.delivery_status,
            attempt: state.attempt,
            actor: self.actor.clone(),
            worker_id: state.latest_attempt.worker_id.clone(),
            summary: truncate_summary(summary),
        };
        state.last_event_status = state.status;
        self.append_to_history(state, &entry);
        self.save_task(task);
        let has_stopped_running =
            entry.previous_status == TaskStatus::Running && entry.status != TaskStatus::Running;
        if has_stopped_running && task.is_queue_limited {
            self.notify_topic(build_queue_resumed_topic(&task.queue));
        }
        if has_stopped_running && entry.attempt > 0 {
            self.record_telemetry(TelemetryRecord::AttemptEnded {
                spec: task.spec.clone(),
                attempt: entry.attempt,
                start_time: task.latest_attempt.issue_time,
                status: entry.status,
            });
        }
        self.events.push(TaskEvent {
            spec: task.spec.clone(),
            entry,
        });
    }

    /// Asks the worker of a leased `task` to stop. A later request does not extend its grace period.
    pub fn request_stop(&mut self, task: &mut Task, cause: StopCause, summary: &str) {
        let attempt = &mut task.latest_attempt;
        if attempt.stop_cause.is_none() {
            attempt.stop_deadline =
                Some(self.service_time() + self.policy().tasks.cancel_grace.as_duration());
        }
        attempt.stop_cause = Some(cause);
        self.record_event(task, EventType::CancelRequested, summary);
    }

    /// The latest event of this batch.
    pub fn last_event(&self) -> Option<&EventEntry> {
        self.events.last().map(|event| &event.entry)
    }

    fn append_to_history(&mut self, state: &mut State, entry: &EventEntry) {
        entry.append_to(&mut state.inline_history);
        if state.inline_history.len() > MAX_INLINE_HISTORY_BYTES {
            let chunk = HistoryChunk {
                id: self.allocate_id(),
                task_id: state.id,
                last_revision: state.revision,
                entries: mem::take(&mut state.inline_history),
            };
            self.insert(chunk);
            state.has_history_chunks = true;
        }
    }
}
