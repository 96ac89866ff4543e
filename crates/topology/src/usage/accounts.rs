//! The sums of usage, by node and by site.

use std::hash::Hash;

use berth_api::Name;
use berth_core::shrink_if_sparse;
use berth_workload::resources::Amount;
use foldhash::HashMap;

use crate::amounts::Amounts;
use crate::site::{Account, Site};

/// What the pods on one node take beyond all placements.
#[derive(Default, PartialEq)]
pub(crate) struct NodeUsage {
    pub staying: Amounts,
    /// The part of Workloads' terminating pods, which is free in the plan.
    pub leaving: Amounts,
}

/// What placements take at one site.
#[derive(Default, PartialEq)]
pub(crate) struct SiteUsage {
    pub placed: Amounts,
    /// What the scheduler's plan adds to `placed`. It may be negative.
    pub planned_change: Amounts,
    /// The part of a pool's `placed` whose pods are bound, so that it is known which nodes it takes.
    pub bound: Amounts,
    pub bound_by_node: HashMap<Name, Amounts>,
}

#[derive(Default)]
pub(crate) struct Accounts {
    nodes: HashMap<Name, NodeUsage>,
    sites: HashMap<Site, SiteUsage>,
    /// The accounts that have been written to since [`Self::drain_touched`].
    touched: Vec<Account>,
}

impl Accounts {
    pub(crate) fn node(&self, name: &Name) -> Option<&NodeUsage> {
        self.nodes.get(name)
    }

    pub(crate) fn site(&self, site: &Site) -> Option<&SiteUsage> {
        self.sites.get(site)
    }

    pub(crate) fn drain_touched(&mut self) -> impl Iterator<Item = Account> {
        self.touched.drain(..)
    }

    /// Counts pods that no placement covers. Here and below, a negative `times` takes them off.
    pub(crate) fn charge_node(&mut self, node: &Name, amounts: &Amounts, is_leaving: bool, times: Amount) {
        if !amounts.is_empty() {
            edit(&mut self.nodes, node, |usage| {
                if is_leaving { &mut usage.leaving } else { &mut usage.staying }.add_times(amounts, times);
            });
            self.touched.push(Account::Node(node.clone()));
        }
    }

    pub(crate) fn place(&mut self, site: &Site, per_pod: &Amounts, times: Amount) {
        self.edit_site(site, |usage| usage.placed.add_times(per_pod, times));
    }

    pub(crate) fn plan(&mut self, site: &Site, per_pod: &Amounts, times: Amount) {
        self.edit_site(site, |usage| usage.planned_change.add_times(per_pod, times));
    }

    /// Notes on which node a part of what is placed in a pool has been bound.
    pub(crate) fn bind(&mut self, pool: &Site, node: &Name, amounts: &Amounts, times: Amount) {
        if !amounts.is_empty() {
            self.edit_site(pool, |usage| {
                usage.bound.add_times(amounts, times);
                edit(&mut usage.bound_by_node, node, |bound| bound.add_times(amounts, times));
            });
        }
    }

    fn edit_site(&mut self, site: &Site, change: impl FnOnce(&mut SiteUsage)) {
        edit(&mut self.sites, site, change);
        self.touched.push(Account::Site(site.clone()));
    }
}

/// Changes one value of a map that holds no default values, so that nothing is left of what has gone.
pub(super) fn edit<K: Clone + Eq + Hash, V: Default + PartialEq>(
    map: &mut HashMap<K, V>,
    key: &K,
    change: impl FnOnce(&mut V),
) {
    let value = map.entry(key.clone()).or_default();
    change(value);
    if *value == V::default() {
        map.remove(key);
        shrink_if_sparse(map);
    }
}
