//! The next write that brings a job and its Workload into line with each other.

use berth_api::Name;
use berth_api::frameworks::POD;
use berth_api::kueue::{IN_USE_FINALIZER, JOB_UID_LABEL, ReclaimablePods, WORKLOAD};
use berth_api::meta::{Key, Kind};
use berth_core::conditions;
use berth_core::ownership::controller_reference;
use berth_core::write::{Change, Event, Propagation, merge_patch};
use jiff::Timestamp;
use serde_json::json;

use super::job_index::{JobEntry, prebuilt_key};
use super::release::wait_until;
use super::{Engine, Entry, Step};
use crate::action::{Basis, Effects};
use crate::jobs::{self, ActiveJob, DeferredJobWrite, Intent, Purpose, Stop, WorkloadTemplate};
use crate::workload::{Draft, PodSet, Status, WorkloadRecord};

/// Kueue's name for the writer of this field.
const RECLAIM_MANAGER: &str = "kueue-reclaimable-pods";

impl Engine {
    /// For a job that has no Workload.
    pub(super) fn visit_job(&mut self, kind: Kind, key: &Key, now: Timestamp) -> Step {
        let Some(job) = self.job_index.job(kind, key).filter(|_| !self.unseen_kinds.contains(&kind)) else {
            return Step::Wait(None);
        };
        let Some(live) = job.record.live().filter(|live| live.deleted_at.is_none()) else { return Step::Wait(None) };
        if job.pending_write.is_held(now) {
            return Step::Wait(job.pending_write.retry_at());
        }
        let Some(queue) = self.queue_of(&job.record, live) else {
            return self.child_step(job, live, now).unwrap_or(Step::Wait(None));
        };
        if live.withdraws()
            || live.intent == Some(Intent::Linger)
            || !self.job_index.workloads_of(&job.record.revision).is_empty()
        {
            return Step::Wait(None);
        }
        if let Some(step) = self.stop_step(job, live, None, "It has not been admitted") {
            return step;
        }
        if let Some(workload) = prebuilt_key(&job.record) {
            return self.adopt(job, &workload, now);
        }
        if let Some(pending_write) = job
            .creation
            .as_ref()
            .map(|creation| creation.pending_write)
            .filter(|pending_write| pending_write.is_held(now))
        {
            return Step::Wait(pending_write.retry_at());
        }
        let naming = job.creation.as_ref().map(|creation| creation.naming).unwrap_or_default();
        let step = self.with_workload_template(job, live, queue, |workload_template| {
            let effects = effects(
                "create",
                Event::normal(job.record.reference(), "CreatedWorkload", "Queued, as a new Workload"),
            );
            Step::task(
                kind,
                &job.record.revision,
                Purpose::CreateWorkload(live.clone(), workload_template, naming),
                effects,
            )
        });
        if let (Step::Act(_), Some(job)) = (&step, self.job_index.job_mut(kind, key)) {
            job.creation.get_or_insert_default();
        }
        step
    }

    fn with_workload_template(
        &self,
        job: &JobEntry,
        live: &ActiveJob,
        queue: Name,
        step: impl FnOnce(WorkloadTemplate) -> Step,
    ) -> Step {
        match self.catalog.priority(live.priority_class.as_ref(), live.pod_priority_class.as_ref()) {
            Ok(priority) => step(WorkloadTemplate {
                queue,
                priority: Some(priority),
                copied_labels: self.settings.copied_labels.clone(),
            }),
            Err(why) => {
                Step::Say(Event::warning(job.record.reference(), "PriorityClassNotFound", format!("Not queued: {why}")))
            }
        }
    }

