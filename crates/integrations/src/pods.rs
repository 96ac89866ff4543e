//! The pods of admitted jobs that have not ended. A Workload keeps its quota for as long as it has any.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::kueue::pods::MANAGED_LABEL;
use berth_api::meta::Key;
use berth_api::pod::Pod;
use berth_core::lifecycle::{Phase, pod_phase};
use berth_core::{after, shrink_if_sparse};
use berth_workload::slice::SLICE_NAME_ANNOTATION;
use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use crate::additions::{POD_SET_LABEL, SUCCESSOR_ANNOTATION, WORKLOAD_ANNOTATION};
use crate::elastic::pod::{ElasticPod, Stage};
use crate::elastic::pod_index::ElasticPodIndex;
use crate::ungater::{TopologyPod, Ungater};

/// How long past their grace period terminating pods keep their quota. A lost node never confirms their end.
pub(crate) const TERMINATION_PATIENCE: SignedDuration = SignedDuration::from_mins(5);
/// The label with which KubeRay names a pod's cluster.
const RAY_CLUSTER_LABEL: &str = "ray.io/cluster";

/// The parts of a pod that say whether it still holds its Workload's quota.
#[derive(Clone, Debug)]
pub struct PodRecord {
    key: Key,
    /// The name of the Workload under which it was made.
    workload: Arc<str>,
    /// The name of its chain, if its job is elastic. It is then counted under that name.
    chain: Option<Arc<str>>,
    standing: Standing,
    elastic: Option<Box<ElasticPod>>,
    /// What the [`Ungater`] is to keep of it, if a topology assignment places it.
    topology: Option<Box<TopologyPod>>,
    cluster: Option<Box<ClusterMembership>>,
}

/// The RayCluster of a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
struct ClusterMembership {
    cluster: Arc<str>,
    /// The Workload that pays for it in the end: the successor that the pod names, or else its own.
    payer: Arc<str>,
}

/// How far a pod that has not ended is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// It has the topology gate or that of an elastic job, which only an admitted Workload takes off.
    Gated,
    Running,
    /// It is being deleted, and its grace period ends at this time.
    Terminating(Timestamp),
}

impl PodRecord {
    /// Selects the pods of jobs that berth or Kueue has started.
    pub const LABEL_SELECTOR: &str = POD_SET_LABEL;
    /// Selects the pods that have not ended.
    pub const FIELD_SELECTOR: &str = "status.phase!=Succeeded,status.phase!=Failed";

    /// A running pod of a Workload, for a caller that cannot see the real ones.
    pub fn stand_in_for(workload: &Key) -> Self {
        Self {
            key: workload.clone(),
            workload: workload.name.clone(),
            chain: None,
            standing: Standing::Running,
            elastic: None,
            topology: None,
            cluster: None,
        }
    }

    /// The record of a pod. `None` for a pod that has ended, or that was not created under a Workload.
    pub fn of(pod @ Pod { metadata, spec, status }: &Pod) -> Option<Self> {
        let workload = metadata.annotations.get(WORKLOAD_ANNOTATION)?;
        // Such a pod can never run, but berth's own finalizer may keep it until its Workload has finished.
        let is_withdrawn =
            metadata.is_deleting() && spec.node_name.is_empty() && metadata.labels.contains_key(MANAGED_LABEL);
        if is_withdrawn || matches!(pod_phase(status), Phase::Finished(_)) {
            return None;
        }
        let topology = TopologyPod::of(pod).map(Box::new);
        let (chain, elastic) = (metadata.annotations.get(SLICE_NAME_ANNOTATION), ElasticPod::of(pod).map(Box::new));
        let standing = match &metadata.deletion_timestamp {
            Some(time) => Standing::Terminating(time.get().unwrap_or_default()),
            None if topology.as_ref().is_some_and(|pod| pod.is_gated()) => Standing::Gated,
            None if elastic.as_ref().is_some_and(|pod| matches!(pod.stage, Stage::Gated { .. })) => Standing::Gated,
            None => Standing::Running,
        };
        let cluster = metadata.labels.get(RAY_CLUSTER_LABEL).map(|cluster| {
            let payer = metadata.annotations.get(SUCCESSOR_ANNOTATION).or(chain).unwrap_or(workload);
            Box::new(ClusterMembership { cluster: cluster.as_str().into(), payer: payer.as_str().into() })
        });
        let (workload, chain) = (workload.as_str().into(), chain.map(|chain| chain.as_str().into()));
        Some(Self { key: metadata.key(), workload, chain, standing, elastic, topology, cluster })
    }

    /// Moves the part of the record that is the ungater's there.
    pub fn hand_to(&mut self, ungater: &mut Ungater) {
        match self.topology.take() {
            Some(pod) => ungater.store_pod(self.key.clone(), self.workload.clone(), *pod),
            None => ungater.remove_pod(&self.key),
        }
    }
}

/// A summary of one Workload's pods that have not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodSummary {
    /// Whether any pod is not being deleted.
    pub any_running: bool,
    /// Whether any of those is past its gates.
    pub any_ungated: bool,
    /// When the last terminating pod stops counting, even if it is still there.
    pub given_up_at: Option<Timestamp>,
}

