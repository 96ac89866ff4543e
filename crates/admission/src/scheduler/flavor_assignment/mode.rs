//! Assignment modes, which rank flavors by the preemption and the borrowing that they need.

use std::cmp::Reverse;

use berth_api::kueue::{FlavorFungibility, FlavorPreference, FlavorSearch};

/// The preemption that a request needs, from worst to best. Kueue's type has the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::scheduler) enum PreemptionMode {
    /// The ClusterQueue is entitled to the quota, but too few Workloads can be preempted.
    NoCandidates,
    /// It needs preemption, at least partly in the Workload's own ClusterQueue.
    Preempt,
    /// It needs preemption, but only in other ClusterQueues.
    Reclaim,
    /// The quota is available.
    Fit,
}

/// The way in which a request could be met in one flavor. Kueue's counterpart is `granularMode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::scheduler) struct AssignmentMode {
    pub preemption_mode: PreemptionMode,
    /// How far up the cohort tree it would borrow. It is 0 within nominal quota.
    pub borrowing_level: u32,
}

impl AssignmentMode {
    pub(in crate::scheduler) const BEST: Self = Self { preemption_mode: PreemptionMode::Fit, borrowing_level: 0 };

    /// Whether this mode is strictly better than another, under `flavorFungibility.preference`.
    pub(super) fn is_preferred_to(self, other: Self, fungibility: FlavorFungibility) -> bool {
        let prefers_preemption = fungibility.preference == Some(FlavorPreference::PreemptionOverBorrowing);
        let rank = |mode: Self| {
            let is_usable = mode.preemption_mode != PreemptionMode::NoCandidates;
            let less_borrowing = Reverse(mode.borrowing_level);
            (is_usable, prefers_preemption.then_some(less_borrowing), mode.preemption_mode, less_borrowing)
        };
        rank(self) > rank(other)
    }

    /// Whether `whenCanPreempt` and `whenCanBorrow` settle for this mode, without trying the next flavor.
    pub(super) fn ends_search(self, fungibility: FlavorFungibility) -> bool {
        let is_preemption_acceptable = match self.preemption_mode {
            PreemptionMode::NoCandidates => false,
            PreemptionMode::Preempt | PreemptionMode::Reclaim => {
                fungibility.when_can_preempt == FlavorSearch::MayStopSearch
            }
            PreemptionMode::Fit => true,
        };
        is_preemption_acceptable
            && (self.borrowing_level == 0 || fungibility.when_can_borrow == FlavorSearch::MayStopSearch)
    }
}
