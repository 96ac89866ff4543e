//! Which nodes of a placement have failed.

use berth_api::Name;
use berth_api::pod::Toleration;
use berth_workload::topology::PlacedPodSet;

use crate::inventory::Inventory;
use crate::node::{NodeRecord, Readiness};
use crate::site::Site;
use crate::usage::holding::Holding;

/// The hostnames of a pod set's nodes that have failed for it.
///
/// A node that is not ready, or that has a taint which drives the pods out, has failed only once no live pod of the
/// Workload is left on it. Until then it may recover, and nothing is lost.
pub(crate) fn failed_nodes(
    set: &PlacedPodSet,
    tolerations: &[Toleration],
    holding: Option<&Holding>,
    inventory: &Inventory,
) -> Vec<Name> {
    let of_flavor = inventory.flavors.get(&set.flavor).map_or(&[][..], |flavor| &flavor.tolerations);
    let has_failed = |node: &NodeRecord| match node.readiness {
        Readiness::Unreported => true,
        Readiness::Ready if !node.drives_out(tolerations.iter().chain(of_flavor)) => false,
        _ => !holding.is_some_and(|holding| holding.has_live_pod_on(&node.name)),
    };
    let failed = |(site, _)| match site {
        Site::Host(hostname) => inventory.with_hostname(&hostname).iter().all(|it| has_failed(it)).then_some(hostname),
        Site::Pool(_) => None,
    };
    Site::all_of(set).filter_map(failed).collect()
}
