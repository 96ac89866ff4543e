//! The way in: it passes changes to the parts that keep state, and questions to those that answer them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;
use berth_api::pod::Toleration;
use berth_workload::pod_sets::Constraints;
use berth_workload::resources::Amount;
use berth_workload::topology::{PlacedPodSet, Placement};

use crate::amounts::Amounts;
use crate::bound_pod::{BoundPod, PodCharge};
use crate::ceiling::RoomCeiling;
use crate::changes::{ChangeTracker, RoomChanges};
use crate::failure::failed_nodes;
use crate::flavor::TopologyFlavor;
use crate::free_room::Room;
use crate::inventory::Inventory;
use crate::node::NodeRecord;
use crate::placement::misfit::Misfit;
use crate::placement::replacement::Replacement;
use crate::placement::request::PodSetToPlace;
use crate::placement::trial::{Placers, Trial};
use crate::site::Site;
use crate::survey::{DomainRoom, Occupant, Survey, UnbindablePods};
use crate::usage::holdings::Holdings;

/// The direction of a planned change of usage. Each undoes the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    Add,
    Remove,
}

/// The room on the nodes of all flavors that have a Topology.
///
/// Flavors, nodes, pods and reservations may arrive in any order, and may name each other before they do.
#[derive(Default)]
pub struct NodeCapacity {
    inventory: Inventory,
    holdings: Holdings,
    /// Derived from the two above, when a question needs it.
    placers: RefCell<Placers>,
    changes: ChangeTracker,
}

impl NodeCapacity {
    /// Replaces the flavors. It costs nothing if they are the same.
    pub fn set_flavors(&mut self, flavors: BTreeMap<Name, TopologyFlavor>) {
        if flavors != self.inventory.flavors {
            self.holdings.while_changing(&mut self.inventory, None, |inventory| inventory.flavors = flavors);
            self.placers.get_mut().discard(|_| true);
            self.pass_on_changes();
        }
    }

    pub fn flavors(&self) -> &BTreeMap<Name, TopologyFlavor> {
        &self.inventory.flavors
    }

    /// The nodes and the bound pods that have been stored, from which another capacity can be filled.
    pub fn nodes_and_pods(&self) -> (Vec<Arc<NodeRecord>>, Vec<BoundPod>) {
        let pods = self.holdings.pods().map(|(key, charge)| BoundPod { key: key.clone(), charge: charge.clone() });
        (self.inventory.nodes().cloned().collect(), pods.collect())
    }

    pub fn store_node(&mut self, node: NodeRecord) {
        self.replace_node(&node.name.clone(), Some(Arc::new(node)));
    }

    pub fn remove_node(&mut self, name: &str) {
        self.replace_node(&name.into(), None);
    }

    fn replace_node(&mut self, name: &Name, new: Option<Arc<NodeRecord>>) {
        let old = self.inventory.node(name).cloned();
        if old == new {
            return;
        }
        let health = |node: &Arc<NodeRecord>| (node.hostname.clone(), node.readiness, node.taints.clone());
        let versions = || old.iter().chain(&new);
        if old.as_ref().map(health) != new.as_ref().map(health) {
            let hostnames = versions().filter_map(|node| node.hostname.as_ref());
            self.changes.workloads.extend(hostnames.flat_map(|hostname| self.holdings.placed_on(hostname)).cloned());
        }
        self.placers.get_mut().discard(|tree| versions().any(|node| tree.flavor.path_of(node).is_some()));
        self.holdings.while_changing(&mut self.inventory, Some(name), |inventory| inventory.replace_node(name, new));
        self.pass_on_changes();
    }

    pub fn store_pod(&mut self, pod: BoundPod) {
        self.replace_pod(&pod.key, Some(pod.charge));
    }

    pub fn remove_pod(&mut self, key: &Key) {
        self.replace_pod(key, None);
    }

