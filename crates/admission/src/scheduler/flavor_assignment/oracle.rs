//! The oracles that tell flavor assignment whether quota can be had, and at the cost of which preemptions.

use berth_topology::{PodSetToPlace, Room};
use berth_workload::resources::{Amount, FlavorResource, Usage};

use super::mode::{AssignmentMode, PreemptionMode};
use crate::scheduler::capacity::{Capacity, NodeUsage, Simulation, WorkloadUsage};
use crate::scheduler::preemption;
use crate::scheduler::preemption::preemptor::Preemptor;
use crate::scheduler::preemption::target::PreemptionTarget;

/// A source of answers on how one Workload could get quota. Kueue's interface of this name has the same job.
pub(in crate::scheduler) trait PreemptionOracle {
    /// How the Workload could get an amount of one resource, or `None` if it is not entitled to that much.
    fn mode_for(&mut self, flavor_resource: &FlavorResource, amount: Amount) -> Option<AssignmentMode>;

    /// Whether some pods can be placed with no preemption.
    fn has_room(&self, pods: &[PodSetToPlace]) -> bool;

    /// Whether it is worth looking for targets so that some pods can be placed.
    fn could_make_room(&self, pods: &[PodSetToPlace]) -> bool;

    /// The Workloads to evict so that `quota` and `pods` fit, or none if that cannot be done.
    fn find_targets(
        &mut self,
        quota: &Usage,
        pods: &[PodSetToPlace],
        needing_preemption: &[FlavorResource],
    ) -> Vec<PreemptionTarget>;
}

/// The oracle that a cycle nominates with. It answers by simulating preemptions on the planned usage.
pub(in crate::scheduler) struct SimulatingOracle<'a> {
    pub preemptor: Preemptor<'a>,
    pub simulation: Simulation<'a>,
}

impl PreemptionOracle for SimulatingOracle<'_> {
    fn mode_for(&mut self, flavor_resource: &FlavorResource, amount: Amount) -> Option<AssignmentMode> {
        let (queue, tree) = (self.preemptor.queue.node, self.simulation.planned());
        if amount <= tree.available(queue, flavor_resource) {
            let borrowing_level = tree.borrowing_level(queue, flavor_resource, amount);
            return Some(AssignmentMode { preemption_mode: PreemptionMode::Fit, borrowing_level });
        }
        if amount > tree.potential_available(queue, flavor_resource)
            || !self.preemptor.may_preempt_for(flavor_resource, amount, tree)
        {
            return None;
        }
        let usage = Usage::from_iter([(flavor_resource, amount)]);
        let targets = self.find_targets(&usage, &[], std::slice::from_ref(flavor_resource));
        let preemption_mode = if targets.is_empty() {
            PreemptionMode::NoCandidates
        } else if targets.iter().any(|target| target.node == queue) {
            PreemptionMode::Preempt
        } else {
            PreemptionMode::Reclaim
        };
        let evicted =
            self.simulation.without(targets.iter().map(|it| WorkloadUsage::of_quota(it.node, &it.workload.usage)));
        let borrowing_level = evicted.planned().borrowing_level(queue, flavor_resource, amount);
        Some(AssignmentMode { preemption_mode, borrowing_level })
    }

    fn has_room(&self, pods: &[PodSetToPlace]) -> bool {
        self.simulation.has_room(NodeUsage::ToPlace(pods), Room::Planned)
    }

    fn could_make_room(&self, pods: &[PodSetToPlace]) -> bool {
        self.simulation.has_room(NodeUsage::ToPlace(pods), Room::Empty)
    }

    fn find_targets(
        &mut self,
        quota: &Usage,
        pods: &[PodSetToPlace],
        needing_preemption: &[FlavorResource],
    ) -> Vec<PreemptionTarget> {
        let usage = WorkloadUsage { queue: self.preemptor.queue.node, quota, nodes: NodeUsage::ToPlace(pods) };
        preemption::find_targets(&self.preemptor, usage, needing_preemption, &mut self.simulation)
    }
}

/// An oracle that grants any amount up to a limit for each resource, and never preempts.
pub(in crate::scheduler) struct WithinLimit<'a, F> {
    pub limit: F,
    /// Where pods must find room. With `None`, nodes are left out of account.
    pub nodes: Option<(&'a Capacity, Room)>,
}

impl<F: Fn(&FlavorResource) -> Amount> PreemptionOracle for WithinLimit<'_, F> {
    fn mode_for(&mut self, flavor_resource: &FlavorResource, amount: Amount) -> Option<AssignmentMode> {
        (amount <= (self.limit)(flavor_resource)).then_some(AssignmentMode::BEST)
    }

    fn has_room(&self, pods: &[PodSetToPlace]) -> bool {
        self.nodes.is_none_or(|(capacity, room)| capacity.has_room(NodeUsage::ToPlace(pods), room))
    }

    fn could_make_room(&self, _: &[PodSetToPlace]) -> bool {
        false
    }

    fn find_targets(&mut self, _: &Usage, _: &[PodSetToPlace], _: &[FlavorResource]) -> Vec<PreemptionTarget> {
        Vec::new()
    }
}
