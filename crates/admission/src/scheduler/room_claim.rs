//! Preemption for a Workload that has its quota already, and lacks only room for the pods whose placement was delayed.

use std::sync::Arc;

use berth_api::kueue::Preemption;
use berth_api::meta::Key;
use berth_topology::{PodSetToPlace, Room};
use berth_workload::resources::{FlavorResource, Usage};
use berth_workload::topology::Placements;
use foldhash::HashSet;

use super::cache::{Cache, CacheParts};
use super::capacity::{NodeUsage, WorkloadUsage};
use super::preemption::find_targets;
use super::preemption::preemptor::Preemptor;
use super::preemption::target::PreemptionTarget;
use super::queue_usage::CountChange;
use super::workload::ReservingWorkload;
use crate::settings::AdmissionSettings;

/// What preemption can do for delayed pods that have no room now.
pub(crate) enum RoomClaim {
    /// Nothing, until there are more nodes or the policies change.
    Hopeless,
    /// Others are in the way, and too few of them can be preempted at present.
    NoTargets,
    /// The pods can have these placements once the targets, and those that are leaving anyway, have gone.
    Found(Vec<PreemptionTarget>, Placements),
}

/// Looks for room, and leaves the cache as it found it. `contested` is all that the pods' pod sets were assigned. Ask
/// only between cycles, and with no room set aside for this Workload.
pub(crate) fn claim_room(
    workload: &ReservingWorkload,
    replaced_slice: Option<&Key>,
    pods: &[PodSetToPlace],
    contested: &[FlavorResource],
    cache: &mut Cache,
    settings: &AdmissionSettings,
) -> RoomClaim {
    let CacheParts { cluster_queues, queue_usage, local_queue_ranks, capacity, .. } = cache.parts();
    let queue = cluster_queues.by_name.get(&workload.queue);
    let Some(queue) = queue.filter(|it| it.inactivity.is_none() && it.spec.preemption != Preemption::default()) else {
        return RoomClaim::Hopeless;
    };
    if !capacity.has_room(NodeUsage::ToPlace(pods), Room::Empty) {
        return RoomClaim::Hopeless;
    }

    // The search adds the preemptor's quota itself, so the plan leaves that out. It also leaves out the Workloads that
    // are evicted already, since an earlier search may have chosen them.
    let own_quota = ReservingWorkload { placements: Placements::default(), ..workload.clone() };
    let leaving = queue_usage.all_reserving().filter(|it| it.is_evicted && it.is_preemptible).map(Arc::as_ref);
    let left_out: Vec<_> =
        leaving.chain([&own_quota]).filter_map(|it| Some((cluster_queues.by_name.get(&it.queue)?.node, it))).collect();
    let already_targeted: HashSet<Key> = left_out.iter().map(|(_, it)| it.ordering_key.key.clone()).collect();
    let no_quota = Usage::default();
    let nothing = WorkloadUsage::of_quota(queue.node, &no_quota);
    capacity.count_preemption(nothing, left_out.iter().copied(), CountChange::Add);

    let preemptor = Preemptor {
        ordering_key: &workload.ordering_key,
        queue,
        cluster_queues,
        queue_usage,
        local_queue_ranks,
        already_targeted: &already_targeted,
        replaced_slice,
        fair_strategies: &settings.fair_strategies,
    };
    let usage = WorkloadUsage { queue: queue.node, quota: &workload.usage, nodes: NodeUsage::ToPlace(pods) };
    let targets = match capacity.has_room(usage.nodes, Room::Planned) {
        true => Vec::new(),
        false => find_targets(&preemptor, usage, contested, &mut capacity.simulate()),
    };
    let placements =
        capacity.simulate().without(targets.iter().map(PreemptionTarget::usage)).place(pods, Room::Planned);

    capacity.count_preemption(nothing, left_out.iter().copied(), CountChange::Remove);
    placements.map_or(RoomClaim::NoTargets, |placements| RoomClaim::Found(targets, placements))
}
