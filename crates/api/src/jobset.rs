//! `jobset.x-k8s.io/v1alpha2`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::batch::JobSpec;
use crate::meta::{Condition, Kind, KindInfo, Metadata, objects};
use crate::{Name, UnknownFields};

pub const JOB_SET: Kind = &KindInfo::namespaced("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets");

/// A group of Jobs that run as one.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobSet {
    #[schemars(skip)]
    pub metadata: Metadata,
    pub spec: JobSetSpec,
    pub status: JobSetStatus,
}
objects!(JobSet);

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct JobSetSpec {
    pub suspend: bool,
    /// Seconds from the finish until the JobSet is deleted.
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_finished: Option<i64>,
    pub managed_by: Option<String>,
    pub replicated_jobs: Vec<ReplicatedJob>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ReplicatedJob {
    #[serde(default)]
    pub name: Name,
    /// How many Jobs have this role; 1 if left out.
    #[schemars(extend("default" = 1))]
    pub replicas: Option<i32>,
    #[serde(default)]
    #[schemars(with = "UnknownFields")]
    pub template: JobTemplate,
    #[serde(default, rename = "dependsOn")]
    #[schemars(skip)]
    pub depends_on: Option<Vec<Dependency>>,
}

/// An earlier replicated job that must reach a status before this one's Jobs are made.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Dependency {
    pub name: Name,
    /// Ready or Complete.
    pub status: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct JobTemplate {
    pub spec: JobSpec,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct JobSetStatus {
    #[schemars(extend("x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Completed or Failed, once finished.
    pub terminal_state: String,
    pub replicated_jobs_status: Option<Vec<ReplicatedJobStatus>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ReplicatedJobStatus {
    pub name: String,
    pub ready: i32,
    pub active: i32,
    pub succeeded: i32,
    pub failed: i32,
    pub suspended: i32,
}
