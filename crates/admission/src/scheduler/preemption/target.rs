//! Preemption targets: the Workloads that are chosen for eviction, and why.

use std::cmp::Reverse;
use std::sync::Arc;

use berth_api::meta::Key;
use jiff::Timestamp;

use crate::scheduler::capacity::{Capacity, Simulation, WorkloadUsage};
use crate::scheduler::quota_tree::QuotaNodeId;
use crate::scheduler::workload::ReservingWorkload;

/// The key by which candidates are sorted. See [`PreemptionTarget::candidate_order`].
pub(super) type CandidateOrder = (bool, u8, i32, Reverse<Timestamp>, Arc<str>);

/// A Workload to evict for a preemptor. A candidate, which is a Workload that may be chosen, has the same type.
#[derive(Clone, Debug)]
pub(crate) struct PreemptionTarget {
    pub workload: Arc<ReservingWorkload>,
    /// The Workload's ClusterQueue.
    pub node: QuotaNodeId,
    pub reason: PreemptionReason,
}

impl PreemptionTarget {
    pub(in crate::scheduler) fn key(&self) -> &Key {
        &self.workload.ordering_key.key
    }

    pub(in crate::scheduler) fn usage(&self) -> WorkloadUsage<'_> {
        WorkloadUsage::of(self.node, &self.workload)
    }

    /// The key by which candidates are sorted: those already evicted first, then by `queue_rank`, then lowest priority,
    /// then latest reservation. Kueue's counterpart is `CandidatesOrdering`.
    pub(super) fn candidate_order(&self, queue_rank: u8) -> CandidateOrder {
        let ReservingWorkload { ordering_key, reserved_at, is_evicted, .. } = &*self.workload;
        (!is_evicted, queue_rank, ordering_key.priority.0, Reverse(*reserved_at), ordering_key.uid.clone())
    }
}

/// The ground for a preemption. The variants are Kueue's reasons for the `Preempted` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "these are Kueue's names")]
pub(crate) enum PreemptionReason {
    InClusterQueue,
    InCohortReclamation,
    InCohortReclaimWhileBorrowing,
    InCohortFairSharing,
}

impl PreemptionReason {
    /// The reason of the `Preempted` condition, and the words that end its message by saying what the preemptor does.
    pub(crate) fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::InClusterQueue => ("InClusterQueue", "goes first in this ClusterQueue"),
            Self::InCohortReclamation => ("InCohortReclamation", "takes back quota that was lent"),
            Self::InCohortReclaimWhileBorrowing => ("InCohortReclaimWhileBorrowing", "borrows with a higher priority"),
            Self::InCohortFairSharing => ("InCohortFairSharing", "has a smaller share of the cohort"),
        }
    }
}

/// Drops the targets without which the preemptor still `fits`, trying the latest first. Kueue's counterpart is
/// `fillBackWorkloads`.
///
/// `simulation` must have all `targets` removed. The last target is not tried, because it is what made the preemptor
/// fit.
pub(super) fn fill_back(
    mut targets: Vec<PreemptionTarget>,
    mut simulation: Simulation,
    fits: impl Fn(&Capacity) -> bool,
) -> Vec<PreemptionTarget> {
    for index in (0..targets.len().saturating_sub(1)).rev() {
        if fits(&simulation.with(targets[index].usage())) {
            simulation.add(targets.swap_remove(index).usage());
        }
    }
    targets
}
