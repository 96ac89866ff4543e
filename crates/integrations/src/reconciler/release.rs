//! When a Workload gives up its quota and its finalizer: not before its pods have ended and its usage is stored.

use berth_api::frameworks::POD;
use berth_core::action::Basis;
use berth_core::after;
use berth_core::write::{Change, Event};
use berth_workload::action::{Step, without_finalizer};
use berth_workload::conditions::{FinishReason, StatusReadings};
use berth_workload::contract::LingeringPods;
use berth_workload::draft::Draft;
use berth_workload::record::WorkloadRecord;
use berth_workload::store::StoredWorkload;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::view::{JobView, Owner};
use crate::description::PodsStatus;
use crate::endings::Ending;
use crate::job_index::UnfinishedJob;
use crate::pods::TERMINATION_PATIENCE;
use crate::record::ActiveJob;

/// The annotation that is changed on a Workload to make a late write fail its precondition.
const WRITE_CANCELLED_ANNOTATION: &str = "berth.dev/write-cancelled";
/// How long after a job has gone the watch is trusted to show all its pods. A watch that has just been confirmed may
/// still be 2 s behind, and so lack pods that were created at the last moment.
const POD_VIEW_LAG: SignedDuration = SignedDuration::from_secs(3);

/// The steps that release one Workload's quota and finalizer.
#[derive(Clone, Copy)]
pub(crate) struct Release<'a> {
    pub view: JobView<'a>,
    pub workload: &'a StoredWorkload,
    /// Until when, at most, the ledger needs the Workload to stay.
    pub kept_until: Option<Timestamp>,
}

impl Release<'_> {
    /// The step for a Workload whose job has finished or gone, or that is deleted and has no job to stop.
    pub(super) fn end_step(self, mut draft: Draft, owner: Owner, ending: Option<Ending>) -> Step {
        let (view, record) = (self.view, &self.workload.record);
        let job_gone_at = view.endings.job_gone_at(&record.revision.key);
        // A finished job reports its own end. For a deleted job, only the watch of pods shows whether anything still
        // runs.
        let rests_on_pods = record.is_reserved && job_gone_at.is_some();
        if rests_on_pods && !view.is_listed(POD) {
            return Step::IDLE;
        }
        let leaves_pods_running = owner.leaves_pods_running();
        let running_until = match owner {
            _ if leaves_pods_running => Timestamp::MAX,
            Owner::Job(job) if let Some(time) = job.record.finished_at() => after(time, TERMINATION_PATIENCE),
            Owner::Job(_) | Owner::GrowingJob(_) | Owner::HasOtherWorkload => Timestamp::MIN,
            Owner::Missing(..) | Owner::External | Owner::Pods(_) => Timestamp::MAX,
        };
        let mut pods = view.pods_of(record);
        // Nothing deletes or ungates the gated pods that such a job leaves, so they would keep its quota for ever.
        if leaves_pods_running || record.is_orphan {
            pods.any_running = pods.any_ungated;
        }
        match pods.charged_until(running_until, draft.now).filter(|_| record.is_reserved) {
            Some(_) if record.is_orphan && pods.any_running => {
                let message = "Its job was deleted without its pods. It keeps its quota until they end or are deleted";
                return Step::warn(Event::warning(record.reference(), "OrphanedPods", message));
            }
            Some(_) if leaves_pods_running && pods.any_running => {
                let message =
                    "Its job has finished and left pods running. It keeps its quota until they end or are deleted";
                return Step::warn(Event::warning(record.reference(), "OrphanedPods", message));
            }
            Some(until) => return Step::wait_until(until),
            None => {}
        }
        if let Some(time) = pod_view_lags_until(job_gone_at.filter(|_| draft.status.is_admitted()), draft.now) {
            return Step::Wait(Some(time));
        }
        let step = match ending {
            Some(ending) if record.deleted_at.is_none() => {
                draft.finish(ending.reason, &ending.message);
                self.workload.write_status(draft)
            }
            _ => self.deletion_step(draft, ending),
        };
        if rests_on_pods { step.after_confirming(Basis::Only(POD)) } else { step }
    }

    /// Lets a deleted Workload go once its pods have ended. If it must wait for the ledger it finishes first, which frees
    /// its quota at once and stores the time of its end.
    pub(super) fn deletion_step(self, mut draft: Draft, ending: Option<Ending>) -> Step {
        let record = &self.workload.record;
        if record.is_reserved && record.has_finalizer() && self.kept_until.is_some() {
            match ending {
                Some(ending) => draft.finish(ending.reason, &ending.message),
                None => draft.finish(FinishReason::Deleted, "The Workload is being deleted"),
            }
            return self.workload.write_status(draft);
        }
        self.finalizer_step().unwrap_or(Step::IDLE)
    }

    /// The write that keeps an earlier one, whose outcome is unknown, from landing on the Workload. That one may give up
    /// the quota on which pods are about to start. `None` if there is no such write.
    pub(super) fn cancel_late_write(self) -> Option<Step> {
        let annotations = || json!({WRITE_CANCELLED_ANNOTATION: self.workload.record.revision.version});
        let cancel = || self.workload.write(Change::Merge(json!({"metadata": {"annotations": annotations()}})));
        self.workload.pending_write.is_in_doubt.then(cancel)
    }

    /// Removes the finalizer, once the ledger no longer needs the Workload. `None` if it has none.
    pub(super) fn finalizer_step(self) -> Option<Step> {
        let record = &self.workload.record;
        record.has_finalizer().then(|| match self.kept_until {
            Some(time) => Step::Wait(Some(time)),
            None => self.workload.write(without_finalizer(&record.finalizers)),
        })
    }
}

