use jiff::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskDecision {
    /// The task is new, and its time starts now.
    Stamp,
    Keep(KeepReason),
    Release(ReleaseCause),
}

/// Each time is the last at which the task is kept for this reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepReason {
    Replacement {
        deadline: Timestamp,
    },
    /// The deadline has passed before the scheduler has tried once.
    Scheduler {
        until: Timestamp,
    },
    /// The deadline has passed with no replacement, and the operator prefers the old copy to none.
    Hold {
        until: Timestamp,
    },
    /// The deadline has passed, and nothing serves but the old copy.
    OnlyCopy,
    /// Only a person can release it, by setting `suppressDeletion` to false.
    Confirmation,
    /// Its `creationTimestamp` is no time that can be counted from.
    InvalidTimestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseCause {
    Confirmed,
    /// With no working replacement.
    Expired,
    Replaced,
}

impl KeepReason {
    pub(crate) fn end(self) -> Option<Timestamp> {
        match self {
            Self::Replacement { deadline: end } | Self::Scheduler { until: end } | Self::Hold { until: end } => {
                Some(end)
            }
            Self::OnlyCopy | Self::Confirmation | Self::InvalidTimestamp => None,
        }
    }
}
