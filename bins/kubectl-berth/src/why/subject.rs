//! The work that `why` is asked about, with what is related to it.

use berth_api::Verbatim;
use berth_api::frameworks::{DEPLOYMENT, POD};
use berth_api::kueue::pods::{ADMISSION_GATE, ELASTIC_GATE};
use berth_api::kueue::{QUEUE_NAME_LABEL, WORKLOAD, Workload};
use berth_api::meta::{Key, Kind};
use berth_api::pod::Pod;
use berth_integrations::{WORKLOAD_ANNOTATION, registry};

use crate::snapshot::{ObjectWithKind, Snapshot};
use crate::work::Progress;
use crate::work_kinds::{REPLICATED_KINDS, WorkKinds};
use crate::workload_index::{Standing, WorkloadIndex, by_standing, group_workload, is_managed_pod};

/// What an object's explanation is about, which decides what else must be listed.
#[derive(PartialEq, Eq)]
pub(super) enum Topic {
    /// It waits for quota.
    Quota,
    /// It has finished. The kind is that of its root owner, whose clean-up may decide its own.
    CleanUp(Kind),
    /// It has quota or needs none, so its pods tell the rest.
    Pods,
    /// It does not exist, or is not batch work.
    Nothing,
}

/// The work to explain, with its owners and its Workloads.
pub(super) struct Subject<'a> {
    snapshot: &'a Snapshot,
    pub object: ObjectWithKind<'a>,
    /// The topmost of its owners in the snapshot, or the object itself.
    pub root_owner: ObjectWithKind<'a>,
    /// The nearest job that has finished, among the object and its owners.
    pub finished_job: Option<ObjectWithKind<'a>>,
    pub progress: Progress,
    /// Its Workloads or else those of its nearest owner that has any, with the one that says most about it first.
    pub workloads: Vec<Workload>,
}

impl<'a> Subject<'a> {
    pub(super) fn of(snapshot: &'a Snapshot, kind: Kind, key: &Key) -> Option<Self> {
        let (object, work_kinds) = ((kind, snapshot.get(kind, key)?), WorkKinds::of(snapshot));
        let (progress, index) = (work_kinds.progress(object)?, WorkloadIndex::of(snapshot));
        let owner_chain: Vec<_> = snapshot.owner_chain(object).collect();
        let own = if kind == WORKLOAD { vec![object.1] } else { index.all(object.1) };
        let of_owners = owner_chain.iter().skip(1).map(|(_, owner)| index.own(owner));
        let workloads = [own].into_iter().chain(of_owners).find(|workloads| !workloads.is_empty()).unwrap_or_default();
        let is_finished_job = |it: &ObjectWithKind| {
            registry::is_queued_kind(it.0) && work_kinds.progress(*it).is_some_and(|it| it.is_finished())
        };
        let finished_job = owner_chain.iter().copied().find(is_finished_job);
        let root_owner = *owner_chain.last()?;
        Some(Self { snapshot, object, root_owner, finished_job, progress, workloads: by_standing(workloads) })
    }

    pub(super) fn workload(&self) -> Option<&Workload> {
        self.workloads.first()
    }

    pub(super) fn is_scaled_to_zero(&self) -> bool {
        REPLICATED_KINDS.contains(&self.object.0) && self.progress.declared == Some(0)
    }

    pub(super) fn topic(&self) -> Topic {
        let is_labelled = self.root_owner.1.metadata.labels.contains_key(QUEUE_NAME_LABEL);
        match self.workload().map(Standing::of) {
            _ if self.progress.is_finished() => Topic::CleanUp(self.root_owner.0),
            _ if self.is_scaled_to_zero() => Topic::Pods,
            Some(Standing::Waiting) => Topic::Quota,
            None if (is_labelled && self.progress.phase != "Active") || self.gated_pods().next().is_some() => {
                Topic::Quota
            }
            _ => Topic::Pods,
        }
    }

    /// Its pods in the snapshot. Those of a Workload are its job's, or the members of its group.
    pub(super) fn pods(&self) -> impl Iterator<Item = &'a Verbatim> {
        let (snapshot, (kind, object)) = (self.snapshot, self.object);
        let owner = snapshot.controller_of(object).filter(|_| kind == WORKLOAD).map_or(object, |(_, job)| job);
        snapshot.of(POD).filter(move |pod| {
            snapshot.is_below((POD, pod), owner)
                || group_workload(snapshot, pod).is_some_and(|it| it.metadata.uid == object.metadata.uid)
        })
    }

    /// Those of its pods that wait for admission.
    pub(super) fn gated_pods(&self) -> impl Iterator<Item = &'a Verbatim> {
        let is_gated = |pod: Pod| {
            pod.spec.scheduling_gates.iter().any(|gate| gate.name == ADMISSION_GATE || gate.name == ELASTIC_GATE)
        };
        self.pods().filter(move |pod| !pod.metadata.is_deleting() && pod.read().is_ok_and(is_gated))
    }

    /// Whether it can have pods that no Workload accounts for. A Deployment can have those beside queued ones.
    pub(super) fn may_have_unqueued_pods(&self) -> bool {
        let has_single_pods = self.root_owner.0 == DEPLOYMENT && self.object.0 != POD;
        self.object.0 != WORKLOAD && !self.progress.is_finished() && (self.workloads.is_empty() || has_single_pods)
    }

    /// Those of its pods that were never queued, and have not ended.
    pub(super) fn unqueued_pods(&self) -> Vec<&'a Verbatim> {
        let is_unqueued = |pod: &&Verbatim| {
            !is_managed_pod(pod) && !pod.metadata.annotations.contains_key(WORKLOAD_ANNOTATION) && runs(pod)
        };
        if self.may_have_unqueued_pods() { self.pods().filter(is_unqueued).collect() } else { Vec::new() }
    }

    /// The pods that its finished job has left running. A subject that is part of that job counts only its own.
    pub(super) fn pods_left_running(&self) -> Vec<&'a Verbatim> {
        let Some((_, job)) = self.finished_job else { return Vec::new() };
        // Such pods may have owners that were not listed, such as the cluster of a RayJob.
        let is_whole_job = self.object.0 == WORKLOAD || self.object.1.metadata.uid == self.root_owner.1.metadata.uid;
        let names_its_workload = |pod: &&Verbatim| {
            let named = pod.metadata.annotations.get(WORKLOAD_ANNOTATION).filter(|_| is_whole_job);
            pod.metadata.namespace == job.metadata.namespace
                && self.workload().is_some_and(|it| named.is_some_and(|name| **name == *it.metadata.name))
        };
        let mut pods: Vec<_> =
            self.pods().chain(self.snapshot.of(POD).filter(names_its_workload)).filter(|pod| runs(pod)).collect();
        pods.sort_by(|one, other| one.metadata.name.cmp(&other.metadata.name));
        pods.dedup_by(|one, other| one.metadata.name == other.metadata.name);
        pods
    }
}

fn runs(pod: &Verbatim) -> bool {
    !pod.metadata.is_deleting() && pod.read().is_ok_and(|it: Pod| !["Succeeded", "Failed"].contains(&&*it.status.phase))
}
