//! The preemptor, and which Workloads its ClusterQueue's policies allow it to evict.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_api::kueue::{BorrowPolicy, ReclaimPolicy, WithinQueuePolicy};
use berth_api::meta::Key;
use berth_workload::resources::{Amount, FlavorResource, Usage};
use foldhash::HashSet;

use super::target::{PreemptionReason, PreemptionTarget};
use crate::scheduler::cluster_queue::{ClusterQueue, ClusterQueues};
use crate::scheduler::holdings::evictable::Standing;
use crate::scheduler::queue_place::LocalQueueRanks;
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
    pub local_queue_ranks: &'a LocalQueueRanks,
    /// The targets of other preemptors. They are no candidates, because the planned usage already leaves them out.
    pub already_targeted: &'a HashSet<Key>,
    /// The slice that it replaces. That is no candidate, since its job would stop.
    pub replaced_slice: Option<&'a Key>,
    /// The strategies of fair sharing. There are none if it is off.
    pub fair_strategies: &'a [FairStrategy],
}

impl Preemptor<'_> {
    /// The standing below which `withinClusterQueue` lets it evict.
    pub(super) fn limit_in_own_queue(&self) -> Standing {
        match self.queue.spec.preemption.within_cluster_queue {
            WithinQueuePolicy::Never => Standing::LOWEST,
            WithinQueuePolicy::LowerPriority => Standing::by_priority(self.ordering_key),
            WithinQueuePolicy::LowerOrNewerEqualPriority => Standing::by_priority_and_age(self.ordering_key),
        }
    }

    /// The standing below which `reclaimWithinCohort` lets it evict.
    pub(super) fn limit_in_cohort(&self) -> Standing {
        match self.queue.spec.preemption.reclaim_within_cohort {
            ReclaimPolicy::Never => Standing::LOWEST,
            ReclaimPolicy::LowerPriority => Standing::by_priority(self.ordering_key),
            ReclaimPolicy::Any => Standing::HIGHEST,
        }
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

    /// Reorders the sorted candidates of each ClusterQueue that uses admission fair sharing, within the positions that they
    /// have. After those already evicted come those of the LocalQueue that has used the most.
    pub(super) fn order_by_local_queue<T: Clone>(&self, sorted: &mut [T], target: impl Fn(&T) -> &PreemptionTarget) {
        if self.local_queue_ranks.is_empty() {
            return;
        }
        let mut by_queue = BTreeMap::<QuotaNodeId, Vec<usize>>::new();
        for (position, candidate) in sorted.iter().map(&target).enumerate() {
            if self.cluster_queues.asks_for_usage_order(&candidate.workload.queue) {
                by_queue.entry(candidate.node).or_default().push(position);
            }
        }
        for positions in by_queue.into_values() {
            let mut of_queue: Vec<_> = positions.iter().map(|position| sorted[*position].clone()).collect();
            of_queue.sort_by_cached_key(|candidate| {
                let workload = &target(candidate).workload;
                (!workload.is_evicted, Reverse(self.local_queue_ranks.get(&workload.local_queue)))
            });
            positions.into_iter().zip(of_queue).for_each(|(position, candidate)| sorted[position] = candidate);
        }
    }

    /// The Workloads of `queues` that it may evict and that use a resource needing preemption, unsorted. Those of other queues have
    /// the reason `InCohortReclamation`, which the search may refine.
    pub(super) fn candidates(
        &self,
        queues: &[QuotaNodeId],
        quota: &Usage,
        needing_preemption: &[FlavorResource],
        tree: &QuotaTree,
    ) -> Vec<PreemptionTarget> {
        let own = self.queue.node;
        let would_borrow = quota.iter().any(|(flavor_resource, amount)| tree.borrows(own, flavor_resource, amount));
        let may_preempt_in = |node: &QuotaNodeId| {
            *node == own
                || (self.ordering_key.chain_depth.may_evict_elsewhere(would_borrow)
                    && tree.borrows_any(*node, needing_preemption)
                    && self.cluster_queues.is_active(tree.name(*node)))
        };
        let mut candidates = Vec::new();
        for node in queues.iter().copied().filter(may_preempt_in) {
            let (limit, reason) = match node == own {
                true => (self.limit_in_own_queue(), PreemptionReason::InClusterQueue),
                false => (self.limit_in_cohort(), PreemptionReason::InCohortReclamation),
            };
            let workloads = self.queue_usage.reserving_workloads(tree.name(node)).filter(|workload| {
                workload.is_preemptible
                    && Standing::by_priority_and_age(&workload.ordering_key) < limit
                    && needing_preemption.iter().any(|flavor_resource| workload.usage.get(flavor_resource) > 0)
                    && !self.already_targeted.contains(&workload.ordering_key.key)
                    && self.replaced_slice != Some(&workload.ordering_key.key)
            });
            candidates.extend(workloads.map(|workload| PreemptionTarget { workload: workload.clone(), node, reason }));
        }
        candidates
    }
}
