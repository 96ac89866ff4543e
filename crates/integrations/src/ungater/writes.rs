//! The writes to a pod that has no node yet. Each is conditional on the version that it was decided on.

use berth_api::frameworks::POD;
use berth_api::kueue::WORKLOAD;
use berth_api::kueue::pods::{TERMINATED_BY_KUEUE, TOPOLOGY_GATE};
use berth_api::meta::ObjectReference;
use berth_api::{Name, Time};
use berth_core::action::Basis;
use berth_core::write::{Change, Event};
use berth_workload::action::{Effects, Step};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::pod::UnboundPod;
use crate::gate_removal::GateRemovals;
use crate::topology_annotations::UNCONSTRAINED;

/// The annotation whose change makes a late write to a gated pod fail its precondition.
const UNGATING_CANCELLED_ANNOTATION: &str = "berth.dev/ungating-cancelled";
/// The field manager of the condition and the phase of a pod that is failed.
const MANAGER: &str = "berth-topology";

/// Takes the topology gate off a pod, and makes it select the nodes that have these labels.
pub(super) fn ungate<'a>(
    pod: &UnboundPod,
    node_labels: impl Iterator<Item = (&'a Name, &'a Name)>,
    removals: &GateRemovals,
    now: Timestamp,
) -> Step {
    let node_selector: Map<_, _> = node_labels.map(|(level, value)| (level.to_string(), json!(value))).collect();
    let gates: Vec<Value> = pod.other_gates.iter().flatten().map(|name| json!({"name": name})).collect();
    let mut patch = json!({
        "metadata": {"annotations": {UNGATING_CANCELLED_ANNOTATION: null}},
        "spec": {"nodeSelector": node_selector, "schedulingGates": (!gates.is_empty()).then_some(gates)},
    });
    // Without its gate, only an annotation shows that the pod has taken a place.
    if !pod.has_topology_annotation {
        patch["metadata"]["annotations"][UNCONSTRAINED] = json!("true");
    }
    let samples = vec![removals.sample(TOPOLOGY_GATE, pod.is_in_pod_group, now)];
    Step::write(POD, &pod.revision, Change::Merge(patch), Effects { samples, ..Effects::default() })
}

pub(super) fn fence(UnboundPod { revision, .. }: &UnboundPod) -> Step {
    let patch = json!({"metadata": {"annotations": {UNGATING_CANCELLED_ANNOTATION: revision.version}}});
    Step::write(POD, revision, Change::Merge(patch), Effects::default())
}

/// Fails a pod that selects a node which it will not get, so that its controller makes another. A node selector cannot be
/// changed.
pub(super) fn fail(UnboundPod { revision, .. }: &UnboundPod, node: &Name, now: Timestamp) -> Step {
    let message = format!("The pod selects the node {node}, which has failed or is no longer assigned to its Workload");
    let condition = json!({
        "type": TERMINATED_BY_KUEUE,
        "status": "True",
        "reason": "UnschedulableOnAssignedNode",
        "message": message,
        "lastTransitionTime": Time::from(now),
    });
    let change =
        Change::ApplyStatus { manager: MANAGER, status: json!({"phase": "Failed", "conditions": [condition]}) };
    let event = Event::normal(ObjectReference::to(POD, revision), "PodTerminatedByKueue", message);
    Step::write(POD, revision, change, Effects::of("stop", event)).after_confirming(Basis::Only(WORKLOAD))
}
