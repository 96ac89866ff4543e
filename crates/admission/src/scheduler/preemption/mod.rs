//! Whom to evict for a Workload that does not fit. Evictions are tried out on the tree, and always taken back.

mod classical;
mod fair_sharing;

use std::cmp::Reverse;
use std::sync::Arc;

use berth_api::kueue::{BorrowPolicy, ReclaimPolicy, WithinQueuePolicy};
use berth_api::meta::Key;
use berth_workload::resources::{Amount, FlavorResource, Usage};
use foldhash::HashSet;

use super::cluster_queue::{ClusterQueue, ClusterQueues};
use super::flavor_assignment::PreemptionOracle;
use super::flavor_assignment::mode::{AssignmentMode, PreemptionMode};
use super::pending_queue::OrderingKey;
use super::queue_usage::{QueueUsage, ReservingWorkload};
use super::quota_tree::{QuotaNodeId, QuotaTree};
use crate::settings::FairStrategy;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PreemptionReason {
    InClusterQueue,
    InCohortReclamation,
    InCohortReclaimWhileBorrowing,
    InCohortFairSharing,
}

impl PreemptionReason {
    /// The reason of the Preempted condition, and the same in words.
    pub(crate) fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::InClusterQueue => ("InClusterQueue", "goes first in this ClusterQueue"),
            Self::InCohortReclamation => ("InCohortReclamation", "takes back quota that was lent"),
            Self::InCohortReclaimWhileBorrowing => ("InCohortReclaimWhileBorrowing", "borrows with a higher priority"),
            Self::InCohortFairSharing => ("InCohortFairSharing", "has a smaller share of the cohort"),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct PreemptionTarget {
    pub workload: Arc<ReservingWorkload>,
    pub node: QuotaNodeId,
    pub reason: PreemptionReason,
}

/// A pending Workload, and what it can see.
pub(crate) struct Preemptor<'a> {
    pub ordering_key: &'a OrderingKey,

    pub queue: &'a ClusterQueue,
    pub tree: &'a mut QuotaTree,
    pub queues: &'a ClusterQueues,
    pub queue_usage: &'a QueueUsage,
    /// Victims of others, whose quota the tree no longer counts.
    pub targeted: &'a HashSet<Key>,
    pub fair_strategies: &'a [FairStrategy],
}

impl PreemptionOracle for Preemptor<'_> {
    fn mode_for(&mut self, flavor_resource: &FlavorResource, amount: Amount) -> Option<AssignmentMode> {
        let node = self.queue.node;
        if amount <= self.tree.available(node, flavor_resource) {
            return Some(AssignmentMode {
                preemption_mode: PreemptionMode::Fit,
                borrowing_level: self.tree.borrowing_level(node, flavor_resource, amount),
            });
        }
        if amount > self.tree.potential_available(node, flavor_resource)
            || !self.may_preempt_for(flavor_resource, amount)
        {
            return None;
        }
        let targets =
            self.find_targets(&Usage::from_iter([(flavor_resource, amount)]), std::slice::from_ref(flavor_resource));
        targets.iter().for_each(|target| self.evict(target));
        let borrowing_level = self.tree.borrowing_level(node, flavor_resource, amount);
        targets.iter().for_each(|target| self.restore(target));
        let preemption_mode = match targets.as_slice() {
            [] => PreemptionMode::NoCandidates,
            some if some.iter().any(|target| target.node == node) => PreemptionMode::Preempt,
            _ => PreemptionMode::Reclaim,
        };
        Some(AssignmentMode { preemption_mode, borrowing_level })
    }

    fn find_targets(&mut self, usage: &Usage, needing_preemption: &[FlavorResource]) -> Vec<PreemptionTarget> {
        if self.fair_strategies.is_empty() {
            classical::find_targets(self, usage, needing_preemption)
        } else {
            fair_sharing::find_targets(self, usage, needing_preemption)
        }
    }
}

