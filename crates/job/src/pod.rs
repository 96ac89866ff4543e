//! The pod that a task gets at an index.

use std::collections::BTreeSet;

use berth_api::volcano::VOLCANO_JOB;
use berth_core::json::{append, object};
use berth_core::ownership::controller_reference;
use serde_json::{Value, json};

use crate::companion;
use crate::engine::Scheduler;
use crate::names::{self, FINALIZER, MAKER_ANNOTATION};
use crate::plan::Task;
use crate::record::Job;

const FROM_JOB: [&str; 2] = ["volcano.sh/preemptable", "volcano.sh/cooldown-time"];

pub(crate) struct Setting<'a> {
    pub scheduler: Scheduler,
    pub group_name: &'a str,
    pub is_forwarded: bool,
}

/// A pod in the making.
pub(crate) struct Draft<'a> {
    pub spec: Value,
    pub task: &'a Task,
    pub index: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum Containers {
    Regular,
    WithInit,
}

impl Draft<'_> {
    pub(crate) fn containers(&mut self, which: Containers) -> impl Iterator<Item = &mut Value> {
        let is_meant = move |field: &str| {
            field == "containers" || (field == "initContainers" && matches!(which, Containers::WithInit))
        };
        let lists = object(&mut self.spec, &[]).iter_mut().filter(move |(field, _)| is_meant(field));
        lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
    }

    pub(crate) fn add_env(&mut self, which: Containers, variables: &[(&str, String)]) {
        let variables = variables.iter().map(|(name, value)| json!({"name": name, "value": value}));
        self.containers(which).for_each(|container| append(container, "env", variables.clone()));
    }

    pub(crate) fn add_mount(&mut self, which: Containers, mount: &Value) {
        self.containers(which).for_each(|container| append(container, "volumeMounts", [mount.clone()]));
    }

    /// Unless the template has it.
    pub(crate) fn set_default(&mut self, field: &str, value: &str) {
        if self.spec[field].as_str().is_none_or(str::is_empty) {
            object(&mut self.spec, &[]).insert(field.into(), json!(value));
        }
    }
}

pub(crate) fn build(job: &Job, task: &Task, index: u32, setting: &Setting) -> Value {
    let (plan, mut template) = (&job.plan, task.template.to_value().unwrap_or_default());
    let mut pod = Draft { spec: object(&mut template, &[]).remove("spec").unwrap_or_default(), task, index };
    pod.set_default("schedulerName", &plan.scheduler_name);
    match setting.scheduler {
        Scheduler::Volcano => pod.set_default("schedulerName", "volcano"),
        Scheduler::Default => object(&mut pod.spec, &[])
            .retain(|field, name| field != "schedulerName" || (*name != "volcano" && *name != "")),
    }
    plan.priority_class.iter().for_each(|name| pod.set_default("priorityClassName", name));
    if pod.spec["hostNetwork"] == true {
        pod.set_default("dnsPolicy", "ClusterFirstWithHostNet");
    }
    let mut claims = BTreeSet::new();
    for (volume, claim) in plan.volumes.iter().zip(companion::claim_names(job)) {
        let name = names::volume(&plan.name, &names::suffix(&[&claim]));
        if claims.insert(claim.clone()) {
            append(&mut pod.spec, "volumes", [json!({"name": name, "persistentVolumeClaim": {"claimName": claim}})]);
        }
        pod.add_mount(Containers::Regular, &json!({"name": name, "mountPath": volume.mount_path}));
    }
    plan.plugins.iter().for_each(|(_, plugin)| plugin.edit(plan, &mut pod));

    let [labels, annotations] = marks(job, task, index, setting);
    let mut marked = |field, marks: Vec<(&str, String)>| {
        let own = object(&mut template, &["metadata", field]);
        own.extend(marks.into_iter().map(|(key, value)| (key.to_owned(), value.into())));
        std::mem::take(own)
    };
    let metadata = json!({
        "name": names::pod(&plan.name, &task.name, index),
        "namespace": job.metadata.namespace,
        "labels": marked("labels", labels),
        "annotations": marked("annotations", annotations),
        "finalizers": [FINALIZER],
        "ownerReferences": [controller_reference(VOLCANO_JOB, &job.metadata.revision())],
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod.spec})
}

/// Its labels and its annotations.
fn marks(job: &Job, task: &Task, index: u32, setting: &Setting) -> [Vec<(&'static str, String)>; 2] {
    let (plan, metadata) = (&job.plan, &job.metadata);
    let mut labels = vec![
        (names::JOB_NAME, plan.name.clone()),
        (names::TASK, task.name.to_string()),
        (names::INDEX, index.to_string()),
        ("volcano.sh/queue-name", plan.queue.to_string()),
    ];
    labels.extend(setting.is_forwarded.then(|| (names::FORWARDING, "true".into())));
    let mut annotations = labels.clone();

    labels.push((names::JOB_NAMESPACE, metadata.namespace.to_string()));
    labels.extend(task.partition_of(index).map(|number| (names::PARTITION, number.to_string())));
    labels.extend(FROM_JOB.into_iter().filter_map(|key| Some((key, metadata.labels.get(key)?.clone()))));

    annotations.extend([
        ("scheduling.k8s.io/group-name", setting.group_name.to_owned()),
        (names::VERSION, job.memory.version.to_string()),
        ("volcano.sh/job-retry-count", job.memory.retries.to_string()),
        ("volcano.sh/template-uid", format!("{}-{}", plan.name, task.name)),
        (MAKER_ANNOTATION, "berth-job".into()),
    ]);
    annotations.extend(
        (!task.topology_policy.is_empty()).then(|| ("volcano.sh/numa-topology-policy", task.topology_policy.clone())),
    );
    let copied = |key| Some((key, metadata.annotations.get(key)?.clone()));
    annotations.extend(FROM_JOB.into_iter().chain(["volcano.sh/revocable-zone"]).filter_map(copied));
    annotations.extend(copied("volcano.sh/jdb-min-available").or_else(|| copied("volcano.sh/jdb-max-unavailable")));
    [labels, annotations]
}
