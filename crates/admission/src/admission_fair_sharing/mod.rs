//! Admission fair sharing: what each LocalQueue has used, by which a ClusterQueue may order its Workloads.
//!
//! All of it follows from what is stored: the last sample in a LocalQueue's status, and the Workloads that have got quota
//! since.

mod history;
mod stored_ranks;

use std::sync::Arc;

use berth_api::kueue::AdmissionFairSharingStatus;
use berth_api::meta::Key;
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use self::history::{UsageHistory, usage_by_weight};
pub(crate) use self::stored_ranks::stored_ranks;
use crate::catalog::Catalog;
use crate::scheduler::cache::Cache;
use crate::scheduler::queue_place::UsageRank;
use crate::scheduler::workload::ReservingWorkload;
use crate::settings::AdmissionFairSharing;

/// The usage history of every LocalQueue. It keeps the ranks in the scheduler's cache current.
pub(crate) struct LocalQueueUsages {
    rules: AdmissionFairSharing,
    /// The UID and the history of each LocalQueue.
    histories: HashMap<Key, (Arc<str>, UsageHistory)>,
    /// The LocalQueues that have come, changed or gone since the last refresh.
    changed: HashSet<Key>,
    /// When all LocalQueues are sampled next. `None` until they have been read in this term.
    next_sample_at: Option<Timestamp>,
}

impl LocalQueueUsages {
    pub(crate) fn new(rules: AdmissionFairSharing) -> Self {
        Self { rules, histories: HashMap::default(), changed: HashSet::default(), next_sample_at: None }
    }

    /// Drops the histories, since another leader may store later ones.
    pub(crate) fn forget(&mut self) {
        self.changed.extend(self.histories.drain().map(|(key, _)| key));
        self.next_sample_at = None;
    }

    /// Whether the LocalQueues have been read in a term that still lasts, so that the ranks in the cache are current.
    pub(crate) fn are_current(&self) -> bool {
        self.next_sample_at.is_some()
    }

    pub(crate) fn note_change(&mut self, local_queue: &Key) {
        if self.next_sample_at.is_some() {
            self.changed.insert(local_queue.clone());
        }
    }

    /// Keeps the entry penalty of a Workload that has been admitted, which would otherwise go with its reservation.
    pub(crate) fn note_admission(&mut self, workload: &ReservingWorkload, cache: &Cache) {
        if let Some((_, history)) = self.histories.get_mut(&workload.local_queue)
            && pays_penalty(workload, cache)
        {
            history.add_admission(&workload.usage);
        }
    }

    pub(crate) fn next_time(&self) -> Option<Timestamp> {
        self.next_sample_at.filter(|_| !self.histories.is_empty())
    }

    /// Reads the LocalQueues that are new, and takes the samples that are due. Returns the LocalQueues concerned. Every
    /// Workload's queue state must be up to date.
    pub(crate) fn refresh(&mut self, catalog: &Catalog, cache: &mut Cache, now: Timestamp) -> HashSet<Key> {
        if self.next_sample_at.is_none_or(|time| time <= now) {
            self.changed.extend(catalog.local_queues.keys().cloned());
            self.next_sample_at = Some(self.rules.sample_after(now));
        }
        let changed = std::mem::take(&mut self.changed);
        if changed.is_empty() {
            return changed;
        }
        let mut admitted = HashMap::<&Key, Vec<&ReservingWorkload>>::default();
        if changed.iter().any(|key| self.is_unread(key, catalog) || self.is_sample_due(key, now)) {
            for workload in cache.queue_usage().all_reserving().filter(|it| it.is_stored_as_admitted()) {
                admitted.entry(&workload.local_queue).or_default().push(workload);
            }
        }
        for key in &changed {
            let admitted = admitted.get(key).map_or(&[][..], Vec::as_slice);
            if self.is_unread(key, catalog) {
                self.read(key, admitted, catalog, cache, now);
            }
            if self.is_sample_due(key, now)
                && let Some((_, history)) = self.histories.get_mut(key)
            {
                history.sample(admitted.iter().map(|it| (&it.usage, it.reserved_at)), &self.rules, now);
            }
        }
        changed.iter().for_each(|key| self.rank(key, catalog, cache));
        changed
    }

    /// Whether a LocalQueue is another object than the one whose history is kept, or is gone.
    fn is_unread(&self, key: &Key, catalog: &Catalog) -> bool {
        catalog.local_queues.get(key).map(|it| &it.object_state.revision.uid) != self.histories.get(key).map(|it| &it.0)
    }

    fn is_sample_due(&self, key: &Key, now: Timestamp) -> bool {
        self.histories.get(key).is_some_and(|(_, history)| self.rules.sample_after(history.sampled_at()) <= now)
    }

    fn read(&mut self, key: &Key, admitted: &[&ReservingWorkload], catalog: &Catalog, cache: &Cache, now: Timestamp) {
        let Some(object_state) = catalog.local_queues.get(key).map(|entry| &entry.object_state) else {
            self.histories.remove(key);
            return;
        };
        let mut history = UsageHistory::stored(object_state.stored_usage(), now);
        for workload in admitted.iter().filter(|it| pays_penalty(it, cache)) {
            if workload.reserved_at > history.sampled_at() {
                history.add_admission(&workload.usage);
            }
        }
        self.histories.insert(key.clone(), (object_state.revision.uid.clone(), history));
    }

    /// Gives the scheduler a LocalQueue's present rank.
    pub(crate) fn rank(&self, key: &Key, catalog: &Catalog, cache: &mut Cache) {
        let queue = catalog.cluster_queue_of(key).filter(|name| cache.cluster_queues().asks_for_usage_order(name));
        let rank = queue.and_then(|_| self.usage(key, catalog, cache)).map(UsageRank::of);
        cache.set_local_queue_rank(key, queue, rank);
    }

    /// A LocalQueue's weighted usage with its entry penalties, divided by its weight.
    pub(crate) fn usage(&self, key: &Key, catalog: &Catalog, cache: &Cache) -> Option<f64> {
        let ((_, history), spec) = (self.histories.get(key)?, catalog.local_queues.get(key)?.spec.as_ref().ok()?);
        let totals = cache.queue_usage().local_queues.get(key);
        let totals = totals.filter(|_| cache.cluster_queues().asks_for_usage_order(&spec.cluster_queue));
        let unadmitted = totals.into_iter().flat_map(|totals| {
            totals.reserved.iter().map(|(it, reserved)| (&it.resource, reserved - totals.admitted.get(it)))
        });
        usage_by_weight(history.weighted_sum(unadmitted, &self.rules), spec)
    }

    /// The usage to store in a LocalQueue's status. `None` if what is `stored` will do.
    pub(crate) fn status(
        &self,
        key: &Key,
        stored: Option<&AdmissionFairSharingStatus>,
    ) -> Option<AdmissionFairSharingStatus> {
        self.histories.get(key)?.1.status(stored)
    }
}

fn pays_penalty(workload: &ReservingWorkload, cache: &Cache) -> bool {
    cache.cluster_queues().asks_for_usage_order(&workload.queue)
}
