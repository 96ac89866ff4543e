//! The steps that give a job a Workload, or make that ask for what the job now needs.

use berth_api::Name;
use berth_api::kueue::{IN_USE_FINALIZER, JOB_UID_LABEL};
use berth_api::meta::Key;
use berth_core::ownership::controller_reference;
use berth_core::write::{Change, Event};
use berth_workload::action::{Effects, Step};
use berth_workload::record::WorkloadRecord;
use berth_workload::store::StoredWorkload;
use jiff::Timestamp;
use serde_json::json;

use super::view::JobView;
use crate::deferred_write::{JobOperation, defer};
use crate::elastic::slice_object::Predecessor;
use crate::job_index::UnfinishedJob;
use crate::record::JobRecord;
use crate::workload_object::{WorkloadTemplate, generations, workload_name};

/// Creates a Workload for a job. With a `predecessor` it is the next slice of an elastic job.
pub(super) fn creation_step(
    view: JobView,
    job: UnfinishedJob,
    queue: Name,
    predecessor: Option<Predecessor>,
    now: Timestamp,
) -> Step {
    let UnfinishedJob { record, active, .. } = job;
    let creation = view.index.job(record.kind, &record.revision.key).and_then(|entry| entry.creation.as_deref());
    if let Some(creation) = creation.filter(|creation| creation.pending_write.blocks_writes(now)) {
        return Step::Wait(creation.pending_write.retry_at());
    }
    let template = match view.workload_template(job, queue) {
        Ok(template) => WorkloadTemplate { predecessor, ..template },
        Err(why) => return warn_of_priority_class(record, &why),
    };
    let mut name_search = creation.map(|creation| creation.name_search).unwrap_or_default();
    // An elastic job can need two slices in one generation, and the earlier one keeps its name.
    if let Some(generations) = generations(active) {
        let name = |taken| workload_name(record.kind, &record.revision, Some(&generations), taken);
        while view.workloads.get(&Key::new(&record.revision.key.namespace, &name(name_search.taken))).is_some() {
            name_search.taken += 1;
        }
    }
    let event = Event::normal(record.reference(), "CreatedWorkload", "A Workload was created to queue the job");
    let operation = JobOperation::CreateWorkload(active.clone(), template, name_search);
    let created_at = (active.generation <= 1).then_some(active.created_at);
    defer(record.kind, &record.revision, operation, Effects::of_creation(event, record.kind, created_at, now))
}

/// Makes a Workload without quota ask for what its job now needs.
pub(super) fn update_step(view: JobView, workload: &WorkloadRecord, job: UnfinishedJob, queue: Name) -> Step {
    let mut template = match view.workload_template(job, queue) {
        Ok(template) => template,
        Err(why) => return warn_of_priority_class(job.record, &why),
    };
    // Somebody may have edited the priority, which only a change of class overrules.
    template.priority.take_if(|priority| priority.class.as_ref() == workload.priority_class.as_deref());
    let event =
        Event::normal(job.record.reference(), "UpdatedWorkload", "Its Workload was updated to match the changed job");
    let operation = JobOperation::UpdateWorkload(job.active.clone(), template, workload.revision.clone());
    defer(job.record.kind, &job.record.revision, operation, Effects::of("update", event))
}

fn warn_of_priority_class(job: &JobRecord, why: &str) -> Step {
    Step::warn(Event::warning(job.reference(), "PriorityClassNotFound", format!("Not queued: {why}")))
}

/// Makes a job the owner of the Workload that its user made for it.
pub(super) fn adopt(view: JobView, job: &JobRecord, prebuilt: &Key, now: Timestamp) -> Step {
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
