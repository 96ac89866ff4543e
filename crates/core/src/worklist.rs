use std::collections::VecDeque;
use std::hash::Hash;

use foldhash::HashSet;

/// A list that a burst has grown past this gives its memory back when it runs empty.
const KEPT_CAPACITY: usize = 1024;

/// First in, first out, with each item at most once.
pub struct Worklist<T> {
    in_order: VecDeque<T>,
    distinct: HashSet<T>,
}

impl<T> Default for Worklist<T> {
    fn default() -> Self {
        Self { in_order: VecDeque::new(), distinct: HashSet::default() }
    }
}

impl<T: Clone + Eq + Hash> Worklist<T> {
    pub fn push(&mut self, item: T) {
        if self.distinct.insert(item.clone()) {
            self.in_order.push_back(item);
        }
    }

    pub fn remove(&mut self, item: &T) {
        // Swept now and then, since a standby never pops.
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
