//! Preemption by ownership and priority.

use berth_api::kueue::BorrowPolicy;

use super::{Cause, Contender, Victim};
use crate::resources::{Charge, Pair};
use crate::tree::{NodeId, Tree};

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

pub(super) fn victims(contender: &mut Contender, charge: &Charge, contested: &[Pair]) -> Vec<Victim> {
    let own = contender.queue.node;
    let mut candidates = contender.candidates(charge, contested);
    candidates.retain(|candidate| is_exposed(contender, candidate.node, contested));
    if candidates.is_empty() {
        return Vec::new();
    }
    let owner = contender.tree.lowest_owner(own, charge);
    let mut candidates: Vec<_> = candidates.into_iter().map(|it| (ground(contender, &it, owner), it)).collect();
    candidates.sort_by_cached_key(|(ground, candidate)| {
        candidate.order(match ground {
            Ground::Owed => 0,
            Ground::WithoutBorrowing | Ground::WhileBorrowing => 1,
            Ground::OwnQueue => 2,
        })
    });

    let never_while_borrowing = contender.queue.spec.preemption.borrow_within_cohort.policy == BorrowPolicy::Never;
    let has_own_room = contested.iter().all(|pair| !contender.tree.borrows(own, pair, 1));
    let passes: &[Borrowing] = match () {
        () if candidates.iter().all(|(ground, _)| *ground == Ground::OwnQueue) => &[Borrowing::Allowed],
        () if never_while_borrowing && !has_own_room => &[Borrowing::Allowed],
        () if never_while_borrowing && candidates.iter().all(|(ground, _)| *ground != Ground::Owed) => {
            &[Borrowing::Forbidden, Borrowing::Allowed]
        }
        () => &[Borrowing::Allowed, Borrowing::Forbidden],
    };
    passes.iter().find_map(|borrowing| pass(contender, &candidates, charge, contested, *borrowing)).unwrap_or_default()
}

/// `owner` is the lowest node above the contender that owns enough for it.
fn ground(contender: &Contender, candidate: &Victim, owner: Option<NodeId>) -> Ground {
    let (own, tree) = (contender.queue.node, &*contender.tree);
    if candidate.node == own {
        return Ground::OwnQueue;
    }
    if owner.is_some_and(|owner| tree.path(candidate.node).all(|node| node != owner)) {
        return Ground::Owed;
    }
    let rules = contender.queue.spec.preemption.borrow_within_cohort;
    let priority = candidate.holder.ticket.priority.0;
    let is_low =
        priority < contender.ticket.priority.0 && rules.max_priority_threshold.is_none_or(|most| priority <= most);
    if rules.policy == BorrowPolicy::LowerPriority && is_low {
        Ground::WhileBorrowing
    } else {
        Ground::WithoutBorrowing
    }
}

/// Another queue is safe unless it, and each cohort that holds it but not the contender, borrows.
fn is_exposed(contender: &Contender, queue: NodeId, contested: &[Pair]) -> bool {
    let tree = &*contender.tree;
    let mut apart = tree.path(queue).take_while(|node| tree.path(contender.queue.node).all(|own| own != *node));
    apart.all(|node| contender.borrows_any(node, contested))
}

fn pass(
    contender: &mut Contender,
    candidates: &[(Ground, Victim)],
    charge: &Charge,
    contested: &[Pair],
    borrowing: Borrowing,
) -> Option<Vec<Victim>> {
    let own = contender.queue.node;
    let fits = |tree: &Tree| {
        tree.fits(own, charge)
            && (borrowing == Borrowing::Allowed || charge.iter().all(|(pair, amount)| !tree.borrows(own, pair, amount)))
    };
    let mut evicted = Vec::new();
    for (ground, candidate) in candidates {
        if (*ground, borrowing) == (Ground::WithoutBorrowing, Borrowing::Allowed)
            || !is_exposed(contender, candidate.node, contested)
        {
            continue;
        }
        let cause = if *ground == Ground::WhileBorrowing { Cause::ReclaimWhileBorrowing } else { candidate.cause };
        contender.evict(candidate);
        evicted.push(Victim { cause, ..candidate.clone() });
        if fits(contender.tree) {
            return Some(contender.spare_the_unneeded(evicted, fits));
        }
    }
    evicted.iter().for_each(|victim| contender.restore(victim));
    None
}
