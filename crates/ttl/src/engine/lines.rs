//! The objects that are due. Namespaces take turns, and in each the longest overdue goes first.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};

use berth_api::Name;
use jiff::Timestamp;

use super::Serial;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Line {
    OwnTtl,
    ByPolicy,
    /// To be reported in place of deleted.
    DryRun,
}

type Queue = BTreeSet<(Timestamp, Serial)>;

#[derive(Default)]
pub(super) struct Lines {
    /// In the order of [`Line`], by namespace. No queue is empty.
    queues: [BTreeMap<Name, Queue>; 3],
    last_served: Name,
}

impl Lines {
    pub(super) fn join(&mut self, line: Line, namespace: &Name, turn: Timestamp, serial: Serial) {
        self.queues[line as usize].entry(namespace.clone()).or_default().insert((turn, serial));
    }

    pub(super) fn leave(&mut self, line: Line, namespace: &Name, turn: Timestamp, serial: Serial) {
        let queues = &mut self.queues[line as usize];
        if queues.get_mut(namespace).is_some_and(|queue| queue.remove(&(turn, serial)) && queue.is_empty()) {
            queues.remove(namespace);
        }
    }

    /// The first object in any of `lines`, of the namespace whose turn it is among those that have room.
    pub(super) fn first(&self, lines: &[Line], has_room: &dyn Fn(&Name) -> bool) -> Option<Serial> {
        let last = &self.last_served;
        let first_of = |line: &Line| {
            let queues = &self.queues[*line as usize];
            let later = queues.range::<Name, _>((Excluded(last), Unbounded));
            let mut in_turn = later.chain(queues.range::<Name, _>((Unbounded, Included(last))));
            let (namespace, queue) = in_turn.find(|(namespace, _)| has_room(namespace))?;
            Some((namespace <= last, namespace, *queue.first()?))
        };
        lines.iter().filter_map(first_of).min().map(|(.., (_, serial))| serial)
    }

    pub(super) fn end_turn_of(&mut self, namespace: &Name) {
        self.last_served = namespace.clone();
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Serial> {
        self.queues.iter().flat_map(BTreeMap::values).flatten().map(|(_, serial)| *serial)
    }
}
