//! Volcano's Job, Command, PodGroup and Queue.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::meta::{Kind, KindInfo, Labels, Metadata, objects};
use crate::pod::{RawTemplate, ResourceList};
use crate::{Name, Time, UnknownFields};

pub const VOLCANO_JOB: Kind = &KindInfo::namespaced("batch.volcano.sh/v1alpha1", "Job", "jobs");
pub const COMMAND: Kind = &KindInfo::namespaced("bus.volcano.sh/v1alpha1", "Command", "commands");
pub const POD_GROUP: Kind = &KindInfo::namespaced("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups");
pub const QUEUE: Kind = &KindInfo::cluster_scoped("scheduling.volcano.sh/v1beta1", "Queue", "queues");

objects!(Command, PodGroup, Queue);

/// Tasks of pods that run together under lifecycle policies.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Job {
    pub spec: JobSpec,
    pub status: JobStatus,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSpec {
    pub scheduler_name: String,
    /// Volcano's Queue. Under quota, the label kueue.x-k8s.io/queue-name counts instead.
    #[schemars(extend("default" = "default"))]
    pub queue: Name,
    /// The fewest pods with which it counts as running. If left out, the sum over its tasks.
    pub min_available: u32,
    /// It is complete as soon as this many pods have succeeded.
    #[schemars(range(min = 1))]
    pub min_success: Option<u32>,
    /// Counts runs, so 3 allows two restarts.
    #[schemars(extend("default" = 3))]
    pub max_retry: Option<u32>,
    pub ttl_seconds_after_finished: Option<u32>,
    pub priority_class_name: Name,
    /// Arguments, by plugin.
    pub plugins: BTreeMap<String, Option<Vec<String>>>,
    pub policies: Vec<LifecyclePolicy>,
    pub tasks: Vec<TaskSpec>,
    pub volumes: Vec<VolumeSpec>,
    pub network_topology: Option<NetworkTopology>,
    /// Not used by the controller.
    pub running_estimate: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskSpec {
    pub name: Name,
    pub replicas: u32,
    pub min_available: Option<u32>,
    /// TaskFailed is raised at this many restarts of its containers.
    pub max_retry: u32,
    pub template: Option<RawTemplate>,
    pub policies: Vec<LifecyclePolicy>,
    pub depends_on: Option<DependsOn>,
    pub topology_policy: String,
    pub partition_policy: Option<PartitionPolicy>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LifecyclePolicy {
    pub action: String,
    pub event: String,
    pub events: Vec<String>,
    pub exit_code: Option<i32>,
    /// How long the action is put off, such as 5m.
    pub timeout: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DependsOn {
    pub name: Vec<Name>,
    /// all, or any.
    pub iteration: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PartitionPolicy {
    pub total_partitions: u32,
    pub partition_size: u32,
    pub min_partitions: u32,
    pub network_topology: Option<NetworkTopology>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkTopology {
    #[schemars(extend("default" = "hard", "enum" = ["hard", "soft"]))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub highest_tier_allowed: Option<u32>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub highest_tier_name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    pub mount_path: String,
    pub volume_claim_name: String,
    /// The spec of a claim to make.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_claim: Option<UnknownFields>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatus {
    pub state: JobState,
    #[serde(skip_serializing_if = "is_zero")]
    pub min_available: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub pending: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub running: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub succeeded: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub failed: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub unknown: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub terminating: u32,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub task_status_count: BTreeMap<Name, TaskState>,
    /// Rises whenever all of its pods are stopped.
    #[serde(skip_serializing_if = "is_zero")]
    pub version: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub retry_count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_duration: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub controlled_resources: Labels,
    /// One for each phase that it has been in, the newest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<JobCondition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JobState {
    pub phase: Name,
    pub reason: Name,
    pub message: String,
    pub last_transition_time: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskState {
    /// Pods, by phase.
    pub phase: BTreeMap<Name, u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobCondition {
    /// A phase.
    pub status: Name,
    pub last_transition_time: Option<Time>,
}

/// Asks for an action on a Job, and is deleted once that is decided.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Command {
    #[schemars(skip)]
    pub metadata: Metadata,
    /// AbortJob suspends it, and ResumeJob resumes it. Also RestartJob, TerminateJob or CompleteJob.
    pub action: String,
    pub target: CommandTarget,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct CommandTarget {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodGroup {
    pub metadata: Metadata,
    pub spec: PodGroupSpec,
    pub status: PodGroupStatus,
}

/// The parts that follow changes to a Job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodGroupSpec {
    pub min_member: u32,
    pub min_task_member: BTreeMap<Name, u32>,
    pub min_resources: ResourceList,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub priority_class_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodGroupStatus {
    pub phase: Name,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Queue {
    pub metadata: Metadata,
    pub spec: QueueSpec,
    pub status: QueueStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueSpec {
    pub parent: Name,
    pub extend_clusters: Vec<serde::de::IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct QueueStatus {
    pub state: Name,
}
