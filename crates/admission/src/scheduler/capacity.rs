//! The capacity that Workloads compete for, and simulations of changes to its usage.
//!
//! Every change of usage goes through this module, in one of three ways:
//!
//! | Change | Calls | Lasts |
//! |---|---|---|
//! | A reservation | [`Capacity::count_reservation`] | While the Workload has quota |
//! | A pending preemption | [`Capacity::count_preemption`] | One cycle at most |
//! | A question of "what if" | [`Capacity::simulate`] | Until the [`Simulation`] is dropped |
//!
//! There are two kinds of capacity behind these calls: quota, and room on the nodes of flavors that have a Topology.

use std::cell::Cell;
use std::ops::Deref;

use berth_topology::{NodeCapacity, Plan, PodSetToPlace, Room};
use berth_workload::resources::{Amount, FlavorResource, Usage};
use berth_workload::topology::{PlacedPodSet, Placements};

use super::cluster_queue::ClusterQueues;
use super::holdings::Holdings;
use super::holdings::borrowers::Borrower;
use super::holdings::evictable::Standing;
use super::queue_usage::CountChange;
use super::quota_tree::{QuotaNodeId, QuotaTree, SavedUsage};
use super::workload::ReservingWorkload;

/// The capacity that one Workload takes up, or would. Kueue's counterpart is `workload.Usage`.
#[derive(Clone, Copy)]
pub(super) struct WorkloadUsage<'a> {
    pub queue: QuotaNodeId,
    pub quota: &'a Usage,
    pub nodes: NodeUsage<'a>,
}

/// The room on nodes that one Workload takes up, or needs.
#[derive(Clone, Copy)]
pub(super) enum NodeUsage<'a> {
    Placed(&'a Placements),
    /// Pods that fit if there is any placement for them. Until they have one, they take up no room.
    ToPlace(&'a [PodSetToPlace<'a>]),
}

impl<'a> WorkloadUsage<'a> {
    pub(super) fn of(queue: QuotaNodeId, workload: &'a ReservingWorkload) -> Self {
        Self { queue, quota: &workload.usage, nodes: NodeUsage::Placed(&workload.placements) }
    }

    pub(super) fn of_quota(queue: QuotaNodeId, quota: &'a Usage) -> Self {
        Self { queue, quota, nodes: NodeUsage::ToPlace(&[]) }
    }
}

/// What looking for room for a Workload, and what placing it, cost in the units of [`Capacity::effort`].
const EFFORT_OF_MEASURING: usize = 100;
const EFFORT_OF_PLACING: usize = 1000;

/// One state of a cohort tree's planned usage. What has failed in a generation fails for as long as that lasts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Generation(u64);

/// The quota of all ClusterQueues and cohorts and the room on nodes, with their usage as it is and as the scheduler
/// plans it.
#[derive(Default)]
pub(super) struct Capacity {
    actual: QuotaTree,
    planned: QuotaTree,
    holdings: Holdings,
    /// Between cycles, its plan has the room that is set aside for preemptors, since other cohort trees share the nodes.
    pub nodes: NodeCapacity,
    /// How often the room has changed that the nodes would have with no Workload on them.
    pub empty_room_version: u64,
    /// What the open simulations have overwritten in `planned`, oldest first. They share it so that none allocates.
    undo_log: Vec<SavedUsage>,
    /// The changes that the open simulations have made to the plan of `nodes`, oldest first.
    simulated_plans: Vec<(Placements, CountChange)>,
    /// The generation of each root, by the index of its node.
    generations: Vec<Generation>,
    /// How much work the scheduler has done, in simulated changes of usage. It stands in for a clock.
    effort: Cell<u64>,
    #[cfg(test)]
    pub is_plain: bool,
}

impl Capacity {
    /// Replaces the quotas. `tree` must have no usage in it yet, and what was remembered of any generation is void.
    pub(super) fn reset(&mut self, cluster_queues: &ClusterQueues, tree: QuotaTree) {
        self.nodes.set_flavors(cluster_queues.topology_flavors.clone());
        self.holdings = Holdings::new(cluster_queues, &tree);
        self.generations = tree.nodes().map(|_| Generation::default()).collect();
        (self.actual, self.planned) = (tree.clone(), tree);
    }

    /// Whether searches are bounded and their failures remembered. Only a test turns that off, to compare decisions.
    pub(super) fn takes_shortcuts(&self) -> bool {
        #[cfg(test)]
        return !self.is_plain;
        #[cfg(not(test))]
        true
    }

