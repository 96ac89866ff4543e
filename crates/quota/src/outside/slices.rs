//! The slices that the pods of elastic jobs count under. Such a pod goes on naming the slice that it started under.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::meta::Key;
use berth_workload::conditions::StatusReadings;
use berth_workload::record::WorkloadRecord;

/// The name of the slice that stands for each chain: its latest admitted one, or else any that is unfinished.
#[derive(Default)]
pub struct CurrentSlices(BTreeMap<Key, Arc<str>>);

impl CurrentSlices {
    pub fn among<'a>(workloads: impl Iterator<Item = &'a WorkloadRecord>) -> Self {
        let mut slices: Vec<_> = workloads.filter(|it| it.slice.is_some() && it.finish.is_none()).collect();
        slices.sort_by_cached_key(|it| (it.status().is_admitted(), it.created_at, it.revision.key.clone()));
        Self(slices.into_iter().map(|it| (it.pods_key(), it.revision.key.name.clone())).collect())
    }

    pub(super) fn of(&self, pod: &Key, chain: &Arc<str>) -> Option<&Arc<str>> {
        self.0.get(&Key { namespace: pod.namespace.clone(), name: chain.clone() })
    }
}
