//! What can be decided about one eviction task.

use jiff::Timestamp;

/// The decision on one eviction task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskDecision {
    /// Set the `creationTimestamp` of a new task, which starts its grace period.
    Stamp,
    Keep(KeepReason),
    /// Remove the task, so that Karmada deletes the old copy.
    Release(ReleaseCause),
}

/// Why a task is kept. Each time is the last instant at which the reason applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepReason {
    Replacement {
        deadline: Timestamp,
    },
    /// The deadline has passed before the scheduler's first attempt.
    Scheduler {
        until: Timestamp,
    },
    /// The deadline has passed with no replacement, and a hold was asked for by flag or annotation.
    Hold {
        until: Timestamp,
    },
    /// The deadline has passed, but the old copy is the only one that serves.
    OnlyCopy,
    /// `suppressDeletion` is true. Only a person can release the task, by setting it to false.
    Confirmation,
    /// The task's `creationTimestamp` cannot be parsed, so it has no deadline.
    InvalidTimestamp,
}

/// Why a task is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseCause {
    /// A person has set `suppressDeletion` to false.
    Confirmed,
    /// The deadline has passed with no working replacement.
    Expired,
    /// The target clusters have a working replacement.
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
