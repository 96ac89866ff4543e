//! The pod sets that the AppWrapper operator lists for a component: those that are declared, or else those that it infers.

use berth_api::meta::Labels;
use berth_core::json::items;
use serde::Deserialize;
use serde_json::Value;

use crate::description::PodSetDescription;
use crate::topology_annotations::IndexLabels;

const TOPOLOGY_PREFIX: &str = "workload.codeflare.dev.appwrapper/tas-";

/// An entry of a component's `podSets`, in the spec or in the status.
#[derive(Deserialize)]
pub(super) struct DeclaredPodSet {
    /// Where its template lies, such as `template.spec.jobs[0].template`.
    path: String,
    replicas: Option<u32>,
    annotations: Option<Labels>,
}

pub(super) struct ListedPodSet {
    /// Where its template lies in the component's object, as a JSON pointer.
    pub pointer: String,
    pub count: u32,
    pub index_labels: Option<IndexLabels>,
}

impl From<&DeclaredPodSet> for ListedPodSet {
    fn from(DeclaredPodSet { path, replicas, annotations }: &DeclaredPodSet) -> Self {
        let steps = path.strip_prefix("template").unwrap_or(path).replace('~', "~0").replace('/', "~1");
        let annotation = |name| annotations.as_ref()?.get(&format!("{TOPOLOGY_PREFIX}{name}")).map(String::as_str);
        let labels = IndexLabels {
            pod_index_label: annotation("pod-index-label").map(Into::into),
            sub_group_index_label: annotation("sub-group-index-label").map(Into::into),
            sub_group_count: annotation("sub-group-count").and_then(|count| count.parse().ok()),
        };
        Self {
            pointer: steps.replace(['.', '['], "/").replace(']', ""),
            count: replicas.unwrap_or(1),
            index_labels: (labels != IndexLabels::default()).then_some(labels),
        }
    }
}

/// The pod sets that the operator infers for an object, with its counts. `real` are the object's true pod sets.
pub(super) fn inferred_pod_sets(object: &Value, real: &[PodSetDescription]) -> Vec<ListedPodSet> {
    // The template of a group of pods, and beside it their `replicas`.
    let group = |group: String| {
        let replicas = object.pointer(&format!("{group}/replicas")).and_then(Value::as_u64).unwrap_or(1);
        let pointer = format!("{group}/template");
        object.pointer(&pointer)?;
        let index_labels =
            real.iter().find(|set| set.pointer() == Some(&pointer)).and_then(|set| set.index_labels.clone());
        Some(ListedPodSet { pointer, count: u32::try_from(replicas).unwrap_or(u32::MAX), index_labels })
    };
    let ray = |cluster: &str| {
        let workers = object.pointer(&format!("{cluster}/workerGroupSpecs")).map_or(0, |groups| items(groups).len());
        let workers = (0..workers).map(|number| format!("{cluster}/workerGroupSpecs/{number}"));
        [format!("{cluster}/headGroupSpec")].into_iter().chain(workers).filter_map(group).collect()
    };
    let as_it_is = |set: &PodSetDescription| {
        Some(ListedPodSet { pointer: set.pointer()?.into(), count: set.count, index_labels: set.index_labels.clone() })
    };
    match (object["apiVersion"].as_str().unwrap_or_default(), object["kind"].as_str().unwrap_or_default()) {
        ("v1", "Pod")
        | ("apps/v1", "Deployment" | "StatefulSet")
        | ("batch/v1", "Job")
        | ("jobset.x-k8s.io/v1alpha2", "JobSet") => real.iter().filter_map(as_it_is).collect(),
        ("kubeflow.org/v1", "PyTorchJob") => {
            ["Master", "Worker"].iter().filter_map(|role| group(format!("/spec/pytorchReplicaSpecs/{role}"))).collect()
        }
        ("ray.io/v1", "RayCluster") => ray("/spec"),
        ("ray.io/v1", "RayJob") => ray("/spec/rayClusterSpec"),
        _ => Vec::new(),
    }
}
