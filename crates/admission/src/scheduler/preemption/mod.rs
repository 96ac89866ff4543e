//! The search for the Workloads to evict so that a pending one fits. Kueue's counterpart is `pkg/scheduler/preemption`.
//!
//! Evictions are only simulated here. A search leaves the capacity as it found it.

mod classical;
mod fair_sharing;
pub(super) mod preemptor;
pub(crate) mod target;

use berth_workload::resources::{FlavorResource, Usage};

use self::preemptor::Preemptor;
use self::target::PreemptionTarget;
use super::capacity::{Simulation, WorkloadUsage};

/// Finds the Workloads to evict so that `quota` fits, or none if that cannot be done. `needing_preemption` are the
/// resources of which too little is available. Kueue's counterpart is `GetTargets`.
pub(super) fn find_targets(
    preemptor: &Preemptor,
    quota: &Usage,
    needing_preemption: &[FlavorResource],
    simulation: &mut Simulation,
) -> Vec<PreemptionTarget> {
    let usage = WorkloadUsage { queue: preemptor.queue.node, quota };
    let targets = if preemptor.fair_strategies.is_empty() {
        classical::find_targets(preemptor, usage, needing_preemption, simulation)
    } else {
        fair_sharing::find_targets(preemptor, usage, needing_preemption, simulation)
    };
    targets.unwrap_or_default()
}
