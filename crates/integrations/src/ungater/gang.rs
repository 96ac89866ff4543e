//! The pods of one Workload, and the topology assignments that they are measured against.

use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::PodSetAssignment;
use berth_api::meta::Revision;
use berth_workload::contract::StartClearance;
use berth_workload::topology::Placement;
use foldhash::HashSet;

use super::allotment::Allotment;
use super::leaves::Leaves;
use super::ranking::Ranking;
use crate::gate_removal::GateRemovals;

#[derive(Default)]
pub(super) struct Gang {
    /// The names of its pods.
    pub members: HashSet<Arc<str>>,
    /// `None` until its Workload has been cleared to start in this term, and once that has lost its quota.
    pub plan: Option<Box<Plan>>,
}

/// The placed pod sets of one version of a Workload.
pub(super) struct Plan {
    pub workload: Revision,
    /// Whether that version is still the latest, and nothing is about to change it.
    pub is_cleared: bool,
    pub removals: GateRemovals,
    pub allotments: Vec<(Name, Allotment)>,
}

impl Gang {
    pub(super) fn allotment_mut(&mut self, pod_set: &Name) -> Option<&mut Allotment> {
        self.plan.as_mut()?.allotments.iter_mut().find(|(name, _)| name == pod_set).map(|(_, allotment)| allotment)
    }

    pub(super) fn is_cleared(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.is_cleared)
    }
}

impl Plan {
    /// The plan of a Workload, with no pod counted yet. An assignment that cannot be read is left out, and named in
    /// `faults`.
    pub(super) fn new(clearance: &StartClearance, faults: &mut Vec<String>) -> Self {
        let (workload, admission) = (clearance.workload(), clearance.admission());
        let allotment = |assignment: &PodSetAssignment| {
            let placement = Placement::decode(assignment.topology_assignment.as_ref()?);
            let unreadable =
                |why| format!("the topologyAssignment of pod set {} cannot be read: {why}", assignment.name);
            let placement = placement.map_err(|why| faults.push(unreadable(why))).ok()?;
            let leaves = Leaves::new(placement, &clearance.status().unhealthy_nodes);
            Some((assignment.name.clone(), Allotment::new(leaves, Ranking::of(workload, admission, assignment))))
        };
        Self {
            workload: workload.revision.clone(),
            is_cleared: true,
            removals: GateRemovals::of(clearance),
            allotments: admission.pod_set_assignments.iter().filter_map(allotment).collect(),
        }
    }

    /// Whether both give every pod the same place.
    pub(super) fn has_same_places(&self, other: &Self) -> bool {
        fn places((pod_set, allotment): &(Name, Allotment)) -> (&Name, &Leaves, &Option<Ranking>) {
            (pod_set, &allotment.leaves, &allotment.ranking)
        }
        self.allotments.iter().map(places).eq(other.allotments.iter().map(places))
    }
}
