//! The steps for a slice that is not its job's current one.

use berth_core::write::Event;
use berth_workload::action::Step;
use berth_workload::conditions::{FinishReason, StatusReadings};
use berth_workload::contract::StartClearance;
use berth_workload::draft::Draft;

use super::chain::is_ready_to_replace;
use crate::comparison::differs;
use crate::job_index::UnfinishedJob;
use crate::reconciler::reclaim::reclaim;
use crate::reconciler::release::Release;
use crate::reconciler::workload_spec::update_step;
use crate::workload_object::inherit_annotations;

/// The step for the slice that a job is growing into. `draft` is its status, to which admission has nothing to add.
pub(in crate::reconciler) fn step(release: Release, job: UnfinishedJob, mut draft: Draft) -> Step {
    let (view, workload, active) = (release.view, release.workload, job.active);
    let record = &workload.record;
    if !record.is_reserved {
        let queue = view.queue_of(job.record, active).filter(|_| active.prebuilt.is_none());
        return match queue {
            Some(queue) if differs(active, Some(&queue), record, &draft.status) => {
                update_step(view, record, job, queue)
            }
            Some(_) if let Some(change) = inherit_annotations(record, active.inherited_annotations.as_deref()) => {
                workload.write(change)
            }
            _ => reclaim(workload, &draft.status, &active.needed_pods).unwrap_or(Step::IDLE),
        };
    }
    // No pod runs under it, so its quota can go at once.
    if draft.status.eviction().is_some() {
        return settle_current(release, &draft).unwrap_or_else(|| {
            draft.release();
            workload.write_status(draft)
        });
    }
    let current = view.replaced_slice(record).and_then(|current| view.workloads.get(&current.revision.key));
    let Some(current) = current.filter(|_| StartClearance::of(&draft).is_some()) else { return Step::IDLE };
    if !is_ready_to_replace(record, &current.record) {
        let message = "It is admitted, and its pods stay gated until those that its job no longer wants have ended";
        return Step::warn(Event::normal(record.reference(), "WaitingForPods", message));
    }
    if current.pending_write.blocks_writes(draft.now) {
        return Step::Wait(current.pending_write.retry_at());
    }
    release.cancel_late_write().unwrap_or_else(|| {
        let status = current.record.status();
        let mut of_current = Draft::new(&current.record, &status, draft.now);
        of_current.finish_as_replaced(record);
        current.write_status(of_current)
    })
}

/// Finishes a slice for which its job has no use. No pod has run under it, so it finishes without its quota.
pub(in crate::reconciler) fn surplus_step(release: Release, mut draft: Draft) -> Step {
    let message = "Its job no longer needs a Workload of this size";
    if draft.status.reservation().is_some() {
        draft.unreserve(None, message);
    }
    draft.finish(FinishReason::OutOfSync, message);
    release.workload.write_status(draft)
}

/// The step that must come before a next slice gives up its quota. A write that finishes the current one may still land,
/// and the job's pods would then be charged to neither.
pub(in crate::reconciler) fn settle_current(release: Release, draft: &Draft) -> Option<Step> {
    let current = release.view.replaced_slice(draft.record).filter(|_| draft.status.is_admitted())?;
    let workload = release.view.workloads.get(&current.revision.key)?;
    if workload.pending_write.blocks_writes(draft.now) {
        return Some(Step::Wait(workload.pending_write.retry_at()));
    }
    Release { workload, ..release }.cancel_late_write()
}
