//! The search for the Workloads to evict so that a pending one fits. Kueue's counterpart is `pkg/scheduler/preemption`.
//!
//! Evictions are only simulated here. A search leaves the capacity as it found it.

pub(super) mod bound;
mod classical;
mod fair_sharing;
pub(super) mod preemptor;
pub(super) mod room_bound;
pub(crate) mod target;

use berth_workload::resources::FlavorResource;

use self::preemptor::Preemptor;
use self::target::PreemptionTarget;
use super::capacity::{NodeUsage, Simulation, WorkloadUsage};

/// Finds the Workloads to evict so that `usage` fits, or none if that cannot be done. `needing_preemption` are the
/// resources of which too little is available. Kueue's counterpart is `GetTargets`.
pub(super) fn find_targets(
    preemptor: &Preemptor,
    usage: WorkloadUsage,
    needing_preemption: &[FlavorResource],
    simulation: &mut Simulation,
) -> Vec<PreemptionTarget> {
    let queues = match simulation.takes_shortcuts() {
        true => bound::queues_to_search(preemptor, usage, needing_preemption, simulation),
        false => Some(simulation.planned().queues_under(simulation.planned().root(usage.queue)).to_vec()),
    };
    let Some(queues) = queues else { return Vec::new() };
    let candidates = preemptor.candidates(&queues, usage.quota, needing_preemption, simulation.planned());
    simulation.spend_effort(candidates.len());
    let simulation = &mut simulation.simulate();
    if matches!(usage.nodes, NodeUsage::ToPlace([])) {
        simulation.leave_nodes_alone();
    }
    let targets = if preemptor.fair_strategies.is_empty() {
        classical::find_targets(preemptor, candidates, usage, needing_preemption, simulation)
    } else {
        fair_sharing::find_targets(preemptor, candidates, usage, needing_preemption, simulation)
    };
    targets.unwrap_or_default()
}
