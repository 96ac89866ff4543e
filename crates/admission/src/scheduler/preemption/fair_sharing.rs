//! Preemption that evens out shares. While victims are sought, the tree counts the contender as admitted.

use std::collections::{BTreeMap, VecDeque};

use berth_workload::resources::{FlavorResource, Usage};

use super::{PreemptionReason, PreemptionTarget, Preemptor};
use crate::scheduler::quota_tree::share::DominantResourceShare;
use crate::scheduler::quota_tree::{QuotaNodeId, QuotaTree};
use crate::settings::FairStrategy;

/// The candidates of each queue that has any left, first to go first.
type CandidatesByQueue = BTreeMap<QuotaNodeId, VecDeque<PreemptionTarget>>;

pub(super) fn find_targets(
    preemptor: &mut Preemptor,
    usage: &Usage,
    needing_preemption: &[FlavorResource],
) -> Vec<PreemptionTarget> {
    let (own, strategies) = (preemptor.queue.node, preemptor.fair_strategies);
    let mut candidates = preemptor.candidates(usage, needing_preemption);
    candidates.sort_by_cached_key(order);
    preemptor.tree.add_usage(own, usage);
    let is_within_nominal = !preemptor.borrows_any(own, needing_preemption);
    let mut search = Search { preemptor, usage, evicted: Vec::new(), passed_over: Vec::new() };
    let found = match strategies {
        [] => false,
        [first, rest @ ..] => {
            search.first_round(by_queue(candidates), *first, is_within_nominal)
                || (!rest.is_empty() && search.second_round())
        }
    };
    let evicted = search.evicted;
    preemptor.tree.remove_usage(own, usage);
    if found {
        let targets = preemptor.fill_back(evicted, |tree| tree.fits(own, usage));
        return if preemptor.ordering_key.chain_depth.is_first() || evens_out(preemptor, usage, &targets) {
            targets
        } else {
            Vec::new()
        };
    }
    evicted.iter().for_each(|target| preemptor.restore(target));
    Vec::new()
}

/// Sparing victims of its own queue can leave the contender richer than those it took from, who would then take it back.
fn evens_out(preemptor: &mut Preemptor, usage: &Usage, targets: &[PreemptionTarget]) -> bool {
    let own = preemptor.queue.node;
    let for_fairness = || targets.iter().filter(|target| target.reason == PreemptionReason::InCohortFairSharing);
    let share =
        |tree: &QuotaTree, of, against| tree.dominant_resource_share(tree.child_of_common_ancestor(of, against));
    let theirs: Vec<DominantResourceShare> =
        for_fairness().map(|target| share(preemptor.tree, target.node, own)).collect();
    targets.iter().for_each(|target| preemptor.evict(target));
    preemptor.tree.add_usage(own, usage);
    let is_poorer = for_fairness()
        .zip(theirs)
        .all(|(target, theirs)| share(preemptor.tree, own, target.node).compare(theirs).is_lt());
    preemptor.tree.remove_usage(own, usage);
    targets.iter().for_each(|target| preemptor.restore(target));
    is_poorer
}

fn order(candidate: &PreemptionTarget) -> impl Ord + use<> {
    candidate.order((candidate.reason == PreemptionReason::InClusterQueue).into())
}

fn by_queue(candidates: Vec<PreemptionTarget>) -> CandidatesByQueue {
    let mut by_queue = CandidatesByQueue::new();
    candidates.into_iter().for_each(|candidate| by_queue.entry(candidate.node).or_default().push_back(candidate));
    by_queue
}

struct Search<'a, 'b> {
    preemptor: &'a mut Preemptor<'b>,
    usage: &'a Usage,
    evicted: Vec<PreemptionTarget>,
    passed_over: Vec<PreemptionTarget>,
}

