//! The last step for a Workload that has flavors: whether it reserves quota, preempts, or stays pending.

use berth_api::kueue::Preemption;
use berth_workload::resources::FlavorResource;

use super::context::Context;
use super::head::BlockedHead;
use crate::scheduler::capacity::Capacity;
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
    /// The targets are to be evicted, and quota is set aside for the Workload until they have left. There are no
    /// targets if those of other preemptors leave enough over.
    Preempt(PendingWorkload, Vec<PreemptionTarget>),
}

impl Decision {
    pub(crate) fn pending(&self) -> &PendingWorkload {
        let (Self::Reserve(pending, _) | Self::ReserveAfterPreemption(pending, _) | Self::Preempt(pending, _)) = self;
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
    let (usage, targets) = (assignment.usage_in(queue.node), &assignment.targets);
    let mut simulation = capacity.simulate();
    blocked_heads.iter().for_each(|head| simulation.add(head.withheld()));

    if targets.is_empty() && context.workloads_blocking_admission() == 0 {
        if simulation.fits_now(usage) {
            return Some(Decision::Reserve(pending.clone(), assignment.clone()));
        }
        // The assigned quota is withheld or not released yet. Other flavors, or fewer pods, may fit at once.
        let available = |flavor_resource: &FlavorResource| simulation.available_now(queue.node, flavor_resource);
        if let Ok(other) = assign_flavors(&pending.requests, queue, &mut WithinLimit(available)) {
            return Some(Decision::Reserve(pending.clone(), other));
        }
    }

    // A Workload that may preempt has quota set aside even if it needs only what other preemptors' targets leave over.
    // Otherwise the next Workload would count on the same quota.
    let may_preempt = queue.spec.preemption != Preemption::default();
    let needs_evictions = !targets.is_empty() || !simulation.fits_actual(usage);
    let will_fit = simulation.without(targets.iter().map(PreemptionTarget::usage)).will_fit(usage);
    (may_preempt && needs_evictions && will_fit).then(|| Decision::Preempt(pending.clone(), targets.clone()))
}
