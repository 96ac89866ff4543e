//! How good a flavor is for a request.

use std::cmp::Reverse;

use berth_api::kueue::{FlavorFungibility, FlavorPreference, FlavorSearch};

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PreemptionMode {
    /// The queue is entitled to it, but nobody can be evicted.
    NoCandidates,
    /// By evicting from its own queue too.
    Preempt,
    /// By evicting only from other queues.
    Reclaim,
    Fit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AssignmentMode {
    pub preemption_mode: PreemptionMode,
    pub borrowing_level: u32,
}

impl AssignmentMode {
    pub(crate) const BEST: Self = Self { preemption_mode: PreemptionMode::Fit, borrowing_level: 0 };

    pub(super) fn beats(self, other: Self, rules: FlavorFungibility) -> bool {
        let shuns_borrowing = rules.preference == Some(FlavorPreference::PreemptionOverBorrowing);
        let rank = |mode: Self| {
            let thrift = Reverse(mode.borrowing_level);
            (
                mode.preemption_mode != PreemptionMode::NoCandidates,
                shuns_borrowing.then_some(thrift),
                mode.preemption_mode,
                thrift,
            )
        };
        rank(self) > rank(other)
    }

    pub(super) fn ends_search(self, rules: FlavorFungibility) -> bool {
        let settles_for_fit = match self.preemption_mode {
            PreemptionMode::NoCandidates => false,
            PreemptionMode::Preempt | PreemptionMode::Reclaim => rules.when_can_preempt == FlavorSearch::MayStopSearch,
            PreemptionMode::Fit => true,
        };
        settles_for_fit && (self.borrowing_level == 0 || rules.when_can_borrow == FlavorSearch::MayStopSearch)
    }
}
