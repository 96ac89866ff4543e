//! A read-only view of jobs, pods and Workloads, which says what belongs to what.

use berth_api::Name;
use berth_api::frameworks::POD;
use berth_api::kueue::DEFAULT_QUEUE;
use berth_api::meta::{Key, Kind};
use berth_core::ownership::ControllerRef;
use berth_workload::record::WorkloadRecord;
use berth_workload::store::WorkloadStore;

use crate::endings::{Ending, Endings};
use crate::environment::Environment;
use crate::job_index::{JobEntry, JobIndex, UnfinishedJob};
use crate::pod_groups::group::PodGroup;
use crate::pods::{PodIndex, PodSummary};
use crate::record::{ActiveJob, Intent, JobRecord};
use crate::registry::MOST_ANCESTORS;
use crate::settings::JobSettings;
use crate::workload_object::WorkloadTemplate;

/// All that the reconciler's steps read.
#[derive(Clone, Copy)]
pub struct JobView<'a> {
    pub settings: &'a JobSettings,
    pub index: &'a JobIndex,
    pub(crate) workloads: &'a WorkloadStore,
    pub(crate) pods: &'a PodIndex,
    pub(crate) environment: &'a Environment,
    pub(crate) endings: &'a Endings,
    pub(crate) unlisted_kinds: &'a [Kind],
}

