//! The decision on one object: keep it, wait, delete it or hold it.

use berth_core::after;
use jiff::{SignedDuration, Timestamp};

use crate::hold::Hold;
use crate::policy::Rules;
use crate::record::{Progress, Record, Ttl};

/// How far the local clock may differ from the API server's before nothing is deleted.
pub(crate) const MAX_SKEW: SignedDuration = SignedDuration::from_secs(30);

/// One reading of the clock, which is used for a whole step.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: Timestamp,
    /// How far `now` is ahead of the API server's time, if that is known.
    pub skew: Option<SignedDuration>,
}

impl Clock {
    pub fn is_trusted(&self) -> bool {
        self.skew.is_some_and(|skew| skew.abs() <= MAX_SKEW)
    }
}

/// The rule under which an object is due for deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Annotation,
    Field,
    PolicyTtl,
    HistoryLimit,
}

/// The kind of a decision without its details, for counting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CleanupState {
    Kept,
    Waiting,
    Due,
    Deleting,
    Held(&'static str),
}

/// What to do with one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// No TTL or history limit applies.
    Keep,
    /// The object is not due yet. `until` is later than now. If it is `None`, only newer objects can push this one over
    /// the history limit.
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
    /// The object is held until it or its circumstances change, or until the given time.
    Hold(Hold, Option<Timestamp>),
}

impl Decision {
    pub(crate) fn state(&self) -> CleanupState {
        match self {
            Self::Keep => CleanupState::Kept,
            Self::Wait { .. } => CleanupState::Waiting,
            Self::Delete { .. } => CleanupState::Due,
            Self::Deleting { .. } => CleanupState::Deleting,
            Self::Hold(hold, _) => CleanupState::Held(hold.reason()),
        }
    }

    /// When the decision changes by itself, if it does.
    pub(crate) fn review_at(&self) -> Option<Timestamp> {
        match self {
            Self::Wait { until: at } | Self::Deleting { stuck_at: at } | Self::Hold(_, at) => *at,
            Self::Keep | Self::Delete { .. } => None,
        }
    }
}

/// What a decision depends on besides the object and the time.
pub(crate) struct DecisionInputs<'a> {
    /// The winning policy, for an object with no TTL of its own.
    pub policy: Option<&'a Rules>,
    /// Whether the object is over its policy's history limit.
    pub is_surplus: bool,
    pub stuck_after: SignedDuration,
}

/// Decides on one object under its own TTL or its winning policy.
pub(crate) fn decide(record: &Record, inputs: &DecisionInputs, now: Timestamp) -> Decision {
    let outcome = record.outcome();
    let (ttl, has_limit, rule) = match (&record.ttl, inputs.policy) {
        (Ttl::Unusable(hold), _) => return Decision::Hold(Hold::clone(hold), None),
        (Ttl::Annotation(ttl), _) => (Some(*ttl), false, Rule::Annotation),
        (Ttl::Field(ttl), _) => (Some(*ttl), false, Rule::Field),
        (Ttl::Unset { .. }, Some(it)) => (it.ttl(outcome), it.history_limit(outcome).is_some(), Rule::PolicyTtl),
        (Ttl::Never, _) | (Ttl::Unset { .. }, None) => return Decision::Keep,
    };
    let finish = match record.progress {
        Progress::Unfinished => return Decision::Keep,
        Progress::Unrecognized => return Decision::Hold(Hold::UnrecognizedState, None),
        Progress::Finished(_) if ttl.is_none() && !has_limit => return Decision::Keep,
        Progress::Finished(finish) => finish,
    };
    if let Some((since, awaited)) = record.deleting.as_deref() {
        let stuck_at = after(*since, inputs.stuck_after);
        if now < stuck_at {
            return Decision::Deleting { stuck_at: Some(stuck_at) };
        }
        return Decision::Hold(Hold::Stuck(awaited.clone()), None);
    }
    if let Some(tool) = inputs.policy.and_then(|policy| policy.skips(record)) {
        return Decision::Hold(Hold::GitOps(tool), None);
    }
    let finished_at = match finish.time {
        Err(why) => return Decision::Hold(Hold::Untimed(why), None),
        Ok(time) if is_ahead(time, now) => {
            return Decision::Hold(Hold::FinishedInFuture(time.duration_since(now)), Some(after(time, -MAX_SKEW)));
        }
        Ok(time) => time,
    };
    let delete = match ttl.map(|ttl| after(finished_at, ttl)) {
        Some(due_at) if due_at <= now => Decision::Delete { due_at, rule },
        _ if inputs.is_surplus => Decision::Delete { due_at: finished_at, rule: Rule::HistoryLimit },
        until => return Decision::Wait { until },
    };
    record.hold_when_due.as_deref().map_or(delete, |hold| Decision::Hold(hold.clone(), None))
}

/// Whether a finish time lies further in the future than clock skew explains.
pub(crate) fn is_ahead(finished_at: Timestamp, now: Timestamp) -> bool {
    finished_at.duration_since(now) > MAX_SKEW
}
