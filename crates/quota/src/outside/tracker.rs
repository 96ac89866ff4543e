//! Keeps the sums of what is outside quota as pods and Workloads change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::{Key, in_namespace};
use berth_core::after;
use berth_core::delay_queue::DelayQueue;
use berth_workload::resource_rules::ResourceRules;
use berth_workload::store::WorkloadStore;
use jiff::{SignedDuration, Timestamp};

use super::pod::{PodUse, has_handed_over};
use super::pod_store::PodStore;
use super::report::{Totals, judge};
use super::slices::CurrentSlices;

/// How long changes to the pods of one Workload are gathered before those are judged again.
const GATHERING_TIME: SignedDuration = SignedDuration::from_secs(1);
/// How long pods that name a Workload must stay outside quota to be counted, since either watch may be the one behind.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(5);

/// The pods that name one Workload, or those of a namespace that name none.
#[derive(Default)]
struct Claimants {
    pods: Vec<Key>,
    /// What they add to the tracker's totals.
    counted: Totals,
    outside_since: Option<Timestamp>,
}

/// The pods that request a counted resource, and how much of that is outside quota.
#[derive(Default)]
pub struct OutsideTracker {
    rules: Arc<ResourceRules>,
    pods: PodStore,
    claimants: BTreeMap<Key, Claimants>,
    unmanaged_namespaces: BTreeSet<Arc<str>>,
    due: DelayQueue<Key>,
    totals: Totals,
}

impl OutsideTracker {
    pub fn new(rules: Arc<ResourceRules>) -> Self {
        Self { rules, ..Self::default() }
    }

    pub fn store_pod(&mut self, pod: PodUse, now: Timestamp) {
        let workload = pod.workload_key();
        match self.pods.insert(pod.clone()) {
            Some(earlier) if earlier == pod => return,
            Some(earlier) if earlier.workload_key() == workload => {}
            earlier => {
                earlier.iter().for_each(|earlier| self.note_workload(&earlier.workload_key(), now));
                self.claimants.entry(workload.clone()).or_default().pods.push(pod.key);
            }
        }
        self.note_workload(&workload, now);
    }

    pub fn remove_pod(&mut self, key: &Key, now: Timestamp) {
        if let Some(pod) = self.pods.remove(key) {
            self.note_workload(&pod.workload_key(), now);
        }
    }

    /// Notes that a Workload has changed or gone.
    pub fn note_workload(&mut self, key: &Key, now: Timestamp) {
        if self.claimants.contains_key(key) {
            self.due.schedule(key.clone(), after(now, GATHERING_TIME));
        }
    }

    /// Sets whether a namespace's work is queued. It is, unless said otherwise.
    pub fn set_managed(&mut self, namespace: &Arc<str>, is_managed: bool) {
        match is_managed {
            true => self.unmanaged_namespaces.remove(namespace),
            false => self.unmanaged_namespaces.insert(namespace.clone()),
        };
        let namespace = Name::from(&**namespace);
        in_namespace(&self.claimants, &namespace).for_each(|(key, _)| self.due.schedule_now(key.clone()));
    }

    /// Makes every pod due to be judged, for a caller that must not report sums which lack the latest changes.
    pub fn mark_everything(&mut self) {
        self.claimants.keys().for_each(|key| self.due.schedule_now(key.clone()));
    }

    /// Judges the pods that are due. Returns whether the totals may have changed.
    pub fn refresh(&mut self, workloads: &WorkloadStore, now: Timestamp) -> bool {
        let (mut has_changed, mut slices, no_slices) = (false, None, CurrentSlices::default());
        while let Some(key) = self.due.pop_due(now) {
            let Some(mut claimants) = self.claimants.remove(&key) else { continue };
            if has_handed_over(workloads.record(&key)) {
                let own =
                    claimants.pods.iter().filter_map(|pod| self.pods.get(pod)).filter(|pod| pod.workload_key() == key);
                let slices = match own.clone().any(PodUse::is_of_elastic_job) {
                    true => slices.get_or_insert_with(|| CurrentSlices::among(workloads.records())),
                    false => &no_slices,
                };
                let passed_on: Vec<_> = own.filter_map(|pod| pod.under_successor(slices)).collect();
                passed_on.into_iter().for_each(|pod| self.store_pod(pod, now));
            }
            // Pods that have left are dropped only here, so that one change costs no search.
            claimants.pods.retain(|pod| self.pods.get(pod).is_some_and(|pod| pod.workload_key() == key));
            claimants.pods.sort_unstable();
            claimants.pods.dedup();
            claimants.pods.shrink_to_fit();
            let found = self.judge(&key, &mut claimants, workloads, now);
            if found != claimants.counted {
                self.add(&claimants.counted, -1);
                self.add(&found, 1);
                (claimants.counted, has_changed) = (found, true);
            }
            if !claimants.pods.is_empty() {
                self.claimants.insert(key, claimants);
            }
        }
        has_changed
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.due.next_time()
    }

    /// What the pods that name the Workload `key` add to the totals now. It sets the timer for their next judgement.
    fn judge(&mut self, key: &Key, claimants: &mut Claimants, workloads: &WorkloadStore, now: Timestamp) -> Totals {
        let pods = claimants.pods.iter().filter_map(|pod| self.pods.get(pod));
        let is_managed = !self.unmanaged_namespaces.contains(key.namespace.as_str());
        let mut outside = Totals::new();
        if let Some(time) =
            judge(pods, workloads.record(key), is_managed, &self.rules, now, |pod| pod.add_to(&mut outside))
        {
            self.due.schedule(key.clone(), time);
        }
        claimants.outside_since = (!outside.is_empty()).then(|| claimants.outside_since.unwrap_or(now));
        let confirmed_at = claimants.outside_since.filter(|_| !key.name.is_empty()).map(|time| after(time, WATCH_LAG));
        match confirmed_at.filter(|time| now < *time) {
            Some(time) => {
                self.due.schedule(key.clone(), time);
                Totals::new()
            }
            None => outside,
        }
    }

    fn add(&mut self, more: &Totals, sign: i8) {
        for (place, excess) in more {
            let total = self.totals.entry(place.clone()).or_default();
            total.pods += i64::from(sign) * excess.pods;
            total.amount += i128::from(sign) * excess.amount;
            if total.pods == 0 {
                self.totals.remove(place);
            }
        }
    }
}