impl PodSummary {
    /// Until when the pods count against quota unless they end first, or `None` if none counts now. Pods that are not
    /// being deleted count until `running_until`.
    pub(crate) fn charged_until(self, running_until: Timestamp, now: Timestamp) -> Option<Timestamp> {
        self.any_running.then_some(running_until).max(self.given_up_at).filter(|until| now < *until)
    }
}

/// The pods that have not ended, counted by Workload.
#[derive(Clone, Default)]
pub(crate) struct PodIndex {
    by_own_workload: PodTally<()>,
    /// The pods of RayClusters once more, by [`ClusterMembership::payer`] and then by cluster.
    by_payer: PodTally<Arc<str>>,
    pub elastic: ElasticPodIndex,
}

impl PodIndex {
    /// The pods that name a Workload as their own, or as its successor.
    pub(crate) fn summary(&self, workload: &Key) -> PodSummary {
        let [own, paid] = [self.by_own_workload.summary(workload), self.by_payer.summary(workload)];
        PodSummary {
            any_running: own.any_running || paid.any_running,
            any_ungated: own.any_ungated || paid.any_ungated,
            given_up_at: own.given_up_at.max(paid.given_up_at),
        }
    }

    /// The names of the RayClusters that have pods for which a Workload pays. A name may come more than once.
    pub(crate) fn clusters_paid_by(&self, workload: &Key) -> impl Iterator<Item = &Arc<str>> + use<'_> {
        self.by_payer.by_workload.get(workload).into_iter().flat_map(BTreeMap::keys).map(|(_, cluster)| cluster)
    }

    /// Stores a pod. Returns the Workloads whose summary or clusters may have changed.
    pub(crate) fn store(&mut self, pod: PodRecord) -> Vec<Key> {
        let PodRecord { key, workload, chain, standing, elastic, cluster, .. } = pod;
        let mut changed = match cluster.map(|it| *it) {
            Some(ClusterMembership { cluster, payer }) => self.by_payer.store(key.clone(), payer, (standing, cluster)),
            None => Vec::from_iter(self.by_payer.remove(&key)),
        };
        match elastic {
            Some(pod) => changed.extend(self.elastic.store(*pod)),
            None => changed.extend(self.elastic.remove(&key)),
        }
        changed.extend(self.by_own_workload.store(key, chain.unwrap_or(workload), (standing, ())));
        changed
    }

    /// Removes a pod. Returns the Workloads whose summary or clusters may have changed.
    pub(crate) fn remove(&mut self, pod: &Key) -> Vec<Key> {
        [self.by_own_workload.remove(pod), self.by_payer.remove(pod), self.elastic.remove(pod)]
            .into_iter()
            .flatten()
            .collect()
    }
}

/// What pods are counted by: their standing, and then a `Part`.
type Class<Part> = (Standing, Part);

/// How many pods of each class each Workload has.
#[derive(Clone, Default)]
struct PodTally<Part> {
    pods: HashMap<Key, (Arc<str>, Class<Part>)>,
    by_workload: HashMap<Key, BTreeMap<Class<Part>, u32>>,
}

impl<Part: Clone + Ord> PodTally<Part> {
    fn summary(&self, workload: &Key) -> PodSummary {
        let Some(counts) = self.by_workload.get(workload) else { return PodSummary::default() };
        let standings = || counts.keys().map(|(standing, _)| *standing);
        let mut live = standings().take_while(|standing| *standing <= Standing::Running);
        PodSummary {
            any_running: live.clone().next().is_some(),
            any_ungated: live.any(|standing| standing == Standing::Running),
            given_up_at: match standings().next_back() {
                Some(Standing::Terminating(end)) => Some(after(end, TERMINATION_PATIENCE)),
                _ => None,
            },
        }
    }

    /// Stores a pod. Returns the Workloads that have gained or lost a class.
    fn store(&mut self, pod: Key, workload: Arc<str>, class: Class<Part>) -> Vec<Key> {
        if self.pods.get(&pod).is_some_and(|known| (&known.0, &known.1) == (&workload, &class)) {
            return Vec::new();
        }
        let former = self.remove(&pod);
        let workload = Key { namespace: pod.namespace.clone(), name: workload };
        let counts = self.by_workload.entry(workload.clone());
        // The pods of one Workload share the text of its name.
        self.pods.insert(pod, (counts.key().name.clone(), class.clone()));
        let count = counts.or_default().entry(class).or_default();
        *count += 1;
        former.into_iter().chain((*count == 1).then_some(workload)).collect()
    }

    /// Removes a pod. Returns its Workload if that has lost a class.
    fn remove(&mut self, pod: &Key) -> Option<Key> {
        let (name, class) = self.pods.remove(pod)?;
        shrink_if_sparse(&mut self.pods);
        let workload = Key { namespace: pod.namespace.clone(), name };
        let counts = self.by_workload.get_mut(&workload)?;
        if let Some(others) = counts.remove(&class).filter(|count| *count > 1) {
            counts.insert(class, others - 1);
            return None;
        }
        if counts.is_empty() {
            self.by_workload.remove(&workload);
            shrink_if_sparse(&mut self.by_workload);
        }
        Some(workload)
    }
}
