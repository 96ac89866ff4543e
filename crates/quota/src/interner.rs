use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashSet;

/// Lets equal values share one allocation, so that a thousand like jobs cost one description.
pub(crate) struct Interner<T: ?Sized> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::default(), sweep_at: 0 }
    }
}

impl<T: ?Sized + Eq + Hash> Interner<T> {
    pub(crate) fn share(&mut self, value: &mut Arc<T>) {
        if let Some(known) = self.values.get(value) {
            return value.clone_from(known);
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            // Soon again, since a status is large and most are outdated within seconds.
            self.sweep_at = self.values.len() + self.values.len() / 4 + 64;
        }
        self.values.insert(value.clone());
    }
}
