//! Ends preemption that goes round in a circle, which shares and priorities alone allow.
//!
//! A victim may preempt in its turn, and so on. Each link of such a chain has its number in the Preempted condition,
//! and the further down it a Workload is, the less it may take from other queues. Within one queue the order is
//! total, so every chain ends.

use berth_api::meta::Condition;
use berth_core::conditions::find_true;

const LAST_TO_BORROW: u32 = 2;
const LAST_TO_RECLAIM: u32 = 7;
const MARK: &str = "; link ";

/// 0 for a Workload that was not preempted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ChainDepth(u32);

impl ChainDepth {
    pub(crate) fn of(conditions: &[Condition]) -> Self {
        let number = |message: &str| message.rsplit_once(MARK)?.1.split(' ').next()?.parse().ok();
        Self(find_true(conditions, "Preempted").map_or(0, |preempted| number(&preempted.message).unwrap_or(1)))
    }

    /// What to end the message of this Workload's victims with.
    pub(crate) fn mark_for_victims(self) -> String {
        match self.0 {
            0 => String::new(),
            own => format!("{MARK}{} of a chain of preemptions", own.saturating_add(1)),
        }
    }

    pub(crate) fn is_first(self) -> bool {
        self.0 == 0
    }

    pub(super) fn may_evict_elsewhere(self, would_borrow: bool) -> bool {
        self.0 <= if would_borrow { LAST_TO_BORROW } else { LAST_TO_RECLAIM }
    }
}
