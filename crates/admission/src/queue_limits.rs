//! What the ClusterQueues can give at most, for judging a job that has no Workload yet.

use berth_api::meta::Key;
use berth_core::selector::selects;
use berth_workload::pending_reason::PendingReason;
use berth_workload::pod_sets::PodSet;
use berth_workload::requests::TotalRequests;

use crate::catalog::Catalog;
use crate::layout;
use crate::scheduler::cluster_queue::ClusterQueues;
use crate::scheduler::diagnosis::never_fits;
use crate::scheduler::quota_tree::QuotaTree;
use crate::settings::AdmissionSettings;

/// The queues and cohorts without any usage. It is apart from the scheduler's own tree, which only a leader keeps up.
pub struct QueueLimits {
    queues: ClusterQueues,
    tree: QuotaTree,
}

impl QueueLimits {
    pub fn of(catalog: &Catalog) -> Self {
        let (queues, tree) = layout::rebuild(catalog);
        Self { queues, tree }
    }

    /// Why a LocalQueue would not admit these pod sets even if nothing else ran. `None` if it would, and if it is missing
    /// or inactive, which says nothing about them.
    pub fn refusal(
        &self,
        local_queue: &Key,
        pod_sets: &[PodSet],
        catalog: &Catalog,
        settings: &AdmissionSettings,
    ) -> Option<PendingReason> {
        let queue = layout::active_queue_behind(local_queue, catalog, &self.queues).ok()?;
        let labels = catalog.namespaces.get(&local_queue.namespace)?;
        if !queue.spec.namespace_selector.as_ref().is_some_and(|selector| selects(selector, labels)) {
            return Some(PendingReason::NamespaceNotSelected(queue.name.clone()));
        }
        let defaults = catalog.request_defaults(&local_queue.namespace, settings);
        let mut requests = TotalRequests::of(pod_sets, |_| 0, &defaults).ok()?;
        if settings.resources.ignores_undeclared {
            requests.set_aside_undeclared(|it| queue.resource_groups.iter().any(|group| group.resources.contains(it)));
        }
        never_fits(&requests, queue, &self.tree)
    }
}