    fn adopt(&self, job: &JobEntry, workload: &Key, now: Timestamp) -> Step {
        let Some(entry) = self.workloads.get(workload).filter(|entry| !entry.record.has_owners && !entry.is_unreadable)
        else {
            let message =
                format!("Not queued: the prebuilt Workload {} does not exist, or has an owner", workload.name);
            return Step::Say(Event::warning(job.record.reference(), "PrebuiltWorkloadNotFound", message));
        };
        if entry.pending_write.is_held(now) {
            return Step::Wait(entry.pending_write.retry_at());
        }
        let others = entry.record.finalizers.iter().map(Name::as_str).filter(|name| *name != IN_USE_FINALIZER);
        let metadata = json!({
            "ownerReferences": [controller_reference(job.record.kind, &job.record.revision)],
            "labels": {JOB_UID_LABEL: job.record.revision.uid},
            "finalizers": others.chain([IN_USE_FINALIZER]).collect::<Vec<_>>(),
        });
        Step::write(WORKLOAD, &entry.record.revision, Change::Merge(json!({"metadata": metadata})), Effects::default())
    }

    /// `None` once the job is stopped.
    pub(super) fn stop_step(
        &self,
        job: &JobEntry,
        live: &ActiveJob,
        workload: Option<&WorkloadRecord>,
        why: &str,
    ) -> Option<Step> {
        let (kind, revision) = (job.record.kind, &job.record.revision);
        Some(match live.next_stop(job.pending_write.is_in_doubt).filter(|_| live.deleted_at.is_none())? {
            Stop::Suspend => Step::write(
                kind,
                revision,
                DeferredJobWrite::suspension(),
                effects("stop", Event::normal(job.record.reference(), "Stopped", why)),
            )
            .resting_on(Basis::Only(WORKLOAD)),
            Stop::UnlockTemplate => unlock_template(job),
            Stop::Restore => {
                // A copy of a running job names the Workload of its original. An older Kueue leaves no marks at all.
                let named = live.unrecorded_start.clone().map(|name| Key { name, ..revision.key.clone() });
                let own = workload.filter(|it| it.is_reserved && !live.is_injected).map(|it| it.revision.key.clone());
                let source = named.or(own);
                Step::task(kind, revision, Purpose::Restore(live.clone(), source), Effects::default())
            }
        })
    }

    /// For an unfinished Workload whose own status is up to date.
    pub(super) fn pair_step(&self, entry: &Entry, mut draft: Draft, job: &JobEntry, live: &ActiveJob) -> Step {
        let record = &entry.record;
        let write = |change| Step::write(WORKLOAD, &record.revision, change, Effects::default());
        let queue = self.queue_of(&job.record, live);
        let differs = jobs::differs(live, queue.as_ref(), record, &draft.status);
        let eviction = draft.status.eviction().filter(|_| record.is_reserved).cloned();

        let why_stop = match &eviction {
            _ if record.deleted_at.is_some() => Some("Its Workload is being deleted"),
            Some(eviction) => Some(&*eviction.message),
            None if !draft.status.is_admitted() => Some("It has not been admitted"),
            None if differs && live.prebuilt.is_some() => Some("It does not match its prebuilt Workload"),
            None => live.is_stopping.then_some("It was being stopped"),
        };
        if let Some(step) = why_stop.and_then(|why| self.stop_step(job, live, Some(record), why)) {
            return step;
        }
        if record.deleted_at.is_some() || eviction.is_some() {
            let since = record.deleted_at.max(eviction.as_ref().and_then(conditions::since));
            let charged_until = self.stopped_job_charged_until(record, (job, live), since, draft.now);
            if let Some(until) = charged_until.filter(|_| record.is_reserved) {
                return wait_until(until);
            }
            if record.deleted_at.is_some() {
                let step = self.deletion_step(entry, draft, None);
                return if live.deleted_at.is_some() { step.resting_on(Basis::Only(POD)) } else { step };
            }
            draft.release();
            return entry.store(draft);
        }
        if live.deleted_at.is_some() {
            return Step::Wait(None);
        }

        if live.withdraws() && (!record.is_reserved || live.intent == Some(Intent::Withdraw)) {
            return write(Change::Delete(Propagation::Background));
        }

        match queue {
            _ if differs && live.prebuilt.is_some() => {
                draft.finish("OutOfSync", "Its job has other pod sets");
                return entry.store(draft);
            }
            Some(queue)
                if differs
                    && !record.is_reserved
                    && (live.intent.is_none() || draft.status.reclaimable_pods.is_empty()) =>
            {
                return self.with_workload_template(job, live, queue, |mut workload_template| {
                    // Somebody may have edited the priority, which only a change of class overrules.
                    workload_template
                        .priority
                        .take_if(|priority| priority.class.as_ref() == record.priority_class.as_deref());
                    let effects = effects(
                        "update",
                        Event::normal(job.record.reference(), "UpdatedWorkload", "Its Workload follows the change"),
                    );
                    let purpose = Purpose::UpdateWorkload(live.clone(), workload_template, record.revision.clone());
                    Step::task(job.record.kind, &job.record.revision, purpose, effects)
                });
            }
            // Taking the label off a running job does not free it from quota.
            _ if differs || (queue.is_none() && !record.is_reserved && live.prebuilt.is_none()) => {
                let event =
                    Event::normal(job.record.reference(), "DeletedWorkload", "Its Workload no longer matches it");
                return Step::write(
                    WORKLOAD,
                    &record.revision,
                    Change::Delete(Propagation::Background),
                    effects("replace", event),
                )
                .resting_on(Basis::Only(job.record.kind));
            }
            _ => {}
        }
        if let Some(change) = reclaim(entry, &draft, live) {
            return write(change);
        }
        if !draft.status.is_admitted() {
            return Step::Wait(None);
        }
        if live.is_suspended {
            return self.start_step(record, &draft, job, live);
        }
        self.observe_pods(&mut draft, live);
        if draft.is_changed() { entry.store(draft) } else { Step::Wait(None) }
    }

