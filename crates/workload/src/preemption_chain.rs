//! Ends preemption that goes round in a circle, which shares and priorities alone allow.
//!
//! A victim may preempt in its turn, and so on. Each victim stores how far down such a chain it is, and the further down
//! it is, the less it may take from other queues. Within one queue the order is total, so every chain ends.

use std::hash::Hash;

/// The greatest depth at which a Workload may preempt in other queues in order to borrow.
const LAST_TO_BORROW: u32 = 2;
/// The greatest depth at which a Workload may preempt in other queues at all.
const LAST_TO_RECLAIM: u32 = 7;

/// How many preemptions in a row have led to a Workload's own. It is 0 for a Workload that was not preempted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChainDepth(pub(crate) u32);

impl ChainDepth {
    /// The depth of a victim whose preemptor had not been preempted itself.
    pub(crate) const FIRST_VICTIM: Self = Self(1);

    /// The depth of this Workload's victims.
    #[must_use]
    pub fn of_victims(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// Whether the Workload was not itself preempted, so that preempting another would start a new chain.
    pub fn is_first(self) -> bool {
        self.0 == 0
    }

    /// Whether the Workload may preempt in other ClusterQueues.
    pub fn may_evict_elsewhere(self, would_borrow: bool) -> bool {
        self.0 <= if would_borrow { LAST_TO_BORROW } else { LAST_TO_RECLAIM }
    }
}
