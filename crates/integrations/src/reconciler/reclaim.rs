//! Gives back the quota of pods that have done their work.

use berth_api::kueue::{ReclaimablePods, WorkloadStatus};
use berth_core::write::{Change, merge_patch};
use berth_workload::action::Step;
use berth_workload::conditions::StatusReadings;
use berth_workload::contract::NeededPods;
use berth_workload::pod_sets::PodSet;
use berth_workload::store::StoredWorkload;
use serde_json::json;

/// Kueue's field manager for `status.reclaimablePods`.
const RECLAIM_MANAGER: &str = "kueue-reclaimable-pods";

/// The write that stores how many pods are no longer needed, if that has changed.
pub(super) fn reclaim(workload: &StoredWorkload, status: &WorkloadStatus, needed_pods: &NeededPods) -> Option<Step> {
    let pod_sets = &workload.record.pod_sets;
    if pod_sets.iter().all(|set| needed_pods.reclaimable(set) == status.reclaimable(&set.name)) {
        return None;
    }
    let pods = |set: &PodSet| ReclaimablePods { name: set.name.clone(), count: needed_pods.reclaimable(set) };
    let status =
        json!({"reclaimablePods": pod_sets.iter().map(pods).filter(|pods| pods.count > 0).collect::<Vec<_>>()});
    Some(workload.write(match workload.pending_write.had_no_effect {
        true => Change::MergeStatus(merge_patch(&json!({}), &status)),
        false => Change::ApplyStatus { manager: RECLAIM_MANAGER, status },
    }))
}
