//! The kinds of work that the plugin shows: those that finish, and those that are queued and run until they are deleted.

use std::collections::BTreeMap;

use berth_api::frameworks::{DEPLOYMENT, LEADER_WORKER_SET, POD, REPLICA_SET, STATEFUL_SET};
use berth_api::meta::Kind;
use berth_core::lifecycle::{Reader, known_kinds};
use berth_integrations::registry;

use crate::clean_up;
use crate::snapshot::{ObjectWithKind, Snapshot};
use crate::work::Progress;

/// The kinds that keep a number of replicas running.
pub(crate) const REPLICATED_KINDS: [Kind; 4] = [DEPLOYMENT, REPLICA_SET, STATEFUL_SET, LEADER_WORKER_SET];

/// Every kind of work that the plugin knows without a CleanupPolicy. Some come twice.
pub(crate) fn built_in() -> impl Iterator<Item = Kind> + Clone {
    known_kinds().iter().map(|(kind, _)| *kind).chain(never_finishing())
}

fn never_finishing() -> impl Iterator<Item = Kind> + Clone {
    let has_no_end = |kind: &Kind| known_kinds().iter().all(|(known, _)| known != kind);
    registry::suspendable_kinds().filter(has_no_end).chain(REPLICATED_KINDS)
}

/// The kinds of work that a cluster serves, each with the reader of its lifecycle if it can finish.
pub(crate) struct WorkKinds(BTreeMap<Kind, Option<Reader>>);

impl WorkKinds {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        let lasting = never_finishing().filter(|kind| snapshot.serves(kind)).map(|kind| (kind, None));
        let finishing = clean_up::kinds_of_work(snapshot).into_iter().chain([(POD, Reader::Pod)]);
        Self(lasting.chain(finishing.map(|(kind, reader)| (kind, Some(reader)))).collect())
    }

    pub(crate) fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.0.keys().copied()
    }

    pub(crate) fn contains(&self, kind: Kind) -> bool {
        self.0.contains_key(kind)
    }

    /// How far an object has come. `None` if it is not work.
    pub(crate) fn progress(&self, (kind, object): ObjectWithKind) -> Option<Progress> {
        Some(match self.0.get(kind)? {
            Some(reader) => Progress::of(kind, reader, object),
            None => Progress::of_lasting(kind, object),
        })
    }
}