impl Preemptor<'_> {
    /// For any demand of its queue.
    pub(crate) fn has_no_candidates(&self) -> bool {
        let flavor_resources: Vec<_> = self.tree.flavor_resources(self.queue.node).cloned().collect();
        self.candidates(&Usage::default(), &flavor_resources).is_empty()
    }

    fn may_preempt_for(&self, flavor_resource: &FlavorResource, amount: Amount) -> bool {
        let (node, rules) = (self.queue.node, self.queue.spec.preemption);
        amount <= self.tree.quota(node, flavor_resource).nominal
            || self
                .tree
                .lowest_fitting_node(node, flavor_resource, amount)
                .is_some_and(|workload| self.tree.parent(workload).is_some())
            || rules.borrow_within_cohort.policy != BorrowPolicy::Never
            || (!self.fair_strategies.is_empty() && rules.reclaim_within_cohort != ReclaimPolicy::Never)
    }

    fn borrows_any(&self, node: QuotaNodeId, needing_preemption: &[FlavorResource]) -> bool {
        needing_preemption.iter().any(|flavor_resource| self.tree.borrows(node, flavor_resource, 0))
    }

    /// Everyone whom the queue's policies allow it to evict, in no order. Those of other queues count as reclaimed.
    fn candidates(&self, usage: &Usage, needing_preemption: &[FlavorResource]) -> Vec<PreemptionTarget> {
        let (own, rules) = (self.queue.node, self.queue.spec.preemption);
        let would_borrow =
            usage.iter().any(|(flavor_resource, amount)| self.tree.borrows(own, flavor_resource, amount));
        let looks_elsewhere = rules.reclaim_within_cohort != ReclaimPolicy::Never
            && self.ordering_key.chain_depth.may_evict_elsewhere(would_borrow);
        let nodes = self.tree.queues_under(if looks_elsewhere { self.tree.root(own) } else { own }).iter().copied();
        let nodes = nodes.filter(|node| match *node == own {
            true => rules.within_cluster_queue != WithinQueuePolicy::Never,
            false => self.borrows_any(*node, needing_preemption) && self.queues.is_active(self.tree.name(*node)),
        });
        let mut candidates = Vec::new();
        for node in nodes {
            let allowed = |other: &OrderingKey| {
                let is_lower = other.priority.0 < self.ordering_key.priority.0;
                let is_newer_equal =
                    other.priority == self.ordering_key.priority && other.time > self.ordering_key.time;
                match node == own {
                    true => {
                        is_lower
                            || (is_newer_equal
                                && rules.within_cluster_queue == WithinQueuePolicy::LowerOrNewerEqualPriority)
                    }
                    false => is_lower || rules.reclaim_within_cohort == ReclaimPolicy::Any,
                }
            };
            let reserving_workloads = self.queue_usage.reserving_workloads(self.tree.name(node)).filter(|workload| {
                workload.is_preemptible
                    && allowed(&workload.ordering_key)
                    && needing_preemption.iter().any(|flavor_resource| workload.usage.get(flavor_resource) > 0)
                    && !self.targeted.contains(&workload.ordering_key.key)
            });
            let reason =
                if node == own { PreemptionReason::InClusterQueue } else { PreemptionReason::InCohortReclamation };
            candidates.extend(reserving_workloads.map(|workload| PreemptionTarget {
                workload: workload.clone(),
                node,
                reason,
            }));
        }
        candidates
    }

    fn evict(&mut self, target: &PreemptionTarget) {
        self.tree.remove_usage(target.node, &target.workload.usage);
    }

    fn restore(&mut self, target: &PreemptionTarget) {
        self.tree.add_usage(target.node, &target.workload.usage);
    }

    /// Spares each of the evicted, from the last but one backwards, without whom the rest suffice. Restores all.
    fn fill_back(
        &mut self,
        mut evicted: Vec<PreemptionTarget>,
        fits: impl Fn(&QuotaTree) -> bool,
    ) -> Vec<PreemptionTarget> {
        for index in (0..evicted.len().saturating_sub(1)).rev() {
            self.restore(&evicted[index]);
            if fits(self.tree) {
                evicted.swap_remove(index);
            } else {
                self.evict(&evicted[index]);
            }
        }
        evicted.iter().for_each(|target| self.restore(target));
        evicted
    }
}

impl PreemptionTarget {
    /// Smaller goes first. `tier` ranks the queues that victims come from.
    fn order(&self, tier: u8) -> impl Ord + use<> {
        let ReservingWorkload { ordering_key, reserved_at, is_evicted, .. } = &*self.workload;
        (!is_evicted, tier, ordering_key.priority.0, Reverse(*reserved_at), ordering_key.uid.clone())
    }
}
