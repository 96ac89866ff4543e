//! The cohort trees with their quota and usage, as the plugin shows them.

use std::collections::BTreeSet;

use berth_api::Name;
use berth_api::kueue::CLUSTER_QUEUE;
use berth_api::meta::{Key, Kind};
use berth_workload::resources::{Amount, FlavorResource, UNLIMITED, amount, quantity};
use serde::{Deserialize, Deserializer, Serialize};

use crate::catalog::Catalog;
use crate::explanation::QuotaHolder;
use crate::layout::active_queue_behind;
use crate::queue_states::QueueStates;
use crate::scheduler::cache::Cache;
use crate::scheduler::quota_tree::QuotaNodeId;

/// `ClusterQueue` or `Cohort`.
type KindName = &'static str;

fn kind_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<KindName, D::Error> {
    Ok(if String::deserialize(deserializer)? == CLUSTER_QUEUE.name { CLUSTER_QUEUE.name } else { "Cohort" })
}

/// A ClusterQueue, or a cohort with the sums of all below it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaNodeOverview {
    #[serde(deserialize_with = "kind_name")]
    pub kind: KindName,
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
#[derive(Clone, Debug, Serialize, Deserialize)]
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
        let [nominal, used, borrowed, lent] = amounts.map(|amount| amount_text(&flavor_resource.resource, amount));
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

/// What one LocalQueue holds of a resource, and how much more it could get now without preempting.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Headroom {
    pub local_queue: String,
    pub cluster_queue: Name,
    pub flavor: Name,
    pub resource: Name,
    pub used: String,
    /// Its ClusterQueue's free quota, with what that can borrow.
    pub free: String,
    /// The most that its ClusterQueue could have if nothing else ran.
    pub at_most: String,
}

/// The headroom of a LocalQueue in each resource of its ClusterQueue.
pub fn headroom(local_queue: &Key, states: &QueueStates, catalog: &Catalog) -> Vec<Headroom> {
    let (queues, tree) = (states.cache.cluster_queues(), states.cache.quota_tree());
    let Some(queue) = catalog.cluster_queue_of(local_queue).and_then(|name| queues.by_name.get(name)) else {
        return Vec::new();
    };
    let totals = states.queue_usage().local_queues.get(local_queue);
    let of_resource = |it: &FlavorResource| {
        let text = |amount| amount_text(&it.resource, amount);
        Headroom {
            local_queue: local_queue.name.to_string(),
            cluster_queue: queue.name.clone(),
            flavor: it.flavor.clone(),
            resource: it.resource.clone(),
            used: text(totals.map_or(0, |totals| totals.reserved.get(it))),
            free: text(tree.available(queue.node, it)),
            at_most: text(tree.potential_available(queue.node, it)),
        }
    };
    tree.flavor_resources(queue.node).map(of_resource).collect()
}

fn amount_text(resource: &str, amount: Amount) -> String {
    if amount >= UNLIMITED { "unlimited".into() } else { quantity(resource, amount).to_string() }
}

impl QuotaNodeOverview {
    /// Works the numbers out from their text, in an overview that has been read from JSON.
    pub fn restore_amounts(&mut self) {
        for ResourceOverview { resource, nominal, used, borrowed, lent, amounts, .. } in &mut self.resources {
            *amounts =
                [nominal, used, borrowed, lent].map(|text| text.parse().map_or(UNLIMITED, |it| amount(resource, it)));
        }
        self.members.iter_mut().for_each(Self::restore_amounts);
    }
}
