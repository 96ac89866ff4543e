//! Kubeflow's PyTorchJob.

use std::collections::BTreeMap;

use berth_api::meta::{Condition, KindInfo};
use berth_api::pod::RawTemplate;
use berth_api::{Document, Name};
use berth_core::conditions::{find_true, is_true, since};
use berth_core::lifecycle::{Lifecycle, lifecycle_of};
use serde::Deserialize;

use crate::description::{Description, JobKind, PodSetDescription, PodsStatus, SuspendField};

pub(crate) const JOB_KIND: JobKind = JobKind {
    kind: &KindInfo::namespaced("kubeflow.org/v1", "PyTorchJob", "pytorchjobs"),
    framework: "kubeflow.org/pytorchjob",
    suspend_field: SuspendField(".spec.runPolicy.suspend"),
    child_kinds: &[],
    locks_template: false,
    describe,
};

/// The replica types, in the order of Kueue's pod sets. The operator matches them case-insensitively.
const ROLES: [&str; 2] = ["master", "worker"];

#[derive(Deserialize)]
struct ReplicaSpec {
    replicas: Option<u32>,
    template: Option<RawTemplate>,
}

#[derive(Deserialize)]
struct ReplicaStatus {
    #[serde(default)]
    active: u32,
}

fn describe(job: &Document) -> Result<(Lifecycle, Description), String> {
    let mut replica_specs: BTreeMap<String, ReplicaSpec> = job.or_default(".spec.pytorchReplicaSpecs")?;
    let pod_set = |role: &str| {
        let (key, spec) = replica_specs.extract_if(.., |key, _| key.eq_ignore_ascii_case(role)).next()?;
        let (count, pointer) = (spec.replicas.unwrap_or(1), format!("/spec/pytorchReplicaSpecs/{key}/template"));
        Some(PodSetDescription {
            name: role.into(),
            pointer,
            template: spec.template,
            count,
            min_count: None,
            needed: count,
        })
    };
    let pod_sets = ROLES.into_iter().filter_map(pod_set).collect();
    // The operator would create the pods of any other replica type too, and they would run outside quota.
    let spec_error = replica_specs
        .keys()
        .next()
        .map(|key| format!("pytorchReplicaSpecs has {key:?}, but takes only one Master and one Worker"));

    let conditions: Vec<Condition> = job.or_default(".status.conditions")?;
    let replica_statuses: BTreeMap<String, ReplicaStatus> = job.or_default(".status.replicaStatuses")?;
    let description = Description {
        pod_sets,
        pods: PodsStatus {
            are_ready: is_true(&conditions, "Running"),
            any_active: replica_statuses.values().any(|status| status.active > 0),
            // The operator does not count terminating pods. The watch of pods keeps their quota held.
            any_terminating: false,
            stopped_at: find_true(&conditions, "Suspended").and_then(since),
        },
        managed_by: job.get(".spec.runPolicy.managedBy")?,
        priority_class: job
            .get::<Name>(".spec.runPolicy.schedulingPolicy.priorityClass")?
            .filter(|name| !name.is_empty()),
        leaves_pods_running: job.get::<Name>(".spec.runPolicy.cleanPodPolicy")?.is_none_or(|policy| policy == "None"),
        spec_error,
        ..Description::default()
    };
    Ok((lifecycle_of(JOB_KIND.kind, job)?, description))
}
