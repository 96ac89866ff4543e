//! Preemption that evens out shares. While victims are sought, the tree counts the contender as admitted.

use std::collections::{BTreeMap, VecDeque};

use berth_workload::resources::{FlavorResource, Usage};

use super::{Cause, Preemptor, Victim};
use crate::scheduler::tree::share::Share;
use crate::scheduler::tree::{QuotaNodeId, QuotaTree};
use crate::settings::FairStrategy;

/// The candidates of each queue that has any left, first to go first.
type Pool = BTreeMap<QuotaNodeId, VecDeque<Victim>>;

pub(super) fn victims(preemptor: &mut Preemptor, usage: &Usage, contested: &[FlavorResource]) -> Vec<Victim> {
    let (own, strategies) = (preemptor.queue.node, preemptor.fair_strategies);
    let mut candidates = preemptor.candidates(usage, contested);
    candidates.sort_by_cached_key(order);
    preemptor.tree.add_usage(own, usage);
    let is_owed = !preemptor.borrows_any(own, contested);
    let mut search = Search { preemptor, usage, evicted: Vec::new(), passed_over: Vec::new() };
    let found = match strategies {
        [] => false,
        [first, rest @ ..] => {
            search.first_round(pool(candidates), *first, is_owed) || (!rest.is_empty() && search.second_round())
        }
    };
    let evicted = search.evicted;
    preemptor.tree.remove_usage(own, usage);
    if found {
        let victims = preemptor.spare_the_unneeded(evicted, |tree| tree.fits(own, usage));
        return if preemptor.ordering_key.link.is_first() || evens_out(preemptor, usage, &victims) {
            victims
        } else {
            Vec::new()
        };
    }
    evicted.iter().for_each(|victim| preemptor.restore(victim));
    Vec::new()
}

/// Sparing victims of its own queue can leave the contender richer than those it took from, who would then take it back.
fn evens_out(preemptor: &mut Preemptor, usage: &Usage, victims: &[Victim]) -> bool {
    let own = preemptor.queue.node;
    let for_fairness = || victims.iter().filter(|victim| victim.cause == Cause::FairSharing);
    let share = |tree: &QuotaTree, of, against| tree.share(tree.branch_apart_from(of, against));
    let theirs: Vec<Share> = for_fairness().map(|victim| share(preemptor.tree, victim.node, own)).collect();
    victims.iter().for_each(|victim| preemptor.evict(victim));
    preemptor.tree.add_usage(own, usage);
    let is_poorer = for_fairness()
        .zip(theirs)
        .all(|(victim, theirs)| share(preemptor.tree, own, victim.node).compare(theirs).is_lt());
    preemptor.tree.remove_usage(own, usage);
    victims.iter().for_each(|victim| preemptor.restore(victim));
    is_poorer
}

fn order(candidate: &Victim) -> impl Ord + use<> {
    candidate.order((candidate.cause == Cause::OwnQueue).into())
}

fn pool(candidates: Vec<Victim>) -> Pool {
    let mut pool = Pool::new();
    candidates.into_iter().for_each(|candidate| pool.entry(candidate.node).or_default().push_back(candidate));
    pool
}

struct Search<'a, 'b> {
    preemptor: &'a mut Preemptor<'b>,
    usage: &'a Usage,
    evicted: Vec<Victim>,
    passed_over: Vec<Victim>,
}

impl Search<'_, '_> {
    /// `is_owed`: the contender stays within its own quota, so shares do not matter.
    fn first_round(&mut self, mut pool: Pool, strategy: FairStrategy, is_owed: bool) -> bool {
        while let Some(candidates) = self.richest(&pool).and_then(|queue| pool.get_mut(&queue)) {
            while let Some(mut candidate) = candidates.pop_front() {
                if candidate.cause != Cause::OwnQueue && !is_owed {
                    if !self.is_fair(&candidate, strategy) {
                        self.passed_over.push(candidate);
                        continue;
                    }
                    candidate.cause = Cause::FairSharing;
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
        let mut pool = pool(std::mem::take(&mut self.passed_over));
        while let Some(candidate) = self.richest(&pool).and_then(|queue| pool.remove(&queue)?.pop_front()) {
            if self.is_fair(&candidate, FairStrategy::LessThanInitialShare)
                && self.evict_and_fit(Victim { cause: Cause::FairSharing, ..candidate })
            {
                return true;
            }
        }
        false
    }

    /// Shares are compared where the two queues' branches meet.
    fn is_fair(&mut self, candidate: &Victim, strategy: FairStrategy) -> bool {
        let (own, tree) = (self.preemptor.queue.node, &*self.preemptor.tree);
        let ours = tree.share(tree.branch_apart_from(own, candidate.node));
        let theirs = tree.branch_apart_from(candidate.node, own);
        match strategy {
            FairStrategy::LessThanInitialShare => ours.compare(tree.share(theirs)).is_lt(),
            FairStrategy::LessThanOrEqualToFinalShare => {
                self.preemptor.evict(candidate);
                let left = self.preemptor.tree.share(theirs);
                self.preemptor.restore(candidate);
                ours.compare(left).is_le()
            }
        }
    }

    fn evict_and_fit(&mut self, victim: Victim) -> bool {
        self.preemptor.evict(&victim);
        self.evicted.push(victim);
        let (own, tree) = (self.preemptor.queue.node, &mut *self.preemptor.tree);
        tree.remove_usage(own, self.usage);
        let fits = tree.fits(own, self.usage);
        tree.add_usage(own, self.usage);
        fits
    }

    /// The queue to take from next.
    fn richest(&self, pool: &Pool) -> Option<QuotaNodeId> {
        self.richest_under(self.preemptor.tree.root(self.preemptor.queue.node), pool)
    }

    /// Follows the largest share downwards. In a tie a cohort goes before a queue, and then the better victim.
    fn richest_under(&self, node: QuotaNodeId, pool: &Pool) -> Option<QuotaNodeId> {
        let tree = &*self.preemptor.tree;
        if tree.is_queue(node) {
            return pool.get(&node)?.front().map(|_| node);
        }
        let open = |child: &QuotaNodeId| -> Option<(Share, bool, QuotaNodeId)> {
            let queue = self.richest_under(*child, pool)?;
            let share = tree.share(*child);
            let is_ours = tree.path(self.preemptor.queue.node).any(|own| own == *child);
            (share.is_borrowing || is_ours).then_some((share, !tree.is_queue(*child), queue))
        };
        let next_victim = |queue: QuotaNodeId| pool.get(&queue).and_then(VecDeque::front).map(order);
        let richest = tree.children(node).iter().filter_map(open).max_by(|one, other| {
            one.0.compare(other.0).then(one.1.cmp(&other.1)).then_with(|| next_victim(other.2).cmp(&next_victim(one.2)))
        });
        richest.map(|(_, _, queue)| queue)
    }
}
