//! What makes a job elastic: the scheduling gate in its pod templates, and the marks by which its pods are found.

use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::pods::ELASTIC_GATE;
use berth_api::meta::Labels;
use berth_core::json::{append, items};
use berth_workload::slice::{ELASTIC_ANNOTATION, SLICE_NAME_ANNOTATION};
use serde_json::{Value, json};

use crate::additions::POD_SET_LABEL;
use crate::description::{Description, PodSetDescription};

/// The part of a job's record that only an elastic job has.
#[derive(Clone, Debug)]
pub(crate) struct ElasticJob {
    /// Whether all of its new pods wait behind the gate. If not, nothing keeps it to the size of its slice.
    pub is_gated: bool,
    /// The chain that a start has put its pods in. `None` unless every template names it, and its own pod set.
    pub chain: Option<Arc<str>>,
    /// How many pods are ready or have succeeded, if its controller says.
    pub ready_pods: Option<u32>,
    pub is_autoscaled: bool,
    /// The count of each pod set in its own spec. An autoscaled RayJob or RayService goes by its cluster instead.
    pub own_counts: Box<[u32]>,
    /// The generation of the RayCluster that runs under it.
    pub cluster_generation: Option<i64>,
    /// The values of its annotations for that cluster's generation and counts.
    pub cluster_notes: [Option<String>; 2],
}

impl ElasticJob {
    /// The annotations with which a RayJob or RayService shows the generation and the counts of its cluster.
    pub(crate) const CLUSTER_NOTES: [&str; 2] =
        ["kueue.x-k8s.io/raycluster-generation", "kueue.x-k8s.io/raycluster-podset-replica-sizes"];

    /// The record of a job that is marked as elastic. `None` if its kind cannot be.
    pub(crate) fn of(annotations: &Labels, job: &Description) -> Option<Self> {
        let resizing = job.resizing.as_ref()?;
        let templates: Vec<_> = gated_pod_sets(job).map(|set| (&set.name, set.template_value())).collect();
        let chain_of = |(pod_set, template): &(&Name, Value)| {
            let metadata = &template["metadata"];
            let is_labelled = metadata["labels"][POD_SET_LABEL] == pod_set.as_str();
            metadata["annotations"][SLICE_NAME_ANNOTATION].as_str().filter(|_| is_labelled).map(Arc::<str>::from)
        };
        let chain = templates.first().and_then(chain_of);
        Some(Self {
            is_gated: templates.iter().all(|(_, template)| has_gate(template)),
            chain: chain.clone().filter(|_| templates.iter().all(|it| chain_of(it) == chain)),
            ready_pods: resizing.ready_pods,
            is_autoscaled: resizing.is_autoscaled,
            own_counts: job.pod_sets.iter().map(|set| set.count).collect(),
            cluster_generation: None,
            cluster_notes: Self::CLUSTER_NOTES.map(|key| annotations.get(key).cloned()),
        })
    }
}

/// Why a job that is marked as elastic cannot be, if it cannot.
pub(crate) fn elastic_error(job: &Description) -> Option<String> {
    if job.resizing.is_none() {
        return Some(format!("{ELASTIC_ANNOTATION} cannot be set on this kind of job"));
    }
    job.pod_sets.iter().find_map(|set| {
        let names_level = set.topology_request().is_some_and(|it| it.required.is_some() || it.preferred.is_some());
        let other = match names_level {
            true => format!("the required or preferred topology of pod set {}", set.name),
            false => set.min_count.map(|_| "partial admission".to_owned())?,
        };
        Some(format!("{ELASTIC_ANNOTATION} cannot be combined with {other}"))
    })
}

/// The pod sets whose pods wait behind the gate. The submitter of a RayJob does not, since there is only ever one.
fn gated_pod_sets(job: &Description) -> impl Iterator<Item = &PodSetDescription> {
    job.pod_sets.iter().take(job.resizing.as_ref().map_or(0, |resizing| resizing.gated_pod_sets))
}

/// Whether a pod or a pod template has the gate.
pub(crate) fn has_gate(template: &Value) -> bool {
    items(&template["spec"]["schedulingGates"]).iter().any(|gate| gate["name"] == ELASTIC_GATE)
}

/// Adds the gate to each template of a job that lacks it.
pub(crate) fn add_gates(job: &mut Value, description: &Description) {
    for pointer in gated_pod_sets(description).filter_map(PodSetDescription::pointer) {
        if let Some(template) = job.pointer_mut(pointer).filter(|it| it["spec"].is_object() && !has_gate(it)) {
            append(&mut template["spec"], "schedulingGates", [json!({"name": ELASTIC_GATE})]);
        }
    }
}
