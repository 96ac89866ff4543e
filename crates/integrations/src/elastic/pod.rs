//! What is kept of one pod of an elastic job, and the writes to it.

use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::PodSetUpdate;
use berth_api::kueue::pods::{ELASTIC_GATE, TOPOLOGY_GATE};
use berth_api::meta::Revision;
use berth_api::pod::Pod;
use berth_core::write::Change;
use berth_workload::slice::SLICE_NAME_ANNOTATION;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::additions::{POD_SET_LABEL, WORKLOAD_ANNOTATION};
use crate::topology_annotations::has_topology_annotation;

/// The annotation whose change makes a late write to a gated pod fail its precondition.
const UNGATING_CANCELLED_ANNOTATION: &str = "berth.dev/ungating-cancelled";

/// One version of such a pod, which has not ended.
#[derive(Clone, Debug)]
pub(crate) struct ElasticPod {
    pub revision: Revision,
    pub chain: Arc<str>,
    pub pod_set: Name,
    pub stage: Stage,
    /// The slice that it names, if it is past the gate and has a place in a topology. Places are counted by that name.
    pub placed_under: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Gated {
        other_gates: Box<[Name]>,
        selected_labels: Box<[Name]>,
    },
    Ungated,
    /// It is being deleted, and its grace period ends at this time.
    Terminating(Timestamp),
}

impl ElasticPod {
    /// The record of a pod that has not ended. `None` if it is in no chain, and if it is deleted before it has a node,
    /// since it can then never run.
    pub(crate) fn of(Pod { metadata, spec, .. }: &Pod) -> Option<Self> {
        let chain = metadata.annotations.get(SLICE_NAME_ANNOTATION)?.as_str().into();
        let gates = || spec.scheduling_gates.iter().map(|gate| &gate.name);
        let stage = match &metadata.deletion_timestamp {
            Some(_) if spec.node_name.is_empty() => return None,
            Some(time) => Stage::Terminating(time.get().unwrap_or_default()),
            None if gates().any(|name| *name == ELASTIC_GATE) => Stage::Gated {
                other_gates: gates().filter(|name| **name != ELASTIC_GATE).cloned().collect(),
                selected_labels: spec.node_selector.keys().map(|key| key.as_str().into()).collect(),
            },
            None => Stage::Ungated,
        };
        let is_placed = has_topology_annotation(&metadata.annotations) || gates().any(|name| *name == TOPOLOGY_GATE);
        let named = metadata.annotations.get(WORKLOAD_ANNOTATION).map(|name| name.as_str().into());
        Some(Self {
            revision: metadata.revision(),
            chain,
            pod_set: metadata.labels.get(POD_SET_LABEL)?.as_str().into(),
            placed_under: named.filter(|_| is_placed && !matches!(stage, Stage::Gated { .. })),
            stage,
        })
    }

    /// Takes the gate off. The job's template has what the admission checks of its first slice asked for, so the pod gets
    /// the `updates` of the present one.
    pub(crate) fn ungating<'a>(&self, slice: &str, updates: impl Iterator<Item = &'a PodSetUpdate>) -> Option<Change> {
        let Stage::Gated { other_gates, selected_labels } = &self.stage else { return None };
        let gates: Vec<Value> = other_gates.iter().map(|name| json!({"name": name})).collect();
        let mut patch = json!({"spec": {"schedulingGates": (!gates.is_empty()).then_some(gates)}});
        for update in updates.filter(|update| update.name == self.pod_set) {
            for (key, value) in &update.annotations {
                patch["metadata"]["annotations"][key] = json!(value);
            }
            // The API server lets a node selector only gain entries.
            let is_new = |key: &str| selected_labels.iter().all(|selected| *selected != key);
            for (key, value) in update.node_selector.iter().filter(|(key, _)| is_new(key)) {
                patch["spec"]["nodeSelector"][key] = json!(value);
            }
        }
        patch["metadata"]["annotations"][UNGATING_CANCELLED_ANNOTATION] = Value::Null;
        patch["metadata"]["annotations"][WORKLOAD_ANNOTATION] = json!(slice);
        Some(Change::Merge(patch))
    }

    /// Gives it a new version, so that no earlier write can land on it.
    pub(crate) fn fence(&self) -> Change {
        Change::Merge(json!({"metadata": {"annotations": {UNGATING_CANCELLED_ANNOTATION: self.revision.version}}}))
    }

    /// Makes a pod name the slice that now has its place.
    pub(crate) fn move_to(slice: &str) -> Change {
        Change::Merge(json!({"metadata": {"annotations": {WORKLOAD_ANNOTATION: slice}}}))
    }
}
