//! Taints and tolerations, by the rules of Kubernetes.

use berth_api::pod::{Taint, Toleration};

/// Whether a taint keeps away the pods that do not tolerate it, and is more than a preference.
pub fn repels(taint: &Taint) -> bool {
    taint.effect != "PreferNoSchedule"
}

/// Whether a toleration matches a taint.
pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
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
