//! A cheap test of whether a Workload is short of quota.

use berth_api::Name;
use berth_workload::requests::TotalRequests;
use berth_workload::resources::{Amount, FlavorResource};

use super::cluster_queue::ClusterQueue;
use super::quota_tree::QuotaTree;

/// The most of each resource that is available to a ClusterQueue in any one flavor.
pub(super) struct Headroom(Vec<(Name, Amount)>);

impl Headroom {
    pub(super) fn of(queue: &ClusterQueue, tree: &QuotaTree) -> Self {
        let by_resource = queue.resource_groups.iter().flat_map(|group| {
            group.resources.iter().map(|resource| {
                let available = |(flavor, _): &(Name, _)| {
                    tree.available(queue.node, &FlavorResource { flavor: flavor.clone(), resource: resource.clone() })
                };
                (resource.clone(), group.flavors.iter().map(available).max().unwrap_or(0))
            })
        });
        Self(by_resource.collect())
    }

    /// Whether some pod set, at its minimum count, needs more of one resource than any flavor has. It misses cases: if
    /// it is false, the Workload may still not fit.
    pub(super) fn is_plainly_short_for(&self, requests: &TotalRequests) -> bool {
        let most = |resource: &Name| self.0.iter().find(|(name, _)| name == resource).map_or(0, |(_, most)| *most);
        (requests.pod_sets.iter())
            .any(|set| set.per_pod.iter().any(|(resource, each)| each * Amount::from(set.min_count) > most(resource)))
    }
}
