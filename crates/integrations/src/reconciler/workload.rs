//! The job side's steps for one Workload.

use berth_api::Name;
use berth_api::kueue::WorkloadStatus;
use berth_api::meta::ObjectReference;
use berth_core::write::{Change, Event, Propagation};
use berth_workload::action::{Effects, Step};
use berth_workload::conditions::FinishReason;
use berth_workload::draft::Draft;
use berth_workload::requests::RequestDefaults;
use berth_workload::store::StoredWorkload;
use jiff::Timestamp;

use super::pod_group::steps::PodGroupSteps;
use super::release::{Release, lingering_pods};
use super::retention;
use super::slices::next;
use super::stop::stop_step;
use super::sync::sync_step;
use super::view::{JobView, Owner};
use crate::deferred_write::{JobOperation, defer};
use crate::endings::Ending;
use crate::job_index::UnfinishedJob;
use crate::pod_groups::group::Member;
use crate::record::JobState;

/// The steps for one Workload, to be taken in the order in which they are listed. Admission, in a program that has it,
/// takes its step between [`Self::wind_down`] and [`Self::follow_admission`].
pub struct WorkloadSteps<'a> {
    release: Release<'a>,
    owner: Owner<'a>,
    now: Timestamp,
}

/// The WorkloadPriorityClass and the PriorityClass that a job or a pod names.
struct WantedClasses<'a> {
    own: Option<&'a Name>,
    of_pods: Option<&'a Name>,
    about: ObjectReference,
}

impl<'a> WorkloadSteps<'a> {
    /// The steps for a Workload, which the ledger needs to stay until `kept_until` at the latest.
    pub fn new(view: JobView<'a>, workload: &'a StoredWorkload, kept_until: Option<Timestamp>, now: Timestamp) -> Self {
        Self { release: Release { view, workload, kept_until }, owner: view.owner(&workload.record), now }
    }

