//! The next write that brings an unfinished job and its Workload into line with each other.

use berth_api::frameworks::POD;
use berth_core::action::Basis;
use berth_core::conditions;
use berth_core::write::{Change, Event, Propagation};
use berth_workload::action::{Effects, Step};
use berth_workload::conditions::{ConditionType, FinishReason, StatusReadings};
use berth_workload::contract::StartClearance;
use berth_workload::draft::Draft;
use jiff::Timestamp;

use super::hold;
use super::reclaim::reclaim;
use super::release::{Release, stopped_job_charged_until};
use super::slices::current::CurrentSlice;
use super::stop::{stop_step, unlock_template};
use super::view::JobView;
use super::workload_spec::update_step;
use crate::comparison::differs;
use crate::deferred_write::{JobOperation, defer};
use crate::job_index::UnfinishedJob;
use crate::record::{Intent, ON_HOLD, PodSetSource};
use crate::take_over;
use crate::workload_object::inherit_annotations;

/// The step for a job and its Workload. `draft` is the Workload's status, to which admission has nothing to add.
pub(super) fn sync_step(release: Release, job: UnfinishedJob, mut draft: Draft) -> Step {
    let (view, workload, active) = (release.view, release.workload, job.active);
    let record = &workload.record;
    let queue = view.queue_of(job.record, active);
    let differs = differs(active, queue.as_ref(), record, &draft.status);
    let eviction = draft.status.eviction().filter(|_| record.is_reserved).cloned();

    if active.is_on_hold && record.deleted_at.is_none() && eviction.is_none() {
        return hold_step(release, job, draft);
    }
    if view.outlives_deletion(job, record) {
        return Step::IDLE;
    }

    // 1. A job that may not run is stopped, and its quota is released once its pods have ended.
    let why_stop = match &eviction {
        _ if record.deleted_at.is_some() => Some("Its Workload is being deleted"),
        Some(eviction) => Some(&*eviction.message),
        None if !draft.status.is_admitted() => Some("It has not been admitted"),
        None if differs && active.prebuilt.is_some() => Some("It does not match its prebuilt Workload"),
        None => active.is_stopping.then_some("An earlier stop of the job had not been completed"),
    };
    if let Some(step) = why_stop.and_then(|why| stop_step(job, Some(record), why)) {
        return step;
    }
    if let Some(step) = hold::step(workload, active.is_held).filter(|_| record.deleted_at.is_none()) {
        return step;
    }
    if record.deleted_at.is_some() || eviction.is_some() {
        return release_step(release, job, draft, eviction.as_ref().and_then(conditions::since));
    }
    // KubeRay makes a last pod for a cluster that is being deleted, to clear its Redis.
    if let Some(clearance) =
        StartClearance::of(&draft).filter(|_| active.deleted_at.is_some() && record.slice.is_some() && !differs)
    {
        return CurrentSlice { release, job, clearance: &clearance, now: draft.now }.step();
    }
    if active.deleted_at.is_some() || (differs && active.pod_set_source == PodSetSource::SpecInPlaceOfChild) {
        return Step::IDLE;
    }

    if draft.status.is_on_hold() {
        draft.end_hold("Its job is no longer invalid");
        return workload.write_status(draft);
    }

    // 2. A Workload that is not what its job asks for is updated, replaced or withdrawn.
    if active.withdraws() && (!record.is_reserved || active.intent() == Some(Intent::Withdraw)) {
        return workload.write(Change::Delete(Propagation::Background));
    }
    if differs && active.prebuilt.is_some() {
        draft.finish(FinishReason::OutOfSync, "This prebuilt Workload does not match the pod sets of its job");
        return workload.write_status(draft);
    }
    let can_be_updated = !record.is_reserved
        && active.can_have_workload
        && active.elastic.is_some() == record.slice.is_some()
        && (active.intent().is_none() || draft.status.reclaimable_pods.is_empty());
    match queue {
        Some(queue) if differs && can_be_updated => return update_step(view, record, job, queue),
        // Taking the label off a running job does not free it from quota.
        _ if differs || (queue.is_none() && !record.is_reserved && active.prebuilt.is_none()) => {
            let event = Event::normal(job.record.reference(), "DeletedWorkload", "Its Workload no longer matches it");
            let deletion = workload.write_with(Change::Delete(Propagation::Background), Effects::of("replace", event));
            let basis = if active.runtime.is_some() { Basis::All } else { Basis::Only(job.record.kind) };
            return deletion.after_confirming(basis);
        }
        _ => {}
    }
    let may_inherit = !record.is_reserved && active.prebuilt.is_none();
    if let Some(change) = inherit_annotations(record, active.inherited_annotations.as_deref()).filter(|_| may_inherit) {
        return workload.write(change);
    }
    let beside_clusters = view.needed_beside_clusters(job.record, record);
    // The quota of an elastic job follows its pods, and not only what it reports.
    if !(active.is_resizable() && record.is_reserved)
        && let Some(step) = reclaim(workload, &draft.status, beside_clusters.as_ref().unwrap_or(&active.needed_pods))
    {
        return step;
    }

    // 3. An admitted job is started, and then its Workload follows its pods.
    if active.needs_additions_first() && job.pending_write.had_no_effect && draft.status.is_admitted() {
        let message =
            "The API server dropped spec.runtimePatches from its TrainJob. Queueing one needs Trainer 2.2 or later";
        draft.finish(FinishReason::FailedToStart, message);
        return workload.write_status(draft);
    }
    let Some(clearance) = StartClearance::of(&draft) else { return Step::IDLE };
    if active.is_suspended {
        let admitted_at = draft.status.since(ConditionType::Admitted);
        return release
            .cancel_late_write()
            .unwrap_or_else(|| start_step(view, job, &clearance, admitted_at, draft.now));
    }
    if let Some(change) = take_over::mark(active, record) {
        return workload.write(change);
    }
    let idle = match record
        .slice
        .as_ref()
        .map(|_| CurrentSlice { release, job, clearance: &clearance, now: draft.now }.step())
    {
        Some(step @ Step::Act(_)) => return step,
        other => other.unwrap_or(Step::IDLE),
    };
    if let Some(are_ready) = view.pods_ready_under(job, record) {
        draft.observe_pods(are_ready);
    }
    if draft.is_changed() { workload.write_status(draft) } else { idle }
}