    /// The generation of the tree that a node is in.
    pub(super) fn generation(&self, node: QuotaNodeId) -> Generation {
        self.generations[self.actual.root(node).index()]
    }

    /// Starts a new generation in the tree that a node is in.
    pub(super) fn note_change(&mut self, node: QuotaNodeId) {
        self.generations[self.actual.root(node).index()].0 += 1;
    }

    pub(super) fn effort(&self) -> u64 {
        self.effort.get()
    }

    pub(super) fn spend_effort(&self, steps: usize) {
        self.effort.set(self.effort.get() + steps as u64);
    }

    /// The holders in the planned usage, without the changes of any simulation.
    pub(super) fn holdings(&self) -> &Holdings {
        &self.holdings
    }

    /// The quota tree with the usage of the present reservations.
    pub(super) fn actual(&self) -> &QuotaTree {
        &self.actual
    }

    /// The quota tree as it will be once the assumed preemptions are over, with the changes of any open simulation.
    /// Between cycles it is the same as [`Self::actual`]. It plays the part of Kueue's snapshot, without the copying.
    pub(super) fn planned(&self) -> &QuotaTree {
        &self.planned
    }

    /// Whether a Workload fits beside the planned usage.
    pub(super) fn will_fit(&self, usage: WorkloadUsage) -> bool {
        self.quota_will_fit(usage) && self.has_room(usage.nodes, Room::Planned)
    }

    pub(super) fn quota_will_fit(&self, usage: WorkloadUsage) -> bool {
        self.planned.fits(usage.queue, usage.quota)
    }

    /// Whether a Workload fits beside the present reservations, whatever is planned.
    pub(super) fn fits_actual(&self, usage: WorkloadUsage) -> bool {
        self.actual.fits(usage.queue, usage.quota) && self.has_room(usage.nodes, Room::Actual)
    }

    /// Whether a Workload can have a reservation at once: the capacity is unused, and no preemptor is waiting for it.
    pub(super) fn fits_now(&self, usage: WorkloadUsage) -> bool {
        self.quota_will_fit(usage)
            && self.actual.fits(usage.queue, usage.quota)
            && self.has_room(usage.nodes, Room::Now)
    }

    pub(super) fn has_room(&self, usage: NodeUsage, room: Room) -> bool {
        match usage {
            NodeUsage::Placed(placements) => placements.is_empty() || self.nodes.holds(placements, room),
            NodeUsage::ToPlace([]) => true,
            NodeUsage::ToPlace(pods) => {
                self.spend_effort(EFFORT_OF_MEASURING);
                self.nodes.fits(pods, room)
            }
        }
    }

    /// Chooses nodes for some pods. `None` if there is no room for them.
    pub(super) fn place(&self, pods: &[PodSetToPlace], room: Room) -> Option<Placements> {
        if pods.is_empty() {
            return Some(Placements::default());
        }
        self.spend_effort(EFFORT_OF_PLACING);
        let placed = pods.iter().zip(self.nodes.place(pods, room).ok()?).map(|(set, placement)| PlacedPodSet {
            name: set.name.clone(),
            flavor: set.flavor.clone(),
            per_pod: set.per_pod.to_vec(),
            placement,
        });
        Some(placed.collect())
    }

    /// Changes the planned usage of nodes alone.
    pub(super) fn plan_on_nodes(&mut self, placements: &[PlacedPodSet], change: CountChange) {
        if !placements.is_empty() {
            self.spend_effort(placements.iter().map(|set| 5 * set.placement.leaves().len()).sum());
            self.nodes.plan(placements, if matches!(change, CountChange::Add) { Plan::Add } else { Plan::Remove });
        }
    }

    /// The largest amount of a resource for which [`Self::fits_now`] holds.
    pub(super) fn available_now(&self, queue: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        self.planned.available(queue, flavor_resource).min(self.actual.available(queue, flavor_resource))
    }

    /// Counts the room of a reservation, which it has whether or not its ClusterQueue exists.
    pub(super) fn count_on_nodes(&mut self, workload: &ReservingWorkload, change: CountChange) {
        match change {
            _ if workload.placements.is_empty() => {}
            CountChange::Add => self.nodes.reserve(&workload.ordering_key.key, &workload.placements),
            CountChange::Remove => self.nodes.release(&workload.ordering_key.key, &workload.placements),
        }
    }

