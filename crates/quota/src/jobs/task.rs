//! Writes that are made from a whole job, read just before.

use berth_api::Name;
use berth_api::kueue::{IN_USE_FINALIZER, JOB_UID_LABEL, PodSetUpdate, PriorityClassRef, WORKLOAD};
use berth_api::meta::{Key, Kind, Labels, Revision};
use berth_api::pod::Toleration;
use berth_core::json::object;
use berth_core::ownership::controller_reference;
use berth_core::write::{Change, Outcome, Write, merge_patch};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha1::{Digest, Sha1};

use super::record::Live;
use crate::action::Ending;
use crate::workload::PodSet;

pub(super) const STOPPING_ANNOTATION: &str = "kueue.x-k8s.io/stopping";
pub(super) const POD_SET_LABEL: &str = "kueue.x-k8s.io/podset";
pub(super) const LOCAL_QUEUE_LABEL: &str = "kueue.x-k8s.io/local-queue-name";
pub(super) const CLUSTER_QUEUE_LABEL: &str = "kueue.x-k8s.io/cluster-queue-name";
const WORKLOAD_ANNOTATION: &str = "kueue.x-k8s.io/workload";
/// The API server puts these in a Job's template. They are not the Workload's to keep or to restore.
const JOB_OWN_LABELS: [&str; 3] = ["controller-uid", "batch.kubernetes.io/controller-uid", "job-name"];
/// What starting may change in a template.
const INJECTED_FIELDS: [(&str, &str); 5] = [
    ("metadata", "labels"),
    ("metadata", "annotations"),
    ("spec", "nodeSelector"),
    ("spec", "tolerations"),
    ("spec", "schedulingGates"),
];

#[derive(Debug)]
pub struct Task {
    pub(crate) kind: Kind,
    pub(crate) job: Revision,
    pub(crate) purpose: Purpose,
}

#[derive(Debug)]
pub(crate) enum Purpose {
    /// The watch does not show the job. That may only be lag, so the server is asked.
    FindOwner(Revision),
    CreateWorkload(Live, Blueprint),
    UpdateWorkload(Live, Blueprint, Revision),
    Start(Live, Revision, Vec<Injection>),
    /// From this Workload, if it has one that it was started under.
    Restore(Live, Option<Key>),
}

/// What a Workload gets that is not in its job.
#[derive(Debug)]
pub(crate) struct Blueprint {
    pub queue: Name,
    pub priority: i32,
    pub priority_class: Option<PriorityClassRef>,
    pub copied_labels: Vec<String>,
}

#[derive(Debug)]
pub struct Injection {
    pub(crate) count: u32,
    pub(crate) additions: Vec<PodSetUpdate>,
}

#[derive(Debug)]
pub enum Prepared {
    Write(Write),
    CreateWorkload { namespace: Name, object: Value },
    Nothing(Ending),
}

impl Task {
    pub fn job(&self) -> (Kind, &Key) {
        (self.kind, &self.job.key)
    }

    /// The Workload to read as well, if any.
    pub fn workload(&self) -> Option<&Key> {
        match &self.purpose {
            Purpose::Restore(_, workload) => workload.as_ref(),
            _ => None,
        }
    }

    /// Takes the objects as the server has them now, or `None` for one that is gone.
    pub fn prepare(self, job: Option<&Value>, workload: Option<&Value>) -> Prepared {
        let Self { kind, job: revision, purpose } = self;
        let overtaken = Prepared::Nothing(Ending::Wrote(Outcome::Superseded));
        let Some(job) = job.filter(|job| job["metadata"]["uid"] == *revision.uid) else {
            let Purpose::FindOwner(workload) = purpose else { return overtaken };
            let message = format!("{} {} no longer exists", kind.name, revision.key.name);
            return Prepared::Nothing(Ending::Doomed { workload, reason: "OwnerNotFound", message });
        };
        let has_same_spec = |live: &Live| job["metadata"]["generation"].as_i64().unwrap_or(0) == live.generation;
        let is_same_version = job["metadata"]["resourceVersion"] == *revision.version;
        let patch = |edited: Value| {
            Prepared::Write(Write { kind, target: revision.clone(), change: Change::Merge(merge_patch(job, &edited)) })
        };
        match purpose {
            Purpose::CreateWorkload(live, blueprint) if has_same_spec(&live) => {
                let object = new_workload(kind, &revision, job, &live, &blueprint);
                Prepared::CreateWorkload { namespace: revision.key.namespace, object }
            }
            Purpose::UpdateWorkload(live, blueprint, target) if has_same_spec(&live) => {
                let change = Change::Merge(json!({"spec": workload_spec(job, &live, &blueprint)}));
                Prepared::Write(Write { kind: WORKLOAD, target, change })
            }
            Purpose::Start(live, workload, injections) if is_same_version => {
                match started(job.clone(), &live, &workload.key, &injections) {
                    Ok(edited) => patch(edited),
                    Err(message) => Prepared::Nothing(Ending::Doomed { workload, reason: "FailedToStart", message }),
                }
            }
            Purpose::Restore(live, _) if is_same_version => patch(restored(job.clone(), &live, workload)),
            _ => overtaken,
        }
    }

