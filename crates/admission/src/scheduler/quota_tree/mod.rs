//! The hierarchy of cohorts and ClusterQueues, with the quota and usage of each.
//!
//! Kueue's counterpart is `pkg/cache/scheduler/resource_node.go`, whose terms are used here.

pub(crate) mod builder;
pub(crate) mod entries;
pub(crate) mod share;

use std::collections::BTreeMap;

use berth_api::Name;
use berth_workload::resources::{Amount, FlavorResource, Usage};

use self::entries::{EntryId, Quota, QuotaEntries, QuotaEntry};
use super::queue_usage::CountChange;

/// A ClusterQueue or cohort in a [`QuotaTree`]. It is valid only for the tree that it came from, and clones of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QuotaNodeId(usize);

impl QuotaNodeId {
    /// The node's position in a list with one item for each of [`QuotaTree::nodes`].
    pub(super) fn index(self) -> usize {
        self.0
    }
}

/// The usage that one entry had before a change, with which [`QuotaTree::restore`] undoes that change.
pub(super) struct SavedUsage {
    node: QuotaNodeId,
    entry: EntryId,
    usage: Amount,
}

/// A ClusterQueue or a cohort.
#[derive(Clone, Debug)]
struct QuotaNode {
    name: Name,
    is_queue: bool,
    parent: Option<QuotaNodeId>,
    children: Vec<QuotaNodeId>,
    /// The number of levels below the node. It is 0 for a ClusterQueue.
    height: u32,
    /// The weight for fair sharing.
    weight: f64,
    /// The ClusterQueues at or below the node.
    queues: Vec<QuotaNodeId>,
    entries: QuotaEntries,
    /// For a cohort, the most that its members could get of each resource, over all flavors. Shares are parts of this.
    lendable: BTreeMap<Name, f64>,
}

/// All cohort trees, and the ClusterQueues without a cohort, each of which is its own root. The `builder` module makes
/// one.
#[derive(Clone, Debug, Default)]
pub(crate) struct QuotaTree {
    nodes: Vec<QuotaNode>,
}

impl QuotaTree {
    pub(super) fn nodes(&self) -> impl Iterator<Item = QuotaNodeId> + use<> {
        (0..self.nodes.len()).map(QuotaNodeId)
    }

    pub(crate) fn name(&self, node: QuotaNodeId) -> &Name {
        &self.nodes[node.0].name
    }

    pub(crate) fn is_queue(&self, node: QuotaNodeId) -> bool {
        self.nodes[node.0].is_queue
    }

    pub(crate) fn parent(&self, node: QuotaNodeId) -> Option<QuotaNodeId> {
        self.nodes[node.0].parent
    }

    pub(crate) fn children(&self, node: QuotaNodeId) -> &[QuotaNodeId] {
        &self.nodes[node.0].children
    }

    /// The nodes from `node` itself up to its root.
    pub(crate) fn path(&self, node: QuotaNodeId) -> impl Iterator<Item = QuotaNodeId> {
        std::iter::successors(Some(node), |node| self.parent(*node))
    }

    pub(crate) fn root(&self, node: QuotaNodeId) -> QuotaNodeId {
        self.path(node).last().unwrap_or(node)
    }

    /// The ClusterQueues at or below a node.
    pub(crate) fn queues_under(&self, node: QuotaNodeId) -> &[QuotaNodeId] {
        &self.nodes[node.0].queues
    }

    /// Whether `node` is `ancestor`, or lies below it.
    pub(super) fn contains(&self, ancestor: QuotaNodeId, node: QuotaNodeId) -> bool {
        self.path(node).any(|step| step == ancestor)
    }

    /// The nodes from `node` upwards that do not contain `other`.
    pub(super) fn path_below_common_ancestor(
        &self,
        node: QuotaNodeId,
        other: QuotaNodeId,
    ) -> impl Iterator<Item = QuotaNodeId> {
        self.path(node).take_while(move |step| !self.contains(*step, other))
    }

