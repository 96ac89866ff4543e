//! Takes in the changes that the watches deliver, and marks what each of them concerns.

use berth_api::frameworks::{POD, RAY_CLUSTER, RAY_SERVICE, TRAIN_JOB};
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Metadata};
use berth_core::ownership::ControllerRef;
use berth_core::pending_write::PendingWrite;
use berth_workload::action::Subject;
use berth_workload::record::WorkloadRecord;
use berth_workload::store::WorkloadStore;
use jiff::Timestamp;

use super::children::lets_children_run;
use super::{JobReconciler, second_cluster};
use crate::dirty_set::DirtySet;
use crate::job_index::JobEntry;
use crate::pod_groups::managed_pod::{GroupKey, ManagedPod};
use crate::pods::PodRecord;
use crate::record::{JobRecord, JobState};
use crate::registry;

impl JobReconciler {
    pub fn store_namespace(&mut self, namespace: &Metadata) {
        self.environment.store_namespace(namespace, &self.settings);
    }

    /// Stores a version of a Workload. Returns its key, and whatever had that name before.
    pub fn store_workload(
        &mut self,
        record: WorkloadRecord,
        workloads: &mut WorkloadStore,
        dirty: &mut DirtySet,
        now: Timestamp,
    ) -> (Key, Option<WorkloadRecord>) {
        let (key, earlier) = workloads.store(record);
        let Some(record) = workloads.record(&key) else { return (key, earlier) };
        if let Some(earlier) = &earlier {
            self.index.unlink(earlier);
            self.mark_controller(earlier.controller.as_deref(), dirty);
            self.mark_chain(earlier, dirty);
            let pods = self.view(workloads).pods_of(record);
            match earlier.is_same_object(record) {
                true => self.endings.note_if_cleared((earlier, record), pods, now),
                false => self.endings.forget(&key),
            }
        }
        self.index.link(record);
        self.mark_chain(record, dirty);
        self.mark_controller(record.controller.as_deref(), dirty);
        dirty.mark_all(self.index.awaiting(&key));
        dirty.mark_all(self.index.pod_groups.observe_workload(&key, workloads).iter());
        dirty.mark_new_version((WORKLOAD, key.clone()));
        if let Some(parent) = record.controller.as_deref().map(ControllerRef::revision)
            && let descendants = self.index.descendants_of(&parent)
            && !descendants.is_empty()
            && (earlier.is_none() || !lets_children_run(record))
        {
            dirty.mark_all(descendants);
        }
        (key, earlier)
    }

    pub fn remove_workload(
        &mut self,
        key: &Key,
        workloads: &mut WorkloadStore,
        dirty: &mut DirtySet,
    ) -> Option<WorkloadRecord> {
        let record = workloads.remove(key)?;
        self.index.unlink(&record);
        self.endings.forget(key);
        self.mark_chain(&record, dirty);
        self.mark_controller(record.controller.as_deref(), dirty);
        if let Some(parent) = &record.controller {
            dirty.mark_all(self.index.descendants_of(&parent.revision()));
        }
        dirty.forget(&(WORKLOAD, key.clone()));
        dirty.mark_all(self.index.pod_groups.observe_workload(key, workloads).iter());
        Some(record)
    }

    /// Stores a version of a job. Returns the Workloads whose job is now known to have finished or gone.
    pub fn store_job(
        &mut self,
        mut record: JobRecord,
        workloads: &mut WorkloadStore,
        dirty: &mut DirtySet,
    ) -> Vec<Key> {
        if let JobState::Active(active) = &mut record.state {
            workloads.share_pod_sets(&mut active.pod_sets);
        }
        let subject = (record.kind, record.revision.key.clone());
        let stored = self.index.job(subject.0, &subject.1).map(|job| &job.record);
        let is_replaced = stored.is_some_and(|earlier| earlier.revision.uid != record.revision.uid);
        let mut ended = if is_replaced { self.remove_job(&subject, workloads, dirty) } else { Vec::new() };

        let earlier = self.index.remove(subject.0, &subject.1);
        let standing =
            |job: &JobRecord| (job.has_queue_label, job.active().is_some(), job.is_exempt(), job.controller.clone());
        if earlier.as_ref().is_none_or(|earlier| standing(&earlier.record) != standing(&record)) {
            dirty.mark_all(self.index.descendants_of(&record.revision));
            self.mark_ancestors(earlier.as_ref().and_then(|it| it.record.controller.as_deref()), dirty);
        }
        self.mark_ancestors(record.controller.as_deref(), dirty);
        self.mark_clusters_beside(&record, dirty);
        if record.finished_at().is_some() {
            ended.extend(self.index.workloads_of(&record.revision));
        }
        let parent = record.controller.clone();
        let earlier_parent = earlier.as_ref().and_then(|earlier| earlier.record.controller.clone());
        let creation = earlier.and_then(|earlier| earlier.creation);
        self.index.insert(JobEntry { record, pending_write: PendingWrite::default(), creation });
        if subject.0 == TRAIN_JOB {
            self.complete_train_job(&subject.1, dirty);
        }
        self.index.take_cluster_counts(subject.0, &subject.1);
        [&parent, &earlier_parent].into_iter().for_each(|it| self.index.follow_ray_cluster(subject.0, it.as_deref()));
        self.follow_job_set(subject.0, [parent, earlier_parent], dirty);
        dirty.mark_new_version(subject);
        ended
    }

