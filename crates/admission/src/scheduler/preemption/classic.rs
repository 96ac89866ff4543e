//! Preemption by ownership and priority.

use berth_api::kueue::BorrowPolicy;
use berth_workload::resources::{FlavorResource, Usage};

use super::{Cause, Preemptor, Victim};
use crate::scheduler::tree::{QuotaNodeId, QuotaTree};

/// The grounds on which a candidate may be evicted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ground {
    /// The contender's side of the tree owns what it asks for, and the candidate's side borrows.
    Owed,
    /// Only if the contender ends up within its own quota.
    WithoutBorrowing,
    WhileBorrowing,
    OwnQueue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Borrowing {
    Allowed,
    Forbidden,
}

pub(super) fn victims(preemptor: &mut Preemptor, usage: &Usage, contested: &[FlavorResource]) -> Vec<Victim> {
    let own = preemptor.queue.node;
    let mut candidates = preemptor.candidates(usage, contested);
    candidates.retain(|candidate| is_exposed(preemptor, candidate.node, contested));
    if candidates.is_empty() {
        return Vec::new();
    }
    let owner = preemptor.tree.lowest_owner(own, usage);
    let mut candidates: Vec<_> = candidates.into_iter().map(|it| (ground(preemptor, &it, owner), it)).collect();
    candidates.sort_by_cached_key(|(ground, candidate)| {
        candidate.order(match ground {
            Ground::Owed => 0,
            Ground::WithoutBorrowing | Ground::WhileBorrowing => 1,
            Ground::OwnQueue => 2,
        })
    });

    let never_while_borrowing = preemptor.queue.spec.preemption.borrow_within_cohort.policy == BorrowPolicy::Never;
    let has_own_room = contested.iter().all(|pair| !preemptor.tree.borrows(own, pair, 1));
    let passes: &[Borrowing] = match () {
        () if candidates.iter().all(|(ground, _)| *ground == Ground::OwnQueue) => &[Borrowing::Allowed],
        () if never_while_borrowing && !has_own_room => &[Borrowing::Allowed],
        () if never_while_borrowing && candidates.iter().all(|(ground, _)| *ground != Ground::Owed) => {
            &[Borrowing::Forbidden, Borrowing::Allowed]
        }
        () => &[Borrowing::Allowed, Borrowing::Forbidden],
    };
    passes.iter().find_map(|borrowing| pass(preemptor, &candidates, usage, contested, *borrowing)).unwrap_or_default()
}

/// `owner` is the lowest node above the contender that owns enough for it.
fn ground(preemptor: &Preemptor, candidate: &Victim, owner: Option<QuotaNodeId>) -> Ground {
    let (own, tree) = (preemptor.queue.node, &*preemptor.tree);
    if candidate.node == own {
        return Ground::OwnQueue;
    }
    if owner.is_some_and(|owner| tree.path(candidate.node).all(|node| node != owner)) {
        return Ground::Owed;
    }
    let rules = preemptor.queue.spec.preemption.borrow_within_cohort;
    let priority = candidate.holder.ordering_key.priority.0;
    let is_low = priority < preemptor.ordering_key.priority.0
        && rules.max_priority_threshold.is_none_or(|most| priority <= most);
    if rules.policy == BorrowPolicy::LowerPriority && is_low {
        Ground::WhileBorrowing
    } else {
        Ground::WithoutBorrowing
    }
}

/// Another queue is safe unless it, and each cohort that holds it but not the contender, borrows.
fn is_exposed(preemptor: &Preemptor, queue: QuotaNodeId, contested: &[FlavorResource]) -> bool {
    let tree = &*preemptor.tree;
    let mut apart = tree.path(queue).take_while(|node| tree.path(preemptor.queue.node).all(|own| own != *node));
    apart.all(|node| preemptor.borrows_any(node, contested))
}

fn pass(
    preemptor: &mut Preemptor,
    candidates: &[(Ground, Victim)],
    usage: &Usage,
    contested: &[FlavorResource],
    borrowing: Borrowing,
) -> Option<Vec<Victim>> {
    let own = preemptor.queue.node;
    let fits = |tree: &QuotaTree| {
        tree.fits(own, usage)
            && (borrowing == Borrowing::Allowed || usage.iter().all(|(pair, amount)| !tree.borrows(own, pair, amount)))
    };
    let mut evicted = Vec::new();
    for (ground, candidate) in candidates {
        if (*ground, borrowing) == (Ground::WithoutBorrowing, Borrowing::Allowed)
            || !is_exposed(preemptor, candidate.node, contested)
        {
            continue;
        }
        let cause = if *ground == Ground::WhileBorrowing { Cause::ReclaimWhileBorrowing } else { candidate.cause };
        preemptor.evict(candidate);
        evicted.push(Victim { cause, ..candidate.clone() });
        if fits(preemptor.tree) {
            return Some(preemptor.spare_the_unneeded(evicted, fits));
        }
    }
    evicted.iter().for_each(|victim| preemptor.restore(victim));
    None
}
