//! Runs the second passes that are due, and books what they find.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_api::meta::Key;
use berth_core::write::Event;
use berth_topology::RoomChanges;
use berth_workload::draft::Eviction;

use crate::cluster_view::ClusterView;
use crate::queue_states::{QueueState, QueueStates};
use crate::reservations::Reservations;
use crate::scheduler::workload::ReservingWorkload;
use crate::second_pass::{Outcome, SecondPass};

/// The Workloads that may need a second pass. It must be run only while all nodes and bound pods are in sight.
#[derive(Default)]
pub(crate) struct SecondPassRunner {
    /// Whether the changes that came with the lists of nodes and pods have been taken. Those are not news of any node.
    has_caught_up: bool,
    /// The reserving Workloads for which a node has been seen to change.
    with_changed_nodes: BTreeSet<Key>,
    due: BTreeSet<Key>,
    /// The Workloads whose second pass has found no room, and is run again when there is more.
    waiting: BTreeSet<Key>,
}

impl SecondPassRunner {
    /// Notes that nodes and pods are being listed again.
    pub(crate) fn note_relisting(&mut self) {
        self.has_caught_up = false;
    }

    pub(crate) fn note_changes(&mut self, changes: &RoomChanges) {
        if std::mem::replace(&mut self.has_caught_up, true) {
            self.with_changed_nodes.extend(changes.workloads.iter().cloned());
        }
        self.due.extend(changes.workloads.iter().cloned());
        if !changes.grown.is_empty() {
            self.due.append(&mut self.waiting);
        }
    }

    pub(crate) fn set_due(&mut self, workload: &Key) {
        self.due.insert(workload.clone());
    }

    /// Drops what is known of a Workload that has no reservation.
    pub(crate) fn forget(&mut self, workload: &Key) {
        self.due.remove(workload);
        self.waiting.remove(workload);
        self.with_changed_nodes.remove(workload);
    }

    /// Returns the Workloads that have a write to be made.
    pub(crate) fn run(
        &mut self,
        states: &mut QueueStates,
        reservations: &mut Reservations,
        cluster: ClusterView,
        events: &mut Vec<Event>,
    ) -> Vec<Key> {
        let mut decided = Vec::new();
        while let Some(key) = self.due.pop_first() {
            let Some((record, reserving)) = cluster.workloads.record(&key).zip(states.reserving(&key)) else {
                continue;
            };
            let was_lost = reservations.take_back_node_failures(&key);
            if (reserving.is_evicted && !was_lost)
                || reserving.is_assumed
                || reservations.assumed_placements(&key).is_some()
            {
                continue;
            }
            let (mut reserving, status) =
                (ReservingWorkload { is_evicted: false, ..ReservingWorkload::clone(reserving) }, record.status());
            let second_pass = SecondPass {
                record,
                status: &status,
                placements: &reserving.placements,
                defaults: cluster.catalog.request_defaults(&key.namespace, states.settings()),
                catalog: cluster.catalog,
                nodes: states.cache.nodes(),
                has_changed_nodes: self.with_changed_nodes.contains(&key),
            };
            match second_pass.run() {
                Outcome::Needless if status.unhealthy_nodes.is_empty() && !was_lost => continue,
                Outcome::Needless => {}
                Outcome::NoRoom(message) => {
                    events.push(Event::warning(record.reference(), "SecondPassFailed", message));
                    self.waiting.insert(key.clone());
                }
                Outcome::Lost(message) => {
                    reservations.evict(&key, Eviction::NodeFailures(message));
                    reserving.is_evicted = true;
                }
                Outcome::Placed(new) => {
                    reserving.placements = new.held.clone();
                    reservations.assume_placements(&key, new);
                }
            }
            states.set(record, Some(QueueState::Reserving(Arc::new(reserving))), cluster.catalog);
            decided.push(key);
        }
        decided
    }
}
