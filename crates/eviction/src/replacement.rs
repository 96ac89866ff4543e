//! The check of whether the target clusters have a working replacement for an old copy.

use berth_api::karmada::{Binding, TargetCluster};
use berth_core::{conditions, truncated};

use crate::copy::ReportedCopy;
use crate::evictions::Mode;

/// Why a binding has no working replacement yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ReplacementProblem {
    /// The scheduler has not acknowledged this generation of the binding.
    Unscheduled,
    /// The scheduler has tried and failed, for this reason.
    Unschedulable(String),
    NoTarget,
    Targets(Vec<(String, TargetProblem)>),
}

/// Why the copy on one target cluster does not count as a replacement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TargetProblem {
    Unreported,
    Unhealthy,
    Replicas {
        available: i64,
        assigned: i64,
    },
    /// The copy is healthy and has all the replicas that it wants, but fewer than it was assigned. Either its own
    /// autoscaler wants fewer, or it has not yet heard of the assignment.
    ScaledDown {
        available: i64,
        assigned: i64,
    },
}

impl ReplacementProblem {
    pub(crate) fn of(binding: &Binding, mode: Mode) -> Option<Self> {
        let Binding { metadata, spec, status } = binding;
        if status.scheduler_observed_generation != metadata.generation {
            let failure = conditions::find_false(&status.conditions, "Scheduled");
            return Some(failure.map_or(Self::Unscheduled, |it| Self::Unschedulable(truncated(&it.reason, 64).into())));
        }
        if spec.clusters.is_empty() && mode == Mode::Safe {
            return Some(Self::NoTarget);
        }
        let lagging = spec
            .clusters
            .iter()
            .filter_map(|target| Some((target.name.clone(), target_problem(binding, target, mode)?)));
        Some(lagging.collect::<Vec<_>>()).filter(|lagging| !lagging.is_empty()).map(Self::Targets)
    }

    /// Whether the only problem is that some healthy targets run fewer replicas than assigned, by their own choice.
    pub(crate) fn is_only_scaled_down(&self) -> bool {
        matches!(self, Self::Targets(lagging) if lagging.iter().all(|(_, it)| matches!(it, TargetProblem::ScaledDown { .. })))
    }

    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Unscheduled => "AwaitingScheduler",
            Self::Unschedulable(_) | Self::NoTarget => "NoTargetCluster",
            Self::Targets(lagging)
                if lagging
                    .iter()
                    .any(|(_, it)| matches!(it, TargetProblem::Replicas { .. } | TargetProblem::ScaledDown { .. })) =>
            {
                "AwaitingReplicas"
            }
            Self::Targets(_) => "AwaitingHealth",
        }
    }
}

fn target_problem(binding: &Binding, target: &TargetCluster, mode: Mode) -> Option<TargetProblem> {
    let Some(copy) = ReportedCopy::on(binding, &target.name) else { return Some(TargetProblem::Unreported) };
    let assigned = i64::from(target.replicas);
    // Check replicas before health, since a Healthy report may date from before the replicas were added.
    match copy.available().filter(|available| *available < assigned && mode == Mode::Safe) {
        Some(available) if copy.has_all_its_replicas() => Some(TargetProblem::ScaledDown { available, assigned }),
        Some(available) => Some(TargetProblem::Replicas { available, assigned }),
        None => (!copy.is_healthy()).then_some(TargetProblem::Unhealthy),
    }
}

impl std::fmt::Display for ReplacementProblem {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const MAX_NAMED: usize = 5;
        let lagging = match self {
            Self::Unscheduled => return write!(formatter, "the scheduler has not acknowledged the binding"),
            Self::Unschedulable(reason) => return write!(formatter, "the scheduler has found no cluster ({reason})"),
            Self::NoTarget => return write!(formatter, "there is no target cluster"),
            Self::Targets(lagging) => lagging,
        };
        let named = lagging.iter().take(MAX_NAMED).map(|(cluster, target_problem)| match target_problem {
            TargetProblem::Unreported => format!("cluster {cluster} has not reported"),
            TargetProblem::Unhealthy => format!("cluster {cluster} is not healthy"),
            TargetProblem::ScaledDown { available, assigned } => {
                format!("cluster {cluster} is healthy with {available} of {assigned} replicas, and may yet add more")
            }
            TargetProblem::Replicas { available, assigned } => {
                format!("cluster {cluster} lacks {} of {assigned} replicas", assigned.saturating_sub(*available))
            }
        });
        let rest =
            (lagging.len() > MAX_NAMED).then(|| format!("{} more clusters are not ready", lagging.len() - MAX_NAMED));
        write!(formatter, "{}", named.chain(rest).collect::<Vec<_>>().join(", "))
    }
}
