//! The queues of objects that are due for deletion. Namespaces take turns, and in each the longest overdue goes first.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};

use berth_api::Name;
use jiff::Timestamp;

use super::ObjectId;

/// The kind of queue that a due object waits in. They are kept apart because deletes by policy must wait for the
/// policies to be confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DueQueueKind {
    OwnTtl,
    ByPolicy,
    /// Objects that a dry run reports instead of deleting.
    DryRun,
}

type Queue = BTreeSet<(Timestamp, ObjectId)>;

#[derive(Default)]
pub(super) struct DueQueues {
    /// A queue for each namespace, indexed by [`DueQueueKind`]. Empty queues are removed.
    queues: [BTreeMap<Name, Queue>; 3],
    last_served: Name,
}

impl DueQueues {
    pub(super) fn join(&mut self, queue_kind: DueQueueKind, namespace: &Name, turn: Timestamp, id: ObjectId) {
        self.queues[queue_kind as usize].entry(namespace.clone()).or_default().insert((turn, id));
    }

    pub(super) fn leave(&mut self, queue_kind: DueQueueKind, namespace: &Name, turn: Timestamp, id: ObjectId) {
        let queues = &mut self.queues[queue_kind as usize];
        if queues.get_mut(namespace).is_some_and(|queue| queue.remove(&(turn, id)) && queue.is_empty()) {
            queues.remove(namespace);
        }
    }

    /// The next object in any of `queue_kinds`, from the namespace whose turn it is among those that have room for a
    /// write.
    pub(super) fn first(&self, queue_kinds: &[DueQueueKind], has_room: &dyn Fn(&Name) -> bool) -> Option<ObjectId> {
        let last = &self.last_served;
        let first_of = |queue_kind: &DueQueueKind| {
            let queues = &self.queues[*queue_kind as usize];
            let later = queues.range::<Name, _>((Excluded(last), Unbounded));
            let mut in_turn = later.chain(queues.range::<Name, _>((Unbounded, Included(last))));
            let (namespace, queue) = in_turn.find(|(namespace, _)| has_room(namespace))?;
            Some((namespace <= last, namespace, *queue.first()?))
        };
        queue_kinds.iter().filter_map(first_of).min().map(|(.., (_, id))| id)
    }

    pub(super) fn end_turn_of(&mut self, namespace: &Name) {
        self.last_served = namespace.clone();
    }

    pub(super) fn all(&self) -> impl Iterator<Item = ObjectId> {
        self.queues.iter().flat_map(BTreeMap::values).flatten().map(|(_, id)| *id)
    }
}
