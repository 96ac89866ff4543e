//! When a Workload gives up its quota and its finalizer: not before its pods have ended and its usage is booked.

use berth_api::frameworks::POD;
use berth_api::kueue::WORKLOAD;
use berth_core::after;
use berth_core::write::Event;
use jiff::{SignedDuration, Timestamp};

use super::job_index::{JobEntry, Owner};
use super::{Engine, Entry, Step};
use crate::action::{Basis, Effects, without_finalizer};
use crate::jobs::{ActiveJob, OWNER_NOT_FOUND, State};
use crate::ledger::Reservation;
use crate::pods::TERMINATION_PATIENCE;
use crate::workload::{Draft, Status, WorkloadRecord};

/// How long after a job has gone the view of its pods is trusted to be whole. A watch that has just proved to be alive may
/// still be 2 s behind, and so lack pods that were made at the last moment.
const POD_VIEW_LAG: SignedDuration = SignedDuration::from_secs(3);

/// A wait for pods. It ends at `until`, or earlier with the pods.
pub(super) fn wait_until(until: Timestamp) -> Step {
    Step::Wait((until < Timestamp::MAX).then_some(until))
}

impl Entry {
    /// Notes the time if its job has been deleted before it finished, with or without its dependents.
    pub(super) fn note_if_job_is_gone(&mut self, now: Timestamp) {
        if self.record.is_orphan || self.end.as_deref().is_some_and(|(reason, _)| *reason == OWNER_NOT_FOUND) {
            self.job_gone_at.get_or_insert(now);
        }
    }
}

impl Engine {
    /// The last writes for a Workload whose job has finished or gone, or that is deleted and has no job to stop.
    /// `end` is the reason and message with which to finish it.
    pub(super) fn end_step(&self, entry: &Entry, mut draft: Draft, owner: &Owner, end: Option<(&str, &str)>) -> Step {
        let record = &entry.record;
        // A job that has finished has said so itself. For one that is gone, only the pods can tell.
        let rests_on_pods = record.is_reserved && entry.job_gone_at.is_some();
        let running_until = match owner {
            Owner::Job(job) if let State::Finished(.., Some(time)) = job.record.state => {
                after(time, TERMINATION_PATIENCE)
            }
            Owner::Job(_) | Owner::Taken => Timestamp::MIN,
            Owner::Missing(..) | Owner::Outside => Timestamp::MAX,
        };
        // A rehearsal sees no pods, and an orphan that still has quota has it for pods that run.
        if rests_on_pods && (self.unseen_kinds.contains(&POD) || (self.settings.is_rehearsal && record.is_orphan)) {
            return Step::Wait(None);
        }
        let pods = self.pods.summary(&record.revision.key);
        match pods.charged_until(running_until, draft.now).filter(|_| record.is_reserved) {
            Some(_) if record.is_orphan && pods.any_running => {
                let message = "Its job was deleted without its pods. It keeps its quota until they end or are deleted";
                return Step::Say(Event::warning(record.reference(), "OrphanedPods", message));
            }
            Some(until) => return wait_until(until),
            None => {}
        }
        let trusted_at = entry.job_gone_at.filter(|_| draft.status.is_admitted()).map(|time| after(time, POD_VIEW_LAG));
        if trusted_at.is_some_and(|time| draft.now < time) {
            return Step::Wait(trusted_at);
        }
        let step = match end {
            Some((reason, message)) if record.deleted_at.is_none() => {
                draft.finish(reason, message);
                entry.store(draft)
            }
            _ => self.deletion_step(entry, draft, end),
        };
        if rests_on_pods { step.resting_on(Basis::Only(POD)) } else { step }
    }

    /// Lets a deleted Workload go once its pods have ended. If it must wait for the ledger it finishes first, which frees
    /// its quota at once and stores the time of its end.
    pub(super) fn deletion_step(&self, entry: &Entry, mut draft: Draft, end: Option<(&str, &str)>) -> Step {
        if entry.record.is_reserved && entry.record.has_finalizer() && self.awaits_ledger(entry).is_some() {
            let (reason, message) = end.unwrap_or(("Deleted", "It is being deleted"));
            draft.finish(reason, message);
            return entry.store(draft);
        }
        self.finalizer_step(entry).unwrap_or(Step::Wait(None))
    }

    /// Removes the finalizer, once the ledger no longer needs the Workload. `None` if it has none.
    pub(super) fn finalizer_step(&self, entry: &Entry) -> Option<Step> {
        let record = &entry.record;
        record.has_finalizer().then(|| match self.awaits_ledger(entry) {
            Some(time) => Step::Wait(Some(time)),
            None => Step::write(WORKLOAD, &record.revision, without_finalizer(&record.finalizers), Effects::default()),
        })
    }

    /// Until when the pods of a stopped job, and of its child jobs, are charged unless they end first. `None` if none
    /// is. `since` is when the job was told to stop.
    pub(super) fn stopped_job_charged_until(
        &self,
        workload: &WorkloadRecord,
        (job, live): (&JobEntry, &ActiveJob),
        since: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let children = self
            .job_index
            .children_of(&job.record.revision)
            .filter_map(|(kind, key)| self.job_index.job(kind, key)?.record.live());
        // A JobSet that is being deleted no longer updates its status, so its pods must tell for themselves.
        let silent_since = live.deleted_at.filter(|_| live.is_injected && !self.unseen_kinds.contains(&POD));
        let own_report = silent_since.is_none().then_some(live);
        let reports: Vec<_> = children.chain(own_report).map(|it| it.pods).collect();
        let any_active = reports.iter().any(|pods| pods.any_active);
        if any_active && live.deleted_at.is_none() {
            return Some(Timestamp::MAX);
        }
        let stopped_at = reports.iter().map(|pods| pods.stopped_at).chain([since, live.deleted_at]).max().flatten()?;
        let deadline = after(stopped_at, live.grace + TERMINATION_PATIENCE);
        let is_reported = now < deadline && (any_active || reports.iter().any(|pods| pods.any_terminating));
        // A pod that runs on although its job reports none is not that job's. A job that is being deleted may orphan its.
        let running_until = if live.deleted_at.is_some() { Timestamp::MAX } else { deadline };
        let seen_until = self.pods.summary(&workload.revision.key).charged_until(running_until, now);
        let trusted_at = silent_since.map(|time| after(time, POD_VIEW_LAG)).filter(|time| now < *time);
        is_reported.then_some(deadline).max(seen_until).max(trusted_at)
    }

    /// The reservation that a Workload has lost while its pods still ran, and until when it is charged for them. That
    /// happens when another program finishes it or clears its admission.
    pub(super) fn lost_reservation<'a>(
        &self,
        entry: &'a Entry,
        now: Timestamp,
    ) -> Option<(&'a Reservation, Timestamp)> {
        let record = &entry.record;
        let (reservation, lost_at) = match (&record.finish, record.reservation.as_deref(), entry.cleared.as_deref()) {
            (Some(finish), Some(reservation), _) => (reservation, finish.time?),
            (_, None, Some((reservation, cleared_at))) => (reservation, *cleared_at),
            _ => return None,
        };
        let until = self.pods.summary(&record.revision.key).charged_until(after(lost_at, TERMINATION_PATIENCE), now)?;
        // If berth finished it after its job, it has waited for the pods already.
        (!matches!(self.owner(record), Owner::Job(job) if job.record.live().is_none())).then_some((reservation, until))
    }
}
