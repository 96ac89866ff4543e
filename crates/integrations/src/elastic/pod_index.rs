//! The pods of elastic jobs, counted by chain and pod set.
//!
//! A gated pod is *claimed* from when a write that ungates it may have been sent, until the watch shows another version of
//! it. It counts as running for that long.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::{Key, Revision};
use berth_core::pending_write::PendingWrite;
use berth_core::{after, shrink_if_sparse};
use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::pod::{ElasticPod, Stage};

/// One version of a pod, with the write that is under way on it.
#[derive(Clone)]
pub(crate) struct TrackedPod {
    pub pod: ElasticPod,
    pub pending_write: PendingWrite,
}

/// The pods of one pod set of one chain.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct PodSetPods {
    /// The names of the gated pods that are not claimed.
    pub waiting: BTreeSet<Arc<str>>,
    pub claimed: BTreeSet<Arc<str>>,
    ungated: usize,
    /// The terminating pods, by the end of their grace period.
    terminating: BTreeSet<(Timestamp, Arc<str>)>,
    /// The names of the pods that have a place in a topology, by the slice that they name.
    placed: BTreeMap<Arc<str>, BTreeSet<Arc<str>>>,
}

impl PodSetPods {
    /// When each terminating pod that still counts is given up, which is `patience` after its grace period.
    pub(crate) fn deadlines(&self, patience: SignedDuration, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        self.terminating.iter().map(move |(end, _)| after(*end, patience)).filter(move |deadline| now < *deadline)
    }

    /// How many pods the watch shows past the gate.
    pub(crate) fn past_gate(&self, patience: SignedDuration, now: Timestamp) -> usize {
        self.ungated + self.deadlines(patience, now).count()
    }

    /// The names of the placed pods that name another slice than this one.
    pub(crate) fn placed_elsewhere<'a>(&'a self, slice: &'a str) -> impl Iterator<Item = &'a Arc<str>> {
        self.placed.iter().filter(move |(named, _)| ***named != *slice).flat_map(|(_, pods)| pods)
    }

    fn add(&mut self, pod: &ElasticPod) {
        let name = &pod.revision.key.name;
        match pod.stage {
            Stage::Gated { .. } => _ = self.waiting.insert(name.clone()),
            Stage::Ungated => self.ungated += 1,
            Stage::Terminating(end) => _ = self.terminating.insert((end, name.clone())),
        }
        if let Some(slice) = &pod.placed_under {
            self.placed.entry(slice.clone()).or_default().insert(name.clone());
        }
    }

    fn remove(&mut self, pod: &ElasticPod) {
        let name = &pod.revision.key.name;
        match pod.stage {
            Stage::Gated { .. } => _ = self.waiting.remove(name) || self.claimed.remove(name),
            Stage::Ungated => self.ungated = self.ungated.saturating_sub(1),
            Stage::Terminating(end) => _ = self.terminating.remove(&(end, name.clone())),
        }
        if let Some(slice) = &pod.placed_under
            && self.placed.get_mut(slice).is_some_and(|pods| pods.remove(name) && pods.is_empty())
        {
            self.placed.remove(slice);
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct ElasticPodIndex {
    pods: HashMap<Key, TrackedPod>,
    chains: HashMap<Key, BTreeMap<Name, PodSetPods>>,
}

impl ElasticPodIndex {
    pub(crate) fn pod(&self, key: &Key) -> Option<&TrackedPod> {
        self.pods.get(key)
    }

    pub(crate) fn pod_set(&self, chain: &Key, name: &Name) -> Option<&PodSetPods> {
        self.chains.get(chain)?.get(name)
    }

    /// The chain that a pod is in.
    pub(crate) fn chain_of(&self, pod: &Key) -> Option<Key> {
        self.pods.get(pod).map(|tracked| chain_key(&tracked.pod))
    }

    /// Stores a version of a pod. Returns the chains for which that may call for a write.
    pub(crate) fn store(&mut self, pod: ElasticPod) -> Vec<Key> {
        if let Some(known) = self.pods.get_mut(&pod.revision.key) {
            if known.pod.revision == pod.revision {
                return Vec::new();
            }
            // Most versions of a running pod differ only in their status.
            let is_plain = |pod: &ElasticPod| pod.stage == Stage::Ungated && pod.placed_under.is_none();
            if is_plain(&known.pod)
                && is_plain(&pod)
                && (&known.pod.chain, &known.pod.pod_set) == (&pod.chain, &pod.pod_set)
            {
                *known = TrackedPod { pod, pending_write: PendingWrite::default() };
                return Vec::new();
            }
        }
        let (former, chain) = (self.remove(&pod.revision.key), chain_key(&pod));
        self.chains.entry(chain.clone()).or_default().entry(pod.pod_set.clone()).or_default().add(&pod);
        self.pods.insert(pod.revision.key.clone(), TrackedPod { pod, pending_write: PendingWrite::default() });
        former.into_iter().chain([chain]).collect()
    }

    /// Removes a pod, and returns its chain.
    pub(crate) fn remove(&mut self, key: &Key) -> Option<Key> {
        let TrackedPod { pod, .. } = self.pods.remove(key)?;
        shrink_if_sparse(&mut self.pods);
        let chain = chain_key(&pod);
        let pod_sets = self.chains.get_mut(&chain)?;
        pod_sets.get_mut(&pod.pod_set)?.remove(&pod);
        pod_sets.retain(|_, pods| *pods != PodSetPods::default());
        if pod_sets.is_empty() {
            self.chains.remove(&chain);
            shrink_if_sparse(&mut self.chains);
        }
        Some(chain)
    }

    /// Notes that a write to a pod is about to be sent, which claims it if it is gated.
    pub(crate) fn claim(&mut self, key: &Key) {
        let Some(TrackedPod { pod, .. }) = self.pods.get(key) else { return };
        if let Some(pods) = self.chains.get_mut(&chain_key(pod)).and_then(|pod_sets| pod_sets.get_mut(&pod.pod_set)) {
            pods.claimed.extend(pods.waiting.take(&key.name));
        }
    }

    /// The pending write of exactly this version of a pod.
    pub(crate) fn pending_write_mut(&mut self, version: &Revision) -> Option<&mut PendingWrite> {
        let tracked = self.pods.get_mut(&version.key).filter(|tracked| tracked.pod.revision == *version)?;
        Some(&mut tracked.pending_write)
    }

    pub(crate) fn forget_pending_writes(&mut self) {
        self.pods.values_mut().for_each(|tracked| tracked.pending_write = PendingWrite::default());
    }

    /// Claims every gated pod, since a former leader's write may yet ungate it.
    pub(crate) fn doubt_gated_pods(&mut self) {
        for pods in self.chains.values_mut().flat_map(BTreeMap::values_mut) {
            pods.claimed.append(&mut pods.waiting);
        }
    }
}

fn chain_key(pod: &ElasticPod) -> Key {
    Key { namespace: pod.revision.key.namespace.clone(), name: pod.chain.clone() }
}