impl Search<'_, '_> {
    /// `is_within_nominal`: the contender stays within its own quota, so shares do not matter.
    fn first_round(
        &mut self,
        mut by_queue: CandidatesByQueue,
        strategy: FairStrategy,
        is_within_nominal: bool,
    ) -> bool {
        while let Some(candidates) = self.highest_share_queue(&by_queue).and_then(|queue| by_queue.get_mut(&queue)) {
            while let Some(mut candidate) = candidates.pop_front() {
                if candidate.reason != PreemptionReason::InClusterQueue && !is_within_nominal {
                    if !self.is_fair(&candidate, strategy) {
                        self.passed_over.push(candidate);
                        continue;
                    }
                    candidate.reason = PreemptionReason::InCohortFairSharing;
                }
                if self.evict_and_fit(candidate) {
                    return true;
                }
                break;
            }
        }
        false
    }

    /// Takes at most one more from each queue.
    fn second_round(&mut self) -> bool {
        let mut by_queue = by_queue(std::mem::take(&mut self.passed_over));
        while let Some(candidate) =
            self.highest_share_queue(&by_queue).and_then(|queue| by_queue.remove(&queue)?.pop_front())
        {
            if self.is_fair(&candidate, FairStrategy::LessThanInitialShare)
                && self.evict_and_fit(PreemptionTarget { reason: PreemptionReason::InCohortFairSharing, ..candidate })
            {
                return true;
            }
        }
        false
    }

    /// Shares are compared where the two queues' branches meet.
    fn is_fair(&mut self, candidate: &PreemptionTarget, strategy: FairStrategy) -> bool {
        let (own, tree) = (self.preemptor.queue.node, &*self.preemptor.tree);
        let ours = tree.dominant_resource_share(tree.child_of_common_ancestor(own, candidate.node));
        let theirs = tree.child_of_common_ancestor(candidate.node, own);
        match strategy {
            FairStrategy::LessThanInitialShare => ours.compare(tree.dominant_resource_share(theirs)).is_lt(),
            FairStrategy::LessThanOrEqualToFinalShare => {
                self.preemptor.evict(candidate);
                let left = self.preemptor.tree.dominant_resource_share(theirs);
                self.preemptor.restore(candidate);
                ours.compare(left).is_le()
            }
        }
    }

    fn evict_and_fit(&mut self, target: PreemptionTarget) -> bool {
        self.preemptor.evict(&target);
        self.evicted.push(target);
        let (own, tree) = (self.preemptor.queue.node, &mut *self.preemptor.tree);
        tree.remove_usage(own, self.usage);
        let fits = tree.fits(own, self.usage);
        tree.add_usage(own, self.usage);
        fits
    }

    /// The queue to take from next.
    fn highest_share_queue(&self, by_queue: &CandidatesByQueue) -> Option<QuotaNodeId> {
        self.highest_share_queue_under(self.preemptor.tree.root(self.preemptor.queue.node), by_queue)
    }

    /// Follows the largest share downwards. In a tie a cohort goes before a queue, and then the better victim.
    fn highest_share_queue_under(&self, node: QuotaNodeId, by_queue: &CandidatesByQueue) -> Option<QuotaNodeId> {
        let tree = &*self.preemptor.tree;
        if tree.is_queue(node) {
            return by_queue.get(&node)?.front().map(|_| node);
        }
        let open = |child: &QuotaNodeId| -> Option<(DominantResourceShare, bool, QuotaNodeId)> {
            let queue = self.highest_share_queue_under(*child, by_queue)?;
            let share = tree.dominant_resource_share(*child);
            let is_ours = tree.path(self.preemptor.queue.node).any(|own| own == *child);
            (share.is_borrowing || is_ours).then_some((share, !tree.is_queue(*child), queue))
        };
        let next_candidate = |queue: QuotaNodeId| by_queue.get(&queue).and_then(VecDeque::front).map(order);
        let highest_share_queue = tree.children(node).iter().filter_map(open).max_by(|one, other| {
            one.0
                .compare(other.0)
                .then(one.1.cmp(&other.1))
                .then_with(|| next_candidate(other.2).cmp(&next_candidate(one.2)))
        });
        highest_share_queue.map(|(_, _, queue)| queue)
    }
}
