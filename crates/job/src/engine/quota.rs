//! Tells the job integration what a Job asks for and what pods it has.

use std::sync::Arc;

use berth_api::meta::Metadata;
use berth_quota_rules::{GrantedJob, Integrator, Intent, PodsStatus};
use jiff::{SignedDuration, Timestamp};

use crate::memory::Course;
use crate::record::JobRecord;
use crate::roster::Roster;

/// How long pods that do not confirm their end keep a finished Job's quota, as when their node is lost.
const TERMINATION_PATIENCE: SignedDuration = SignedDuration::from_mins(10);

/// All that the integration's record depends on.
#[derive(PartialEq, Eq)]
pub(super) struct Description {
    version: Arc<str>,
    intent: Intent,
    pods: PodsStatus,
}

/// `is_making_pods`: some are being asked for just now. Returns when time alone will change the description.
pub(super) fn describe(
    integrator: &mut Integrator,
    last: &mut Option<Description>,
    roster: &Roster,
    is_making_pods: bool,
    now: Timestamp,
) -> Option<Timestamp> {
    let (job, memory) = (roster.job, &roster.job.memory);
    let running = || roster.pods.iter().filter(|pod| !pod.has_ended());
    let ready: usize =
        job.plan.tasks.iter().map(|task| roster.ready_in(memory, task) + memory.task(&task.name).failed.len()).sum();
    let pods = PodsStatus {
        are_ready: ready >= job.plan.min_available as usize,
        any_active: is_making_pods || !roster.expected.is_empty() || running().any(|pod| pod.is_live()),
        any_terminating: running().any(|pod| !pod.is_live()),
        stopped_at: running().filter_map(|pod| pod.deleted_at).max(),
    };
    let given_up_at =
        pods.stopped_at.map(|time| berth_core::after(time, TERMINATION_PATIENCE)).filter(|time| now < *time);
    let intent = match memory.course {
        course if course.is_final() && !pods.any_active && given_up_at.is_none() => {
            Intent::Finish { has_succeeded: matches!(course, Course::Complete | Course::Succeed) }
        }
        course if course.is_final() => Intent::Linger,
        Course::Abort => Intent::Withdraw,
        _ if job.flaw.is_some() => Intent::Withdraw,
        _ => Intent::Run,
    };
    let description = Description { version: job.metadata.resource_version.clone(), intent, pods };
    if last.as_ref() != Some(&description) {
        *last = Some(description);
        integrator.describe(job.as_direct(intent, pods));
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