    fn entry(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> QuotaEntry {
        self.nodes[node.0].entries.get(flavor_resource)
    }

    /// The quota that the node itself declares.
    pub(crate) fn quota(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Quota {
        self.entry(node, flavor_resource).quota.unwrap_or_default()
    }

    /// A ClusterQueue's usage. For a cohort, what its children use beyond the quota that their lending limits keep
    /// back.
    pub(crate) fn usage(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        self.entry(node, flavor_resource).usage
    }

    /// Changes the usage of a ClusterQueue and its cohorts. `save` is given each figure that is overwritten.
    pub(super) fn count_usage(
        &mut self,
        queue: QuotaNodeId,
        usage: &Usage,
        change: CountChange,
        mut save: impl FnMut(SavedUsage),
    ) {
        for (flavor_resource, amount) in usage.iter() {
            self.change_usage(queue, flavor_resource, amount * change as Amount, &mut save);
        }
    }

    /// Puts back a figure that was overwritten. Figures must be put back in the reverse of the order they were saved
    /// in.
    pub(super) fn restore(&mut self, saved: SavedUsage) {
        self.nodes[saved.node.0].entries.get_mut(saved.entry).usage = saved.usage;
    }

    /// Changes a node's usage, and passes on to its parent the part of the change that its local quota does not cover.
    fn change_usage(
        &mut self,
        node: QuotaNodeId,
        flavor_resource: &FlavorResource,
        change: Amount,
        save: &mut impl FnMut(SavedUsage),
    ) {
        let QuotaNode { entries, parent, .. } = &mut self.nodes[node.0];
        let (id, entry) = entries.get_or_insert(flavor_resource);
        save(SavedUsage { node, entry: id, usage: entry.usage });
        let before = entry.usage_in_parent();
        entry.usage += change;
        let change_in_parent = entry.usage_in_parent() - before;
        if let Some(parent) = parent.filter(|_| change_in_parent != 0) {
            self.change_usage(parent, flavor_resource, change_in_parent, save);
        }
    }

    /// The amount that a node could be given now, from its own quota and by borrowing.
    pub(crate) fn available(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        self.balance(node, flavor_resource).max(0)
    }

    /// The available amount, but negative where quota was lowered below usage.
    pub(crate) fn balance(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        let entry = self.entry(node, flavor_resource);
        let Some(parent) = self.parent(node) else { return entry.subtree_quota() - entry.usage };
        let allowed = entry.subtree_quota() - entry.local_quota - entry.usage_in_parent() + entry.borrowing_limit();
        entry.local_available() + self.balance(parent, flavor_resource).min(allowed)
    }

    /// The amount that a node could be given if nothing were using quota.
    pub(crate) fn potential_available(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        let entry = self.entry(node, flavor_resource);
        let Some(parent) = self.parent(node) else { return entry.subtree_quota() };
        (entry.local_quota + self.potential_available(parent, flavor_resource))
            .min(entry.subtree_quota() + entry.borrowing_limit())
    }

    /// The node's nominal quota plus all that its children may lend.
    pub(crate) fn subtree_quota(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        self.entry(node, flavor_resource).subtree_quota()
    }

    /// The amount of a node's quota that others are using. A cohort does not record whose quota was borrowed, so it is
    /// spread over the lenders in proportion to what each has idle.
    pub(crate) fn lent(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        let Some(parent) = self.parent(node) else { return 0 };
        let idle = |entry: QuotaEntry| (entry.subtree_quota() - entry.usage.max(entry.local_quota)).max(0);
        let siblings = || self.children(parent).iter().map(|child| self.entry(*child, flavor_resource));
        let offered = self.quota(parent, flavor_resource).nominal + siblings().map(idle).sum::<Amount>();
        let borrowed = self.lent(parent, flavor_resource)
            + siblings().map(|entry| (entry.usage - entry.subtree_quota()).max(0)).sum::<Amount>();
        idle(self.entry(node, flavor_resource)).saturating_mul(borrowed.min(offered)).checked_div(offered).unwrap_or(0)
    }

    /// The resources for which a node has quota or has had usage, in order of flavor and resource.
    pub(crate) fn flavor_resources(&self, node: QuotaNodeId) -> impl Iterator<Item = &FlavorResource> {
        self.nodes[node.0].entries.iter().map(|(flavor_resource, _)| flavor_resource)
    }

    /// Whether all of `usage` is available to a ClusterQueue.
    pub(crate) fn fits(&self, queue: QuotaNodeId, usage: &Usage) -> bool {
        usage.iter().all(|(flavor_resource, amount)| amount <= self.available(queue, flavor_resource))
    }

    /// Whether a node would use more than its subtree quota, with `extra` added to its usage.
    pub(crate) fn borrows(&self, node: QuotaNodeId, flavor_resource: &FlavorResource, extra: Amount) -> bool {
        let entry = self.entry(node, flavor_resource);
        entry.usage + extra > entry.subtree_quota()
    }

    /// Whether a node is borrowing any of some resources.
    pub(super) fn borrows_any(&self, node: QuotaNodeId, flavor_resources: &[FlavorResource]) -> bool {
        flavor_resources.iter().any(|flavor_resource| self.borrows(node, flavor_resource, 0))
    }

    pub(super) fn borrows_anything(&self, node: QuotaNodeId) -> bool {
        self.nodes[node.0].entries.iter().any(|(_, entry)| entry.usage > entry.subtree_quota())
    }

    /// The lowest node, from `queue` upwards, that could take `amount` without borrowing. Each node passes up only what
    /// its unused local quota does not cover.
    pub(crate) fn lowest_fitting_node(
        &self,
        queue: QuotaNodeId,
        flavor_resource: &FlavorResource,
        mut amount: Amount,
    ) -> Option<QuotaNodeId> {
        self.path(queue).find(|node| {
            let fits = !self.borrows(*node, flavor_resource, amount);
            amount -= self.entry(*node, flavor_resource).local_available();
            fits
        })
    }

    /// How far up the tree a ClusterQueue would have to borrow for an amount. It is 0 within nominal quota, and
    /// otherwise the height of the lowest cohort that has enough.
    pub(crate) fn borrowing_level(&self, queue: QuotaNodeId, flavor_resource: &FlavorResource, amount: Amount) -> u32 {
        let lender = self.lowest_fitting_node(queue, flavor_resource, amount).unwrap_or_else(|| self.root(queue));
        self.nodes[lender.0].height
    }

    /// The lowest node, from `queue` upwards, that could take all of `usage` without borrowing.
    pub(crate) fn lowest_node_fitting_all(&self, queue: QuotaNodeId, usage: &Usage) -> Option<QuotaNodeId> {
        let mut left: Vec<(&FlavorResource, Amount)> = usage.iter().collect();
        self.path(queue).find(|node| {
            let fits = left.iter().all(|(flavor_resource, amount)| !self.borrows(*node, flavor_resource, *amount));
            for (flavor_resource, amount) in &mut left {
                *amount = (*amount - self.entry(*node, flavor_resource).local_available()).max(0);
            }
            fits
        })
    }
}
