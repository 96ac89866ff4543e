//! What the pending Workloads of each queue ask for, and since when they have waited. Only metrics use it.

use std::collections::BTreeMap;
use std::hash::Hash;

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::record::Second;
use berth_workload::requests::TotalRequests;
use berth_workload::resources::{Amount, FlavorResource};
use foldhash::HashMap;

use crate::scheduler::cluster_queue::{ClusterQueue, ClusterQueues};
use crate::scheduler::flavor_assignment::node_constraints;
use crate::scheduler::queue_usage::CountChange;

/// One pending Workload, as it counts in [`PendingDemand`].
pub(crate) struct Demand<'a> {
    pub local_queue: Key,
    /// Its ClusterQueue, or `None` if its LocalQueue does not exist.
    pub cluster_queue: Option<&'a Name>,
    /// Its requests, or `None` if they are invalid.
    pub requests: Option<&'a TotalRequests>,
    /// `None` while its owner holds it, which is no wait to raise an alert about.
    pub waiting_since: Option<Second>,
}

/// Running sums over the pending Workloads, so that reporting a queue does not visit its Workloads.
///
/// Only the resources that a ClusterQueue covers are summed, since a tenant can request any name. The sums therefore
/// depend on the ClusterQueues and flavors, and must be made anew when those change.
#[derive(Default)]
pub(crate) struct PendingDemand {
    by_cluster_queue: Sums<(Name, Name)>,
    by_flavor: Sums<(Name, FlavorResource)>,
    by_local_queue: Sums<(Key, Name)>,
    /// How many Workloads of each LocalQueue began to wait in each second. `None` stands for all LocalQueues that do
    /// not exist.
    waiting_since: HashMap<Option<Key>, BTreeMap<Second, u32>>,
}

impl PendingDemand {
    /// Adds a Workload to the sums, or subtracts it.
    pub(crate) fn count(&mut self, demand: &Demand, change: CountChange, queues: &ClusterQueues) {
        if let Some(since) = demand.waiting_since {
            self.count_wait(demand.cluster_queue.map(|_| demand.local_queue.clone()), since, change);
        }
        let queue = demand.cluster_queue.and_then(|name| queues.by_name.get(name));
        if let Some((queue, requests)) = queue.zip(demand.requests) {
            self.count_requests(queue, &demand.local_queue, requests, change);
        }
    }

    fn count_wait(&mut self, local_queue: Option<Key>, since: Second, change: CountChange) {
        let counts = self.waiting_since.entry(local_queue.clone()).or_default();
        let count = counts.entry(since).or_default();
        *count = count.saturating_add_signed(change as i32);
        if *count == 0 {
            counts.remove(&since);
        }
        if counts.is_empty() {
            self.waiting_since.remove(&local_queue);
        }
    }

    fn count_requests(
        &mut self,
        queue: &ClusterQueue,
        local_queue: &Key,
        requests: &TotalRequests,
        change: CountChange,
    ) {
        let covered = queue.covered_resources();
        for set in &requests.pod_sets {
            let amounts = covered.iter().map(|resource| (*resource, set.total(resource) * change as Amount));
            for (resource, amount) in amounts.filter(|(_, amount)| *amount != 0) {
                self.by_cluster_queue.add((queue.name.clone(), resource.clone()), amount);
                self.by_local_queue.add((local_queue.clone(), resource.clone()), amount);
            }
            for group in &queue.resource_groups {
                let amounts = group.resources.iter().map(|resource| (resource, set.total(resource) * change as Amount));
                let amounts = amounts.filter(|(_, amount)| *amount != 0);
                for (flavor, _) in group.flavors.iter().filter(|it| node_constraints::allow(&it.1, &set.constraints)) {
                    for (resource, amount) in amounts.clone() {
                        let flavor_resource = FlavorResource { flavor: flavor.clone(), resource: resource.clone() };
                        self.by_flavor.add((queue.name.clone(), flavor_resource), amount);
                    }
                }
            }
        }
    }

    pub(crate) fn of_cluster_queue(&self, queue: &Name, resource: &Name) -> Amount {
        self.by_cluster_queue.get(&(queue.clone(), resource.clone()))
    }

    /// The requests in a ClusterQueue of the pod sets that may run on a flavor's nodes. A pending pod set has no flavor
    /// yet, so it counts under each one that it could get.
    pub(crate) fn of_flavor(&self, queue: &Name, flavor_resource: &FlavorResource) -> Amount {
        self.by_flavor.get(&(queue.clone(), flavor_resource.clone()))
    }

    pub(crate) fn of_local_queue(&self, local_queue: &Key, resource: &Name) -> Amount {
        self.by_local_queue.get(&(local_queue.clone(), resource.clone()))
    }

    /// When the longest wait in a LocalQueue began. With `None`, the longest of those whose LocalQueue does not exist.
    pub(crate) fn waiting_since(&self, local_queue: Option<&Key>) -> Option<Second> {
        self.waiting_since.get(&local_queue.cloned())?.keys().next().copied()
    }
}

/// Amounts by key, without zeros.
struct Sums<K>(HashMap<K, Amount>);

impl<K> Default for Sums<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash> Sums<K> {
    fn get(&self, key: &K) -> Amount {
        self.0.get(key).copied().unwrap_or(0)
    }

    fn add(&mut self, key: K, amount: Amount) {
        let sum = self.0.remove(&key).unwrap_or(0) + amount;
        if sum != 0 {
            self.0.insert(key, sum);
        }
    }
}
