//! The configuration of an AdmissionCheck that asks the cluster autoscaler for nodes.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::Name;
use crate::meta::{Kind, KindInfo, Labels, Metadata, objects};

pub const PROVISIONING_REQUEST_CONFIG: Kind =
    &KindInfo::cluster_scoped("kueue.x-k8s.io/v1beta2", "ProvisioningRequestConfig", "provisioningrequestconfigs");
/// The `controllerName` of such an AdmissionCheck. It is also the field manager of that check's state on a Workload.
pub const PROVISIONING_CONTROLLER: &str = "kueue.x-k8s.io/provisioning-request";
/// The start of the annotations that give a job's ProvisioningRequest parameters of its own.
pub const PROVISIONING_PARAMETER_PREFIX: &str = "provreq.kueue.x-k8s.io/";

/// How an AdmissionCheck makes ProvisioningRequests, and what it does with their results.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ProvisioningRequestConfig {
    #[schemars(skip)]
    pub metadata: Metadata,
    pub spec: ProvisioningRequestConfigSpec,
}
objects!(ProvisioningRequestConfig);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProvisioningRequestConfigSpec {
    /// The autoscaler's way of providing the nodes, such as check-capacity.autoscaling.x-k8s.io.
    pub provisioning_class_name: String,
    /// The parameters of each request. Their meaning depends on the class.
    #[schemars(extend("maxProperties" = 100))]
    pub parameters: Labels,
    /// Nodes are requested only for the pod sets that use one of these resources. An empty list stands for all.
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "set"))]
    pub managed_resources: Vec<Name>,
    pub retry_strategy: RetryStrategy,
    pub pod_set_updates: ProvisionedPodSetUpdates,
    /// Which pod sets count as one in a request. By default none do.
    pub pod_set_merge_policy: Option<PodSetMergePolicy>,
}

/// How often a failed request is made again, and how long the Workload stays out of its queue in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RetryStrategy {
    /// The number of retries. After that a failure deactivates the Workload.
    pub backoff_limit_count: i32,
    /// The delay before the first retry. It doubles with each further one.
    pub backoff_base_seconds: i32,
    /// The longest delay.
    pub backoff_max_seconds: i32,
}

impl Default for RetryStrategy {
    fn default() -> Self {
        Self { backoff_limit_count: 3, backoff_base_seconds: 60, backoff_max_seconds: 1800 }
    }
}

/// What is added to the pods so that they go to the nodes that were provided.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProvisionedPodSetUpdates {
    #[schemars(length(max = 8))]
    pub node_selector: Vec<NodeSelectorFromDetail>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSelectorFromDetail {
    /// The node label to select by.
    pub key: String,
    /// The entry of the request's status.provisioningClassDetails that holds the label's value.
    #[schemars(length(min = 1, max = 32768))]
    pub value_from_provisioning_class_detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum PodSetMergePolicy {
    IdenticalPodTemplates,
    IdenticalWorkloadSchedulingRequirements,
}
