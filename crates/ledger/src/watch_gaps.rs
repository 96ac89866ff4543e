//! The times in which the watches did not show changes as they happened.

use berth_workload::record::Second;

/// How long a watch can be stalled before that is noticed, with a margin.
const MAX_WATCH_STALL: Second = 60;
/// How long it takes to receive, and act on, what happened before a term or during an outage of the watches.
pub(crate) const CATCH_UP_TIME: Second = 10;

/// The present and the last outage of the watches, and the time that an observer has missed.
#[derive(Clone, Default)]
pub(crate) struct WatchGaps {
    /// The start of the present outage.
    outage_since: Option<Second>,
    /// The start and end of the last outage that is over.
    last_outage: Option<(Second, Second)>,
    /// An interval that an observer did not watch. It is marked as estimated only once the summary record is written
    /// anyway, so that a restart on an idle cluster writes nothing.
    unwatched: Option<(Second, Second)>,
}

impl WatchGaps {
    pub(crate) fn begin_outage(&mut self, now: Second) {
        self.outage_since.get_or_insert(now);
    }

    /// Ends the present outage, if there is one, and returns its start.
    pub(crate) fn end_outage(&mut self, now: Second) -> Option<Second> {
        let since = self.outage_since.take()?;
        self.last_outage = Some((since, now));
        Some(since)
    }

    /// Ends the present outage without remembering it.
    pub(crate) fn forget_outage(&mut self) {
        self.outage_since = None;
    }

    /// During or just after an outage, the earliest time at which a change that is seen now may have happened.
    pub(crate) fn late_since(&self, now: Second) -> Option<Second> {
        let recent = self.last_outage.filter(|(_, until)| now <= until + CATCH_UP_TIME);
        Some(recent.map(|(since, _)| since).or(self.outage_since)? - MAX_WATCH_STALL)
    }

    /// Extends the unwatched interval to cover the time from `since` until now, and a stall before it.
    pub(crate) fn note_unwatched(&mut self, since: Second, now: Second) {
        let from = self.unwatched.map_or(Second::MAX, |(from, _)| from).min(since - MAX_WATCH_STALL);
        self.unwatched = Some((from, now));
    }

    pub(crate) fn take_unwatched(&mut self) -> Option<(Second, Second)> {
        self.unwatched.take()
    }

    pub(crate) fn forget_unwatched(&mut self) {
        self.unwatched = None;
    }
}
