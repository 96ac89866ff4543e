//! A queue of timers that takes the time as an argument, and the backoff for retries.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

/// Keys that each come due at some time, like client-go's delaying queue. A key has at most one time.
#[derive(Clone, Debug)]
pub struct DelayQueue<K> {
    by_key: BTreeMap<K, Timestamp>,
    by_time: BTreeSet<(Timestamp, K)>,
}

impl<K> Default for DelayQueue<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Clone + Ord> DelayQueue<K> {
    /// Makes `key` due at `time`, unless it is due sooner already.
    pub fn schedule(&mut self, key: K, time: Timestamp) {
        if self.by_key.get(&key).is_none_or(|present| time < *present) {
            self.cancel(&key);
            self.by_key.insert(key.clone(), time);
            self.by_time.insert((time, key));
        }
    }

    pub fn schedule_now(&mut self, key: K) {
        self.schedule(key, Timestamp::MIN);
    }

    pub fn cancel(&mut self, key: &K) {
        if let Some((key, time)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(time, key));
        }
    }

    /// Takes the key that has been due the longest.
    pub fn pop_due(&mut self, now: Timestamp) -> Option<K> {
        self.next_time().filter(|time| *time <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(time, _)| *time)
    }
}

/// The delay after a number of consecutive failures. It starts at a quarter of a second, and doubles up to half a
/// minute.
pub fn backoff(failures: u32) -> SignedDuration {
    SignedDuration::from_millis(250 << failures.saturating_sub(1).min(7)).min(SignedDuration::from_secs(30))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn keys_come_due_once_at_their_earliest_time() {
        let mut queue = DelayQueue::default();
        for (key, second) in [("a", 30), ("b", 20), ("a", 10), ("a", 40), ("c", 5)] {
            queue.schedule(key, at(second));
        }
        queue.cancel(&"c");
        assert_eq!(queue.pop_due(at(9)), None);
        assert_eq!(queue.pop_due(at(10)), Some("a"));
        assert_eq!(queue.next_time(), Some(at(20)));
        assert_eq!([queue.pop_due(at(99)), queue.pop_due(at(99))], [Some("b"), None]);
    }

    #[test]
    fn backoff_doubles_up_to_its_limit() {
        assert_eq!(
            [1, 2, 7, 8, u32::MAX].map(|failures| backoff(failures).as_millis()),
            [250, 500, 16_000, 30_000, 30_000]
        );
    }
}
