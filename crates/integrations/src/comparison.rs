//! Whether a job and its Workload agree.

use berth_api::Name;
use berth_api::kueue::WorkloadStatus;
use berth_workload::conditions::StatusReadings;
use berth_workload::pod_sets::PodSet;
use berth_workload::record::WorkloadRecord;

use crate::record::{ActiveJob, PodSetSource};
use crate::take_over;

/// Whether a Workload no longer asks for what its job would use. `queue` is the LocalQueue that the job belongs in.
pub(crate) fn differs(
    job: &ActiveJob,
    queue: Option<&Name>,
    workload: &WorkloadRecord,
    status: &WorkloadStatus,
) -> bool {
    if job.prebuilt.is_none()
        && (queue.is_some_and(|queue| *queue != workload.queue) || job.max_seconds != workload.max_seconds)
    {
        return true;
    }
    // An elastic job's pods are counted under the chain that they name, so that must be its Workload's.
    match (&job.elastic, &workload.slice) {
        (Some(elastic), Some(slice)) if job.is_suspended || elastic.chain.as_ref() == Some(&slice.chain) => {}
        (None, None) => {}
        _ => return true,
    }
    // No admission covers a job whose pods cannot be counted. A granted job's own controller makes no such pods.
    if job.is_uncountable && job.intent().is_none() && status.reservation().is_some() {
        return true;
    }
    // The program that admits a granted job cannot see it restart. So a job that needs its reclaimed pods again must
    // get a new Workload.
    let has_grown = |set: &PodSet| job.needed_pods.reclaimable(set) < status.reclaimable(&set.name);
    if job.intent().is_some() && workload.pod_sets.iter().any(has_grown) {
        return true;
    }
    if job.pod_set_source == PodSetSource::RunningChild {
        return !job.pod_sets.iter().all(|own| workload.pod_sets.iter().any(|declared| covers(declared, own)));
    }
    let same = |(own, declared): (&PodSet, &PodSet)| {
        // A new topology request waits for the next admission. That of a prebuilt Workload is its author's to choose.
        if own.topology != declared.topology && !status.is_admitted() && job.prebuilt.is_none() {
            return false;
        }
        let Some(admission) = status.reservation() else {
            return (&own.name, own.count, own.min_count, &own.shape)
                == (&declared.name, declared.count, declared.min_count, &declared.shape);
        };
        let admitted = admission.pod_set_assignments.iter().find(|it| it.name == declared.name).and_then(|it| it.count);
        let running = admitted.filter(|_| declared.min_count.is_some()).unwrap_or(declared.count);
        let same_pods = match (&own.shape, &declared.shape) {
            (Ok(own), Ok(declared)) => {
                (&own.resources, &own.runtime_class) == (&declared.resources, &declared.runtime_class)
                    && (status.is_admitted() || own.constraints == declared.constraints)
            }
            (own, declared) => own == declared,
        };
        own.name == declared.name
            && same_pods
            && (own.count == running || job.is_resizable() || (job.is_suspended && own.count == declared.count))
    };
    let is_declared =
        |own: &[PodSet]| own.len() == workload.pod_sets.len() && own.iter().zip(workload.pod_sets.iter()).all(same);
    let runs_under_kueues = || {
        let runs = status.is_admitted() && !job.is_suspended;
        runs && job.uncorrected_pod_sets.as_deref().is_some_and(is_declared) && take_over::is_as_found(job, workload)
    };
    !(is_declared(&job.pod_sets) || runs_under_kueues())
}

/// Whether a Workload's pod set is charged at least what a pod set of the same name runs.
fn covers(declared: &PodSet, running: &PodSet) -> bool {
    let (Ok(declared_shape), Ok(running_shape)) = (&declared.shape, &running.shape) else { return declared == running };
    let charged = declared_shape.resources.requests_and_claims();
    let is_charged = |(name, amount)| amount <= charged.get(&name).copied().unwrap_or_default();
    declared.name == running.name
        && running.count <= declared.count
        && running_shape.resources.requests_and_claims().into_iter().all(is_charged)
}
