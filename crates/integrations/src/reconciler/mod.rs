//! Keeps each job and its Workload in line with each other. It is the counterpart of Kueue's `JobReconciler`.
//!
//! [`JobReconciler`] takes in changes and holds the state. The steps are pure functions of a [`JobView`] of that state.

mod children;
pub(crate) mod facts;
pub(crate) mod pod_group;
mod reclaim;
mod release;
mod second_cluster;
mod stop;
mod sync;
pub(crate) mod view;
pub(crate) mod without_workload;
pub(crate) mod workload;

use berth_api::frameworks::{POD, TRAIN_JOB, TRAINING_RUNTIMES};
use berth_api::jobset::JOB_SET;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Kind, Metadata};
use berth_core::action::{ActionResult, WriteHandle};
use berth_core::ownership::ControllerRef;
use berth_core::pending_write::PendingWrite;
use berth_core::write::Outcome;
use berth_workload::action::{Step, Subject};
use berth_workload::conditions::{FinishReason, StatusReadings};
use berth_workload::record::WorkloadRecord;
use berth_workload::store::WorkloadStore;
use jiff::Timestamp;

use self::children::lets_children_run;
use self::view::{JobView, Owner};
use crate::dirty_set::DirtySet;
use crate::endings::Endings;
use crate::environment::Environment;
use crate::job_index::{JobEntry, JobIndex};
use crate::pod_groups::managed_pod::{GroupKey, ManagedPod};
use crate::pods::{PodIndex, PodRecord};
use crate::record::{JobRecord, JobState};
use crate::registry;
use crate::settings::JobSettings;
use crate::training_runtimes::RuntimeRecord;

/// The job side of the cluster: jobs, their pods, and which Workload belongs to which.
///
/// Workloads are in a [`WorkloadStore`] that admission reads too. They are stored through this type, which keeps the
/// links current and marks what each change concerns in a [`DirtySet`].
pub struct JobReconciler {
    settings: JobSettings,
    index: JobIndex,
    pods: PodIndex,
    environment: Environment,
    endings: Endings,
    /// The kinds of job, and pods, that cannot be listed. What depends on them waits, and the rest goes on.
    unlisted_kinds: Vec<Kind>,
}

impl JobReconciler {
    pub fn new(settings: JobSettings) -> Self {
        let index = JobIndex::new(settings.external_kinds.clone());
        let (pods, environment, endings, unlisted_kinds) = Default::default();
        Self { settings, index, pods, environment, endings, unlisted_kinds }
    }

    pub fn view<'a>(&'a self, workloads: &'a WorkloadStore) -> JobView<'a> {
        let Self { settings, index, pods, environment, endings, unlisted_kinds } = self;
        JobView { settings, index, workloads, pods, environment, endings, unlisted_kinds }
    }

    pub fn index(&self) -> &JobIndex {
        &self.index
    }

    pub fn unlisted_kinds(&self) -> &[Kind] {
        &self.unlisted_kinds
    }

