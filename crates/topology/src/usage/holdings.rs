//! Who holds what: every bound pod and every Workload's placements. It keeps the accounts in step with them.

use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;
use berth_core::shrink_if_sparse;
use berth_workload::interner::Interner;
use berth_workload::resources::Amount;
use berth_workload::topology::PlacedPodSet;
use foldhash::HashMap;

use super::accounts::{Accounts, edit};
use super::holding::{Holding, Place};
use crate::amounts::Amounts;
use crate::bound_pod::PodCharge;
use crate::inventory::Inventory;
use crate::site::Site;

#[derive(Default)]
pub(crate) struct Holdings {
    pub accounts: Accounts,
    pods: HashMap<Key, PodCharge>,
    workloads: HashMap<Key, Holding>,
    /// The Workloads that have a pod on each node, by the node's name.
    bound_on: HashMap<Name, Vec<Key>>,
    /// The Workloads that have a placement on each node, by its hostname.
    placed_on: HashMap<Name, Vec<Key>>,
    shared_amounts: Interner<Amounts>,
}

impl Holdings {
    pub(crate) fn pod(&self, key: &Key) -> Option<&PodCharge> {
        self.pods.get(key)
    }

    pub(crate) fn pods(&self) -> impl Iterator<Item = (&Key, &PodCharge)> {
        self.pods.iter()
    }

    pub(crate) fn of(&self, workload: &Key) -> Option<&Holding> {
        self.workloads.get(workload)
    }

    pub(crate) fn workloads(&self) -> impl Iterator<Item = (&Key, &Holding)> {
        self.workloads.iter()
    }

    pub(crate) fn placed_on(&self, hostname: &Name) -> &[Key] {
        self.placed_on.get(hostname).map_or(&[], Vec::as_slice)
    }

    /// Stores or removes the pod of a key.
    pub(crate) fn replace_pod(&mut self, key: &Key, pod: Option<PodCharge>, inventory: &Inventory) {
        if let Some(old) = self.pods.remove(key) {
            self.count_pod(key, &old, inventory, -1);
            self.shared_amounts.note_change();
        }
        if let Some(mut pod) = pod {
            self.shared_amounts.share(&mut pod.takes);
            self.count_pod(key, &pod, inventory, 1);
            self.pods.insert(key.clone(), pod);
        }
        shrink_if_sparse(&mut self.pods);
    }

    fn count_pod(&mut self, key: &Key, pod: &PodCharge, inventory: &Inventory, sign: Amount) {
        let Some(workload) = pod.workload_key(key) else {
            return self.accounts.charge_node(&pod.node, &pod.takes, false, sign);
        };
        edit(&mut self.workloads, &workload, |holding| {
            let mut book = |holding: &Holding, sign| {
                let pods = holding.pods_sharing_with(&pod.node, inventory);
                holding.book(pods.into_iter(), inventory, &mut self.accounts, sign);
            };
            book(holding, -1);
            if sign > 0 {
                holding.add_pod(pod.clone());
            } else {
                holding.remove_pod(pod);
            }
            book(holding, 1);
            list(&mut self.bound_on, &pod.node, &workload, !holding.pods_on(&pod.node).is_empty());
        });
    }

    pub(crate) fn reserve(&mut self, workload: &Key, sets: &[PlacedPodSet], inventory: &Inventory) {
        self.change_places(workload, sets, inventory, 1, |holding, places| {
            holding.add_places(places.clone());
            places
        });
    }

    pub(crate) fn release(&mut self, workload: &Key, sets: &[PlacedPodSet], inventory: &Inventory) {
        self.change_places(workload, sets, inventory, -1, Holding::remove_places);
        self.shared_amounts.note_change();
    }

    /// Adds or removes places. `change` returns those that it did add or remove.
    fn change_places(
        &mut self,
        workload: &Key,
        sets: &[PlacedPodSet],
        inventory: &Inventory,
        sign: Amount,
        change: impl FnOnce(&mut Holding, Vec<Place>) -> Vec<Place>,
    ) {
        let mut places = Vec::new();
        for set in sets {
            let mut per_pod = Arc::new(Amounts::of_pod(&set.per_pod));
            self.shared_amounts.share(&mut per_pod);
            places.extend(Site::all_of(set).map(|(site, count)| Place { site, per_pod: per_pod.clone(), count }));
        }
        if places.is_empty() {
            return;
        }
        edit(&mut self.workloads, workload, |holding| {
            holding.book(holding.pods().iter(), inventory, &mut self.accounts, -1);
            for Place { site, per_pod, count } in change(holding, places) {
                self.accounts.place(&site, &per_pod, sign * Amount::from(count));
                if let Site::Host(hostname) = &site {
                    list(&mut self.placed_on, hostname, workload, !holding.places_at(&site).is_empty());
                }
            }
            holding.book(holding.pods().iter(), inventory, &mut self.accounts, 1);
        });
    }

    /// Makes a change to the inventory, which may change which placements cover which pods. It concerns the one node
    /// that is named, or else any.
    pub(crate) fn while_changing(
        &mut self,
        inventory: &mut Inventory,
        node: Option<&Name>,
        change: impl FnOnce(&mut Inventory),
    ) {
        let affected: Vec<(&Holding, Option<&Name>)> = match node {
            Some(node) => {
                let holdings = self.bound_on.get(node).into_iter().flatten().filter_map(|key| self.workloads.get(key));
                holdings.map(|holding| (holding, Some(node).filter(|_| !holding.has_pools()))).collect()
            }
            None => self.workloads.values().filter(|it| it.has_pools()).map(|holding| (holding, None)).collect(),
        };
        let mut book = |inventory: &Inventory, sign| {
            for (holding, only_on) in &affected {
                let pods = only_on.map_or(holding.pods(), |node| holding.pods_on(node));
                holding.book(pods.iter(), inventory, &mut self.accounts, sign);
            }
        };
        book(inventory, -1);
        change(inventory);
        book(inventory, 1);
    }
}

/// Puts a Workload on the list of a node, or takes it off.
fn list(lists: &mut HashMap<Name, Vec<Key>>, node: &Name, workload: &Key, belongs: bool) {
    edit(lists, node, |listed| match (listed.iter().position(|it| it == workload), belongs) {
        (None, true) => listed.push(workload.clone()),
        (Some(index), false) => drop(listed.swap_remove(index)),
        _ => {}
    });
}
