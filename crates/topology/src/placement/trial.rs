//! The placement of all pod sets of a Workload, each beside those before it.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::Name;
use berth_workload::topology::{PlacedPodSet, Placement};

use super::misfit::{Misfit, MisfitCause};
use super::placer::Placer;
use super::request::{Gang, Member, PodSetToPlace};
use super::search::Leaves;
use crate::amounts::Amounts;
use crate::free_room::{FreeRoom, Plans, Room};
use crate::inventory::Inventory;
use crate::site::{Account, Site};
use crate::tree::DomainTree;
use crate::usage::accounts::Accounts;

/// The placer of each flavor that has been asked about since its nodes last changed.
#[derive(Default)]
pub(crate) struct Placers(BTreeMap<Name, Placer>);

impl Placers {
    pub(crate) fn touch(&mut self, account: &Account) {
        self.0.values_mut().for_each(|placer| placer.free.touch(account));
    }

    /// Drops the placers whose trees are out of date.
    pub(crate) fn discard(&mut self, is_outdated: impl Fn(&DomainTree) -> bool) {
        self.0.retain(|_, placer| !is_outdated(&placer.free.tree));
    }

    /// The free room of a flavor, brought up to date. `None` for a flavor without a Topology.
    pub(crate) fn free_room(&mut self, name: &Name, inventory: &Inventory, accounts: &Accounts) -> Option<&FreeRoom> {
        let flavor = inventory.flavors.get(name)?;
        let placer = self.0.entry(name.clone()).or_insert_with(|| {
            Placer::new(FreeRoom::new(Arc::new(DomainTree::new(name, flavor, inventory)), accounts, Plans::Counted))
        });
        placer.free.refresh(accounts, |_, _| {});
        Some(&placer.free)
    }
}

/// A scope in which room is taken for trial. Dropping it gives all of that back.
pub(crate) struct Trial<'a> {
    placers: &'a mut Placers,
    room: Room,
}

impl<'a> Trial<'a> {
    /// Opens a trial that may place pods in `flavors`.
    pub(crate) fn new<'f>(
        placers: &'a mut Placers,
        flavors: impl Iterator<Item = &'f Name>,
        inventory: &Inventory,
        accounts: &Accounts,
        room: Room,
    ) -> Self {
        for flavor in flavors {
            placers.free_room(flavor, inventory, accounts);
        }
        Self { placers, room }
    }

    pub(crate) fn place(mut self, sets: &[PodSetToPlace]) -> Result<Vec<Placement>, Misfit> {
        let mut placements = sets.iter().map(|set| self.empty_placement(set)).collect::<Vec<_>>();
        let (gangs, room) = (Gang::all_of(sets)?, self.room);
        for (position, gang) in gangs.iter().enumerate() {
            let placer = self.placer(&gang.workers.set)?;
            let (leaves, tree) = (placer.place(gang, room)?, placer.free.tree.clone());
            for (member, leaf, count) in each_place(gang, &leaves) {
                placements[member.index].push(tree.flavor.listed(&tree.leaves[leaf].path).iter().cloned(), count);
            }
            if position + 1 < gangs.len() {
                self.take(gang, &leaves, &tree);
            }
        }
        Ok(placements)
    }

    pub(crate) fn fits(mut self, sets: &[PodSetToPlace]) -> bool {
        let (Ok(gangs), room) = (Gang::all_of(sets), self.room) else { return false };
        let fits = |trial: &mut Self, gang: &Gang| trial.placer(&gang.workers.set).is_ok_and(|it| it.fits(gang, room));
        // A gang that does not fit alone does not fit beside others, and finding that out takes no search.
        if !gangs.iter().all(|gang| fits(&mut self, gang)) {
            return false;
        }
        let [earlier @ .., last] = gangs.as_slice() else { return true };
        for gang in earlier {
            let Ok(placer) = self.placer(&gang.workers.set) else { return false };
            let (Ok(leaves), tree) = (placer.place(gang, room), placer.free.tree.clone()) else { return false };
            self.take(gang, &leaves, &tree);
        }
        earlier.is_empty() || fits(&mut self, last)
    }

    /// Whether each leaf of some placements is part of its flavor, and has room for the pods that it is given.
    pub(crate) fn holds(mut self, sets: &[PlacedPodSet]) -> bool {
        let mut in_order: Vec<_> = sets.iter().collect();
        in_order.sort_by_key(|set| &set.flavor);
        in_order.into_iter().all(|set| {
            let pod = Amounts::of_pod(&set.per_pod);
            Site::all_of(set).all(|(site, count)| {
                let free = self.placers.0.get(&set.flavor).map(|placer| &placer.free);
                let free = free.and_then(|free| Some(free.amounts(free.tree.leaf_at(&site)?, self.room)));
                self.take_at(&site, &pod, count);
                free.is_some_and(|free| free.room_for(&pod) >= count.into())
            })
        })
    }

    pub(super) fn placer(&mut self, set: &PodSetToPlace) -> Result<&mut Placer, Misfit> {
        self.placers.0.get_mut(set.flavor).ok_or_else(|| set.misfit(MisfitCause::NoTopology(set.flavor.clone())))
    }

    fn empty_placement(&self, set: &PodSetToPlace) -> Placement {
        let flavor = self.placers.0.get(set.flavor).map(|placer| &placer.free.tree.flavor);
        Placement::new(flavor.map(|flavor| flavor.listed(&flavor.levels).to_vec()).unwrap_or_default())
    }

    pub(super) fn take(&mut self, gang: &Gang, leaves: &Leaves, tree: &DomainTree) {
        let worker = Amounts::of_pod(gang.workers.set.per_pod);
        leaves.workers.iter().for_each(|(leaf, count)| self.take_at(&tree.site(*leaf), &worker, *count));
        if let Some((leader, leaf)) = gang.leader.zip(leaves.leader) {
            self.take_at(&tree.site(leaf), &Amounts::of_pod(leader.set.per_pod), 1);
        }
    }

    fn take_at(&mut self, site: &Site, per_pod: &Amounts, count: u32) {
        self.placers.0.values_mut().for_each(|placer| placer.free.take_on_trial(site, per_pod, count));
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.placers.0.values_mut().for_each(|placer| placer.free.end_trial());
    }
}

/// Each leaf that a member of a gang is given, with its number of pods.
pub(super) fn each_place<'a>(gang: &Gang<'a>, leaves: &Leaves) -> impl Iterator<Item = (Member<'a>, usize, u32)> {
    let workers = leaves.workers.iter().map(|(leaf, count)| (gang.workers, *leaf, *count));
    workers.chain(gang.leader.zip(leaves.leader).map(|(leader, leaf)| (leader, leaf, 1)))
}