    pub fn environment_mut(&mut self) -> &mut Environment {
        &mut self.environment
    }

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
            match earlier.is_same_object(record) {
                true => self.endings.note_if_cleared((earlier, record), self.pods.summary(&key), now),
                false => self.endings.forget(&key),
            }
        }
        self.index.link(record);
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
        self.follow_job_set(record.kind, [record.controller], dirty);
        dirty.forget(subject);
        workloads.note_removal();
        its_workloads
    }

    pub fn store_training_runtime(&mut self, runtime: RuntimeRecord, dirty: &mut DirtySet) {
        let subject = runtime.subject();
        self.environment.training_runtimes.store(runtime);
        self.follow_training_runtime(&subject, dirty);
    }

    pub fn remove_training_runtime(&mut self, runtime: &Subject, dirty: &mut DirtySet) {
        self.environment.training_runtimes.remove(runtime);
        self.follow_training_runtime(runtime, dirty);
    }

    fn follow_training_runtime(&mut self, (kind, key): &Subject, dirty: &mut DirtySet) {
        let names_it = |job: &&JobRecord| {
            let link = job.active().and_then(|active| active.runtime.as_deref());
            link.is_some_and(|link| link.reference.kind == *kind && link.reference.key == *key)
        };
        let jobs = self.index.jobs_of(TRAIN_JOB).map(|job| &job.record).filter(names_it);
        for job in jobs.map(|job| job.revision.key.clone()).collect::<Vec<_>>() {
            self.complete_train_job(&job, dirty);
        }
    }

    /// Takes in that a job with these controllers has changed, which concerns a TrainJob if the job is its JobSet.
    fn follow_job_set(
        &mut self,
        kind: Kind,
        controllers: impl IntoIterator<Item = Option<Box<ControllerRef>>>,
        dirty: &mut DirtySet,
    ) {
        for controller in controllers.into_iter().flatten().filter(|it| kind == JOB_SET && it.is_a(TRAIN_JOB)) {
            self.complete_train_job(controller.key(), dirty);
        }
    }

    /// Works out the pod sets of a TrainJob from its runtime and its JobSet, which has the same name.
    fn complete_train_job(&mut self, key: &Key, dirty: &mut DirtySet) {
        let Some(job) = self.index.job(TRAIN_JOB, key).map(|job| &job.record) else { return };
        let is_its_own =
            |child: &&JobRecord| child.controller.as_ref().is_some_and(|it| it.is(TRAIN_JOB, &job.revision));
        let job_set = self.index.job(JOB_SET, key).map(|child| &child.record).filter(is_its_own).cloned();
        if let Some(JobState::Active(active)) = self.index.job_mut(TRAIN_JOB, key).map(|job| &mut job.record.state) {
            self.environment.training_runtimes.complete(active, job_set.as_ref());
            dirty.mark((TRAIN_JOB, key.clone()));
        }
    }

    pub fn store_pod(&mut self, record: PodRecord, workloads: &WorkloadStore, dirty: &mut DirtySet) {
        dirty.mark_workloads(self.pods.store(record).into_iter().filter(|key| workloads.get(key).is_some()));
    }

    pub fn remove_pod(&mut self, pod: &Key, workloads: &WorkloadStore, dirty: &mut DirtySet) {
        dirty.mark_workloads(self.pods.remove(pod).filter(|key| workloads.get(key).is_some()));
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

    /// What to reconcile once a write has ended. That is the object itself, except for a member of a pod group.
    fn subject_of(&self, handle: &WriteHandle, workloads: &WorkloadStore) -> Subject {
        let group = self.index.pod_groups.of_pod(&handle.target.key).filter(|_| handle.kind == POD);
        let of_group = group.and_then(|(group, _)| self.index.pod_groups.subject(group, workloads));
        of_group.unwrap_or_else(|| (handle.kind, handle.target.key.clone()))
    }

    fn mark_controller(&self, controller: Option<&ControllerRef>, dirty: &mut DirtySet) {
        let job = controller.and_then(|it| Some((registry::queued_kind(it)?, it.key().clone())));
        if let Some(job) = job.filter(|(kind, key)| self.index.job(kind, key).is_some()) {
            dirty.mark(job);
        }
    }

    /// Marks the jobs above a job, whose quota may be waiting for it to stop.
    fn mark_ancestors(&self, controller: Option<&ControllerRef>, dirty: &mut DirtySet) {
        self.index.ancestors(controller).for_each(|job| dirty.mark((job.kind, job.revision.key.clone())));
    }

    /// Sets which kinds of job cannot be listed, and whether pods cannot. Returns whether a kind can be listed again.
    pub fn set_unlisted_kinds(&mut self, mut kinds: Vec<Kind>, dirty: &mut DirtySet) -> bool {
        // The pod sets of a TrainJob cannot be known without these.
        if kinds.iter().any(|kind| *kind == JOB_SET || TRAINING_RUNTIMES.contains(kind)) && !kinds.contains(&TRAIN_JOB)
        {
            kinds.push(TRAIN_JOB);
        }
        if self.unlisted_kinds == kinds {
            return false;
        }
        dirty.mark_everything();
        let earlier = std::mem::replace(&mut self.unlisted_kinds, kinds);
        earlier.into_iter().any(|kind| !self.unlisted_kinds.contains(&kind))
    }

    /// Forgets the writes of an earlier term as leader, and marks everything dirty.
    pub fn begin_term(&mut self, workloads: &mut WorkloadStore, dirty: &mut DirtySet) {
        workloads.forget_pending_writes();
        self.index.forget_pending_writes();
        self.endings.begin_term();
        dirty.mark_everything();
    }

    /// Notes that a former leader's write may yet start any suspended job or gated pod whose Workload is admitted.
    pub fn doubt_suspended_jobs(&mut self, workloads: &WorkloadStore) {
        let view = self.view(workloads);
        let suspended_job = |workload| {
            let Owner::Job(job) = view.owner(workload) else { return None };
            job.record.active()?.is_suspended.then(|| (job.record.kind, job.record.revision.key.clone()))
        };
        let is_admitted = |workload: &WorkloadRecord| workload.is_reserved && workload.status().is_admitted();
        let admitted = workloads.records().filter(|workload| is_admitted(workload));
        let suspended: Vec<_> = admitted.filter_map(suspended_job).collect();
        self.index.pod_groups.doubt_gated_pods(workloads, is_admitted);
        for (kind, key) in suspended {
            if let Some(job) = self.index.job_mut(kind, &key) {
                job.pending_write.is_in_doubt = true;
            }
        }
    }

    /// Notes when a Workload's job was first found to be gone. Call it before the Workload's steps, one of which counts
    /// from that time.
    pub fn note_if_job_is_gone(&mut self, workload: &WorkloadRecord, now: Timestamp) {
        // Gated pods start only when berth lets them, so none can have started at the last moment.
        if !(workload.is_for_pods() && self.settings.manages_pods()) {
            self.endings.note_if_job_is_gone(workload, now);
        }
    }

    /// Marks a Workload to be finished, for a reason that its own status does not show.
    pub(crate) fn end_workload(&mut self, workload: &Key, reason: FinishReason, message: String, dirty: &mut DirtySet) {
        self.endings.set_ending(workload, reason, message);
        dirty.mark((WORKLOAD, workload.clone()));
    }

    /// The next step for a job or a pod group that has no Workload.
    pub fn job_step(&self, job: &Subject, workloads: &WorkloadStore, now: Timestamp) -> Step {
        match job {
            (POD, pod) => pod_group::without_workload::step(self.view(workloads), pod, now),
            _ => without_workload::step(self.view(workloads), job, now),
        }
    }

    /// Notes that a write to a job or a Workload is under way, so that no second one is decided on the same version.
    pub fn begin_write(&mut self, handle: &WriteHandle, workloads: &mut WorkloadStore) {
        if handle.is_creation {
            self.index.begin_creation(handle.kind, &handle.target);
        }
        if let Some(pending_write) = self.pending_write_mut(handle, workloads) {
            pending_write.mark_sent();
        }
    }

    /// Takes in the result of a write to a job or a Workload. Returns true if it was a write to a Workload's present
    /// version and no write to that version can still land, so that an assumed reservation may be taken back.
    pub fn complete_write(
        &mut self,
        handle: &WriteHandle,
        result: ActionResult,
        workloads: &mut WorkloadStore,
        dirty: &mut DirtySet,
        now: Timestamp,
    ) -> bool {
        let subject = self.subject_of(handle, workloads);
        let (workload, reason, message) = match result {
            ActionResult::Wrote(outcome) => return self.complete_sent_write(handle, outcome, workloads, dirty, now),
            ActionResult::NameTaken => {
                if let Some(creation) = self.index.creation_mut(handle.kind, &handle.target) {
                    creation.try_next_name();
                }
                dirty.mark(subject);
                return false;
            }
            ActionResult::JobNotFound { workload, message } => (workload, FinishReason::OwnerNotFound, message),
            ActionResult::JobCannotStart { workload, message } => (workload, FinishReason::FailedToStart, message),
        };
        match workloads.record(&workload.key).filter(|record| record.revision.uid == workload.uid) {
            // One pod that cannot start is no reason to stop the others of its group.
            Some(record) if handle.kind == POD && record.group_owners.is_some() => {
                self.index.pod_groups.note_conflict(&handle.target, message);
            }
            Some(_) => self.end_workload(&workload.key, reason, message, dirty),
            None => {}
        }
        if let Some(pending_write) = self.pending_write_mut(handle, workloads) {
            pending_write.mark_not_sent();
        }
        dirty.mark(subject);
        false
    }

    /// The part of [`Self::complete_write`] for a write that was sent to the API server.
    fn complete_sent_write(
        &mut self,
        handle: &WriteHandle,
        outcome: Outcome,
        workloads: &mut WorkloadStore,
        dirty: &mut DirtySet,
        now: Timestamp,
    ) -> bool {
        if let Some(creation) = self.index.creation_mut(handle.kind, &handle.target).filter(|_| handle.is_creation) {
            creation.name_search.has_conflicted |= outcome == Outcome::Superseded;
        }
        let subject = self.subject_of(handle, workloads);
        let Some(pending_write) = self.pending_write_mut(handle, workloads) else { return false };
        dirty.mark_at(subject.clone(), pending_write.complete(outcome, now));
        let has_failed = handle.kind == WORKLOAD && !pending_write.is_in_doubt;
        if has_failed {
            dirty.mark(subject);
        }
        has_failed
    }

    /// The pending write that a handle stands for. `None` if the object has changed or gone since.
    fn pending_write_mut<'a>(
        &'a mut self,
        handle @ WriteHandle { kind, target, is_creation }: &WriteHandle,
        workloads: &'a mut WorkloadStore,
    ) -> Option<&'a mut PendingWrite> {
        if *kind == POD {
            return self.index.pod_groups.pending_write_mut(handle);
        }
        if *is_creation {
            return self.index.creation_mut(kind, target).map(|creation| &mut creation.pending_write);
        }
        if *kind == WORKLOAD {
            return workloads.pending_write_mut(target);
        }
        let job = self.index.job_mut(kind, &target.key).filter(|job| job.record.revision == *target)?;
        Some(&mut job.pending_write)
    }
}
