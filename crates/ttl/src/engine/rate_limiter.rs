use berth_core::after;
use jiff::{SignedDuration, Timestamp};

/// How much of a late wake-up is made up for.
const SLACK: SignedDuration = SignedDuration::from_millis(25);

/// Spaces deletes out evenly.
pub(super) struct RateLimiter {
    interval: SignedDuration,
    next_at: Timestamp,
}

impl RateLimiter {
    /// A rate of 0 is no limit.
    pub(super) fn new(per_second: u32) -> Self {
        let nanoseconds = 1_000_000_000_i64.checked_div(per_second.into()).unwrap_or(0);
        Self { interval: SignedDuration::from_nanos(nanoseconds), next_at: Timestamp::MIN }
    }

    /// Takes a turn, or says when the next one is.
    pub(super) fn take(&mut self, now: Timestamp) -> Result<(), Timestamp> {
        // The upper bound is for a clock that has been set back.
        self.next_at = self.next_at.clamp(after(now, -SLACK), after(now, self.interval));
        if self.next_at > now {
            return Err(self.next_at);
        }
        self.next_at = after(self.next_at, self.interval);
        Ok(())
    }
}
