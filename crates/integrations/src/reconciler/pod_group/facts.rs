//! What admission may know of a pod group.

use berth_api::kueue::WorkloadStatus;
use berth_workload::contract::{ManagedJob, NeededPods, Queueing};
use berth_workload::pending_reason::PendingReason;
use berth_workload::record::WorkloadRecord;
use berth_workload::requests::RequestDefaults;
use jiff::Timestamp;

use super::ending::group_ending;
use super::spec::differs;
use crate::pod_groups::group::PodGroup;
use crate::pod_groups::managed_pod::PodState;
use crate::pod_groups::role::{Role, is_stranger};
use crate::reconciler::view::JobView;

pub(crate) static AS_STORED: NeededPods = NeededPods::AsStored;
static AWAITS_REPLACEMENTS: PendingReason = PendingReason::ReplacementPods;

/// Whether the pods of a group let its pending Workload be queued.
pub(crate) fn queueing<'a>(group: &'a PodGroup, workload: &WorkloadRecord) -> Queueing<'a> {
    if group.has(PodState::Started) || differs(group, workload) {
        return Queueing::Unsettled;
    }
    if let Some(reason) = group.inadmissible_reason() {
        return Queueing::Blocked(reason);
    }
    let is_over = || group_ending(group, workload).is_some_and(|(_, from)| from == Timestamp::MIN);
    // A StatefulSet makes its pods one after another, so its Workload cannot wait for them.
    if workload.has_parent() {
        Queueing::Ready
    } else if group.members().is_empty() || is_over() {
        Queueing::Unsettled
    } else if group.in_state(PodState::Gated).all(|member| is_stranger(member, workload)) {
        Queueing::Blocked(&AWAITS_REPLACEMENTS)
    } else {
        Queueing::Ready
    }
}

/// Whether a group has ended, though its last pods may still be terminating.
pub fn has_ended(group: &PodGroup, workload: &WorkloadRecord, now: Timestamp) -> bool {
    group_ending(group, workload).is_some_and(|(_, from)| from <= now)
}

pub(crate) fn managed_job<'a>(view: JobView, group: &'a PodGroup, workload: &WorkloadRecord) -> ManagedJob<'a> {
    let has_started = group.has_started();
    let are_ready = || has_started && are_pods_ready(group, workload, &workload.status());
    ManagedJob {
        // Pods that have ended say nothing about the present reservation, which may be a later one.
        is_suspended: !group.has(PodState::Started),
        are_pods_ready: view.settings.tracks_pods_ready.then(are_ready),
        needed_pods: if workload.set_link.is_some() { &AS_STORED } else { group.needed_pods() },
    }
}

fn are_pods_ready(group: &PodGroup, workload: &WorkloadRecord, status: &WorkloadStatus) -> bool {
    workload.pod_sets.iter().all(|set| Role::new(set, workload, status, group, RequestDefaults::bare()).is_ready())
}

/// When the last pod of a group ended, if that has ended the group and the pods say when.
pub fn pods_ended_at(group: &PodGroup, workload: &WorkloadRecord) -> Option<Timestamp> {
    group.ended_at().filter(|time| has_ended(group, workload, *time))
}
