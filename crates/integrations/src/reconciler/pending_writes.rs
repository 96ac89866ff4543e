//! Keeps track of the writes to jobs, pods and Workloads that are under way, or that may yet land.

use berth_api::frameworks::POD;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::Key;
use berth_core::action::{ActionResult, WriteHandle};
use berth_core::pending_write::PendingWrite;
use berth_core::write::Outcome;
use berth_workload::action::Subject;
use berth_workload::conditions::{FinishReason, StatusReadings};
use berth_workload::record::WorkloadRecord;
use berth_workload::store::WorkloadStore;
use jiff::Timestamp;

use super::JobReconciler;
use super::view::Owner;
use crate::dirty_set::DirtySet;

impl JobReconciler {
    /// Forgets the writes of an earlier term as leader, and marks everything dirty.
    pub fn begin_term(&mut self, workloads: &mut WorkloadStore, dirty: &mut DirtySet) {
        workloads.forget_pending_writes();
        self.index.forget_pending_writes();
        self.pods.elastic.forget_pending_writes();
        self.endings.begin_term();
        dirty.mark_everything();
    }

    /// Notes that a former leader's write may yet start any suspended job or gated pod whose Workload is admitted, or
    /// take the quota from such a pod.
    pub fn doubt_suspended_jobs(&mut self, workloads: &mut WorkloadStore) {
        let view = self.view(workloads);
        let suspended_job = |workload| {
            let Owner::Job(job) = view.owner(workload) else { return None };
            job.record.active()?.is_suspended.then(|| (job.record.kind, job.record.revision.key.clone()))
        };
        let is_admitted = |workload: &WorkloadRecord| workload.is_reserved && workload.status().is_admitted();
        let admitted = workloads.records().filter(|workload| is_admitted(workload));
        let suspended: Vec<_> = admitted.filter_map(suspended_job).collect();
        let slices = workloads.records().filter(|workload| workload.slice.is_some() && is_admitted(workload));
        let slices: Vec<_> = slices.map(|slice| slice.revision.clone()).collect();
        self.pods.elastic.doubt_gated_pods();
        for workload in self.index.pod_groups.doubt_gated_pods(workloads, is_admitted).into_iter().chain(slices) {
            if let Some(pending_write) = workloads.pending_write_mut(&workload) {
                pending_write.is_in_doubt = true;
            }
        }
        for (kind, key) in suspended {
            if let Some(job) = self.index.job_mut(kind, &key) {
                job.pending_write.is_in_doubt = true;
            }
        }
    }

    /// Notes that a write to a job or a Workload is under way, so that no second one is decided on the same version.
    pub fn begin_write(&mut self, handle: &WriteHandle, workloads: &mut WorkloadStore) {
        if handle.is_creation {
            self.index.begin_creation(handle.kind, &handle.target);
        } else if handle.kind == POD {
            self.pods.elastic.claim(&handle.target.key);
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
            return self
                .index
                .pod_groups
                .pending_write_mut(handle)
                .or_else(|| self.pods.elastic.pending_write_mut(target));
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

    /// What to reconcile once a write has ended. That is the object itself, except for a member of a pod group, and
    /// for the pods and slices of an elastic job, which are written to in the steps of other slices.
    fn subject_of(&self, handle: &WriteHandle, workloads: &WorkloadStore) -> Subject {
        let group = self.index.pod_groups.of_pod(&handle.target.key).filter(|_| handle.kind == POD);
        let of_group = group.and_then(|(group, _)| self.index.pod_groups.subject(group, workloads));
        let of_job = || self.elastic_job_of(handle, workloads);
        of_group.or_else(of_job).unwrap_or_else(|| (handle.kind, handle.target.key.clone()))
    }

    /// The elastic job whose pod or slice a write is to.
    fn elastic_job_of(&self, handle: &WriteHandle, workloads: &WorkloadStore) -> Option<Subject> {
        let job_of = |slice: &Key| {
            let controller = workloads.record(slice).filter(|it| it.slice.is_some())?.controller.as_deref()?;
            self.index.controlling(controller).map(|job| (job.record.kind, job.record.revision.key.clone()))
        };
        match handle.kind {
            WORKLOAD => job_of(&handle.target.key),
            POD => self.index.slices_of(&self.pods.elastic.chain_of(&handle.target.key)?).iter().find_map(job_of),
            _ => None,
        }
    }
}
