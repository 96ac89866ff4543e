//! One Workload's placements and bound pods, and how far the first cover the second.

use std::sync::Arc;

use berth_api::Name;
use berth_workload::resources::Amount;
use foldhash::HashMap;

use super::accounts::Accounts;
use crate::amounts::Amounts;
use crate::bound_pod::PodCharge;
use crate::inventory::Inventory;
use crate::site::Site;

/// The pods of one pod set that are placed at one site.
#[derive(Clone, PartialEq)]
pub(crate) struct Place {
    pub site: Site,
    pub per_pod: Arc<Amounts>,
    pub count: u32,
}

#[derive(Default, PartialEq)]
pub(crate) struct Holding {
    /// Sorted by site, which puts pools last.
    places: Vec<Place>,
    /// Sorted by node.
    pods: Vec<PodCharge>,
}

impl Holding {
    pub(crate) fn places(&self) -> &[Place] {
        &self.places
    }

    pub(crate) fn pods(&self) -> &[PodCharge] {
        &self.pods
    }

    pub(crate) fn places_at(&self, site: &Site) -> &[Place] {
        let from = &self.places[self.places.partition_point(|place| place.site < *site)..];
        &from[..from.partition_point(|place| place.site == *site)]
    }

    pub(crate) fn pods_on(&self, node: &Name) -> &[PodCharge] {
        let from = &self.pods[self.pods.partition_point(|pod| pod.node < *node)..];
        &from[..from.partition_point(|pod| pod.node == *node)]
    }

    pub(crate) fn has_live_pod_on(&self, node: &Name) -> bool {
        self.pods_on(node).iter().any(|pod| !pod.is_terminating)
    }

    pub(super) fn add_places(&mut self, places: Vec<Place>) {
        self.places.reserve_exact(places.len());
        self.places.extend(places);
        self.places.sort_by(|one, other| one.site.cmp(&other.site));
    }

    /// Removes those of `places` that it has, and returns them.
    pub(super) fn remove_places(&mut self, mut places: Vec<Place>) -> Vec<Place> {
        places.retain(|place| {
            let from = self.places.partition_point(|own| own.site < place.site);
            let mut at_site = self.places[from..].iter_mut().take_while(|own| own.site == place.site);
            at_site.find(|own| *own == place).map(|own| own.count = 0).is_some()
        });
        self.places.retain(|place| place.count > 0);
        places
    }

    pub(super) fn add_pod(&mut self, pod: PodCharge) {
        self.pods.insert(self.pods.partition_point(|own| own.node <= pod.node), pod);
    }

    pub(super) fn remove_pod(&mut self, pod: &PodCharge) {
        let from = self.pods.partition_point(|own| own.node < pod.node);
        if let Some(offset) = self.pods[from..].iter().position(|own| own == pod) {
            self.pods.remove(from + offset);
        }
    }

    pub(super) fn has_pools(&self) -> bool {
        !self.pools().is_empty()
    }

    fn pools(&self) -> &[Place] {
        &self.places[self.places.partition_point(|place| matches!(place.site, Site::Host(_)))..]
    }

    /// Its pods that are covered by the same placements as a pod on `node` would be.
    pub(super) fn pods_sharing_with(&self, node: &Name, inventory: &Inventory) -> Vec<&PodCharge> {
        let flavor_of = |place: &Place| match &place.site {
            Site::Pool(pool) => Some(pool.flavor.clone()),
            Site::Host(_) => None,
        };
        let (first, last) = (self.pools().first().and_then(flavor_of), self.pools().last().and_then(flavor_of));
        if first != last {
            return self.pods.iter().collect();
        }
        let flavor = first.and_then(|name| inventory.flavors.get(&name));
        let path_of = |node: &Name| flavor?.path_of(inventory.node(node)?);
        match path_of(node) {
            Some(path) => {
                let by_node = self.pods.chunk_by(|one, other| one.node == other.node);
                by_node.filter(|pods| path_of(&pods[0].node).as_ref() == Some(&path)).flatten().collect()
            }
            None => self.pods_on(node).iter().collect(),
        }
    }

    /// Enters some of its pods in the accounts, or with a `sign` of -1 takes them out. They must include all that share
    /// a placement with any of them. Live pods are covered first.
    pub(super) fn book<'a>(
        &self,
        pods: impl Iterator<Item = &'a PodCharge> + Clone,
        inventory: &Inventory,
        accounts: &mut Accounts,
        sign: Amount,
    ) {
        // Each of two nodes with one hostname is charged the whole of a placement, so each has it to spend.
        let mut unspent: HashMap<(Site, Option<&Name>), Amounts> = HashMap::default();
        let has_pools = self.has_pools();
        for pod in pods.clone().filter(|pod| !pod.is_terminating).chain(pods.filter(|pod| pod.is_terminating)) {
            let mut excess = Amounts::clone(&pod.takes);
            let node = inventory.node(&pod.node);
            let host = node.and_then(|node| node.hostname.clone()).map(|it| (Site::Host(it), Some(&pod.node)));
            let pools = node.filter(|_| has_pools).into_iter().flat_map(|node| inventory.pools_of(node));
            for (site, own_node) in host.into_iter().chain(pools.map(|pool| (pool, None))) {
                let left = unspent.entry((site.clone(), own_node)).or_insert_with(|| self.placed_at(&site));
                let covered = excess.least(left);
                left.add_times(&covered, -1);
                excess.add_times(&covered, -1);
                if own_node.is_none() {
                    accounts.bind(&site, &pod.node, &covered, sign);
                }
            }
            accounts.charge_node(&pod.node, &excess, pod.is_terminating, sign);
        }
    }

    pub(crate) fn placed_at(&self, site: &Site) -> Amounts {
        let mut placed = Amounts::default();
        self.places_at(site).iter().for_each(|place| placed.add_times(&place.per_pod, place.count.into()));
        placed
    }
}
