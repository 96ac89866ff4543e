//! What is kept of a node, and which pods it takes.

use berth_api::Name;
use berth_api::kueue::HOSTNAME_LABEL;
use berth_api::node::Node;
use berth_api::pod::{NodeSelectorTerm, Taint, Toleration};
use berth_core::quantity::Quantity;
use berth_core::selector::is_met;
use berth_core::taints::{repels, tolerates};
use berth_workload::pod_sets::Constraints;
use berth_workload::resources::amount;

use crate::amounts::Amounts;

/// The parts of a node that bear on placement. A heartbeat changes none of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRecord {
    pub name: Name,
    /// The value of the hostname label, by which placements name the node. It need not be the node's name.
    pub(crate) hostname: Option<Name>,
    /// Sorted by key.
    pub(crate) labels: Box<[(Name, Name)]>,
    /// The taints that keep pods away.
    pub(crate) taints: Box<[Taint]>,
    pub(crate) allocatable: Amounts,
    pub(crate) readiness: Readiness,
    pub(crate) is_cordoned: bool,
}

/// What a node's Ready condition says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    NotReady,
    /// The node has no such condition.
    Unreported,
}

/// The reason why a leaf offers a pod set nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Exclusion {
    #[error("affinity")]
    Affinity,
    #[error("nodeSelector")]
    NodeSelector,
    #[error("resource {0:?}")]
    Resource(Name),
    #[error("taint {0:?}")]
    Taint(String),
    /// It is outside the domain in which lost pods must be replaced, or it has failed.
    #[error("topologyDomain")]
    TopologyDomain,
}

impl NodeRecord {
    pub fn of(node: &Node) -> Self {
        let Node { metadata, spec, status } = node;
        let mut allocatable = Amounts::default();
        for (resource, text) in &status.allocatable {
            allocatable.add(resource, Quantity::try_from(text).map_or(0, |quantity| amount(resource, quantity).max(0)));
        }
        let taints = spec.taints.iter().filter(|taint| repels(taint));
        Self {
            name: Name::from(&*metadata.name),
            hostname: metadata.labels.get(HOSTNAME_LABEL).map(|value| value.as_str().into()),
            labels: metadata.labels.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into())).collect(),
            taints: taints.map(|taint| Taint { time_added: None, ..taint.clone() }).collect(),
            allocatable,
            readiness: match status.conditions.iter().find(|condition| condition.r#type == "Ready") {
                Some(ready) if ready.status == "True" => Readiness::Ready,
                Some(_) => Readiness::NotReady,
                None => Readiness::Unreported,
            },
            is_cordoned: spec.unschedulable,
        }
    }

    pub(crate) fn label(&self, key: &str) -> Option<&Name> {
        let index = self.labels.binary_search_by(|(own, _)| own.as_str().cmp(key)).ok()?;
        Some(&self.labels[index].1)
    }

    pub(crate) fn has_label(&self, key: &str, value: &str) -> bool {
        self.label(key).is_some_and(|own| *own == value)
    }

    /// Whether new pods can be bound to it.
    pub(crate) fn is_schedulable(&self) -> bool {
        self.readiness == Readiness::Ready && !self.is_cordoned
    }

    /// Whether it cannot have failed for any Workload.
    pub(crate) fn is_healthy(&self) -> bool {
        self.readiness == Readiness::Ready && self.taints.is_empty()
    }

    /// Whether it has a taint that the tolerations do not match, or match only for a time.
    pub(crate) fn drives_out<'a>(&self, tolerations: impl Iterator<Item = &'a Toleration> + Clone) -> bool {
        let is_lasting =
            |it: &Toleration, taint: &Taint| it.toleration_seconds.is_none() || taint.effect != "NoExecute";
        self.taints.iter().any(|taint| !tolerations.clone().any(|it| tolerates(it, taint) && is_lasting(it, taint)))
    }

    /// Why a pod cannot run here, whatever is free. The pod has its flavor's tolerations beside its own.
    pub(crate) fn exclusion(&self, pod: &Constraints, of_flavor: &[Toleration]) -> Option<Exclusion> {
        let is_tolerated = |taint| pod.tolerations.iter().chain(of_flavor).any(|it| tolerates(it, taint));
        if let Some(Taint { key, value, effect, .. }) = self.taints.iter().find(|taint| !is_tolerated(taint)) {
            let sign = if value.is_empty() { "" } else { "=" };
            Some(Exclusion::Taint(format!("{key}{sign}{value}:{effect}")))
        } else if !pod.node_selector.iter().all(|(key, value)| self.has_label(key, value)) {
            Some(Exclusion::NodeSelector)
        } else if !pod.affinity.is_empty() && !pod.affinity.iter().any(|term| self.matches(term)) {
            Some(Exclusion::Affinity)
        } else {
            None
        }
    }

    /// Whether it matches a term of a node affinity. An empty term matches no node.
    fn matches(&self, term: &NodeSelectorTerm) -> bool {
        let NodeSelectorTerm { match_expressions, match_fields } = term;
        !(match_expressions.is_empty() && match_fields.is_empty())
            && match_expressions.iter().all(|test| is_met(test, self.label(&test.key).map(Name::as_str)))
            && match_fields.iter().all(|test| is_met(test, (test.key == "metadata.name").then_some(self.name.as_str())))
    }
}
