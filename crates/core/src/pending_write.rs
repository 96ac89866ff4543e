//! Keeps a controller from writing on what it knows to be outdated.

use jiff::{SignedDuration, Timestamp};

use crate::after;
use crate::delay_queue::backoff;
use crate::write::Outcome;

/// How long a stored write is left to show in the watch before its object is looked at anyway.
const WATCH_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

/// Allows one write on one version of an object at a time. A new version gets a new lock.
#[derive(Clone, Copy, Debug, Default)]
pub struct PendingWrite {
    until: Option<Timestamp>,
    failures: u32,
    /// A write on this version may still land.
    pub is_in_doubt: bool,
    /// A write on this version changed nothing.
    pub had_no_effect: bool,
}

impl PendingWrite {
    pub fn is_held(self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    /// `None` while the write has not ended.
    pub fn retry_at(self) -> Option<Timestamp> {
        self.until.filter(|until| *until < Timestamp::MAX)
    }

    /// The last write is known to have failed, and it is too soon for the next.
    pub fn is_backing_off(self, now: Timestamp) -> bool {
        !self.is_in_doubt && self.retry_at().is_some_and(|time| now < time)
    }

    pub fn take(&mut self) {
        self.until = Some(Timestamp::MAX);
    }

    /// Nothing was sent.
    pub fn release(&mut self) {
        self.until = None;
    }

    /// Returns when to look again, should no new version come first.
    pub fn settle(&mut self, outcome: Outcome, now: Timestamp) -> Timestamp {
        self.is_in_doubt |= outcome != Outcome::Refused && outcome != Outcome::Unchanged;
        self.had_no_effect |= outcome == Outcome::Unchanged;
        self.failures = self.failures.saturating_add(1);
        *self.until.insert(after(now, if outcome == Outcome::Stored { WATCH_TIMEOUT } else { backoff(self.failures) }))
    }
}
