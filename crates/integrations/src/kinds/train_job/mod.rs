//! TrainJob, of Kubeflow Trainer. Its pods are those of the JobSet that Trainer builds from it and its runtime.

mod job_set;
mod launch_command;
pub(crate) mod own_patch;
mod strategic_merge;

use berth_api::batch::JOB;
use berth_api::frameworks::{CLUSTER_TRAINING_RUNTIME, TRAIN_JOB, TRAINING_RUNTIME, TRAINING_RUNTIMES};
use berth_api::jobset::{JOB_SET, ReplicatedJobStatus};
use berth_api::meta::{Condition, Key};
use berth_api::pod::Resources;
use berth_api::{Document, Name};
use berth_core::conditions::{find_true, since};
use berth_core::lifecycle::{Lifecycle, lifecycle_of};
use serde_json::{Value, json};

use super::jobset;
use crate::description::{AdditionsPlace, Description, JobKind, Overlay, PodsStatus, RuntimeUse, TemplateLock};

pub(crate) const JOB_KIND: JobKind = JobKind {
    child_kinds: &[JOB_SET, JOB],
    webhook_defaults: own_patch::ensure,
    ..JobKind::new(TRAIN_JOB, "trainer.kubeflow.org/trainjob", ".spec.suspend", describe)
};

/// Describes all of a TrainJob but its pod sets, which [`describe_with`] adds once the runtime is at hand.
fn describe(job: &Document) -> Result<(Lifecycle, Description), String> {
    let name: Name = job.get(".spec.runtimeRef.name")?.ok_or(".spec.runtimeRef.name: missing")?;
    let kind = job.get::<Name>(".spec.runtimeRef.kind")?.unwrap_or_else(|| CLUSTER_TRAINING_RUNTIME.name.into());
    let group = job.get::<Name>(".spec.runtimeRef.apiGroup")?.unwrap_or_else(|| TRAIN_JOB.group().into());
    let known_kind = TRAINING_RUNTIMES.into_iter().find(|known| kind == known.name && group == known.group());
    let patches: Vec<Value> = job.or_default(".spec.runtimePatches")?;
    let reports: Vec<ReplicatedJobStatus> = job.or_default(".status.jobsStatus")?;
    let conditions: Vec<Condition> = job.or_default(".status.conditions")?;
    job.get::<Resources>(".spec.trainer.resourcesPerNode")?;
    let slim_job = json!({
        "spec": {
            "trainer": {
                "numNodes": job.get::<u32>(".spec.trainer.numNodes")?,
                "resourcesPerNode": job.get::<Value>(".spec.trainer.resourcesPerNode")?,
            },
            "runtimePatches": patches.iter().filter(|patch| !own_patch::is_own(patch)).collect::<Vec<_>>(),
        },
        "status": {"jobsStatus": job.get::<Value>(".status.jobsStatus")?},
    });
    let any_active = reports.iter().any(|report| report.active > 0);
    let mut description = Description {
        overlay: patches.iter().any(own_patch::is_filled).then_some(Overlay::RuntimePatch),
        // Trainer refuses a change of the patches while any Job is active.
        template_lock: any_active.then_some(TemplateLock::NotYetStopped),
        pods: PodsStatus {
            any_active,
            stopped_at: find_true(&conditions, "Suspended").and_then(since),
            ..PodsStatus::default()
        },
        managed_by: job.get(".spec.managedBy")?,
        ..Description::default()
    };
    match known_kind {
        Some(kind) => {
            let namespace = if kind == TRAINING_RUNTIME { &*job.metadata.namespace } else { "" };
            let has_run = reports.iter().any(|report| report.active > 0 || report.ready > 0 || report.succeeded > 0);
            let seems_ready = has_run && reports.iter().all(|report| report.ready > 0 || report.succeeded > 0);
            let (key, slim_job) = (Key::new(namespace, &name), slim_job.to_string().into());
            description.runtime = Some(RuntimeUse { kind, key, slim_job, has_run, seems_ready });
        }
        None => {
            description.spec_error =
                Some(format!("spec.runtimeRef names a {kind}.{group}, which is no kind of runtime"));
        }
    }
    Ok((lifecycle_of(TRAIN_JOB, job)?, description))
}

/// Describes the pod sets of a TrainJob under a runtime, and whether they are ready. The error names the field of the
/// runtime that has the wrong type.
pub(crate) fn describe_with(job: &Value, runtime: &Value) -> Result<Description, String> {
    let job_set = json!({
        "spec": {"replicatedJobs": job_set::replicated_jobs(job, runtime)},
        "status": {"replicatedJobsStatus": job["status"]["jobsStatus"]},
    });
    let mut description = jobset::JOB_KIND.describe_value(&job_set)?;
    description.pod_set_name_field = Some("the runtime's spec.template.spec.replicatedJobs[].name");
    description.pod_sets.iter_mut().for_each(|set| set.additions_place = AdditionsPlace::RuntimePatch);
    Ok(description)
}

/// What [`describe_with`] needs of a runtime to count pods and place them, as JSON text.
pub(crate) fn slim_runtime(runtime: &Document) -> Result<Box<str>, String> {
    runtime.get::<u32>(".spec.mlPolicy.numNodes")?;
    let mut jobs: Vec<Value> = runtime.or_default(".spec.template.spec.replicatedJobs")?;
    for spec in jobs.iter_mut().filter_map(|job| job.pointer_mut("/template/spec/template/spec")?.as_object_mut()) {
        spec.remove("volumes");
        let lists = spec.iter_mut().filter(|(field, _)| ["containers", "initContainers"].contains(&field.as_str()));
        for container in lists.filter_map(|(_, list)| list.as_array_mut()).flatten().filter_map(Value::as_object_mut) {
            container.retain(|field, _| ["name", "resources", "restartPolicy"].contains(&field.as_str()));
        }
    }
    let policy: Option<Value> = runtime.get(".spec.mlPolicy")?;
    Ok(json!({"spec": {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}}}).to_string().into())
}
