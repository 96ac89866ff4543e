//! The Workload that a job gets, as JSON.

use berth_api::Name;
use berth_api::kueue::{IN_USE_FINALIZER, JOB_UID_LABEL, WORKLOAD};
use berth_api::meta::{Kind, Labels, Revision};
use berth_core::ownership::controller_reference;
use berth_core::write::{Change, merge_patch, merged};
use berth_workload::hold::HOLD_ANNOTATION;
use berth_workload::record::{CORRECTED_ANNOTATION, WorkloadRecord};
use serde_json::{Map, Value, json};
use sha1::{Digest, Sha1};

use crate::additions::{remove_entries, remove_markers};
use crate::description::{Description, PodSetDescription};
use crate::elastic::slice_object::{Predecessor, mark_as_slice};
use crate::priority::Priority;
use crate::record::ActiveJob;

/// The labels that the API server puts in a Job's template, and that are left out of the Workload's copy.
const JOB_OWN_LABELS: [&str; 3] = ["controller-uid", "batch.kubernetes.io/controller-uid", "job-name"];
/// The lists in which a Job may repeat an entry and Kueue's CRD may not, with the fields that identify an entry.
const POD_LISTS: [(&str, &[&str]); 2] = [("hostAliases", &["ip"]), ("imagePullSecrets", &["name"])];
const CONTAINER_LISTS: [(&str, &[&str]); 2] = [("env", &["name"]), ("ports", &["containerPort", "protocol"])];

/// What a Workload gets that is not in its job.
#[derive(Debug)]
pub(crate) struct WorkloadTemplate {
    pub queue: Name,
    /// The priority to set, or `None` to leave the one that the Workload has.
    pub priority: Option<Priority>,
    pub copied_labels: Vec<String>,
    /// The slice that it is to replace, if its job is elastic and has grown.
    pub predecessor: Option<Predecessor>,
}

/// The name of a job's Workload, after `taken` others have turned out to be in use. The first is the one that Kueue
/// gives, so that neither controller makes a second Workload for a job.
pub(crate) fn workload_name(kind: Kind, job: &Revision, generations: Option<&str>, taken: u32) -> String {
    let mut identity = [kind.name, kind.group(), &job.key.name, &job.uid].join("\n");
    identity.extend(generations.map(|generations| format!("\n{generations}")));
    identity.extend((taken > 0).then(|| format!("\n{taken}")));
    let digest = Sha1::digest(identity);
    let prefix = format!("{}-{}", kind.name.to_lowercase(), job.key.name);
    let prefix = berth_core::truncated(&prefix, 247);
    format!("{prefix}-{:02x}{:02x}{:x}", digest[0], digest[1], digest[2] >> 4)
}

/// What sets the name of an elastic job's next slice apart from those of the earlier ones.
pub(crate) fn generations(job: &ActiveJob) -> Option<String> {
    Some(match job.elastic.as_ref()?.cluster_generation {
        Some(of_cluster) => format!("{}_{of_cluster}", job.generation),
        None => job.generation.to_string(),
    })
}

/// The Workload to create for a job.
pub(crate) fn new_workload(
    name: &str,
    (kind, revision): (Kind, &Revision),
    job: &Value,
    active: &ActiveJob,
    description: &Description,
    workload_template: &WorkloadTemplate,
) -> Value {
    let copied = workload_template
        .copied_labels
        .iter()
        .filter_map(|key| Some((key.clone(), job["metadata"]["labels"].get(key)?.clone())));
    let labels: Map<_, _> = copied.chain([(JOB_UID_LABEL.into(), json!(revision.uid))]).collect();
    let metadata = json!({
        "name": name,
        "namespace": revision.key.namespace,
        "labels": labels,
        "finalizers": [IN_USE_FINALIZER],
        "ownerReferences": [controller_reference(kind, revision)],
    });
    let mut empty = json!({"apiVersion": WORKLOAD.api_version, "kind": WORKLOAD.name, "metadata": metadata});
    if let Some(annotations) = &active.inherited_annotations {
        empty["metadata"]["annotations"] = json!(annotations);
    }
    if active.is_held {
        empty["metadata"]["annotations"][HOLD_ANNOTATION] = json!("true");
    }
    if active.elastic.is_some() {
        mark_as_slice(&mut empty, workload_template.predecessor.as_ref());
    }
    merged(empty, &workload_patch(active, description, workload_template))
}

