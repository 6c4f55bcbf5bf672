//! Calls for the tests of fair dispatch and queue limits.

use crate::*;

pub fn set_queue_request(queue: &str, settings: QueueSettings) -> SetQueueRequest {
    SetQueueRequest {
        queue: queue.into(),
        settings: Some(settings),
    }
}

pub fn new_rate(count: i32, period_ms: u64) -> Option<queue_settings::Rate> {
    Some(queue_settings::Rate {
        count,
        period: duration_ms(period_ms),
    })
}

pub fn get_owner(lease: &Lease) -> &str {
    &lease.task().spec().owner_key
}

impl TestClient {
    #[track_caller]
    pub fn set_queue(&self, queue: &str, settings: QueueSettings) {
        self.call_ok(set_queue_request(queue, settings));
    }

    /// Claims up to `max_tasks` ready tasks, without waiting.
    #[track_caller]
    pub fn claim_tasks(&self, queues: &[&str], max_tasks: i32) -> Vec<Lease> {
        let request = ClaimRequest {
            queues: to_strings(queues),
            max_tasks,
            ..default()
        };
        self.call_ok(request).leases
    }

    /// Makes `claim_count` claims of one task each, and returns the owners of the tasks.
    #[track_caller]
    pub fn claim_owners(&self, queues: &[&str], claim_count: usize) -> Vec<String> {
        let leases = (0..claim_count).flat_map(|_| self.claim_tasks(queues, 1));
        leases.map(|lease| get_owner(&lease).into()).collect()
    }
}
