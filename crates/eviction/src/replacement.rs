//! Whether the clusters that a resource has been moved to can do without its old copy.

use berth_api::karmada::{Binding, ReplicaCounts, TargetCluster};
use berth_api::meta::ObjectReference;
use berth_core::{conditions, truncated};

use crate::evictions::Mode;

/// What keeps the replacement from counting as one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Lack {
    /// The scheduler has not acted on this generation, as far as it says.
    Unscheduled,
    /// It has tried, and failed for this reason.
    Unschedulable(String),
    NoTarget,
    Targets(Vec<(String, Shortfall)>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Shortfall {
    Unreported,
    Unhealthy,
    Replicas { available: i64, assigned: i64 },
}

impl Lack {
    pub(crate) fn of(binding: &Binding, mode: Mode) -> Option<Self> {
        let Binding { metadata, spec, status } = binding;
        if status.scheduler_observed_generation != metadata.generation {
            let failure = conditions::find_false(&status.conditions, "Scheduled");
            return Some(failure.map_or(Self::Unscheduled, |it| Self::Unschedulable(truncated(&it.reason, 64).into())));
        }
        if spec.clusters.is_empty() && mode == Mode::Safe {
            return Some(Self::NoTarget);
        }
        let short =
            spec.clusters.iter().filter_map(|target| Some((target.name.clone(), shortfall(binding, target, mode)?)));
        Some(short.collect::<Vec<_>>()).filter(|short| !short.is_empty()).map(Self::Targets)
    }

    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Unscheduled => "AwaitingScheduler",
            Self::Unschedulable(_) | Self::NoTarget => "NoTargetCluster",
            Self::Targets(short) if short.iter().any(|(_, it)| matches!(it, Shortfall::Replicas { .. })) => {
                "AwaitingReplicas"
            }
            Self::Targets(_) => "AwaitingHealth",
        }
    }
}

fn shortfall(binding: &Binding, target: &TargetCluster, mode: Mode) -> Option<Shortfall> {
    let Some(reported) = binding.status.aggregated_status.iter().find(|item| item.cluster_name == target.name) else {
        return Some(Shortfall::Unreported);
    };
    let assigned = i64::from(target.replicas);
    match available(binding.spec.resource.as_ref(), reported.status.as_ref()) {
        // Health may date from before the replicas were added.
        Some(available) if available < assigned && mode == Mode::Safe => {
            Some(Shortfall::Replicas { available, assigned })
        }
        _ => (reported.health != "Healthy").then_some(Shortfall::Unhealthy),
    }
}

/// At most this many replicas serve. `None` for a kind that does not count them.
fn available(resource: Option<&ObjectReference>, counts: Option<&ReplicaCounts>) -> Option<i64> {
    let leaves_out_zero = resource.is_some_and(|resource| {
        resource.api_version.starts_with("apps/")
            && ["Deployment", "ReplicaSet", "StatefulSet"].contains(&&*resource.kind)
    });
    (counts.and_then(|counts| counts.available_replicas.as_i64()))
        .or(leaves_out_zero.then_some(0))
        .or_else(|| counts?.ready_replicas.as_i64())
        .or_else(|| counts?.replicas.as_i64())
}

impl std::fmt::Display for Lack {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const MOST_NAMED: usize = 5;
        let short = match self {
            Self::Unscheduled => return write!(formatter, "the scheduler has not acknowledged the binding"),
            Self::Unschedulable(reason) => return write!(formatter, "the scheduler has found no place ({reason})"),
            Self::NoTarget => return write!(formatter, "there is no target cluster"),
            Self::Targets(short) => short,
        };
        let named = short.iter().take(MOST_NAMED).map(|(cluster, shortfall)| match shortfall {
            Shortfall::Unreported => format!("cluster {cluster} has not reported"),
            Shortfall::Unhealthy => format!("cluster {cluster} is not healthy"),
            Shortfall::Replicas { available, assigned } => {
                format!("cluster {cluster} lacks {} of {assigned} replicas", assigned.saturating_sub(*available))
            }
        });
        let rest = (short.len() > MOST_NAMED).then(|| format!("{} more fall short", short.len() - MOST_NAMED));
        write!(formatter, "{}", named.chain(rest).collect::<Vec<_>>().join(", "))
    }
}
