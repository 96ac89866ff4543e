//! ClusterQueues and cohorts, as the scheduler sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::{Admission, ClusterQueueSpec, QueueingStrategy, ResourceFlavorSpec};
use berth_topology::TopologyFlavor;
use berth_workload::requests::PodSetRequests;
use berth_workload::resources::FlavorResource;

use super::quota_tree::{QuotaNodeId, QuotaTree};

/// All ClusterQueues and cohorts, by name.
#[derive(Default)]
pub(crate) struct ClusterQueues {
    pub by_name: foldhash::HashMap<Name, ClusterQueue>,
    /// The node of each cohort, including those that are named but have no Cohort object. Cohorts that are their own
    /// ancestor, or lie below one that is, are left out.
    pub cohorts: BTreeMap<Name, QuotaNodeId>,
    /// The error in each invalid Cohort object. Cohorts have no conditions to show it in.
    pub cohort_problems: BTreeMap<Name, String>,
    /// The flavors whose Topology exists.
    pub topology_flavors: BTreeMap<Name, TopologyFlavor>,
    /// The ClusterQueues that backfill.
    pub backfilling: Vec<Name>,
}

impl ClusterQueues {
    pub(crate) fn asks_for_usage_order(&self, name: &Name) -> bool {
        self.by_name.get(name).is_some_and(|queue| queue.spec.asks_for_admission_fair_sharing())
    }

    /// The ClusterQueues that share quota with one, or may share nodes with it, in order of name. It is among them.
    pub(crate) fn neighbours(&self, queue: &ClusterQueue, tree: &QuotaTree) -> Vec<&ClusterQueue> {
        let shares_nodes =
            |other: &ClusterQueue| !queue.topology_levels.is_empty() && !other.topology_levels.is_empty();
        let mut all: Vec<_> = self
            .by_name
            .values()
            .filter(|it| tree.root(it.node) == tree.root(queue.node) || shares_nodes(it))
            .collect();
        all.sort_by_key(|queue| &queue.name);
        all
    }

    /// Whether any decision depends on maximum execution times.
    pub(crate) fn read_time_limits(&self) -> bool {
        !self.backfilling.is_empty()
    }

    pub(crate) fn is_active(&self, name: &Name) -> bool {
        self.by_name.get(name).is_some_and(|queue| queue.inactivity.is_none())
    }
}

/// A ClusterQueue's spec, with its flavors resolved and its node in the quota tree.
pub(crate) struct ClusterQueue {
    pub name: Name,
    pub node: QuotaNodeId,
    pub spec: Arc<ClusterQueueSpec>,
    pub resource_groups: Vec<ResolvedResourceGroup>,
    /// The levels of each of its flavors that has a Topology.
    pub topology_levels: BTreeMap<Name, Vec<Name>>,
    /// Those of them whose nodes an admission check asks for. Pods are placed in these only by the second pass.
    pub delayed_flavors: BTreeSet<Name>,
    /// Whether it keeps quota for its first Workload, and lets others by that cannot delay it.
    pub backfills: bool,
    /// The reason why it admits nothing, if it is inactive. It then still lends its quota, and its Workloads cannot be
    /// preempted.
    pub inactivity: Option<Inactivity>,
}

/// One of a ClusterQueue's `resourceGroups`: the resources that it covers, and its flavors with their specs, in order.
pub(crate) struct ResolvedResourceGroup {
    pub resources: Vec<Name>,
    pub flavors: Vec<(Name, Arc<ResourceFlavorSpec>)>,
}

/// The reason and message of a queue's `Active=False`. The message follows the name of the queue, as in "is stopped".
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Inactivity {
    pub reason: InactiveReason,
    pub message: String,
}

berth_workload::stored_names! {
    /// The reason of a queue's `Active=False`.
    InactiveReason {
        Terminating,
        Stopped,
        InvalidSpec,
        InvalidCohort,
        UnsupportedFeature,
        FlavorNotFound,
        TopologyNotFound,
        AdmissionCheckNotFound,
        AdmissionCheckInactive,
        /// The LocalQueue itself does not exist, so only its Workloads show this.
        NotFound,
        ClusterQueueDoesNotExist,
        ClusterQueueIsInactive,
    }
}

impl Inactivity {
    pub(crate) fn new(reason: InactiveReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// Several problems as one. It has the reason of the first, and names each once.
    pub(crate) fn of_all(problems: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut named = BTreeSet::new();
        let distinct = problems.into_iter().filter(|problem| named.insert(problem.message.clone()));
        distinct.reduce(|all, next| Self { message: all.message + "; it " + &next.message, ..all })
    }
}

impl ClusterQueue {
    /// Whether no Workload may go ahead of the first. Backfill takes the place of either strategy.
    pub(crate) fn is_strict_fifo(&self) -> bool {
        self.spec.queueing_strategy == QueueingStrategy::StrictFIFO && !self.backfills
    }

    /// Whether a pod set is placed on nodes: if it asks to be, or if all flavors have a Topology.
    pub(crate) fn places(&self, set: &PodSetRequests) -> bool {
        let mut flavors = self.resource_groups.iter().flat_map(|group| &group.flavors);
        set.topology.is_some()
            || (!self.topology_levels.is_empty() && flavors.all(|(_, spec)| spec.topology_name.is_some()))
    }

    /// Each flavor in the spec's order, with its resources in order of name.
    pub(crate) fn flavor_resources(&self) -> Vec<(&Name, BTreeSet<FlavorResource>)> {
        let mut listed: Vec<(&Name, BTreeSet<FlavorResource>)> = Vec::new();
        for flavor in self.spec.resource_groups.iter().flat_map(|group| &group.flavors) {
            let flavor_resources = flavor
                .resources
                .iter()
                .map(|it| FlavorResource { flavor: flavor.name.clone(), resource: it.name.clone() });
            match listed.iter_mut().find(|(name, _)| **name == flavor.name) {
                Some((_, earlier)) => earlier.extend(flavor_resources),
                None => listed.push((&flavor.name, flavor_resources.collect())),
            }
        }
        listed
    }

    /// The admission checks that apply to an admission. Without one, those that will apply whichever flavor is chosen.
    pub(crate) fn checks(&self, admission: Option<&Admission>) -> BTreeSet<Name> {
        self.checks_where(|only| match admission {
            Some(given) => {
                given.pod_set_assignments.iter().flat_map(|it| it.flavors.values()).any(|it| only.contains(it))
            }
            None => self.flavor_resources().iter().all(|(flavor, _)| only.contains(flavor)),
        })
    }

    /// The resources that its spec covers, even while a flavor is missing.
    pub(crate) fn covered_resources(&self) -> BTreeSet<&Name> {
        self.spec.resource_groups.iter().flat_map(|group| &group.covered_resources).collect()
    }

    /// The admission checks that are for all flavors, and those whose `onFlavors` satisfies `applies`.
    pub(crate) fn checks_where(&self, applies: impl Fn(&[Name]) -> bool) -> BTreeSet<Name> {
        let rules = self.spec.admission_checks_strategy.iter().flat_map(|strategy| &strategy.admission_checks);
        let applying = rules.filter(|rule| rule.on_flavors.is_empty() || applies(&rule.on_flavors));
        applying.map(|rule| rule.name.clone()).collect()
    }
}