    fn unfinished_job(&self) -> Option<UnfinishedJob<'a>> {
        let Owner::Job(job) = self.owner else { return None };
        job.unfinished()
    }

    /// The elastic job of which the Workload is the next slice.
    fn growing_job(&self) -> Option<UnfinishedJob<'a>> {
        let Owner::GrowingJob(job) = self.owner else { return None };
        job.unfinished()
    }

    /// Whether pods may be sent to the Workload's places in a topology, once it is admitted. A slice must have taken over
    /// the pods of the earlier ones.
    pub fn may_place_pods(&self) -> bool {
        let record = &self.release.workload.record;
        record.slice.is_none() || (self.growing_job().is_none() && !self.release.view.has_pods_to_move(record))
    }

    fn pod_group_steps(&self) -> Option<PodGroupSteps<'a>> {
        let Owner::Pods(group) = self.owner else { return None };
        Some(PodGroupSteps { release: self.release, group, now: self.now })
    }

    /// Waits while a write to the Workload or to its job is under way, since a write to either is decided on the state
    /// of both.
    pub fn wait_for_pending_writes(&self) -> Option<Step> {
        let of_job = if let Owner::Job(job) = self.owner { Some(job.pending_write) } else { None };
        let held =
            of_job.into_iter().chain([self.release.workload.pending_write]).find(|it| it.blocks_writes(self.now))?;
        Some(Step::Wait(held.retry_at()))
    }

    /// The step for a Workload that has finished or is to finish, or whose job is missing or unreadable. `None` for any
    /// other Workload, and for a finished one of which only the retention is left.
    pub fn wind_down(&self, status: &WorkloadStatus) -> Option<Step> {
        if let Some(steps) = self.pod_group_steps() {
            return steps.wind_down(status);
        }
        let workload = self.release.workload;
        let record = &workload.record;
        if record.finish.is_some() {
            return self.after_finish();
        }
        if matches!(self.owner, Owner::HasOtherWorkload) && record.slice.is_some() {
            let draft = Draft::new(record, status, self.now);
            if let Some(step) = next::settle_current(self.release, &draft) {
                return Some(step);
            }
            if record.deleted_at.is_none() && !self.release.view.has_pods(record) {
                return Some(next::surplus_step(self.release, draft));
            }
        }
        let ending = self.ending();
        let has_no_job_to_stop = !record.has_owners || matches!(self.owner, Owner::HasOtherWorkload);
        if ending.is_some() || (record.deleted_at.is_some() && has_no_job_to_stop) {
            return Some(self.release.end_step(Draft::new(record, status, self.now), self.owner, ending));
        }
        match self.owner {
            Owner::External | Owner::Pods(_) | Owner::GrowingJob(_) => None,
            Owner::HasOtherWorkload => Some(self.delete_surplus()),
            Owner::Missing(kind, controller) => Some(defer(
                kind,
                &controller.revision(),
                JobOperation::FindOwner(record.revision.clone()),
                Effects::default(),
            )),
            Owner::Job(job) => job.record.active().is_none().then_some(Step::IDLE),
        }
    }

    /// Deletes a Workload whose job has another, and tells the job.
    fn delete_surplus(&self) -> Step {
        let Release { view, workload, .. } = self.release;
        let job = workload.record.controller.as_deref().and_then(|controller| view.index.controlling(controller));
        let message = format!("Its Workload {} is deleted, since it has another", workload.key().name);
        let event = job.map(|job| Event::normal(job.record.reference(), "DeletedWorkload", message));
        let effects = Effects { events: event.into_iter().collect(), ..Effects::default() };
        workload.write_with(Change::Delete(Propagation::Background), effects)
    }

    /// Why the Workload is to finish, if it is.
    fn ending(&self) -> Option<Ending> {
        let record = &self.release.workload.record;
        if let Owner::Job(job) = self.owner
            && let JobState::Finished(finish) = &job.record.state
        {
            return Some(Ending { reason: finish.reason, message: finish.message.to_string() });
        }
        let orphaned = || Ending {
            reason: FinishReason::OwnerNotFound,
            message: "Its job was deleted and left it orphaned".into(),
        };
        self.release.view.endings.ending(&record.revision.key).cloned().or_else(|| record.is_orphan.then(orphaned))
    }

    /// Until when pods that outlive the Workload's reservation count against quota, unless they end first.
    pub fn lingering_pods_charged_until(&self) -> Option<Timestamp> {
        Some(lingering_pods(self.release.view, &self.release.workload.record, self.now)?.charged_until)
    }

    /// Stops a job that outlives its Workload, waits for its pods, and removes the finalizer.
    fn after_finish(&self) -> Option<Step> {
        let record = &self.release.workload.record;
        (self.unfinished_job().and_then(|job| stop_step(job, Some(record), "Its Workload has finished")))
            .or_else(|| self.lingering_pods_charged_until().map(Step::wait_until))
            .or_else(|| self.release.finalizer_step())
    }

    /// Starts or stops the job as the Workload's status says, and keeps the Workload's spec in line with the job. `draft`
    /// is that status, unchanged. With nothing to write, it waits no longer than `wake_at`.
    pub fn follow_admission(&self, draft: Draft, defaults: &RequestDefaults, wake_at: Option<Timestamp>) -> Step {
        let step = match self.pod_group_steps() {
            Some(steps) => steps.follow_admission(draft, defaults),
            None if let Some(job) = self.growing_job() => next::step(self.release, job, draft),
            None => self.unfinished_job().map_or(Step::IDLE, |job| sync_step(self.release, job, draft)),
        };
        match self.unless_expired(step) {
            Step::Wait(time) => {
                let time = time.into_iter().chain(wake_at).min();
                let wait = || self.priority_warning().map_or(Step::Wait(time), |event| Step::Warn(event, time));
                self.priority_step().unwrap_or_else(wait)
            }
            Step::Warn(event, time) => Step::Warn(event, time.into_iter().chain(wake_at).min()),
            step @ Step::Act(_) => step,
        }
    }

    /// The step that deletes the job of a deactivated Workload or waits to, in place of a `step` that writes nothing.
    fn unless_expired(&self, step: Step) -> Step {
        let (Step::Wait(time) | Step::Warn(_, time)) = step else { return step };
        let earlier = |other: Option<Timestamp>| time.into_iter().chain(other).min();
        match retention::deletion_step(self.release, self.owner, self.now) {
            Some(Step::Wait(other)) => Step::Wait(earlier(other)),
            Some(Step::Warn(event, other)) => Step::Warn(event, earlier(other)),
            deletion => deletion.unwrap_or(step),
        }
    }

    /// The priority classes that the Workload's job or pods name. `None` if its priority is not berth's to set.
    fn wanted_classes(&self) -> Option<WantedClasses<'a>> {
        if let Owner::Pods(group) = self.owner {
            let own = group.agreed(|pod| pod.priority_class.as_ref())?;
            let Member { pod, .. } = group.members().first().filter(|member| !member.pod.is_prebuilt)?;
            let of_pods = group.members().iter().find_map(|member| member.pod.pod_priority_class.as_ref());
            return Some(WantedClasses { own, of_pods, about: pod.reference() });
        }
        let job = self.unfinished_job().or_else(|| self.growing_job()).filter(|job| job.active.prebuilt.is_none())?;
        let (own, of_pods) = (self.release.view.priority_class_of(job), job.active.pod_priority_class.as_ref());
        Some(WantedClasses { own, of_pods, about: job.record.reference() })
    }

    /// The write that updates the Workload's priority, if its WorkloadPriorityClass has a new value or its job names
    /// another class.
    fn priority_step(&self) -> Option<Step> {
        let (workload, classes) = (self.release.workload, &self.release.view.environment.priority_classes);
        let record = &workload.record;
        let present = record.own_priority_class();
        let (wanted, of_pods) = match self.wanted_classes() {
            // The kind of class is fixed while the Workload has quota.
            Some(job) if !record.is_reserved || job.own.is_some() == present.is_some() => (job.own, job.of_pods),
            _ => (present, None),
        };
        let is_outdated = wanted != present || wanted.is_some_and(|class| classes.has_changed_for(class, record));
        let priority = is_outdated.then(|| classes.resolve(wanted, of_pods).ok())??;
        Some(workload.write(Change::Merge(priority.patch())))
    }

    /// The Event for a job whose label names another class than its Workload has, once [`Self::priority_step`] has found
    /// nothing to write. Without it, a mistyped class would be ignored in silence.
    fn priority_warning(&self) -> Option<Event> {
        let (record, classes) = (&self.release.workload.record, &self.release.view.environment.priority_classes);
        let WantedClasses { own: wanted, of_pods, about } = self.wanted_classes()?;
        if wanted == record.own_priority_class() {
            return None;
        }
        let (reason, why) = match classes.resolve(wanted, of_pods) {
            Err(why) => ("PriorityClassNotFound", why),
            Ok(_) => ("PriorityClassDeferred", "a Workload cannot gain or lose its class while it has quota".into()),
        };
        Some(Event::warning(about, reason, format!("It keeps its priority: {why}")))
    }
}
