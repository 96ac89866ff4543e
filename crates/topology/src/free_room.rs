//! What is free in each leaf of one flavor.

use std::sync::Arc;

use berth_api::Name;
use berth_workload::resources::Amount;

use crate::amounts::Amounts;
use crate::site::{Account, Site};
use crate::tree::{DomainTree, LeafSet};
use crate::usage::accounts::{Accounts, SiteUsage};

/// The usage beside which pods are to be placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// What can be given out at once: for each leaf and resource, the lesser of `Actual` and `Planned`.
    Now,
    /// What will be free once terminating pods have gone, with the changes that the scheduler plans.
    Planned,
    /// What is free beside the present placements and pods.
    Actual,
    /// What would be free if all Workloads' placements were gone.
    Empty,
}

/// What is free of one resource in one leaf. It is negative where more is taken than there is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Free<T = i64> {
    actual: T,
    planned: T,
    empty: T,
}

impl Free {
    pub(crate) fn get(self, room: Room) -> i64 {
        match room {
            Room::Now => self.actual.min(self.planned),
            Room::Planned => self.planned,
            Room::Actual => self.actual,
            Room::Empty => self.empty,
        }
    }

    pub(crate) fn exceeds(self, other: Self) -> bool {
        self.actual > other.actual || self.planned > other.planned || self.empty > other.empty
    }
}

/// An amount in the width that the table keeps. Dividing the full width is several times slower.
pub(crate) fn narrowed(amount: Amount) -> i64 {
    i64::try_from(amount).unwrap_or(if amount < 0 { i64::MIN } else { i64::MAX })
}

/// Whether the changes that the scheduler plans are counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plans {
    Counted,
    Ignored,
}

/// A table of what is free, by leaf and resource. It is brought up to date only in the leaves that were touched.
pub(crate) struct FreeRoom {
    pub tree: Arc<DomainTree>,
    plans: Plans,
    /// One row for each leaf, with a column for each of the tree's resources.
    table: Vec<Free>,
    outdated: LeafSet,
    /// The leaves that [`Self::take_on_trial`] has changed.
    on_trial: LeafSet,
    /// The latest changes to the table, by leaf, and how many came before them.
    journal: Vec<usize>,
    forgotten: usize,
}

impl FreeRoom {
    pub(crate) fn new(tree: Arc<DomainTree>, accounts: &Accounts, plans: Plans) -> Self {
        let table = (0..tree.leaves.len()).flat_map(|leaf| row(&tree, leaf, accounts, plans)).collect();
        let (outdated, on_trial) = (LeafSet::new(&tree), LeafSet::new(&tree));
        Self { tree, plans, table, outdated, on_trial, journal: Vec::new(), forgotten: 0 }
    }

    pub(crate) fn row(&self, leaf: usize) -> &[Free] {
        let width = self.tree.resources.len();
        &self.table[leaf * width..][..width]
    }

    fn row_to_change(&mut self, leaf: usize) -> &mut [Free] {
        // A reader that is further behind than there are leaves is better off reading them all.
        if self.journal.len() > 2 * self.tree.leaves.len() {
            self.forgotten += self.journal.drain(..self.tree.leaves.len()).len();
        }
        self.journal.push(leaf);
        let width = self.tree.resources.len();
        &mut self.table[leaf * width..][..width]
    }

    pub(crate) fn amounts(&self, leaf: usize, room: Room) -> Amounts {
        self.tree
            .resources
            .iter()
            .zip(self.row(leaf))
            .map(|(name, free)| (name, free.get(room).max(0).into()))
            .collect()
    }

    /// The number of changes so far.
    pub(crate) fn version(&self) -> usize {
        self.forgotten + self.journal.len()
    }

    /// The leaves that have changed since a version, if they are still known.
    pub(crate) fn changed_since(&self, version: usize) -> Option<&[usize]> {
        self.journal.get(version.checked_sub(self.forgotten)?..)
    }

