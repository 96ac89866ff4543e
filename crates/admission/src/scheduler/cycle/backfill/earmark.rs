//! What is kept for the first Workload of one backfilling ClusterQueue, and from when.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::meta::Key;
use berth_topology::Room;
use berth_workload::resources::{FlavorResource, Usage};
use berth_workload::topology::Placements;
use foldhash::HashSet;

use super::departures::{Departure, Future, quota_by_queue};
use super::first::flavors_in_empty_cluster;
use crate::scheduler::capacity::{Capacity, NodeUsage, Simulation, WorkloadUsage};
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::cycle::context::EFFORT_OF_AN_ASSIGNMENT;
use crate::scheduler::flavor_assignment::assigner::assign_flavors;
use crate::scheduler::flavor_assignment::assignment::FlavorAssignment;
use crate::scheduler::flavor_assignment::oracle::WithinLimit;
use crate::scheduler::preemption::target::PreemptionTarget;
use crate::scheduler::queue_usage::CountChange;
use crate::scheduler::quota_tree::{QuotaNodeId, QuotaTree};
use crate::scheduler::workload::{Deadline, PendingWorkload};

/// The flavors and nodes that a Workload is to get, and the earliest time at which they are sure to be free.
pub(super) struct Earmark {
    pub workload: PendingWorkload,
    pub queue: QuotaNodeId,
    /// It is `Never` while a Workload with no time limit is in the way.
    pub due: Deadline,
    pub assignment: FlavorAssignment,
    /// Whether the Workload will borrow at that time.
    pub borrows: bool,
    /// The quota that others will have released by then.
    released_quota: BTreeMap<QuotaNodeId, Usage>,
    /// The placements that others will have released by then, if they share a leaf with the Workload's own.
    released_room: Vec<(Key, Placements)>,
}

/// Whether a ClusterQueue would borrow with some more usage.
pub(super) fn would_borrow(queue: QuotaNodeId, usage: &Usage, tree: &QuotaTree) -> bool {
    tree.parent(queue).is_some() && usage.iter().any(|(it, amount)| tree.borrows(queue, it, amount))
}

impl Earmark {
    /// The earmark of a Workload that fits beside the planned usage as it is. `None` if it does not.
    pub(super) fn at_once(workload: &PendingWorkload, queue: &ClusterQueue, capacity: &Capacity) -> Option<Self> {
        let assignment = flavors(workload, queue, capacity)?;
        Self::placed(workload, queue, assignment, Deadline::Passed, (capacity, Room::Planned))
    }

    /// The earmark of a Workload that must wait for some of the `departures`, and at least until `not_before`.
    pub(super) fn after(
        departures: &[Departure],
        not_before: Deadline,
        workload: &PendingWorkload,
        queue: &ClusterQueue,
        capacity: &mut Capacity,
    ) -> Option<Self> {
        // The slice that it replaces stays for as long as it waits.
        let without_own_slice: Option<Vec<_>> = (workload.requests.replaced_slice())
            .map(|slice| departures.iter().filter(|it| it.workload != slice).copied().collect());
        let departures = without_own_slice.as_deref().unwrap_or(departures);
        let gone_by = |time| departures.partition_point(|departure| departure.by.is_by(time));
        let is_boundary =
            |count: &usize| departures.get(*count).is_none_or(|next| !next.by.is_by(departures[count - 1].by));
        let earliest = gone_by(not_before);
        let counts: Vec<_> =
            [earliest].into_iter().chain((earliest + 1..=departures.len()).filter(is_boundary)).collect();

        let mut simulation = capacity.simulate();
        if queue.topology_levels.is_empty() {
            simulation.leave_nodes_alone();
        }
        let mut future = Future::new(departures, simulation);
        let mut earmark = match first_success(&counts, |count| flavors(workload, queue, future.after(count))) {
            Some((count, assignment)) => {
                let due = departures[..count].last().map_or(not_before, |last| last.by.max(not_before));
                Self::placed(workload, queue, assignment, due, (future.after(count), Room::Planned))?
            }
            // What is in its way is no Workload's, such as pods that have outlived their own.
            None => {
                let capacity = future.after(departures.len());
                let assignment = flavors_in_empty_cluster(&workload.requests, queue, capacity)?;
                Self::placed(workload, queue, assignment, Deadline::Never, (capacity, Room::Empty))?
            }
        };
        let released = &departures[..gone_by(earmark.due)];
        let earmarked: HashSet<_> = leaves(&earmark.assignment.placements).cloned().collect();
        let in_the_way = released.iter().filter(|it| leaves(it.placements).any(|leaf| earmarked.contains(leaf)));
        earmark.released_room = in_the_way.map(|it| (it.workload.clone(), it.placements.clone())).collect();
        earmark.released_quota = quota_by_queue(released);
        Some(earmark)
    }

