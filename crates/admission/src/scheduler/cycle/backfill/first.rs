//! The Workload for which a backfilling ClusterQueue keeps quota.

use std::ops::Bound;

use berth_topology::Room;
use berth_workload::requests::TotalRequests;
use berth_workload::resources::FlavorResource;

use crate::scheduler::capacity::Capacity;
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::cycle::context::EFFORT_OF_AN_ASSIGNMENT;
use crate::scheduler::flavor_assignment::assigner::assign_flavors;
use crate::scheduler::flavor_assignment::assignment::FlavorAssignment;
use crate::scheduler::flavor_assignment::oracle::WithinLimit;
use crate::scheduler::pending_queues::{EquivalenceClass, PendingQueue};
use crate::scheduler::queue_place::QueuePlace;

/// The first pending Workload that would fit in an empty cluster. Keeping quota for any other would be in vain.
pub(in crate::scheduler::cycle) fn first_that_can_fit<'a>(
    pending_queue: &'a PendingQueue,
    queue: &ClusterQueue,
    capacity: &Capacity,
) -> Option<(&'a QueuePlace, &'a EquivalenceClass)> {
    pending_queue.classes(Bound::Unbounded).find(|(_, class)| match class.can_ever_fit.get() {
        Some((can_fit, version)) if version == capacity.empty_room_version && capacity.takes_shortcuts() => can_fit,
        _ => {
            let can_fit = flavors_in_empty_cluster(&class.requests, queue, capacity).is_some();
            class.can_ever_fit.set(Some((can_fit, capacity.empty_room_version)));
            can_fit
        }
    })
}

pub(super) fn flavors_in_empty_cluster(
    requests: &TotalRequests,
    queue: &ClusterQueue,
    capacity: &Capacity,
) -> Option<FlavorAssignment> {
    capacity.spend_effort(EFFORT_OF_AN_ASSIGNMENT);
    let limit = |flavor_resource: &FlavorResource| capacity.actual().potential_available(queue.node, flavor_resource);
    assign_flavors(requests, queue, &mut WithinLimit { limit, nodes: Some((capacity, Room::Empty)) }).ok()
}
