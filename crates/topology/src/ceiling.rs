//! A test of whether pods could fit, which is far cheaper than measuring the room for their shape.

use std::sync::Arc;

use berth_workload::resources::Amount;
use berth_workload::topology::TopologyMode;

use crate::free_room::{FreeRoom, Room};
use crate::placement::request::PodSetToPlace;
use crate::tree::{Domain, DomainTree};

/// For each level of a flavor, the most of each resource that any one domain has free.
pub struct RoomCeiling {
    tree: Arc<DomainTree>,
    /// By depth, and then in the order of the tree's resources.
    most_free: Vec<Vec<Amount>>,
}

impl RoomCeiling {
    pub(crate) fn of(free: &FreeRoom, room: Room) -> Self {
        let tree = free.tree.clone();
        let of_tier = |tier: &Vec<Domain>| {
            let of_resource = |column: usize| {
                let of_leaf = |leaf: usize| Amount::from(free.row(leaf)[column].get(room).max(0));
                tier.iter().map(|domain| domain.leaves.clone().map(of_leaf).sum()).max().unwrap_or(0)
            };
            (0..tree.resources.len()).map(of_resource).collect()
        };
        Self { most_free: tree.tiers.iter().map(of_tier).collect(), tree }
    }

    /// Whether some leaf has enough for one pod, and some domain that may hold the pod set enough for all. If it is
    /// true, the pods may still not fit.
    pub fn allows(&self, set: &PodSetToPlace) -> bool {
        let widest = match &set.request.mode {
            TopologyMode::Required(level) => self.tree.depth_of(level).unwrap_or(0),
            _ => 0,
        };
        set.per_pod.iter().all(|(resource, each)| {
            let most =
                |depth: usize| self.tree.column(resource).and_then(|it| self.most_free.get(depth)?.get(it).copied());
            each * Amount::from(set.count) <= most(widest).unwrap_or(0)
                && *each <= most(self.tree.leaf_depth()).unwrap_or(0)
        })
    }
}