    pub(crate) fn touch(&mut self, account: &Account) {
        self.tree.leaves_of(account).iter().for_each(|leaf| self.outdated.insert(*leaf));
    }

    /// Brings the touched leaves up to date. `observe` is given the old and the new row of each that has changed.
    pub(crate) fn refresh(&mut self, accounts: &Accounts, mut observe: impl FnMut(&[Free], &[Free])) {
        while let Some(leaf) = self.outdated.pop() {
            let new = row(&self.tree, leaf, accounts, self.plans);
            if self.row(leaf) != new {
                observe(self.row(leaf), &new);
                self.row_to_change(leaf).copy_from_slice(&new);
            }
        }
    }

    /// Takes room for pods until [`Self::end_trial`]. The accounts know nothing of it.
    pub(crate) fn take_on_trial(&mut self, site: &Site, per_pod: &Amounts, count: u32) {
        let tree = self.tree.clone();
        for &leaf in tree.leaves_of(&Account::Site(site.clone())) {
            self.on_trial.insert(leaf);
            for (resource, free) in tree.resources.iter().zip(self.row_to_change(leaf)) {
                let taken = narrowed(per_pod.get(resource) * Amount::from(count));
                for part in [&mut free.actual, &mut free.planned, &mut free.empty] {
                    *part = part.saturating_sub(taken);
                }
            }
        }
    }

    pub(crate) fn end_trial(&mut self) {
        while let Some(leaf) = self.on_trial.pop() {
            self.outdated.insert(leaf);
        }
    }
}

/// Works out what is free in a leaf.
fn row(tree: &DomainTree, leaf: usize, accounts: &Accounts, plans: Plans) -> Vec<Free> {
    let leaf = &tree.leaves[leaf];
    let mut sums = vec![Free::<Amount>::default(); tree.resources.len()];
    let mut add = |amounts: &Amounts, actual: Amount, planned: Amount, empty: Amount| {
        for (column, amount) in amounts.iter().filter_map(|(resource, amount)| Some((tree.column(resource)?, amount))) {
            sums[column].actual += actual * amount;
            sums[column].planned += planned * amount;
            sums[column].empty += empty * amount;
        }
    };
    for node in &leaf.nodes {
        add(&node.allocatable, 1, 1, 1);
        if let Some(usage) = accounts.node(&node.name) {
            add(&usage.staying, -1, -1, -1);
            add(&usage.leaving, -1, 0, 0);
        }
    }
    for usage in leaf.sites.iter().filter_map(|site| accounts.site(site)) {
        let no_change = Amounts::default();
        let change = if plans == Plans::Counted { &usage.planned_change } else { &no_change };
        add(&usage.placed, -1, -1, 0);
        add(change, 0, -1, 0);
        if !usage.bound.is_empty() {
            let elsewhere = bound_elsewhere(usage, leaf.nodes.iter().map(|node| &node.name));
            // A plan does not say whose pods it removes, so they are taken to be those that are bound elsewhere.
            let staying = elsewhere.iter().map(|(name, amount)| (name, (amount + change.get(name).min(0)).max(0)));
            add(&elsewhere, 1, 0, 0);
            add(&staying.collect(), 0, 1, 0);
        }
    }
    let narrow = |sum: Free<Amount>| Free {
        actual: narrowed(sum.actual),
        planned: narrowed(sum.planned),
        empty: narrowed(sum.empty),
    };
    sums.into_iter().map(narrow).collect()
}

/// The part of a pool's placements that is bound to other nodes than these. The rest is on them, or may come to be.
fn bound_elsewhere<'a>(pool: &SiteUsage, nodes: impl Iterator<Item = &'a Name>) -> Amounts {
    let mut elsewhere = pool.bound.clone();
    nodes.filter_map(|node| pool.bound_by_node.get(node)).for_each(|here| elsewhere.add_times(here, -1));
    elsewhere
}