    /// Returns the Workloads that the job had.
    pub fn remove_job(&mut self, subject: &Subject, workloads: &mut WorkloadStore, dirty: &mut DirtySet) -> Vec<Key> {
        let Some(JobEntry { record, .. }) = self.index.remove(subject.0, &subject.1) else { return Vec::new() };
        let its_workloads = self.index.workloads_of(&record.revision);
        // A finish cannot be undone, so it is remembered. An unfinished job counts as gone only once the API server
        // confirms it.
        if let JobState::Finished(finish) = &record.state {
            for workload in &its_workloads {
                self.endings.set_ending(workload, finish.reason, finish.message.to_string());
            }
        }
        dirty.mark_workloads(its_workloads.iter().cloned());
        self.mark_ancestors(record.controller.as_deref(), dirty);
        self.mark_clusters_beside(&record, dirty);
        dirty.mark_all(self.index.descendants_of(&record.revision));
        self.index.follow_ray_cluster(record.kind, record.controller.as_deref());
        self.follow_job_set(record.kind, [record.controller], dirty);
        dirty.forget(subject);
        workloads.note_removal();
        its_workloads
    }

    pub fn store_pod(&mut self, record: PodRecord, workloads: &WorkloadStore, dirty: &mut DirtySet) {
        for workload in self.pods.store(record) {
            self.mark_for_pods(workload, workloads, dirty);
        }
    }

    pub fn remove_pod(&mut self, pod: &Key, workloads: &WorkloadStore, dirty: &mut DirtySet) {
        for workload in self.pods.remove(pod) {
            self.mark_for_pods(workload, workloads, dirty);
        }
    }

    /// Marks a Workload whose pods have changed. If it is a RayService's, a cluster may be waiting for those to end.
    fn mark_for_pods(&self, workload: Key, workloads: &WorkloadStore, dirty: &mut DirtySet) {
        for record in self.index.slices_of(&workload).iter().chain([&workload]).filter_map(|key| workloads.record(key))
        {
            if let Some(service) = record.controller.as_deref().filter(|it| it.is_a(RAY_SERVICE)) {
                dirty.mark_all(self.index.children_of(&service.revision()));
            }
            dirty.mark((WORKLOAD, record.revision.key.clone()));
        }
    }

    /// Marks the slices of a slice's chain, since what each is charged depends on the others.
    fn mark_chain(&self, workload: &WorkloadRecord, dirty: &mut DirtySet) {
        if workload.slice.is_some() {
            dirty.mark_workloads(self.index.slices_of(&workload.pods_key()).iter().cloned());
        }
    }

    /// Marks the other clusters of a RayService, since whether each needs a Workload depends on the rest.
    fn mark_clusters_beside(&self, job: &JobRecord, dirty: &mut DirtySet) {
        if let Some(service) = second_cluster::service_of(job) {
            dirty.mark_all(self.index.children_of(&service));
        }
    }

    /// Stores a version of a pod that is queued by its gate.
    pub fn store_managed_pod(&mut self, mut pod: ManagedPod, workloads: &mut WorkloadStore, dirty: &mut DirtySet) {
        workloads.share_pod_sets(&mut pod.pod_sets);
        let group = pod.group.clone();
        let left = self.index.pod_groups.store(pod, workloads);
        left.into_iter().chain([group]).for_each(|group| self.mark_pod_group(&group, workloads, dirty));
    }

    pub fn remove_managed_pod(&mut self, pod: &Key, workloads: &mut WorkloadStore, dirty: &mut DirtySet) {
        if let Some(group) = self.index.pod_groups.remove(pod) {
            dirty.forget(&(POD, pod.clone()));
            self.mark_pod_group(&group, workloads, dirty);
            workloads.note_removal();
        }
    }

    fn mark_pod_group(&self, group: &GroupKey, workloads: &WorkloadStore, dirty: &mut DirtySet) {
        dirty.mark_all(self.index.pod_groups.subject(group, workloads).iter());
    }

    fn mark_controller(&self, controller: Option<&ControllerRef>, dirty: &mut DirtySet) {
        let job = controller.and_then(|it| Some((registry::queued_kind(it)?, it.key().clone())));
        if let Some(job) = job.filter(|(kind, key)| self.index.job(kind, key).is_some()) {
            // Whether a RayService's pod sets are vacated depends on the Workloads of its clusters.
            if job.0 == RAY_CLUSTER {
                self.mark_ancestors(controller, dirty);
            }
            dirty.mark(job);
        }
    }

    /// Marks the jobs above a job, whose quota may be waiting for it to stop.
    fn mark_ancestors(&self, controller: Option<&ControllerRef>, dirty: &mut DirtySet) {
        self.index.ancestors(controller).for_each(|job| dirty.mark((job.kind, job.revision.key.clone())));
    }
}
