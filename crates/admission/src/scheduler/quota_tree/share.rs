//! How much of its cohort's spare quota a node takes.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use berth_api::Name;
use berth_workload::resources::Amount;

use super::{QuotaNodeId, QuotaTree};

/// A ratio, not a quantity. It is a float because Kueue's is, and ties must fall the same way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DominantResourceShare {
    /// Thousandths of the resource of which the node borrows the largest part.
    dominant: f64,
    weight: f64,
    pub is_borrowing: bool,
}

impl DominantResourceShare {
    /// A borrower of weight 0 is above all others, and compares with its like by what it borrows.
    fn rank(self) -> (bool, f64) {
        match self.weight {
            0.0 => (self.dominant > 0.0, self.dominant),
            weight => (false, self.dominant / weight),
        }
    }

    pub(crate) fn compare(self, other: Self) -> Ordering {
        let (own, other) = (self.rank(), other.rank());
        own.0.cmp(&other.0).then(own.1.total_cmp(&other.1))
    }

    #[expect(clippy::cast_possible_truncation, reason = "the cast saturates, as the status field should")]
    pub(crate) fn rounded_up(self) -> i64 {
        match self.rank() {
            (true, _) => i64::MAX,
            (false, weighted) => weighted.ceil() as i64,
        }
    }
}

impl QuotaTree {
    pub(crate) fn dominant_resource_share(&self, id: QuotaNodeId) -> DominantResourceShare {
        let node = &self.nodes[id.0];
        let mut share = DominantResourceShare { dominant: 0.0, weight: node.weight, is_borrowing: false };
        let Some(parent) = node.parent else { return share };
        let mut borrowed = BTreeMap::<&Name, Amount>::new();
        for (flavor_resource, entry) in node.entries.iter() {
            if let Some(subtree_quota) = entry.subtree.filter(|subtree_quota| entry.usage > *subtree_quota) {
                *borrowed.entry(&flavor_resource.resource).or_default() += entry.usage - subtree_quota;
            }
        }
        share.is_borrowing = !borrowed.is_empty();
        for (resource, amount) in borrowed {
            if let Some(lendable) = self.nodes[parent.0].lendable.get(resource).filter(|lendable| **lendable > 0.0) {
                share.dominant = share.dominant.max(amount as f64 * 1000.0 / lendable);
            }
        }
        share
    }

    pub(super) fn count_lendable(&mut self) {
        for cohort in (0..self.nodes.len()).map(QuotaNodeId) {
            if self.is_queue(cohort) {
                continue;
            }
            let mut lendable = BTreeMap::new();
            for flavor_resource in self.nodes[self.root(cohort).0].entries.flavor_resources() {
                *lendable.entry(flavor_resource.resource.clone()).or_default() +=
                    self.potential_available(cohort, flavor_resource) as f64;
            }
            self.nodes[cohort.0].lendable = lendable;
        }
    }
}
