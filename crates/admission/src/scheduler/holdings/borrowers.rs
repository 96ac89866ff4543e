//! The children of each cohort that borrow, in order of share.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::scheduler::quota_tree::share::DominantResourceShare;
use crate::scheduler::quota_tree::{QuotaNodeId, QuotaTree};

/// A queue or cohort that borrows from its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::scheduler) struct Borrower {
    pub share: DominantResourceShare,
    pub eviction: EffectOfEviction,
    pub node: QuotaNodeId,
}

/// What evicting one of its Workloads does to a borrower's share. It matters only to a preemptor with the very same
/// share, so it is worked out when there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::scheduler) enum EffectOfEviction {
    AlwaysLowersShare,
    MayKeepShare,
    Unknown,
}

/// The borrowers of all cohorts. Only borrowers can be preempted from another queue, and under fair sharing only those
/// with a high enough share, so a preemptor need not look at the rest.
#[derive(Default)]
pub(in crate::scheduler) struct Borrowers {
    by_cohort: HashMap<QuotaNodeId, BTreeSet<Borrower>>,
    by_node: HashMap<QuotaNodeId, Borrower>,
    /// The queues whose usage has changed since the last [`Self::refresh`].
    changed: BTreeSet<QuotaNodeId>,
}

impl Borrowers {
    pub(in crate::scheduler) fn note_change(&mut self, queue: QuotaNodeId) {
        self.changed.insert(queue);
    }

    pub(in crate::scheduler) fn refresh(&mut self, tree: &QuotaTree) {
        while let Some(queue) = self.changed.pop_first() {
            for node in tree.path(queue) {
                let borrower = tree.borrows_anything(node).then(|| Borrower {
                    share: tree.dominant_resource_share(node),
                    eviction: EffectOfEviction::Unknown,
                    node,
                });
                self.set(node, borrower, tree);
            }
        }
    }

    pub(in crate::scheduler) fn set(&mut self, node: QuotaNodeId, borrower: Option<Borrower>, tree: &QuotaTree) {
        let Some(cohort) = tree.parent(node) else { return };
        let of_cohort = self.by_cohort.entry(cohort).or_default();
        if let Some(former) = self.by_node.remove(&node) {
            of_cohort.remove(&former);
        }
        of_cohort.extend(borrower);
        self.by_node.extend(borrower.map(|borrower| (node, borrower)));
    }

    /// The borrowers beside a node in its cohort, the highest share first.
    pub(in crate::scheduler) fn beside(&self, node: QuotaNodeId, tree: &QuotaTree) -> impl Iterator<Item = &Borrower> {
        let of_cohort = tree.parent(node).and_then(|cohort| self.by_cohort.get(&cohort));
        of_cohort.into_iter().flatten().rev().filter(move |borrower| borrower.node != node)
    }
}
