//! The Workloads and jobs that must be reconciled again.

use std::collections::BTreeSet;

use berth_api::Name;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Key;
use berth_core::delay_queue::DelayQueue;
use berth_workload::action::Subject;
use berth_workload::store::WorkloadStore;
use foldhash::HashSet;
use jiff::Timestamp;

use crate::job_index::JobIndex;

/// Past this many dirty namespaces everything counts as dirty. A standby never empties the set, so it must be bounded.
const MOST_NAMESPACES: usize = 1024;

/// The objects that have changed or depend on something that has, and those that are to be reconciled at a later time.
#[derive(Default)]
pub struct DirtySet {
    objects: BTreeSet<Subject>,
    namespaces: HashSet<Name>,
    has_everything: bool,
    timers: DelayQueue<Subject>,
}

impl DirtySet {
    pub fn mark(&mut self, subject: Subject) {
        self.objects.insert(subject);
    }

    pub fn mark_workloads(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.objects.extend(keys.into_iter().map(|key| (WORKLOAD, key)));
    }

    pub fn mark_namespace(&mut self, namespace: &Name) {
        if self.namespaces.len() < MOST_NAMESPACES {
            self.namespaces.insert(namespace.clone());
        } else {
            self.mark_everything();
        }
    }

    pub fn mark_everything(&mut self) {
        self.has_everything = true;
    }

    /// Sets a timer that marks an object, unless an earlier timer is set for it already.
    pub fn mark_at(&mut self, subject: Subject, time: Timestamp) {
        self.timers.schedule(subject, time);
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.timers.next_time()
    }

    pub(crate) fn mark_all<'a>(&mut self, subjects: impl IntoIterator<Item = &'a Subject>) {
        self.objects.extend(subjects.into_iter().cloned());
    }

    /// Marks a new version of an object, and cancels the timer of the earlier version.
    pub(crate) fn mark_new_version(&mut self, subject: Subject) {
        self.timers.cancel(&subject);
        self.objects.insert(subject);
    }

    pub(crate) fn forget(&mut self, subject: &Subject) {
        self.objects.remove(subject);
        self.timers.cancel(subject);
    }

    /// Turns dirty namespaces and due timers into dirty objects.
    pub fn expand(&mut self, workloads: &WorkloadStore, jobs: &JobIndex, now: Timestamp) {
        if std::mem::take(&mut self.has_everything) {
            self.mark_workloads(workloads.keys().cloned());
            self.objects.extend(jobs.subjects(None));
        }
        let namespaces = std::mem::take(&mut self.namespaces);
        if !namespaces.is_empty() {
            self.mark_workloads(workloads.keys().filter(|key| namespaces.contains(&key.namespace)).cloned());
            self.objects.extend(namespaces.iter().flat_map(|namespace| jobs.subjects(Some(namespace))));
        }
        self.objects.extend(std::iter::from_fn(|| self.timers.pop_due(now)));
    }

    /// Takes a dirty Workload, or a dirty job that has no Workload. Any other job is reconciled through its Workloads.
    /// An elastic job is taken as well, because the slices that it has may all be superseded.
    pub fn pop(&mut self, jobs: &JobIndex) -> Option<Subject> {
        loop {
            let (kind, key) = self.objects.pop_first()?;
            let Some(job) = jobs.job(kind, &key).map(|job| &job.record) else { return Some((kind, key)) };
            let workloads = jobs.workloads_of(&job.revision);
            let has_own_step = workloads.is_empty() || job.active().is_some_and(|active| active.elastic.is_some());
            self.mark_workloads(workloads);
            if has_own_step {
                return Some((kind, key));
            }
        }
    }
}