    fn replace_pod(&mut self, key: &Key, new: Option<PodCharge>) {
        let old = self.holdings.pod(key);
        if old == new.as_ref() {
            return;
        }
        let at_risk: Vec<_> = old.into_iter().chain(&new).filter_map(|pod| self.at_risk(key, pod)).collect();
        let has_live_pod = |holdings: &Holdings, (workload, node): &(Key, Name)| {
            holdings.of(workload).map(|it| it.has_live_pod_on(node))
        };
        let before: Vec<_> = at_risk.iter().map(|it| has_live_pod(&self.holdings, it)).collect();
        self.holdings.replace_pod(key, new, &self.inventory);
        let changed =
            at_risk.into_iter().zip(before).filter(|(it, before)| has_live_pod(&self.holdings, it) != *before);
        self.changes.workloads.extend(changed.map(|((workload, _), _)| workload));
        self.pass_on_changes();
    }

    /// A pod's Workload and node, if the Workload is placed on that node and only its live pods may be keeping the node
    /// from counting as failed.
    fn at_risk(&self, key: &Key, pod: &PodCharge) -> Option<(Key, Name)> {
        let workload = pod.workload_key(key)?;
        let hostname = self.inventory.node(&pod.node).filter(|node| !node.is_healthy())?.hostname.as_ref()?;
        self.holdings.placed_on(hostname).contains(&workload).then(|| (workload, pod.node.clone()))
    }

    /// Takes room for a Workload, both actually and in the plan. As far as it covers the Workload's bound pods, they no
    /// longer count by themselves.
    pub fn reserve(&mut self, workload: &Key, sets: &[PlacedPodSet]) {
        self.holdings.reserve(workload, sets, &self.inventory);
        self.pass_on_changes();
    }

    /// Undoes [`Self::reserve`] for some pod sets. Their bound pods keep their room until they have gone.
    pub fn release(&mut self, workload: &Key, sets: &[PlacedPodSet]) {
        self.holdings.release(workload, sets, &self.inventory);
        self.pass_on_changes();
    }

    /// Changes the planned usage alone.
    pub fn plan(&mut self, sets: &[PlacedPodSet], plan: Plan) {
        let (accounts, sign) = (&mut self.holdings.accounts, if plan == Plan::Add { 1 } else { -1 });
        for set in sets {
            let pod = Amounts::of_pod(&set.per_pod);
            Site::all_of(set).for_each(|(site, count)| accounts.plan(&site, &pod, sign * Amount::from(count)));
        }
        accounts.drain_touched().for_each(|account| self.placers.get_mut().touch(&account));
    }

    fn pass_on_changes(&mut self) {
        for account in self.holdings.accounts.drain_touched() {
            self.placers.get_mut().touch(&account);
            self.changes.touch(&account);
        }
    }

    /// What has changed since the last call. After a change to a flavor's nodes this builds its tree again, so call it
    /// once for a batch of changes.
    pub fn take_changes(&mut self) -> RoomChanges {
        let (placers, inventory, accounts) = (self.placers.get_mut(), &self.inventory, &self.holdings.accounts);
        let tree = |flavor| Some(placers.free_room(flavor, inventory, accounts)?.tree.clone());
        self.changes.take(inventory.flavors.keys().filter_map(tree).collect(), accounts)
    }

    /// Finds a placement for each of a Workload's pod sets, which come in the order of its spec. One without pods gets a
    /// placement without leaves.
    pub fn place(&self, sets: &[PodSetToPlace], room: Room) -> Result<Vec<Placement>, Misfit> {
        self.try_out(sets.iter().map(|set| set.flavor), room, |trial| trial.place(sets))
    }

    /// Whether [`Self::place`] would succeed. For a single pod set or group it takes no search.
    pub fn fits(&self, sets: &[PodSetToPlace], room: Room) -> bool {
        self.try_out(sets.iter().map(|set| set.flavor), room, |trial| trial.fits(sets))
    }

