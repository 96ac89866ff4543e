//! The domains of one flavor.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use berth_api::Name;
use foldhash::HashMap;

use crate::flavor::TopologyFlavor;
use crate::inventory::Inventory;
use crate::node::NodeRecord;
use crate::site::{Account, Site};

/// The domains of one flavor, as they follow from its nodes' labels.
///
/// A domain is known by its *depth*, which is the length of its path, and its index among the domains of that depth.
/// Those are in path order. The one domain of depth 0 is the whole flavor.
pub(crate) struct DomainTree {
    pub name: Name,
    pub flavor: TopologyFlavor,
    /// The domains of each depth.
    pub tiers: Vec<Vec<Domain>>,
    pub leaves: Vec<Leaf>,
    /// Every resource that one of its nodes has, sorted.
    pub resources: Vec<Name>,
    /// The leaves whose room depends on each account.
    by_account: HashMap<Account, Vec<usize>>,
}

pub(crate) struct Domain {
    pub parent: usize,
    pub children: Range<usize>,
    pub leaves: Range<usize>,
}

pub(crate) struct Leaf {
    pub path: Vec<Name>,
    /// Sorted by name, and never empty.
    pub nodes: Vec<Arc<NodeRecord>>,
    /// The sites, of any flavor, whose pods can be bound to one of its nodes.
    pub sites: Vec<Site>,
}

impl DomainTree {
    pub(crate) fn new(name: &Name, flavor: &TopologyFlavor, inventory: &Inventory) -> Self {
        let leaves = leaves(flavor, inventory);
        let mut by_account: HashMap<_, Vec<_>> = HashMap::default();
        let mut resources = BTreeSet::new();
        for (index, leaf) in leaves.iter().enumerate() {
            let nodes = leaf.nodes.iter().map(|node| Account::Node(node.name.clone()));
            for account in nodes.chain(leaf.sites.iter().cloned().map(Account::Site)) {
                by_account.entry(account).or_default().push(index);
            }
            resources.extend(leaf.nodes.iter().flat_map(|node| node.allocatable.iter()).map(|(resource, _)| resource));
        }
        Self {
            name: name.clone(),
            flavor: flavor.clone(),
            tiers: tiers(&leaves, flavor.levels.len()),
            resources: resources.into_iter().cloned().collect(),
            leaves,
            by_account,
        }
    }

    /// The depth of the leaves.
    pub(crate) fn leaf_depth(&self) -> usize {
        self.flavor.levels.len()
    }

    pub(crate) fn depth_of(&self, level: &Name) -> Option<usize> {
        self.flavor.levels.iter().position(|own| own == level).map(|index| index + 1)
    }

    pub(crate) fn path(&self, depth: usize, domain: usize) -> &[Name] {
        self.leaves.get(self.tiers[depth][domain].leaves.start).map_or(&[], |leaf| &leaf.path[..depth])
    }

    /// The leaves of the domain that has a path.
    pub(crate) fn leaves_under(&self, path: &[Name]) -> Range<usize> {
        let start = self.leaves.partition_point(|leaf| leaf.path.as_slice() < path);
        start..start + self.leaves[start..].partition_point(|leaf| leaf.path.starts_with(path))
    }

    pub(crate) fn leaves_of(&self, account: &Account) -> &[usize] {
        self.by_account.get(account).map_or(&[], Vec::as_slice)
    }

    /// The leaf that a placement in this flavor names.
    pub(crate) fn leaf_at(&self, site: &Site) -> Option<usize> {
        self.leaves_of(&Account::Site(site.clone())).iter().copied().find(|leaf| self.site(*leaf) == *site)
    }

    /// The site by which a placement in this flavor names a leaf.
    pub(crate) fn site(&self, leaf: usize) -> Site {
        let path = &self.leaves[leaf].path;
        match path.last() {
            Some(hostname) if self.flavor.is_by_hostname() => Site::Host(hostname.clone()),
            _ => Site::pool(&self.name, path.clone()),
        }
    }

    /// The position of a resource in [`Self::resources`].
    pub(crate) fn column(&self, resource: &Name) -> Option<usize> {
        self.resources.iter().position(|own| own == resource)
    }
}

fn leaves(flavor: &TopologyFlavor, inventory: &Inventory) -> Vec<Leaf> {
    // A placement could not tell two nodes with one hostname apart, so only the first is offered.
    let is_shadowed = |node: &NodeRecord| {
        let namesakes = node.hostname.iter().flat_map(|hostname| inventory.with_hostname(hostname));
        flavor.is_by_hostname() && namesakes.filter(|it| it.name < node.name).any(|it| flavor.path_of(it).is_some())
    };
    let offered = inventory.nodes().filter(|node| !is_shadowed(node));
    let mut nodes: Vec<_> = offered.filter_map(|node| Some((flavor.path_of(node)?, node))).collect();
    nodes.sort_unstable_by(|(one, first), (other, second)| (one, &first.name).cmp(&(other, &second.name)));
    let leaf = |members: &[(Vec<Name>, &Arc<NodeRecord>)]| {
        let nodes: Vec<_> = members.iter().map(|(_, node)| Arc::clone(node)).collect();
        let hosts = nodes.iter().filter_map(|node| node.hostname.clone()).map(Site::Host);
        let sites: BTreeSet<_> = hosts.chain(nodes.iter().flat_map(|node| inventory.pools_of(node))).collect();
        Leaf { path: members[0].0.clone(), sites: sites.into_iter().collect(), nodes }
    };
    nodes.chunk_by(|(one, _), (other, _)| one == other).map(leaf).collect()
}

fn tiers(leaves: &[Leaf], leaf_depth: usize) -> Vec<Vec<Domain>> {
    let mut tiers = vec![vec![Domain { parent: 0, children: 0..0, leaves: 0..leaves.len() }]];
    for depth in 1..=leaf_depth {
        let mut tier = Vec::new();
        for (parent, domain) in tiers[depth - 1].iter_mut().enumerate() {
            let (first_child, mut start) = (tier.len(), domain.leaves.start);
            for run in leaves[domain.leaves.clone()].chunk_by(|one, other| one.path[depth - 1] == other.path[depth - 1])
            {
                tier.push(Domain { parent, children: 0..0, leaves: start..start + run.len() });
                start += run.len();
            }
            domain.children = first_child..tier.len();
        }
        tiers.push(tier);
    }
    tiers
}

/// A set of leaves, which takes no longer to empty than it took to fill.
pub(crate) struct LeafSet {
    members: Vec<usize>,
    is_member: Vec<bool>,
}

impl LeafSet {
    pub(crate) fn new(tree: &DomainTree) -> Self {
        Self { members: Vec::new(), is_member: vec![false; tree.leaves.len()] }
    }

    pub(crate) fn insert(&mut self, leaf: usize) {
        if !std::mem::replace(&mut self.is_member[leaf], true) {
            self.members.push(leaf);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<usize> {
        self.members.pop().inspect(|leaf| self.is_member[*leaf] = false)
    }
}
