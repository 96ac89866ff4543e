//! client-go's rules for leader election, as pure functions that take the time as an argument.

use std::time::{Duration, Instant};

use berth_api::cluster::LeaseSpec;

/// The last seen state of a Lease, timed from when this process saw it change. The holder's own timestamps come from
/// another clock, and are never trusted.
#[derive(Default)]
pub(crate) struct LeaseObserver {
    last: Option<(LeaseSpec, Instant)>,
}

impl LeaseObserver {
    pub(crate) fn observe(&mut self, spec: &LeaseSpec, now: Instant) {
        if self.last.as_ref().is_none_or(|(last, _)| last != spec) {
            self.last = Some((spec.clone(), now));
        }
    }

    /// The Lease's holder and when it expires, or `None` if it is free or has expired.
    pub(crate) fn holder(&self, now: Instant) -> Option<(&str, Instant)> {
        let (spec, seen) = self.last.as_ref()?;
        let until = *seen + Duration::from_secs(spec.lease_duration_seconds.into());
        (!spec.holder_identity.is_empty() && now < until).then_some((&spec.holder_identity, until))
    }
}

/// An unbroken period of leadership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Term {
    pub number: u64,
    pub until: Instant,
}

impl Term {
    /// The term after a successful write of the Lease. Its deadline counts from when the write was sent, because a
    /// standby may have started its own timer at any moment after that.
    pub(crate) fn after_renewal(last: Option<Self>, sent: Instant, answered: Instant, deadline: Duration) -> Self {
        let number = last.map_or(1, |last| last.number + u64::from(last.until <= answered));
        Self { number, until: sent + deadline }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(holder: &str, renewed: &str) -> LeaseSpec {
        LeaseSpec {
            holder_identity: holder.into(),
            lease_duration_seconds: 15,
            renew_time: Some(renewed.into()),
            lease_transitions: 0,
        }
    }

    #[test]
    fn a_lease_expires_by_the_local_clock_alone() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        for renewed in ["1999-01-01T00:00:00Z", "2999-01-01T00:00:00Z"] {
            let mut observer = LeaseObserver::default();
            observer.observe(&spec("a", renewed), at(0));
            observer.observe(&spec("a", renewed), at(10));
            assert_eq!(observer.holder(at(14)), Some(("a", at(15))));
            assert_eq!(observer.holder(at(15)), None);
            observer.observe(&spec("a", "2000-01-01T00:00:00Z"), at(16));
            assert_eq!(observer.holder(at(16)), Some(("a", at(31))));
            observer.observe(&spec("", renewed), at(17));
            assert_eq!(observer.holder(at(17)), None);
        }
    }

    #[test]
    fn a_late_renewal_starts_a_new_term() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let renew = |last, sent, answered| Term::after_renewal(last, at(sent), at(answered), Duration::from_secs(10));
        let first = renew(None, 0, 3);
        assert_eq!(first, Term { number: 1, until: at(10) });
        assert_eq!(renew(Some(first), 8, 9), Term { number: 1, until: at(18) });
        assert_eq!(renew(Some(first), 8, 10), Term { number: 2, until: at(18) });
    }
}
