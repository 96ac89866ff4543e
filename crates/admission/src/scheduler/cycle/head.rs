//! The heads of the ClusterQueues: the Workloads that compete for the next decision.

use berth_api::meta::Key;
use berth_topology::Room;
use berth_workload::resources::{UNLIMITED, Usage};
use berth_workload::topology::Placements;

use crate::scheduler::capacity::{Capacity, NodeUsage, WorkloadUsage};
use crate::scheduler::flavor_assignment::assignment::FlavorAssignment;
use crate::scheduler::queue_place::QueuePlace;
use crate::scheduler::quota_tree::QuotaNodeId;
use crate::scheduler::workload::PendingWorkload;

/// The Workload that a ClusterQueue has nominated, with its flavors. Kueue's counterpart is the scheduler's `entry`.
pub(super) struct Head {
    pub pending: PendingWorkload,
    /// The place that it had when it was nominated. Every Workload that is still ahead of that has failed.
    pub place: QueuePlace,
    pub assignment: FlavorAssignment,
    /// Whether it cannot be admitted, and is nominated only to become a [`BlockedHead`] when its turn comes.
    pub is_blocked: bool,
    /// The preemptor whose pending preemption it would take over. The assignment assumes that this preemption is gone.
    pub takes_over: Option<Key>,
    /// How many decisions the cycle had made when it was nominated. After any other number, and with `None`, the
    /// assignment is stale and the queue must nominate again.
    pub nominated_at: Option<usize>,
}

/// The head of a StrictFIFO queue that is entitled to quota which others use, and that cannot preempt them.
///
/// The heads that come after it in the cycle may not take that quota, or it could wait for ever. Kueue likewise
/// reserves capacity for such a head, in `resourcesToReserve`.
pub(super) struct BlockedHead {
    pub queue: QuotaNodeId,
    pub workload: Key,
    /// The part of its assignment for which its queue's nominal quota, or its borrowing limit, still has room.
    withheld_quota: Usage,
    /// The nodes that it would get if no other Workload were on them.
    withheld_nodes: Placements,
}

impl BlockedHead {
    pub(super) fn new(queue: QuotaNodeId, Head { pending, assignment, .. }: Head, capacity: &Capacity) -> Self {
        let tree = capacity.planned();
        let room = |flavor_resource| {
            let quota = tree.quota(queue, flavor_resource);
            let borrowable =
                if assignment.borrowing_level > 0 { quota.borrowing_limit.unwrap_or(UNLIMITED) } else { 0 };
            (quota.nominal + borrowable - tree.usage(queue, flavor_resource)).max(0)
        };
        let withheld_quota = assignment.usage.iter().map(|(it, amount)| (it, amount.min(room(it)))).collect();
        let withheld_nodes =
            capacity.place(&assignment.pod_sets.to_place(&pending.requests), Room::Empty).unwrap_or_default();
        Self { queue, workload: pending.ordering_key.key, withheld_quota, withheld_nodes }
    }

    /// The capacity that later heads may not take.
    pub(super) fn withheld(&self) -> WorkloadUsage<'_> {
        WorkloadUsage { queue: self.queue, quota: &self.withheld_quota, nodes: NodeUsage::Placed(&self.withheld_nodes) }
    }
}
