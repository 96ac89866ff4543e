//! Jobs that run under an ancestor's Workload, as the Jobs of a JobSet do.

use berth_core::action::Basis;
use berth_core::after;
use berth_core::write::{Change, Event};
use berth_workload::action::{Effects, Step};
use berth_workload::conditions::{ConditionType, StatusReadings};
use berth_workload::record::WorkloadRecord;
use jiff::{SignedDuration, Timestamp};

use super::view::{Cover, JobView};
use crate::job_index::UnfinishedJob;
use crate::record::{Control, JobRecord, JobState};
use crate::registry::MOST_ANCESTORS;

/// How long the controller of an evicted or finished ancestor gets to stop its children before berth does. Stopping them
/// at once would double the writes.
const PARENT_PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// The step for a job that gets no Workload of its own. `None` if there is nothing to do or to say.
pub(super) fn child_step(view: JobView, job: UnfinishedJob, now: Timestamp) -> Option<Step> {
    if !view.manages_namespace_of(job.record) {
        return None;
    }
    let cover = view.cover_of(job.record);
    let (reason, why) = match cover {
        Cover::By(ancestor) => return stop_without_quota(view, job, ancestor, now),
        Cover::Nothing => return None,
        Cover::TooDeep => ("JobNestingTooDeep", format!("it has more than {MOST_ANCESTORS} owners above one another")),
        // The watch of a built-in kind is only a moment behind, or else the owner is gone and the job is about to go.
        Cover::Unseen(kind) if view.is_listed(kind) && !view.settings.external_kinds.contains(&kind) => return None,
        Cover::Unseen(kind) => {
            ("OwnerNotSeen", format!("berth-quota does not see its owner among the {}", kind.definition_name()))
        }
    };
    let is_queued = job.record.has_queue_label || view.settings.manages_unlabelled_jobs;
    let event = is_queued.then(|| Event::warning(job.record.reference(), reason, format!("Not queued: {why}")))?;
    Some(match (cover, job.active.control) {
        // Nothing can cover it, so it would run outside quota.
        (Cover::TooDeep, Control::Suspend(field)) if !job.active.is_suspended => {
            job.write(Change::Merge(field.merge_patch(true)), Effects::of("stop", event))
        }
        _ => Step::warn(event),
    })
}

/// Suspends a job whose covering ancestor has no quota. `None` if it may run.
fn stop_without_quota(view: JobView, job: UnfinishedJob, ancestor: &JobRecord, now: Timestamp) -> Option<Step> {
    let Control::Suspend(field) = job.active.control else { return None };
    if job.active.is_suspended || !view.is_listed(ancestor.kind) {
        return None;
    }
    let workloads = view.index.workloads_of(&ancestor.revision);
    let records = workloads.iter().filter_map(|key| view.workloads.record(key));
    // What a finished job leaves running, such as a RayJob's cluster until its TTL, is still charged.
    if ancestor.leaves_pods_running() && records.clone().any(lets_children_run) {
        return None;
    }
    let admitted = records.filter(|it| it.status().is_admitted());
    // With several admitted Workloads, the one that lasts longest counts.
    let stopped_at = admitted.map(|workload| match (&ancestor.state, &workload.finish) {
        (JobState::Finished(finish), _) => finish.time,
        (_, Some(finish)) => finish.time,
        _ => workload.status().since(ConditionType::Evicted),
    });
    let last_stop = stopped_at.collect::<Option<Vec<_>>>()?.into_iter().max();
    if let Some(due_at) = last_stop.map(|time| after(time, PARENT_PATIENCE)).filter(|due_at| now < *due_at) {
        return Some(Step::Wait(Some(due_at)));
    }
    let message = format!("Its owner, {} {}, has no quota", ancestor.kind.name, ancestor.revision.key.name);
    let event = Event::normal(job.record.reference(), "Suspended", message);
    Some(job.write(Change::Merge(field.merge_patch(true)), Effects::of("stop", event)).after_confirming(Basis::All))
}

/// Whether the jobs below a Workload's job may run.
pub(super) fn lets_children_run(workload: &WorkloadRecord) -> bool {
    let status = workload.status();
    status.is_admitted() && status.eviction().is_none() && workload.finish.is_none()
}
