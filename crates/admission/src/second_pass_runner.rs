//! Runs the second passes that are due, and books what they find.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use berth_api::meta::Key;
use berth_core::write::Event;
use berth_topology::RoomChanges;
use berth_workload::conditions::StatusReadings;
use berth_workload::draft::Eviction;
use berth_workload::topology::Placements;

use crate::cluster_view::ClusterView;
use crate::queue_states::{QueueState, QueueStates};
use crate::reservations::Reservations;
use crate::scheduler::room_claim::RoomClaim;
use crate::scheduler::workload::ReservingWorkload;
use crate::second_pass::{Outcome, SecondPass};
use crate::victims::evict_targets;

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
    /// Those of them that have room set aside, or might get some by preempting. What others hold matters to them too.
    contending: BTreeSet<Key>,
    /// Whether any reservation, or the room on any node, has changed since the last run.
    have_rivals_changed: bool,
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
        self.have_rivals_changed |= !changes.shrunk.is_empty();
    }

    pub(crate) fn set_due(&mut self, workload: &Key) {
        self.due.insert(workload.clone());
        self.have_rivals_changed = true;
    }

    /// Drops what is known of a Workload that has no reservation.
    pub(crate) fn forget(&mut self, workload: &Key) {
        self.due.remove(workload);
        // The next run frees any room that is set aside for it.
        self.have_rivals_changed |= self.contending.contains(workload);
        self.waiting.remove(workload);
        self.with_changed_nodes.remove(workload);
    }

    /// Runs the passes that are due, in queue order. Returns the Workloads that have a write to be made.
    pub(crate) fn run(
        &mut self,
        states: &mut QueueStates,
        reservations: &mut Reservations,
        cluster: ClusterView,
        events: &mut Vec<Event>,
    ) -> Vec<Key> {
        if std::mem::take(&mut self.have_rivals_changed) {
            self.due.extend(self.contending.iter().cloned());
        }
        let mut due = Vec::from_iter(std::mem::take(&mut self.due));
        due.sort_by_cached_key(|key| states.reserving(key).map(|it| it.ordering_key.clone()));
        let (mut due, mut decided, mut has_freed_room) = (VecDeque::from(due), Vec::new(), false);
        while let Some(key) = due.pop_front() {
            let before = states.cache.take_claimed_room(&key);
            let claimed = self.run_one(&key, states, reservations, cluster, events, &mut decided);
            // Room that is no longer set aside shows in no change of a node, yet another pass may have waited for it.
            if before.is_some() && before != claimed && !std::mem::replace(&mut has_freed_room, true) {
                due.extend(std::mem::take(&mut self.waiting));
            }
            states.cache.set_claimed_room(&key, claimed, before);
        }
        decided
    }

    /// Runs one Workload's pass. Returns the room to set aside for it until others have left.
    fn run_one(
        &mut self,
        key: &Key,
        states: &mut QueueStates,
        reservations: &mut Reservations,
        cluster: ClusterView,
        events: &mut Vec<Event>,
        decided: &mut Vec<Key>,
    ) -> Option<Placements> {
        self.contending.remove(key);
        let (record, reserving) = cluster.workloads.record(key).zip(states.reserving(key))?;
        let was_lost = reservations.take_back_node_failures(key);
        if (reserving.is_evicted && !was_lost) || reserving.is_assumed || reservations.assumed_placements(key).is_some()
        {
            return None;
        }
        let mut reserving = ReservingWorkload { is_evicted: false, ..ReservingWorkload::clone(reserving) };
        let (status, settings) = (record.status(), states.settings().clone());
        let replaced_slice = cluster.jobs.replaced_slice(record);
        // The failed nodes of a new slice are replaced once it holds all of its places.
        if replaced_slice.is_some() && !(status.has_delayed_placement() && status.are_checks_ready()) {
            return None;
        }
        let second_pass = SecondPass {
            replaced_slice,
            record,
            status: &status,
            placements: &reserving.placements,
            defaults: cluster.catalog.request_defaults(&key.namespace, &settings),
            catalog: cluster.catalog,
            has_changed_nodes: self.with_changed_nodes.contains(key),
        };
        let mut claimed = None;
        match second_pass.run(states.cache.nodes()) {
            Outcome::Needless if status.unhealthy_nodes.is_empty() && !was_lost => return None,
            Outcome::Needless => {}
            Outcome::NoRoom(message) => {
                events.push(Event::warning(record.reference(), "SecondPassFailed", message));
                self.waiting.insert(key.clone());
                let claim = second_pass.claim_room(&reserving, &mut states.cache, &settings);
                if !matches!(claim, RoomClaim::Hopeless) {
                    self.contending.insert(key.clone());
                }
                if let RoomClaim::Found(targets, placements) = claim {
                    let by = (&reserving.ordering_key, &reserving.queue);
                    decided.extend(evict_targets(by, &targets, states, reservations, cluster));
                    claimed = Some(placements);
                }
            }
            Outcome::Lost(message) => {
                reservations.evict(key, Eviction::NodeFailures(message));
                reserving.is_evicted = true;
            }
            Outcome::Placed(new) => {
                reserving.placements = new.held.clone();
                reservations.assume_placements(key, new);
            }
        }
        states.set(record, Some(QueueState::Reserving(Arc::new(reserving))), cluster.catalog);
        decided.push(key.clone());
        claimed
    }
}
