//! Which slice of an elastic job is which.

use berth_api::meta::Key;
use berth_workload::conditions::{ConditionType, StatusReadings};
use berth_workload::pod_sets::PodSet;
use berth_workload::record::{WorkloadRecord, held_count};

use crate::comparison::differs;
use crate::job_index::{JobEntry, UnfinishedJob};
use crate::pods::PodSummary;
use crate::reconciler::view::{JobView, Owner};

impl<'a> JobView<'a> {
    /// The slice that a Workload is to replace, while that has quota. Anybody who can write a Workload can name any
    /// other, so both must be of one chain and of one job, which this program starts and stops.
    pub fn replaced_slice(self, workload: &WorkloadRecord) -> Option<&'a WorkloadRecord> {
        // Two slices that named each other would each count only for what it has beyond the other.
        self.slice_before(workload).filter(|old| self.slice_before(old).is_none())
    }

    /// The slice with quota that a slice names as the one to replace, whether or not that is first in line.
    fn slice_before(self, workload: &WorkloadRecord) -> Option<&'a WorkloadRecord> {
        let old = self.workloads.record(&replaced_key(workload)?)?;
        (old.is_reserved && self.are_of_one_chain(workload, old)).then_some(old)
    }

    fn are_of_one_chain(self, one: &WorkloadRecord, other: &WorkloadRecord) -> bool {
        let is_sound = |it: &WorkloadRecord| it.slice.is_some() && !it.is_for_pods() && !it.is_unreadable;
        let jobs = one.controller.as_deref().zip(other.controller.as_deref());
        let is_one_job = jobs.is_some_and(|(job, other)| {
            self.settings.enabled_kind(job).is_some_and(|kind| other.is(kind, &job.revision()))
        });
        is_one_job && is_sound(one) && is_sound(other) && one.pods_key() == other.pods_key()
    }

    /// The slices of a slice's chain, itself included, apart from those that have been superseded.
    pub(super) fn chain_of(self, slice: &WorkloadRecord) -> impl Iterator<Item = &'a WorkloadRecord> + use<'a> {
        let keys = slice.slice.as_ref().map_or(&[][..], |_| self.index.slices_of(&slice.pods_key()));
        keys.iter().filter_map(move |key| self.workloads.record(key))
    }

    /// The slices that are to replace a slice, or have replaced it and not been superseded themselves.
    pub fn successors<'s>(self, old: &'s WorkloadRecord) -> impl Iterator<Item = &'a WorkloadRecord> + use<'a, 's> {
        let names_it = move |it: &&WorkloadRecord| replaced_key(it).as_ref() == Some(&old.revision.key);
        self.chain_of(old).filter(names_it).filter(move |it| self.are_of_one_chain(it, old))
    }

    /// The pods for which a Workload keeps its quota. Those of a chain are the current slice's.
    pub(crate) fn pods_of(self, workload: &WorkloadRecord) -> PodSummary {
        let are_anothers = match workload.finish {
            _ if workload.slice.is_none() => return self.pods.summary(&workload.revision.key),
            Some(_) => workload.is_superseded() || self.chain_of(workload).any(|it| it.is_reserved),
            None => self.replaced_slice(workload).is_some(),
        };
        if are_anothers { PodSummary::default() } else { self.pods.summary(&workload.pods_key()) }
    }

    /// The owner of a job's Workload that is not its `current` one.
    pub(in crate::reconciler) fn owner_of_other(
        self,
        workload: &WorkloadRecord,
        job: &'a JobEntry,
        current: &WorkloadRecord,
    ) -> Owner<'a> {
        let next = job.unfinished().and_then(|job| self.next_slice(job, current));
        match next {
            Some(next) if next.revision.key == workload.revision.key => Owner::GrowingJob(job),
            _ => Owner::HasOtherWorkload,
        }
    }

    /// The slice that is to take the place of a job's current one.
    fn next_slice(self, job: UnfinishedJob<'a>, current: &WorkloadRecord) -> Option<&'a WorkloadRecord> {
        let queue = self.queue_of(job.record, job.active);
        let fits = |slice: &WorkloadRecord| !differs(job.active, queue.as_ref(), slice, &slice.status());
        let is_of_use = |next: &&WorkloadRecord| {
            let is_outgrown = self.is_outgrown(job, current);
            let has_counts =
                || next.pod_sets.iter().map(|it| it.count).eq(job.active.pod_sets.iter().map(|it| it.count));
            match &job.active.prebuilt {
                _ if next.finish.is_some() || next.deleted_at.is_some() => false,
                Some(name) => *name == next.revision.key.name && fits(next),
                // Its spec follows the job for as long as it has no quota.
                None if !next.is_reserved => is_outgrown,
                None => fits(next) && (has_counts() || (is_outgrown && is_ready_to_replace(next, current))),
            }
        };
        let next = self.successors(current).filter(is_of_use);
        let next = next.min_by_key(|it| (!it.is_reserved, it.created_at, &it.revision.key))?;
        let may_replace = may_grow(job, current) || (runs_under(job, current) && is_ready_to_replace(next, current));
        (may_replace && fits(current)).then_some(next)
    }

    /// Whether a job's current slice has been deleted too late to matter, since the next is ready to take its place.
    pub(in crate::reconciler) fn outlives_deletion(self, job: UnfinishedJob<'a>, current: &WorkloadRecord) -> bool {
        current.deleted_at.is_some() && self.next_slice(job, current).is_some()
    }

    /// How many pods a job can use at once of one of its current slice's pod sets.
    pub(super) fn wanted_count(self, job: UnfinishedJob, current: &WorkloadRecord, set: &PodSet) -> u32 {
        let beside_clusters = self.needed_beside_clusters(job.record, current);
        let needed = beside_clusters.as_ref().unwrap_or(&job.active.needed_pods).of(set);
        let own = job.active.pod_sets.iter().find(|own| own.name == set.name);
        own.map_or(0, |own| own.count.min(needed.unwrap_or(u32::MAX)))
    }

    /// Whether a job wants more pods than its current slice has quota for.
    pub(super) fn is_outgrown(self, job: UnfinishedJob, current: &WorkloadRecord) -> bool {
        let status = current.status();
        current.pod_sets.iter().any(|set| self.wanted_count(job, current, set) > held_count(&status, set))
    }

    /// Whether the pods of a job are ready. `None` while its Workload's `PodsReady` is not to follow them.
    ///
    /// Pods that wait for the next slice do not count. Ray does not say how many are ready, so a cluster that waits to grow
    /// counts as ready.
    pub(crate) fn pods_ready_under(self, job: UnfinishedJob, workload: &WorkloadRecord) -> Option<bool> {
        let are_held_pods_ready = || {
            let elastic =
                job.active.elastic.as_ref().filter(|_| workload.is_reserved && self.is_outgrown(job, workload));
            let held = workload.pod_sets.iter().map(|set| set.count).fold(0, u32::saturating_add);
            elastic.is_some_and(|elastic| elastic.ready_pods.is_none_or(|ready| ready >= held))
        };
        self.pods_ready(job.active).map(|are_ready| are_ready || are_held_pods_ready())
    }

    /// Whether a job has other slices that may have quota or yet get some.
    pub(in crate::reconciler) fn has_other_slices(self, current: &WorkloadRecord) -> bool {
        self.successors(current).any(|slice| slice.finish.is_none())
    }
}