/// The merge patch that makes a Workload ask for what its job needs.
pub(crate) fn workload_patch(
    active: &ActiveJob,
    description: &Description,
    workload_template: &WorkloadTemplate,
) -> Value {
    let pod_set = |set: &PodSetDescription| {
        let mut pod_set = json!({"name": set.name, "count": set.count, "template": for_workload(set.template_value())});
        if let Some(least) = set.min_count {
            pod_set["minCount"] = json!(least);
        }
        if let Some(request) = set.topology_request() {
            pod_set["topologyRequest"] = json!(request);
        }
        pod_set
    };
    let mut patch = workload_template.priority.as_ref().map_or(Value::Null, Priority::patch);
    if description.uncorrected_pod_sets.is_some() {
        patch["metadata"]["annotations"][CORRECTED_ANNOTATION] = json!("true");
    }
    patch["spec"]["podSets"] = description.pod_sets.iter().map(pod_set).collect();
    patch["spec"]["queueName"] = json!(workload_template.queue);
    patch["spec"]["maximumExecutionTimeSeconds"] = json!(active.max_seconds);
    patch
}

/// The write that gives a Workload its job's admission gate and provisioning parameters, if those have changed.
pub(crate) fn inherit_annotations(workload: &WorkloadRecord, wanted: Option<&Labels>) -> Option<Change> {
    let present = workload.inherited_annotations.as_deref();
    (present != wanted).then(|| {
        let [present, wanted] = [present, wanted].map(|annotations| json!(annotations.cloned().unwrap_or_default()));
        Change::Merge(json!({"metadata": {"annotations": merge_patch(&present, &wanted)}}))
    })
}

/// A job's pod template, as its Workload holds it.
pub(crate) fn for_workload(mut template: Value) -> Value {
    remove_markers(&mut template);
    remove_entries(&mut template, ["metadata", "labels"], |key, _| JOB_OWN_LABELS.contains(&key));
    let Some(spec) = template.get_mut("spec") else { return template };
    POD_LISTS.into_iter().for_each(|list| remove_repeats(spec, list));
    for role in ["initContainers", "containers"] {
        for container in spec.get_mut(role).and_then(Value::as_array_mut).into_iter().flatten() {
            CONTAINER_LISTS.into_iter().for_each(|list| remove_repeats(container, list));
        }
    }
    template
}

/// Removes the duplicates from a list, keeping the last entry at the position of the first. Kueue does the same with
/// environment variables, and after a hand-back compares the result with the Workload.
fn remove_repeats(parent: &mut Value, (list, identifying_fields): (&str, &[&str])) {
    let Some(Value::Array(entries)) = parent.get_mut(list) else { return };
    let mut places = foldhash::HashMap::<String, usize>::default();
    for entry in std::mem::take(entries) {
        let field = |name: &&str| entry.get(name).cloned().or((*name == "protocol").then(|| json!("TCP")));
        let identity = json!(identifying_fields.iter().map(field).collect::<Vec<_>>()).to_string();
        let place = *places.entry(identity).or_insert(entries.len());
        match entries.get_mut(place) {
            Some(first) => *first = entry,
            None => entries.push(entry),
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_api::batch::JOB;
    use berth_api::meta::Key;

    use super::*;

    #[test]
    fn workloads_are_named_as_kueue_names_them() {
        let job = |name| Revision {
            key: Key::new("team", name),
            uid: "00000000-0000-0000-0000-000000000001".into(),
            version: "1".into(),
        };
        assert_eq!(workload_name(JOB, &job("demo"), None, 0), "job-demo-001f5");
        assert_eq!(workload_name(JOB, &job(&"x".repeat(253)), None, 0).len(), 253);
    }
}
