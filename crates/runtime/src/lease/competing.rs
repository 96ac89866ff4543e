use std::collections::BTreeMap;
use std::time::Instant;

use berth_api::cluster::{LEASE, Lease};
use berth_api::meta::{Key, ObjectReference};
use berth_core::write::Event;

use super::rules::LeaseObserver;
use crate::watch::{Update, Watch};

/// The Lease of another system that does the same work, such as Kueue. It is recognised by its name, in any namespace.
pub(crate) struct CompetingLease {
    system: &'static str,
    watch: Watch,
    leases: BTreeMap<Key, (ObjectReference, LeaseObserver)>,
}

impl CompetingLease {
    pub(crate) fn new(system: &'static str, watch: Watch) -> Self {
        Self { system, watch, leases: BTreeMap::new() }
    }

    pub(crate) fn update(&mut self, update: Update<Box<Lease>>, now: Instant) {
        match update {
            Update::Stored(lease) => {
                let (reference, observer) = self.leases.entry(lease.metadata.key()).or_default();
                *reference = ObjectReference::to(LEASE, &lease.metadata.revision());
                observer.observe(&lease.spec, now);
            }
            Update::Removed(key, _) => drop(self.leases.remove(&key)),
        }
    }

    pub(crate) fn is_known(&self) -> bool {
        self.watch.is_complete()
    }

    /// If the other system holds its Lease: the Event that says why berth stands down, and when the Lease expires
    /// unless it is renewed.
    pub(crate) fn active_holder(&self, program: &str, now: Instant) -> Option<(Event, Instant)> {
        self.leases.iter().find_map(|(key, (reference, observer))| {
            let (holder, until) = observer.holder(now)?;
            let message = format!(
                "{program} stands down while {system}'s leader {holder} holds the Lease {key}: \
                 otherwise two controllers would hand out the same quota. Stop {system} for berth to take over.",
                system = self.system
            );
            Some((Event::warning(reference.clone(), "StandingDown", message), until))
        })
    }
}
