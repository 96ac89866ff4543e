//! The PodTemplates and the ProvisioningRequest of an order, made from the Workload's whole pod templates.

use std::collections::BTreeMap;

use berth_api::autoscaling::{
    POD_TEMPLATE, PROVISIONING_REQUEST, PodTemplateRef, ProvisioningRequestSpec, RequestedPods,
};
use berth_api::kueue::pods::MANAGED_LABEL;
use berth_api::kueue::{PodSetMergePolicy, WORKLOAD, WorkloadSpec};
use berth_api::meta::{Key, Kind};
use berth_api::pod::PodSpec;
use berth_core::json::{append, items, object};
use berth_core::ownership::controller_reference;
use berth_core::requests::PodResources;
use berth_core::write::merged;
use serde_json::{Value, json};

use crate::names::template_name;
use crate::order::{Order, OrderedPodSet};
use crate::records::RESERVATION_ANNOTATION;

const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];
/// The fields of a pod's spec that count as scheduling requirements, beside its containers' requests.
const SCHEDULING_FIELDS: [&str; 5] = ["resources", "nodeSelector", "tolerations", "affinity", "resourceClaims"];

/// The objects to create for an order. It is kept only until they exist.
pub(crate) struct Blueprint {
    /// The template of each pod set of the order, by the name of its PodTemplate.
    templates: BTreeMap<String, Value>,
    /// The pod sets of the request, after merging.
    requested: Vec<RequestedPods>,
}

/// A pod set of the order, with its template as the Workload has it.
struct Pods<'a> {
    ordered: &'a OrderedPodSet,
    template: Value,
    spec: PodSpec,
}

impl Blueprint {
    /// The error says why no request can be made.
    pub(crate) fn new(order: &Order, workload: &WorkloadSpec) -> Result<Self, String> {
        let mut templates = BTreeMap::new();
        let mut groups: Vec<(Pods, RequestedPods)> = Vec::new();
        for ordered in &order.pod_sets {
            let in_pod_set = |why| format!("No nodes can be requested for pod set {}: {why}", ordered.name);
            let pods = Pods::read(ordered, workload).map_err(in_pod_set)?;
            let (name, count) = (template_name(&order.request.name, &ordered.name), u64::from(ordered.count));
            templates.insert(name.clone(), pods.in_its_flavors().map_err(in_pod_set)?);
            let is_alike = |first: &Pods| order.config.pod_set_merge_policy.is_some_and(|by| first.is_like(&pods, by));
            match groups.iter_mut().find(|(first, _)| is_alike(first)) {
                Some((_, requested)) => requested.count += count,
                None => groups.push((pods, RequestedPods { pod_template_ref: PodTemplateRef { name }, count })),
            }
        }
        Ok(Self { templates, requested: groups.into_iter().map(|(_, requested)| requested).collect() })
    }

    /// The templates that the request refers to.
    pub(crate) fn template_keys(&self, order: &Order) -> Vec<Key> {
        self.requested.iter().map(|pods| Key::new(&order.request.namespace, &pods.pod_template_ref.name)).collect()
    }

    /// A PodTemplate. The Workload controls it until there is a request, so that it is never left behind.
    pub(crate) fn template(&self, order: &Order, key: &Key) -> Option<Value> {
        let mut template = new_object(POD_TEMPLATE, key, order);
        template["template"] = self.templates.get(&*key.name)?.clone();
        Some(template)
    }

    pub(crate) fn request(&self, order: &Order) -> Value {
        let spec = ProvisioningRequestSpec {
            provisioning_class_name: order.config.provisioning_class_name.clone(),
            parameters: order.parameters.clone(),
            pod_sets: self.requested.clone(),
        };
        let fields = json!({"metadata": {"annotations": {RESERVATION_ANNOTATION: order.reservation}}, "spec": spec});
        merged(new_object(PROVISIONING_REQUEST, &order.request, order), &fields)
    }
}

fn new_object(kind: Kind, key: &Key, order: &Order) -> Value {
    let metadata = json!({
        "namespace": key.namespace,
        "name": key.name,
        "labels": {MANAGED_LABEL: "true"},
        "ownerReferences": [controller_reference(WORKLOAD, &order.workload)],
    });
    json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata})
}

impl<'a> Pods<'a> {
    fn read(ordered: &'a OrderedPodSet, workload: &WorkloadSpec) -> Result<Self, String> {
        let set = workload.pod_sets.iter().find(|set| set.name == ordered.name);
        let raw = set.and_then(|set| set.template.as_ref()).ok_or("it has no template")?;
        let unreadable = |error| format!("its template cannot be read: {error}");
        Ok(Self { ordered, template: raw.to_value().map_err(unreadable)?, spec: raw.parse().map_err(unreadable)?.spec })
    }

    /// The template with its flavors' node labels and tolerations, and with limits in place of missing requests.
    fn in_its_flavors(&self) -> Result<Value, String> {
        let (mut selector, mut tolerations) = (self.spec.node_selector.clone(), self.spec.tolerations.clone());
        for (name, flavor) in &self.ordered.flavors {
            let flavor = flavor.as_ref().ok_or_else(|| format!("ResourceFlavor {name} does not exist"))?;
            for (key, value) in &flavor.node_labels {
                if selector.insert(key.clone(), value.clone()).is_some_and(|own| own != *value) {
                    return Err(format!("its nodeSelector and ResourceFlavor {name} disagree on {key}"));
                }
            }
            for toleration in &flavor.tolerations {
                if !tolerations.contains(toleration) {
                    tolerations.push(toleration.clone());
                }
            }
        }
        let mut template = self.template.clone();
        let spec = object(&mut template, &[]).entry("spec").or_insert(Value::Null);
        if !selector.is_empty() {
            object(spec, &[]).insert("nodeSelector".into(), json!(selector));
        }
        if tolerations.len() > self.spec.tolerations.len() {
            append(spec, "tolerations", tolerations[self.spec.tolerations.len()..].iter().map(|it| json!(it)));
        }
        for list in CONTAINER_LISTS {
            spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().for_each(fill_in_requests);
        }
        Ok(template)
    }

    /// Whether one template can stand for both. Pods of different flavors need different nodes, whatever the policy.
    fn is_like(&self, other: &Self, policy: PodSetMergePolicy) -> bool {
        let has_same = |field: &&str| self.template["spec"][field] == other.template["spec"][field];
        let has_as_many =
            |list: &&str| items(&self.template["spec"][list]).len() == items(&other.template["spec"][list]).len();
        let has_same_requests = || match (PodResources::parse(&self.spec), PodResources::parse(&other.spec)) {
            (Ok(own), Ok(others)) => {
                own.containers().map(|it| &it.requests).eq(others.containers().map(|it| &it.requests))
            }
            _ => false,
        };
        self.ordered.flavors == other.ordered.flavors
            && match policy {
                PodSetMergePolicy::IdenticalPodTemplates => self.template == other.template,
                PodSetMergePolicy::IdenticalWorkloadSchedulingRequirements => {
                    SCHEDULING_FIELDS.iter().all(has_same)
                        && CONTAINER_LISTS.iter().all(has_as_many)
                        && has_same_requests()
                }
            }
    }
}

/// Gives a container its limit as the request for each resource that has none. The API server does so only for pods.
fn fill_in_requests(container: &mut Value) {
    for (resource, limit) in container["resources"]["limits"].as_object().cloned().unwrap_or_default() {
        object(container, &["resources", "requests"]).entry(resource).or_insert(limit);
    }
}
