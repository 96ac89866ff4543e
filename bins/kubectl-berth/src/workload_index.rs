//! Which Workloads queue an object: its own, those of the pod groups that it is in, and those of what it controls.

use std::collections::HashMap;

use berth_api::frameworks::{POD, REPLICA_SET};
use berth_api::kueue::pods::{GROUP_NAME_KEY, GROUP_WORKLOAD_ANNOTATION, MANAGED_LABEL};
use berth_api::kueue::{QUEUE_NAME_LABEL, WORKLOAD, Workload};
use berth_api::meta::{Key, Kind};
use berth_api::{Name, Verbatim};
use berth_core::conditions::is_true;
use berth_integrations::{ManagedPod, registry};
use berth_runtime::Source;
use berth_workload::record::WorkloadRecord;
use berth_workload::slice::is_elastic;

use crate::reader::within;
use crate::snapshot::Snapshot;

/// Where a Workload stands. The states that keep work from running come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    Waiting,
    /// It holds quota, and is evicted or awaits its admission checks.
    Unsettled,
    Admitted,
    Finished,
}

impl Standing {
    pub(crate) fn of(workload: &Workload) -> Self {
        let holds = |r#type| is_true(&workload.status.conditions, r#type);
        match (holds("Finished"), holds("QuotaReserved"), holds("Admitted") && !holds("Evicted")) {
            (true, ..) => Self::Finished,
            (_, false, _) => Self::Waiting,
            (_, _, false) => Self::Unsettled,
            _ => Self::Admitted,
        }
    }
}

/// Whether an object of a kind can be queued through pods that have Workloads or groups of their own.
pub(crate) fn is_queued_by_pods(kind: Kind) -> bool {
    kind != WORKLOAD && !registry::is_queued_kind(kind)
}

/// The queued pods of a namespace, and the ReplicaSets that tie them to their Deployments.
pub(crate) fn queued_pod_sources(namespace: &Name) -> [Source; 2] {
    [(POD, ManagedPod::LABEL_SELECTOR), (REPLICA_SET, QUEUE_NAME_LABEL)]
        .map(|(kind, selector)| Source { label_selector: Some(selector.into()), ..within(kind, namespace) })
}

pub(crate) fn is_managed_pod(pod: &Verbatim) -> bool {
    pod.metadata.labels.get(MANAGED_LABEL).is_some_and(|value| value == "true")
}

pub(crate) fn is_group_workload(workload: &Verbatim) -> bool {
    workload.metadata.annotations.contains_key(GROUP_WORKLOAD_ANNOTATION)
}

/// Whether a Workload is an earlier size of an elastic job, which says nothing about the job now.
fn is_superseded_slice(workload: &Verbatim) -> bool {
    is_elastic(&workload.metadata) && workload.read().is_ok_and(|it: Workload| WorkloadRecord::from(it).is_superseded())
}

/// The name of the group that a queued pod is in.
pub(crate) fn group_name(pod: &Verbatim) -> Option<&String> {
    let metadata = Some(&pod.metadata).filter(|_| is_managed_pod(pod))?;
    metadata.annotations.get(GROUP_NAME_KEY).or(metadata.labels.get(GROUP_NAME_KEY))
}

/// The Workload of the group that a pod is in, if it has one.
pub(crate) fn group_workload<'a>(snapshot: &'a Snapshot, pod: &Verbatim) -> Option<&'a Verbatim> {
    snapshot
        .get(WORKLOAD, &Key::new(&pod.metadata.namespace, group_name(pod)?))
        .filter(|workload| is_group_workload(workload))
}

/// The Workloads of a snapshot by the UIDs of the objects that they queue.
#[derive(Default)]
pub(crate) struct WorkloadIndex<'a> {
    own: HashMap<&'a str, Vec<&'a Verbatim>>,
    /// Those of the objects that an object controls, at any depth.
    below: HashMap<&'a str, Vec<&'a Verbatim>>,
}

impl<'a> WorkloadIndex<'a> {
    pub(crate) fn of(snapshot: &'a Snapshot) -> Self {
        let workloads = snapshot.of(WORKLOAD).filter(|it| !is_superseded_slice(it));
        let owned = workloads.flat_map(|it| snapshot.owners_of(it).map(move |owner| (owner, it)));
        let grouped = snapshot.of(POD).filter_map(|pod| Some(((POD, pod), group_workload(snapshot, pod)?)));
        let mut index = Self::default();
        for (queued, workload) in owned.chain(grouped) {
            index.own.entry(&queued.1.metadata.uid).or_default().push(workload);
            for (_, ancestor) in snapshot.owner_chain(queued).skip(1) {
                index.below.entry(&ancestor.metadata.uid).or_default().push(workload);
            }
        }
        index
    }

    pub(crate) fn own(&self, object: &Verbatim) -> Vec<&'a Verbatim> {
        distinct(self.own.get(&*object.metadata.uid).into_iter().flatten())
    }

    /// An object's own Workloads and those below it, by name.
    pub(crate) fn all(&self, object: &Verbatim) -> Vec<&'a Verbatim> {
        distinct([&self.own, &self.below].into_iter().filter_map(|by_uid| by_uid.get(&*object.metadata.uid)).flatten())
    }
}

fn distinct<'a: 'b, 'b>(workloads: impl Iterator<Item = &'b &'a Verbatim>) -> Vec<&'a Verbatim> {
    let mut workloads: Vec<_> = workloads.copied().collect();
    workloads.sort_by(|one, other| one.metadata.name.cmp(&other.metadata.name));
    workloads.dedup_by(|one, other| one.metadata.name == other.metadata.name);
    workloads
}

/// Reads Workloads, and puts the one that says most about their work first. One that cannot be read is left out.
pub(crate) fn by_standing(workloads: Vec<&Verbatim>) -> Vec<Workload> {
    let mut workloads: Vec<Workload> = workloads.into_iter().filter_map(|workload| workload.read().ok()).collect();
    workloads.sort_by_key(Standing::of);
    workloads
}
