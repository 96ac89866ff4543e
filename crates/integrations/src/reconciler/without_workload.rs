//! A job that has no Workload: it is stopped if it runs, and then gets one.

use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::{Key, Kind};
use berth_core::action::Basis;
use berth_core::write::Event;
use berth_workload::action::{Step, Subject};
use berth_workload::record::WorkloadRecord;
use jiff::Timestamp;

use super::children::child_step;
use super::stop::stop_step;
use super::view::JobView;
use super::workload_spec::{adopt, creation_step};
use crate::job_index::UnfinishedJob;
use crate::record::{Intent, ON_HOLD};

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
    let is_superseded = |key: &Key| view.workloads.record(key).is_some_and(WorkloadRecord::is_superseded);
    if wants_none || !view.index.workloads_of(&record.revision).iter().all(is_superseded) {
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
    let creation = creation_step(view, job, queue, None, now);
    // That no owner covers it may be the view of a watch that is behind.
    let owner_kind = record.controller.as_deref().and_then(|it| view.settings.watched_kind(it));
    match owner_kind {
        Some(kind) => creation.after_confirming(Basis::Only(kind)),
        None => creation,
    }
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
