//! The record of one binding, and the verdict on each of its tasks.

use berth_api::Time;
use berth_api::karmada::{Binding, EvictionTask};
use berth_api::meta::ObjectReference;
use berth_core::{after, duration, truncated};
use jiff::{SignedDuration, Timestamp};

use crate::assessment::Assessment;
use crate::copy::only_copies;
use crate::decision::{KeepReason, ReleaseCause, TaskDecision};
use crate::replacement::ReplacementProblem;

pub(crate) const HOLD_ANNOTATION: &str = "berth.dev/hold-without-replacement";
/// A grace period is short if it is under Karmada's default.
const DEFAULT_GRACE_PERIOD: SignedDuration = SignedDuration::from_mins(10);
/// Only while its task exists does the scheduler avoid the evicted cluster.
const SCHEDULER_ALLOWANCE: SignedDuration = SignedDuration::from_secs(60);
/// How long a target under a hold is given to report that it is adding the replicas that it has been assigned.
const REPORT_ALLOWANCE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Safe,
    /// Exactly as Karmada v1.18.
    Upstream,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub mode: Mode,
    /// For the tasks that have no grace period of their own.
    pub timeout: SignedDuration,
    /// Keeps an expired task while nothing has replaced its copy, unless its binding says otherwise.
    pub holds: bool,
    pub hold_limit: SignedDuration,
}

/// All that is kept of a binding that has tasks.
#[derive(Clone, Debug)]
pub struct Evictions {
    pub(crate) tasks: Vec<EvictionTask>,
    pub(crate) resource: Option<ObjectReference>,
    pub(crate) problem: Option<ReplacementProblem>,
    pub(crate) mode: Mode,
    pub(crate) is_deleting: bool,
    /// A value of the hold annotation that does not parse.
    pub(crate) bad_hold: Option<String>,
    /// The clusters whose tasks do not expire, because nothing else serves.
    only_copies: Vec<String>,
    scheduled_at: Option<Timestamp>,
    timeout: SignedDuration,
    hold: SignedDuration,
}

impl Evictions {
    /// `None` if it has no tasks.
    pub fn of(binding: Binding, settings: &Settings) -> Option<Self> {
        if binding.spec.graceful_eviction_tasks.is_empty() {
            return None;
        }
        let asked = binding.metadata.annotations.get(HOLD_ANNOTATION).filter(|_| settings.mode == Mode::Safe);
        let hold = match asked.map_or(if settings.holds { "true" } else { "false" }, |text| text.trim()) {
            "true" => Ok(settings.hold_limit),
            "false" => Ok(SignedDuration::ZERO),
            text => duration::parse_with_days(text).map_err(|_| truncated(text, 64).to_owned()),
        };
        let keeps_only_copy = settings.mode == Mode::Safe && asked.is_none_or(|text| text.trim() != "false");
        Some(Self {
            only_copies: if keeps_only_copy { only_copies(&binding) } else { Vec::new() },
            scheduled_at: binding.status.last_scheduled_time.as_ref().and_then(Time::get),
            problem: ReplacementProblem::of(&binding, settings.mode),
            mode: settings.mode,
            is_deleting: binding.metadata.is_deleting(),
            timeout: settings.timeout,
            // Whoever wrote it most likely wanted the copy kept.
            hold: hold.clone().unwrap_or(settings.hold_limit),
            bad_hold: hold.err(),
            tasks: binding.spec.graceful_eviction_tasks,
            resource: binding.spec.resource,
        })
    }

    /// A binding that is being deleted gets no verdicts.
    pub fn assess(&self, now: Timestamp) -> Assessment<'_> {
        let decisions = self.tasks.iter().filter(|_| !self.is_deleting).map(|task| self.decide(task, now)).collect();
        Assessment { evictions: self, decisions, now }
    }

    fn decide(&self, task: &EvictionTask, now: Timestamp) -> TaskDecision {
        let Some(stamp) = task.creation_timestamp.as_ref().filter(|stamp| !stamp.is_zero()) else {
            return TaskDecision::Stamp;
        };
        let period =
            task.grace_period_seconds.map_or(self.timeout, |seconds| SignedDuration::from_secs(seconds.into()));
        let (problem, deadline) = match (task.suppress_deletion, &self.problem, stamp.get()) {
            (Some(true), ..) => return TaskDecision::Keep(KeepReason::Confirmation),
            (Some(false), ..) => return TaskDecision::Release(ReleaseCause::Confirmed),
            (None, None, _) => return TaskDecision::Release(ReleaseCause::Replaced),
            (None, Some(_), None) => return TaskDecision::Keep(KeepReason::InvalidTimestamp),
            (None, Some(problem), Some(stamp)) => (problem, after(stamp, period)),
        };
        let (hold_ends, allowance_ends) = (after(deadline, self.hold), after(deadline, SCHEDULER_ALLOWANCE));
        if problem.is_only_scaled_down() {
            // A hold may outlast the scheduling, and then its deadline says nothing of how old the targets' reports are.
            let reported_by = self.scheduled_at.map(|time| after(time, REPORT_ALLOWANCE).min(hold_ends));
            let deadline = deadline.max(reported_by.unwrap_or(deadline));
            return match now <= deadline {
                true => TaskDecision::Keep(KeepReason::Replacement { deadline }),
                false => TaskDecision::Release(ReleaseCause::Replaced),
            };
        }
        match self.mode {
            _ if now <= deadline => TaskDecision::Keep(KeepReason::Replacement { deadline }),
            _ if self.only_copies.contains(&task.from_cluster) => TaskDecision::Keep(KeepReason::OnlyCopy),
            Mode::Safe
                if *problem == ReplacementProblem::Unscheduled
                    && period < DEFAULT_GRACE_PERIOD
                    && now <= allowance_ends =>
            {
                TaskDecision::Keep(KeepReason::Scheduler { until: allowance_ends })
            }
            Mode::Safe if now <= hold_ends => TaskDecision::Keep(KeepReason::Hold { until: hold_ends }),
            Mode::Safe | Mode::Upstream => TaskDecision::Release(ReleaseCause::Expired),
        }
    }
}
