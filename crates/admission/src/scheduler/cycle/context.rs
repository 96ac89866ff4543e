//! What the steps of a cycle read and never change.

use berth_api::Name;
use berth_workload::record::Second;

use super::assumed_preemptions::AssumedPreemptions;
use crate::scheduler::cache::CacheParts;
use crate::scheduler::capacity::Capacity;
use crate::scheduler::cluster_queue::{ClusterQueue, ClusterQueues};
use crate::scheduler::flavor_assignment::assigner::assign_flavors;
use crate::scheduler::flavor_assignment::assignment::{AssignmentFailure, FlavorAssignment};
use crate::scheduler::flavor_assignment::oracle::SimulatingOracle;
use crate::scheduler::preemption::preemptor::Preemptor;
use crate::scheduler::queue_place::LocalQueueRanks;
use crate::scheduler::queue_usage::QueueUsage;
use crate::scheduler::workload::{OrderingKey, PendingWorkload};
use crate::settings::AdmissionSettings;

/// What assigning flavors costs apart from its searches, in the units of [`Capacity::effort`].
pub(super) const EFFORT_OF_AN_ASSIGNMENT: usize = 20;

/// The settings, the ClusterQueues, the Workloads that reserve quota, and the time.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub settings: &'a AdmissionSettings,
    pub local_queue_ranks: &'a LocalQueueRanks,
    pub cluster_queues: &'a ClusterQueues,
    pub queue_usage: &'a QueueUsage,
    pub now: Second,
}

impl<'a> Context<'a> {
    pub(super) fn new(settings: &'a AdmissionSettings, now: Second, cache: &CacheParts<'a>) -> Self {
        let CacheParts { local_queue_ranks, cluster_queues, queue_usage, .. } = *cache;
        Self { settings, local_queue_ranks, cluster_queues, queue_usage, now }
    }

    pub(super) fn queue(self, name: &Name) -> Option<&'a ClusterQueue> {
        self.cluster_queues.by_name.get(name)
    }

    /// How many Workloads hold up all admission, because their pods are not ready and `blockAdmission` is on.
    pub(super) fn workloads_blocking_admission(self) -> u32 {
        if self.settings.blocks_admission() { self.queue_usage.awaiting_pods } else { 0 }
    }

    pub(super) fn preemptor(
        self,
        ordering_key: &'a OrderingKey,
        queue: &'a ClusterQueue,
        preemptions: &'a AssumedPreemptions,
    ) -> Preemptor<'a> {
        Preemptor {
            ordering_key,
            queue,
            cluster_queues: self.cluster_queues,
            queue_usage: self.queue_usage,
            local_queue_ranks: self.local_queue_ranks,
            already_targeted: preemptions.targeted(),
            replaced_slice: None,
            fair_strategies: &self.settings.fair_strategies,
        }
    }

    /// Assigns flavors to a Workload on the planned usage, with preemption targets if it needs any.
    pub(super) fn assign_flavors(
        self,
        pending: &PendingWorkload,
        queue: &ClusterQueue,
        preemptions: &AssumedPreemptions,
        capacity: &mut Capacity,
    ) -> Result<FlavorAssignment, AssignmentFailure> {
        capacity.spend_effort(EFFORT_OF_AN_ASSIGNMENT);
        let preemptor = self.preemptor(&pending.ordering_key, queue, preemptions);
        let preemptor = Preemptor { replaced_slice: pending.requests.replaced_slice(), ..preemptor };
        assign_flavors(&pending.requests, queue, &mut SimulatingOracle { preemptor, simulation: capacity.simulate() })
    }
}
