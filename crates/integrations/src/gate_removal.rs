//! The metric of how long after its admission a pod loses a scheduling gate.

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::action::{Sample, Transition};
use berth_workload::conditions::{ConditionType, StatusReadings};
use berth_workload::contract::StartClearance;
use jiff::{SignedDuration, Timestamp};

/// What the samples for the pods of one admitted Workload have in common.
pub(crate) struct GateRemovals {
    cluster_queue: Name,
    local_queue: Key,
    admitted_at: Option<Timestamp>,
}

impl GateRemovals {
    pub(crate) fn of(clearance: &StartClearance) -> Self {
        Self {
            cluster_queue: clearance.admission().cluster_queue.clone(),
            local_queue: clearance.workload().local_queue(),
            admitted_at: clearance.status().since(ConditionType::Admitted),
        }
    }

    pub(crate) fn sample(&self, gate: &'static str, is_group: bool, now: Timestamp) -> Sample {
        let waited = now.duration_since(self.admitted_at.unwrap_or(now)).max(SignedDuration::ZERO);
        Sample {
            cluster_queue: self.cluster_queue.clone(),
            local_queue: self.local_queue.clone(),
            priority_class: Name::default(),
            transition: Transition::GateRemoved { gate, is_group, waited },
        }
    }
}
