//! When a pod group has ended.

use berth_core::after;
use berth_workload::conditions::{FinishReason, StatusReadings};
use berth_workload::record::WorkloadRecord;
use jiff::{SignedDuration, Timestamp};

use crate::endings::Ending;
use crate::pod_groups::group::{Member, PodGroup};
use crate::pod_groups::managed_pod::PodState;
use crate::pod_groups::role::{is_stranger, total};

/// How long the Workload of an evicted group waits for replacements, and so keeps its place in the queue and its count
/// of requeues. The deleted pods must stay as its owners meanwhile, so the wait cannot be endless.
const REPLACEMENT_PATIENCE: SignedDuration = SignedDuration::from_mins(10);

/// How a group's Workload is to finish if its pods stay as they are, and from when on.
pub(super) fn group_ending(group: &PodGroup, workload: &WorkloadRecord) -> Option<(Ending, Timestamp)> {
    let members = group.members();
    let first = members.first()?;
    let ending = |reason, message: &str| Ending { reason, message: message.into() };
    if first.pod.group.single_pod.is_some() {
        let ending = match first.pod.state {
            PodState::Gated | PodState::Started => return None,
            PodState::Succeeded => ending(FinishReason::Succeeded, "Its pod has succeeded"),
            _ if first.pod.deleted_at.is_some() => ending(FinishReason::OwnerNotFound, "Its pod was deleted"),
            _ => ending(FinishReason::Failed, "Its pod has failed"),
        };
        return Some((ending, Timestamp::MIN));
    }
    if group.has(PodState::Started) {
        return None;
    }
    // Pods that come after the last success are the group's next run, even if they are seen together with it.
    let (total, succeeded) = (total(workload), group.in_state(PodState::Succeeded).len());
    let is_complete = succeeded >= total.max(1);
    if group.in_state(PodState::Gated).any(|it| it.is_owner || (!is_complete && !is_stranger(it, workload))) {
        return None;
    }

    let members = members.iter().filter(|member| !member.is(PodState::Gated));
    members.clone().next()?;
    let is_final = |member: &Member| !member.pod.group_settings.is_retriable && !member.pod.group_settings.is_serving;
    if is_complete || members.clone().any(is_final) {
        // Kueue gives this reason even if some pods have failed, and programs may depend on that.
        let message = format!("{succeeded} of its {total} pods have succeeded");
        return Some((ending(FinishReason::Succeeded, &message), Timestamp::MIN));
    }
    if workload.has_parent() {
        return None;
    }
    let last_deletion = members.clone().try_fold(Timestamp::MIN, |last, it| Some(last.max(it.pod.deleted_at?)))?;
    Some(match workload.status().eviction().is_some() {
        true => (
            ending(FinishReason::OwnerNotFound, "Its pods were stopped, and none was replaced"),
            after(last_deletion, REPLACEMENT_PATIENCE),
        ),
        false => (ending(FinishReason::OwnerNotFound, "All of its pods were deleted"), Timestamp::MIN),
    })
}