    pub(crate) fn suspension() -> Change {
        Change::Merge(json!({"metadata": {"annotations": {STOPPING_ANNOTATION: "true"}}, "spec": {"suspend": true}}))
    }
}

/// Kueue's scheme, so that neither controller makes a second Workload for a job.
fn workload_name(kind: Kind, job: &Revision) -> String {
    let digest = Sha1::digest([kind.name, kind.group(), &job.key.name, &job.uid].join("\n"));
    let prefix = format!("{}-{}", kind.name.to_lowercase(), job.key.name);
    let prefix = berth_core::truncated(&prefix, 247);
    format!("{prefix}-{:02x}{:02x}{:x}", digest[0], digest[1], digest[2] >> 4)
}

fn new_workload(kind: Kind, revision: &Revision, job: &Value, live: &Live, blueprint: &Blueprint) -> Value {
    let copied = blueprint
        .copied_labels
        .iter()
        .filter_map(|key| Some((key.clone(), job["metadata"]["labels"].get(key)?.clone())));
    let labels: Map<_, _> = copied.chain([(JOB_UID_LABEL.into(), json!(revision.uid))]).collect();
    let metadata = json!({
        "name": workload_name(kind, revision),
        "namespace": revision.key.namespace,
        "labels": labels,
        "finalizers": [IN_USE_FINALIZER],
        "ownerReferences": [controller_reference(kind, revision)],
    });
    let mut spec = workload_spec(job, live, blueprint);
    spec.retain(|_, value| !value.is_null());
    json!({"apiVersion": WORKLOAD.api_version, "kind": WORKLOAD.name, "metadata": metadata, "spec": spec})
}

