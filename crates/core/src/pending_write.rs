//! The state of a write to one object, which keeps a controller from writing again on a cached version that it knows to
//! be outdated.

use jiff::{SignedDuration, Timestamp};

use crate::after;
use crate::delay_queue::backoff;
use crate::write::Outcome;

/// How long to wait for a stored write to arrive through the watch, before its object is reconciled again anyway.
const WATCH_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);

/// The write that was last sent for one version of an object. It allows one write at a time, and backs off after
/// failures. Replace it with the default when a new version arrives.
#[derive(Clone, Copy, Debug, Default)]
pub struct PendingWrite {
    until: Option<Timestamp>,
    failures: u32,
    /// Whether a write on this version may have been stored, or may yet be.
    pub is_in_doubt: bool,
    /// Whether a write on this version was accepted but changed nothing.
    pub had_no_effect: bool,
}

impl PendingWrite {
    /// Whether no write may be sent now, because one is in flight, awaited from the watch or backing off.
    pub fn blocks_writes(self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| now < until)
    }

    /// When the next write may be sent. `None` while a write is in flight, or if none has been sent.
    pub fn retry_at(self) -> Option<Timestamp> {
        self.until.filter(|until| *until < Timestamp::MAX)
    }

    /// Whether the last write is known to have failed, and it is too soon for the next.
    pub fn is_backing_off(self, now: Timestamp) -> bool {
        !self.is_in_doubt && self.retry_at().is_some_and(|time| now < time)
    }

    /// Whether a write has been sent, and its outcome is not known yet.
    pub fn is_in_flight(self) -> bool {
        self.until == Some(Timestamp::MAX)
    }

    /// Records that a write is being sent.
    pub fn mark_sent(&mut self) {
        self.until = Some(Timestamp::MAX);
    }

    /// Allows the next write at once, because this one was not sent after all.
    pub fn mark_not_sent(&mut self) {
        self.until = None;
    }

    /// Records the outcome of the write. Returns when to reconcile the object again, unless a new version arrives
    /// first.
    pub fn complete(&mut self, outcome: Outcome, now: Timestamp) -> Timestamp {
        self.is_in_doubt |= outcome != Outcome::Refused && outcome != Outcome::Unchanged;
        self.had_no_effect |= outcome == Outcome::Unchanged;
        self.failures = self.failures.saturating_add(1);
        *self.until.insert(after(now, if outcome == Outcome::Stored { WATCH_TIMEOUT } else { backoff(self.failures) }))
    }
}
