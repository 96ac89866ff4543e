//! What is kept of a pod that takes room on a node.

use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::{Key, Metadata};
use berth_api::node::{ContainerAllocation, NamedContainer, PodOnNode};
use berth_api::pod::{Container, PodSpec, ResourceList};
use berth_core::quantity::Quantity;
use berth_core::requests::PodResources;
use berth_workload::resources::amount;

use crate::amounts::Amounts;

const WORKLOAD_ANNOTATION: &str = "kueue.x-k8s.io/workload";
/// The annotations of which a pod that was placed in a Topology has at least one.
const TOPOLOGY_ANNOTATIONS: [&str; 5] = [
    "kueue.x-k8s.io/podset-required-topology",
    "kueue.x-k8s.io/podset-preferred-topology",
    "kueue.x-k8s.io/podset-unconstrained-topology",
    "kueue.x-k8s.io/podset-slice-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology-constraints",
];

/// A pod that is bound to a node and has not ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoundPod {
    pub key: Key,
    pub(crate) charge: PodCharge,
}

/// What a pod takes, where, and for whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodCharge {
    pub node: Name,
    /// Its requests, and its 1 of `pods`.
    pub takes: Arc<Amounts>,
    /// The Workload of its namespace whose placement it says it fills. Anybody who can create a pod can say so.
    pub workload: Option<Name>,
    /// Whether it is being deleted. This is noted only for a pod that names a Workload.
    pub is_terminating: bool,
}

impl BoundPod {
    /// Selects the pods that are bound and have not ended.
    pub const FIELD_SELECTOR: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

    /// The record of a pod. `None` for one that takes no room.
    pub fn of(pod: &PodOnNode) -> Option<Self> {
        if pod.spec.node_name.is_empty() || matches!(pod.status.phase.as_str(), "Succeeded" | "Failed") {
            return None;
        }
        let workload = placing_workload(&pod.metadata);
        let charge = PodCharge {
            node: pod.spec.node_name.clone(),
            takes: Arc::new(takes(pod)),
            is_terminating: workload.is_some() && pod.metadata.is_deleting(),
            workload,
        };
        Some(Self { key: pod.metadata.key(), charge })
    }

    /// The Workload whose placement it says it fills.
    pub fn workload(&self) -> Option<Key> {
        self.charge.workload_key(&self.key)
    }
}

impl PodCharge {
    /// The key of the Workload that it names, given that of the pod.
    pub(crate) fn workload_key(&self, pod: &Key) -> Option<Key> {
        Some(Key { namespace: pod.namespace.clone(), name: self.workload.clone()?.into() })
    }
}

fn placing_workload(pod: &Metadata) -> Option<Name> {
    let is_placed = TOPOLOGY_ANNOTATIONS.iter().any(|key| pod.annotations.contains_key(*key));
    let name = pod.annotations.get(WORKLOAD_ANNOTATION).filter(|name| is_placed && (1..=253).contains(&name.len()));
    name.map(|name| name.as_str().into())
}

/// What kube-scheduler counts for a pod. No API server stores a quantity that cannot be read, so a pod with one counts
/// only as a pod.
fn takes(pod: &PodOnNode) -> Amounts {
    let PodOnNode { spec, status, .. } = pod;
    let is_resize_refused =
        status.conditions.iter().any(|it| it.r#type == "PodResizePending" && it.reason == "Infeasible");
    let resized = |containers: &[NamedContainer], given: &[ContainerAllocation]| -> Vec<Container> {
        let given_to = |container: &NamedContainer| given.iter().find(|it| it.name == container.name);
        containers.iter().map(|it| while_resized(it, given_to(it), is_resize_refused)).collect()
    };
    let spec = PodSpec {
        containers: resized(&spec.containers, &status.container_statuses),
        init_containers: resized(&spec.init_containers, &status.init_container_statuses),
        resources: spec.resources.clone(),
        overhead: spec.overhead.clone(),
        ..PodSpec::default()
    };
    let requests = PodResources::parse(&spec).map(|resources| resources.requests()).unwrap_or_default();
    let amounts = requests.into_iter().map(|(resource, quantity)| (resource.clone(), amount(&resource, quantity)));
    Amounts::of_pod(&amounts.collect::<Vec<_>>())
}

/// A container with the larger of what it asks for and what it has been given. Once the kubelet has refused a resize,
/// what it asks for no longer counts.
fn while_resized(container: &NamedContainer, given: Option<&ContainerAllocation>, is_refused: bool) -> Container {
    let mut container = Container::from(container);
    if let Some(ContainerAllocation { resources, allocated_resources, .. }) = given {
        let requests = &mut container.resources.requests;
        if is_refused {
            requests.extend(resources.requests.clone());
        }
        raise(requests, &resources.requests);
        raise(requests, allocated_resources);
    }
    container
}

fn raise(requests: &mut ResourceList, to: &ResourceList) {
    for (resource, text) in to {
        if requests.get(resource).is_none_or(|own| Quantity::try_from(own).ok() < Quantity::try_from(text).ok()) {
            requests.insert(resource.clone(), text.clone());
        }
    }
}