    /// An upper bound on what fits in a flavor. `None` for a flavor without a Topology.
    pub fn ceiling(&self, flavor: &Name, room: Room) -> Option<RoomCeiling> {
        self.survey(flavor, |survey| RoomCeiling::of(survey.free, room))
    }

    /// Whether exactly these placements fit. They must not be reserved or planned, or they would count twice.
    pub fn holds(&self, sets: &[PlacedPodSet], room: Room) -> bool {
        self.try_out(sets.iter().map(|set| &set.flavor), room, |trial| trial.holds(sets))
    }

    /// The hostnames of the nodes that have failed for a Workload, sorted. Each pod set comes with its own tolerations.
    pub fn failed_nodes<'a>(
        &self,
        workload: &Key,
        sets: impl IntoIterator<Item = (&'a PlacedPodSet, &'a [Toleration])>,
    ) -> Vec<Name> {
        let holding = self.holdings.of(workload);
        let failed = sets.into_iter().flat_map(|(set, own)| failed_nodes(set, own, holding, &self.inventory));
        failed.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The placements of a Workload, with the pods of the `failed` hostnames moved to room that is free now. The present
    /// placements must be reserved. The pod sets' counts are not read.
    pub fn replace(&self, sets: &[(PodSetToPlace, &Placement)], failed: &[Name]) -> Result<Vec<Placement>, Misfit> {
        let flavors = sets.iter().map(|(set, _)| set.flavor);
        self.try_out(flavors, Room::Now, |trial| Replacement::new(trial, &self.inventory, failed).place(sets))
    }

    /// A flavor's domains, with what they have and what is free. `None` for a flavor without a Topology.
    pub fn domains(&self, flavor: &Name) -> Option<DomainRoom> {
        self.domain(flavor, &[])
    }

    /// The part of [`Self::domains`] that has a path.
    pub fn domain(&self, flavor: &Name, path: &[Name]) -> Option<DomainRoom> {
        self.survey(flavor, |survey| survey.domain_at(path))?
    }

    /// The levels and label values of the narrowest domain that holds a whole placement.
    pub fn enclosing_domain(&self, set: &PlacedPodSet) -> Vec<(Name, Name)> {
        self.survey(&set.flavor, |survey| survey.enclosing_domain(set)).unwrap_or_default()
    }

    /// For each level of a flavor, the most of a resource that is free in one domain, on nodes that can take another
    /// pod. No larger gang fits there.
    pub fn largest_gangs(&self, flavor: &Name, resource: &Name) -> Vec<(Name, Amount)> {
        self.survey(flavor, |survey| survey.largest_gangs(resource)).unwrap_or_default()
    }

    /// Who takes room in the domain of a path, sorted by kind and then by key. It looks at every pod.
    pub fn occupants(&self, flavor: &Name, path: &[Name]) -> Vec<Occupant> {
        self.survey(flavor, |survey| survey.occupants(path)).unwrap_or_default()
    }

    /// The first leaf of a placement without the hostname level whose pods cannot all be bound, even if no other
    /// Workload were placed there.
    pub fn unbindable_pods(&self, set: &PlacedPodSet, constraints: &Constraints) -> Option<UnbindablePods> {
        self.survey(&set.flavor, |survey| survey.unbindable_pods(set, constraints))?
    }

    fn survey<T>(&self, flavor: &Name, read: impl FnOnce(Survey) -> T) -> Option<T> {
        let mut placers = self.placers.borrow_mut();
        let free = placers.free_room(flavor, &self.inventory, &self.holdings.accounts)?;
        Some(read(Survey { free, holdings: &self.holdings }))
    }

    fn try_out<'a, T>(&self, flavors: impl Iterator<Item = &'a Name>, room: Room, ask: impl FnOnce(Trial) -> T) -> T {
        ask(Trial::new(&mut self.placers.borrow_mut(), flavors, &self.inventory, &self.holdings.accounts, room))
    }
}
