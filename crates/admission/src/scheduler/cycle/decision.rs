//! The last step for a Workload that has flavors: whether it reserves quota, preempts, or stays pending.

use berth_api::kueue::Preemption;
use berth_topology::Room;
use berth_workload::resources::FlavorResource;
use berth_workload::topology::Placements;

use super::context::Context;
use super::head::BlockedHead;
use crate::scheduler::capacity::{Capacity, NodeUsage, WorkloadUsage};
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::flavor_assignment::assigner::assign_flavors;
use crate::scheduler::flavor_assignment::assignment::FlavorAssignment;
use crate::scheduler::flavor_assignment::oracle::WithinLimit;
use crate::scheduler::preemption::target::PreemptionTarget;
use crate::scheduler::workload::PendingWorkload;

/// What a cycle has decided for one pending Workload.
pub(crate) enum Decision {
    /// The Workload gets a quota reservation.
    Reserve(PendingWorkload, FlavorAssignment),
    /// The Workload gets a quota reservation, for which others were preempted in an earlier cycle.
    ReserveAfterPreemption(PendingWorkload, FlavorAssignment),
    /// The targets are to be evicted, and quota and these placements are set aside for the Workload until they have
    /// left. There are no targets if those of other preemptors leave enough over.
    Preempt(PendingWorkload, Vec<PreemptionTarget>, Placements),
}

impl Decision {
    pub(crate) fn pending(&self) -> &PendingWorkload {
        let (Self::Reserve(pending, _) | Self::ReserveAfterPreemption(pending, _) | Self::Preempt(pending, ..)) = self;
        pending
    }
}

/// Decides for a Workload whose flavors were assigned on the planned usage, and changes nothing. `None` if it stays
/// pending after all.
pub(super) fn decide(
    context: Context,
    pending: &PendingWorkload,
    queue: &ClusterQueue,
    assignment: &FlavorAssignment,
    blocked_heads: &[BlockedHead],
    capacity: &mut Capacity,
) -> Option<Decision> {
    let (pods, targets) = (assignment.pod_sets.to_place(&pending.requests), &assignment.targets);
    let usage = WorkloadUsage { queue: queue.node, quota: &assignment.usage, nodes: NodeUsage::ToPlace(&pods) };
    let mut simulation = capacity.simulate();
    blocked_heads.iter().for_each(|head| simulation.add(head.withheld()));

    if targets.is_empty()
        && context.workloads_blocking_admission() == 0
        && let Some(placed) = fit_at_once(pending, queue, assignment, &simulation)
    {
        return Some(Decision::Reserve(pending.clone(), placed));
    }

    // A Workload that may preempt has quota set aside even if it needs only what other preemptors' targets leave over.
    // Otherwise the next Workload would count on the same quota.
    let may_preempt = queue.spec.preemption != Preemption::default();
    let needs_evictions = !targets.is_empty() || !simulation.fits_actual(usage);
    let evicted = simulation.without(targets.iter().map(PreemptionTarget::usage));
    if !(may_preempt && needs_evictions && evicted.quota_will_fit(usage)) {
        return None;
    }
    Some(Decision::Preempt(pending.clone(), targets.clone(), evicted.place(&pods, Room::Planned)?))
}

/// Flavors and nodes that a Workload can have at once. They are those of its assignment, if possible.
pub(super) fn fit_at_once(
    pending: &PendingWorkload,
    queue: &ClusterQueue,
    assignment: &FlavorAssignment,
    capacity: &Capacity,
) -> Option<FlavorAssignment> {
    let pods = assignment.pod_sets.to_place(&pending.requests);
    let usage = WorkloadUsage { queue: queue.node, quota: &assignment.usage, nodes: NodeUsage::ToPlace(&pods) };
    let mut chosen = match capacity.fits_now(usage) {
        true => assignment.clone(),
        // The assigned quota or room is withheld or not released yet. Other flavors, or fewer pods, may fit at once.
        false => {
            let limit = |flavor_resource: &FlavorResource| capacity.available_now(queue.node, flavor_resource);
            assign_flavors(&pending.requests, queue, &mut WithinLimit { limit, nodes: Some((capacity, Room::Now)) })
                .ok()?
        }
    };
    chosen.placements = capacity.place(&chosen.pod_sets.to_place(&pending.requests), Room::Now)?;
    Some(chosen)
}
