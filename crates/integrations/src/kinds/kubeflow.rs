//! The jobs of Kubeflow's training operator, and the MPI operator's MPIJob. They differ only in the names of their roles.

use std::collections::BTreeMap;

use berth_api::batch::JOB;
use berth_api::frameworks::{JAX_JOB, MPI_JOB_V2, PADDLE_JOB, PYTORCH_JOB, TF_JOB, XGBOOST_JOB};
use berth_api::meta::{Condition, Kind};
use berth_api::pod::RawTemplate;
use berth_api::{Document, Name};
use berth_core::conditions::{find_true, is_true, since};
use berth_core::json::object;
use berth_core::lifecycle::{Lifecycle, lifecycle_of};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::description::{Description, JobKind, PodSetDescription, PodsStatus};
use crate::topology_annotations::{IndexLabels, POD_INDEX_OFFSET_ANNOTATION, POD_SET_GROUP_ANNOTATION};

const POD_INDEX_LABEL: &str = "training.kubeflow.org/replica-index";
const PREBUILT_KEY: &str = "kueue.x-k8s.io/prebuilt-workload-name";

/// A row of the registry, from a kind, its framework, the field of its spec that holds its roles, and those roles in the
/// order of Kueue's pod sets.
macro_rules! row {
    ($kind:expr, $framework:literal, $field:literal, $roles:expr) => {
        JobKind::new($kind, $framework, ".spec.runPolicy.suspend", |job| describe($kind, $field, &$roles, job))
    };
}

pub(crate) const PYTORCH: JobKind =
    row!(PYTORCH_JOB, "kubeflow.org/pytorchjob", "pytorchReplicaSpecs", ["Master", "Worker"]);
pub(crate) const TENSORFLOW: JobKind =
    row!(TF_JOB, "kubeflow.org/tfjob", "tfReplicaSpecs", ["Chief", "Master", "PS", "Worker", "Evaluator"]);
pub(crate) const XGBOOST: JobKind =
    row!(XGBOOST_JOB, "kubeflow.org/xgboostjob", "xgbReplicaSpecs", ["Master", "Worker"]);
pub(crate) const PADDLE: JobKind =
    row!(PADDLE_JOB, "kubeflow.org/paddlejob", "paddleReplicaSpecs", ["Master", "Worker"]);
pub(crate) const JAX: JobKind = JobKind {
    webhook_denial: deny_prebuilt_workload,
    ..row!(JAX_JOB, "kubeflow.org/jaxjob", "jaxReplicaSpecs", ["Worker"])
};
pub(crate) const MPI: JobKind = JobKind {
    child_kinds: &[JOB],
    webhook_defaults: number_workers_after_launcher,
    ..row!(MPI_JOB_V2, "kubeflow.org/mpijob", "mpiReplicaSpecs", ["Launcher", "Worker"])
};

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

fn describe(kind: Kind, field: &str, roles: &[&str], job: &Document) -> Result<(Lifecycle, Description), String> {
    let replica_specs = || job.or_default::<BTreeMap<String, ReplicaSpec>>(&format!(".spec.{field}"));
    let all_roles = replica_specs()?;
    // Kueue does not see a role that is written in another case.
    let seen_by_kueue = replica_specs()?.into_iter().filter(|(role, _)| roles.contains(&role.as_str()));
    let uncorrected_pod_sets = Some(pod_sets(field, roles, seen_by_kueue.collect()).0);
    let (pod_sets, spec_error) = pod_sets(field, roles, all_roles);
    let conditions: Vec<Condition> = job.or_default(".status.conditions")?;
    let replica_statuses: BTreeMap<String, ReplicaStatus> = job.or_default(".status.replicaStatuses")?;
    let description = Description {
        pod_sets,
        uncorrected_pod_sets,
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
    Ok((lifecycle_of(kind, job)?, description))
}

/// A pod set for each role that the job has, and why the job cannot be counted, if it cannot. Roles match in any case,
/// as they do for the training operator.
fn pod_sets(
    field: &str,
    roles: &[&str],
    mut replica_specs: BTreeMap<String, ReplicaSpec>,
) -> (Vec<PodSetDescription>, Option<String>) {
    let negative = replica_specs.iter().find(|(_, spec)| spec.replicas.is_some_and(i32::is_negative));
    let negative = negative.map(|(key, _)| format!("{field}.{key}.replicas must be 0 or more"));
    let take = |role: &&str| replica_specs.extract_if(.., |key, _| key.eq_ignore_ascii_case(role)).next();
    let pod_sets: Vec<_> = roles.iter().filter_map(take).map(|(key, spec)| pod_set(field, &key, spec)).collect();
    let unknown = replica_specs.keys().next();
    let unknown = unknown.map(|key| format!("{field} has {key:?}, but takes at most one each of {}", roles.join(", ")));
    let empty = pod_sets.is_empty().then(|| format!("{field} has none of the roles {}", roles.join(", ")));
    (pod_sets, unknown.or(negative).or(empty))
}

fn pod_set(field: &str, role: &str, ReplicaSpec { replicas, template }: ReplicaSpec) -> PodSetDescription {
    let count = u32::try_from(replicas.unwrap_or(1)).unwrap_or(0);
    PodSetDescription {
        index_labels: Some(IndexLabels::of_pods(POD_INDEX_LABEL)),
        ..PodSetDescription::new(role, format!("/spec/{field}/{role}/template"), template, count)
    }
}

fn deny_prebuilt_workload(job: &Document) -> Option<String> {
    let is_named = [&job.metadata.labels, &job.metadata.annotations].iter().any(|it| it.contains_key(PREBUILT_KEY));
    is_named.then(|| format!("a JAXJob cannot have {PREBUILT_KEY}"))
}

/// Marks the workers of an MPIJob whose launcher works too, since the operator then numbers them from 1.
fn number_workers_after_launcher(job: &mut Value) {
    let launcher = &job["spec"]["mpiReplicaSpecs"]["Launcher"];
    let is_offset = job["spec"]["runLauncherAsWorker"] == true
        && launcher.is_object()
        && launcher["template"]["metadata"]["annotations"].get(POD_SET_GROUP_ANNOTATION).is_none();
    if is_offset && let Some(worker) = job.pointer_mut("/spec/mpiReplicaSpecs/Worker/template") {
        object(worker, &["metadata", "annotations"]).insert(POD_INDEX_OFFSET_ANNOTATION.into(), json!("1"));
    }
}
