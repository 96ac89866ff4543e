//! Kubernetes' built-in kinds, other than those that run work.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::Name;
use crate::meta::{Kind, KindInfo, Labels, Metadata, objects};
use crate::pod::{ResourceList, Toleration};

pub const NAMESPACE: Kind = &KindInfo::cluster_scoped("v1", "Namespace", "namespaces");
pub const EVENT: Kind = &KindInfo::namespaced("v1", "Event", "events");
pub const LEASE: Kind = &KindInfo::namespaced("coordination.k8s.io/v1", "Lease", "leases");
pub const LIMIT_RANGE: Kind = &KindInfo::namespaced("v1", "LimitRange", "limitranges");
pub const RUNTIME_CLASS: Kind = &KindInfo::cluster_scoped("node.k8s.io/v1", "RuntimeClass", "runtimeclasses");
pub const PRIORITY_CLASS: Kind = &KindInfo::cluster_scoped("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses");
pub const CONFIG_MAP: Kind = &KindInfo::namespaced("v1", "ConfigMap", "configmaps");
pub const SERVICE: Kind = &KindInfo::namespaced("v1", "Service", "services");
pub const CLAIM: Kind = &KindInfo::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const NETWORK_POLICY: Kind = &KindInfo::namespaced("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
pub const SECRET: Kind = &KindInfo::namespaced("v1", "Secret", "secrets");
pub const DEFINITION: Kind =
    &KindInfo::cluster_scoped("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const MUTATING_WEBHOOKS: Kind =
    &KindInfo::cluster_scoped(ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
pub const VALIDATING_WEBHOOKS: Kind =
    &KindInfo::cluster_scoped(ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
pub const ADMISSION_POLICY: Kind =
    &KindInfo::cluster_scoped(ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies");
pub const ADMISSION_POLICY_BINDING: Kind =
    &KindInfo::cluster_scoped(ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");
pub const API_SERVICE: Kind = &KindInfo::cluster_scoped("apiregistration.k8s.io/v1", "APIService", "apiservices");
pub const CLUSTER_ROLE: Kind = &KindInfo::cluster_scoped("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles");
pub const ENDPOINT_SLICE: Kind = &KindInfo::namespaced("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
pub const DEPLOYMENT: Kind = &KindInfo::namespaced("apps/v1", "Deployment", "deployments");
const ADMISSION: &str = "admissionregistration.k8s.io/v1";

objects!(Lease, LimitRange, RuntimeClass, PriorityClass, Secret, WebhookCaller);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Lease {
    pub metadata: Metadata,
    pub spec: LeaseSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    pub holder_identity: String,
    pub lease_duration_seconds: u32,
    /// The time of the last renewal. It is only checked for change, because it comes from another machine's clock.
    pub renew_time: Option<String>,
    pub lease_transitions: i32,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LimitRange {
    pub metadata: Metadata,
    pub spec: LimitRangeSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LimitRangeSpec {
    #[serde(deserialize_with = "crate::scalar::null_as_default")]
    pub limits: Vec<LimitRangeItem>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LimitRangeItem {
    pub r#type: String,
    pub min: ResourceList,
    pub max: ResourceList,
    pub default: ResourceList,
    pub default_request: ResourceList,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RuntimeClass {
    pub metadata: Metadata,
    pub overhead: Overhead,
    pub scheduling: Scheduling,
}

/// The node selector and tolerations that the API server merges into each pod of a RuntimeClass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scheduling {
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Overhead {
    pub pod_fixed: ResourceList,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PriorityClass {
    pub metadata: Metadata,
    pub value: i32,
    pub global_default: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Secret {
    pub metadata: Metadata,
    /// The Secret's values, in base64.
    pub data: Labels,
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Secret {}", self.metadata.key())
    }
}

/// A webhook configuration or a CRD, read only for the webhooks that it makes the API server call.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct WebhookCaller {
    pub metadata: Metadata,
    /// The webhooks with all their fields, because a merge patch replaces the whole list.
    pub webhooks: Vec<Value>,
    pub spec: DefinitionSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DefinitionSpec {
    pub conversion: Value,
}

/// The resources that API discovery reports for some groups.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Served {
    /// The resources of each group that was asked about, those of preferred versions first. A group that is not served
    /// has none.
    pub groups: BTreeMap<Name, Vec<ServedResource>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ServedResource {
    #[serde(skip)]
    pub api_version: Name,
    pub kind: Name,
    #[serde(rename = "name")]
    pub plural: Name,
    pub namespaced: bool,
}
