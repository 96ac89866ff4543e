//! The upgrade of a RayService, during which KubeRay runs a new cluster beside the old one.
//!
//! The service's Workload pays for one cluster. So the new one is queued by itself, and gives its own Workload up once the
//! old one has gone.

use berth_api::frameworks::{RAY_CLUSTER, RAY_SERVICE};
use berth_api::kueue::PodSetUpdate;
use berth_api::meta::Revision;
use berth_core::ownership::ControllerRef;
use berth_workload::conditions::StatusReadings;
use berth_workload::record::WorkloadRecord;

use super::view::JobView;
use crate::additions::SUCCESSOR_ANNOTATION;
use crate::record::{ActiveJob, JobRecord};

/// The RayService that controls a job, if the job is one of its clusters.
pub(super) fn service_of(job: &JobRecord) -> Option<Revision> {
    let controller = job.controller.as_deref().filter(|it| job.kind == RAY_CLUSTER && it.is_a(RAY_SERVICE));
    controller.map(ControllerRef::revision)
}

impl JobView<'_> {
    /// Whether a job is a RayService's cluster beside an older one that still runs.
    pub(super) fn is_second_cluster(self, job: &JobRecord) -> bool {
        let (Some(service), Some(own)) = (service_of(job), job.active()) else { return false };
        let runs = |cluster: &ActiveJob| !cluster.is_suspended || cluster.pods.any_active;
        self.index.children_of(&service).any(|(kind, key)| {
            let sibling = self.index.job(kind, key).and_then(|it| it.record.active());
            sibling.is_some_and(|it| runs(it) && (it.created_at, key) < (own.created_at, &job.revision.key))
        })
    }

    /// What tells the pods of a RayService's cluster which Workload is to pay for them after the cluster's own.
    pub(super) fn successor_mark(self, job: &JobRecord) -> Option<PodSetUpdate> {
        let workloads = self.index.workloads_of(&service_of(job)?);
        let successor =
            workloads.iter().find(|key| self.workloads.record(key).is_some_and(|it| it.finish.is_none()))?;
        let annotations = [(SUCCESSOR_ANNOTATION.into(), successor.name.to_string())].into();
        Some(PodSetUpdate { annotations, ..PodSetUpdate::default() })
    }

    /// Whether a cluster no longer needs its own Workload, because its service's now pays for it.
    pub(super) fn is_covered_by_service(self, cluster: &JobRecord, own: &WorkloadRecord) -> bool {
        let Some(service) = service_of(cluster).filter(|_| !self.is_second_cluster(cluster)) else { return false };
        let workloads = self.index.workloads_of(&service);
        workloads.iter().filter_map(|key| self.workloads.record(key)).any(|of_service| {
            let Some(held) = of_service.reservation.as_deref().filter(|_| of_service.finish.is_none()) else {
                return false;
            };
            // A cluster that was given other flavors, or nodes of its own, keeps those unless its service is being stopped.
            let is_placed = !own.placed_requests.is_empty();
            let is_same_charge = own.reservation.as_deref().is_none_or(|it| it.usage == held.usage && !is_placed);
            is_same_charge || of_service.deleted_at.is_some() || of_service.status().eviction().is_some()
        })
    }
}
