//! The placements of a stored reservation: reading them from its admission, and writing new ones into it.

use berth_api::Name;
use berth_api::kueue::{Admission, DelayedTopologyRequest, PodSetAssignment};
use berth_workload::pod_sets::PodSet;
use berth_workload::record::WorkloadRecord;
use berth_workload::requests::{RequestDefaults, on_node};
use berth_workload::topology::{PlacedPodSet, Placement, Placements};

use crate::catalog::Catalog;

/// The room on nodes that an admission holds. A pod set whose pods have all done their work holds none.
///
/// One whose template or assignment cannot be read is left out too. Its bound pods then count by themselves.
pub(crate) fn stored_placements(
    record: &WorkloadRecord,
    admission: &Admission,
    reclaimable: impl Fn(&PodSet) -> u32,
    defaults: &RequestDefaults,
    catalog: &Catalog,
) -> Placements {
    let placed = |assignment: &PodSetAssignment| {
        let stored = assignment.topology_assignment.as_ref()?;
        let set = record.pod_sets.iter().find(|set| set.name == assignment.name && reclaimable(set) < set.count)?;
        Some(PlacedPodSet {
            name: set.name.clone(),
            flavor: topology_flavor(assignment, catalog)?.clone(),
            per_pod: on_node(&defaults.complete(set.shape.as_ref().ok()?)),
            placement: Placement::decode(stored).ok()?,
        })
    };
    let placements: Vec<_> = admission.pod_set_assignments.iter().filter_map(placed).collect();
    if placements.is_empty() { Placements::default() } else { placements.into() }
}

/// The flavor that a pod set is placed in. If that has been deleted, any of its flavors stands in, since the pods are
/// still on their nodes.
pub(crate) fn topology_flavor<'a>(assignment: &'a PodSetAssignment, catalog: &Catalog) -> Option<&'a Name> {
    let flavors = || assignment.flavors.values();
    flavors().find(|flavor| catalog.topology_of(flavor).is_some()).or_else(|| flavors().next())
}

/// Gives the pod sets of an admission other placements.
pub(crate) fn store_placements(admission: &mut Admission, placements: &Placements) {
    for assignment in &mut admission.pod_set_assignments {
        if let Some(placed) = placements.iter().find(|placed| placed.name == assignment.name) {
            assignment.topology_assignment = Some(placed.placement.encode());
            assignment.delayed_topology_request =
                assignment.delayed_topology_request.and(Some(DelayedTopologyRequest::Ready));
        }
    }
}
