//! What a member cluster reports of its copy of a resource.

use berth_api::karmada::{Binding, ClusterStatus, EvictionTask};

pub(crate) struct ReportedCopy<'a> {
    reported: &'a ClusterStatus,
    /// Its kind has `availableReplicas`, and leaves that out when it is 0.
    leaves_out_zero: bool,
}

impl<'a> ReportedCopy<'a> {
    /// `None` if the cluster has reported nothing.
    pub(crate) fn on(binding: &'a Binding, cluster: &str) -> Option<Self> {
        let reported = binding.status.aggregated_status.iter().find(|item| item.cluster_name == cluster)?;
        let leaves_out_zero = binding.spec.resource.as_ref().is_some_and(|resource| {
            resource.api_version.starts_with("apps/")
                && ["Deployment", "ReplicaSet", "StatefulSet"].contains(&&*resource.kind)
        });
        Some(Self { reported, leaves_out_zero })
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.reported.health == "Healthy"
    }

    /// At most this many replicas serve. `None` for a kind that does not count them.
    pub(crate) fn available(&self) -> Option<i64> {
        self.ready().or_else(|| self.existing())
    }

    pub(crate) fn has_all_its_replicas(&self) -> bool {
        self.surely_serves() && self.existing().is_some_and(|existing| self.available() >= Some(existing))
    }

    fn surely_serves(&self) -> bool {
        self.is_healthy() && self.available().is_none_or(|available| available > 0)
    }

    /// Whether it could be serving. A Deployment is Unhealthy as soon as one replica is missing, so counts come first.
    fn may_serve(&self) -> bool {
        match self.ready() {
            Some(ready) => ready > 0,
            None => self.reported.health != "Unhealthy" && self.existing() != Some(0),
        }
    }

    fn ready(&self) -> Option<i64> {
        let counts = self.reported.status.as_ref();
        (counts.and_then(|counts| counts.available_replicas.as_i64()))
            .or(self.leaves_out_zero.then_some(0))
            .or_else(|| counts?.ready_replicas.as_i64())
    }

    fn existing(&self) -> Option<i64> {
        self.reported.status.as_ref()?.replicas.as_i64()
    }
}

/// The evicted clusters whose copies may be all that serves. Doubt counts for an old copy, and against a new one.
pub(crate) fn only_copies(binding: &Binding) -> Vec<String> {
    let copy = |cluster| ReportedCopy::on(binding, cluster);
    if binding.spec.clusters.iter().any(|target| copy(&target.name).is_some_and(|it| it.surely_serves())) {
        return Vec::new();
    }
    let kept = binding.spec.graceful_eviction_tasks.iter().filter(|task| !is_purged_directly(task));
    let serving = kept.filter(|task| copy(&task.from_cluster).is_some_and(|it| it.may_serve()));
    serving.map(|task| task.from_cluster.clone()).collect()
}

/// Whether Karmada deletes the old copy at once. Such a task keeps nothing, and holds the new copy back.
pub(crate) fn is_purged_directly(task: &EvictionTask) -> bool {
    task.unknown.get("purgeMode").is_some_and(|mode| mode == "Directly" || mode == "Immediately")
}