    /// Counts the quota of a reservation.
    pub(super) fn count_reservation(&mut self, queue: QuotaNodeId, workload: &ReservingWorkload, change: CountChange) {
        self.actual.count_usage(queue, &workload.usage, change, |_| {});
        self.plan_holder(queue, workload, change);
        self.note_change(queue);
    }

    /// Plans as if a preemption were over, so that its targets have left and the preemptor has its quota, or undoes
    /// that. It starts no generation, since each cycle assumes the same preemptions again.
    pub(super) fn count_preemption<'a>(
        &mut self,
        preemptor: WorkloadUsage,
        targets: impl Iterator<Item = (QuotaNodeId, &'a ReservingWorkload)>,
        change: CountChange,
    ) {
        self.planned.count_usage(preemptor.queue, preemptor.quota, change, |_| {});
        self.holdings.borrowers.note_change(preemptor.queue);
        if let NodeUsage::Placed(placements) = preemptor.nodes {
            self.plan_on_nodes(placements, change);
        }
        for (queue, target) in targets {
            self.plan_holder(queue, target, change.opposite());
            self.plan_on_nodes(&target.placements, change.opposite());
        }
    }

    fn plan_holder(&mut self, queue: QuotaNodeId, workload: &ReservingWorkload, change: CountChange) {
        self.planned.count_usage(queue, &workload.usage, change, |_| {});
        self.holdings.count(workload, queue, change, &self.planned);
        self.spend_effort(1);
    }

    pub(super) fn simulate(&mut self) -> Simulation<'_> {
        Simulation {
            undo_from: self.undo_log.len(),
            plans_from: self.simulated_plans.len(),
            counts_nodes: true,
            capacity: self,
        }
    }
}

/// A scope in which the planned usage can be changed for trial. Dropping it undoes all of its changes.
///
/// It reads like the [`Capacity`] that it borrows, and offers no way to make a change that lasts. Kueue's counterpart
/// is `SimulateWorkloadRemoval`, with the function that it returns.
#[must_use]
pub(super) struct Simulation<'a> {
    capacity: &'a mut Capacity,
    /// Where this simulation's part of the undo log begins.
    undo_from: usize,
    /// Where its part of the simulated plans begins.
    plans_from: usize,
    counts_nodes: bool,
}

impl Simulation<'_> {
    pub(super) fn add(&mut self, usage: WorkloadUsage) {
        self.count(usage, CountChange::Add);
    }

    pub(super) fn remove(&mut self, usage: WorkloadUsage) {
        self.count(usage, CountChange::Remove);
    }

    pub(super) fn count(&mut self, usage: WorkloadUsage, change: CountChange) {
        self.spend_effort(1);
        let Capacity { planned, undo_log, .. } = &mut *self.capacity;
        planned.count_usage(usage.queue, usage.quota, change, |saved| undo_log.push(saved));
        if let NodeUsage::Placed(placements) = usage.nodes {
            self.count_on_nodes(placements, change);
        }
    }

    pub(super) fn count_on_nodes(&mut self, placements: &Placements, change: CountChange) {
        if self.counts_nodes && !placements.is_empty() {
            self.capacity.plan_on_nodes(placements, change);
            self.capacity.simulated_plans.push((placements.clone(), change));
        }
    }

    /// Makes this simulation and those in it change quota only, which is far cheaper.
    pub(super) fn leave_nodes_alone(&mut self) {
        self.counts_nodes = false;
    }

    /// Removes the quota of all preemptible Workloads of a queue whose standing is below a limit.
    pub(super) fn remove_all_below(&mut self, queue: QuotaNodeId, limit: Standing) {
        self.spend_effort(1);
        let Capacity { planned, undo_log, holdings, .. } = &mut *self.capacity;
        if let Some(quota) = holdings.of(queue).below(limit) {
            planned.count_usage(queue, quota, CountChange::Remove, |saved| undo_log.push(saved));
        }
    }

    /// Brings the order of the borrowers up to date. No simulation may have made a change yet.
    pub(super) fn refresh_borrowers(&mut self) {
        debug_assert!(self.undo_log.is_empty());
        let Capacity { planned, holdings, .. } = &mut *self.capacity;
        holdings.borrowers.refresh(planned);
    }

    /// Stores what has been found out about a borrower whose usage no simulation has changed.
    pub(super) fn remember_borrower(&mut self, borrower: Borrower) {
        let Capacity { planned, holdings, .. } = &mut *self.capacity;
        holdings.borrowers.set(borrower.node, Some(borrower), planned);
    }

    /// Opens a nested simulation, which starts from this one's changes and undoes only its own.
    pub(super) fn simulate(&mut self) -> Simulation<'_> {
        let mut nested = self.capacity.simulate();
        nested.counts_nodes = self.counts_nodes;
        nested
    }

    /// Opens a nested simulation with one Workload added.
    pub(super) fn with(&mut self, usage: WorkloadUsage) -> Simulation<'_> {
        let mut nested = self.simulate();
        nested.add(usage);
        nested
    }

    /// Opens a nested simulation with some Workloads removed.
    pub(super) fn without<'u>(&mut self, usages: impl IntoIterator<Item = WorkloadUsage<'u>>) -> Simulation<'_> {
        let mut nested = self.simulate();
        usages.into_iter().for_each(|usage| nested.remove(usage));
        nested
    }
}

