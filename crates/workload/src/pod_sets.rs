//! Pod sets, as a Workload or a job declares them.

use std::hash::Hash;
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Labels;
use berth_api::pod::{NodeSelectorTerm, PodTemplate, RawTemplate, Toleration};
use berth_core::requests::PodResources;
use berth_core::selector::{validate_key, validate_labels};

use crate::features::Feature;
use crate::topology::TopologyRequest;

const MOST_ANNOTATION_BYTES: usize = 256 << 10;

/// The parts of a pod's spec that restrict which nodes it may run on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Constraints {
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    /// The terms of the required node affinity, of which one must match.
    pub affinity: Vec<NodeSelectorTerm>,
}

/// The parts of a pod template that matter to quota. The template itself is not kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodShape {
    pub resources: PodResources,
    pub runtime_class: Option<Name>,
    pub constraints: Arc<Constraints>,
    pub unsupported: Option<Feature>,
}

impl PodShape {
    /// Parses and validates a pod template. Returns it together with its shape.
    pub fn read(template: Option<&RawTemplate>) -> Result<(PodTemplate, Self), String> {
        let template = template.ok_or("it has no template")?;
        let template = template.parse().map_err(|error| {
            // The position would differ between a job and its Workload, and means nothing to a reader.
            let said = error.to_string();
            format!("its template cannot be read: {}", said.split(" at line ").next().unwrap_or_default())
        })?;
        Self::of(&template).map(|shape| (template, shape))
    }

    /// Validates a pod template, and returns its shape.
    pub fn of(template: &PodTemplate) -> Result<Self, String> {
        let (metadata, spec) = (&template.metadata, &template.spec);
        validate_labels(&metadata.labels).map_err(|problem| format!("in its labels, {problem}"))?;
        validate_labels(&spec.node_selector).map_err(|problem| format!("in its nodeSelector, {problem}"))?;
        let mut annotations = metadata.annotations.keys().map(|key| key.to_lowercase());
        annotations
            .try_for_each(|key| validate_key(&key))
            .map_err(|problem| format!("in its annotations, {problem}"))?;
        if metadata.annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>()
            > MOST_ANNOTATION_BYTES
        {
            return Err("its annotations are larger than the 256 KiB that a pod may have".into());
        }
        let required = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref()?.required.as_ref());
        let constraints = Constraints {
            node_selector: spec.node_selector.clone(),
            tolerations: spec.tolerations.clone(),
            affinity: required.map(|selector| selector.terms.clone()).unwrap_or_default(),
        };
        Ok(Self {
            resources: PodResources::parse(spec).map_err(|error| error.to_string())?,
            runtime_class: spec.runtime_class_name.clone(),
            constraints: Arc::new(constraints),
            unsupported: Feature::in_template(template),
        })
    }
}

/// A pod set as a Workload or a job declares it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodSet {
    pub name: Name,
    pub count: u32,
    pub min_count: Option<u32>,
    /// The shape of its pods, or why its template is invalid.
    pub shape: Result<PodShape, String>,
    /// What it asks of a Topology, if anything, or why its request is invalid.
    pub topology: Result<Option<Arc<TopologyRequest>>, String>,
}
