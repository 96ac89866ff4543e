//! What becomes of one object, under the terms that apply to it.

use berth_core::after;
use jiff::{SignedDuration, Timestamp};

use crate::hold::Hold;
use crate::policy::Rules;
use crate::record::{Progress, Record, Ttl};

/// How far clocks may differ before nothing is deleted.
pub(crate) const MOST_SKEW: SignedDuration = SignedDuration::from_secs(30);

/// One reading of the time, used for a whole decision.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: Timestamp,
    /// How far `now` is ahead of the API server, if that is known.
    pub skew: Option<SignedDuration>,
}

impl Clock {
    pub fn is_trusted(&self) -> bool {
        self.skew.is_some_and(|skew| skew.abs() <= MOST_SKEW)
    }
}

/// What makes an object due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Annotation,
    Field,
    PolicyTtl,
    HistoryLimit,
}

/// A verdict without its particulars, for counting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Kept,
    Waiting,
    Due,
    Deleting,
    Held(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Nothing says that it should go.
    Keep,
    /// `until` is later than now. Without it, newer objects must push this one over the history limit.
    Wait {
        until: Option<Timestamp>,
    },
    Delete {
        due_at: Timestamp,
        rule: Rule,
    },
    Deleting {
        stuck_at: Option<Timestamp>,
    },
    /// Until the object or its circumstances change, or the time given.
    Hold(Hold, Option<Timestamp>),
}

impl Verdict {
    pub(crate) fn standing(&self) -> Standing {
        match self {
            Self::Keep => Standing::Kept,
            Self::Wait { .. } => Standing::Waiting,
            Self::Delete { .. } => Standing::Due,
            Self::Deleting { .. } => Standing::Deleting,
            Self::Hold(hold, _) => Standing::Held(hold.reason()),
        }
    }

    pub(crate) fn review_at(&self) -> Option<Timestamp> {
        match self {
            Self::Wait { until: at } | Self::Deleting { stuck_at: at } | Self::Hold(_, at) => *at,
            Self::Keep | Self::Delete { .. } => None,
        }
    }
}

pub(crate) struct Terms<'a> {
    /// The one that wins, for an object with no TTL of its own.
    pub policy: Option<&'a Rules>,
    /// More objects than its history limit have finished since this one.
    pub is_surplus: bool,
    pub stuck_after: SignedDuration,
}

pub(crate) fn judge(record: &Record, terms: &Terms, now: Timestamp) -> Verdict {
    let outcome = record.outcome();
    let (ttl, has_limit, rule) = match (&record.ttl, terms.policy) {
        (Ttl::Unusable(hold), _) => return Verdict::Hold(Hold::clone(hold), None),
        (Ttl::Annotation(ttl), _) => (Some(*ttl), false, Rule::Annotation),
        (Ttl::Field(ttl), _) => (Some(*ttl), false, Rule::Field),
        (Ttl::Unset { .. }, Some(it)) => (it.ttl(outcome), it.history_limit(outcome).is_some(), Rule::PolicyTtl),
        (Ttl::Never, _) | (Ttl::Unset { .. }, None) => return Verdict::Keep,
    };
    let finish = match record.progress {
        Progress::Unfinished => return Verdict::Keep,
        Progress::Unrecognized => return Verdict::Hold(Hold::UnrecognizedState, None),
        Progress::Finished(_) if ttl.is_none() && !has_limit => return Verdict::Keep,
        Progress::Finished(finish) => finish,
    };
    if let Some((since, awaited)) = record.deleting.as_deref() {
        let stuck_at = after(*since, terms.stuck_after);
        if now < stuck_at {
            return Verdict::Deleting { stuck_at: Some(stuck_at) };
        }
        return Verdict::Hold(Hold::Stuck(awaited.clone()), None);
    }
    if let Some(tool) = terms.policy.and_then(|policy| policy.skips(record)) {
        return Verdict::Hold(Hold::GitOps(tool), None);
    }
    let finished_at = match finish.time {
        Err(why) => return Verdict::Hold(Hold::Untimed(why), None),
        Ok(time) if is_ahead(time, now) => {
            return Verdict::Hold(Hold::FinishedInFuture(time.duration_since(now)), Some(after(time, -MOST_SKEW)));
        }
        Ok(time) => time,
    };
    let delete = match ttl.map(|ttl| after(finished_at, ttl)) {
        Some(due_at) if due_at <= now => Verdict::Delete { due_at, rule },
        _ if terms.is_surplus => Verdict::Delete { due_at: finished_at, rule: Rule::HistoryLimit },
        until => return Verdict::Wait { until },
    };
    record.restraint.as_deref().map_or(delete, |hold| Verdict::Hold(hold.clone(), None))
}

pub(crate) fn is_ahead(finished_at: Timestamp, now: Timestamp) -> bool {
    finished_at.duration_since(now) > MOST_SKEW
}
