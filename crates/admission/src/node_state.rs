//! What admission knows of nodes besides their room: whether they are all in sight, and who waits for a second pass.

use std::collections::BTreeSet;

use berth_api::meta::Key;
use berth_topology::RoomChanges;

/// The state of the work that depends on the watches of nodes and bound pods.
#[derive(Default)]
pub(crate) struct NodeState {
    /// Whether both watches are complete. Until they are, a node that is missing has not failed, and one that seems
    /// free may not be.
    are_listed: bool,
    /// Whether the changes that came with the lists have been taken. Those are not news about any node.
    has_caught_up: bool,
    /// The reserving Workloads for which a node has been seen to change.
    with_changed_nodes: BTreeSet<Key>,
    /// The Workloads whose second pass is to be run.
    due: BTreeSet<Key>,
    /// The Workloads whose second pass has found no room, and is run again when there is more.
    waiting: BTreeSet<Key>,
}

impl NodeState {
    pub(crate) fn are_listed(&self) -> bool {
        self.are_listed
    }

    /// Returns whether that is news.
    pub(crate) fn set_listed(&mut self, are_listed: bool) -> bool {
        self.has_caught_up &= are_listed;
        std::mem::replace(&mut self.are_listed, are_listed) != are_listed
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

    pub(crate) fn has_changed_nodes(&self, workload: &Key) -> bool {
        self.with_changed_nodes.contains(workload)
    }

    /// Drops what is known of a Workload that has no placements.
    pub(crate) fn forget(&mut self, workload: &Key) {
        self.due.remove(workload);
        self.waiting.remove(workload);
        self.with_changed_nodes.remove(workload);
    }

    pub(crate) fn set_due(&mut self, workload: &Key) {
        self.due.insert(workload.clone());
    }

    pub(crate) fn pop_due(&mut self) -> Option<Key> {
        self.are_listed.then(|| self.due.pop_first())?
    }

    pub(crate) fn wait_for_room(&mut self, workload: Key) {
        self.waiting.insert(workload);
    }
}