/// Frees the quota of an evicted or deleted Workload whose job has been told to stop.
fn release_step(release: Release, job: UnfinishedJob, mut draft: Draft, evicted_at: Option<Timestamp>) -> Step {
    let record = &release.workload.record;
    // The next slice of an elastic job builds on this one's quota, so it is finished first.
    if record.is_reserved && release.view.has_other_slices(record) {
        return Step::IDLE;
    }
    let charged_until =
        stopped_job_charged_until(release.view, record, job, record.deleted_at.max(evicted_at), draft.now);
    if let Some(until) = charged_until.filter(|_| record.is_reserved) {
        return Step::wait_until(until);
    }
    if record.deleted_at.is_some() {
        let step = release.deletion_step(draft, None);
        return if job.active.deleted_at.is_some() { step.after_confirming(Basis::Only(POD)) } else { step };
    }
    draft.release();
    release.workload.write_status(draft)
}

/// Puts a Workload on hold. Its job's controller cleans nothing up, so it keeps its quota for what still runs.
fn hold_step(release: Release, job: UnfinishedJob, mut draft: Draft) -> Step {
    let (record, admitted_at) = (&release.workload.record, draft.status.since(ConditionType::Admitted));
    let charged_until = stopped_job_charged_until(release.view, record, job, admitted_at, draft.now);
    if let Some(until) = charged_until.filter(|_| record.is_reserved) {
        return Step::wait_until(until);
    }
    draft.hold(ON_HOLD);
    if draft.is_changed() { release.workload.write_status(draft) } else { Step::IDLE }
}

fn start_step(
    view: JobView,
    job: UnfinishedJob,
    clearance: &StartClearance,
    admitted_at: Option<Timestamp>,
    now: Timestamp,
) -> Step {
    let (workload, about) = (clearance.workload(), job.record.reference());
    // Somebody has suspended the job while it ran. New pods must not run beside those that are stopping.
    if job.active.has_additions
        && let Some(until) = stopped_job_charged_until(view, workload, job, admitted_at, now)
    {
        return Step::wait_until(until);
    }
    if let Some(lock) = job.active.template_lock.filter(|_| !job.active.has_additions) {
        return unlock_template(job, lock);
    }
    match view.environment.pod_set_infos(clearance) {
        Ok(mut pod_set_infos) => {
            let successor_mark = view.successor_mark(job.record);
            pod_set_infos.iter_mut().for_each(|info| info.additions.extend(successor_mark.clone()));
            let event =
                Event::normal(about, "Started", format!("Its Workload {} was admitted", workload.revision.key.name));
            let operation = JobOperation::Start(job.active.clone(), workload.revision.clone(), pod_set_infos);
            let effects =
                if job.active.needs_additions_first() { Effects::default() } else { Effects::of("start", event) };
            defer(job.record.kind, &job.record.revision, operation, effects)
        }
        Err(why) => Step::warn(Event::warning(about, "CannotStart", format!("Its Workload is admitted, but {why}"))),
    }
}
