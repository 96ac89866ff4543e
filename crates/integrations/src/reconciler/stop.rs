//! The writes that stop a job.

use berth_api::kueue::WORKLOAD;
use berth_api::meta::Key;
use berth_core::action::Basis;
use berth_core::write::{Change, Event, merged};
use berth_workload::action::{Effects, Step};
use berth_workload::record::WorkloadRecord;
use serde_json::json;

use crate::deferred_write::{JobOperation, defer};
use crate::description::TemplateLock;
use crate::job_index::UnfinishedJob;
use crate::record::{STOPPING_ANNOTATION, Stop};

/// The next step that stops a job, or `None` once it is stopped. `why` is the message of its Event.
pub(super) fn stop_step(job: UnfinishedJob, workload: Option<&WorkloadRecord>, why: &str) -> Option<Step> {
    let UnfinishedJob { record, active, pending_write } = job;
    Some(match active.next_stop(pending_write.is_in_doubt).filter(|_| active.deleted_at.is_none())? {
        Stop::Suspend(field) => {
            let marks = json!({"metadata": {"annotations": {STOPPING_ANNOTATION: "true"}}});
            let effects = Effects::of("stop", Event::normal(record.reference(), "Stopped", why));
            job.write(Change::Merge(merged(marks, &field.merge_patch(true))), effects)
                .after_confirming(Basis::Only(WORKLOAD))
        }
        Stop::UnlockTemplate(lock) => unlock_template(job, lock),
        Stop::Restore => {
            // A copy of a running job names the Workload of its original. An older Kueue leaves no marker in the
            // template, and then the job's own Workload is used.
            let named = active.unrecorded_start.clone().map(|name| Key { name, ..record.revision.key.clone() });
            let own = workload.filter(|it| it.is_reserved && !active.has_additions).map(|it| it.revision.key.clone());
            defer(
                record.kind,
                &record.revision,
                JobOperation::Restore(active.clone(), named.or(own)),
                Effects::default(),
            )
        }
    })
}

/// The next step towards a Job whose template the API server lets change.
pub(super) fn unlock_template(job: UnfinishedJob, lock: TemplateLock) -> Step {
    match lock {
        TemplateLock::NotYetStopped => Step::IDLE,
        TemplateLock::StartTime => job.write(Change::MergeStatus(json!({"startTime": null})), Effects::default()),
    }
}
