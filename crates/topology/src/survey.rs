//! Descriptions of one flavor's room, for explanations and metrics. No decision depends on them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::pod_sets::Constraints;
use berth_workload::resources::Amount;
use berth_workload::topology::PlacedPodSet;
use foldhash::HashSet;

use crate::amounts::{Amounts, POD_SLOT};
use crate::free_room::{FreeRoom, Room};
use crate::node::{Exclusion, NodeRecord};
use crate::site::Site;
use crate::usage::holdings::Holdings;

/// One flavor's domains and their usage, as they are now.
pub(crate) struct Survey<'a> {
    pub free: &'a FreeRoom,
    pub holdings: &'a Holdings,
}

/// One domain, with all that lie inside it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DomainRoom {
    /// Its label values from the top level down. The whole flavor has none.
    pub path: Vec<Name>,
    pub nodes: usize,
    pub allocatable: Amounts,
    /// What can be given out at once, summed over its leaves.
    pub free: Amounts,
    /// In path order.
    pub children: Vec<Self>,
}

/// Something that takes room in a domain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Occupant {
    pub who: Occupier,
    pub takes: Amounts,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occupier {
    /// A Workload with a placement there.
    Workload(Key),
    /// The pods that name a Workload which has no placement there, as after it has finished.
    LeftoverPods(Key),
    /// A pod that was not placed in a Topology.
    Pod(Key),
}

/// A leaf whose nodes have room for its pods in sum, but cannot take them one by one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnbindablePods {
    pub pod_set: Name,
    pub path: Vec<Name>,
    pub placed: u32,
    /// The most pods that its nodes can take.
    pub bindable: u32,
    /// How many of its nodes take none, by reason.
    pub excluded: BTreeMap<Exclusion, usize>,
}

impl fmt::Display for UnbindablePods {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pod_set, placed, bindable, .. } = self;
        let path = self.path.iter().map(Name::as_str).collect::<Vec<_>>().join("/");
        write!(formatter, "pod set {pod_set} has {placed} pod(s) placed in {path}, whose nodes can run {bindable}")?;
        let counts: Vec<_> = self.excluded.iter().map(|(reason, count)| format!("{reason}: {count}")).collect();
        if !counts.is_empty() {
            write!(formatter, " (nodes excluded by {})", counts.join(", "))?;
        }
        write!(formatter, ". Add kubernetes.io/hostname to the Topology's levels to have each node checked")
    }
}