    fn placed(
        workload: &PendingWorkload,
        queue: &ClusterQueue,
        mut assignment: FlavorAssignment,
        due: Deadline,
        (capacity, room): (&Capacity, Room),
    ) -> Option<Self> {
        assignment.placements = capacity.place(&assignment.pod_sets.to_place(&workload.requests), room)?;
        Some(Self {
            workload: workload.clone(),
            queue: queue.node,
            due,
            borrows: would_borrow(queue.node, &assignment.usage, capacity.planned()),
            assignment,
            released_quota: BTreeMap::new(),
            released_room: Vec::new(),
        })
    }

    pub(super) fn key(&self) -> &Key {
        &self.workload.ordering_key.key
    }

    pub(super) fn usage(&self) -> WorkloadUsage<'_> {
        let FlavorAssignment { usage, placements, .. } = &self.assignment;
        WorkloadUsage { queue: self.queue, quota: usage, nodes: NodeUsage::Placed(placements) }
    }

    /// Plans as if some earmarks were due and their Workloads had started. What is then free in the cohort tree of `root`
    /// is spare. The quota that is released is that of the last to be due, so this is exact only for a single earmark.
    pub(super) fn assume_started(earmarks: &[&Self], root: QuotaNodeId, simulation: &mut Simulation) {
        let last = earmarks
            .iter()
            .filter(|earmark| simulation.actual().root(earmark.queue) == root)
            .max_by_key(|earmark| earmark.due);
        for (queue, quota) in last.into_iter().flat_map(|earmark| &earmark.released_quota) {
            simulation.remove(WorkloadUsage::of_quota(*queue, quota));
        }
        let mut gone = HashSet::default();
        for (_, placements) in
            earmarks.iter().flat_map(|earmark| &earmark.released_room).filter(|(key, _)| gone.insert(key))
        {
            simulation.count_on_nodes(placements, CountChange::Remove);
        }
        earmarks.iter().for_each(|earmark| simulation.add(earmark.usage()));
    }

    /// Whether some usage could go on beside the Workload of this earmark, with `targets` evicted for it.
    pub(super) fn can_spare(
        &self,
        usage: WorkloadUsage,
        targets: &[PreemptionTarget],
        capacity: &mut Capacity,
    ) -> bool {
        let (root, mut simulation) = (capacity.actual().root(usage.queue), capacity.simulate());
        let shares_quota = simulation.actual().root(self.queue) == root;
        Self::assume_started(&[self], root, &mut simulation);
        for target in targets {
            if !target.workload.leaves_by().is_by(self.due) {
                simulation.remove(WorkloadUsage::of_quota(target.node, &target.workload.usage));
            }
            if self.released_room.iter().all(|(key, _)| key != target.key()) {
                simulation.count_on_nodes(&target.workload.placements, CountChange::Remove);
            }
        }
        (!shares_quota || simulation.quota_will_fit(usage)) && simulation.has_room(usage.nodes, Room::Planned)
    }
}

/// The flavors in which a Workload fits beside the planned usage, with no preemption.
fn flavors(workload: &PendingWorkload, queue: &ClusterQueue, capacity: &Capacity) -> Option<FlavorAssignment> {
    capacity.spend_effort(EFFORT_OF_AN_ASSIGNMENT);
    let limit = |flavor_resource: &FlavorResource| capacity.planned().available(queue.node, flavor_resource);
    assign_flavors(&workload.requests, queue, &mut WithinLimit { limit, nodes: Some((capacity, Room::Planned)) }).ok()
}

/// The lowest label value of each leaf of some placements.
fn leaves(placements: &Placements) -> impl Iterator<Item = &Name> {
    placements.iter().flat_map(|set| set.placement.leaves()).filter_map(|(values, _)| values.last())
}

/// The first of some rising counts for which an attempt succeeds, given that it then does for all later ones. It doubles
/// its step before it bisects, since moving far through the departures costs more than an attempt.
fn first_success<T>(counts: &[usize], mut attempt: impl FnMut(usize) -> Option<T>) -> Option<(usize, T)> {
    let (mut low, mut high, mut found) = (0, counts.len(), None);
    while low < high {
        let index = if found.is_none() { (2 * low).min(high - 1) } else { low.midpoint(high) };
        match attempt(counts[index]) {
            Some(result) => (high, found) = (index, Some((counts[index], result))),
            None => low = index + 1,
        }
    }
    found
}
