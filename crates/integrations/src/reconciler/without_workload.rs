//! A job that has no Workload: it is stopped if it runs, and then gets one.

use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::{IN_USE_FINALIZER, JOB_UID_LABEL};
use berth_api::meta::{Key, Kind};
use berth_core::action::Basis;
use berth_core::ownership::controller_reference;
use berth_core::write::{Change, Event};
use berth_workload::action::{Effects, Step, Subject};
use berth_workload::store::StoredWorkload;
use jiff::Timestamp;
use serde_json::json;

use super::children::child_step;
use super::stop::stop_step;
use super::view::JobView;
use crate::deferred_write::{JobOperation, defer};
use crate::job_index::UnfinishedJob;
use crate::record::{Intent, JobRecord, ON_HOLD};

/// The next step for a job that has no Workload.
pub(super) fn step(view: JobView, (kind, key): &Subject, now: Timestamp) -> Step {
    let Some(entry) = view.index.job(kind, key).filter(|_| view.is_listed(kind)) else { return Step::IDLE };
    let Some(job) = entry.unfinished().filter(|job| job.active.deleted_at.is_none()) else { return Step::IDLE };
    let UnfinishedJob { record, active, pending_write } = job;
    if pending_write.blocks_writes(now) {
        return Step::Wait(pending_write.retry_at());
    }
    let Some(queue) = view.queue_of(record, active) else { return child_step(view, job, now).unwrap_or(Step::IDLE) };
    let wants_none = active.withdraws() || active.is_on_hold || active.intent() == Some(Intent::Linger);
    if wants_none || !view.index.workloads_of(&record.revision).is_empty() {
        return Step::IDLE;
    }
    if let Some(step) = stop_step(job, None, "It has not been admitted") {
        return step;
    }
    if let Some(why) = active.why_no_workload() {
        return Step::warn(Event::warning(record.reference(), "CannotCreateWorkload", format!("Not queued. {why}")));
    }
    if let Some(workload) = record.prebuilt_workload() {
        return adopt(view, record, &workload, now);
    }
    if let Some(creation) = entry.creation.as_ref().filter(|creation| creation.pending_write.blocks_writes(now)) {
        return Step::Wait(creation.pending_write.retry_at());
    }
    let template = match view.workload_template(job, queue) {
        Ok(template) => template,
        Err(why) => return warn_of_priority_class(record, &why),
    };
    let name_search = entry.creation.as_ref().map(|creation| creation.name_search).unwrap_or_default();
    let event = Event::normal(record.reference(), "CreatedWorkload", "A Workload was created to queue the job");
    let creation = defer(
        kind,
        &record.revision,
        JobOperation::CreateWorkload(active.clone(), template, name_search),
        Effects::of_creation(event, kind, (active.generation <= 1).then_some(active.created_at), now),
    );
    // That no owner covers it may be the view of a watch that is behind.
    let owner_kind = record.controller.as_deref().and_then(|it| view.settings.watched_kind(it));
    match owner_kind {
        Some(kind) => creation.after_confirming(Basis::Only(kind)),
        None => creation,
    }
}

pub(super) fn warn_of_priority_class(job: &JobRecord, why: &str) -> Step {
    Step::warn(Event::warning(job.reference(), "PriorityClassNotFound", format!("Not queued: {why}")))
}

/// Makes a job the owner of the Workload that its user made for it.
fn adopt(view: JobView, job: &JobRecord, prebuilt: &Key, now: Timestamp) -> Step {
    let is_free = |workload: &&StoredWorkload| !workload.record.has_owners && !workload.record.is_unreadable;
    let Some(workload) = view.workloads.get(prebuilt).filter(is_free) else {
        let message = format!("Not queued: the prebuilt Workload {} does not exist, or has an owner", prebuilt.name);
        return Step::warn(Event::warning(job.reference(), "PrebuiltWorkloadNotFound", message));
    };
    if workload.pending_write.blocks_writes(now) {
        return Step::Wait(workload.pending_write.retry_at());
    }
    let others = workload.record.finalizers.iter().map(Name::as_str).filter(|name| *name != IN_USE_FINALIZER);
    let metadata = json!({
        "ownerReferences": [controller_reference(job.kind, &job.revision)],
        "labels": {JOB_UID_LABEL: job.revision.uid},
        "finalizers": others.chain([IN_USE_FINALIZER]).collect::<Vec<_>>(),
    });
    workload.write(Change::Merge(json!({"metadata": metadata})))
}

/// Why a queued job has no Workload.
pub enum MissingWorkload {
    /// No Workload can hold its pod sets. The text says why.
    Invalid(String),
    /// It has yet to get the prebuilt Workload of this name.
    Prebuilt(Arc<str>),
    /// It names a priority class that does not exist. The text says which.
    PriorityClass(String),
    /// Its Workload in this LocalQueue has yet to be made.
    NotYetCreated(Name),
}

/// Says why a job has no Workload. `None` if it is not to be queued.
pub fn missing_workload(view: JobView, kind: Kind, key: &Key) -> Option<MissingWorkload> {
    let job = view.index.job(kind, key)?.unfinished()?;
    let queue = view.queue_of(job.record, job.active)?;
    if job.active.is_on_hold {
        return Some(MissingWorkload::Invalid(ON_HOLD.into()));
    }
    if let Some(why) = job.active.why_no_workload() {
        return Some(MissingWorkload::Invalid(why.to_string()));
    }
    Some(match (&job.active.prebuilt, view.workload_template(job, queue)) {
        (Some(name), _) => MissingWorkload::Prebuilt(name.clone()),
        (None, Err(why)) => MissingWorkload::PriorityClass(why),
        (None, Ok(template)) => MissingWorkload::NotYetCreated(template.queue),
    })
}
