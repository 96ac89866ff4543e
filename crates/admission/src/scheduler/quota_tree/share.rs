//! Dominant resource shares, by which fair sharing compares ClusterQueues and cohorts.

use std::cmp::Ordering;

use berth_workload::resources::Amount;

use super::{QuotaNodeId, QuotaTree};

/// The part of its cohort's lendable quota that a node borrows, with the node's weight. Kueue's counterpart is `DRS`.
///
/// It is a float because Kueue's is, and ties must fall the same way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DominantResourceShare {
    /// The largest part that the node borrows of any resource, in thousandths.
    dominant: f64,
    weight: f64,
    pub is_borrowing: bool,
}

impl DominantResourceShare {
    /// The sort key of a share. A borrower of weight 0 ranks above all others, and among its like by what it borrows.
    fn rank(self) -> (bool, f64) {
        match self.weight {
            0.0 => (self.dominant > 0.0, self.dominant),
            weight => (false, self.dominant / weight),
        }
    }

    /// The share divided by the weight. It is infinite for a borrower of weight 0.
    pub(crate) fn weighted(self) -> f64 {
        match self.rank() {
            (true, _) => f64::INFINITY,
            (false, weighted) => weighted,
        }
    }

    /// The share as `status.fairSharing.weightedShare` shows it.
    #[expect(clippy::cast_possible_truncation, reason = "the cast saturates, as the status field should")]
    pub(crate) fn rounded_up(self) -> i64 {
        self.weighted().ceil() as i64
    }
}

impl Ord for DominantResourceShare {
    fn cmp(&self, other: &Self) -> Ordering {
        let (own, other) = (self.rank(), other.rank());
        own.0.cmp(&other.0).then(own.1.total_cmp(&other.1))
    }
}

impl PartialOrd for DominantResourceShare {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for DominantResourceShare {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for DominantResourceShare {}

impl QuotaTree {
    /// A node's share of its parent cohort. It is 0 for a root.
    pub(crate) fn dominant_resource_share(&self, id: QuotaNodeId) -> DominantResourceShare {
        let node = &self.nodes[id.0];
        let mut share = DominantResourceShare { dominant: 0.0, weight: node.weight, is_borrowing: false };
        let Some(parent) = node.parent else { return share };
        let borrowed = node.entries.iter().filter_map(|(flavor_resource, entry)| {
            Some((&flavor_resource.resource, entry.usage - entry.subtree?)).filter(|(_, amount)| *amount > 0)
        });
        for (resource, _) in borrowed.clone() {
            share.is_borrowing = true;
            let amount: Amount = borrowed.clone().filter(|(other, _)| *other == resource).map(|(_, it)| it).sum();
            if let Some(lendable) = self.nodes[parent.0].lendable.get(resource).filter(|lendable| **lendable > 0.0) {
                share.dominant = share.dominant.max(amount as f64 * 1000.0 / lendable);
            }
        }
        share
    }

    /// The share with which `queue` competes against `other`: that of its highest ancestor, or itself, that does not
    /// contain `other`. Kueue calls that node the `almostLCA`.
    pub(crate) fn share_against(&self, queue: QuotaNodeId, other: QuotaNodeId) -> DominantResourceShare {
        self.dominant_resource_share(self.path_below_common_ancestor(queue, other).last().unwrap_or(queue))
    }
}
