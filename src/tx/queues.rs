//! What a queue's pause and limits allow to start.

use super::{Transaction, TxResult};
use crate::{
    model::{Task, task::indexes},
    proto::WaitingFor,
};

impl Transaction {
    /// Returns the number of attempts that may start on `queue` now.
    pub fn get_queue_capacity(&mut self, queue: &str) -> TxResult<usize> {
        if self.metadata.is_queue_paused(queue) {
            return Ok(0);
        }
        let Some(configured) = self.metadata.find_configured_queue(queue) else {
            return Ok(usize::MAX);
        };
        let rate_capacity = configured.get_rate_capacity(self.service_time());
        let max_running = configured.settings.max_running as usize;
        if max_running == 0 {
            return Ok(rate_capacity);
        }
        let prefix = indexes::running_prefix(queue);
        let running_count = self.count_group(&indexes::BY_LIMITED_QUEUE, prefix)?;
        Ok(rate_capacity.min(max_running.saturating_sub(running_count)))
    }

    /// Loads what [`Self::get_wait_reason`] needs.
    pub fn load_wait_reason(&mut self, task: &Task) -> TxResult<()> {
        if task.is_queue_limited && task.is_ready() {
            self.get_queue_capacity(&task.queue)?;
        }
        Ok(())
    }

    /// Returns `task.waiting_for`, or the reason that its queue does not dispatch a ready task. It
    /// reads nothing, so it may omit the running limit without [`Self::load_wait_reason`].
    pub fn get_wait_reason(&self, task: &Task) -> WaitingFor {
        if !task.is_ready() {
            return task.waiting_for;
        }
        if self.metadata.is_queue_paused(&task.queue) {
            return WaitingFor::PausedQueue;
        }
        let Some(configured) = self.metadata.find_configured_queue(&task.queue) else {
            return WaitingFor::Worker;
        };
        let max_running = configured.settings.max_running as usize;
        let prefix = indexes::running_prefix(&task.queue);
        let states = &self.tables.task_states;
        let running_count = states.get_group_size(&indexes::BY_LIMITED_QUEUE, &prefix);
        if max_running > 0 && running_count >= Some(max_running) {
            WaitingFor::QueueRunningLimit
        } else if configured.get_rate_capacity(self.service_time()) == 0 {
            WaitingFor::QueueRateLimit
        } else {
            WaitingFor::Worker
        }
    }
}