/// Until when the watch may lack the last pods of a job that stopped reporting at `since`. `None` once that time is
/// past.
fn pod_view_lags_until(since: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
    since.map(|time| after(time, POD_VIEW_LAG)).filter(|time| now < *time)
}

/// Until when the pods of a stopped job and of the jobs below it count against quota, unless they end first. `None` if
/// none counts. `since` is when the job was told to stop.
pub(super) fn stopped_job_charged_until(
    view: JobView,
    workload: &WorkloadRecord,
    UnfinishedJob { record, active, .. }: UnfinishedJob,
    since: Option<Timestamp>,
    now: Timestamp,
) -> Option<Timestamp> {
    let children = view.index.descendants_of(&record.revision).into_iter();
    let children = children.filter_map(|(kind, key)| view.index.job(kind, key)?.record.active());
    // A JobSet that is being deleted no longer updates its status, so only the watch of pods is used for it.
    let silent_since = active.deleted_at.filter(|_| active.has_additions && view.is_listed(POD));
    let own_report = silent_since.is_none().then_some(active);
    // A child that has yet to be suspended counts as active, since its controller may make pods at any moment.
    let child_report = |child: &ActiveJob| PodsStatus {
        any_active: child.pods.any_active || (!child.is_suspended && child.deleted_at.is_none()),
        ..child.pods
    };
    let reports: Vec<_> = children.map(child_report).chain(own_report.map(|job| job.pods)).collect();
    let any_active = reports.iter().any(|pods| pods.any_active);
    if any_active && active.deleted_at.is_none() {
        return Some(Timestamp::MAX);
    }
    let stopped_at = reports.iter().map(|pods| pods.stopped_at).chain([since, active.deleted_at]).max().flatten()?;
    let deadline = after(stopped_at, active.grace + TERMINATION_PATIENCE);
    let is_reported = now < deadline && (any_active || reports.iter().any(|pods| pods.any_terminating));
    // A pod that still runs although its job reports none is not the job's, and counts only until the deadline. But a
    // deleted job may orphan its pods, which then count until they end.
    let running_until = if active.deleted_at.is_some() { Timestamp::MAX } else { deadline };
    let seen_until = view.pods_of(workload).charged_until(running_until, now);
    is_reported.then_some(deadline).max(seen_until).max(pod_view_lags_until(silent_since, now))
}

/// The pods that a Workload still has after another program finished it or cleared its admission.
pub(super) fn lingering_pods<'a>(
    view: JobView<'a>,
    workload: &'a WorkloadRecord,
    now: Timestamp,
) -> Option<LingeringPods<'a>> {
    let key = &workload.revision.key;
    let (reservation, lost_at) = match (workload.reservation.as_deref(), &workload.finish) {
        (Some(reservation), finish) => (reservation, finish.as_ref()?.time?),
        (None, _) => view.endings.cleared(key).map(|cleared| (&cleared.reservation, cleared.cleared_at))?,
    };
    let charged_until = view.pods_of(workload).charged_until(after(lost_at, TERMINATION_PATIENCE), now)?;
    // If berth finished it after its job, it has waited for the pods already.
    let has_waited = matches!(view.owner(workload), Owner::Job(job) if job.record.active().is_none());
    (!has_waited).then_some(LingeringPods { reservation, charged_until })
}
