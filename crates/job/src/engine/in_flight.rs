//! Counts the requests that are under way, and bounds them.

use std::collections::HashMap;

use berth_api::Name;
use berth_core::write::DECISIONS_AT_ONCE;

/// Few enough that a decision never waits long behind the pods of a large Job.
const MAX_IN_FLIGHT: usize = 128;
/// What a namespace may have under way in any case, so that one whose requests hang cannot take all the room.
const GUARANTEED_PER_NAMESPACE: usize = DECISIONS_AT_ONCE;

#[derive(Default)]
pub(super) struct InFlight {
    total: usize,
    by_namespace: HashMap<Name, usize>,
}

impl InFlight {
    pub(super) fn has_room(&self, namespace: &Name) -> bool {
        self.total < MAX_IN_FLIGHT
            || self.by_namespace.get(namespace).is_none_or(|count| *count < GUARANTEED_PER_NAMESPACE)
    }

    pub(super) fn begin(&mut self, namespace: &Name) {
        self.total += 1;
        *self.by_namespace.entry(namespace.clone()).or_default() += 1;
    }

    pub(super) fn end(&mut self, namespace: &Name) {
        self.total = self.total.saturating_sub(1);
        match self.by_namespace.get_mut(namespace) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.by_namespace.remove(namespace)),
        }
    }
}
