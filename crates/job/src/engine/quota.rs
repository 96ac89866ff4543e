//! Tells the job integration what a Job asks for and what pods it has.

use std::sync::Arc;

use berth_api::meta::Metadata;
use berth_quota_rules::{GrantedJob, Integrator, Intent, PodsStatus};
use jiff::{SignedDuration, Timestamp};

use crate::job_pods::JobPods;
use crate::job_record::JobRecord;
use crate::stored_state::TargetPhase;

/// How long pods that do not confirm their end keep a finished Job's quota, as when their node is lost.
const TERMINATION_PATIENCE: SignedDuration = SignedDuration::from_mins(10);

/// All that the integration's record depends on.
#[derive(PartialEq, Eq)]
pub(super) struct ReportedJob {
    version: Arc<str>,
    intent: Intent,
    pods: PodsStatus,
}

/// `is_making_pods`: some are being asked for just now. Returns when time alone will change the description.
pub(super) fn describe(
    integrator: &mut Integrator,
    last: &mut Option<ReportedJob>,
    job_pods: &JobPods,
    is_making_pods: bool,
    now: Timestamp,
) -> Option<Timestamp> {
    let (job, state) = (job_pods.job, &job_pods.job.stored_state);
    let running = || job_pods.all.iter().filter(|pod| !pod.has_ended());
    let ready: usize =
        job.spec.tasks.iter().map(|task| job_pods.ready_in(state, task) + state.task(&task.name).failed.len()).sum();
    let pods = PodsStatus {
        are_ready: ready >= job.spec.min_available as usize,
        any_active: is_making_pods || !job_pods.expected.is_empty() || running().any(|pod| pod.is_live()),
        any_terminating: running().any(|pod| !pod.is_live()),
        stopped_at: running().filter_map(|pod| pod.deleted_at).max(),
    };
    let given_up_at =
        pods.stopped_at.map(|time| berth_core::after(time, TERMINATION_PATIENCE)).filter(|time| now < *time);
    let intent = match state.target_phase {
        target_phase if target_phase.is_final() && !pods.any_active && given_up_at.is_none() => {
            Intent::Finish { has_succeeded: matches!(target_phase, TargetPhase::Complete | TargetPhase::Succeed) }
        }
        target_phase if target_phase.is_final() => Intent::Linger,
        TargetPhase::Abort => Intent::Withdraw,
        _ if job.spec_error.is_some() => Intent::Withdraw,
        _ => Intent::Run,
    };
    let description = ReportedJob { version: job.metadata.resource_version.clone(), intent, pods };
    if last.as_ref() != Some(&description) {
        *last = Some(description);
        integrator.describe(job.as_granted_job(intent, pods));
    }
    given_up_at.filter(|_| intent == Intent::Linger)
}

/// For a Job that is over, in case its Workload has not heard of that.
pub(super) fn describe_end(integrator: &mut Integrator, job: &JobRecord, has_succeeded: bool) {
    let berth_api::meta::Revision { key, uid, version } = job.revision.clone();
    let metadata =
        Metadata { namespace: key.namespace, name: key.name, uid, resource_version: version, ..Metadata::default() };
    let intent = Intent::Finish { has_succeeded };
    integrator.describe(GrantedJob {
        metadata: &metadata,
        tasks: Vec::new(),
        priority_class: None,
        intent,
        pods: PodsStatus::default(),
    });
}
