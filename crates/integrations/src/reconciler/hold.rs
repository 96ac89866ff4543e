//! Hands the hold of a job, or of its pods, on to the Workload. Admission then keeps that out of its queue, or evicts it.

use berth_core::write::Change;
use berth_workload::action::Step;
use berth_workload::hold::HOLD_ANNOTATION;
use berth_workload::store::StoredWorkload;
use jiff::Timestamp;
use serde_json::json;

use crate::pod_groups::group::PodGroup;
use crate::pod_groups::managed_pod::PodState;

/// The write that makes a Workload held or not, unless it is so already.
pub(super) fn step(workload: &StoredWorkload, is_held: bool) -> Option<Step> {
    let patch = || json!({"metadata": {"annotations": {HOLD_ANNOTATION: is_held.then_some("true")}}});
    (workload.record.is_held != is_held).then(|| workload.write(Change::Merge(patch())))
}

/// The same for a group, which is held while any of its gated pods is. One that has a started pod is not, since stopping
/// a pod deletes it.
pub(super) fn group_step(workload: &StoredWorkload, group: &PodGroup, now: Timestamp) -> Option<Step> {
    let mut gated = group.in_state(PodState::Gated);
    let is_held = !group.has(PodState::Started)
        && gated.clone().any(|member| member.pod.is_held)
        && !gated.any(|member| member.may_be_starting(now));
    step(workload, is_held)
}
