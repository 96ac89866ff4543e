//! The steps that keep an elastic job and its current slice to one size.

use berth_api::frameworks::POD;
use berth_core::write::Event;
use berth_workload::action::{Effects, Step};
use berth_workload::conditions::StatusReadings;
use berth_workload::contract::{NeededPods, StartClearance};
use berth_workload::pod_sets::PodSet;
use jiff::Timestamp;

use super::chain::may_grow;
use super::pods::SlicePods;
use super::ray_clusters::note_cluster;
use crate::elastic::slice_object::{Predecessor, set_counts};
use crate::job_index::UnfinishedJob;
use crate::reconciler::reclaim::reclaim;
use crate::reconciler::release::Release;
use crate::reconciler::workload_spec::{adopt, creation_step};

/// A running elastic job, and its current slice.
pub(in crate::reconciler) struct CurrentSlice<'a> {
    pub release: Release<'a>,
    pub job: UnfinishedJob<'a>,
    pub clearance: &'a StartClearance<'a>,
    pub now: Timestamp,
}

/// One of the slice's pod sets, with how many pods the job wants of it.
struct Sizing<'a> {
    set: &'a PodSet,
    pods: SlicePods<'a>,
    wanted: u32,
}

impl CurrentSlice<'_> {
    /// Ungates the pods that have quota, gives back the quota of those that have gone, and asks for more if need be.
    pub(in crate::reconciler) fn step(&self) -> Step {
        let (view, slice) = (self.release.view, &self.release.workload.record);
        // A pod that cannot be seen may be running.
        if !view.is_listed(POD) {
            return Step::IDLE;
        }
        if view
            .chain_of(slice)
            .any(|other| other.is_reserved && other.controller.is_some() && other.controller != slice.controller)
        {
            let message = "Its pods stay gated, because a Workload of another job has the same workload-slice-name";
            return Step::warn(Event::warning(slice.reference(), "CannotUngate", message));
        }
        let sizing = |set| Sizing {
            set,
            pods: SlicePods::new(view, (slice, self.clearance.status()), set, self.now),
            wanted: view.wanted_count(self.job, slice, set),
        };
        let sizings: Vec<_> = slice.pod_sets.iter().map(sizing).collect();
        let wake_at = sizings.iter().flat_map(|it| [it.pods.next_deadline(), it.pods.next_retry()]).flatten().min();
        let step = (self.pod_step(&sizings).or_else(|| self.shrinking_step(&sizings)))
            .or_else(|| note_cluster(self.job))
            .unwrap_or_else(|| self.growing_step(&sizings));
        match step {
            Step::Wait(time) => Step::Wait(time.into_iter().chain(wake_at).min()),
            Step::Warn(event, time) => Step::Warn(event, time.into_iter().chain(wake_at).min()),
            Step::Act(_) => step,
        }
    }

    fn pod_step(&self, sizings: &[Sizing]) -> Option<Step> {
        let ungating = || sizings.iter().find_map(|it| it.pods.ungating_step(it.wanted, self.clearance));
        // A late write to the slice may give up the quota on which the pod is to run.
        (sizings.iter().find_map(|it| it.pods.moving_step()))
            .or_else(|| ungating().map(|step| self.release.cancel_late_write().unwrap_or(step)))
    }

    /// Gives back the quota that is neither wanted nor in use.
    ///
    /// A pod set that has reclaimable pods keeps its count, and gets more of those. With a lower count the stored ones would
    /// leave too few, and taking them back first would charge for quota that others may have by now.
    fn shrinking_step(&self, sizings: &[Sizing]) -> Option<Step> {
        let (workload, status, active) = (self.release.workload, self.clearance.status(), self.job.active);
        if !active.is_resizable() || active.deleted_at.is_some() {
            return None;
        }
        let count = |(Sizing { set, pods, .. }, own): (&Sizing, &PodSet)| match status.reclaimable(&set.name) {
            0 => own.count.max(pods.taken()).min(set.count),
            _ => set.count,
        };
        let counts: Vec<_> = sizings.iter().zip(active.pod_sets.iter()).map(count).collect();
        if sizings.iter().zip(&counts).any(|(it, count)| *count < it.set.count) {
            let event =
                Event::normal(self.job.record.reference(), "UpdatedWorkload", "Its Workload has shrunk with it");
            return Some(set_counts(&workload.record.revision, counts, Effects::of("update", event)));
        }
        let needed = |Sizing { set, pods, wanted }: &Sizing| {
            let (stored, needed) = (set.count.saturating_sub(status.reclaimable(&set.name)), pods.taken().max(*wanted));
            (set.name.clone(), if needed < pods.held { needed } else { stored })
        };
        let needed = NeededPods::AtMost(sizings.iter().map(needed).collect());
        let frees_more = sizings.iter().any(|it| needed.reclaimable(it.set) > status.reclaimable(&it.set.name));
        frees_more.then(|| reclaim(workload, status, &needed))?
    }

    /// Gives a job that has outgrown its slice the next one.
    fn growing_step(&self, sizings: &[Sizing]) -> Step {
        let (view, slice, job) = (self.release.view, &self.release.workload.record, self.job);
        if !may_grow(job, slice) || view.has_other_slices(slice) {
            return Step::IDLE;
        }
        match (job.record.prebuilt_workload(), view.queue_of(job.record, job.active)) {
            (Some(prebuilt), _) if prebuilt != slice.revision.key => adopt(view, job.record, &prebuilt, self.now),
            (None, Some(queue)) if sizings.iter().any(|it| it.wanted > it.pods.held) => {
                let predecessor = Predecessor { workload: slice.revision.key.clone(), chain: slice.pods_key().name };
                creation_step(view, job, queue, Some(predecessor), self.now)
            }
            _ => Step::IDLE,
        }
    }
}
