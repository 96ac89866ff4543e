//! The kinds by which a MultiKueue manager finds its workers. berth only defines them, so that files which hold them apply.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::meta::Condition;

/// A set of worker clusters. berth is no MultiKueue manager, and does not read it.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MultiKueueConfig {
    pub spec: MultiKueueConfigSpec,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MultiKueueConfigSpec {
    /// The names of the MultiKueueClusters.
    #[schemars(length(min = 1, max = 20), inner(length(max = 256)))]
    pub clusters: Vec<String>,
    /// Whether the manager's quota is set by hand, or follows that of its workers.
    pub quota_management: Option<QuotaManagement>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub enum QuotaManagement {
    Manual,
    Automated,
}

/// How to reach one worker cluster. berth is no MultiKueue manager, and does not read it.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MultiKueueCluster {
    pub spec: MultiKueueClusterSpec,
    pub status: MultiKueueClusterStatus,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MultiKueueClusterSpec {
    /// Where the cluster's address and credentials come from.
    pub cluster_source: ClusterSource,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSource {
    pub kube_config: Option<KubeConfig>,
    pub cluster_profile_ref: Option<ClusterProfileReference>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeConfig {
    /// The name of a Secret in the manager's namespace, or a path in its container.
    #[schemars(length(min = 1, max = 256))]
    pub location: String,
    #[schemars(extend("default" = "Secret"))]
    pub location_type: Option<LocationType>,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub enum LocationType {
    Secret,
    Path,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct ClusterProfileReference {
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MultiKueueClusterStatus {
    /// A manager sets the condition Active while it is connected.
    #[schemars(extend("x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
