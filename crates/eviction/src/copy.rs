//! What a member cluster reports of its copy of a resource.

use berth_api::karmada::{Binding, ClusterStatus, EvictionTask};

/// One cluster's entry in a binding's `aggregatedStatus`.
pub(crate) struct ReportedCopy<'a> {
    reported: &'a ClusterStatus,
    /// Whether the kind has `availableReplicas` and omits it when it is 0, as a Deployment does.
    leaves_out_zero: bool,
}

impl<'a> ReportedCopy<'a> {
    /// The copy on `cluster`, or `None` if that cluster has reported nothing.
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

    /// An upper bound on the replicas that serve. `None` for a kind that does not count replicas.
    pub(crate) fn available(&self) -> Option<i64> {
        self.ready().or_else(|| self.existing())
    }

    pub(crate) fn has_all_its_replicas(&self) -> bool {
        self.surely_serves() && self.existing().is_some_and(|existing| self.available() >= Some(existing))
    }

    fn surely_serves(&self) -> bool {
        self.is_healthy() && self.available().is_none_or(|available| available > 0)
    }

    /// Whether the copy could be serving. Replica counts outrank health, because a Deployment is Unhealthy as soon as
    /// one replica is missing.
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

/// The evicted clusters whose copies may be the only ones that serve. When in doubt, an old copy counts as serving and
/// a new one does not.
pub(crate) fn only_copies(binding: &Binding) -> Vec<String> {
    let copy = |cluster| ReportedCopy::on(binding, cluster);
    if binding.spec.clusters.iter().any(|target| copy(&target.name).is_some_and(|it| it.surely_serves())) {
        return Vec::new();
    }
    let kept = binding.spec.graceful_eviction_tasks.iter().filter(|task| !is_purged_directly(task));
    let serving = kept.filter(|task| copy(&task.from_cluster).is_some_and(|it| it.may_serve()));
    serving.map(|task| task.from_cluster.clone()).collect()
}

/// Whether Karmada deletes the old copy at once. Such a task protects no copy, and only delays the start of the new
/// one.
pub(crate) fn is_purged_directly(task: &EvictionTask) -> bool {
    task.unknown.get("purgeMode").is_some_and(|mode| mode == "Directly" || mode == "Immediately")
}
