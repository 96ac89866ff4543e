//! The [`JobFacts`] that job integrations give to admission.

use berth_api::kueue::WorkloadStatus;
use berth_workload::conditions::StatusReadings;
use berth_workload::contract::{JobFacts, JobFactsSource, ManagedJob, NeededPods, Queueing};
use berth_workload::record::WorkloadRecord;
use jiff::Timestamp;

use super::pod_group::facts::{self as pod_group, AS_STORED};
use super::release::lingering_pods;
use super::view::{JobView, Owner};
use crate::comparison::differs;
use crate::pod_groups::managed_pod::PodState;
use crate::pods::PodSummary;
use crate::record::JobState;
use crate::registry::GRANTED_KINDS;

/// A [`JobView`], as admission may see it.
pub struct JobFactsView<'a>(pub JobView<'a>);

impl JobFactsSource for JobFactsView<'_> {
    fn facts<'a>(&'a self, workload: &'a WorkloadRecord, status: &WorkloadStatus, now: Timestamp) -> JobFacts<'a> {
        let (view, key) = (self.0, &workload.revision.key);
        let (owner, pods) = (view.owner(workload), view.pods_of(workload));
        let job_state = if let Owner::Job(job) = owner { Some(&job.record.state) } else { None };
        let has_pods = pods != PodSummary::default();
        let group = if let Owner::Pods(group) = owner { Some(group) } else { None };
        let has_ended = match (job_state, group) {
            (Some(state), _) => matches!(state, JobState::Finished(_)),
            (_, Some(group)) => view.is_known_to_end(key) || pod_group::has_ended(group, workload, now),
            _ => view.is_known_to_end(key) || workload.is_orphan,
        };
        let is_granted =
            workload.controller.as_deref().is_some_and(|job| GRANTED_KINDS.iter().any(|kind| job.is_a(kind)));
        let is_left_running = (workload.is_orphan && group.is_none()) || owner.leaves_pods_running();
        let is_pending = !workload.is_reserved && workload.finish.is_none();
        JobFacts {
            queueing: if is_pending { queueing(view, workload, status, owner) } else { Queueing::default() },
            managed: managed_job(view, workload, owner),
            needs_workload: (job_state.is_some() && !has_ended) || group.is_some_and(|it| it.has(PodState::Gated)),
            ignores_eviction: view.unlisted_job_kind(workload).is_some()
                || matches!(job_state, Some(JobState::Unreadable))
                || (is_left_running && pods.any_running),
            is_ending: has_ended && has_pods,
            are_pods_tracked: !matches!(owner, Owner::External) || is_granted || has_pods,
            lingering_pods: lingering_pods(view, workload, now),
        }
    }

    fn managed_job<'a>(&'a self, workload: &'a WorkloadRecord) -> Option<ManagedJob<'a>> {
        managed_job(self.0, workload, self.0.owner(workload))
    }

    fn replaced_slice<'a>(&'a self, workload: &WorkloadRecord) -> Option<&'a WorkloadRecord> {
        self.0.replaced_slice(workload)
    }
}

fn managed_job<'a>(view: JobView, workload: &WorkloadRecord, owner: Owner<'a>) -> Option<ManagedJob<'a>> {
    if let Owner::Pods(group) = owner {
        return Some(pod_group::managed_job(view, group, workload));
    }
    let (Owner::Job(job) | Owner::GrowingJob(job)) = owner else { return None };
    let beside_clusters = view.needed_beside_clusters(&job.record, workload);
    let covers_stored = |needed: NeededPods| {
        let status = workload.status();
        workload.pod_sets.iter().all(|set| status.reclaimable(&set.name) <= needed.reclaimable(set))
    };
    let (job, is_next_slice) = (job.unfinished()?, matches!(owner, Owner::GrowingJob(_)));
    let is_as_stored =
        (job.active.is_resizable() && workload.is_reserved) || beside_clusters.is_some_and(covers_stored);
    Some(ManagedJob {
        // Nothing runs under the next slice of an elastic job yet.
        is_suspended: job.active.is_suspended || is_next_slice,
        are_pods_ready: view.pods_ready_under(job, workload).filter(|_| !is_next_slice),
        needed_pods: if is_as_stored { &AS_STORED } else { &job.active.needed_pods },
    })
}

/// Whether the state of its job lets a pending Workload be queued.
fn queueing<'a>(view: JobView, workload: &WorkloadRecord, status: &WorkloadStatus, owner: Owner<'a>) -> Queueing<'a> {
    if let Some(kind) = view.unlisted_job_kind(workload) {
        return Queueing::KindUnlisted(kind);
    }
    match owner {
        _ if view.is_known_to_end(&workload.revision.key) => Queueing::Unsettled,
        Owner::Pods(group) => pod_group::queueing(group, workload),
        Owner::External if !workload.is_orphan => Queueing::Ready,
        Owner::Job(job) | Owner::GrowingJob(job) if let Some(active) = job.record.active() => {
            let queue = view.queue_of(&job.record, active);
            // A job that still has what an earlier admission added is stopped first.
            let agrees = active.deleted_at.is_none()
                && !active.is_on_hold
                && (active.next_stop(false).is_none() || matches!(owner, Owner::GrowingJob(_)))
                && queue.is_some()
                && !differs(active, queue.as_ref(), workload, status);
            match &active.inadmissible_reason {
                _ if !agrees => Queueing::Unsettled,
                Some(inadmissible_reason) => Queueing::Blocked(inadmissible_reason),
                None => Queueing::Ready,
            }
        }
        _ => Queueing::Unsettled,
    }
}
