//! The order in which the heads of a cohort tree are decided.

use std::cmp::Ordering;

use super::head::{Head, Heads};
use crate::scheduler::capacity::Simulation;
use crate::scheduler::quota_tree::QuotaNodeId;
use crate::scheduler::quota_tree::share::DominantResourceShare;

/// The queue that goes first without fair sharing: the one whose head has the lowest borrowing level, and then by queue
/// order. Kueue's counterpart is the `classicalIterator`.
pub(super) fn first_by_priority(heads: &Heads) -> Option<QuotaNodeId> {
    let first = heads.iter().min_by_key(|(_, head)| (head.assignment.borrowing_level, &head.pending.ordering_key));
    first.map(|(queue, _)| *queue)
}

/// The queue under `node` that goes first with fair sharing. Kueue's counterpart is the `fairSharingIterator`.
///
/// It is a tournament up the tree. The children of a cohort are compared as each would be with its own winner admitted.
pub(super) fn first_by_share(node: QuotaNodeId, heads: &Heads, simulation: &mut Simulation) -> Option<QuotaNodeId> {
    if simulation.planned().is_queue(node) {
        return heads.contains_key(&node).then_some(node);
    }
    let entrants = simulation.planned().children(node).to_vec().into_iter().filter_map(|child| {
        let queue = first_by_share(child, heads, simulation)?;
        let head = heads.get(&queue)?;
        let admitted = simulation.with(head.assignment.usage_in(queue));
        let tree = admitted.planned();
        let borrows = head.assignment.usage.iter().any(|(flavor_resource, _)| tree.borrows(child, flavor_resource, 0));
        Some(Entrant { queue, head, borrows, share: tree.dominant_resource_share(child) })
    });
    entrants.min_by(Entrant::compare).map(|winner| winner.queue)
}

/// The winning head under one child of a cohort, and how that child would stand with the head admitted.
struct Entrant<'a> {
    queue: QuotaNodeId,
    head: &'a Head,
    /// Whether the child would borrow a resource that the head asks for.
    borrows: bool,
    share: DominantResourceShare,
}

impl Entrant<'_> {
    fn compare(&self, other: &Self) -> Ordering {
        let by_queue_order = || self.head.pending.ordering_key.cmp(&other.head.pending.ordering_key);
        self.borrows.cmp(&other.borrows).then(self.share.compare(other.share)).then_with(by_queue_order)
    }
}
