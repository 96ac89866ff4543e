//! An upper bound on the room on nodes that a search for targets could free.
//!
//! A search that fails for room has evicted every candidate in turn. This evicts them all once, for a whole queue.

use berth_api::Name;
use berth_topology::{Room, RoomCeiling};
use berth_workload::requests::{PodSetRequests, TotalRequests};

use super::preemptor::Preemptor;
use crate::scheduler::capacity::{Capacity, NodeUsage, Simulation, WorkloadUsage};
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::holdings::evictable::Standing;
use crate::scheduler::workload::pod_set_to_place;

/// The nodes without every Workload that a preemptor might evict. It also bounds the Workloads behind that one in its
/// queue, which have no more right to preempt.
pub(in crate::scheduler) struct RoomBound<'a> {
    queue: &'a ClusterQueue,
    emptied: Simulation<'a>,
    ceilings: Vec<(&'a Name, RoomCeiling)>,
}

impl<'a> RoomBound<'a> {
    pub(in crate::scheduler) fn new(preemptor: &Preemptor<'a>, capacity: &'a mut Capacity) -> Self {
        let (queue, tree) = (preemptor.queue, capacity.planned());
        let limit_in = |node| match node == queue.node {
            true => Some(preemptor.limit_in_own_queue()),
            false => tree.borrows_anything(node).then(|| preemptor.limit_in_cohort()),
        };
        let mut candidates = Vec::new();
        for (node, limit) in
            tree.queues_under(tree.root(queue.node)).iter().filter_map(|it| Some((*it, limit_in(*it)?)))
        {
            let workloads = preemptor.queue_usage.reserving_workloads(tree.name(node)).filter(|workload| {
                Standing::by_priority_and_age(&workload.ordering_key) < limit
                    && workload.is_preemptible
                    && !preemptor.already_targeted.contains(&workload.ordering_key.key)
            });
            candidates.extend(workloads.map(|workload| WorkloadUsage::of(node, workload)));
        }
        let mut emptied = capacity.simulate();
        candidates.into_iter().for_each(|candidate| emptied.remove(candidate));
        let ceiling = |flavor| Some((flavor, emptied.nodes.ceiling(flavor, Room::Planned)?));
        Self { queue, ceilings: queue.topology_levels.keys().filter_map(ceiling).collect(), emptied }
    }

    /// Whether some pod set, alone and at its minimum count, fits in no flavor even so.
    pub(in crate::scheduler) fn rules_out(&self, requests: &TotalRequests) -> bool {
        let fits_somewhere = |set: &PodSetRequests| {
            self.ceilings.iter().any(|(flavor, ceiling)| {
                let pods = pod_set_to_place(set, flavor, set.min_count);
                ceiling.allows(&pods) && self.emptied.has_room(NodeUsage::ToPlace(&[pods]), Room::Planned)
            })
        };
        requests
            .pod_sets
            .iter()
            .any(|set| set.min_count > 0 && set.held.is_none() && self.queue.places(set) && !fits_somewhere(set))
    }
}