/// Whether a job runs under its current slice, and nothing is about to stop it.
pub(super) fn may_grow(job: UnfinishedJob, current: &WorkloadRecord) -> bool {
    runs_under(job, current) && current.deleted_at.is_none()
}

/// Whether a job runs under its current slice, and nothing but a deletion of the slice is about to stop it.
fn runs_under(UnfinishedJob { active, .. }: UnfinishedJob, current: &WorkloadRecord) -> bool {
    let status = current.status();
    let is_leaving =
        status.eviction().is_some() || status.is_true(ConditionType::DeactivationTarget) || !current.is_active;
    let runs = active.deleted_at.is_none() && !active.is_on_hold && !active.is_suspended;
    active.is_resizable() && runs && status.is_admitted() && !is_leaving
}

/// Whether a slice is admitted for all the pods that the current one has quota for.
pub(super) fn is_ready_to_replace(next: &WorkloadRecord, current: &WorkloadRecord) -> bool {
    let (before, after) = (current.status(), next.status());
    let mut pod_sets = current.pod_sets.iter().zip(next.pod_sets.iter());
    after.is_admitted() && pod_sets.all(|(old, new)| held_count(&before, old) <= held_count(&after, new))
}

fn replaced_key(workload: &WorkloadRecord) -> Option<Key> {
    let name = workload.slice.as_ref()?.replaces.clone()?;
    Some(Key { namespace: workload.revision.key.namespace.clone(), name })
}
