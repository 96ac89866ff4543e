//! The order in which the holders of quota and room are sure to leave.

use std::collections::BTreeMap;

use berth_api::meta::Key;
use berth_workload::resources::Usage;
use berth_workload::topology::Placements;
use jiff::Timestamp;

use crate::scheduler::capacity::{Capacity, Simulation, WorkloadUsage};
use crate::scheduler::cluster_queue::ClusterQueue;
use crate::scheduler::cycle::assumed_preemptions::AssumedPreemptions;
use crate::scheduler::cycle::context::Context;
use crate::scheduler::queue_usage::CountChange;
use crate::scheduler::quota_tree::QuotaNodeId;
use crate::scheduler::workload::Deadline;

/// One Workload in the planned usage, and by when it leaves.
#[derive(Clone, Copy)]
pub(super) struct Departure<'a> {
    pub by: Deadline,
    reserved_at: Timestamp,
    pub workload: &'a Key,
    queue: QuotaNodeId,
    quota: &'a Usage,
    pub placements: &'a Placements,
}

/// The Workloads that may be in the way of one ClusterQueue's, soonest first. Those with no deadline come oldest first,
/// so that a newcomer never changes which of them an earmark waits for.
pub(super) fn departures<'a>(
    queue: &ClusterQueue,
    context: Context<'a>,
    preemptions: &'a AssumedPreemptions,
    capacity: &Capacity,
) -> Vec<Departure<'a>> {
    let mut all = Vec::new();
    for other in context.cluster_queues.neighbours(queue, capacity.actual()) {
        let holders = context.queue_usage.reserving_workloads(&other.name);
        all.extend(holders.filter(|it| !preemptions.targeted().contains(&it.ordering_key.key)).map(|it| Departure {
            by: it.leaves_by(),
            reserved_at: it.reserved_at,
            workload: &it.ordering_key.key,
            queue: other.node,
            quota: &it.usage,
            placements: &it.placements,
        }));
    }
    all.extend(preemptions.standing().iter().map(|it| Departure {
        by: Deadline::after(context.now, it.preemptor.time_limit),
        reserved_at: Timestamp::MAX,
        workload: &it.preemptor.ordering_key.key,
        queue: it.queue,
        quota: &it.quota,
        placements: &it.placements,
    }));
    capacity.spend_effort(all.len());
    // Those that share a time leave together, so their order does not matter.
    all.sort_unstable_by_key(|it| (it.by, (it.by == Deadline::Never).then_some((it.reserved_at, it.workload))));
    all
}

/// The quota that some departures release in each ClusterQueue.
pub(super) fn quota_by_queue(departures: &[Departure]) -> BTreeMap<QuotaNodeId, Usage> {
    let mut sums = BTreeMap::<_, Usage>::new();
    for departure in departures {
        let sum = sums.entry(departure.queue).or_default();
        departure.quota.iter().for_each(|(flavor_resource, amount)| sum.add(flavor_resource, amount));
    }
    sums
}

/// A simulation in which the first so many departures have happened.
pub(super) struct Future<'a> {
    departures: &'a [Departure<'a>],
    happened: usize,
    simulation: Simulation<'a>,
}

impl<'a> Future<'a> {
    pub(super) fn new(departures: &'a [Departure<'a>], simulation: Simulation<'a>) -> Self {
        Self { departures, happened: 0, simulation }
    }

    /// Moves forwards or backwards, and returns the capacity as it then is.
    pub(super) fn after(&mut self, count: usize) -> &Capacity {
        let (passed, change) = match count < self.happened {
            true => (&self.departures[count..self.happened], CountChange::Add),
            false => (&self.departures[self.happened..count], CountChange::Remove),
        };
        self.happened = count;
        self.simulation.spend_effort(passed.len());
        for (queue, quota) in quota_by_queue(passed) {
            self.simulation.count(WorkloadUsage::of_quota(queue, &quota), change);
        }
        passed.iter().for_each(|departure| self.simulation.count_on_nodes(departure.placements, change));
        &self.simulation
    }
}
