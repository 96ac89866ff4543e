//! The parts of a pod that berth reads: its requests, its scheduling constraints and its status.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::meta::{Condition, Labels, Metadata, Requirement, objects};
use crate::scalar::null_as_default;
use crate::{Name, QuantityText, Time};

pub type ResourceList = BTreeMap<Name, QuantityText>;

/// A pod template, kept whole and unparsed, so that an invalid one does not make the rest of its object unreadable.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("type" = "object", "x-kubernetes-preserve-unknown-fields" = true))]
pub struct RawTemplate(Box<RawValue>);

impl RawTemplate {
    pub fn parse(&self) -> serde_json::Result<PodTemplate> {
        serde_json::from_str(self.0.get())
    }

    /// Its annotations, without the cost of parsing its spec. There are none if its metadata cannot be read.
    pub fn annotations(&self) -> Labels {
        #[derive(Deserialize)]
        struct Head {
            metadata: TemplateMetadata,
        }
        serde_json::from_str(self.0.get()).map(|head: Head| head.metadata.annotations).unwrap_or_default()
    }

    pub fn to_value(&self) -> serde_json::Result<serde_json::Value> {
        serde_json::from_str(self.0.get())
    }
}

impl From<&serde_json::Value> for RawTemplate {
    fn from(template: &serde_json::Value) -> Self {
        Self(serde_json::value::to_raw_value(template).unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodTemplate {
    #[serde(deserialize_with = "null_as_default")]
    pub metadata: TemplateMetadata,
    #[serde(deserialize_with = "null_as_default")]
    pub spec: PodSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct TemplateMetadata {
    #[serde(deserialize_with = "null_as_default")]
    pub labels: Labels,
    #[serde(deserialize_with = "null_as_default")]
    pub annotations: Labels,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    #[serde(deserialize_with = "null_as_default")]
    pub containers: Vec<Container>,
    #[serde(deserialize_with = "null_as_default")]
    pub init_containers: Vec<Container>,
    #[serde(deserialize_with = "null_as_default")]
    pub resources: Resources,
    #[serde(deserialize_with = "null_as_default")]
    pub overhead: ResourceList,
    pub runtime_class_name: Option<Name>,
    pub priority_class_name: Option<Name>,
    pub termination_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "null_as_default")]
    pub node_selector: Labels,
    #[serde(deserialize_with = "null_as_default")]
    pub tolerations: Vec<Toleration>,
    pub affinity: Option<Affinity>,
    #[serde(deserialize_with = "null_as_default")]
    pub resource_claims: Vec<PodResourceClaim>,
}

/// A pod's claim for devices: one that exists already, or one that is made for it from a template.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodResourceClaim {
    pub resource_claim_name: Option<Name>,
    pub resource_claim_template_name: Option<Name>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    #[serde(deserialize_with = "null_as_default")]
    pub resources: Resources,
    pub restart_policy: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    #[serde(deserialize_with = "null_as_default")]
    pub requests: ResourceList,
    #[serde(deserialize_with = "null_as_default")]
    pub limits: ResourceList,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "String::is_empty")]
    pub key: String,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "String::is_empty")]
    pub operator: String,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "String::is_empty")]
    pub value: String,
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "String::is_empty")]
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    /// Whether this tolerates every taint that `other` does, for at least as long.
    pub fn covers(&self, other: &Self) -> bool {
        fn operator(toleration: &Toleration) -> &str {
            if toleration.operator.is_empty() { "Equal" } else { &toleration.operator }
        }
        let covers_taint = match operator(self) {
            "Exists" => self.key.is_empty() || self.key == other.key,
            own => (own, &self.key, &self.value) == (operator(other), &other.key, &other.value),
        };
        let seconds = |toleration: &Self| toleration.toleration_seconds.unwrap_or(i64::MAX);
        covers_taint && (self.effect.is_empty() || self.effect == other.effect) && seconds(self) >= seconds(other)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    #[schemars(extend("enum" = ["NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
    pub time_added: Option<Time>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Affinity {
    pub node_affinity: Option<NodeAffinity>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<NodeSelector>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct NodeSelector {
    #[serde(rename = "nodeSelectorTerms", default, deserialize_with = "null_as_default")]
    pub terms: Vec<NodeSelectorTerm>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    #[serde(default, deserialize_with = "null_as_default")]
    pub match_expressions: Vec<Requirement>,
    /// Requirements on `metadata.name`, which is the only field that Kubernetes allows here.
    #[serde(default, deserialize_with = "null_as_default")]
    pub match_fields: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Placement,
    pub status: PodStatus,
}
objects!(Pod);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub node_name: String,
    #[serde(deserialize_with = "null_as_default")]
    pub node_selector: Labels,
    pub scheduling_gates: Vec<SchedulingGate>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SchedulingGate {
    pub name: Name,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub ready: bool,
    pub restart_count: u32,
    pub state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub running: Option<IgnoredAny>,
    pub terminated: Option<Termination>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Termination {
    pub exit_code: i32,
    pub finished_at: Option<Time>,
}
