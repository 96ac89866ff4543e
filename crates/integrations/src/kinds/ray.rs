//! KubeRay's RayCluster, RayJob and RayService.

use berth_api::Document;
use berth_api::batch::JOB;
use berth_api::frameworks::{RAY_CLUSTER, RAY_JOB, RAY_SERVICE};
use berth_api::meta::{Condition, Labels};
use berth_core::conditions::{find, find_true, is_true, since};
use berth_core::lifecycle::{Lifecycle, Phase, lifecycle_of};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::ray_cluster_spec::{Place, describe_cluster};
use crate::description::{Description, JobKind, PodSetDescription, PodsStatus};

pub(crate) const CLUSTER: JobKind = JobKind::new(RAY_CLUSTER, "ray.io/raycluster", ".spec.suspend", of_cluster);
pub(crate) const BATCH_JOB: JobKind = JobKind {
    child_kinds: &[RAY_CLUSTER, JOB],
    webhook_denial: deny_lasting_cluster,
    ..JobKind::new(RAY_JOB, "ray.io/rayjob", ".spec.suspend", of_job)
};
pub(crate) const SERVICE: JobKind = JobKind {
    child_kinds: &[RAY_CLUSTER],
    ..JobKind::new(RAY_SERVICE, "ray.io/rayservice", ".spec.rayClusterConfig.suspend", of_service)
};

const IN_CLUSTER: Place = Place { path: ".spec", group_name_field: "spec.workerGroupSpecs[].groupName" };
const IN_JOB: Place =
    Place { path: ".spec.rayClusterSpec", group_name_field: "spec.rayClusterSpec.workerGroupSpecs[].groupName" };
const IN_SERVICE: Place =
    Place { path: ".spec.rayClusterConfig", group_name_field: "spec.rayClusterConfig.workerGroupSpecs[].groupName" };

fn of_cluster(cluster: &Document) -> Result<(Lifecycle, Description), String> {
    let state: String = cluster.or_default(".status.state")?;
    let conditions: Vec<Condition> = cluster.or_default(".status.conditions")?;
    let has_reported =
        !state.is_empty() || !conditions.is_empty() || cluster.or_default::<i64>(".status.observedGeneration")? > 0;
    // `state` stays at `suspended` until a resumed cluster is ready, so the condition comes first where there is one.
    let has_stopped = find(&conditions, "RayClusterSuspended").map_or(state == "suspended", |it| it.status == "True");
    let pods = PodsStatus {
        are_ready: state == "ready",
        // A cluster stops being ready as soon as its first pod goes, so that says nothing of the others.
        any_active: has_reported && !has_stopped,
        any_terminating: false,
        stopped_at: find_true(&conditions, "RayClusterSuspended").and_then(since),
    };
    Ok((Phase::Active.into(), Description { pods, ..describe_cluster(cluster, &IN_CLUSTER, None)? }))
}

fn of_service(service: &Document) -> Result<(Lifecycle, Description), String> {
    // Its RayClusters say whether pods remain. KubeRay may leave the service's own status as it was once it has no head.
    let conditions: Vec<Condition> = service.or_default(".status.conditions")?;
    let pods = PodsStatus { are_ready: is_true(&conditions, "Ready"), ..PodsStatus::default() };
    Ok((Phase::Active.into(), Description { pods, ..describe_cluster(service, &IN_SERVICE, None)? }))
}

fn of_job(job: &Document) -> Result<(Lifecycle, Description), String> {
    let has_selector = !job.or_default::<Labels>(".spec.clusterSelector")?.is_empty();
    let has_cluster = job.get::<IgnoredAny>(IN_JOB.path)?.is_some();
    let refused = |why: &str| Description { spec_error: Some(why.into()), ..Description::default() };
    let mut description = match (has_cluster, has_selector) {
        (true, false) => describe_cluster_and_submitter(job)?,
        (false, true) => Description { is_exempt: true, ..Description::default() },
        (true, true) => refused("spec.clusterSelector cannot be set together with spec.rayClusterSpec"),
        (false, false) => refused("spec.rayClusterSpec is missing, and so is spec.clusterSelector"),
    };
    let status: String = job.or_default(".status.jobDeploymentStatus")?;
    // Such a job counts as failed for clean-up. But its Workload stays unfinished, as under Kueue.
    description.is_on_hold = status == "ValidationFailed";
    description.pods = PodsStatus {
        are_ready: job.or_default::<String>(".status.rayClusterStatus.state")? == "ready",
        any_active: !description.is_on_hold && !["", "Suspended"].contains(&status.as_str()),
        ..PodsStatus::default()
    };
    description.leaves_pods_running = !job.or_default::<bool>(".spec.shutdownAfterJobFinishes")?
        || job.or_default::<i64>(".spec.ttlSecondsAfterFinished")? > 0
        || job.get::<IgnoredAny>(".spec.deletionStrategy")?.is_some();
    let lifecycle = if description.is_on_hold { Phase::Active.into() } else { lifecycle_of(RAY_JOB, job)? };
    Ok((lifecycle, description))
}

/// A RayJob's cluster, with whatever submits the job to it: a pod of its own, a container in the head, or nothing.
fn describe_cluster_and_submitter(job: &Document) -> Result<Description, String> {
    let mut container = json!({
        "name": "ray-job-submitter",
        "resources": {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
    });
    match job.or_default::<String>(".spec.submissionMode")?.as_str() {
        "" | "K8sJobMode" => {}
        "SidecarMode" => return describe_cluster(job, &IN_JOB, Some(container)),
        _ => return describe_cluster(job, &IN_JOB, None),
    }
    let mut description = describe_cluster(job, &IN_JOB, None)?;
    let template = job.get(".spec.submitterPodTemplate")?.unwrap_or_else(|| {
        let head = description.pod_sets.first().map_or(Value::Null, PodSetDescription::template_value);
        if let Some(image) = head["spec"]["containers"][0].get("image") {
            container["image"] = image.clone();
        }
        (&json!({"spec": {"containers": [container], "restartPolicy": "Never"}})).into()
    });
    let submitter = PodSetDescription::new("submitter", "/spec/submitterPodTemplate".into(), Some(template), 1);
    if let Some(uncorrected) = &mut description.uncorrected_pod_sets {
        uncorrected.push(submitter.clone());
    }
    description.pod_sets.push(submitter);
    Ok(description)
}

/// KubeRay refuses to suspend a RayJob whose cluster is to outlast it.
fn deny_lasting_cluster(job: &Document) -> Option<String> {
    let has_cluster = matches!(job.get::<IgnoredAny>(IN_JOB.path), Ok(Some(_)));
    let is_lasting = has_cluster && job.get(".spec.shutdownAfterJobFinishes") != Ok(Some(true));
    is_lasting.then(|| "spec.shutdownAfterJobFinishes must be true, or its cluster would hold quota for ever".into())
}
