//! The start times that a [`crate::Simulation`] has found by running ahead.

use berth_admission::{StartOutlook, StartTimes, Wanted};
use berth_api::meta::Key;
use jiff::Timestamp;

use crate::admitter::Admitter;

/// The start times of pending Workloads, and the future in which the others still wait.
pub struct Lookahead {
    times: StartTimes,
    admitter: Admitter,
    now: Timestamp,
}

impl Lookahead {
    pub(crate) fn new(wanted: Wanted, mut admitter: Admitter, now: Timestamp) -> Self {
        let Admitter { cluster, admission, .. } = &mut admitter;
        let times = cluster.with_view(now, |cluster| StartTimes::of(wanted, admission, cluster));
        Self { times, admitter, now }
    }

    pub fn times(&self) -> &StartTimes {
        &self.times
    }

    /// A Workload's start time with what it assumes, or why it has none.
    pub fn outlook(&self, workload: &Key) -> StartOutlook {
        let Admitter { cluster, admission, metering, .. } = &self.admitter;
        let Some(record) = cluster.workloads.record(workload) else { return StartOutlook::default() };
        let mut outlook = cluster.with_view(self.now, |cluster| self.times.outlook(record, admission, cluster));
        if outlook.starts_by.is_some() && !metering.budgets.overview().is_empty() {
            outlook.start_assumes.push("no Budget runs out".into());
        }
        outlook
    }
}
