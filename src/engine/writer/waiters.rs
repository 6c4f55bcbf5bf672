//! The long polls that found nothing, indexed by awaited topic and by deadline.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
};

use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::job::Job;
use crate::{
    engine::topics::{SubscriberId, TopicIndex},
    kv::Key,
    tx::BROADCAST_TOPIC_TAG,
};

const MAX_WAITERS: usize = 65_536;

#[derive(Default)]
pub struct WaiterSet {
    waiters: FxHashMap<SubscriberId, Waiter>,
    topics: TopicIndex,
    deadlines: BTreeSet<(Instant, SubscriberId)>,
    /// The earliest scheduled notification of each topic.
    notify_times: FxHashMap<Key, Instant>,
    /// The topics that may have work for their first waiter, in order of notification.
    notified_queue: VecDeque<Key>,
    /// The same topics, for deduplication.
    notified_set: BTreeSet<Key>,
    /// The waiters of notified broadcast topics.
    broadcast_ids: BTreeSet<SubscriberId>,
}

struct Waiter {
    job: Box<dyn Job>,
    topics: Vec<Key>,
    deadline: Instant,
}

impl WaiterSet {
    pub fn is_full(&self) -> bool {
        self.waiters.len() >= MAX_WAITERS
    }

    /// A job that has waited before passes its `previous_id`, and so keeps its position.
    pub fn insert(
        &mut self,
        job: Box<dyn Job>,
        topics: Vec<Key>,
        deadline: Instant,
        previous_id: Option<SubscriberId>,
    ) {
        let id = previous_id.unwrap_or_else(|| self.topics.allocate_id());
        self.topics.subscribe(id, &topics);
        self.deadlines.insert((deadline, id));
        self.waiters.insert(
            id,
            Waiter {
                job,
                topics,
                deadline,
            },
        );
    }

    /// Marks every awaited topic that is a prefix of one of `keys`.
    pub fn notify_topics(&mut self, keys: &[Key]) {
        for (topic, ids) in keys.iter().flat_map(|key| self.topics.find_matches(key)) {
            if topic.first() == Some(&BROADCAST_TOPIC_TAG) {
                self.broadcast_ids.extend(ids);
            } else if self.notified_set.insert(topic.clone()) {
                self.notified_queue.push_back(topic.clone());
            }
        }
    }

    pub fn schedule_notification(&mut self, topic: Key, time: Instant) {
        let earliest_time = self.notify_times.entry(topic).or_insert(time);
        *earliest_time = time.min(*earliest_time);
    }

    pub fn notify_due_topics(&mut self, now: Instant) {
        let due = self.notify_times.extract_if(|_, time| *time <= now);
        let topics = Vec::from_iter(due.map(|(topic, _)| topic));
        self.notify_topics(&topics);
    }

    pub fn has_notified_topics(&self) -> bool {
        !self.notified_queue.is_empty() || !self.broadcast_ids.is_empty()
    }

    /// Removes the oldest waiter of the first notified topic. The topic stays notified until it has
    /// no waiters, or until [`Self::clear_current_notification`]. The waiters in `broadcast_ids`,
    /// which must all run, are returned first, with an empty `Key` as their topic.
    pub fn pop_notified(&mut self) -> Option<(Key, SubscriberId, Box<dyn Job>)> {
        while let Some(id) = self.broadcast_ids.pop_first() {
            if let Some(job) = self.remove(id) {
                return Some((Key::new(), id, job));
            }
        }
        while let Some(topic) = self.notified_queue.front() {
            if let Some(id) = self.topics.get_first_subscriber(topic) {
                return Some((topic.clone(), id, self.remove(id)?));
            }
            self.clear_current_notification();
        }
        None
    }

    /// Records that the topic from [`Self::pop_notified`] has no more work for any of its waiters.
    pub fn clear_current_notification(&mut self) {
        if let Some(topic) = self.notified_queue.pop_front() {
            self.notified_set.remove(&topic);
        }
    }

    pub fn get_next_deadline(&self) -> Option<Instant> {
        let poll_deadline = self.deadlines.first().map(|(deadline, _)| deadline);
        self.notify_times
            .values()
            .chain(poll_deadline)
            .min()
            .copied()
    }

    pub fn pop_expired(&mut self, now: Instant) -> Option<Box<dyn Job>> {
        let &(deadline, id) = self.deadlines.first()?;
        if deadline <= now {
            self.remove(id)
        } else {
            None
        }
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Box<dyn Job>> + use<> {
        mem::take(self)
            .waiters
            .into_values()
            .map(|waiter| waiter.job)
    }

    fn remove(&mut self, id: SubscriberId) -> Option<Box<dyn Job>> {
        let waiter = self.waiters.remove(&id)?;
        self.topics.unsubscribe(id, &waiter.topics);
        self.deadlines.remove(&(waiter.deadline, id));
        Some(waiter.job)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{
        super::job::{WriteOptions, new_test_job},
        *,
    };

    fn new_topics() -> Vec<Key> {
        vec![Key::new().text("ready")]
    }

    fn insert_waiter(waiters: &mut WaiterSet, deadline: Instant) {
        waiters.insert(
            new_test_job(WriteOptions::URGENT),
            new_topics(),
            deadline,
            None,
        );
    }

    #[test]
    fn waiter_that_finds_nothing_keeps_its_position() {
        let mut waiters = WaiterSet::default();
        let deadline = Instant::now();
        insert_waiter(&mut waiters, deadline);
        insert_waiter(&mut waiters, deadline);
        waiters.notify_topics(&new_topics());
        let (_, first_id, job) = waiters.pop_notified().unwrap();
        waiters.clear_current_notification();
        waiters.insert(job, new_topics(), deadline, Some(first_id));
        assert!(waiters.pop_notified().is_none());

        waiters.notify_topics(&new_topics());
        assert_eq!(waiters.pop_notified().unwrap().1, first_id);
        assert!(waiters.pop_notified().unwrap().1 > first_id);
    }

    #[test]
    fn broadcast_runs_each_waiter_once() {
        let mut waiters = WaiterSet::default();
        let topics = vec![Key::new().byte(BROADCAST_TOPIC_TAG)];
        for _ in 0..2 {
            waiters.insert(
                new_test_job(WriteOptions::URGENT),
                topics.clone(),
                Instant::now(),
                None,
            );
        }
        waiters.notify_topics(&topics);
        let (_, first_id, job) = waiters.pop_notified().unwrap();
        waiters.insert(job, topics, Instant::now(), Some(first_id));
        assert!(waiters.pop_notified().unwrap().1 > first_id);
        assert!(waiters.pop_notified().is_none());
    }

    #[test]
    fn pop_expired_leaves_later_deadlines() {
        let mut waiters = WaiterSet::default();
        let now = Instant::now();
        let later = now + Duration::from_secs(1);
        insert_waiter(&mut waiters, later);
        insert_waiter(&mut waiters, now);
        assert!(waiters.pop_expired(now).is_some());
        assert!(waiters.pop_expired(now).is_none());
        assert_eq!(waiters.get_next_deadline(), Some(later));
    }
}
