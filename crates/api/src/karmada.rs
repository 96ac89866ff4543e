//! Karmada's ResourceBinding and ClusterResourceBinding, of `work.karmada.io/v1alpha2`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::meta::{Condition, Kind, KindInfo, Metadata, ObjectReference, objects};
use crate::{Time, UnknownFields};

const API_VERSION: &str = "work.karmada.io/v1alpha2";
pub const RESOURCE_BINDING: Kind = &KindInfo::namespaced(API_VERSION, "ResourceBinding", "resourcebindings");
pub const CLUSTER_RESOURCE_BINDING: Kind =
    &KindInfo::cluster_scoped(API_VERSION, "ClusterResourceBinding", "clusterresourcebindings");

pub const BINDING_KINDS: [Kind; 2] = [RESOURCE_BINDING, CLUSTER_RESOURCE_BINDING];

/// A binding of a resource to the member clusters that run it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Binding {
    #[schemars(skip)]
    pub metadata: Metadata,
    pub spec: BindingSpec,
    pub status: BindingStatus,
}
objects!(Binding);

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct BindingSpec {
    pub resource: Option<ObjectReference>,
    /// The clusters on which the resource should run.
    pub clusters: Vec<TargetCluster>,
    /// The clusters that the resource is being evicted from. Each keeps its old copy until its task is removed.
    pub graceful_eviction_tasks: Vec<EvictionTask>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct TargetCluster {
    pub name: String,
    /// The replicas assigned to this cluster. It is 0 for a kind whose replicas are not divided.
    #[serde(default)]
    pub replicas: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvictionTask {
    pub from_cluster: String,
    /// When the task was first assessed, which starts its grace period. Whoever adds a task leaves this out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<Time>,
    /// The grace period of this task, instead of the controller's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period_seconds: Option<i32>,
    /// If true, the old copy is kept until a person sets this to false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suppress_deletion: Option<bool>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct BindingStatus {
    /// The last generation that the scheduler has acted on.
    pub scheduler_observed_generation: i64,
    /// When the scheduler last placed the resource.
    #[schemars(skip)]
    pub last_scheduled_time: Option<Time>,
    pub aggregated_status: Vec<ClusterStatus>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ClusterStatus {
    pub cluster_name: String,
    /// Healthy, Unhealthy or Unknown.
    #[serde(default)]
    pub health: String,
    #[schemars(skip)]
    pub status: Option<ReplicaCounts>,
}

/// The replica counts in the status of a resource's copy. They may be of any JSON type, since any kind can be
/// propagated.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaCounts {
    pub available_replicas: Value,
    pub ready_replicas: Value,
    pub replicas: Value,
}
