//! Jobs that run under their parent's Workload, as the Jobs of a JobSet do.

use berth_core::action::Basis;
use berth_core::after;
use berth_core::write::{Change, Event};
use berth_workload::action::{Effects, Step};
use berth_workload::conditions::{ConditionType, StatusReadings};
use berth_workload::record::WorkloadRecord;
use jiff::{SignedDuration, Timestamp};

use super::view::JobView;
use crate::job_index::UnfinishedJob;
use crate::record::{Control, JobState};

/// How long the controller of an evicted or finished parent gets to stop its children before berth does. Stopping them
/// at once would double the writes.
const PARENT_PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// Suspends a job whose queued parent has no quota. `None` if it may run, or has no such parent.
pub(super) fn child_step(view: JobView, job: UnfinishedJob, now: Timestamp) -> Option<Step> {
    let Control::Suspend(field) = job.active.control else { return None };
    let controller = job.record.controller.as_deref().filter(|_| !job.active.is_suspended)?;
    view.settings.enabled_kind(controller).filter(|kind| view.is_listed(kind))?;
    let parent = &view.index.controlling(controller)?.record;
    let workloads = view.index.workloads_of(&parent.revision);
    let is_queued = match &parent.state {
        JobState::Active(active) => view.queue_of(parent, active).is_some(),
        JobState::Finished(_) => job.active.queue.is_some() && view.manages_namespace_of(job.record),
        JobState::Unreadable => false,
    };
    if !is_queued && workloads.is_empty() {
        return None;
    }
    // What a finished parent leaves running, such as a RayJob's cluster until its TTL, is still charged.
    let is_charged = |key| view.workloads.record(key).is_some_and(lets_children_run);
    if parent.leaves_pods_running() && workloads.iter().any(is_charged) {
        return None;
    }
    let mut statuses = workloads.iter().filter_map(|key| Some(view.workloads.record(key)?.status()));
    if let Some(admitted) = statuses.find(StatusReadings::is_admitted) {
        let stopped_at = match &parent.state {
            JobState::Finished(finish) => finish.time,
            _ => admitted.since(ConditionType::Evicted),
        };
        let due_at = after(stopped_at?, PARENT_PATIENCE);
        if now < due_at {
            return Some(Step::Wait(Some(due_at)));
        }
    }
    let event = Event::normal(job.record.reference(), "Stopped", format!("Its parent, {controller}, has no quota"));
    Some(job.write(Change::Merge(field.merge_patch(true)), Effects::of("stop", event)).after_confirming(Basis::All))
}

/// Whether the children of a Workload's job may run.
pub(super) fn lets_children_run(workload: &WorkloadRecord) -> bool {
    let status = workload.status();
    status.is_admitted() && status.eviction().is_none() && workload.finish.is_none()
}
