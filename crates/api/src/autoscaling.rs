//! The cluster autoscaler's `autoscaling.x-k8s.io/v1`. The autoscaler brings its own CRD.

use serde::{Deserialize, Serialize};

use crate::meta::{Condition, Kind, KindInfo, Labels, Metadata, objects};

pub const PROVISIONING_REQUEST: Kind =
    &KindInfo::namespaced("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests");
/// The kind in which a request's pods are described.
pub const POD_TEMPLATE: Kind = &KindInfo::namespaced("v1", "PodTemplate", "podtemplates");

/// The annotation of a pod that names the request whose nodes it uses.
pub const CONSUMED_REQUEST_ANNOTATION: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
/// The annotation of such a pod that names the request's class.
pub const PROVISIONING_CLASS_ANNOTATION: &str = "autoscaling.x-k8s.io/provisioning-class-name";

/// A request for the nodes that a group of pods needs, all at once.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ProvisioningRequest {
    pub metadata: Metadata,
    pub spec: ProvisioningRequestSpec,
    pub status: ProvisioningRequestStatus,
}
objects!(ProvisioningRequest);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProvisioningRequestSpec {
    pub provisioning_class_name: String,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub parameters: Labels,
    pub pod_sets: Vec<RequestedPods>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestedPods {
    pub pod_template_ref: PodTemplateRef,
    pub count: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PodTemplateRef {
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProvisioningRequestStatus {
    pub conditions: Vec<Condition>,
    pub provisioning_class_details: Labels,
}
