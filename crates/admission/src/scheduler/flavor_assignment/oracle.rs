//! The oracles that tell flavor assignment whether quota can be had, and at the cost of which preemptions.

use berth_workload::resources::{Amount, FlavorResource, Usage};

use super::mode::{AssignmentMode, PreemptionMode};
use crate::scheduler::capacity::{Simulation, WorkloadUsage};
use crate::scheduler::preemption;
use crate::scheduler::preemption::preemptor::Preemptor;
use crate::scheduler::preemption::target::PreemptionTarget;

/// A source of answers on how one Workload could get quota. Kueue's interface of this name has the same job.
pub(in crate::scheduler) trait PreemptionOracle {
    /// How the Workload could get an amount of one resource, or `None` if it is not entitled to that much.
    fn mode_for(&mut self, flavor_resource: &FlavorResource, amount: Amount) -> Option<AssignmentMode>;

    /// The Workloads to evict so that `usage` fits, or none if that cannot be done.
    fn find_targets(&mut self, usage: &Usage, needing_preemption: &[FlavorResource]) -> Vec<PreemptionTarget>;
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
        let targets = self.find_targets(&usage, std::slice::from_ref(flavor_resource));
        let preemption_mode = if targets.is_empty() {
            PreemptionMode::NoCandidates
        } else if targets.iter().any(|target| target.node == queue) {
            PreemptionMode::Preempt
        } else {
            PreemptionMode::Reclaim
        };
        let evicted = self.simulation.without(targets.iter().map(PreemptionTarget::usage));
        let borrowing_level = evicted.planned().borrowing_level(queue, flavor_resource, amount);
        Some(AssignmentMode { preemption_mode, borrowing_level })
    }

    fn find_targets(&mut self, usage: &Usage, needing_preemption: &[FlavorResource]) -> Vec<PreemptionTarget> {
        let usage = WorkloadUsage::of_quota(self.preemptor.queue.node, usage);
        preemption::find_targets(&self.preemptor, usage, needing_preemption, &mut self.simulation)
    }
}

/// An oracle that grants any amount up to a limit for each resource, and never preempts.
pub(in crate::scheduler) struct WithinLimit<F>(pub F);

impl<F: Fn(&FlavorResource) -> Amount> PreemptionOracle for WithinLimit<F> {
    fn mode_for(&mut self, flavor_resource: &FlavorResource, amount: Amount) -> Option<AssignmentMode> {
        (amount <= self.0(flavor_resource)).then_some(AssignmentMode::BEST)
    }

    fn find_targets(&mut self, _: &Usage, _: &[FlavorResource]) -> Vec<PreemptionTarget> {
        Vec::new()
    }
}
