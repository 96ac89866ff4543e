//! Deletes the job of a Workload that was deactivated for breaking a limit, as `afterDeactivatedByKueue` asks.

use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, Kind, Revision};
use berth_core::action::{ActionResult, DeferredWrite, Prepared, Request, WriteHandle};
use berth_core::write::{Change, Event, Outcome, Propagation, Write};
use berth_core::{after, conditions};
use berth_workload::action::{Action, Effects, Step};
use berth_workload::conditions::{DeactivationCause, StatusReadings};
use jiff::Timestamp;
use serde_json::Value;

use super::release::{Release, lingering_pods};
use super::view::Owner;

/// How many changes of its spec it takes to activate a Workload and deactivate it again.
const CHANGES_TO_DEACTIVATE_AGAIN: i64 = 2;

/// The step for a Workload about which nothing else is to be written. `None` if its job is not to be deleted.
pub(super) fn deletion_step(release: Release, owner: Owner, now: Timestamp) -> Option<Step> {
    let Release { view, workload, kept_until } = release;
    let record = &workload.record;
    let retention = view.settings.keep_deactivated_for.filter(|_| !record.is_active && record.deleted_at.is_none())?;
    let status = record.status();
    let eviction = status.eviction().filter(|it| DeactivationCause::of(it).is_some())?;
    let (job, about) = match owner {
        Owner::Job(job) if job.unfinished().is_some_and(|it| it.active.deleted_at.is_none()) => {
            (Some(&job.record), job.record.reference())
        }
        // A set would replace its pods and its Workload, and so be active again.
        Owner::Pods(_) if !record.has_parent() && record.set_link.is_none() => (None, record.reference()),
        _ => return None,
    };
    // The eviction stays as it is while a Workload is activated and then deactivated by its user.
    if eviction
        .observed_generation
        .is_none_or(|then| record.generation.saturating_sub(then) >= CHANGES_TO_DEACTIVATE_AGAIN)
    {
        let message = "It is not deleted, because the Workload may since have been deactivated by a user";
        return Some(Step::warn(Event::normal(about, "KeptAfterDeactivation", message)));
    }
    let due = after(conditions::since(eviction)?, retention);
    if now < due {
        let message = format!("It will be deleted at {due}, unless spec.active of the Workload is set to true before");
        return Some(Step::Warn(Event::warning(about, "DeletionScheduled", message), Some(due)));
    }
    // Its pods end, and its usage is stored, before anything goes.
    let lingering_until = lingering_pods(view, record, now).map(|pods| pods.charged_until);
    if record.is_reserved || kept_until.is_some() || lingering_until.is_some() {
        return Some(Step::Wait(kept_until.max(lingering_until)));
    }
    let message = format!("It was deleted, as afterDeactivatedByKueue asks. {}", eviction.message);
    let effects = Effects::of("delete", Event::normal(about, "Deleted", message));
    // Deleting the Workload of a pod group deletes all its pods, however often the leader changes meanwhile.
    let Some(job) = job else { return Some(workload.write_with(Change::Delete(Propagation::Background), effects)) };
    let handle = WriteHandle { kind: job.kind, target: job.revision.clone(), is_creation: false };
    let deletion = JobDeletion { kind: job.kind, job: job.revision.clone(), workload: record.revision.clone() };
    Some(Step::Act(Box::new(Action { request: Request::Deferred(Box::new(deletion)), handle, effects })))
}

/// The deletion of one version of a job, if the API server still has the version of its Workload that was decided on. No
/// precondition covers the Workload, and the watch may not yet show that it has been activated.
#[derive(Debug)]
struct JobDeletion {
    kind: Kind,
    job: Revision,
    workload: Revision,
}

impl DeferredWrite for JobDeletion {
    fn reads(&self) -> Vec<(Kind, Key)> {
        vec![(WORKLOAD, self.workload.key.clone())]
    }

    fn prepare(self: Box<Self>, objects: &[Option<Value>]) -> Prepared {
        let Self { kind, job, workload } = *self;
        let is_unchanged = |stored: &Value| {
            stored["metadata"]["uid"] == *workload.uid && stored["metadata"]["resourceVersion"] == *workload.version
        };
        match objects.iter().flatten().any(is_unchanged) {
            true => Prepared::Write(Write { kind, target: job, change: Change::Delete(Propagation::Background) }),
            false => Prepared::Nothing(ActionResult::Wrote(Outcome::Superseded)),
        }
    }
}
