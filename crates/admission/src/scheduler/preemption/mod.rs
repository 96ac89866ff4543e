//! Whom to evict for a Workload that does not fit. Evictions are tried out on the tree, and always taken back.

mod classic;
mod fair;

use std::cmp::Reverse;
use std::sync::Arc;

use berth_api::kueue::{BorrowPolicy, ReclaimPolicy, WithinQueuePolicy};
use berth_api::meta::Key;
use berth_workload::resources::{Amount, FlavorResource, Usage};
use foldhash::HashSet;

use super::cluster_queue::{Queue, Queues};
use super::flavor_assignment::PreemptionOracle;
use super::flavor_assignment::grade::{AssignmentMode, Fit};
use super::pending_queue::OrderingKey;
use super::queue_usage::{QueueUsage, ReservingWorkload};
use super::tree::{QuotaNodeId, QuotaTree};
use crate::settings::FairStrategy;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    OwnQueue,
    Reclamation,
    ReclaimWhileBorrowing,
    FairSharing,
}

impl Cause {
    /// The reason of the Preempted condition, and the same in words.
    pub(crate) fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::OwnQueue => ("InClusterQueue", "goes first in this ClusterQueue"),
            Self::Reclamation => ("InCohortReclamation", "takes back quota that was lent"),
            Self::ReclaimWhileBorrowing => ("InCohortReclaimWhileBorrowing", "borrows with a higher priority"),
            Self::FairSharing => ("InCohortFairSharing", "has a smaller share of the cohort"),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Victim {
    pub holder: Arc<ReservingWorkload>,
    pub node: QuotaNodeId,
    pub cause: Cause,
}

/// A pending Workload, and what it can see.
pub(crate) struct Preemptor<'a> {
    pub ordering_key: &'a OrderingKey,

    pub queue: &'a Queue,
    pub tree: &'a mut QuotaTree,
    pub queues: &'a Queues,
    pub queue_usage: &'a QueueUsage,
    /// Victims of others, whose quota the tree no longer counts.
    pub taken: &'a HashSet<Key>,
    pub fair_strategies: &'a [FairStrategy],
}

impl PreemptionOracle for Preemptor<'_> {
    fn grade(&mut self, pair: &FlavorResource, amount: Amount) -> Option<AssignmentMode> {
        let node = self.queue.node;
        if amount <= self.tree.free(node, pair) {
            return Some(AssignmentMode {
                fit: Fit::Free,
                borrowing_level: self.tree.borrowing_level(node, pair, amount),
            });
        }
        if amount > self.tree.ceiling(node, pair) || !self.may_preempt_for(pair, amount) {
            return None;
        }
        let victims = self.victims(&Usage::from_iter([(pair, amount)]), std::slice::from_ref(pair));
        victims.iter().for_each(|victim| self.evict(victim));
        let borrowing_level = self.tree.borrowing_level(node, pair, amount);
        victims.iter().for_each(|victim| self.restore(victim));
        let fit = match victims.as_slice() {
            [] => Fit::NoVictims,
            some if some.iter().any(|victim| victim.node == node) => Fit::Preempt,
            _ => Fit::Reclaim,
        };
        Some(AssignmentMode { fit, borrowing_level })
    }

    fn victims(&mut self, usage: &Usage, contested: &[FlavorResource]) -> Vec<Victim> {
        if self.fair_strategies.is_empty() {
            classic::victims(self, usage, contested)
        } else {
            fair::victims(self, usage, contested)
        }
    }
}

impl Preemptor<'_> {
    /// For any demand of its queue.
    pub(crate) fn has_nobody_to_evict(&self) -> bool {
        let pairs: Vec<_> = self.tree.pairs(self.queue.node).cloned().collect();
        self.candidates(&Usage::default(), &pairs).is_empty()
    }

    fn may_preempt_for(&self, pair: &FlavorResource, amount: Amount) -> bool {
        let (node, rules) = (self.queue.node, self.queue.spec.preemption);
        amount <= self.tree.quota(node, pair).nominal
            || self.tree.lowest_holder(node, pair, amount).is_some_and(|holder| self.tree.parent(holder).is_some())
            || rules.borrow_within_cohort.policy != BorrowPolicy::Never
            || (!self.fair_strategies.is_empty() && rules.reclaim_within_cohort != ReclaimPolicy::Never)
    }

    fn borrows_any(&self, node: QuotaNodeId, contested: &[FlavorResource]) -> bool {
        contested.iter().any(|pair| self.tree.borrows(node, pair, 0))
    }

    /// Everyone whom the queue's policies allow it to evict, in no order. Those of other queues count as reclaimed.
    fn candidates(&self, usage: &Usage, contested: &[FlavorResource]) -> Vec<Victim> {
        let (own, rules) = (self.queue.node, self.queue.spec.preemption);
        let would_borrow = usage.iter().any(|(pair, amount)| self.tree.borrows(own, pair, amount));
        let looks_elsewhere = rules.reclaim_within_cohort != ReclaimPolicy::Never
            && self.ordering_key.link.may_evict_elsewhere(would_borrow);
        let nodes = self.tree.queues_under(if looks_elsewhere { self.tree.root(own) } else { own }).iter().copied();
        let nodes = nodes.filter(|node| match *node == own {
            true => rules.within_cluster_queue != WithinQueuePolicy::Never,
            false => self.borrows_any(*node, contested) && self.queues.is_active(self.tree.name(*node)),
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
            let holders = self.queue_usage.holders(self.tree.name(node)).filter(|holder| {
                holder.is_preemptible
                    && allowed(&holder.ordering_key)
                    && contested.iter().any(|pair| holder.usage.get(pair) > 0)
                    && !self.taken.contains(&holder.ordering_key.key)
            });
            let cause = if node == own { Cause::OwnQueue } else { Cause::Reclamation };
            candidates.extend(holders.map(|holder| Victim { holder: holder.clone(), node, cause }));
        }
        candidates
    }

    fn evict(&mut self, victim: &Victim) {
        self.tree.remove_usage(victim.node, &victim.holder.usage);
    }

    fn restore(&mut self, victim: &Victim) {
        self.tree.add_usage(victim.node, &victim.holder.usage);
    }

    /// Spares each of the evicted, from the last but one backwards, without whom the rest suffice. Restores all.
    fn spare_the_unneeded(&mut self, mut evicted: Vec<Victim>, fits: impl Fn(&QuotaTree) -> bool) -> Vec<Victim> {
        for index in (0..evicted.len().saturating_sub(1)).rev() {
            self.restore(&evicted[index]);
            if fits(self.tree) {
                evicted.swap_remove(index);
            } else {
                self.evict(&evicted[index]);
            }
        }
        evicted.iter().for_each(|victim| self.restore(victim));
        evicted
    }
}

impl Victim {
    /// Smaller goes first. `tier` ranks the queues that victims come from.
    fn order(&self, tier: u8) -> impl Ord + use<> {
        let ReservingWorkload { ordering_key, reserved_at, is_evicted, .. } = &*self.holder;
        (!is_evicted, tier, ordering_key.priority.0, Reverse(*reserved_at), ordering_key.uid.clone())
    }
}
