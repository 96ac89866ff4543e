use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A limit on the rate of requests, such as that of `--kube-api-qps` and `--kube-api-burst`.
pub(crate) struct RateLimiter {
    interval: Duration,
    burst: Duration,
    /// When all requests so far would have been sent if there were no bursts.
    caught_up_at: Mutex<Instant>,
}

impl RateLimiter {
    /// A limiter for `per_second` requests, or for any number if that is 0.
    pub(crate) fn new(per_second: f64, burst: Option<u32>) -> Self {
        let interval = Duration::try_from_secs_f64(per_second.recip()).unwrap_or_default();
        let burst = burst.map_or(Duration::from_secs(1).max(interval), |count| interval.saturating_mul(count));
        Self { interval, burst, caught_up_at: Mutex::new(Instant::now()) }
    }

    /// Reserves a place for one request, and returns how long it must wait.
    pub(crate) fn reserve(&self, now: Instant) -> Duration {
        let mut caught_up_at = self.caught_up_at.lock().unwrap_or_else(PoisonError::into_inner);
        *caught_up_at = now.max(*caught_up_at) + self.interval;
        caught_up_at.duration_since(now).saturating_sub(self.burst)
    }

    /// Reserves a place for one request, but only if it need not wait.
    pub(crate) fn try_reserve(&self, now: Instant) -> bool {
        let mut caught_up_at = self.caught_up_at.lock().unwrap_or_else(PoisonError::into_inner);
        let with_request = now.max(*caught_up_at) + self.interval;
        let has_room = with_request.duration_since(now) <= self.burst;
        if has_room {
            *caught_up_at = with_request;
        }
        has_room
    }

    /// How long the most recently reserved request must still wait.
    pub(crate) fn backlog(&self, now: Instant) -> Duration {
        let caught_up_at = self.caught_up_at.lock().unwrap_or_else(PoisonError::into_inner);
        caught_up_at.duration_since(now).saturating_sub(self.burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let rate_limiter = RateLimiter::new(4.0, Some(2));
        let now = Instant::now();
        assert_eq!([(); 4].map(|()| rate_limiter.reserve(now).as_millis()), [0, 0, 250, 500]);
        let later = now + Duration::from_secs(60);
        assert_eq!([(); 3].map(|()| rate_limiter.reserve(later).as_millis()), [0, 0, 250]);
    }

    #[test]
    fn a_rate_of_zero_never_waits() {
        let rate_limiter = RateLimiter::new(0.0, Some(1));
        let now = Instant::now();
        assert!((0..1000).all(|_| rate_limiter.reserve(now).is_zero()));
    }
}