/// What is unset is null, as a merge patch needs it.
fn workload_spec(job: &Value, live: &Live, blueprint: &Blueprint) -> Map<String, Value> {
    let pod_set = |(set, (pointer, _)): (&PodSet, &(Name, u32))| {
        let mut template = job.pointer(pointer).cloned().unwrap_or_else(|| json!({}));
        unmark(&mut template);
        JOB_OWN_LABELS.iter().for_each(|label| remove(&mut template, "/metadata/labels", label));
        let mut pod_set = json!({"name": set.name, "count": set.count, "template": template});
        if let Some(least) = set.min_count {
            pod_set["minCount"] = json!(least);
        }
        pod_set
    };
    let fields = [
        ("podSets", live.sets.iter().zip(&live.parts).map(pod_set).collect()),
        ("queueName", json!(blueprint.queue)),
        ("priority", json!(blueprint.priority)),
        ("priorityClassRef", json!(blueprint.priority_class)),
        ("maximumExecutionTimeSeconds", json!(live.max_seconds)),
    ];
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

impl Injection {
    /// To a pod or its template. The error names a key that the job and its admission set differently.
    pub fn apply(&self, template: &mut Value, workload: &Key) -> Result<(), String> {
        unmark(template);
        object(template, &["metadata", "annotations"]).insert(WORKLOAD_ANNOTATION.into(), json!(workload.name));
        for addition in &self.additions {
            add_entries(template, ["metadata", "labels"], &addition.labels)?;
            add_entries(template, ["metadata", "annotations"], &addition.annotations)?;
            add_entries(template, ["spec", "nodeSelector"], &addition.node_selector)?;
            for toleration in &addition.tolerations {
                let list = object(template, &["spec"]).entry("tolerations").or_insert(Value::Null);
                let mut all = list.as_array().cloned().unwrap_or_default();
                if !all.iter().any(|own| Toleration::deserialize(own).is_ok_and(|own| own == *toleration)) {
                    all.push(json!(toleration));
                }
                *list = all.into();
            }
        }
        Ok(())
    }
}

fn started(mut job: Value, live: &Live, workload: &Key, injections: &[Injection]) -> Result<Value, String> {
    for ((pointer, _), injection) in live.parts.iter().zip(injections) {
        live.size_fields
            .iter()
            .for_each(|field| drop(object(&mut job, &["spec"]).insert((*field).into(), json!(injection.count))));
        let template = job.pointer_mut(pointer).ok_or("the job has no pod template")?;
        injection.apply(template, workload)?;
    }
    object(&mut job, &["spec"]).insert("suspend".into(), json!(false));
    Ok(job)
}

fn restored(mut job: Value, live: &Live, workload: Option<&Value>) -> Value {
    let find = |list: &str, name: &Name| workload?.pointer(list)?.as_array()?.iter().find(|set| set["name"] == **name);
    for (set, (pointer, _)) in live.sets.iter().zip(&live.parts) {
        let declared = find("/spec/podSets", &set.name);
        // A size other than the admitted one is the user's own change, and stays.
        let is_as_admitted =
            find("/status/admission/podSetAssignments", &set.name).is_some_and(|it| it["count"] == set.count);
        if let Some(count) = declared.filter(|_| is_as_admitted).and_then(|declared| declared.get("count")) {
            live.size_fields
                .iter()
                .for_each(|field| drop(object(&mut job, &["spec"]).insert((*field).into(), count.clone())));
        }
        let Some(template) = job.pointer_mut(pointer) else { continue };
        if let Some(original) = declared.map(|declared| &declared["template"]) {
            let mut own_labels = template["metadata"]["labels"].as_object().cloned().unwrap_or_default();
            own_labels.retain(|key, _| JOB_OWN_LABELS.contains(&key.as_str()) || key == "batch.kubernetes.io/job-name");
            for (part, field) in INJECTED_FIELDS {
                match original[part].get(field) {
                    Some(value) => object(template, &[part]).insert(field.into(), value.clone()),
                    None => object(template, &[part]).remove(field),
                };
            }
            own_labels
                .into_iter()
                .for_each(|(key, value)| drop(object(template, &["metadata", "labels"]).insert(key, value)));
        }
        unmark(template);
    }
    remove(&mut job, "/metadata/annotations", STOPPING_ANNOTATION);
    job
}

/// A job that was copied from a running one has the marks of that one's Workload.
fn unmark(template: &mut Value) {
    [POD_SET_LABEL, LOCAL_QUEUE_LABEL, CLUSTER_QUEUE_LABEL]
        .iter()
        .for_each(|label| remove(template, "/metadata/labels", label));
    remove(template, "/metadata/annotations", WORKLOAD_ANNOTATION);
}

fn add_entries(template: &mut Value, path: [&str; 2], entries: &Labels) -> Result<(), String> {
    for (key, value) in entries {
        let present = object(template, &path).entry(key).or_insert_with(|| json!(value));
        if present != value {
            return Err(format!("Its pods have {} {key}={present}, but the admission needs {value:?}", path[1]));
        }
    }
    Ok(())
}

fn remove(value: &mut Value, pointer: &str, key: &str) {
    if let Some(Value::Object(fields)) = value.pointer_mut(pointer) {
        fields.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use berth_api::batch::JOB;

    use super::*;

    #[test]
    fn workloads_are_named_as_kueue_names_them() {
        let job = |name| Revision {
            key: Key::new("team", name),
            uid: "00000000-0000-0000-0000-000000000001".into(),
            version: "1".into(),
        };
        assert_eq!(workload_name(JOB, &job("demo")), "job-demo-001f5");
        assert_eq!(workload_name(JOB, &job(&"x".repeat(253))).len(), 253);
    }
}
