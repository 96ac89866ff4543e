//! Whether a pod may run on a flavor's nodes.

use berth_api::kueue::ResourceFlavorSpec;
use berth_api::pod::{NodeSelectorTerm, Taint, Toleration};
use berth_core::selector::satisfies;
use berth_workload::pod_sets::Constraints;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error("has the taint {0}, which is not tolerated")]
    Taint(String),
    #[error("does not match the node selector or affinity")]
    Labels,
    #[error("a Budget has too little left of")]
    Budget,
}

/// Only the keys that the flavor has are compared: its nodes may have any others.
pub(super) fn check(flavor: &ResourceFlavorSpec, pod: &Constraints) -> Result<(), Mismatch> {
    let repels = |taint: &&Taint| {
        taint.effect != "PreferNoSchedule"
            && !pod.tolerations.iter().chain(&flavor.tolerations).any(|it| tolerates(it, taint))
    };
    if let Some(taint) = flavor.node_taints.iter().find(repels) {
        return Err(Mismatch::Taint(taint.key.clone()));
    }
    let labels = &flavor.node_labels;
    let matches = |term: &NodeSelectorTerm| {
        term.match_expressions.iter().all(|test| !labels.contains_key(&test.key) || satisfies(labels, test))
    };
    let selected = pod.node_selector.iter().all(|(key, value)| labels.get(key).is_none_or(|own| own == value));
    (selected && (pod.affinity.is_empty() || pod.affinity.iter().any(matches))).then_some(()).ok_or(Mismatch::Labels)
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let compared = || Some(taint.value.parse::<i64>().ok()?.cmp(&toleration.value.parse().ok()?));
    (toleration.effect.is_empty() || toleration.effect == taint.effect)
        && (toleration.key.is_empty() || toleration.key == taint.key)
        && match toleration.operator.as_str() {
            "" | "Equal" => toleration.value == taint.value,
            "Exists" => true,
            "Gt" => compared().is_some_and(|order| order.is_gt()),
            "Lt" => compared().is_some_and(|order| order.is_lt()),
            _ => false,
        }
}
