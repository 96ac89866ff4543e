//! Has it finished, how, and when?

mod job;
mod jobset;
mod kinds;
mod pod;
mod start;
mod table;
mod workload;

use berth_api::meta::Condition;
use jiff::Timestamp;

pub use self::kinds::{Reader, known_kinds, lifecycle_of};
pub use self::pod::pod_phase;
pub use self::start::started_at;
pub use self::table::Table;
use crate::conditions;

/// A kind whose lifecycle berth can read.
pub trait Work {
    fn lifecycle(&self) -> Lifecycle;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lifecycle {
    pub phase: Phase,
    /// The condition that settled the phase, if one did.
    pub deciding: Option<Condition>,
    /// Jobs of a JobSet; pods at one time of a Job or Workload; 0 for other kinds.
    pub declared_children: u64,
    /// `None` until the kind's controller has reported: unreported is not zero.
    pub observed_children: Option<Children>,
}

impl From<Phase> for Lifecycle {
    fn from(phase: Phase) -> Self {
        Self { phase, deciding: None, declared_children: 0, observed_children: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Pending,
    /// Started and not finished. Its pods need not be running.
    Active,
    Suspended,
    Finished(Finish),
    /// Its controller has reported nothing to go by.
    Unknown,
    /// It reports a state that berth does not know, so its phase is unknown too.
    Unrecognized,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finish {
    pub outcome: FinishOutcome,
    pub time: Result<Timestamp, Untimed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FinishOutcome {
    Succeeded,
    Failed,
    /// A Workload ended for a reason of its own, which says nothing of how its job went.
    Undetermined,
}

/// Why a finish has no time. Nothing else, such as the creation time, stands in for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Untimed {
    #[error("no condition says when it finished")]
    NoCondition,
    #[error("its terminalState and its conditions disagree on how it finished")]
    Conflict,
    #[error("the condition that finished it has no usable lastTransitionTime")]
    NoTransitionTime,
    #[error("its status does not say when it finished")]
    NoTime,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Children {
    pub ready: u64,
    pub active: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub suspended: u64,
}

impl Children {
    fn any(self) -> bool {
        self != Self::default()
    }
}

/// A phase and the condition that settled it.
type Reading<'a> = (Phase, Option<&'a Condition>);

fn finished_by(condition: &Condition, outcome: FinishOutcome) -> Reading<'_> {
    let time = conditions::since(condition).ok_or(Untimed::NoTransitionTime);
    (Phase::Finished(Finish { outcome, time }), Some(condition))
}

/// Failure outranks success, whatever their order in the list.
fn finished<'a>(conditions: &'a [Condition], success: &str) -> Option<Reading<'a>> {
    [("Failed", FinishOutcome::Failed), (success, FinishOutcome::Succeeded)]
        .into_iter()
        .find_map(|(r#type, outcome)| Some(finished_by(conditions::find_true(conditions, r#type)?, outcome)))
}

/// The phase of the first listed condition that is True.
fn first_true<'a>(conditions: &'a [Condition], rows: &[(&str, Phase)]) -> Option<Reading<'a>> {
    rows.iter().find_map(|(r#type, phase)| Some((*phase, Some(conditions::find_true(conditions, r#type)?))))
}

#[cfg(test)]
mod framework_tests;
#[cfg(test)]
mod tests;
