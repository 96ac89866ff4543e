//! Jobs, and which Workloads and child jobs belong to each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::iter::successors;
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::{Key, Kind, Revision, in_namespace};
use berth_core::ownership::ControllerRef;
use berth_core::pending_write::PendingWrite;
use berth_core::shrink_if_sparse;
use berth_core::write::Change;
use berth_workload::action::{Effects, Step, Subject};
use berth_workload::record::WorkloadRecord;

use crate::deferred_write::NameSearch;
use crate::pod_groups::index::PodGroupIndex;
use crate::record::{ActiveJob, JobRecord};
use crate::registry::{MOST_ANCESTORS, queued_kind};

/// One version of one job, with the writes that are under way for it.
#[derive(Clone)]
pub struct JobEntry {
    pub record: JobRecord,
    pub(crate) pending_write: PendingWrite,
    /// The attempts to create its Workload, until the watch shows that Workload. They outlast versions of the job.
    pub(crate) creation: Option<Box<Creation>>,
}

impl JobEntry {
    pub(crate) fn unfinished(&self) -> Option<UnfinishedJob<'_>> {
        Some(UnfinishedJob { record: &self.record, active: self.record.active()?, pending_write: self.pending_write })
    }
}

/// A [`JobEntry`] that is known to be readable and unfinished.
#[derive(Clone, Copy)]
pub(crate) struct UnfinishedJob<'a> {
    pub record: &'a JobRecord,
    pub active: &'a ActiveJob,
    pub pending_write: PendingWrite,
}

impl UnfinishedJob<'_> {
    pub(crate) fn write(self, change: Change, effects: Effects) -> Step {
        Step::write(self.record.kind, &self.record.revision, change, effects)
    }
}

/// The attempts to make a job's Workload.
#[derive(Clone, Default)]
pub(crate) struct Creation {
    pub pending_write: PendingWrite,
    pub name_search: NameSearch,
}

impl Creation {
    /// Moves on to the next candidate name, because the present one belongs to another Workload.
    pub(crate) fn try_next_name(&mut self) {
        self.name_search = NameSearch { taken: self.name_search.taken.saturating_add(1), has_conflicted: false };
        self.pending_write.mark_not_sent();
    }
}

/// Every job that the watches show.
#[derive(Clone, Default)]
pub struct JobIndex {
    /// The kinds whose own controllers make their Workloads. Their jobs are here only as ancestors.
    external_kinds: Vec<Kind>,
    jobs: BTreeMap<Kind, BTreeMap<Key, JobEntry>>,
    /// The Workloads of each job, by the job's UID.
    workloads: HashMap<Arc<str>, Vec<Key>>,
    /// The child jobs of each job, by the parent's UID.
    children: HashMap<Arc<str>, BTreeSet<Subject>>,
    /// The jobs that name a prebuilt Workload, by that Workload.
    awaiting: HashMap<Key, BTreeSet<Subject>>,
    /// The slices of each chain, apart from those that have been superseded.
    chains: HashMap<Key, Vec<Key>>,
    pub pod_groups: PodGroupIndex,
}

impl JobIndex {
    pub(crate) fn new(external_kinds: Vec<Kind>) -> Self {
        Self { external_kinds, ..Self::default() }
    }

    /// The kind of a controller, if jobs of that kind can be in this index.
    fn kind_of(&self, controller: &ControllerRef) -> Option<Kind> {
        queued_kind(controller).or_else(|| self.external_kinds.iter().copied().find(|kind| controller.is_a(kind)))
    }

    pub fn job(&self, kind: Kind, key: &Key) -> Option<&JobEntry> {
        self.jobs.get(kind)?.get(key)
    }

    pub(crate) fn job_mut(&mut self, kind: Kind, key: &Key) -> Option<&mut JobEntry> {
        self.jobs.get_mut(kind)?.get_mut(key)
    }

    /// Notes that a job's Workload is about to be made.
    pub(crate) fn begin_creation(&mut self, kind: Kind, job: &Revision) {
        if let Some(entry) = self.job_mut(kind, &job.key) {
            entry.creation.get_or_insert_default();
        }
    }

    pub(crate) fn creation_mut(&mut self, kind: Kind, job: &Revision) -> Option<&mut Creation> {
        self.job_mut(kind, &job.key).filter(|entry| entry.record.revision.uid == job.uid)?.creation.as_deref_mut()
    }

    /// The job that a controller reference points at, if its UID matches too.
    pub fn controlling(&self, controller: &ControllerRef) -> Option<&JobEntry> {
        let kind = self.kind_of(controller)?;
        self.job(kind, controller.key()).filter(|job| controller.is(kind, &job.record.revision))
    }

    pub(crate) fn jobs_of(&self, kind: Kind) -> impl Iterator<Item = &JobEntry> {
        self.jobs.get(kind).into_iter().flat_map(BTreeMap::values)
    }

