//! Which of several queues' heads goes first.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::cycle::Head;
use super::quota_tree::share::DominantResourceShare;
use super::quota_tree::{QuotaNodeId, QuotaTree};

pub(super) fn by_priority(heads: &BTreeMap<QuotaNodeId, Head>) -> Option<QuotaNodeId> {
    let best = heads.iter().min_by_key(|(_, it)| (it.assignment.borrowing_level, &it.pending.ordering_key));
    best.map(|(queue, _)| *queue)
}

/// A tournament up the tree. At each cohort, its children compare as they would stand with their own winner admitted.
pub(super) fn by_share(
    node: QuotaNodeId,
    heads: &BTreeMap<QuotaNodeId, Head>,
    tree: &mut QuotaTree,
) -> Option<QuotaNodeId> {
    if tree.is_queue(node) {
        return heads.contains_key(&node).then_some(node);
    }
    let entrants = tree.children(node).to_vec().into_iter().filter_map(|child| {
        let queue = by_share(child, heads, tree)?;
        let head = heads.get(&queue)?;
        let usage = &head.assignment.usage;
        tree.add_usage(queue, usage);
        let (borrows, share) = (
            usage.iter().any(|(flavor_resource, _)| tree.borrows(child, flavor_resource, 0)),
            tree.dominant_resource_share(child),
        );
        tree.remove_usage(queue, usage);
        Some(Entrant { queue, head, borrows, share })
    });
    entrants.min_by(Entrant::compare).map(|winner| winner.queue)
}

struct Entrant<'a> {
    queue: QuotaNodeId,
    head: &'a Head,
    borrows: bool,
    share: DominantResourceShare,
}

impl Entrant<'_> {
    fn compare(&self, other: &Self) -> Ordering {
        let by_ordering_key = || self.head.pending.ordering_key.cmp(&other.head.pending.ordering_key);
        self.borrows.cmp(&other.borrows).then(self.share.compare(other.share)).then_with(by_ordering_key)
    }
}
