//! Nodes, and the pods that are bound to them, as far as they decide how much room a node has.

use serde::Deserialize;

use crate::Name;
use crate::meta::{Kind, KindInfo, Metadata, objects};
use crate::pod::{Container, ResourceList, Resources, Taint};
use crate::scalar::null_as_default;

pub const NODE: Kind = &KindInfo::cluster_scoped("v1", "Node", "nodes");

objects!(Node, PodOnNode);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    #[serde(deserialize_with = "null_as_default")]
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    #[serde(deserialize_with = "null_as_default")]
    pub allocatable: ResourceList,
    #[serde(deserialize_with = "null_as_default")]
    pub conditions: Vec<BareCondition>,
}

/// A condition without its times and its message.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct BareCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
}

/// A pod, read for what it takes of its node.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodOnNode {
    pub metadata: Metadata,
    pub spec: PodOnNodeSpec,
    pub status: PodOnNodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodOnNodeSpec {
    pub node_name: Name,
    #[serde(deserialize_with = "null_as_default")]
    pub containers: Vec<NamedContainer>,
    #[serde(deserialize_with = "null_as_default")]
    pub init_containers: Vec<NamedContainer>,
    #[serde(deserialize_with = "null_as_default")]
    pub resources: Resources,
    #[serde(deserialize_with = "null_as_default")]
    pub overhead: ResourceList,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NamedContainer {
    pub name: String,
    #[serde(deserialize_with = "null_as_default")]
    pub resources: Resources,
    pub restart_policy: Option<String>,
}

impl From<&NamedContainer> for Container {
    fn from(container: &NamedContainer) -> Self {
        Self { resources: container.resources.clone(), restart_policy: container.restart_policy.clone() }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodOnNodeStatus {
    pub phase: String,
    #[serde(deserialize_with = "null_as_default")]
    pub conditions: Vec<BareCondition>,
    #[serde(deserialize_with = "null_as_default")]
    pub container_statuses: Vec<ContainerAllocation>,
    #[serde(deserialize_with = "null_as_default")]
    pub init_container_statuses: Vec<ContainerAllocation>,
}

/// What the kubelet has given a container. It differs from the spec while the container is resized in place.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerAllocation {
    pub name: String,
    #[serde(deserialize_with = "null_as_default")]
    pub allocated_resources: ResourceList,
    #[serde(deserialize_with = "null_as_default")]
    pub resources: Resources,
}
