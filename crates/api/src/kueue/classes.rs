//! The small cluster-scoped kinds that queues and Workloads refer to by name.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::meta::{Condition, Labels, Metadata};
use crate::pod::{Taint, Toleration};
use crate::{Name, UnknownFields};

/// One variety of node, such as a GPU model or spot capacity, that quota is counted in.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ResourceFlavor {
    #[schemars(skip)]
    pub metadata: Metadata,
    pub spec: ResourceFlavorSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceFlavorSpec {
    /// Labels of this flavor's nodes. They are added to the node selector of admitted pods.
    #[schemars(extend("maxProperties" = 8, "x-kubernetes-map-type" = "atomic"))]
    pub node_labels: Labels,
    /// Taints that a pod must tolerate to be given this flavor.
    #[schemars(length(max = 8))]
    pub node_taints: Vec<Taint>,
    /// Tolerations that are added to admitted pods.
    #[schemars(length(max = 8))]
    pub tolerations: Vec<Toleration>,
    /// The Topology by which pods are placed on this flavor's nodes.
    pub topology_name: Option<Name>,
}

/// A named priority for queueing and preemption, independent of the pods' own priority.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct WorkloadPriorityClass {
    #[schemars(skip)]
    pub metadata: Metadata,
    /// The priority. Workloads with a higher value are admitted first.
    pub value: i32,
    pub description: Option<String>,
}

/// A check by an outside controller that a Workload must pass after it reserves quota and before it starts.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AdmissionCheck {
    #[schemars(skip)]
    pub metadata: Metadata,
    pub spec: AdmissionCheckSpec,
    pub status: AdmissionCheckStatus,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckSpec {
    /// The controller that runs this check.
    pub controller_name: String,
    /// The API group, kind and name of an object that configures the check.
    pub parameters: Option<UnknownFields>,
    /// A field of v1beta1 that has no effect. It is kept so that such manifests still apply.
    pub retry_delay_minutes: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AdmissionCheckStatus {
    /// The check's conditions. Its controller sets the condition Active.
    #[schemars(extend("x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
