//! The forest of cohorts and queues, with what each node owns and uses.

mod cells;
pub(crate) mod share;

use std::collections::BTreeMap;
use std::hash::Hash;

use berth_api::Name;
use berth_workload::resources::{Amount, FlavorResource, UNLIMITED, Usage};

use self::cells::Cells;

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
struct Cell {
    /// `None` where the pair is only used, or only passed up from below.
    quota: Option<Quota>,
    /// The node's own quota and all that its children lend. `None` where nothing at or below it lists the pair.
    subtree: Option<Amount>,
    /// The part of that which is never lent, and so is unknown to the parent.
    kept: Amount,
    /// A queue's usage; a cohort's sum of what its children use beyond what they keep.
    used: Amount,
}

impl Cell {
    fn owned(self) -> Amount {
        self.subtree.unwrap_or(0)
    }

    fn kept_free(self) -> Amount {
        (self.kept - self.used).max(0)
    }

    fn used_above(self) -> Amount {
        (self.used - self.kept).max(0)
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
    cells: Cells,
    /// Of a cohort: the most that its members could get of each resource, over all flavors.
    lendable: BTreeMap<Name, f64>,
}

/// Made by a [`Builder`].
#[derive(Clone, Debug, Default)]
pub(crate) struct QuotaTree {
    nodes: Vec<QuotaNode>,
}

/// A node can only be added below an earlier one, so there are no cycles.
#[derive(Default)]
pub(crate) struct Builder(QuotaTree);

pub(crate) struct NodeSpec {
    pub name: Name,
    pub is_queue: bool,
    pub weight: f64,
    pub quotas: BTreeMap<FlavorResource, Quota>,
}

impl Builder {
    pub(crate) fn add(
        &mut self,
        NodeSpec { name, is_queue, weight, quotas }: NodeSpec,
        parent: Option<QuotaNodeId>,
    ) -> QuotaNodeId {
        let id = QuotaNodeId(self.0.nodes.len());
        let cell = |quota: Quota| Cell { quota: Some(quota), subtree: Some(quota.nominal), ..Cell::default() };
        let (children, lendable, mut cells) = (Vec::new(), BTreeMap::new(), Cells::default());
        quotas.into_iter().for_each(|(pair, quota)| *cells.entry(&pair) = cell(quota));
        let queues = Vec::from_iter(is_queue.then_some(id));
        self.0.nodes.push(QuotaNode { name, is_queue, parent, children, height: 0, weight, queues, cells, lendable });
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
            for (pair, cell) in node.cells.iter_mut() {
                let lending_limit = cell.quota.and_then(|quota| quota.lending_limit).filter(|limit| *limit < UNLIMITED);
                cell.kept = lending_limit.map_or(0, |limit| (cell.owned() - limit).max(0));
                let above = parent.cells.entry(pair);
                above.subtree = Some(above.owned() + cell.owned() - cell.kept);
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
    pub(crate) fn branch_apart_from(&self, node: QuotaNodeId, other: QuotaNodeId) -> QuotaNodeId {
        self.path(node).take_while(|step| self.path(other).all(|shared| shared != *step)).last().unwrap_or(node)
    }

    fn cell(&self, node: QuotaNodeId, pair: &FlavorResource) -> Cell {
        self.nodes[node.0].cells.get(pair)
    }

    pub(crate) fn quota(&self, node: QuotaNodeId, pair: &FlavorResource) -> Quota {
        self.cell(node, pair).quota.unwrap_or_default()
    }

    pub(crate) fn used(&self, node: QuotaNodeId, pair: &FlavorResource) -> Amount {
        self.cell(node, pair).used
    }

    pub(crate) fn add_usage(&mut self, queue: QuotaNodeId, usage: &Usage) {
        usage.iter().for_each(|(pair, amount)| self.shift(queue, pair, amount));
    }

    pub(crate) fn remove_usage(&mut self, queue: QuotaNodeId, usage: &Usage) {
        usage.iter().for_each(|(pair, amount)| self.shift(queue, pair, -amount));
    }

    fn shift(&mut self, node: QuotaNodeId, pair: &FlavorResource, amount: Amount) {
        let QuotaNode { cells, parent, .. } = &mut self.nodes[node.0];
        let cell = cells.entry(pair);
        let before = cell.used_above();
        cell.used += amount;
        let passed_up = cell.used_above() - before;
        if let Some(parent) = parent.filter(|_| passed_up != 0) {
            self.shift(parent, pair, passed_up);
        }
    }

    /// What `node` could be given now.
    pub(crate) fn free(&self, node: QuotaNodeId, pair: &FlavorResource) -> Amount {
        self.balance(node, pair).max(0)
    }

    /// Negative where quota was lowered below usage.
    fn balance(&self, node: QuotaNodeId, pair: &FlavorResource) -> Amount {
        let cell = self.cell(node, pair);
        let Some(parent) = self.parent(node) else { return cell.owned() - cell.used };
        let allowed = cell.owned() - cell.kept - cell.used_above() + cell.borrowing_limit();
        cell.kept_free() + self.balance(parent, pair).min(allowed)
    }

    /// What `node` could be given if nothing ran.
    pub(crate) fn ceiling(&self, node: QuotaNodeId, pair: &FlavorResource) -> Amount {
        let cell = self.cell(node, pair);
        let Some(parent) = self.parent(node) else { return cell.owned() };
        (cell.kept + self.ceiling(parent, pair)).min(cell.owned() + cell.borrowing_limit())
    }

    /// The node's own quota, and all that its children lend.
    pub(crate) fn owned(&self, node: QuotaNodeId, pair: &FlavorResource) -> Amount {
        self.cell(node, pair).owned()
    }

    /// How much of its quota others use. A pool does not say whose part was taken, so each lender bears its share.
    pub(crate) fn lent(&self, node: QuotaNodeId, pair: &FlavorResource) -> Amount {
        let Some(parent) = self.parent(node) else { return 0 };
        let idle = |cell: Cell| (cell.owned() - cell.used.max(cell.kept)).max(0);
        let siblings = || self.children(parent).iter().map(|child| self.cell(*child, pair));
        let offered = self.quota(parent, pair).nominal + siblings().map(idle).sum::<Amount>();
        let taken = self.lent(parent, pair) + siblings().map(|cell| (cell.used - cell.owned()).max(0)).sum::<Amount>();
        idle(self.cell(node, pair)).saturating_mul(taken.min(offered)).checked_div(offered).unwrap_or(0)
    }

    pub(crate) fn pairs(&self, node: QuotaNodeId) -> impl Iterator<Item = &FlavorResource> {
        self.nodes[node.0].cells.pairs()
    }

    pub(crate) fn fits(&self, queue: QuotaNodeId, usage: &Usage) -> bool {
        usage.iter().all(|(pair, amount)| amount <= self.free(queue, pair))
    }

    /// Whether `node` would use more than it owns, with `extra` added.
    pub(crate) fn borrows(&self, node: QuotaNodeId, pair: &FlavorResource, extra: Amount) -> bool {
        let cell = self.cell(node, pair);
        cell.used + extra > cell.owned()
    }

    /// The lowest node from `queue` upwards that would not borrow with `amount` added. What a node keeps serves first.
    pub(crate) fn lowest_holder(
        &self,
        queue: QuotaNodeId,
        pair: &FlavorResource,
        mut amount: Amount,
    ) -> Option<QuotaNodeId> {
        self.path(queue).find(|node| {
            let holds = !self.borrows(*node, pair, amount);
            amount -= self.cell(*node, pair).kept_free();
            holds
        })
    }

    /// 0 within the queue's own quota, else the height of the cohort that would have to lend.
    pub(crate) fn borrowing_level(&self, queue: QuotaNodeId, pair: &FlavorResource, amount: Amount) -> u32 {
        self.nodes[self.lowest_holder(queue, pair, amount).unwrap_or_else(|| self.root(queue)).0].height
    }

    /// The lowest node from `queue` upwards that owns enough for all of `usage`.
    pub(crate) fn lowest_owner(&self, queue: QuotaNodeId, usage: &Usage) -> Option<QuotaNodeId> {
        let mut left: Vec<(&FlavorResource, Amount)> = usage.iter().collect();
        self.path(queue).find(|node| {
            let owns = left.iter().all(|(pair, amount)| !self.borrows(*node, pair, *amount));
            left.iter_mut().for_each(|(pair, amount)| *amount = (*amount - self.cell(*node, pair).kept_free()).max(0));
            owns
        })
    }
}
