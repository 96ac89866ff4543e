//! The check of a pod's tolerations, node selector and node affinity against a flavor's taints and labels.

use berth_api::Name;
use berth_api::kueue::ResourceFlavorSpec;
use berth_api::pod::{NodeSelectorTerm, Taint};
use berth_core::selector::satisfies;
use berth_core::taints::{repels, tolerates};
use berth_workload::pod_sets::Constraints;

/// The reason why a pod set cannot run on a flavor's nodes. Its text follows "cannot use flavor x, because".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(in crate::scheduler) enum NodeMismatch {
    #[error("its pods do not tolerate the flavor's taint {0}")]
    Taint(String),
    #[error("its node selector or affinity does not match the flavor's nodeLabels")]
    Labels,
    #[error("it asks for a topology, and the flavor has no topologyName")]
    NoTopology,
    #[error("it asks for no topology, and the flavor is only for pod sets that do")]
    NoTopologyRequest,
    #[error("it asks for the level {0}, which the flavor's Topology lacks")]
    NoSuchLevel(Name),
    #[error("it asks for slices of the level {slice} within one domain of {outer}, which is narrower")]
    SliceTooWide { slice: Name, outer: Name },
}

/// Checks that a pod may run on a flavor's nodes. Only the label keys that the flavor has are compared, because its
/// nodes may have any others.
pub(super) fn check(flavor: &ResourceFlavorSpec, pod: &Constraints) -> Result<(), NodeMismatch> {
    let is_untolerated = |taint: &&Taint| {
        repels(taint) && !pod.tolerations.iter().chain(&flavor.tolerations).any(|it| tolerates(it, taint))
    };
    if let Some(taint) = flavor.node_taints.iter().find(is_untolerated) {
        return Err(NodeMismatch::Taint(taint.key.clone()));
    }
    let labels = &flavor.node_labels;
    let matches = |term: &NodeSelectorTerm| {
        term.match_expressions.iter().all(|test| !labels.contains_key(&test.key) || satisfies(labels, test))
    };
    let selected = pod.node_selector.iter().all(|(key, value)| labels.get(key).is_none_or(|own| own == value));
    (selected && (pod.affinity.is_empty() || pod.affinity.iter().any(matches)))
        .then_some(())
        .ok_or(NodeMismatch::Labels)
}

/// Whether a pod passes [`check`].
pub(crate) fn allow(flavor: &ResourceFlavorSpec, pod: &Constraints) -> bool {
    check(flavor, pod).is_ok()
}
