//! The ranks of LocalQueues as a replica works them out that keeps no histories, because it does not lead.

use berth_api::Name;
use berth_api::kueue::LocalQueueSpec;
use berth_api::meta::Key;
use berth_workload::record::WorkloadRecord;
use foldhash::HashMap;
use jiff::Timestamp;

use super::history::{UsageHistory, usage_by_weight};
use crate::cluster_view::ClusterView;
use crate::scheduler::queue_place::UsageRank;
use crate::settings::AdmissionFairSharing;

/// The rank of each LocalQueue of a ClusterQueue, from its stored sample and the entry penalties since.
pub(crate) fn stored_ranks<'a>(
    queue: &Name,
    ClusterView { catalog, workloads, now, .. }: ClusterView<'a>,
    rules: &AdmissionFairSharing,
) -> HashMap<&'a Key, UsageRank> {
    let last_sample_at = rules.sample_after(now).checked_sub(rules.sampling_interval).unwrap_or(Timestamp::MIN);
    let mut histories = HashMap::default();
    for (key, entry) in catalog.local_queues.iter().filter(|(key, _)| catalog.cluster_queue_of(key) == Some(queue)) {
        let Ok(spec) = &entry.spec else { continue };
        let mut history = UsageHistory::stored(entry.object_state.stored_usage(), now);
        // The leader does not store a sample in which usage has only faded a little.
        if history.sampled_at() < last_sample_at {
            history.sample(std::iter::empty(), rules, last_sample_at);
        }
        histories.insert(key, (history, &**spec));
    }
    for record in workloads.records() {
        if let Some(reservation) = record.reservation.as_deref().filter(|it| it.queue == *queue)
            && let Some((history, _)) = histories.get_mut(&record.local_queue())
            && owes_penalty(record, history.sampled_at())
        {
            history.add_admission(&reservation.usage);
        }
    }
    let rank = |(key, (history, spec)): (&'a Key, (UsageHistory, &LocalQueueSpec))| {
        Some((key, UsageRank::of(usage_by_weight(history.weighted_sum(std::iter::empty(), rules), spec)?)))
    };
    histories.into_iter().filter_map(rank).collect()
}

/// Whether a Workload has an entry penalty that the last sample does not include.
fn owes_penalty(record: &WorkloadRecord, sampled_at: Timestamp) -> bool {
    let admitted_at = record.reservation.as_ref().and_then(|it| it.admitted_at);
    admitted_at.map_or(record.is_reserved, |time| time >= sampled_at.as_second())
}
