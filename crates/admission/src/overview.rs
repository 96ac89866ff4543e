//! The cohort trees with their quota and usage, as the plugin shows them.

use std::collections::BTreeSet;

use berth_api::Name;
use berth_api::kueue::CLUSTER_QUEUE;
use berth_api::meta::{Key, Kind};
use berth_workload::resources::{Amount, FlavorResource, UNLIMITED, quantity};
use serde::Serialize;

use crate::catalog::Catalog;
use crate::explanation::QuotaHolder;
use crate::layout::active_queue_behind;
use crate::queue_states::QueueStates;
use crate::scheduler::cache::Cache;
use crate::scheduler::quota_tree::QuotaNodeId;

/// A ClusterQueue, or a cohort with the sums of all below it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaNodeOverview {
    pub kind: &'static str,
    pub name: Name,
    /// What is wrong with it, such as why a ClusterQueue is inactive.
    pub problem: Option<String>,
    /// Whether it is a ClusterQueue that backfills.
    pub backfill: bool,
    pub pending_workloads: u32,
    pub reserving_workloads: u32,
    pub resources: Vec<ResourceOverview>,
    pub members: Vec<QuotaNodeOverview>,
}

/// The quota and usage of one resource of one flavor, as text.
#[derive(Debug, Serialize)]
pub struct ResourceOverview {
    pub flavor: Name,
    pub resource: Name,
    pub nominal: String,
    pub used: String,
    pub borrowed: String,
    pub lent: String,
    /// The nominal, used, borrowed and lent amounts as numbers, for drawing bars.
    #[serde(skip)]
    pub amounts: [Amount; 4],
}

/// Every cohort tree, and every ClusterQueue that is in none, by name.
pub fn quota_overview(states: &QueueStates, catalog: &Catalog) -> Vec<QuotaNodeOverview> {
    let (queues, tree) = (states.cache.cluster_queues(), states.cache.quota_tree());
    let nodes = queues.by_name.values().map(|queue| queue.node).chain(queues.cohorts.values().copied());
    node_overviews(&states.cache, catalog, nodes.map(|node| tree.root(node)).collect::<BTreeSet<_>>())
}

fn node_overviews(
    cache: &Cache,
    catalog: &Catalog,
    nodes: impl IntoIterator<Item = QuotaNodeId>,
) -> Vec<QuotaNodeOverview> {
    let mut node_overviews: Vec<_> = nodes.into_iter().map(|node| node_overview(cache, catalog, node)).collect();
    node_overviews.sort_by(|one, other| one.name.cmp(&other.name));
    node_overviews
}

fn node_overview(cache: &Cache, catalog: &Catalog, node: QuotaNodeId) -> QuotaNodeOverview {
    let (queues, tree) = (cache.cluster_queues(), cache.quota_tree());
    let (name, members) = (tree.name(node), node_overviews(cache, catalog, tree.children(node).iter().copied()));
    let own = cache.queue_usage().queues.get(name).filter(|_| tree.is_queue(node));
    let resource_overview = |flavor_resource: &FlavorResource| {
        let of_members = members.iter().flat_map(|member| &member.resources);
        let below =
            of_members.filter(|it| (&it.flavor, &it.resource) == (&flavor_resource.flavor, &flavor_resource.resource));
        let sum = |index: usize| below.clone().map(|it| it.amounts[index]).sum::<Amount>();
        let amounts = [
            tree.quota(node, flavor_resource).nominal + sum(0),
            own.map_or(0, |totals| totals.reserved.get(flavor_resource)) + sum(1),
            (tree.usage(node, flavor_resource) - tree.subtree_quota(node, flavor_resource)).max(0),
            tree.lent(node, flavor_resource),
        ];
        let text = |amount| {
            if amount >= UNLIMITED {
                "unlimited".into()
            } else {
                quantity(&flavor_resource.resource, amount).to_string()
            }
        };
        let [nominal, used, borrowed, lent] = amounts.map(text);
        let FlavorResource { flavor, resource } = flavor_resource.clone();
        ResourceOverview { flavor, resource, nominal, used, borrowed, lent, amounts }
    };
    let queue = queues.by_name.get(name).filter(|_| tree.is_queue(node));
    let (kind, problem) = match queue {
        Some(queue) => {
            let inactivity = queue.inactivity.as_ref().map(|problem| format!("It {}", problem.message));
            ("ClusterQueue", inactivity.or_else(|| catalog.backfill_problem(&Key::clusterwide(name)).map(String::from)))
        }
        None => ("Cohort", queues.cohort_problems.get(name).cloned()),
    };
    let total = |count: fn(&QuotaNodeOverview) -> u32| members.iter().map(count).sum();
    QuotaNodeOverview {
        kind,
        name: name.clone(),
        problem,
        backfill: queue.is_some_and(|queue| queue.backfills),
        pending_workloads: own.map_or_else(|| total(|it| it.pending_workloads), |totals| totals.pending_count),
        reserving_workloads: own.map_or_else(|| total(|it| it.reserving_workloads), |totals| totals.reserving_count),
        resources: tree.flavor_resources(node).map(resource_overview).collect(),
        members,
    }
}

/// Why a ClusterQueue or a LocalQueue admits nothing, in words that follow its name. `None` if it is active.
pub fn queue_inactivity(kind: Kind, key: &Key, states: &QueueStates, catalog: &Catalog) -> Option<String> {
    let queues = states.cache.cluster_queues();
    match kind {
        CLUSTER_QUEUE => Some(queues.by_name.get(&*key.name)?.inactivity.as_ref()?.message.clone()),
        _ => Some(active_queue_behind(key, catalog, queues).err()?.message),
    }
}

/// A ClusterQueue that has more of a resource in use than its own quota and its cohort can give it.
pub struct Overdraft {
    pub cluster_queue: Name,
    pub flavor_resource: FlavorResource,
    pub used: Amount,
    /// By how much its usage, or that of its cohort, must fall before it admits any more of that resource.
    pub excess: Amount,
    /// Its Workloads that hold some of the resource.
    pub holders: Vec<QuotaHolder>,
}

/// Every overdraft, by ClusterQueue. Only a cut in quota leads to one.
pub fn overdrafts(states: &QueueStates) -> Vec<Overdraft> {
    let (cache, tree, mut all) = (&states.cache, states.cache.quota_tree(), Vec::new());
    for queue in cache.cluster_queues().by_name.values() {
        let is_overdrawn = |it: &&FlavorResource| tree.borrows(queue.node, it, 0) && tree.balance(queue.node, it) < 0;
        all.extend(tree.flavor_resources(queue.node).filter(is_overdrawn).map(|flavor_resource| {
            let holders = cache.queue_usage().reserving_workloads(&queue.name);
            Overdraft {
                cluster_queue: queue.name.clone(),
                flavor_resource: flavor_resource.clone(),
                used: tree.usage(queue.node, flavor_resource),
                excess: -tree.balance(queue.node, flavor_resource),
                holders: holders.filter(|it| it.usage.get(flavor_resource) > 0).map(|it| (&**it).into()).collect(),
            }
        }));
    }
    all.sort_by(|one, other| one.cluster_queue.cmp(&other.cluster_queue));
    all
}
