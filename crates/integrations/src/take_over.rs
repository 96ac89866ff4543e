//! Jobs that run under a Workload of Kueue's, which may count too little of them.
//!
//! Correcting such a Workload would cost a restart, so that waits until the job has stopped. But the job must not grow
//! where Kueue does not look, so its Workload gets a mark of the pods with which it was found.

use berth_core::write::Change;
use berth_workload::record::{TAKEN_OVER_ANNOTATION, WorkloadRecord};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::record::ActiveJob;

/// Whether a running job may go on being charged as Kueue counts it.
pub(crate) fn is_as_found(job: &ActiveJob, workload: &WorkloadRecord) -> bool {
    !workload.is_corrected && stored_digest(workload).is_none_or(|stored| stored == digest(job))
}

/// The write that marks the Workload of a running job, if it needs a mark and has none.
pub(crate) fn mark(job: &ActiveJob, workload: &WorkloadRecord) -> Option<Change> {
    let needs_mark = job.can_be_miscounted && !workload.is_corrected && stored_digest(workload).is_none();
    let mark = format!("{}/{}", workload.reservation.as_ref().filter(|_| needs_mark)?.reserved_at, digest(job));
    Some(Change::Merge(json!({"metadata": {"annotations": {TAKEN_OVER_ANNOTATION: mark}}})))
}

/// The digest in a Workload's mark, unless that is from an earlier reservation.
fn stored_digest(workload: &WorkloadRecord) -> Option<&str> {
    let (reserved_at, digest) = workload.taken_over.as_deref()?.split_once('/')?;
    (reserved_at.parse() == Ok(workload.reservation.as_ref()?.reserved_at)).then_some(digest)
}

/// A digest of the number and the requests of a job's pods.
fn digest(job: &ActiveJob) -> String {
    let mut hasher = Sha256::new();
    for set in job.pod_sets.iter() {
        hasher.update(format!("{} {}\n", set.name, set.count));
        for (resource, quantity) in set.shape.iter().flat_map(|shape| shape.resources.requests_and_claims()) {
            hasher.update(format!("{resource}={}\n", quantity.milli()));
        }
    }
    hasher.finalize().iter().take(8).map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat()
}
