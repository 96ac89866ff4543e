//! What the scheduler stores on a Workload so that the next leader decides alike: the kind of pending reason, by which
//! a preemptor keeps its turn, and the depth in a chain of preemptions.
//!
//! Each is the reason of a condition of berth's own. berth 0.1.0 stored both only in messages, and this module is the
//! one place that reads those.

use berth_api::kueue::WorkloadStatus;

use crate::conditions::{ConditionType, StatusReadings, UnreservedReason};
use crate::pending_reason::PendingKind;
use crate::preemption_chain::ChainDepth;

const CHAIN_REASON_PREFIX: &str = "Link";

/// The kind of pending reason that is stored on a Workload without quota.
pub fn pending_kind(status: &WorkloadStatus) -> Option<PendingKind> {
    let unreserved = status.false_condition(ConditionType::QuotaReserved)?;
    // Another program may have changed QuotaReserved since, and left berth's condition behind.
    let stored = status.true_condition(ConditionType::PendingReason);
    let kind = match stored.filter(|it| it.last_transition_time == unreserved.last_transition_time) {
        Some(stored) => PendingKind::parse(&stored.reason),
        None => pending_kind_in_message(&unreserved.message),
    };
    kind.filter(|kind| UnreservedReason::parse(&unreserved.reason) == Some(kind.unreserved_reason()))
}

/// How far down a chain of preemptions a Workload is.
pub fn chain_depth(status: &WorkloadStatus) -> ChainDepth {
    let Some(preempted) = status.true_condition(ConditionType::Preempted) else { return ChainDepth::default() };
    let depth = match status.true_condition(ConditionType::PreemptionChain) {
        Some(stored) => stored.reason.strip_prefix(CHAIN_REASON_PREFIX).and_then(|number| number.parse().ok()),
        None => chain_depth_in_message(&preempted.message),
    };
    depth.map_or(ChainDepth::FIRST_VICTIM, ChainDepth)
}

/// The reason of the `PreemptionChain` condition for a depth. The first victim of a chain is the usual case, and gets
/// no such condition.
pub(crate) fn chain_reason(depth: ChainDepth) -> Option<String> {
    (depth > ChainDepth::FIRST_VICTIM).then(|| format!("{CHAIN_REASON_PREFIX}{}", depth.0))
}

/// Reads a message of `QuotaReserved=False` that 0.1.0 wrote. These words are fixed, whatever berth writes today.
fn pending_kind_in_message(message: &str) -> Option<PendingKind> {
    Some(match message.split_once(':')?.0 {
        "Short of quota" => PendingKind::ShortOfQuota,
        "Behind in the queue" => PendingKind::BehindInQueue,
        "Waiting for preemption" => PendingKind::AwaitingPreemption,
        "Waiting for pods" => PendingKind::AwaitingOthersPods,
        "Over budget" => PendingKind::OverBudget,
        "Can never fit" => PendingKind::NeverFits,
        "Namespace not allowed" => PendingKind::NamespaceNotAllowed,
        "Queue missing" => PendingKind::QueueMissing,
        "Queue inactive" => PendingKind::QueueInactive,
        "Invalid" => PendingKind::Invalid,
        "Not supported" => PendingKind::Unsupported,
        "Admission gated" => PendingKind::AdmissionGated,
        "Backing off" => PendingKind::BackingOff,
        "Held" => PendingKind::Held,
        "Deactivated" => PendingKind::Deactivated,
        _ => return None,
    })
}

/// Reads a message of `Preempted=True` that 0.1.0 wrote, which ends as in `; link 3 of a chain of preemptions`.
fn chain_depth_in_message(message: &str) -> Option<u32> {
    message.rsplit_once("; link ")?.1.split(' ').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const EARLIER: &str = "2026-01-01T00:00:00Z";
    const LATER: &str = "2026-01-01T00:00:09Z";

    fn status(rows: &[[&str; 5]]) -> WorkloadStatus {
        let condition = |[r#type, status, reason, message, time]: &[&str; 5]| json!({"type": r#type, "status": status, "reason": reason, "message": message, "lastTransitionTime": time});
        serde_json::from_value(json!({"conditions": rows.iter().map(condition).collect::<Vec<_>>()})).unwrap()
    }

    #[test]
    fn the_kind_of_wait_comes_from_its_condition_and_else_from_an_older_message() {
        let unreserved = |reason, message| ["QuotaReserved", "False", reason, message, LATER];
        let stored = |time| ["berth.dev/PendingReason", "True", "AwaitingPreemption", "", time];
        let preempting = Some(PendingKind::AwaitingPreemption);
        for (conditions, expected) in [
            (&[unreserved("Pending", "Short of quota: reworded"), stored(LATER)][..], preempting),
            (&[unreserved("Pending", "Waiting for preemption: 2 evicted Workloads have yet to")], preempting),
            (&[unreserved("Pending", "couldn't assign flavors to pod set main: insufficient quota")], None),
            (&[unreserved("Pending", "Another program's words"), stored(EARLIER)], None),
            (&[unreserved("OnHold", ""), stored(LATER)], None),
            (&[["QuotaReserved", "True", "QuotaReserved", "", LATER], stored(LATER)], None),
        ] {
            assert_eq!(pending_kind(&status(conditions)), expected, "{conditions:?}");
        }
    }

    #[test]
    fn the_depth_comes_from_its_condition_and_else_from_an_older_message() {
        let preempted = |status, message| ["Preempted", status, "InClusterQueue", message, LATER];
        let stored = ["berth.dev/PreemptionChain", "True", "Link5", "", LATER];
        let older = "Preempted by Workload team/a, which goes first; link 3 of a chain of preemptions";
        for (conditions, expected) in [
            (&[preempted("True", older), stored][..], 5),
            (&[preempted("True", older)], 3),
            (&[preempted("True", "Preempted by Workload team/a")], 1),
            (&[preempted("False", older), stored], 0),
        ] {
            assert_eq!(chain_depth(&status(conditions)), ChainDepth(expected), "{conditions:?}");
        }
    }
}
