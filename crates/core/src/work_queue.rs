//! Queues of objects to reconcile, which hold each item at most once.

use std::collections::VecDeque;
use std::hash::Hash;

use berth_api::Name;
use berth_api::meta::{Key, Kind};
use foldhash::{HashMap, HashSet};

/// The capacity above which a queue frees its memory once it is empty, as after a burst.
const KEPT_CAPACITY: usize = 1024;

/// A first-in, first-out queue that holds each item at most once, like client-go's work queue.
#[derive(Clone)]
pub struct WorkQueue<T> {
    in_order: VecDeque<T>,
    distinct: HashSet<T>,
}

impl<T> Default for WorkQueue<T> {
    fn default() -> Self {
        Self { in_order: VecDeque::new(), distinct: HashSet::default() }
    }
}

impl<T: Clone + Eq + Hash> WorkQueue<T> {
    pub fn push(&mut self, item: T) {
        if self.distinct.insert(item.clone()) {
            self.in_order.push_back(item);
        }
    }

    pub fn remove(&mut self, item: &T) {
        // Removed items are normally skipped by `pop`. A standby never pops, so purge them now and then.
        if self.distinct.remove(item) && self.in_order.len() > 2 * self.distinct.len() + KEPT_CAPACITY {
            let mut left = self.distinct.clone();
            self.in_order.retain(|item| left.remove(item));
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let item = std::iter::from_fn(|| self.in_order.pop_front()).find(|item| self.distinct.remove(item));
        if self.in_order.is_empty() && self.in_order.capacity() > KEPT_CAPACITY {
            *self = Self::default();
        }
        item
    }

    pub fn count(&self) -> usize {
        self.distinct.len()
    }
}

/// An item of a [`FairWorkQueue`].
pub trait InNamespace {
    /// The item's namespace, which is empty for a cluster-scoped object.
    fn namespace(&self) -> &Name;
}

impl InNamespace for Key {
    fn namespace(&self) -> &Name {
        &self.namespace
    }
}

impl InNamespace for (Kind, Key) {
    fn namespace(&self) -> &Name {
        &self.1.namespace
    }
}

impl InNamespace for (Key, Kind) {
    fn namespace(&self) -> &Name {
        &self.0.namespace
    }
}

/// A [`WorkQueue`] for each namespace. Namespaces take turns, so that a backlog in one does not delay the others.
pub struct FairWorkQueue<T> {
    by_namespace: HashMap<Name, WorkQueue<T>>,
    /// The keys of `by_namespace`, each once, in the order of their turns.
    turns: VecDeque<Name>,
    count: usize,
}

impl<T> Default for FairWorkQueue<T> {
    fn default() -> Self {
        Self { by_namespace: HashMap::default(), turns: VecDeque::new(), count: 0 }
    }
}

impl<T: Clone + Eq + Hash + InNamespace> FairWorkQueue<T> {
    pub fn push(&mut self, item: T) {
        let queue = self.by_namespace.entry(item.namespace().clone()).or_insert_with(|| {
            self.turns.push_back(item.namespace().clone());
            WorkQueue::default()
        });
        self.count -= queue.count();
        queue.push(item);
        self.count += queue.count();
    }

    pub fn remove(&mut self, item: &T) {
        let Some(queue) = self.by_namespace.get_mut(item.namespace()) else { return };
        self.count -= queue.count();
        queue.remove(item);
        self.count += queue.count();
        // Empty queues are normally dropped by `pop`. A standby never pops, so purge them now and then.
        if self.turns.len() > 2 * self.count + KEPT_CAPACITY {
            self.by_namespace.retain(|_, queue| queue.count() > 0);
            self.turns.retain(|namespace| self.by_namespace.contains_key(namespace));
        }
    }

    /// Takes the oldest item of the first namespace in turn that has room. Namespaces without room keep their places.
    pub fn pop(&mut self, has_room: impl Fn(&Name) -> bool) -> Option<T> {
        loop {
            let namespace = self.turns.remove(self.turns.iter().position(&has_room)?)?;
            let queue = self.by_namespace.get_mut(&namespace)?;
            let item = queue.pop();
            if queue.count() > 0 {
                self.turns.push_back(namespace);
            } else {
                self.by_namespace.remove(&namespace);
                crate::shrink_if_sparse(&mut self.by_namespace);
            }
            if item.is_some() {
                self.count -= 1;
                return item;
            }
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn count_in(&self, namespace: &Name) -> usize {
        self.by_namespace.get(namespace).map_or(0, WorkQueue::count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(queue: &mut FairWorkQueue<Key>, has_room: impl Fn(&Name) -> bool) -> Vec<String> {
        std::iter::from_fn(|| queue.pop(&has_room)).map(|key| key.to_string()).collect()
    }

    #[test]
    fn namespaces_take_turns_and_one_without_room_keeps_its_items() {
        let mut queue = FairWorkQueue::default();
        for (namespace, name) in [("full", "1"), ("a", "1"), ("a", "2"), ("a", "1"), ("a", "3"), ("b", "1"), ("c", "1")]
        {
            queue.push(Key::new(namespace, name));
        }
        queue.remove(&Key::new("c", "1"));
        assert_eq!((queue.count(), queue.count_in(&"a".into())), (5, 3));
        assert_eq!(drain(&mut queue, |namespace| *namespace != "full"), ["a/1", "b/1", "a/2", "a/3"]);
        assert_eq!(drain(&mut queue, |_| true), ["full/1"]);
        assert_eq!(queue.count(), 0);
    }

    #[test]
    fn a_queue_that_is_never_popped_forgets_emptied_namespaces() {
        let mut queue = FairWorkQueue::default();
        queue.push(Key::new("kept", "1"));
        for number in 0..10 * KEPT_CAPACITY {
            let key = Key::new(&number.to_string(), "1");
            queue.push(key.clone());
            queue.remove(&key);
        }
        assert!(queue.by_namespace.len() <= KEPT_CAPACITY + 2);
        assert_eq!(drain(&mut queue, |_| true), ["kept/1"]);
    }
}
