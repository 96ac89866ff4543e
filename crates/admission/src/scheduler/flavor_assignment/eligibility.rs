//! All that can keep a pod set from a flavor, apart from quota and room.

use berth_api::Name;
use berth_api::kueue::ResourceFlavorSpec;
use berth_workload::requests::PodSetRequests;
use berth_workload::topology::TopologyRequest;

use super::assignment::FlavorRejection;
use super::node_constraints::{self, NodeMismatch};
use crate::scheduler::cluster_queue::{ClusterQueue, ResolvedResourceGroup};

pub(super) fn check(
    set: &PodSetRequests,
    (flavor, spec): (&Name, &ResourceFlavorSpec),
    group: &ResolvedResourceGroup,
    queue: &ClusterQueue,
) -> Result<(), FlavorRejection> {
    let held = |resource| set.held.as_ref()?.flavors.get(resource);
    if let Some(held) = group.resources.iter().find_map(held).filter(|held| *held != flavor) {
        return Err(FlavorRejection::NotHeld { flavor: flavor.clone(), held: held.clone() });
    }
    node_constraints::check(spec, &set.constraints)
        .and_then(|()| check_topology(set, flavor, group, queue))
        .map_err(|mismatch| FlavorRejection::Nodes { flavor: flavor.clone(), mismatch })?;
    if set.over_budget_flavors.contains(flavor) {
        return Err(FlavorRejection::OverBudget { flavor: flavor.clone() });
    }
    Ok(())
}

fn check_topology(
    set: &PodSetRequests,
    flavor: &Name,
    group: &ResolvedResourceGroup,
    queue: &ClusterQueue,
) -> Result<(), NodeMismatch> {
    let draws_on_group = || set.per_pod_on_node().iter().any(|(resource, _)| group.resources.contains(resource));
    match (&set.topology, queue.topology_levels.get(flavor)) {
        (Some(request), Some(levels)) => check_levels(request, levels),
        (Some(_), None) if draws_on_group() => Err(NodeMismatch::NoTopology),
        (None, Some(_)) if !queue.places(set) => Err(NodeMismatch::NoTopologyRequest),
        _ => Ok(()),
    }
}

/// Checks that a Topology has each level that a request names, and none of them above the one before.
fn check_levels(request: &TopologyRequest, levels: &[Name]) -> Result<(), NodeMismatch> {
    let mut outer = 0;
    for level in request.levels() {
        let depth = levels.iter().position(|it| it == level).ok_or_else(|| NodeMismatch::NoSuchLevel(level.clone()))?;
        if depth < outer {
            return Err(NodeMismatch::SliceTooWide { slice: level.clone(), outer: levels[outer].clone() });
        }
        outer = depth;
    }
    Ok(())
}