impl Deref for Simulation<'_> {
    type Target = Capacity;

    fn deref(&self) -> &Capacity {
        self.capacity
    }
}

impl Drop for Simulation<'_> {
    fn drop(&mut self) {
        let Capacity { planned, undo_log, .. } = &mut *self.capacity;
        undo_log.drain(self.undo_from..).rev().for_each(|saved| planned.restore(saved));
        while self.simulated_plans.len() > self.plans_from
            && let Some((placements, change)) = self.capacity.simulated_plans.pop()
        {
            self.capacity.plan_on_nodes(&placements, change.opposite());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduler::quota_tree::builder::{QuotaNodeSpec, QuotaTreeBuilder};
    use crate::scheduler::quota_tree::entries::Quota;

    fn cpu(flavor: &str) -> FlavorResource {
        FlavorResource { flavor: flavor.into(), resource: "cpu".into() }
    }

    /// A cohort, and its one queue, which has 10 of flavor `spot` and lends 6 of them.
    fn capacity() -> (Capacity, QuotaNodeId, QuotaNodeId) {
        let spec = |name: &str, is_queue, quotas| QuotaNodeSpec { name: name.into(), is_queue, weight: 1.0, quotas };
        let quota = Quota { nominal: 10, borrowing_limit: None, lending_limit: Some(6) };
        let mut builder = QuotaTreeBuilder::default();
        let cohort = builder.add(spec("cohort", false, [].into()), None);
        let queue = builder.add(spec("queue", true, [(cpu("spot"), quota)].into()), Some(cohort));
        let mut capacity = Capacity::default();
        capacity.reset(&ClusterQueues::default(), builder.finish());
        (capacity, cohort, queue)
    }

    #[test]
    fn a_simulation_undoes_its_own_changes_and_no_others() {
        let (mut capacity, cohort, queue) = capacity();
        let three = Usage::from_iter([(&cpu("spot"), 3)]);
        let workload = WorkloadUsage::of_quota(queue, &three);
        let planned = |capacity: &Capacity| [queue, cohort].map(|node| capacity.planned().usage(node, &cpu("spot")));
        capacity.count_preemption(workload, [].into_iter(), CountChange::Add);

        let mut outer = capacity.simulate();
        outer.add(workload);
        assert_eq!(planned(&outer), [6, 2]);
        let mut inner = outer.with(workload);
        assert_eq!(planned(&inner), [9, 5]);
        assert!(!inner.will_fit(workload) && inner.fits_actual(workload));
        assert_eq!(planned(&inner.without([workload; 3])), [0, 0]);
        assert_eq!(planned(&inner), [9, 5]);
        drop(inner);
        assert_eq!(planned(&outer), [6, 2]);
        drop(outer);
        assert_eq!(planned(&capacity), [3, 0]);
    }

    #[test]
    fn a_simulation_is_undone_after_it_has_used_a_flavor_without_quota() {
        let (mut capacity, cohort, queue) = capacity();
        // The unknown flavor sorts first, and is added last.
        let flavors = [cpu("spot"), cpu("removed")];
        let mut simulation = capacity.simulate();
        for flavor in &flavors {
            simulation.add(WorkloadUsage::of_quota(queue, &Usage::from_iter([(flavor, 5)])));
            assert_eq!(simulation.planned().usage(queue, flavor), 5);
        }
        drop(simulation);
        for flavor in &flavors {
            assert_eq!([queue, cohort].map(|node| capacity.planned().usage(node, flavor)), [0, 0]);
        }
    }
}
