//! What a Workload asks of quota, counted as its real pods will be.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::Name;
use berth_api::cluster::Scheduling;
use berth_api::meta::Labels;
use berth_api::pod::{NodeSelectorTerm, PodTemplate, RawTemplate, Toleration};
use berth_core::requests::{PodResources, Quantities};
use berth_core::selector::{validate_key, validate_labels};

use super::limits::Limits;
use crate::features::Feature;
use crate::pending_reason::PendingReason;
use crate::resources::{Amount, PODS, TOO_LARGE, amount};

/// Where a pod may run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Constraints {
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    /// The required terms, of which one must match.
    pub affinity: Vec<NodeSelectorTerm>,
}

/// All that is kept of a pod template.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodShape {
    pub resources: PodResources,
    pub runtime_class: Option<Name>,
    pub constraints: Arc<Constraints>,
    pub unsupported: Option<Feature>,
}

impl PodShape {
    pub(crate) fn read(template: Option<&RawTemplate>) -> Result<(PodTemplate, Self), String> {
        let template = template.ok_or("it has no template")?;
        let template = template.parse().map_err(|error| {
            // The position would differ between a job and its Workload, and means nothing to a reader.
            let said = error.to_string();
            format!("its template cannot be read: {}", said.split(" at line ").next().unwrap_or_default())
        })?;
        let (metadata, spec) = (&template.metadata, &template.spec);
        validate_labels(&metadata.labels).map_err(|problem| format!("in its labels, {problem}"))?;
        validate_labels(&spec.node_selector).map_err(|problem| format!("in its nodeSelector, {problem}"))?;
        let mut annotations = metadata.annotations.keys().map(|key| key.to_lowercase());
        annotations
            .try_for_each(|key| validate_key(&key))
            .map_err(|problem| format!("in its annotations, {problem}"))?;
        let required = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref()?.required.as_ref());
        let constraints = Constraints {
            node_selector: spec.node_selector.clone(),
            tolerations: spec.tolerations.clone(),
            affinity: required.map(|selector| selector.terms.clone()).unwrap_or_default(),
        };
        let shape = Self {
            resources: PodResources::parse(spec).map_err(|error| error.to_string())?,
            runtime_class: spec.runtime_class_name.clone(),
            constraints: Arc::new(constraints),
            unsupported: Feature::in_template(&template),
        };
        Ok((template, shape))
    }
}

/// A pod set as a Workload or a job declares it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodSet {
    pub name: Name,
    pub count: u32,
    pub min_count: Option<u32>,
    pub shape: Result<PodShape, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TotalRequests {
    pub sets: Vec<PodSetRequests>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodSetRequests {
    pub name: Name,
    /// Without the reclaimable pods.
    pub count: u32,
    /// At most `count`.
    pub min_count: u32,
    pub per_pod: Vec<(Name, Amount)>,
    /// The flavors that a budget keeps it from.
    pub barred: Vec<Name>,
    pub constraints: Arc<Constraints>,
}

/// All that is kept of a RuntimeClass.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct RuntimeClassRecord {
    pub overhead: Quantities,
    pub scheduling: Scheduling,
}

/// What the API server adds to a pod, and what quota leaves out.
pub(crate) struct RequestDefaults<'a> {
    pub limits: &'a Limits,
    pub runtime_classes: &'a BTreeMap<Name, RuntimeClassRecord>,
    pub excluded_prefixes: &'a [String],
}

impl TotalRequests {
    pub(crate) fn of(
        sets: &[PodSet],
        reclaimable: impl Fn(&PodSet) -> u32,
        around: &RequestDefaults,
    ) -> Result<Self, PendingReason> {
        let read = |set: &PodSet| {
            let invalid = |problem: &str| PendingReason::Invalid(format!("in pod set {}, {problem}", set.name));
            let shape = set.shape.as_ref().map_err(|problem| invalid(problem))?;
            if let Some(feature) = shape.unsupported {
                return Err(PendingReason::Unsupported(feature));
            }
            let pod = around.complete(shape);
            pod.check().and_then(|()| around.limits.check(&pod)).map_err(|problem| invalid(&problem))?;
            let (per_pod, count) = (around.per_pod(&pod), set.count.saturating_sub(reclaimable(set)));
            for (resource, amount) in &per_pod {
                if *resource == PODS {
                    return Err(invalid("a container asks for the resource pods"));
                }
                if amount * Amount::from(count) >= TOO_LARGE {
                    return Err(PendingReason::NeverFits(format!(
                        "pod set {} needs more {resource} than can be counted",
                        set.name
                    )));
                }
            }
            let min_count = set.min_count.map_or(count, |least| least.max(1).min(count));
            Ok(PodSetRequests {
                name: set.name.clone(),
                count,
                min_count,
                per_pod,
                barred: Vec::new(),
                constraints: around.constraints(shape).map_err(|problem| invalid(&problem))?,
            })
        };
        if sets.is_empty() {
            return Err(PendingReason::Invalid("it has no pod sets".into()));
        }
        Ok(Self { sets: sets.iter().map(read).collect::<Result<_, _>>()? })
    }

    pub(crate) fn at_its_smallest(&self) -> Self {
        Self { sets: self.sets.iter().map(|set| PodSetRequests { count: set.min_count, ..set.clone() }).collect() }
    }
}

impl RequestDefaults<'_> {
    pub(crate) fn complete(&self, shape: &PodShape) -> PodResources {
        let overhead = self.runtime_class(shape).map(|class| class.overhead.clone()).unwrap_or_default();
        shape.resources.clone().with_defaults(&self.limits.defaults, &overhead)
    }

    fn runtime_class(&self, shape: &PodShape) -> Option<&RuntimeClassRecord> {
        self.runtime_classes.get(shape.runtime_class.as_ref()?)
    }

    /// Where the pod may run once its RuntimeClass is merged in. The error names a conflict, for which it is refused.
    fn constraints(&self, shape: &PodShape) -> Result<Arc<Constraints>, String> {
        let Some(RuntimeClassRecord { scheduling, .. }) = self.runtime_class(shape) else {
            return Ok(shape.constraints.clone());
        };
        let mut merged = Constraints::clone(&shape.constraints);
        for (key, value) in &scheduling.node_selector {
            if let Some(own) = merged.node_selector.insert(key.clone(), value.clone()).filter(|own| own != value) {
                return Err(format!("its nodeSelector has {key}={own}, but its RuntimeClass selects {key}={value}"));
            }
        }
        merged.tolerations.extend(scheduling.tolerations.iter().cloned());
        Ok(Arc::new(merged))
    }

    /// Rounded up once for each pod.
    pub(crate) fn per_pod(&self, pod: &PodResources) -> Vec<(Name, Amount)> {
        let counts =
            |resource: &Name| !self.excluded_prefixes.iter().any(|prefix| resource.starts_with(prefix.as_str()));
        let requests = pod.requests().into_iter().filter(|(resource, _)| counts(resource));
        requests.map(|(resource, quantity)| (resource.clone(), amount(&resource, quantity))).collect()
    }
}
