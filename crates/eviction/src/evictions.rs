//! What is kept of one binding, and the rules that decide on each of its tasks. The counterpart in Karmada is
//! `assessEvictionTasks`.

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
/// Karmada's default grace period. Only a shorter one is extended by [`SCHEDULER_ALLOWANCE`].
const DEFAULT_GRACE_PERIOD: SignedDuration = SignedDuration::from_mins(10);
/// The extra time that a task with a short grace period waits for the scheduler. The scheduler avoids the evicted
/// cluster only while the task exists.
const SCHEDULER_ALLOWANCE: SignedDuration = SignedDuration::from_secs(60);
/// How long after scheduling a target cluster has to report that it is adding its newly assigned replicas. It applies
/// only during a hold.
const REPORT_ALLOWANCE: SignedDuration = SignedDuration::from_secs(60);

/// The rules that `--assessment` selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Karmada's rules, with safeguards against deleting a copy that nothing has replaced.
    Safe,
    /// Decide exactly as Karmada v1.18 does, without berth's safeguards.
    Upstream,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub mode: Mode,
    /// The grace period of tasks that have none of their own.
    pub timeout: SignedDuration,
    /// Whether to keep an expired task while nothing has replaced its copy. A binding's annotation overrides this.
    pub holds: bool,
    pub hold_limit: SignedDuration,
}

/// The eviction tasks of one binding, with all that is needed to decide on them.
#[derive(Clone, Debug)]
pub struct Evictions {
    pub(crate) tasks: Vec<EvictionTask>,
    pub(crate) resource: Option<ObjectReference>,
    pub(crate) problem: Option<ReplacementProblem>,
    pub(crate) mode: Mode,
    pub(crate) is_deleting: bool,
    /// The value of the hold annotation, if it does not parse.
    pub(crate) bad_hold: Option<String>,
    /// The clusters whose tasks do not expire, because no other copy serves.
    only_copies: Vec<String>,
    scheduled_at: Option<Timestamp>,
    timeout: SignedDuration,
    hold: SignedDuration,
}

impl Evictions {
    /// Reads a binding. Returns `None` if it has no tasks.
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
            // An invalid annotation counts as true: whoever wrote it most likely wanted the copy kept.
            hold: hold.clone().unwrap_or(settings.hold_limit),
            bad_hold: hold.err(),
            tasks: binding.spec.graceful_eviction_tasks,
            resource: binding.spec.resource,
        })
    }

    /// Decides on each task. A binding that is being deleted gets no decisions.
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
            // Under a hold, scheduling may happen after the deadline, so the targets' reports may predate it. Give them
            // time to report again.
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
