//! Which of several queues' heads goes first.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::pass::Nominee;
use crate::tree::{NodeId, Share, Tree};

pub(super) fn by_priority(nominees: &BTreeMap<NodeId, Nominee>) -> Option<NodeId> {
    let best = nominees.iter().min_by_key(|(_, it)| (it.placement.borrowing_level, &it.applicant.ticket));
    best.map(|(queue, _)| *queue)
}

/// A tournament up the tree. At each cohort, its children compare as they would stand with their own winner admitted.
pub(super) fn by_share(node: NodeId, nominees: &BTreeMap<NodeId, Nominee>, tree: &mut Tree) -> Option<NodeId> {
    if tree.is_queue(node) {
        return nominees.contains_key(&node).then_some(node);
    }
    let entrants = tree.children(node).to_vec().into_iter().filter_map(|child| {
        let queue = by_share(child, nominees, tree)?;
        let nominee = nominees.get(&queue)?;
        let charge = &nominee.placement.charge;
        tree.charge(queue, charge);
        let (borrows, share) = (charge.iter().any(|(pair, _)| tree.borrows(child, pair, 0)), tree.share(child));
        tree.refund(queue, charge);
        Some(Entrant { queue, nominee, borrows, share })
    });
    entrants.min_by(Entrant::compare).map(|winner| winner.queue)
}

struct Entrant<'a> {
    queue: NodeId,
    nominee: &'a Nominee,
    borrows: bool,
    share: Share,
}

impl Entrant<'_> {
    fn compare(&self, other: &Self) -> Ordering {
        let by_ticket = || self.nominee.applicant.ticket.cmp(&other.nominee.applicant.ticket);
        self.borrows.cmp(&other.borrows).then(self.share.compare(other.share)).then_with(by_ticket)
    }
}
