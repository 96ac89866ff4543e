//! Books the evictions that a preemptor needs, whether a cycle or a second pass has chosen them.

use std::sync::Arc;

use berth_api::Name;
use berth_api::kueue::WORKLOAD;
use berth_api::meta::{Key, ObjectReference};
use berth_workload::draft::Eviction;
use berth_workload::mention::party_to_preemption;

use crate::cluster_view::ClusterView;
use crate::queue_states::{QueueState, QueueStates};
use crate::reservations::Reservations;
use crate::scheduler::preemption::target::PreemptionTarget;
use crate::scheduler::workload::{OrderingKey, ReservingWorkload};

/// Marks the targets of a preemptor in a ClusterQueue as evicted. Returns those that were not before.
pub(crate) fn evict_targets(
    (preemptor, queue): (&OrderingKey, &Name),
    targets: &[PreemptionTarget],
    states: &mut QueueStates,
    reservations: &mut Reservations,
    cluster: ClusterView,
) -> Vec<Key> {
    let mut evicted_keys = Vec::new();
    for target in targets.iter().filter(|target| !target.workload.is_evicted) {
        let key = &target.workload.ordering_key.key;
        if let Some(record) = cluster.workloads.record(key) {
            reservations.evict(key, preemption(preemptor, queue, target));
            let evicted = ReservingWorkload { is_evicted: true, ..ReservingWorkload::clone(&target.workload) };
            states.set(record, Some(QueueState::Reserving(Arc::new(evicted))), cluster.catalog);
            evicted_keys.push(key.clone());
        }
    }
    evicted_keys
}

/// The eviction of one preemption target.
fn preemption(by: &OrderingKey, queue: &Name, target: &PreemptionTarget) -> Eviction {
    let (reason, why) = target.reason.describe();
    let preemptor = party_to_preemption(&by.key, &by.uid, queue, &target.workload.ordering_key.key.namespace);
    let message = format!("Preempted by {preemptor}, which {why}");
    let reference = ObjectReference::by_key(WORKLOAD, &by.key, &by.uid);
    Eviction::Preempted { by: reference, by_queue: queue.clone(), reason, message, depth: by.chain_depth.of_victims() }
}
