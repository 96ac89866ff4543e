//! Jobs, and which Workloads and child jobs belong to each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::{Key, Kind, Revision, in_namespace};
use berth_core::ownership::ControllerRef;
use berth_core::pending_write::PendingWrite;
use berth_core::selector::selects;
use berth_core::shrink_if_sparse;

use super::{Engine, Subject};
use crate::jobs::{self, ActiveJob, JobRecord, Naming, queued_kind};
use crate::workload::WorkloadRecord;

/// Where a job goes that names no queue, if such jobs are managed.
const DEFAULT_QUEUE: &str = "default";

pub(super) struct JobEntry {
    pub record: JobRecord,
    pub pending_write: PendingWrite,
    /// From when its Workload is being made until that is seen. It outlasts versions of the job.
    pub creation: Option<Box<Creation>>,
}

/// The attempts to make a job's Workload.
#[derive(Default)]
pub(super) struct Creation {
    pub pending_write: PendingWrite,
    pub naming: Naming,
}

impl Creation {
    pub(super) fn try_next_name(&mut self) {
        self.naming = Naming { taken: self.naming.taken.saturating_add(1), has_conflicted: false };
        self.pending_write.release();
    }
}

#[derive(Default)]
pub(super) struct JobIndex {
    jobs: BTreeMap<Kind, BTreeMap<Key, JobEntry>>,
    /// By the UID of their controller.
    workloads: HashMap<Arc<str>, Vec<Key>>,
    children: HashMap<Arc<str>, BTreeSet<Subject>>,
    /// The jobs that name a prebuilt Workload, by that Workload.
    awaiting: HashMap<Key, BTreeSet<Subject>>,
}

