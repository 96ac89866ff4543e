//! What is kept of a pod that a topology assignment is to place, or has placed.

use berth_api::Name;
use berth_api::kueue::pods::{ELASTIC_GATE, GROUP_NAME_KEY, TOPOLOGY_GATE};
use berth_api::meta::Revision;
use berth_api::pod::Pod;

use crate::additions::POD_SET_LABEL;
use crate::queueing_keys::QueueingKeys;
use crate::topology_annotations::{POD_INDEX_OFFSET_ANNOTATION, has_topology_annotation};

/// One version of such a pod, which has not ended.
#[derive(Clone, Debug)]
pub(crate) struct TopologyPod {
    pub(super) pod_set: Name,
    /// Its labels that are numbers. Only its Workload says which of them give its rank.
    pub(super) numbers: Box<[(Name, u32)]>,
    /// What is taken from its index to give its rank. `None` if the annotation is no number.
    pub(super) index_offset: Option<i32>,
    /// Its node selector, which is not kept while it is gated.
    pub(super) node_selector: Box<[(Name, Name)]>,
    pub(super) is_terminating: bool,
    /// What is kept only until it has a node, since no other pod is written to.
    pub(super) unbound: Option<Box<UnboundPod>>,
}

#[derive(Clone, Debug)]
pub(super) struct UnboundPod {
    pub revision: Revision,
    /// Its other scheduling gates, for as long as it has the topology gate.
    pub other_gates: Option<Box<[Name]>>,
    pub has_topology_annotation: bool,
    pub is_in_pod_group: bool,
}

impl TopologyPod {
    /// The record of a pod that has not ended. `None` if it has neither the gate nor a topology annotation, and if it is
    /// deleted before it has a node, since it can then never run.
    pub(crate) fn of(Pod { metadata, spec, .. }: &Pod) -> Option<Self> {
        let gates = || spec.scheduling_gates.iter().map(|gate| &gate.name);
        let is_gated = gates().any(|name| *name == TOPOLOGY_GATE);
        let (has_topology_annotation, is_bound) =
            (has_topology_annotation(&metadata.annotations), !spec.node_name.is_empty());
        if !(is_gated || has_topology_annotation) || (metadata.is_deleting() && !is_bound) {
            return None;
        }
        // It has no quota yet, so it must not take a place.
        if gates().any(|name| *name == ELASTIC_GATE) {
            return None;
        }
        let numbers = metadata.labels.iter().filter_map(|(key, value)| {
            let number = value.parse().ok()?;
            Some((Name::from(key.as_str()), number))
        });
        let node_selector = spec.node_selector.iter().filter(|_| !is_gated);
        let unbound = || UnboundPod {
            revision: metadata.revision(),
            other_gates: is_gated.then(|| gates().filter(|name| **name != TOPOLOGY_GATE).cloned().collect()),
            has_topology_annotation,
            is_in_pod_group: QueueingKeys(metadata).annotation_or_label(GROUP_NAME_KEY).is_some(),
        };
        Some(Self {
            pod_set: metadata.labels.get(POD_SET_LABEL)?.as_str().into(),
            numbers: numbers.collect(),
            index_offset: metadata.annotations.get(POD_INDEX_OFFSET_ANNOTATION).map_or(Some(0), |it| it.parse().ok()),
            node_selector: node_selector.map(|(key, value)| (key.as_str().into(), value.as_str().into())).collect(),
            is_terminating: metadata.is_deleting(),
            unbound: (!is_bound).then(|| Box::new(unbound())),
        })
    }

    pub(crate) fn is_gated(&self) -> bool {
        self.unbound.as_ref().is_some_and(|unbound| unbound.other_gates.is_some())
    }

    pub(super) fn revision(&self) -> Option<&Revision> {
        self.unbound.as_ref().map(|unbound| &unbound.revision)
    }

    pub(super) fn number(&self, label: &Name) -> Option<u32> {
        self.numbers.iter().find(|(key, _)| key == label).map(|(_, number)| *number)
    }

    pub(super) fn selected(&self, label: &Name) -> Option<&Name> {
        self.node_selector.iter().find(|(key, _)| key == label).map(|(_, value)| value)
    }
}
