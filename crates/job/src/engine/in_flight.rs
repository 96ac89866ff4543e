//! The limits on requests in flight, and their count.

use std::collections::HashMap;

use berth_api::Name;
use berth_core::write::DECISIONS_AT_ONCE;

/// The limit for all Jobs together. It is low enough that a decision never waits long behind the pods of a large Job.
const MAX_IN_FLIGHT: usize = 128;
pub(super) const MAX_IN_FLIGHT_PER_JOB: usize = 96;
/// How many requests a namespace may have in flight even past `MAX_IN_FLIGHT`, so that a namespace whose requests hang
/// cannot stall the others.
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
