//! Builds the manifest of a Job's pod, as Volcano's `createJobPod` does.

use std::collections::BTreeSet;

use berth_api::volcano::VOLCANO_JOB;
use berth_core::json::{append, object};
use berth_core::ownership::controller_reference;
use serde_json::{Value, json};

use crate::auxiliary;
use crate::job_record::Job;
use crate::job_spec::Task;
use crate::names::{self, FINALIZER, MADE_BY_ANNOTATION};
use crate::pod_draft::{Containers, PodDraft};
use crate::settings::Scheduler;

/// The keys that a pod takes from its Job, both as labels and as annotations.
const COPIED_FROM_JOB: [&str; 2] = ["volcano.sh/preemptable", "volcano.sh/cooldown-time"];

/// What a pod's manifest depends on, apart from its Job.
pub(crate) struct PodOptions<'a> {
    pub scheduler: Scheduler,
    pub group_name: &'a str,
    /// Whether the Job's Queue forwards it to other clusters.
    pub is_forwarded: bool,
}

pub(crate) fn build(job: &Job, task: &Task, index: u32, options: &PodOptions) -> Value {
    let (job_spec, mut template) = (&job.spec, task.template.to_value().unwrap_or_default());
    let [metadata, spec] = ["metadata", "spec"].map(|part| object(&mut template, &[]).remove(part).unwrap_or_default());
    let mut pod = PodDraft { metadata, spec, task, index };
    pod.set_default("schedulerName", &job_spec.scheduler_name);
    match options.scheduler {
        Scheduler::Volcano => pod.set_default("schedulerName", "volcano"),
        Scheduler::Default => object(&mut pod.spec, &[])
            .retain(|field, name| field != "schedulerName" || (*name != "volcano" && *name != "")),
    }
    if let Some(name) = &job_spec.priority_class {
        pod.set_default("priorityClassName", name);
    }
    if pod.spec["hostNetwork"] == true {
        pod.set_default("dnsPolicy", "ClusterFirstWithHostNet");
    }
    let mut claims = BTreeSet::new();
    for (volume, claim) in job_spec.volumes.iter().zip(auxiliary::claim_names(job)) {
        let name = names::volume(&job_spec.name, &names::suffix(&[&claim]));
        if claims.insert(claim.clone()) {
            append(&mut pod.spec, "volumes", [json!({"name": name, "persistentVolumeClaim": {"claimName": claim}})]);
        }
        pod.add_mount(Containers::Regular, &json!({"name": name, "mountPath": volume.mount_path}));
    }
    job.plugins.edit_pod(job_spec, &mut pod);

    let [labels, annotations] = labels_and_annotations(job, task, index, options);
    let mut merged = |field, added: Vec<(&str, String)>| {
        let own = object(&mut pod.metadata, &[field]);
        own.extend(added.into_iter().map(|(key, value)| (key.to_owned(), value.into())));
        std::mem::take(own)
    };
    let metadata = json!({
        "name": names::pod(&job_spec.name, &task.name, index),
        "namespace": job.metadata.namespace,
        "labels": merged("labels", labels),
        "annotations": merged("annotations", annotations),
        "finalizers": [FINALIZER],
        "ownerReferences": [controller_reference(VOLCANO_JOB, &job.metadata.revision())],
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod.spec})
}

/// The labels and the annotations that are added to those of the template.
fn labels_and_annotations(
    job: &Job,
    task: &Task,
    index: u32,
    options: &PodOptions,
) -> [Vec<(&'static str, String)>; 2] {
    let (job_spec, metadata) = (&job.spec, &job.metadata);
    let mut labels = vec![
        (names::JOB_NAME, job_spec.name.clone()),
        (names::TASK, task.name.to_string()),
        (names::INDEX, index.to_string()),
        ("volcano.sh/queue-name", job_spec.queue.to_string()),
    ];
    labels.extend(options.is_forwarded.then(|| (names::FORWARDING, "true".into())));
    let mut annotations = labels.clone();

    labels.push((names::JOB_NAMESPACE, metadata.namespace.to_string()));
    labels.extend(task.partition_of(index).map(|number| (names::PARTITION, number.to_string())));
    labels.extend(COPIED_FROM_JOB.into_iter().filter_map(|key| Some((key, metadata.labels.get(key)?.clone()))));

    annotations.extend([
        ("scheduling.k8s.io/group-name", options.group_name.to_owned()),
        (names::VERSION, job.stored_state.version.to_string()),
        ("volcano.sh/job-retry-count", job.stored_state.retries.to_string()),
        ("volcano.sh/template-uid", format!("{}-{}", job_spec.name, task.name)),
        (MADE_BY_ANNOTATION, "berth-job".into()),
    ]);
    annotations.extend(
        (!task.topology_policy.is_empty()).then(|| ("volcano.sh/numa-topology-policy", task.topology_policy.clone())),
    );
    let copied = |key| Some((key, metadata.annotations.get(key)?.clone()));
    annotations.extend(COPIED_FROM_JOB.into_iter().chain(["volcano.sh/revocable-zone"]).filter_map(copied));
    annotations.extend(copied("volcano.sh/jdb-min-available").or_else(|| copied("volcano.sh/jdb-max-unavailable")));
    [labels, annotations]
}
