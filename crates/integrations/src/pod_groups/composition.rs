//! The Workload that a pod group gets.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::frameworks::POD;
use berth_api::kueue::pods::{GROUP_INDEX_LABEL, GROUP_TOTAL_ANNOTATION, GROUP_WORKLOAD_ANNOTATION};
use berth_api::kueue::{IN_USE_FINALIZER, JOB_UID_LABEL, QUEUE_NAME_LABEL, WORKLOAD};
use berth_api::meta::{Labels, OwnerReference, Revision};
use berth_core::ownership::controller_reference;
use berth_core::write::merged;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::group::PodGroup;
use super::managed_pod::{GroupKey, ManagedPod, PodState};
use crate::priority::Priority;
use crate::topology_annotations::{IndexLabels, stored_request};
use crate::workload_object::{WorkloadTemplate, for_workload};

/// The most pod sets that a Workload may have.
const MOST_ROLES: usize = 18;

/// The gated pods of a complete group, by role.
#[derive(Debug)]
pub(crate) struct Composition {
    pub key: GroupKey,
    /// In the order of their names.
    pub roles: Vec<ComposedRole>,
    owners: Vec<OwnerReference>,
}

/// One pod set of a [`Composition`].
#[derive(Debug)]
pub(crate) struct ComposedRole {
    /// The pod whose spec becomes the template.
    pub model: ManagedPod,
    count: u32,
}

impl Composition {
    /// Composes the oldest gated pods of a group, up to its total. The error says why it cannot have a Workload yet.
    pub(crate) fn of(group: &PodGroup) -> Result<Self, String> {
        let mut pods: Vec<_> = group.in_state(PodState::Gated).map(|member| &member.pod).collect();
        let first = pods.first().copied().ok_or("none of its pods is gated")?;
        let disagreement = |key| format!("its pods have different values of {key}");
        let total = group.agreed(|pod| pod.group_settings.total).ok_or_else(|| disagreement(GROUP_TOTAL_ANNOTATION))?;
        group.agreed(|pod| &pod.queue).ok_or_else(|| disagreement(QUEUE_NAME_LABEL))?;
        let has_fast_admission = first.group_settings.has_fast_admission;
        if pods.len() < total as usize && !has_fast_admission {
            return Err(format!("it has {} of its {total} pods", pods.len()));
        }
        pods.sort_by_key(|pod| pod.age_order());
        pods.truncate(if has_fast_admission { 1 } else { total as usize });

        let mut roles = BTreeMap::<&Name, (&ManagedPod, u32)>::new();
        for pod in &pods {
            let (model, count) = roles.entry(&pod.pod_set().name).or_insert((pod, 0));
            *count += if has_fast_admission { total } else { 1 };
            // Users may give one role to unlike pods. Charging for the largest lets them all start.
            if is_larger(pod, model) {
                *model = pod;
            }
        }
        if roles.len() > MOST_ROLES {
            return Err(format!("its pods have {} roles, and a Workload takes {MOST_ROLES}", roles.len()));
        }
        Ok(Self {
            key: first.group.clone(),
            roles: roles.into_values().map(|(model, count)| ComposedRole { model: model.clone(), count }).collect(),
            owners: pods.iter().map(|pod| owner_reference(&pod.group, &pod.revision)).collect(),
        })
    }

    /// The Workload to create. `models` are the whole pods that the roles name.
    pub(crate) fn new_workload(&self, models: &[&Value], template: &WorkloadTemplate) -> Value {
        let first = models.first().map_or(&Value::Null, |pod| &pod["metadata"]);
        let copied = |key: &String| Some((key.clone(), first["labels"].get(key)?.clone()));
        let labels: Map<_, _> = template.copied_labels.iter().filter_map(copied).collect();
        let metadata = json!({
            "name": self.key.workload.name,
            "namespace": self.key.workload.namespace,
            "labels": labels,
            "annotations": self.roles.iter().find_map(|role| role.model.inherited_annotations.as_ref()),
            "finalizers": [IN_USE_FINALIZER],
            "ownerReferences": self.owners,
        });
        let empty = json!({"apiVersion": WORKLOAD.api_version, "kind": WORKLOAD.name});
        let patches = [json!({"metadata": metadata}), marks(&self.key), self.spec_patch(models, template)];
        patches.iter().fold(empty, merged)
    }

    /// The merge patch that makes a Workload ask for these pods.
    pub(crate) fn spec_patch(&self, models: &[&Value], template: &WorkloadTemplate) -> Value {
        let pod_set = |(role, pod): (&ComposedRole, &&Value)| {
            let annotations = Labels::deserialize(&pod["metadata"]["annotations"]).unwrap_or_default();
            json!({
                "name": role.model.pod_set().name,
                "count": role.count,
                "template": for_workload(json!({"spec": pod["spec"]})),
                "topologyRequest": stored_request(&annotations, Some(&IndexLabels::of_pods(GROUP_INDEX_LABEL))),
            })
        };
        let mut patch = template.priority.as_ref().map_or(Value::Null, Priority::patch);
        patch["spec"]["podSets"] = self.roles.iter().zip(models).map(pod_set).collect();
        patch["spec"]["queueName"] = json!(template.queue);
        patch["spec"]["maximumExecutionTimeSeconds"] = json!(self.roles.iter().find_map(|it| it.model.max_seconds));
        patch
    }
}

/// The merge patch that marks a Workload as that of a single pod, or of a group.
pub(crate) fn marks(key: &GroupKey) -> Value {
    match &key.single_pod {
        Some(uid) => json!({"metadata": {"labels": {JOB_UID_LABEL: uid}}}),
        None => json!({"metadata": {"annotations": {GROUP_WORKLOAD_ANNOTATION: "true"}}}),
    }
}

/// The reference by which a pod owns its Workload. Only a single pod is its controller.
pub(crate) fn owner_reference(key: &GroupKey, pod: &Revision) -> OwnerReference {
    let is_single = key.single_pod.is_some();
    OwnerReference { controller: is_single, block_owner_deletion: is_single, ..controller_reference(POD, pod) }
}

/// Whether a pod requests at least as much of everything as another, and more of something.
fn is_larger(pod: &ManagedPod, other: &ManagedPod) -> bool {
    let (Ok(own), Ok(other)) = (&pod.pod_set().shape, &other.pod_set().shape) else { return false };
    if own.resources == other.resources {
        return false;
    }
    let (own, other) = (own.resources.requests_and_claims(), other.resources.requests_and_claims());
    own != other && other.iter().all(|(resource, amount)| own.get(resource).is_some_and(|own| own >= amount))
}
