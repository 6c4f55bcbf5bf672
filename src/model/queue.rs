//! The settings of queues, and the state of round-robin dispatch.

use std::time::Duration;

use super::{Id, Key, ServiceTime, WallTime, time::from_proto_duration};
use crate::{
    kv::{Index, Record, message},
    proto::QueueSettings,
};

/// A rate's period is divided into this many buckets. A start leaves the window together with the
/// last one of its bucket, so the rate is never exceeded.
const BUCKETS_PER_PERIOD: u32 = 16;

message! {
    /// A queue whose settings are not the defaults.
    pub struct ConfiguredQueue {
        pub name: String = 1,
        pub settings: QueueSettings = 2 as Nested,
        /// The sliding window of the rate, oldest first.
        pub start_buckets: Vec<StartBucket> = 3 as RepeatedNested,
    }

    pub struct StartBucket {
        pub last_start_time: ServiceTime = 1,
        pub start_count: u32 = 2,
    }

    /// A pass over the queued and running tasks, which applies their queues' settings to them.
    pub struct ReindexPass {
        /// The queues whose settings changed.
        pub queues: Vec<String> = 1,
        /// The store version on which the last change of settings was based.
        pub base_version: u64 = 2,
        /// The next key of `BY_STATUS` to examine.
        pub next_key: Vec<u8> = 3,
    }

    /// The position of one round-robin rotation.
    pub struct OwnerCursor {
        /// See [`Self::compute_id`].
        pub id: Id = 1,
        /// The owner that had the last turn.
        pub owner: String = 2,
        pub time: WallTime = 3,
    }
}

pub const BY_TIME: Index<OwnerCursor> = Index {
    column: "by_time",
    key: |cursor| Some(Key::new().time(cursor.time).id(cursor.id)),
};

/// The topic of the claims that wait while `queue` is paused or at a limit.
pub fn build_queue_resumed_topic(queue: &str) -> Key {
    Key::new().byte(b'r').text(queue)
}

impl QueueSettings {
    /// Returns `true` if a limit needs the number of queued or running tasks.
    pub(crate) fn has_count_limit(&self) -> bool {
        self.max_running > 0 || self.max_queued_per_owner > 0
    }
}

impl ConfiguredQueue {
    /// Returns the number of attempts that the rate allows to start at `now`.
    pub fn get_rate_capacity(&self, now: ServiceTime) -> usize {
        let Some(rate) = self.settings.rate else {
            return usize::MAX;
        };
        let window = self.get_window(now).iter();
        let start_count = window.map(|bucket| bucket.start_count as usize).sum();
        (rate.count as usize).saturating_sub(start_count)
    }

    /// Returns the time until the oldest start leaves the window, or `None` if that is empty.
    pub fn get_rate_delay(&self, now: ServiceTime) -> Option<Duration> {
        let oldest = self.get_window(now).first()?;
        Some(oldest.last_start_time + self.get_period() - now)
    }

    pub fn record_start(&mut self, now: ServiceTime) {
        let expired_count = self.start_buckets.len() - self.get_window(now).len();
        self.start_buckets.drain(..expired_count);
        let bucket_micros = (self.get_period() / BUCKETS_PER_PERIOD).as_micros().max(1);
        let get_bucket_index = |time: ServiceTime| time.as_micros() as u128 / bucket_micros;
        match self.start_buckets.last_mut() {
            Some(last) if get_bucket_index(last.last_start_time) >= get_bucket_index(now) => {
                last.last_start_time = last.last_start_time.max(now);
                last.start_count = last.start_count.saturating_add(1);
            }
            _ => self.start_buckets.push(StartBucket {
                last_start_time: now,
                start_count: 1,
            }),
        }
    }

    fn get_window(&self, now: ServiceTime) -> &[StartBucket] {
        let period = self.get_period();
        let is_expired = |bucket: &StartBucket| bucket.last_start_time + period <= now;
        &self.start_buckets[self.start_buckets.partition_point(is_expired)..]
    }

    /// Returns zero if there is no rate.
    fn get_period(&self) -> Duration {
        let period = self.settings.rate.and_then(|rate| rate.period);
        period.map_or_default(from_proto_duration)
    }
}

impl Record for OwnerCursor {
    const TABLE: &str = "owner_cursors";
    const INDEXES: &[Index<Self>] = &[BY_TIME];

    fn id(&self) -> Id {
        self.id
    }

    fn is_pinned(&self) -> bool {
        true
    }
}

impl OwnerCursor {
    /// Hashes `scope` and `name_lists`, which together identify the rows that compete. A rotation
    /// over other rows needs its own cursor, or it could make this one skip an owner every time.
    pub fn compute_id(scope: Key, name_lists: &[&[String]]) -> Id {
        let key = name_lists.iter().fold(scope, |key, names| {
            let key = key.number(names.len() as u64);
            names.iter().fold(key, |key, name| key.text(name))
        });
        Id::from_hash(&key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::time::{MINUTE, SECOND, to_proto_duration},
        proto::queue_settings::Rate,
    };

    fn build_queue(count: i32) -> ConfiguredQueue {
        let mut queue = ConfiguredQueue::default();
        queue.settings.rate = Some(Rate {
            count,
            period: Some(to_proto_duration(MINUTE)),
        });
        queue
    }

    #[test]
    fn start_counts_for_one_period() {
        let mut queue = build_queue(2);
        let start_time = ServiceTime::MIN;
        queue.record_start(start_time);
        queue.record_start(start_time + 30 * SECOND);
        assert_eq!(queue.get_rate_capacity(start_time + 59 * SECOND), 0);
        assert_eq!(queue.get_rate_delay(start_time + 59 * SECOND), Some(SECOND));
        assert_eq!(queue.get_rate_capacity(start_time + MINUTE), 1);
        assert_eq!(queue.get_rate_delay(start_time + 90 * SECOND), None);
    }

    #[test]
    fn bucket_count_is_bounded() {
        let mut queue = build_queue(1000);
        for second in 0..600 {
            queue.record_start(ServiceTime::MIN + second * SECOND);
            assert!(queue.start_buckets.len() <= BUCKETS_PER_PERIOD as usize + 1);
        }
    }
}
