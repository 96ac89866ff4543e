//! Decides when the copy on an evicted cluster may go. Removing a task from its binding is what deletes that copy.

#![forbid(unsafe_code)]

use berth_api::Time;
use berth_api::karmada::{Binding, EvictionTask, RESOURCE_BINDING};
use berth_api::meta::{Kind, ObjectReference, Revision};
use berth_core::after;
use berth_core::write::{Change, Notice};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

/// All that is kept of a binding that has tasks.
#[derive(Clone, Debug)]
pub struct Evictions {
    tasks: Vec<EvictionTask>,
    resource: Option<ObjectReference>,
    /// The scheduler has seen this very generation, and every cluster it chose is healthy.
    replaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The task is new, and its time starts now.
    Stamp,
    /// The task goes at the first moment after `deadline`, unless the replacement is healthy sooner.
    AwaitReplacement {
        deadline: Timestamp,
    },
    /// Only a person can release it, by setting `suppressDeletion` to false.
    AwaitConfirmation,
    /// Its `creationTimestamp` is no time that can be counted from.
    Untimed,
    Release(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Confirmed,
    Expired,
    Replaced,
}

impl Evictions {
    /// `None` if there is nothing to assess.
    pub fn of(Binding { metadata, spec, status }: Binding) -> Option<Self> {
        if metadata.is_deleting() || spec.graceful_eviction_tasks.is_empty() {
            return None;
        }
        let is_healthy = |cluster: &str| {
            let reported = status.aggregated_status.iter().find(|item| item.cluster_name == cluster);
            reported.is_some_and(|item| item.health == "Healthy")
        };
        let replaced = status.scheduler_observed_generation == metadata.generation
            && spec.clusters.iter().all(|target| is_healthy(&target.name));
        Some(Self { tasks: spec.graceful_eviction_tasks, resource: spec.resource, replaced })
    }

    /// `timeout` applies to the tasks that have no grace period of their own.
    pub fn assess(&self, timeout: SignedDuration, now: Timestamp) -> Assessment<'_> {
        let verdicts = self.tasks.iter().map(|task| self.judge(task, timeout, now)).collect();
        Assessment { evictions: self, verdicts, now }
    }

    fn judge(&self, task: &EvictionTask, timeout: SignedDuration, now: Timestamp) -> Verdict {
        let Some(stamp) = task.creation_timestamp.as_ref().filter(|stamp| !stamp.is_zero()) else {
            return Verdict::Stamp;
        };
        let period = task.grace_period_seconds.map_or(timeout, |seconds| SignedDuration::from_secs(seconds.into()));
        match (task.suppress_deletion, stamp.get().map(|stamp| after(stamp, period))) {
            (Some(true), _) => Verdict::AwaitConfirmation,
            (Some(false), _) => Verdict::Release(Cause::Confirmed),
            (None, Some(deadline)) if now > deadline => Verdict::Release(Cause::Expired),
            (None, _) if self.replaced => Verdict::Release(Cause::Replaced),
            (None, Some(deadline)) => Verdict::AwaitReplacement { deadline },
            (None, None) => Verdict::Untimed,
        }
    }
}

/// The verdicts on one binding's tasks, at one reading of the clock.
pub struct Assessment<'a> {
    evictions: &'a Evictions,
    verdicts: Vec<Verdict>,
    now: Timestamp,
}

impl Assessment<'_> {
    /// Each evicted cluster with its verdict, in task order.
    pub fn verdicts(&self) -> impl Iterator<Item = (&str, Verdict)> {
        self.evictions.tasks.iter().map(|task| task.from_cluster.as_str()).zip(self.verdicts.iter().copied())
    }

    /// The write that stamps and removes tasks, unless the list stays as it is.
    pub fn change(&self) -> Option<Change> {
        let kept = self.evictions.tasks.iter().zip(&self.verdicts).filter_map(|(task, verdict)| match verdict {
            Verdict::Release(_) => None,
            Verdict::Stamp => Some(EvictionTask { creation_timestamp: Some(Time::from(self.now)), ..task.clone() }),
            _ => Some(task.clone()),
        });
        let kept: Vec<EvictionTask> = kept.collect();
        (kept != self.evictions.tasks)
            .then(|| Change::Merge(json!({"spec": {"gracefulEvictionTasks": (!kept.is_empty()).then_some(kept)}})))
    }

    /// When the earliest deadline will have passed. Always later than now.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let deadlines = self.verdicts.iter().filter_map(|verdict| match verdict {
            Verdict::AwaitReplacement { deadline } => Some(after(*deadline, SignedDuration::from_nanos(1))),
            _ => None,
        });
        deadlines.min()
    }

    /// Karmada's Events for the released tasks, to be sent once the change is stored.
    pub fn release_notices(&self, kind: Kind, binding: &Revision) -> Vec<Notice> {
        let source = if kind == RESOURCE_BINDING {
            "resource-binding-graceful-eviction-controller"
        } else {
            "cluster-resource-binding-graceful-eviction-controller"
        };
        let subjects = [Some(ObjectReference::to(kind, binding)), self.evictions.resource.clone()];
        let released = self.verdicts().filter(|(_, verdict)| matches!(verdict, Verdict::Release(_)));
        let notices = released.flat_map(|(cluster, _)| {
            subjects.iter().flatten().map(move |about| {
                let message = format!("Evict from cluster {cluster} succeed.");
                let notice = Notice::normal(about.clone(), "EvictWorkloadFromClusterSucceed", message);
                Notice { source: Some(source), ..notice }
            })
        });
        notices.collect()
    }

    /// A warning, if a task can never expire because its stamp is unreadable.
    pub fn untimed_notice(&self, kind: Kind, binding: &Revision) -> Option<Notice> {
        let (cluster, _) = self.verdicts().find(|(_, verdict)| *verdict == Verdict::Untimed)?;
        let message = format!("The task for cluster {cluster} cannot expire: its creationTimestamp is no usable time");
        Some(Notice::warning(ObjectReference::to(kind, binding), "InvalidEvictionTask", message))
    }
}

#[cfg(test)]
mod tests;
