//! Keeps Kueue's pod integration from queueing a pod whose Job already has a Workload.
//!
//! In a namespace with a LocalQueue named `default`, Kueue's webhook gives every pod that queue's label, unless Kueue is
//! configured to know the pod's owner, or the pod says that its parent suspends it. A pod that says so gets only
//! scheduling gates, and Kueue leaves it to the parent to remove them. Saying so needs nothing of Kueue's configuration.

use berth_api::Name;
use berth_api::pod::Pod;
use berth_core::json::object;
use berth_core::write::Change;
use berth_integrations::{POD_INDEX_OFFSET_ANNOTATION, POD_SET_GROUP_ANNOTATION};
use serde_json::{Value, json};

const PARENT_ANNOTATION: &str = "kueue.x-k8s.io/pod-suspending-parent";
const PARENT: &str = "berth-job";
/// The label of a pod that Kueue queues by itself, and also the name of Kueue's finalizer on pods.
const MANAGED: &str = "kueue.x-k8s.io/managed";
const ADMISSION_GATE: &str = "kueue.x-k8s.io/admission";
/// The gate that Kueue's webhook adds along with the first, whether or not the pod asks for a topology.
const TOPOLOGY_GATE: &str = "kueue.x-k8s.io/topology";
/// Marks a pod whose topology gate is for the program that admitted its Job to remove.
const PLACED_ANNOTATION: &str = "berth.dev/placed-by-topology";

/// What Kueue's pod webhook has made of a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum KueueHandling {
    /// Nothing, or the pod was not marked as its Job's to start.
    Untouched,
    /// Kueue queues the pod by itself.
    Queued,
    /// Kueue leaves the pod to berth-job, and has added its gates. These are the gates that the pod is to keep.
    Gated(Box<[Name]>),
    /// Kueue leaves the pod to berth-job, and the pod does not have Kueue's gates.
    Ungated,
}

/// Marks a new pod of an admitted Job as one that berth-job starts, and not Kueue.
pub(crate) fn mark_as_admitted(pod: &mut Value) {
    object(pod, &["metadata", "annotations"]).insert(PARENT_ANNOTATION.into(), json!(PARENT));
    object(pod, &["metadata", "labels"]).remove(MANAGED);
}

/// Marks a new pod of a task of `replicas` pods as one that a topology assignment places.
pub(crate) fn mark_as_placed(pod: &mut Value, replicas: u32) {
    let annotations = object(pod, &["metadata", "annotations"]);
    annotations.insert(PLACED_ANNOTATION.into(), json!("true"));
    // The indexes of a group's workers are taken to start after their leader's, but those of every task start at 0.
    if replicas > 1 && annotations.contains_key(POD_SET_GROUP_ANNOTATION) {
        annotations.entry(POD_INDEX_OFFSET_ANNOTATION).or_insert(json!("-1"));
    }
}

impl KueueHandling {
    pub(crate) fn of(pod: &Pod) -> Self {
        let gates = || pod.spec.scheduling_gates.iter().map(|gate| &gate.name);
        if pod.metadata.labels.get(MANAGED).is_some_and(|value| value == "true") {
            Self::Queued
        } else if pod.metadata.annotations.get(PARENT_ANNOTATION).is_none_or(|parent| parent != PARENT) {
            Self::Untouched
        } else if gates().any(|name| *name == ADMISSION_GATE) {
            let is_placed = pod.metadata.annotations.contains_key(PLACED_ANNOTATION);
            let is_kept = |name: &&Name| **name != ADMISSION_GATE && (is_placed || **name != TOPOLOGY_GATE);
            Self::Gated(gates().filter(is_kept).cloned().collect())
        } else {
            Self::Ungated
        }
    }

    /// The patch that removes Kueue's gates and keeps all others, if the pod waits for berth-job to send it.
    pub(crate) fn gate_removal(&self) -> Option<Change> {
        let Self::Gated(others) = self else { return None };
        let gates: Value = others.iter().map(|name| json!({"name": name})).collect();
        Some(Change::Merge(json!({"spec": {"schedulingGates": gates}})))
    }

    /// Whether a finalizer is one that Kueue has added and will never remove. Some of its versions add theirs even to
    /// a pod that they leave to its parent.
    pub(crate) fn leaves_finalizer(&self, name: &Name) -> bool {
        matches!(self, Self::Gated(_) | Self::Ungated) && *name == MANAGED
    }
}
