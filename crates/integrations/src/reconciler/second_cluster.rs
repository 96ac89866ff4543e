//! The upgrade of a RayService, during which KubeRay runs a new cluster beside the old one.
//!
//! The service's Workload pays for one cluster, so the new one is queued by itself. Once the old one and its pods have gone,
//! one of the two charges ends. If they are the same, the cluster gives its own Workload up. If they are not, or if an
//! AppWrapper pays for the service, the cluster keeps its Workload and the service's pod sets are *vacated*: their pods are
//! marked as reclaimable, until a cluster runs on them again.

use std::sync::Arc;

use berth_api::Name;
use berth_api::frameworks::{APP_WRAPPER, POD, RAY_CLUSTER, RAY_SERVICE};
use berth_api::kueue::PodSetUpdate;
use berth_api::meta::{Key, Revision};
use berth_core::ownership::ControllerRef;
use berth_workload::conditions::StatusReadings;
use berth_workload::contract::NeededPods;
use berth_workload::pod_sets::PodSet;
use berth_workload::record::WorkloadRecord;

use super::view::{Cover, JobView};
use crate::additions::SUCCESSOR_ANNOTATION;
use crate::record::{ActiveJob, JobRecord};

/// The RayService that controls a job, if the job is one of its clusters.
pub(super) fn service_of(job: &JobRecord) -> Option<Revision> {
    let controller = job.controller.as_deref().filter(|it| job.kind == RAY_CLUSTER && it.is_a(RAY_SERVICE));
    controller.map(ControllerRef::revision)
}

