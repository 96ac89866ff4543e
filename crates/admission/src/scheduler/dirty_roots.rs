//! Which cohort trees need a cycle, and how they share the scheduler's time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::quota_tree::QuotaNodeId;

/// The roots of the cohort trees in which something has changed since their last whole cycle.
#[derive(Default)]
pub(super) struct DirtyRoots {
    roots: BTreeSet<QuotaNodeId>,
    /// The root at which the scheduler last had to pause. It goes on with those after it.
    paused_at: Option<QuotaNodeId>,
    /// How many cycles of each root were cut short before their first decision, since its last whole one.
    fruitless_cycles: BTreeMap<QuotaNodeId, u32>,
    /// The roots whose last cycle respected an earmark on nodes. Such an earmark can move with no change in their own trees.
    beside_earmarked_nodes: BTreeSet<QuotaNodeId>,
}

/// How a cycle has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CycleEnd {
    Complete,
    CutShort { has_decided: bool },
}

impl DirtyRoots {
    pub(super) fn insert(&mut self, root: QuotaNodeId) {
        self.roots.insert(root);
    }

    pub(super) fn note_earmarked_nodes(&mut self, root: QuotaNodeId) {
        self.beside_earmarked_nodes.insert(root);
    }

    pub(super) fn note_earmarks_may_have_moved(&mut self) {
        self.roots.extend(std::mem::take(&mut self.beside_earmarked_nodes));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    pub(super) fn pop(&mut self) -> Option<QuotaNodeId> {
        let after = self.paused_at.map_or(Bound::Unbounded, Bound::Excluded);
        let Some(root) = self.roots.range((after, Bound::Unbounded)).next().copied() else {
            self.paused_at = None;
            return self.roots.pop_first();
        };
        self.roots.take(&root)
    }

    /// Sends a root to the back, because the scheduler has used up its time.
    pub(super) fn pause_at(&mut self, root: QuotaNodeId) {
        self.paused_at = Some(root);
    }

    /// The effort that a root's next cycle may take. It doubles with each fruitless cycle, so that even a tree which
    /// changes during every pause comes to a decision.
    pub(super) fn effort_limit(&self, root: QuotaNodeId, usual: u64) -> u64 {
        usual.saturating_mul(2_u64.saturating_pow(self.fruitless_cycles.get(&root).copied().unwrap_or(0)))
    }

    pub(super) fn note_end(&mut self, root: QuotaNodeId, end: CycleEnd) {
        if end == (CycleEnd::CutShort { has_decided: false }) {
            *self.fruitless_cycles.entry(root).or_default() += 1;
        }
        if end == CycleEnd::Complete {
            self.fruitless_cycles.remove(&root);
        } else {
            self.pause_at(root);
            self.roots.insert(root);
        }
    }
}