/// The job that a Workload belongs to.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    /// The Workload has no job, or one of a kind that another program starts and stops.
    External,
    /// A job that the watch does not show.
    Missing(Kind, &'a ControllerRef),
    Job(&'a JobEntry),
    /// An elastic job that runs under another slice, which this one is to replace.
    GrowingJob(&'a JobEntry),
    /// A job that has another Workload, which is the one that counts.
    HasOtherWorkload,
    /// A pod group or a single pod. The watch may show none of its pods.
    Pods(&'a PodGroup),
}

/// Whether a job runs under the Workload of one of its ancestors.
#[derive(Clone, Copy)]
pub(crate) enum Cover<'a> {
    Nothing,
    /// The topmost ancestor that is queued.
    By(&'a JobRecord),
    /// It cannot be told, because the watch of this kind does not show an ancestor.
    Unseen(Kind),
    /// It has more than [`MOST_ANCESTORS`], or they own each other.
    TooDeep,
}

impl Owner<'_> {
    /// Whether it is a job that has finished, and whose controller stops none of the pods that still run.
    pub fn leaves_pods_running(self) -> bool {
        matches!(self, Self::Job(job) if job.record.leaves_pods_running())
    }
}

impl<'a> JobView<'a> {
    /// The job that a Workload belongs to. If a job has several, the one that counts is unfinished, then reserved, then
    /// the slice that is to be replaced, then oldest, then the one with the finalizer, as one that berth made has.
    pub fn owner(self, workload: &'a WorkloadRecord) -> Owner<'a> {
        if let Some(group) = self.pod_group(workload) {
            return Owner::Pods(group);
        }
        let Some(controller) = workload.controller.as_deref() else { return Owner::External };
        let Some(kind) = self.settings.enabled_kind(controller) else { return Owner::External };
        let Some(job) = self.index.controlling(controller) else { return Owner::Missing(kind, controller) };
        if workload.is_superseded() {
            return Owner::HasOtherWorkload;
        }
        let siblings = self.index.workloads_of(&job.record.revision);
        let records = siblings.iter().filter_map(|key| self.workloads.record(key)).filter(|it| !it.is_superseded());
        let first = records.min_by_key(|it| {
            let is_successor = self.replaced_slice(it).is_some();
            (it.finish.is_some(), !it.is_reserved, is_successor, it.created_at, !it.has_finalizer(), &it.revision.key)
        });
        match first {
            Some(first) if first.revision.key != workload.revision.key => self.owner_of_other(workload, job, first),
            _ if self.is_covered_by_service(&job.record, workload) => Owner::HasOtherWorkload,
            _ => Owner::Job(job),
        }
    }

    /// The pods that a Workload is for, if this program starts and stops them by their gates.
    fn pod_group(self, workload: &WorkloadRecord) -> Option<&'a PodGroup> {
        if !self.settings.manages_pods() || !workload.is_for_pods() {
            return None;
        }
        // A Workload that was made ahead of its pods has no job until they come.
        Some(self.index.pod_groups.of_workload(workload)).filter(|it| workload.has_owners || !it.members().is_empty())
    }

    /// The kind of a Workload's job, if jobs of that kind cannot be listed.
    pub fn unlisted_job_kind(self, workload: &WorkloadRecord) -> Option<Kind> {
        if !self.is_listed(POD) && self.pod_group(workload).is_some() {
            return Some(POD);
        }
        let controller = workload.controller.as_deref().filter(|it| self.settings.external_kind(it).is_none())?;
        self.unlisted_kinds.iter().copied().find(|kind| *kind != POD && controller.is_a(kind))
    }

    /// Whether a Workload is to be finished because of what happened to its job.
    pub fn is_known_to_end(self, workload: &Key) -> bool {
        self.known_ending(workload).is_some()
    }

    /// The ending that has been found for a Workload. That one of a group's pods is gone ends the group only while the
    /// watch shows no other, and the watch may have been lagging.
    pub(crate) fn known_ending(self, workload: &Key) -> Option<&'a Ending> {
        let has_members = || {
            let record = self.workloads.record(workload).filter(|record| record.group_owners.is_some());
            record.is_some_and(|record| !self.index.pod_groups.of_workload(record).members().is_empty())
        };
        self.endings.ending(workload).filter(|_| !has_members())
    }

    /// Whether the watch shows pods of a Workload that have not ended.
    pub fn has_pods(self, workload: &WorkloadRecord) -> bool {
        self.pods_of(workload) != PodSummary::default()
    }

    pub fn environment(self) -> &'a Environment {
        self.environment
    }

    pub(crate) fn is_listed(self, kind: Kind) -> bool {
        !self.unlisted_kinds.contains(&kind)
    }

    /// The LocalQueue that a job belongs in. `None` if this program is not to queue it.
    pub(crate) fn queue_of(self, job: &JobRecord, active: &ActiveJob) -> Option<Name> {
        let queue = self.named_queue(active).or_else(|| self.job_above_cluster(job)?.queue.clone())?;
        let stands_alone = matches!(self.cover_of(job), Cover::Nothing) || self.is_queued_cluster(job);
        (self.settings.queues(job.kind) && stands_alone && self.manages_namespace_of(job)).then_some(queue)
    }

    /// Follows a job's controller references for as long as their kinds are watched and their UIDs match.
    pub(crate) fn cover_of(self, job: &JobRecord) -> Cover<'a> {
        let (mut cover, mut controller) = (Cover::Nothing, job.controller.as_deref());
        for _ in 0..=MOST_ANCESTORS {
            let Some((reference, kind)) = controller.and_then(|it| Some((it, self.settings.watched_kind(it)?))) else {
                return cover;
            };
            let Some(JobEntry { record, .. }) = self.index.job(kind, reference.key()) else {
                return if matches!(cover, Cover::Nothing) { Cover::Unseen(kind) } else { cover };
            };
            if !reference.is(kind, &record.revision) {
                return cover;
            }
            let is_queued = (record.has_queue_label || self.settings.manages_unlabelled_jobs) && !record.is_exempt();
            // Taking the label off a running job does not end its Workload.
            if self.settings.can_cover(kind) && (is_queued || !self.index.workloads_of(&record.revision).is_empty()) {
                cover = Cover::By(record);
            }
            controller = record.controller.as_deref();
        }
        Cover::TooDeep
    }

    fn named_queue(self, job: &ActiveJob) -> Option<Name> {
        self.queue_or_default(job.queue.as_ref()).filter(|_| !job.is_exempt)
    }

    /// The LocalQueue of an object with this queue label, or with none.
    pub(crate) fn queue_or_default(self, label: Option<&Name>) -> Option<Name> {
        label.cloned().or_else(|| self.settings.manages_unlabelled_jobs.then(|| DEFAULT_QUEUE.into()))
    }

    pub(crate) fn manages_namespace_of(self, job: &JobRecord) -> bool {
        self.environment.is_managed(&job.revision.key.namespace, self.settings)
    }

    /// What a job's Workload gets that is not in the job. The error names a priority class that does not exist.
    pub(crate) fn workload_template(self, job: UnfinishedJob<'a>, queue: Name) -> Result<WorkloadTemplate, String> {
        let classes = &self.environment.priority_classes;
        let priority = classes.resolve(self.priority_class_of(job), job.active.pod_priority_class.as_ref())?;
        Ok(WorkloadTemplate {
            queue,
            priority: Some(priority),
            copied_labels: self.settings.copied_labels.clone(),
            predecessor: None,
        })
    }

    /// The WorkloadPriorityClass that a job's Workload is to have.
    pub(crate) fn priority_class_of(self, job: UnfinishedJob<'a>) -> Option<&'a Name> {
        job.active.priority_class.as_ref().or_else(|| self.job_above_cluster(job.record)?.priority_class.as_ref())
    }

    /// Whether the pods of a job are ready. `None` while its Workload's `PodsReady` is not to follow them.
    pub(crate) fn pods_ready(self, job: &ActiveJob) -> Option<bool> {
        let is_tracked = self.settings.tracks_pods_ready && !job.is_suspended && job.intent() != Some(Intent::Linger);
        is_tracked.then_some(job.pods.are_ready)
    }
}
