//! The Topology, and the fields of a Workload that belong to topology-aware scheduling.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::meta::Metadata;
use crate::{Name, UnknownFields};

/// The node label that, as a Topology's last level, makes each node a domain of its own.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// The levels of a data centre, such as block, rack and node, by which pods are placed.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Topology {
    #[schemars(skip)]
    pub metadata: Metadata,
    pub spec: TopologySpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TopologySpec {
    /// The levels, from the widest to the narrowest.
    #[schemars(length(min = 1, max = 16))]
    pub levels: Vec<TopologyLevel>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyLevel {
    /// The node label whose value names a node's domain at this level.
    pub node_label: Name,
}

/// How close together the pods of a pod set are to run, and which labels number them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSetTopologyRequest {
    /// The level of which one domain must hold all pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required: Option<Name>,
    /// The level of which one domain should hold all pods. If none can, wider domains are tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preferred: Option<Name>,
    /// Whether the pods need only room on nodes, wherever those are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unconstrained: Option<bool>,
    /// The pod label that holds a pod's index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_index_label: Option<Name>,
    /// The pod label that holds the index of a pod's subgroup, such as its Job in a JobSet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub_group_index_label: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub_group_count: Option<i32>,
    /// The name that a leader and its workers share, to get one flavor and one domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_set_group_name: Option<Name>,
    /// The level of which one domain must hold each slice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_set_slice_required_topology: Option<Name>,
    /// The number of pods in a slice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_set_slice_size: Option<i32>,
    /// Slices within slices, the outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3))]
    pub podset_slice_required_topology_constraints: Vec<SliceConstraint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SliceConstraint {
    /// The level of which one domain must hold each slice.
    pub topology: Name,
    /// The number of pods in a slice.
    pub size: i32,
}

/// A pod set's `topologyAssignment`, as JSON text that its copies share. It can list thousands of nodes, and most readers
/// of a status do not look into it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "UnknownFields", into = "UnknownFields")]
pub struct TopologyAssignment(Arc<str>);

impl TopologyAssignment {
    pub fn text(&self) -> &str {
        &self.0
    }
}

impl From<UnknownFields> for TopologyAssignment {
    fn from(fields: UnknownFields) -> Self {
        Self(serde_json::Value::Object(fields).to_string().into())
    }
}

impl From<TopologyAssignment> for UnknownFields {
    fn from(assignment: TopologyAssignment) -> Self {
        serde_json::from_str(assignment.text()).unwrap_or_default()
    }
}

/// Whether a pod set that is placed only after its admission checks have passed has been placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DelayedTopologyRequest {
    Pending,
    Ready,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnhealthyNode {
    pub name: Name,
}
