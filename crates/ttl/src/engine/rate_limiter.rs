use berth_core::after;
use jiff::{SignedDuration, Timestamp};

/// How much lost time is made up after a late wake-up.
const SLACK: SignedDuration = SignedDuration::from_millis(25);

/// A rate limiter without bursts, which spaces deletes evenly.
pub(super) struct RateLimiter {
    interval: SignedDuration,
    next_at: Timestamp,
}

impl RateLimiter {
    /// A limiter for `per_second` deletes, or for any number if that is 0.
    pub(super) fn new(per_second: u32) -> Self {
        let nanoseconds = 1_000_000_000_i64.checked_div(per_second.into()).unwrap_or(0);
        Self { interval: SignedDuration::from_nanos(nanoseconds), next_at: Timestamp::MIN }
    }

    /// Takes a permit, or returns when the next one is available.
    pub(super) fn take(&mut self, now: Timestamp) -> Result<(), Timestamp> {
        // The upper bound keeps a clock that was set back from stalling deletes.
        self.next_at = self.next_at.clamp(after(now, -SLACK), after(now, self.interval));
        if self.next_at > now {
            return Err(self.next_at);
        }
        self.next_at = after(self.next_at, self.interval);
        Ok(())
    }
}
