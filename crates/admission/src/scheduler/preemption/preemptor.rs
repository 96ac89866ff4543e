//! The preemptor, and which Workloads its ClusterQueue's policies allow it to evict.

use berth_api::kueue::{BorrowPolicy, ReclaimPolicy, WithinQueuePolicy};
use berth_api::meta::Key;
use berth_workload::resources::{Amount, FlavorResource, Usage};
use foldhash::HashSet;

use super::target::{PreemptionReason, PreemptionTarget};
use crate::scheduler::cluster_queue::{ClusterQueue, ClusterQueues};
use crate::scheduler::queue_usage::QueueUsage;
use crate::scheduler::quota_tree::{QuotaNodeId, QuotaTree};
use crate::scheduler::workload::OrderingKey;
use crate::settings::FairStrategy;

/// A pending Workload for which targets are sought, with all that the search reads apart from the capacity.
pub(in crate::scheduler) struct Preemptor<'a> {
    pub ordering_key: &'a OrderingKey,
    pub queue: &'a ClusterQueue,
    pub cluster_queues: &'a ClusterQueues,
    pub queue_usage: &'a QueueUsage,
    /// The targets of other preemptors. They are no candidates, because the planned usage already leaves them out.
    pub already_targeted: &'a HashSet<Key>,
    /// The strategies of fair sharing. There are none if it is off.
    pub fair_strategies: &'a [FairStrategy],
}

impl Preemptor<'_> {
    /// Whether it has no candidates, whichever of its ClusterQueue's resources it asks for.
    pub(in crate::scheduler) fn has_no_candidates(&self, tree: &QuotaTree) -> bool {
        let all: Vec<_> = tree.flavor_resources(self.queue.node).cloned().collect();
        self.candidates(&Usage::default(), &all, tree).is_empty()
    }

    /// Whether it may preempt to get an amount at all. It may if the amount is within its nominal quota, or within the
    /// unused quota of its queue or of a cohort below the root, or if its policies allow preempting in order to borrow.
    pub(in crate::scheduler) fn may_preempt_for(
        &self,
        flavor_resource: &FlavorResource,
        amount: Amount,
        tree: &QuotaTree,
    ) -> bool {
        let (own, policies) = (self.queue.node, self.queue.spec.preemption);
        amount <= tree.quota(own, flavor_resource).nominal
            || tree.lowest_fitting_node(own, flavor_resource, amount).is_some_and(|node| tree.parent(node).is_some())
            || policies.borrow_within_cohort.policy != BorrowPolicy::Never
            || (!self.fair_strategies.is_empty() && policies.reclaim_within_cohort != ReclaimPolicy::Never)
    }

    /// The Workloads that it may evict and that use a resource needing preemption, unsorted. Those of other queues have
    /// the reason `InCohortReclamation`, which the search may refine.
    pub(super) fn candidates(
        &self,
        quota: &Usage,
        needing_preemption: &[FlavorResource],
        tree: &QuotaTree,
    ) -> Vec<PreemptionTarget> {
        let (own, policies) = (self.queue.node, self.queue.spec.preemption);
        let would_borrow = quota.iter().any(|(flavor_resource, amount)| tree.borrows(own, flavor_resource, amount));
        let may_preempt_in_cohort = policies.reclaim_within_cohort != ReclaimPolicy::Never
            && self.ordering_key.chain_depth.may_evict_elsewhere(would_borrow);
        let may_preempt_in = |node: &QuotaNodeId| {
            if *node == own {
                policies.within_cluster_queue != WithinQueuePolicy::Never
            } else {
                tree.borrows_any(*node, needing_preemption) && self.cluster_queues.is_active(tree.name(*node))
            }
        };
        let queues = tree.queues_under(if may_preempt_in_cohort { tree.root(own) } else { own });
        let mut candidates = Vec::new();
        for node in queues.iter().copied().filter(may_preempt_in) {
            let workloads = self.queue_usage.reserving_workloads(tree.name(node)).filter(|workload| {
                workload.is_preemptible
                    && self.policy_allows(&workload.ordering_key, node)
                    && needing_preemption.iter().any(|flavor_resource| workload.usage.get(flavor_resource) > 0)
                    && !self.already_targeted.contains(&workload.ordering_key.key)
            });
            let reason =
                if node == own { PreemptionReason::InClusterQueue } else { PreemptionReason::InCohortReclamation };
            candidates.extend(workloads.map(|workload| PreemptionTarget { workload: workload.clone(), node, reason }));
        }
        candidates
    }

    /// Whether `withinClusterQueue` or `reclaimWithinCohort`, whichever applies, allows for another Workload's priority
    /// and age. The policy must not be `Never`.
    fn policy_allows(&self, other: &OrderingKey, its_queue: QuotaNodeId) -> bool {
        let (own, policies) = (self.ordering_key, &self.queue.spec.preemption);
        if other.priority.0 < own.priority.0 {
            true
        } else if its_queue == self.queue.node {
            policies.within_cluster_queue == WithinQueuePolicy::LowerOrNewerEqualPriority
                && other.priority == own.priority
                && other.time > own.time
        } else {
            policies.reclaim_within_cohort == ReclaimPolicy::Any
        }
    }
}
