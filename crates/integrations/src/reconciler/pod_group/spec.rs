//! Keeps the spec of a pod group's Workload in line with the pods, until the first of them starts.

use berth_core::write::{Change, Event};
use berth_workload::action::{Effects, Step};
use berth_workload::record::WorkloadRecord;
use berth_workload::store::StoredWorkload;
use serde_json::json;

use crate::pod_groups::composition::Composition;
use crate::pod_groups::group::PodGroup;
use crate::pod_groups::managed_pod::{ManagedPod, PodState};
use crate::pod_groups::role::is_stranger;
use crate::pod_groups::writes::PodGroupWrite;
use crate::topology_annotations::checked;
use crate::workload_object::{WorkloadTemplate, inherit_annotations};

/// A gated pod of a group whose Workload is berth's to write, if there is one.
fn gated_pod(group: &PodGroup) -> Option<&ManagedPod> {
    group.in_state(PodState::Gated).next().map(|member| &member.pod).filter(|pod| !pod.is_prebuilt)
}

/// Whether a Workload no longer asks for what its gated pods do. A group is changed one pod at a time, so its change
/// counts only once all agree.
pub(super) fn differs(group: &PodGroup, workload: &WorkloadRecord) -> bool {
    // Strangers have no say in what the Workload asks for.
    let has_own_pod = group.in_state(PodState::Gated).any(|member| !is_stranger(member, workload));
    let Some(pod) = gated_pod(group).filter(|_| has_own_pod) else { return false };
    group.agreed(|pod| &pod.queue).is_some_and(|queue| *queue != workload.queue)
        || group.agreed(|pod| pod.max_seconds).is_some_and(|seconds| seconds != workload.max_seconds)
        || (pod.group.single_pod.is_some() && pod.pod_sets != workload.pod_sets)
        || asks_for_other_topology(group, workload)
}

/// Whether a Workload without quota would get another topology request if its group were composed now.
fn asks_for_other_topology(group: &PodGroup, workload: &WorkloadRecord) -> bool {
    let asks_for_other = |pod: &ManagedPod| {
        let declared = workload.pod_sets.iter().find(|set| set.name == pod.pod_set().name);
        declared.is_some_and(|set| checked(pod.topology_request.as_deref(), set.count) != set.topology)
    };
    !workload.is_reserved
        && !group.has_started()
        && group.in_state(PodState::Gated).any(|member| asks_for_other(&member.pod))
        && Composition::of(group).is_ok_and(|it| it.roles.iter().any(|role| asks_for_other(&role.model)))
}

/// The write that updates a Workload without quota, if it is out of date.
pub(super) fn update_step(group: &PodGroup, workload: &StoredWorkload) -> Option<Step> {
    let (pod, record) = (gated_pod(group)?, &workload.record);
    if !differs(group, record) {
        let wanted = group.agreed(|pod| pod.inherited_annotations.as_deref())?;
        return inherit_annotations(record, wanted).map(|change| workload.write(change));
    }
    let event = Event::normal(pod.reference(), "UpdatedWorkload", "Its Workload was updated to match the changed pod");
    let effects = Effects::of("update", event);
    if pod.group.single_pod.is_none() && !asks_for_other_topology(group, record) {
        let queue = group.agreed(|pod| &pod.queue).unwrap_or(&record.queue);
        let seconds = group.agreed(|pod| pod.max_seconds).unwrap_or(record.max_seconds);
        let spec = json!({"queueName": queue, "maximumExecutionTimeSeconds": seconds});
        return Some(workload.write_with(Change::Merge(json!({"spec": spec})), effects));
    }
    let template =
        WorkloadTemplate { queue: pod.queue.clone(), priority: None, copied_labels: Vec::new(), predecessor: None };
    let (workload, composition) = (record.revision.clone(), Composition::of(group).ok()?);
    Some(PodGroupWrite::UpdateWorkload { workload, composition, template }.into_step(effects))
}
