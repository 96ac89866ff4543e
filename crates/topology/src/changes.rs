//! What has changed since the scheduler last asked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;

use crate::free_room::{Free, FreeRoom, Plans, Room};
use crate::node::NodeRecord;
use crate::site::Account;
use crate::tree::DomainTree;
use crate::usage::accounts::Accounts;

/// The net effect of some changes to nodes, pods and reservations. Plans have no part in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RoomChanges {
    /// The flavors in which some pods may fit that did not.
    pub grown: BTreeSet<Name>,
    /// The other flavors whose room has changed.
    pub shrunk: BTreeSet<Name>,
    /// Whether nodes, or pods outside any placement, have changed what would fit in [`Room::Empty`].
    pub has_empty_room_changed: bool,
    /// The Workloads for which a node of their placement may have failed or recovered.
    pub workloads: BTreeSet<Key>,
}

/// The direction of a change of room. Of two changes, the greater is reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trend {
    Same,
    Shrunk,
    Grown,
}

impl Trend {
    fn of(old: Free, new: Free) -> Self {
        match new.exceeds(old) {
            true => Self::Grown,
            false if new == old => Self::Same,
            false => Self::Shrunk,
        }
    }

    fn greatest(trends: impl Iterator<Item = Self>) -> Self {
        trends.max().unwrap_or(Self::Same)
    }
}

/// The room of each flavor as it was last reported, and the Workloads that are to be reported next.
#[derive(Default)]
pub(crate) struct ChangeTracker {
    reported: BTreeMap<Name, FreeRoom>,
    pub workloads: BTreeSet<Key>,
}

impl ChangeTracker {
    pub(crate) fn touch(&mut self, account: &Account) {
        self.reported.values_mut().for_each(|room| room.touch(account));
    }

    /// Compares the present trees of all flavors, and their room, with those of the last call.
    pub(crate) fn take(&mut self, trees: Vec<Arc<DomainTree>>, accounts: &Accounts) -> RoomChanges {
        let mut changes = RoomChanges { workloads: std::mem::take(&mut self.workloads), ..RoomChanges::default() };
        self.reported.retain(|name, _| trees.iter().any(|tree| tree.name == *name));
        for tree in trees {
            let (name, mut trend) = (tree.name.clone(), Trend::Same);
            match self.reported.get_mut(&name) {
                Some(room) if Arc::ptr_eq(&room.tree, &tree) => room.refresh(accounts, |old, new| {
                    trend = trend.max(Trend::greatest(old.iter().zip(new).map(|(old, new)| Trend::of(*old, *new))));
                    changes.has_empty_room_changed |=
                        old.iter().zip(new).any(|(old, new)| old.get(Room::Empty) != new.get(Room::Empty));
                }),
                old => {
                    let new = FreeRoom::new(tree, accounts, Plans::Ignored);
                    trend = old.map_or(Trend::Grown, |old| across_trees(old, &new));
                    changes.has_empty_room_changed |= trend != Trend::Same;
                    self.reported.insert(name.clone(), new);
                }
            }
            match trend {
                Trend::Same => {}
                Trend::Shrunk => changes.shrunk.extend([name]),
                Trend::Grown => changes.grown.extend([name]),
            }
        }
        changes
    }
}

/// Compares the room of a flavor before and after its nodes changed.
fn across_trees(old: &FreeRoom, new: &FreeRoom) -> Trend {
    if old.tree.flavor != new.tree.flavor {
        return Trend::Grown;
    }
    let resources: BTreeSet<_> = old.tree.resources.iter().chain(&new.tree.resources).collect();
    let columns: Vec<_> = resources.into_iter().map(|it| (old.tree.column(it), new.tree.column(it))).collect();
    let free = |room: &FreeRoom, leaf, column: Option<usize>| column.map(|it| room.row(leaf)[it]).unwrap_or_default();
    let of_leaf = |leaf: usize| {
        let Some(former) = old.tree.leaves_under(&new.tree.leaves[leaf].path).next() else { return Trend::Grown };
        let amounts = columns.iter().map(|(was, is)| Trend::of(free(old, former, *was), free(new, leaf, *is)));
        let nodes = old.tree.leaves[former].nodes.iter().zip(&new.tree.leaves[leaf].nodes);
        let eligibility = nodes.filter(|_| new.tree.flavor.is_by_hostname()).map(|(old, new)| of_eligibility(old, new));
        Trend::greatest(amounts.chain(eligibility))
    };
    let lost_leaves = (new.tree.leaves.len() < old.tree.leaves.len()).then_some(Trend::Shrunk);
    Trend::greatest((0..new.tree.leaves.len()).map(of_leaf).chain(lost_leaves))
}

/// Whether a node takes more kinds of pod than it did, or fewer.
fn of_eligibility(old: &NodeRecord, new: &NodeRecord) -> Trend {
    if old.name != new.name || old.labels != new.labels || old.taints.iter().any(|it| !new.taints.contains(it)) {
        Trend::Grown
    } else if new.taints.iter().any(|it| !old.taints.contains(it)) {
        Trend::Shrunk
    } else {
        Trend::Same
    }
}