    /// Brings `PodsReady` up to date, if the job runs under this Workload.
    pub(super) fn observe_pods(&self, draft: &mut Draft, job: &ActiveJob) {
        let runs = draft.status.is_admitted() && draft.status.eviction().is_none() && !job.is_suspended;
        if runs && self.settings.pods_ready.is_some() && job.intent != Some(Intent::Linger) {
            draft.observe_pods(job.pods.are_ready);
        }
    }

    fn start_step(&self, workload: &WorkloadRecord, draft: &Draft, job: &JobEntry, live: &ActiveJob) -> Step {
        // Somebody has suspended it while it ran. New pods must not run beside those that are stopping.
        if live.is_injected
            && let Some(until) =
                self.stopped_job_charged_until(workload, (job, live), draft.status.since("Admitted"), draft.now)
        {
            return wait_until(until);
        }
        if live.is_template_locked && !live.is_injected {
            return unlock_template(job);
        }
        let about = job.record.reference();
        match jobs::pod_set_info(workload, &draft.status, &self.catalog) {
            Ok(pod_set_infos) => {
                let effects = effects(
                    "start",
                    Event::normal(about, "Started", format!("Admitted, as Workload {}", workload.revision.key.name)),
                );
                let purpose = Purpose::Start(live.clone(), workload.revision.clone(), pod_set_infos);
                Step::task(job.record.kind, &job.record.revision, purpose, effects)
            }
            Err(why) => Step::Say(Event::warning(about, "CannotStart", format!("Its Workload is admitted, but {why}"))),
        }
    }
}

pub(super) fn effects(decision: &'static str, event: Event) -> Effects {
    Effects { decisions: vec![decision], events: vec![event], samples: Vec::new() }
}

fn unlock_template(job: &JobEntry) -> Step {
    Step::write(
        job.record.kind,
        &job.record.revision,
        Change::MergeStatus(json!({"startTime": null})),
        Effects::default(),
    )
}

/// The write that stores how many pods the job no longer needs, if that has changed.
fn reclaim(entry: &Entry, draft: &Draft, job: &ActiveJob) -> Option<Change> {
    let sets = &entry.record.sets;
    if sets.iter().all(|set| jobs::reclaimable(job, set) == draft.status.reclaimable(&set.name)) {
        return None;
    }
    let pods = |set: &PodSet| ReclaimablePods { name: set.name.clone(), count: jobs::reclaimable(job, set) };
    let status = json!({"reclaimablePods": sets.iter().map(pods).filter(|pods| pods.count > 0).collect::<Vec<_>>()});
    Some(match entry.pending_write.had_no_effect {
        true => Change::MergeStatus(merge_patch(&json!({}), &status)),
        false => Change::ApplyStatus { manager: RECLAIM_MANAGER, status },
    })
}
