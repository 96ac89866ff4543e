//! The forest of cohorts and queues, with what each node owns and uses.

mod entries;
pub(crate) mod share;

use std::collections::BTreeMap;
use std::hash::Hash;

use berth_api::Name;
use berth_workload::resources::{Amount, FlavorResource, UNLIMITED, Usage};

use self::entries::QuotaEntries;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QuotaNodeId(usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Quota {
    pub nominal: Amount,
    pub borrowing_limit: Option<Amount>,
    pub lending_limit: Option<Amount>,
}

/// One pair at one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct QuotaEntry {
    /// `None` where the pair is only used, or only passed up from below.
    quota: Option<Quota>,
    /// The node's own quota and all that its children lend. `None` where nothing at or below it lists the pair.
    subtree: Option<Amount>,
    /// The part of that which is never lent, and so is unknown to the parent.
    local_quota: Amount,
    /// A queue's usage; a cohort's sum of what its children use beyond what they keep.
    usage: Amount,
}

impl QuotaEntry {
    fn subtree_quota(self) -> Amount {
        self.subtree.unwrap_or(0)
    }

    fn local_available(self) -> Amount {
        (self.local_quota - self.usage).max(0)
    }

    fn usage_in_parent(self) -> Amount {
        (self.usage - self.local_quota).max(0)
    }

    fn borrowing_limit(self) -> Amount {
        self.quota.and_then(|quota| quota.borrowing_limit).unwrap_or(UNLIMITED)
    }
}

#[derive(Clone, Debug)]
struct QuotaNode {
    name: Name,
    is_queue: bool,
    parent: Option<QuotaNodeId>,
    children: Vec<QuotaNodeId>,
    height: u32,
    weight: f64,
    /// Those at or below it.
    queues: Vec<QuotaNodeId>,
    entries: QuotaEntries,
    /// Of a cohort: the most that its members could get of each resource, over all flavors.
    lendable: BTreeMap<Name, f64>,
}

/// Made by a [`QuotaTreeBuilder`].
#[derive(Clone, Debug, Default)]
pub(crate) struct QuotaTree {
    nodes: Vec<QuotaNode>,
}

/// A node can only be added below an earlier one, so there are no cycles.
#[derive(Default)]
pub(crate) struct QuotaTreeBuilder(QuotaTree);

pub(crate) struct QuotaNodeSpec {
    pub name: Name,
    pub is_queue: bool,
    pub weight: f64,
    pub quotas: BTreeMap<FlavorResource, Quota>,
}

impl QuotaTreeBuilder {
    pub(crate) fn add(
        &mut self,
        QuotaNodeSpec { name, is_queue, weight, quotas }: QuotaNodeSpec,
        parent: Option<QuotaNodeId>,
    ) -> QuotaNodeId {
        let id = QuotaNodeId(self.0.nodes.len());
        let entry =
            |quota: Quota| QuotaEntry { quota: Some(quota), subtree: Some(quota.nominal), ..QuotaEntry::default() };
        let (children, lendable, mut entries) = (Vec::new(), BTreeMap::new(), QuotaEntries::default());
        quotas.into_iter().for_each(|(flavor_resource, quota)| *entries.entry(&flavor_resource) = entry(quota));
        let queues = Vec::from_iter(is_queue.then_some(id));
        self.0.nodes.push(QuotaNode { name, is_queue, parent, children, height: 0, weight, queues, entries, lendable });
        if let Some(parent) = parent {
            self.0.nodes[parent.0].children.push(id);
        }
        id
    }

    pub(crate) fn finish(self) -> QuotaTree {
        let mut tree = self.0;
        for index in (0..tree.nodes.len()).rev() {
            let (earlier, rest) = tree.nodes.split_at_mut(index);
            let node = &mut rest[0];
            let Some(parent) = node.parent.map(|parent| &mut earlier[parent.0]) else { continue };
            parent.height = parent.height.max(node.height + 1);
            parent.queues.splice(..0, node.queues.iter().copied());
            for (flavor_resource, entry) in node.entries.iter_mut() {
                let lending_limit =
                    entry.quota.and_then(|quota| quota.lending_limit).filter(|limit| *limit < UNLIMITED);
                entry.local_quota = lending_limit.map_or(0, |limit| (entry.subtree_quota() - limit).max(0));
                let above = parent.entries.entry(flavor_resource);
                above.subtree = Some(above.subtree_quota() + entry.subtree_quota() - entry.local_quota);
            }
        }
        tree.count_lendable();
        tree
    }
}

impl QuotaTree {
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

    /// From `node` itself up to its root.
    pub(crate) fn path(&self, node: QuotaNodeId) -> impl Iterator<Item = QuotaNodeId> {
        std::iter::successors(Some(node), |node| self.parent(*node))
    }

    pub(crate) fn root(&self, node: QuotaNodeId) -> QuotaNodeId {
        self.path(node).last().unwrap_or(node)
    }

    pub(crate) fn queues_under(&self, node: QuotaNodeId) -> &[QuotaNodeId] {
        &self.nodes[node.0].queues
    }

    /// The ancestor of `node`, or itself, that is a child of the lowest cohort which also holds `other`.
    pub(crate) fn child_of_common_ancestor(&self, node: QuotaNodeId, other: QuotaNodeId) -> QuotaNodeId {
        self.path(node).take_while(|step| self.path(other).all(|shared| shared != *step)).last().unwrap_or(node)
    }

