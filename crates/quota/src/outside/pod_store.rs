//! The records of pods by their keys, in little memory. On a large cluster there is one for almost every pod.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::interner::Interner;
use berth_workload::resources::Amount;

use super::pod::PodUse;

/// A record that is found by the key inside it. It is boxed, so that an empty slot of the table costs only a pointer.
struct Entry(Box<PodUse>);

impl Borrow<Key> for Entry {
    fn borrow(&self) -> &Key {
        &self.0.key
    }
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for Entry {}

#[derive(Default)]
pub(super) struct PodStore {
    entries: HashSet<Entry>,
    shared_requests: Interner<[(Name, Amount)]>,
}

impl PodStore {
    pub(super) fn get(&self, key: &Key) -> Option<&PodUse> {
        self.entries.get(key).map(|entry| &*entry.0)
    }

    /// Stores a record, and returns the one that it replaces.
    pub(super) fn insert(&mut self, mut pod: PodUse) -> Option<PodUse> {
        self.shared_requests.share(&mut pod.requests);
        self.entries.replace(Entry(Box::new(pod))).map(|entry| *entry.0)
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<PodUse> {
        let Entry(pod) = self.entries.take(key)?;
        self.shared_requests.note_change();
        if self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to(2 * self.entries.len());
        }
        Some(*pod)
    }
}
