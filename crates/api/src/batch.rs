//! `batch/v1`.

use serde::Deserialize;

use crate::Time;
use crate::meta::{Condition, Kind, KindInfo, Metadata, objects};
use crate::pod::RawTemplate;

pub const JOB: Kind = &KindInfo::namespaced("batch/v1", "Job", "jobs");
pub const CRON_JOB: Kind = &KindInfo::namespaced("batch/v1", "CronJob", "cronjobs");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub metadata: Metadata,
    pub spec: JobSpec,
    pub status: JobStatus,
}
objects!(Job);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSpec {
    pub suspend: bool,
    pub parallelism: Option<u32>,
    pub completions: Option<u32>,
    pub completion_mode: Option<String>,
    pub ttl_seconds_after_finished: Option<i64>,
    pub managed_by: Option<String>,
    pub template: Option<RawTemplate>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatus {
    pub conditions: Vec<Condition>,
    pub start_time: Option<Time>,
    pub active: u32,
    pub terminating: u32,
    pub ready: Option<u32>,
    pub succeeded: u32,
    pub failed: u32,
    /// Ranges such as `1,3-5`.
    pub failed_indexes: Option<String>,
    pub uncounted_terminated_pods: UncountedPods,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct UncountedPods {
    pub succeeded: Vec<serde::de::IgnoredAny>,
}