    fn entry(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> QuotaEntry {
        self.nodes[node.0].entries.get(flavor_resource)
    }

    pub(crate) fn quota(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Quota {
        self.entry(node, flavor_resource).quota.unwrap_or_default()
    }

    pub(crate) fn usage(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        self.entry(node, flavor_resource).usage
    }

    pub(crate) fn add_usage(&mut self, queue: QuotaNodeId, usage: &Usage) {
        usage.iter().for_each(|(flavor_resource, amount)| self.shift(queue, flavor_resource, amount));
    }

    pub(crate) fn remove_usage(&mut self, queue: QuotaNodeId, usage: &Usage) {
        usage.iter().for_each(|(flavor_resource, amount)| self.shift(queue, flavor_resource, -amount));
    }

    fn shift(&mut self, node: QuotaNodeId, flavor_resource: &FlavorResource, amount: Amount) {
        let QuotaNode { entries, parent, .. } = &mut self.nodes[node.0];
        let entry = entries.entry(flavor_resource);
        let before = entry.usage_in_parent();
        entry.usage += amount;
        let passed_up = entry.usage_in_parent() - before;
        if let Some(parent) = parent.filter(|_| passed_up != 0) {
            self.shift(parent, flavor_resource, passed_up);
        }
    }

    /// What `node` could be given now.
    pub(crate) fn available(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        self.balance(node, flavor_resource).max(0)
    }

    /// Negative where quota was lowered below usage.
    fn balance(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        let entry = self.entry(node, flavor_resource);
        let Some(parent) = self.parent(node) else { return entry.subtree_quota() - entry.usage };
        let allowed = entry.subtree_quota() - entry.local_quota - entry.usage_in_parent() + entry.borrowing_limit();
        entry.local_available() + self.balance(parent, flavor_resource).min(allowed)
    }

    /// What `node` could be given if nothing ran.
    pub(crate) fn potential_available(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        let entry = self.entry(node, flavor_resource);
        let Some(parent) = self.parent(node) else { return entry.subtree_quota() };
        (entry.local_quota + self.potential_available(parent, flavor_resource))
            .min(entry.subtree_quota() + entry.borrowing_limit())
    }

    /// The node's own quota, and all that its children lend.
    pub(crate) fn subtree_quota(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        self.entry(node, flavor_resource).subtree_quota()
    }

    /// How much of its quota others use. A pool does not say whose part was taken, so each lender bears its share.
    pub(crate) fn lent(&self, node: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        let Some(parent) = self.parent(node) else { return 0 };
        let idle = |entry: QuotaEntry| (entry.subtree_quota() - entry.usage.max(entry.local_quota)).max(0);
        let siblings = || self.children(parent).iter().map(|child| self.entry(*child, flavor_resource));
        let offered = self.quota(parent, flavor_resource).nominal + siblings().map(idle).sum::<Amount>();
        let borrowed = self.lent(parent, flavor_resource)
            + siblings().map(|entry| (entry.usage - entry.subtree_quota()).max(0)).sum::<Amount>();
        idle(self.entry(node, flavor_resource)).saturating_mul(borrowed.min(offered)).checked_div(offered).unwrap_or(0)
    }

    pub(crate) fn flavor_resources(&self, node: QuotaNodeId) -> impl Iterator<Item = &FlavorResource> {
        self.nodes[node.0].entries.flavor_resources()
    }

    pub(crate) fn fits(&self, queue: QuotaNodeId, usage: &Usage) -> bool {
        usage.iter().all(|(flavor_resource, amount)| amount <= self.available(queue, flavor_resource))
    }

    /// Whether `node` would use more than it owns, with `extra` added.
    pub(crate) fn borrows(&self, node: QuotaNodeId, flavor_resource: &FlavorResource, extra: Amount) -> bool {
        let entry = self.entry(node, flavor_resource);
        entry.usage + extra > entry.subtree_quota()
    }

    /// The lowest node from `queue` upwards that would not borrow with `amount` added. What a node keeps serves first.
    pub(crate) fn lowest_fitting_node(
        &self,
        queue: QuotaNodeId,
        flavor_resource: &FlavorResource,
        mut amount: Amount,
    ) -> Option<QuotaNodeId> {
        self.path(queue).find(|node| {
            let holds = !self.borrows(*node, flavor_resource, amount);
            amount -= self.entry(*node, flavor_resource).local_available();
            holds
        })
    }

    /// 0 within the queue's own quota, else the height of the cohort that would have to lend.
    pub(crate) fn borrowing_level(&self, queue: QuotaNodeId, flavor_resource: &FlavorResource, amount: Amount) -> u32 {
        self.nodes[self.lowest_fitting_node(queue, flavor_resource, amount).unwrap_or_else(|| self.root(queue)).0]
            .height
    }

    /// The lowest node from `queue` upwards that owns enough for all of `usage`.
    pub(crate) fn lowest_node_fitting_all(&self, queue: QuotaNodeId, usage: &Usage) -> Option<QuotaNodeId> {
        let mut left: Vec<(&FlavorResource, Amount)> = usage.iter().collect();
        self.path(queue).find(|node| {
            let owns = left.iter().all(|(flavor_resource, amount)| !self.borrows(*node, flavor_resource, *amount));
            left.iter_mut().for_each(|(flavor_resource, amount)| {
                *amount = (*amount - self.entry(*node, flavor_resource).local_available()).max(0)
            });
            owns
        })
    }
}