impl<'a> JobView<'a> {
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
        let mut records = workloads.iter().filter_map(|key| self.workloads.record(key));
        let successor = records.find(|it| it.finish.is_none())?.pods_key();
        let annotations = [(SUCCESSOR_ANNOTATION.into(), successor.name.to_string())].into();
        Some(PodSetUpdate { annotations, ..PodSetUpdate::default() })
    }

    /// Whether a job is a RayService's cluster that is to have a Workload of its own.
    pub(super) fn is_queued_cluster(self, job: &JobRecord) -> bool {
        service_of(job).is_some() && (self.is_second_cluster(job) || self.live_workload(&job.revision).is_some())
    }

    /// The queued job above a RayService's cluster, whose queue and priority class the cluster takes if it names none.
    pub(super) fn job_above_cluster(self, job: &JobRecord) -> Option<&'a ActiveJob> {
        let Cover::By(ancestor) = service_of(job).map(|_| self.cover_of(job))? else { return None };
        ancestor.active()
    }

    /// Whether a cluster no longer needs its own Workload, because its service's now pays for it.
    pub(super) fn is_covered_by_service(self, cluster: &JobRecord, own: &WorkloadRecord) -> bool {
        let Some(service) = service_of(cluster).filter(|_| !self.is_second_cluster(cluster)) else { return false };
        let workloads = self.index.workloads_of(&service);
        workloads.iter().filter_map(|key| self.workloads.record(key)).any(|of_service| {
            let Some(held) = of_service.reservation.as_deref().filter(|_| of_service.finish.is_none()) else {
                return false;
            };
            // The pods of an elastic cluster are ungated by its own slice, so it keeps that.
            if own.slice.is_some() {
                return self.replaced_slice(of_service).is_none() && is_being_stopped(of_service);
            }
            let is_placed = !own.placed_requests.is_empty();
            let is_same_charge = own
                .reservation
                .as_deref()
                .is_none_or(|it| it.usage == held.usage && !is_placed && !self.has_former_pods(of_service));
            is_being_stopped(of_service) || (is_same_charge && !is_stored_as_vacated(of_service, &of_service.pod_sets))
        })
    }

    /// The pods that a job needs of its Workload, if it has vacated pod sets.
    pub(super) fn needed_beside_clusters(self, job: &JobRecord, workload: &WorkloadRecord) -> Option<NeededPods> {
        let vacated = match job.kind {
            RAY_SERVICE => self.vacated_pod_sets([(&job.revision, &*workload.pod_sets)], workload),
            APP_WRAPPER => self.vacated_pod_sets(self.wrapped_services(job, workload), workload),
            _ => return None,
        };
        (!vacated.is_empty()).then_some(NeededPods::AllBut(vacated))
    }

    /// The RayServices of an AppWrapper, each with its share of the Workload's pod sets.
    fn wrapped_services<'w>(
        self,
        wrapper: &JobRecord,
        workload: &'w WorkloadRecord,
    ) -> Vec<(&'a Revision, &'w [PodSet])> {
        let wrapped = wrapper.active().into_iter().flat_map(|active| &active.wrapped_services);
        let found = wrapped.filter_map(|wrapped| {
            let service =
                &self.index.job(RAY_SERVICE, &Key::new(&wrapper.revision.key.namespace, &wrapped.name))?.record;
            service.controller.as_ref().filter(|it| it.is(APP_WRAPPER, &wrapper.revision))?;
            Some((&service.revision, workload.pod_sets.get(wrapped.pod_sets.clone())?))
        });
        found.collect()
    }

    /// The names and counts of the pod sets on which none of their service's clusters runs.
    fn vacated_pod_sets<'s>(
        self,
        services: impl IntoIterator<Item = (&'s Revision, &'s [PodSet])>,
        workload: &WorkloadRecord,
    ) -> Vec<(Name, u32)> {
        let vacated = services.into_iter().filter(|(service, pod_sets)| self.has_vacated(service, pod_sets, workload));
        vacated.flat_map(|(_, pod_sets)| pod_sets).map(|set| (set.name.clone(), set.count)).collect()
    }

    fn has_vacated(self, service: &Revision, pod_sets: &[PodSet], workload: &WorkloadRecord) -> bool {
        if !workload.is_reserved || workload.deleted_at.is_some() || workload.status().eviction().is_some() {
            return false;
        }
        let was_vacated = is_stored_as_vacated(workload, pod_sets);
        if !self.is_listed(RAY_CLUSTER) || !self.is_listed(POD) {
            return was_vacated;
        }
        let clusters =
            self.index.children_of(service).filter_map(|(kind, key)| Some(&self.index.job(kind, key)?.record));
        let mut first_clusters = clusters.filter(|it| it.kind == RAY_CLUSTER && !self.is_second_cluster(it)).peekable();
        let pays_for_itself = |cluster: &JobRecord| {
            // A cluster that is being deleted may lose its Workload first.
            let is_leaving = was_vacated && cluster.active().is_some_and(|it| it.deleted_at.is_some());
            is_leaving
                || self.live_workload(&cluster.revision).is_some_and(|own| !self.is_covered_by_service(cluster, own))
        };
        first_clusters.peek().is_some()
            && first_clusters.all(pays_for_itself)
            && (was_vacated || !self.has_former_pods(workload))
    }

    /// Whether a Workload pays for pods whose cluster has gone.
    fn has_former_pods(self, workload: &WorkloadRecord) -> bool {
        let key = &workload.pods_key();
        let is_gone =
            |cluster: &_| self.index.job(RAY_CLUSTER, &Key { name: Arc::clone(cluster), ..key.clone() }).is_none();
        self.pods.clusters_paid_by(key).any(is_gone)
    }

    /// A job's Workload, unless that has finished or is being deleted.
    fn live_workload(self, job: &Revision) -> Option<&'a WorkloadRecord> {
        let mut records = self.index.workloads_of(job).into_iter().filter_map(|key| self.workloads.record(&key));
        records.find(|it| it.finish.is_none() && it.deleted_at.is_none())
    }
}

fn is_being_stopped(workload: &WorkloadRecord) -> bool {
    workload.deleted_at.is_some() || workload.status().eviction().is_some()
}

/// Whether a Workload's status says that no pod of these pod sets is needed.
fn is_stored_as_vacated(workload: &WorkloadRecord, pod_sets: &[PodSet]) -> bool {
    let status = workload.status();
    pod_sets.iter().all(|set| status.reclaimable(&set.name) >= set.count)
}
