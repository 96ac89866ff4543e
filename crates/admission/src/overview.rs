//! The cohort trees with their quota and usage, as the plugin shows them.

use std::collections::BTreeSet;

use berth_api::Name;
use berth_workload::resources::{Amount, FlavorResource, UNLIMITED, quantity};
use serde::Serialize;

use crate::queue_states::QueueStates;
use crate::scheduler::cache::Cache;
use crate::scheduler::quota_tree::QuotaNodeId;

/// A ClusterQueue, or a cohort with the sums of all below it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaNodeOverview {
    pub kind: &'static str,
    pub name: Name,
    /// Why the ClusterQueue is inactive, or what is wrong with the Cohort.
    pub problem: Option<String>,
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
pub fn quota_overview(states: &QueueStates) -> Vec<QuotaNodeOverview> {
    let (queues, tree) = (states.cache.cluster_queues(), states.cache.quota_tree());
    let nodes = queues.by_name.values().map(|queue| queue.node).chain(queues.cohorts.values().copied());
    node_overviews(&states.cache, nodes.map(|node| tree.root(node)).collect::<BTreeSet<_>>())
}

fn node_overviews(cache: &Cache, nodes: impl IntoIterator<Item = QuotaNodeId>) -> Vec<QuotaNodeOverview> {
    let mut node_overviews: Vec<_> = nodes.into_iter().map(|node| node_overview(cache, node)).collect();
    node_overviews.sort_by(|one, other| one.name.cmp(&other.name));
    node_overviews
}

fn node_overview(cache: &Cache, node: QuotaNodeId) -> QuotaNodeOverview {
    let (queues, tree) = (cache.cluster_queues(), cache.quota_tree());
    let (name, members) = (tree.name(node), node_overviews(cache, tree.children(node).iter().copied()));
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
    let (kind, problem) = match queues.by_name.get(name).filter(|_| tree.is_queue(node)) {
        Some(queue) => ("ClusterQueue", queue.inactivity.as_ref().map(|problem| format!("It {}", problem.message))),
        None => ("Cohort", queues.cohort_problems.get(name).cloned()),
    };
    let total = |count: fn(&QuotaNodeOverview) -> u32| members.iter().map(count).sum();
    QuotaNodeOverview {
        kind,
        name: name.clone(),
        problem,
        pending_workloads: own.map_or_else(|| total(|it| it.pending_workloads), |totals| totals.pending_count),
        reserving_workloads: own.map_or_else(|| total(|it| it.reserving_workloads), |totals| totals.reserving_count),
        resources: tree.flavor_resources(node).map(resource_overview).collect(),
        members,
    }
}