impl Survey<'_> {
    pub(crate) fn domain_at(&self, path: &[Name]) -> Option<DomainRoom> {
        let tree = &self.free.tree;
        let index = (0..tree.tiers.get(path.len())?.len()).find(|index| tree.path(path.len(), *index) == path)?;
        Some(self.domain(path.len(), index))
    }

    pub(crate) fn enclosing_domain(&self, set: &PlacedPodSet) -> Vec<(Name, Name)> {
        let tree = &self.free.tree;
        let paths = Site::all_of(set).map(|(site, _)| tree.leaf_at(&site).map_or(&[][..], |it| &tree.leaves[it].path));
        let shared =
            paths.reduce(|shared, path| &shared[..shared.iter().zip(path).take_while(|(a, b)| a == b).count()]);
        tree.flavor.levels.iter().cloned().zip(shared.unwrap_or_default().iter().cloned()).collect()
    }

    fn domain(&self, depth: usize, index: usize) -> DomainRoom {
        let tree = &self.free.tree;
        let domain = &tree.tiers[depth][index];
        let nodes = || self.nodes(domain.leaves.clone());
        let mut free = Amounts::default();
        domain.leaves.clone().for_each(|leaf| free.add_times(&self.free.amounts(leaf, Room::Now), 1));
        DomainRoom {
            path: tree.path(depth, index).to_vec(),
            nodes: nodes().count(),
            allocatable: nodes().flat_map(|node| node.allocatable.iter()).collect(),
            free,
            children: domain.children.clone().map(|child| self.domain(depth + 1, child)).collect(),
        }
    }

    fn nodes(&self, leaves: Range<usize>) -> impl Iterator<Item = &NodeRecord> {
        self.free.tree.leaves[leaves].iter().flat_map(|leaf| &leaf.nodes).map(|node| &**node)
    }

    pub(crate) fn largest_gangs(&self, resource: &Name) -> Vec<(Name, Amount)> {
        let tree = &self.free.tree;
        let columns = tree.column(resource).zip(tree.column(&POD_SLOT));
        let usable = |leaf: usize| {
            let free = |column: usize| self.free.row(leaf)[column].get(Room::Now);
            columns.filter(|(_, slots)| free(*slots) > 0).map_or(0, |(own, _)| Amount::from(free(own).max(0)))
        };
        let largest =
            tree.tiers[1..].iter().map(|tier| tier.iter().map(|it| it.leaves.clone().map(usable).sum()).max());
        tree.flavor.levels.iter().cloned().zip(largest.map(Option::unwrap_or_default)).collect()
    }

    pub(crate) fn occupants(&self, path: &[Name]) -> Vec<Occupant> {
        let leaves = self.free.tree.leaves_under(path);
        let sites: HashSet<&Site> = self.free.tree.leaves[leaves.clone()].iter().flat_map(|leaf| &leaf.sites).collect();
        let nodes: HashSet<&Name> = self.nodes(leaves).map(|node| &node.name).collect();
        let mut occupants = Vec::new();
        for (key, holding) in self.holdings.workloads() {
            let (mut takes, mut bound) = (Amounts::default(), Amounts::default());
            for place in holding.places().iter().filter(|place| sites.contains(&place.site)) {
                takes.add_times(&place.per_pod, place.count.into());
            }
            holding.pods().iter().filter(|pod| nodes.contains(&pod.node)).for_each(|it| bound.add_times(&it.takes, 1));
            let who = if takes.is_empty() { Occupier::LeftoverPods } else { Occupier::Workload };
            takes.add_times(&bound.least(&takes), -1);
            takes.add_times(&bound, 1);
            occupants.extend((!takes.is_empty()).then(|| Occupant { who: who(key.clone()), takes }));
        }
        let others = self.holdings.pods().filter(|(_, pod)| pod.workload.is_none() && nodes.contains(&pod.node));
        occupants
            .extend(others.map(|(key, it)| Occupant { who: Occupier::Pod(key.clone()), takes: (*it.takes).clone() }));
        occupants.sort_unstable_by(|one, other| one.who.cmp(&other.who));
        occupants
    }

    pub(crate) fn unbindable_pods(&self, set: &PlacedPodSet, constraints: &Constraints) -> Option<UnbindablePods> {
        let (tree, pod) = (&self.free.tree, Amounts::of_pod(&set.per_pod));
        Site::all_of(set).filter(|(site, _)| matches!(site, Site::Pool(_))).find_map(|(site, placed)| {
            let leaf = &tree.leaves[tree.leaf_at(&site)?];
            let (mut bindable, mut excluded) = (0, BTreeMap::new());
            for node in &leaf.nodes {
                let mut free = node.allocatable.clone();
                if let Some(usage) = self.holdings.accounts.node(&node.name) {
                    free.add_times(&usage.staying, -1);
                }
                let lacking = || pod.iter().find(|(resource, amount)| free.get(resource) < *amount);
                let exclusion = node.exclusion(constraints, &tree.flavor.tolerations);
                match exclusion.or_else(|| lacking().map(|(resource, _)| Exclusion::Resource(resource.clone()))) {
                    Some(reason) => *excluded.entry(reason).or_default() += 1,
                    None => bindable += free.room_for(&pod),
                }
            }
            let bindable = u32::try_from(bindable).ok().filter(|bindable| *bindable < placed)?;
            Some(UnbindablePods { pod_set: set.name.clone(), path: leaf.path.clone(), placed, bindable, excluded })
        })
    }
}
