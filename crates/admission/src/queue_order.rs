//! The pending Workloads of a ClusterQueue, in the order in which the scheduler comes to them.

use berth_api::Name;
use berth_api::kueue::StopPolicy;
use berth_api::meta::Key;
use berth_workload::conditions::StatusReadings;
use berth_workload::pending_reason::PendingKind;
use berth_workload::record::WorkloadRecord;
use foldhash::HashMap;

use crate::admission_fair_sharing::stored_ranks;
use crate::catalog::Catalog;
use crate::cluster_view::ClusterView;
use crate::eligibility::ordering_key;
use crate::queue_states::QueueStates;
use crate::scheduler::queue_place::{QueuePlace, UsageRank};

/// The ClusterQueue that a LocalQueue feeds. `None` if the LocalQueue is missing, invalid or stopped.
pub fn fed_cluster_queue<'a>(local_queue: &Key, catalog: &'a Catalog) -> Option<&'a Name> {
    let spec = catalog.local_queues.get(local_queue)?.spec.as_ref().ok()?;
    (spec.stop_policy == StopPolicy::None).then_some(&spec.cluster_queue)
}

/// The Workloads that wait in a ClusterQueue. A preemptor that awaits its victims comes first, as in a cycle. A Workload
/// that cannot be admitted for now, as during a backoff, stands where it will then be tried.
///
/// It reads the records, and not the pending queues, which only a leader keeps up.
pub fn queue_order(queue: &Name, cluster: ClusterView, states: &QueueStates) -> Vec<Key> {
    let (ClusterView { catalog, workloads, .. }, ranks) = (cluster, usage_ranks(queue, cluster, states));
    let is_in_queue =
        |it: &&WorkloadRecord| asks_for_quota(it) && fed_cluster_queue(&it.local_queue(), catalog) == Some(queue);
    let place = |record: &WorkloadRecord| {
        let status = Some(record.status()).filter(|status| !status.is_on_hold())?;
        let usage = ranks.get(&record.local_queue()).copied().unwrap_or_default();
        let place = QueuePlace { usage, ordering_key: ordering_key(record, &status, states.settings()) };
        Some((record.pending_kind != Some(PendingKind::AwaitingPreemption), place))
    };
    let mut places: Vec<_> = workloads.records().filter(is_in_queue).filter_map(place).collect();
    places.sort_unstable();
    places.into_iter().map(|(_, place)| place.ordering_key.key).collect()
}

/// The ranks of LocalQueues, if the ClusterQueue orders its Workloads by them.
fn usage_ranks<'a>(queue: &Name, cluster: ClusterView<'a>, states: &QueueStates) -> HashMap<&'a Key, UsageRank> {
    let (catalog, settings) = (cluster.catalog, states.settings());
    let spec = catalog.cluster_queues.get(&Key::clusterwide(queue)).and_then(|entry| entry.spec.as_ref().ok());
    let rules =
        settings.admission_fair_sharing.as_ref().filter(|_| spec.is_some_and(|it| settings.orders_by_usage(it)));
    match rules {
        None => HashMap::default(),
        Some(_) if states.local_queue_usages.as_ref().is_some_and(|usages| usages.are_current()) => {
            catalog.local_queues.keys().map(|key| (key, states.cache.local_queue_ranks().get(key))).collect()
        }
        Some(rules) => stored_ranks(queue, cluster, rules),
    }
}

/// Whether a Workload is pending, and neither deactivated nor gated. Kueue's counterpart is `IsAdmissible`.
fn asks_for_quota(record: &WorkloadRecord) -> bool {
    record.is_active
        && !record.is_reserved
        && !record.is_unreadable
        && record.finish.is_none()
        && record.deleted_at.is_none()
        && record.inadmissible_reason.is_none()
        && record.pending_kind != Some(PendingKind::AwaitingReplacementPods)
}
