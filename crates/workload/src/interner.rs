//! Deduplication of equal values in memory.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashSet;

/// The least number of changes between two sweeps for unused values.
const LEAST_CHANGES: usize = 64;

/// A set that lets equal values share one allocation, so that a thousand similar jobs cost the memory of one.
pub struct Interner<T: ?Sized> {
    values: HashSet<Arc<T>>,
    changes_until_sweep: usize,
}

impl<T: ?Sized> Clone for Interner<T> {
    fn clone(&self) -> Self {
        Self { values: self.values.clone(), ..*self }
    }
}

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::default(), changes_until_sweep: 0 }
    }
}

impl<T: ?Sized + Eq + Hash> Interner<T> {
    /// Replaces `value` with an equal one from the set, or adds it to the set if there is none.
    pub fn share(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.values.get(value) {
            return value.clone_from(known);
        }
        self.note_change();
        self.values.insert(value.clone());
    }

    /// Counts one change, and after enough of them drops the values that nobody uses. Call it when the user of a value
    /// goes, or unused values would stay until new ones come.
    pub fn note_change(&mut self) {
        self.changes_until_sweep = self.changes_until_sweep.checked_sub(1).unwrap_or_else(|| {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.values.shrink_to(2 * self.values.len() + LEAST_CHANGES);
            // Sweeps are frequent, since a status is large and most are outdated within seconds.
            self.values.len() / 4 + LEAST_CHANGES
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_go_with_their_users_though_no_new_ones_come() {
        let mut interner = Interner::default();
        let mut users: Vec<_> = (0..10_000).map(Arc::new).collect();
        users.iter_mut().for_each(|user| interner.share(user));
        while users.len() > 1 {
            users.pop();
            interner.note_change();
        }
        assert!(interner.values.capacity() < 8 * LEAST_CHANGES, "{}", interner.values.capacity());
        let mut equal = Arc::new(0);
        interner.share(&mut equal);
        assert!(Arc::ptr_eq(&equal, &users[0]));
    }
}