/// Who is behind a Workload.
pub(super) enum Owner<'a> {
    /// Nobody, or a controller other than berth, which starts and stops its pods.
    Outside,
    /// A job that the watch does not show.
    Missing(Kind, &'a ControllerRef),
    Job(&'a JobEntry),
    /// A job that has another Workload, which counts.
    Taken,
}

impl JobIndex {
    pub(super) fn job(&self, kind: Kind, key: &Key) -> Option<&JobEntry> {
        self.jobs.get(kind)?.get(key)
    }

    pub(super) fn job_mut(&mut self, kind: Kind, key: &Key) -> Option<&mut JobEntry> {
        self.jobs.get_mut(kind)?.get_mut(key)
    }

    pub(super) fn creation_mut(&mut self, kind: Kind, job: &Revision) -> Option<&mut Creation> {
        self.job_mut(kind, &job.key).filter(|entry| entry.record.revision.uid == job.uid)?.creation.as_deref_mut()
    }

    pub(super) fn controlling(&self, controller: &ControllerRef) -> Option<&JobEntry> {
        let kind = queued_kind(controller)?;
        self.job(kind, controller.key()).filter(|job| controller.is(kind, &job.record.revision))
    }

    /// Of one namespace, or of all.
    pub(super) fn subjects(&self, namespace: Option<&Name>) -> Vec<Subject> {
        let of_kind = |(kind, jobs): (&Kind, &BTreeMap<Key, JobEntry>)| match namespace {
            Some(namespace) => in_namespace(jobs, namespace).map(|(key, _)| (*kind, key.clone())).collect::<Vec<_>>(),
            None => jobs.keys().map(|key| (*kind, key.clone())).collect(),
        };
        self.jobs.iter().flat_map(of_kind).collect()
    }

    pub(super) fn workloads_of(&self, job: &Revision) -> Vec<Key> {
        let named = self.workloads.get(&job.uid).into_iter().flatten();
        named.filter(|key| key.namespace == job.key.namespace).cloned().collect()
    }

    pub(super) fn children_of(&self, job: &Revision) -> impl Iterator<Item = &Subject> {
        self.children.get(&job.uid).into_iter().flatten()
    }

    pub(super) fn awaiting(&self, workload: &Key) -> impl Iterator<Item = &Subject> {
        self.awaiting.get(workload).into_iter().flatten()
    }

    pub(super) fn insert(&mut self, job: JobEntry) {
        let subject = (job.record.kind, job.record.revision.key.clone());
        if let Some(parent) = job.record.controller.as_deref().filter(|it| queued_kind(it).is_some()) {
            self.children.entry(parent.uid().clone()).or_default().insert(subject.clone());
        }
        if let Some(workload) = prebuilt_key(&job.record) {
            self.awaiting.entry(workload).or_default().insert(subject.clone());
        }
        self.jobs.entry(subject.0).or_default().insert(subject.1, job);
    }

    pub(super) fn remove(&mut self, kind: Kind, key: &Key) -> Option<JobEntry> {
        let job = self.jobs.get_mut(kind)?.remove(key)?;
        let subject = (kind, key.clone());
        if let Some(parent) = &job.record.controller {
            remove_member(&mut self.children, parent.uid(), &subject);
        }
        if let Some(workload) = prebuilt_key(&job.record) {
            remove_member(&mut self.awaiting, &workload, &subject);
        }
        Some(job)
    }

    pub(super) fn link(&mut self, workload: &WorkloadRecord) {
        let Some((controller, kind)) = workload.controller.as_deref().and_then(|it| Some((it, queued_kind(it)?)))
        else {
            return;
        };
        let siblings = self.workloads.entry(controller.uid().clone()).or_default();
        siblings.reserve_exact(1);
        siblings.push(workload.revision.key.clone());
        if let Some(job) = self.job_mut(kind, controller.key()).filter(|job| controller.is(kind, &job.record.revision))
        {
            job.creation = None;
        }
    }

    pub(super) fn unlink(&mut self, workload: &WorkloadRecord) {
        let Some(uid) = workload.controller.as_ref().map(|controller| controller.uid()) else { return };
        if let Some(siblings) = self.workloads.get_mut(uid) {
            siblings.retain(|key| *key != workload.revision.key);
            if siblings.is_empty() {
                self.workloads.remove(uid);
                shrink_if_sparse(&mut self.workloads);
            }
        }
    }

    pub(super) fn forget_pending_writes(&mut self) {
        for job in self.jobs.values_mut().flat_map(BTreeMap::values_mut) {
            (job.pending_write, job.creation) = (PendingWrite::default(), None);
        }
    }
}

/// Takes a job out of one set of an index, and the set if that leaves it empty.
fn remove_member<K: Eq + Hash>(index: &mut HashMap<K, BTreeSet<Subject>>, key: &K, member: &Subject) {
    if index.get_mut(key).is_some_and(|members| members.remove(member) && members.is_empty()) {
        index.remove(key);
        shrink_if_sparse(index);
    }
}

pub(super) fn prebuilt_key(job: &JobRecord) -> Option<Key> {
    Some(Key { namespace: job.revision.key.namespace.clone(), name: job.live()?.prebuilt.clone()? })
}

impl Engine {
    pub(super) fn owner<'a>(&'a self, workload: &'a WorkloadRecord) -> Owner<'a> {
        let Some(controller) = workload.controller.as_deref() else { return Owner::Outside };
        let Some(kind) = self.settings.integrated_kind(controller) else {
            return Owner::Outside;
        };
        let Some(job) = self.job_index.controlling(controller) else {
            return if self.settings.is_rehearsal { Owner::Outside } else { Owner::Missing(kind, controller) };
        };
        let siblings = self.job_index.workloads_of(&job.record.revision);
        let records = siblings.iter().filter_map(|key| Some(&self.workloads.get(key)?.record));
        let first = records.min_by_key(|it| (it.finish.is_some(), !it.is_reserved, it.created_at, &it.revision.key));
        if first.is_some_and(|first| first.revision.key != workload.revision.key) {
            Owner::Taken
        } else {
            Owner::Job(job)
        }
    }

    /// The kind of a Workload's job, if jobs of that kind cannot be listed.
    pub(super) fn unseen_job_kind(&self, workload: &WorkloadRecord) -> Option<Kind> {
        let controller = workload.controller.as_deref()?;
        self.unseen_kinds.iter().copied().find(|kind| jobs::is_job(kind) && controller.is_a(kind))
    }

    /// The LocalQueue that a job belongs in, or `None` if it is not berth's to queue.
    pub(super) fn queue_of(&self, job: &JobRecord, live: &ActiveJob) -> Option<Name> {
        let queue =
            live.queue.clone().or_else(|| self.settings.manages_unlabelled_jobs.then(|| DEFAULT_QUEUE.into()))?;
        if self.settings.is_integrator {
            return Some(queue);
        }
        let parent = job.controller.as_deref().filter(|it| self.settings.integrated_kind(it).is_some());
        // The parent's Workload covers it, unless the parent is known to have none and to need none.
        let stands_alone = parent.is_none_or(|parent| {
            self.job_index.controlling(parent).is_some_and(|JobEntry { record, .. }| {
                let is_unqueued =
                    record.live().is_some_and(|it| it.queue.is_none() && !self.settings.manages_unlabelled_jobs);
                is_unqueued && self.job_index.workloads_of(&record.revision).is_empty()
            })
        });
        (self.settings.integrates(job.kind) && stands_alone && self.manages_namespace(&job.revision.key.namespace))
            .then_some(queue)
    }

    pub(super) fn manages_namespace(&self, namespace: &Name) -> bool {
        self.catalog.namespaces.get(namespace).is_some_and(|labels| selects(&self.settings.managed_namespaces, labels))
    }
}
