//! How good a flavor is for a request.

use std::cmp::Reverse;

use berth_api::kueue::{FlavorFungibility, FlavorPreference, FlavorSearch};

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    /// The queue is entitled to it, but nobody can be evicted.
    NoVictims,
    /// By evicting from its own queue too.
    Preempt,
    /// By evicting only from other queues.
    Reclaim,
    Free,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AssignmentMode {
    pub fit: Fit,
    pub borrowing_level: u32,
}

impl AssignmentMode {
    pub(crate) const BEST: Self = Self { fit: Fit::Free, borrowing_level: 0 };

    pub(super) fn beats(self, other: Self, rules: FlavorFungibility) -> bool {
        let shuns_borrowing = rules.preference == Some(FlavorPreference::PreemptionOverBorrowing);
        let rank = |grade: Self| {
            let thrift = Reverse(grade.borrowing_level);
            (grade.fit != Fit::NoVictims, shuns_borrowing.then_some(thrift), grade.fit, thrift)
        };
        rank(self) > rank(other)
    }

    pub(super) fn ends_search(self, rules: FlavorFungibility) -> bool {
        let settles_for_fit = match self.fit {
            Fit::NoVictims => false,
            Fit::Preempt | Fit::Reclaim => rules.when_can_preempt == FlavorSearch::MayStopSearch,
            Fit::Free => true,
        };
        settles_for_fit && (self.borrowing_level == 0 || rules.when_can_borrow == FlavorSearch::MayStopSearch)
    }
}
