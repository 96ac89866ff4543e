//! Kueue's features that berth lacks, and how an object asks for them.

use std::hash::Hash;

use berth_api::kueue::{ClusterQueueSpec, PROVISIONING_PARAMETER_PREFIX, Workload};
use berth_api::meta::{Labels, Metadata};
use berth_api::pod::PodTemplate;

/// A feature of Kueue that berth does not implement. An object that asks for one is refused, so that it is not silently
/// ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Feature {
    #[error("the manager's side of MultiKueue")]
    MultiKueue,
    #[error("concurrent admission (Kueue's feature gate ConcurrentAdmission)")]
    ConcurrentAdmission,
    #[error("preemption gates (Kueue's feature gate MultiKueueOrchestratedPreemption)")]
    PreemptionGates,
    #[error("priority boost (Kueue's feature gate PriorityBoost)")]
    PriorityBoost,
}

/// The annotation of an admission gate. While a job or a Workload has it, the Workload is not admitted.
pub const GATE_ANNOTATION: &str = "kueue.x-k8s.io/admission-gated-by";

/// Those of an object's annotations that a job hands on to its Workload. `None` if it has none, as most do.
pub fn inherited_annotations(metadata: &Metadata) -> Option<Box<Labels>> {
    let is_inherited =
        |(key, _): &(&String, _)| *key == GATE_ANNOTATION || key.starts_with(PROVISIONING_PARAMETER_PREFIX);
    let inherited = metadata.annotations.iter().filter(is_inherited);
    let inherited: Labels = inherited.map(|(key, value)| (key.clone(), value.clone())).collect();
    (!inherited.is_empty()).then(|| Box::new(inherited))
}

impl Feature {
    /// The first feature that an object's labels or annotations ask for.
    pub fn in_metadata(metadata: &Metadata) -> Option<Self> {
        Self::in_keys(&metadata.labels).or_else(|| Self::in_keys(&metadata.annotations))
    }

    /// The first feature that a pod template asks for.
    pub fn in_template(template: &PodTemplate) -> Option<Self> {
        Self::in_keys(&template.metadata.annotations)
    }

    /// The first feature that a Workload asks for, not counting its pod templates.
    pub fn in_workload(Workload { metadata, spec, status }: &Workload) -> Option<Self> {
        let is_dispatched =
            ["clusterName", "nominatedClusterNames"].iter().any(|field| status.unknown.contains_key(*field));
        Self::in_metadata(metadata)
            .or((!spec.preemption_gates.is_empty()).then_some(Self::PreemptionGates))
            .or(is_dispatched.then_some(Self::MultiKueue))
    }

    pub fn in_cluster_queue(spec: &ClusterQueueSpec) -> Option<Self> {
        spec.concurrent_admission_policy.as_ref().map(|_| Self::ConcurrentAdmission)
    }

    /// The feature that an AdmissionCheck's `controllerName` or a job's `managedBy` asks for.
    pub fn of_controller(name: &str) -> Option<Self> {
        (name == "kueue.x-k8s.io/multikueue").then_some(Self::MultiKueue)
    }

    fn in_keys(entries: &Labels) -> Option<Self> {
        entries.keys().find_map(|key| match key.strip_prefix("kueue.x-k8s.io/") {
            Some("concurrent-admission-parent" | "workload-allowed-resource-flavors") => {
                Some(Self::ConcurrentAdmission)
            }
            Some("priority-boost") => Some(Self::PriorityBoost),
            _ => None,
        })
    }
}
