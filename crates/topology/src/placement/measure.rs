//! How many pods of one shape each domain holds.

use std::sync::Arc;

use berth_api::Name;
use berth_workload::resources::Amount;

use super::request::Slicing;
use crate::amounts::Amounts;
use crate::free_room::{Free, FreeRoom, Room, narrowed};
use crate::tree::DomainTree;

/// The cost of a domain that has no leaf for the leader.
const CANNOT_LEAD: u64 = u64::MAX;

/// One kind of pod, in the columns and leaves of one tree.
pub(super) struct Gauge {
    /// What it takes of each resource that the tree has.
    takes: Vec<(usize, i64)>,
    /// Whether it requests a resource that no node has.
    is_hopeless: bool,
    /// Whether it may run in each leaf.
    pub eligible: Arc<[bool]>,
}

impl Gauge {
    pub(super) fn new(per_pod: &[(Name, Amount)], eligible: Arc<[bool]>, tree: &DomainTree) -> Self {
        let pod = Amounts::of_pod(per_pod);
        let takes: Vec<_> =
            pod.iter().filter_map(|(name, amount)| Some((tree.column(name)?, narrowed(amount)))).collect();
        Self { is_hopeless: takes.len() < pod.iter().count(), takes, eligible }
    }

    fn taken_of(&self, column: usize) -> i64 {
        self.takes.iter().find(|(own, _)| *own == column).map_or(0, |(_, amount)| *amount)
    }

    /// How many pods a leaf holds, given what is free of each resource. No pod set has more than `u32` can count.
    fn count(&self, leaf: usize, free: impl Fn(usize) -> i64) -> u64 {
        if self.is_hopeless || !self.eligible[leaf] {
            return 0;
        }
        let counts = self.takes.iter().map(|(column, amount)| free(*column).max(0) / amount);
        counts.fold(u32::MAX.into(), i64::min).unsigned_abs()
    }

    /// How many thousandths of one more pod a leaf holds. `None` if the pods may not use it.
    pub(super) fn nearness(&self, leaf: usize, free: impl Fn(usize) -> i64) -> Option<i64> {
        let thousandths = self.takes.iter().map(|(column, amount)| free(*column).max(0).saturating_mul(1000) / amount);
        thousandths.min().filter(|_| self.eligible[leaf]).map(|thousandths| thousandths % 1000)
    }
}

/// What one domain holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Holds {
    pub pods: u64,
    pub slots: u64,
    /// The fewest workers that it loses by taking the leader. It is 0 for a gang without one.
    cost: u64,
}

impl Holds {
    const NOTHING: Self = Self { pods: 0, slots: 0, cost: CANNOT_LEAD };

    /// The slots that are left beside the leader. `None` if it has no leaf for the leader.
    pub(super) fn net_slots(self) -> Option<u64> {
        self.slots.checked_sub(self.cost)
    }
}

/// What each domain of a tree holds of one gang's pods. It follows the changes of the leaves.
pub(super) struct Measure {
    pub workers: Gauge,
    pub leader: Option<Gauge>,
    pub slicing: Slicing,
    pub room: Room,
    /// The figures of each depth's domains.
    pub tiers: Vec<Vec<Holds>>,
    /// The version of the free room that it reflects.
    version: usize,
}

impl Measure {
    pub(super) fn new(workers: Gauge, leader: Option<Gauge>, slicing: Slicing, room: Room, free: &FreeRoom) -> Self {
        let mut measure = Self { workers, leader, slicing, room, tiers: Vec::new(), version: 0 };
        measure.measure_all(free);
        measure
    }

    pub(super) fn catch_up(&mut self, free: &FreeRoom) {
        match free.changed_since(self.version).filter(|changed| changed.len() <= free.tree.leaves.len()) {
            Some(changed) => changed.iter().for_each(|leaf| self.measure_again(*leaf, free)),
            None => self.measure_all(free),
        }
        self.version = free.version();
    }

    fn measure_all(&mut self, free: &FreeRoom) {
        let tree = &*free.tree;
        self.tiers = vec![Vec::new(); tree.tiers.len()];
        self.tiers[tree.leaf_depth()] = (0..tree.leaves.len()).map(|leaf| self.of_leaf(leaf, free.row(leaf))).collect();
        for depth in (0..tree.leaf_depth()).rev() {
            let sum = |children: &[Holds]| {
                let sum = children.iter().fold(Holds::NOTHING, |sum, child| Holds {
                    pods: sum.pods + self.pods_for_parent(depth + 1, *child),
                    slots: sum.slots + child.slots,
                    cost: sum.cost.min(child.cost),
                });
                self.rounded(depth, sum)
            };
            let children = tree.tiers[depth].iter().map(|domain| &self.tiers[depth + 1][domain.children.clone()]);
            self.tiers[depth] = children.map(sum).collect();
        }
        self.version = free.version();
    }

    /// Measures one leaf, and passes the difference up to its ancestors.
    fn measure_again(&mut self, leaf: usize, free: &FreeRoom) {
        let (mut domain, mut new) = (leaf, self.of_leaf(leaf, free.row(leaf)));
        for depth in (0..free.tree.tiers.len()).rev() {
            let old = std::mem::replace(&mut self.tiers[depth][domain], new);
            if old == new || depth == 0 {
                return;
            }
            domain = free.tree.tiers[depth][domain].parent;
            let parent = self.tiers[depth - 1][domain];
            let cost = if new.cost > old.cost && old.cost == parent.cost {
                let siblings = &self.tiers[depth][free.tree.tiers[depth - 1][domain].children.clone()];
                siblings.iter().map(|it| it.cost).fold(CANNOT_LEAD, u64::min)
            } else {
                parent.cost.min(new.cost)
            };
            let pods = parent.pods + self.pods_for_parent(depth, new) - self.pods_for_parent(depth, old);
            let slots = (parent.slots + new.slots).saturating_sub(old.slots);
            new = self.rounded(depth - 1, Holds { pods, slots, cost });
        }
    }

    fn of_leaf(&self, leaf: usize, row: &[Free]) -> Holds {
        let free = |column: usize| row[column].get(self.room);
        let pods = self.workers.count(leaf, free);
        let cost = match &self.leader {
            None => 0,
            Some(leader) if leader.count(leaf, free) == 0 => CANNOT_LEAD,
            Some(leader) => pods - self.workers.count(leaf, |it| free(it).saturating_sub(leader.taken_of(it))),
        };
        self.rounded(self.slicing.slot_sizes.len() - 1, Holds { pods, slots: 0, cost })
    }

    /// Works out the slots of a domain at or below the outermost slices. Above them, they are its children's sum.
    fn rounded(&self, depth: usize, holds: Holds) -> Holds {
        match self.slicing.slot_sizes[depth] {
            _ if depth < self.slicing.depth => holds,
            1 => Holds { slots: holds.pods, ..holds },
            size => Holds { slots: holds.pods / size, ..holds },
        }
    }

    /// What a domain adds to its parent. Inside a slice, only whole inner slices are of use.
    fn pods_for_parent(&self, depth: usize, holds: Holds) -> u64 {
        if depth > self.slicing.depth { holds.slots * self.slicing.slot_sizes[depth] } else { holds.pods }
    }

    /// Whether some domain of a depth holds so many slots, and the leader.
    pub(super) fn has_domain_for(&self, depth: usize, slots: u64) -> bool {
        let holds = |domain: &Holds| domain.net_slots() >= Some(slots);
        holds(&self.tiers[0][0]) && self.tiers[depth].iter().any(holds)
    }
}
