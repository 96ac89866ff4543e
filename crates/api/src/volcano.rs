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

/// A job whose tasks run their pods together, under lifecycle policies.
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
    /// The name of Volcano's Queue. Under berth's quota, the label kueue.x-k8s.io/queue-name counts instead.
    #[schemars(extend("default" = "default"))]
    pub queue: Name,
    /// The fewest pods with which the job counts as running. If left out, the sum over its tasks.
    pub min_available: u32,
    /// The number of succeeded pods at which the job is complete.
    #[schemars(range(min = 1))]
    pub min_success: Option<u32>,
    /// The most runs of the job, so 3 allows two restarts.
    #[schemars(extend("default" = 3))]
    pub max_retry: Option<u32>,
    pub ttl_seconds_after_finished: Option<u32>,
    pub priority_class_name: Name,
    /// The plugins to use, each with its arguments.
    pub plugins: BTreeMap<String, Option<Vec<String>>>,
    pub policies: Vec<LifecyclePolicy>,
    pub tasks: Vec<TaskSpec>,
    pub volumes: Vec<VolumeSpec>,
    pub network_topology: Option<NetworkTopology>,
    /// An estimate of the running time, which the controller does not use.
    pub running_estimate: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskSpec {
    pub name: Name,
    pub replicas: u32,
    pub min_available: Option<u32>,
    /// The number of container restarts at which the event TaskFailed is raised.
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
    /// How long the action is delayed, such as 5m.
    pub timeout: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DependsOn {
    pub name: Vec<Name>,
    /// Whether the task waits for all of the named tasks, or for any.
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
    /// The spec of a PersistentVolumeClaim to create.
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
    /// The job's version, which rises whenever all of its pods are stopped.
    #[serde(skip_serializing_if = "is_zero")]
    pub version: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub retry_count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_duration: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub controlled_resources: Labels,
    /// The phases that the job has been in, the newest last.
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
    /// The number of the task's pods in each phase.
    pub phase: BTreeMap<Name, u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobCondition {
    /// The phase that the job entered.
    pub status: Name,
    pub last_transition_time: Option<Time>,
}

/// A request for an action on a Job. It is deleted once the action has been decided.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Command {
    #[schemars(skip)]
    pub metadata: Metadata,
    /// The action: AbortJob to suspend the job, ResumeJob to resume it, RestartJob, TerminateJob or CompleteJob.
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

/// The fields of a PodGroup's spec that are kept in step with its Job.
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
