//! Kubeflow's PyTorchJob.

use std::collections::BTreeMap;

use berth_api::meta::{Condition, KindInfo};
use berth_api::pod::RawTemplate;
use berth_api::{Document, Name};
use berth_core::conditions::{find_true, is_true, since};
use berth_core::lifecycle::{Lifecycle, lifecycle_of};
use serde::Deserialize;

use crate::description::{Description, JobKind, PodSetDescription, PodsStatus, TopologyRequest};

pub(crate) const JOB_KIND: JobKind = JobKind::new(
    &KindInfo::namespaced("kubeflow.org/v1", "PyTorchJob", "pytorchjobs"),
    "kubeflow.org/pytorchjob",
    ".spec.runPolicy.suspend",
    describe,
);

/// The replica types, in the order of Kueue's pod sets. The operator matches them case-insensitively.
const ROLES: [&str; 2] = ["master", "worker"];

#[derive(Deserialize)]
struct ReplicaSpec {
    replicas: Option<i32>,
    template: Option<RawTemplate>,
}

#[derive(Deserialize)]
struct ReplicaStatus {
    #[serde(default)]
    active: i32,
}

fn describe(job: &Document) -> Result<(Lifecycle, Description), String> {
    let (pod_sets, spec_error) = pod_sets(job.or_default(".spec.pytorchReplicaSpecs")?);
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

/// A pod set for each replica type, and why the job cannot be queued, if it cannot.
fn pod_sets(mut replica_specs: BTreeMap<String, ReplicaSpec>) -> (Vec<PodSetDescription>, Option<String>) {
    let negative = replica_specs.iter().find(|(_, spec)| spec.replicas.is_some_and(i32::is_negative));
    let negative = negative.map(|(key, _)| format!("pytorchReplicaSpecs.{key}.replicas must be 0 or more"));
    let mut pod_sets = Vec::new();
    for role in ROLES {
        let found = replica_specs.extract_if(.., |key, _| key.eq_ignore_ascii_case(role)).next();
        pod_sets.extend(found.map(|(key, spec)| pod_set(role, &key, spec)));
    }
    let unknown = replica_specs.keys().next();
    let unknown =
        unknown.map(|key| format!("pytorchReplicaSpecs has {key:?}, but takes only one Master and one Worker"));
    // The operator would create these pods too. As pod sets they make a running job differ from its Workload, which stops it.
    pod_sets.extend(
        replica_specs.into_iter().zip(1..).map(|((key, spec), number)| pod_set(&format!("other-{number}"), &key, spec)),
    );
    let empty = pod_sets.is_empty().then(|| "pytorchReplicaSpecs has neither a Master nor a Worker".into());
    (pod_sets, unknown.or(negative).or(empty))
}

fn pod_set(name: &str, key: &str, ReplicaSpec { replicas, template }: ReplicaSpec) -> PodSetDescription {
    let count = u32::try_from(replicas.unwrap_or(1)).unwrap_or(0);
    let pointer = format!("/spec/pytorchReplicaSpecs/{}/template", key.replace('~', "~0").replace('/', "~1"));
    PodSetDescription {
        topology_request: Some(TopologyRequest::indexed_by("training.kubeflow.org/replica-index")),
        ..PodSetDescription::new(name, pointer, template, count)
    }
}