    /// The kind and name of every job and pod group in one namespace, or in all namespaces.
    pub(crate) fn subjects(&self, namespace: Option<&Name>) -> Vec<Subject> {
        let of_kind = |(kind, jobs): (&Kind, &BTreeMap<Key, JobEntry>)| match namespace {
            Some(namespace) => in_namespace(jobs, namespace).map(|(key, _)| (*kind, key.clone())).collect::<Vec<_>>(),
            None => jobs.keys().map(|key| (*kind, key.clone())).collect(),
        };
        self.jobs.iter().flat_map(of_kind).chain(self.pod_groups.subjects(namespace)).collect()
    }

    pub fn workloads_of(&self, job: &Revision) -> Vec<Key> {
        let named = self.workloads.get(&job.uid).into_iter().flatten();
        named.filter(|key| key.namespace == job.key.namespace).cloned().collect()
    }

    /// The slices that name a chain, apart from those that have been superseded.
    pub(crate) fn slices_of(&self, chain: &Key) -> &[Key] {
        self.chains.get(chain).map_or(&[], Vec::as_slice)
    }

    /// The jobs that a job controls. A reference from another namespace is void, even if its UID matches.
    pub(crate) fn children_of<'a>(&'a self, job: &Revision) -> impl Iterator<Item = &'a Subject> {
        self.children.get(&job.uid).into_iter().flatten().filter(|(_, key)| key.namespace == job.key.namespace)
    }

    /// The jobs below a job, at any depth.
    pub fn descendants_of(&self, job: &Revision) -> BTreeSet<&Subject> {
        let (mut found, mut unvisited): (BTreeSet<_>, Vec<_>) = (BTreeSet::new(), self.children_of(job).collect());
        while let Some(subject) = unvisited.pop() {
            if let Some(child) = self.job(subject.0, &subject.1)
                && child.record.revision.uid != job.uid
                && found.insert(subject)
            {
                unvisited.extend(self.children_of(&child.record.revision));
            }
        }
        found
    }

    /// The jobs above an object that has this controller, from the nearest.
    pub(crate) fn ancestors(&self, controller: Option<&ControllerRef>) -> impl Iterator<Item = &JobRecord> + use<'_> {
        let record = |controller: Option<&ControllerRef>| Some(&self.controlling(controller?)?.record);
        successors(record(controller), move |job| record(job.controller.as_deref())).take(MOST_ANCESTORS)
    }

    /// The jobs that name this Workload as their prebuilt one.
    pub(crate) fn awaiting(&self, workload: &Key) -> impl Iterator<Item = &Subject> {
        self.awaiting.get(workload).into_iter().flatten()
    }

    pub(crate) fn insert(&mut self, job: JobEntry) {
        let subject = (job.record.kind, job.record.revision.key.clone());
        if let Some(parent) = job.record.controller.as_deref().filter(|it| self.kind_of(it).is_some()) {
            self.children.entry(parent.uid().clone()).or_default().insert(subject.clone());
        }
        if let Some(workload) = job.record.prebuilt_workload() {
            self.awaiting.entry(workload).or_default().insert(subject.clone());
        }
        self.jobs.entry(subject.0).or_default().insert(subject.1, job);
    }

    pub(crate) fn remove(&mut self, kind: Kind, key: &Key) -> Option<JobEntry> {
        let job = self.jobs.get_mut(kind)?.remove(key)?;
        let subject = (kind, key.clone());
        if let Some(parent) = &job.record.controller {
            remove_member(&mut self.children, parent.uid(), &subject);
        }
        if let Some(workload) = job.record.prebuilt_workload() {
            remove_member(&mut self.awaiting, &workload, &subject);
        }
        Some(job)
    }

    /// Indexes a Workload under the job that controls it, which ends that job's attempts to create one.
    pub(crate) fn link(&mut self, workload: &WorkloadRecord) {
        if workload.slice.is_some() && !workload.is_superseded() {
            self.chains.entry(workload.pods_key()).or_default().push(workload.revision.key.clone());
        }
        let Some((controller, kind)) = workload.controller.as_deref().and_then(|it| Some((it, self.kind_of(it)?)))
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

    pub(crate) fn unlink(&mut self, workload: &WorkloadRecord) {
        if let Some(slices) = workload.slice.as_ref().and_then(|_| self.chains.get_mut(&workload.pods_key())) {
            slices.retain(|key| *key != workload.revision.key);
            if slices.is_empty() {
                self.chains.remove(&workload.pods_key());
                shrink_if_sparse(&mut self.chains);
            }
        }
        let Some(uid) = workload.controller.as_ref().map(|controller| controller.uid()) else { return };
        if let Some(siblings) = self.workloads.get_mut(uid) {
            siblings.retain(|key| *key != workload.revision.key);
            if siblings.is_empty() {
                self.workloads.remove(uid);
                shrink_if_sparse(&mut self.workloads);
            }
        }
    }

    pub(crate) fn forget_pending_writes(&mut self) {
        self.pod_groups.forget_pending_writes();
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
