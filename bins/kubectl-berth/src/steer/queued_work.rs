//! Finds the objects that must change for a piece of work, whichever of them is named.

use anyhow::{Result, bail, ensure};
use berth_api::Verbatim;
use berth_api::frameworks::{POD, REPLICA_SET};
use berth_api::kueue::pods::ADMISSION_GATE;
use berth_api::kueue::{QUEUE_NAME_LABEL, WORKLOAD, Workload};
use berth_api::pod::Pod;
use berth_integrations::registry;
use berth_workload::record::WorkloadRecord;

use crate::snapshot::{ObjectWithKind, Snapshot};
use crate::work::Identity;
use crate::work_kinds::{REPLICATED_KINDS, WorkKinds};
use crate::workload_index::{WorkloadIndex, group_name, is_group_workload, is_managed_pod};

/// Work that is queued by itself, and has not finished.
pub(super) struct QueuedWork<'a> {
    /// What to call it, such as `job/train` or `pod group gang`.
    pub label: String,
    /// The objects whose labels and annotations say how it is queued: a job, a set, or the pods that have not ended. A
    /// Workload that has no job in sight has none.
    pub carriers: Vec<ObjectWithKind<'a>>,
    /// Its unfinished Workloads.
    pub workloads: Vec<WorkloadRecord>,
}

impl<'a> QueuedWork<'a> {
    pub(super) fn of(snapshot: &'a Snapshot, named: ObjectWithKind<'a>) -> Result<Self> {
        let is_job_or_pod = |(kind, _): &ObjectWithKind| *kind == POD || registry::is_queued_kind(kind);
        let job = snapshot.controller_of(named.1).filter(|_| named.0 == WORKLOAD).filter(is_job_or_pod);
        let found @ (kind, object) = job.unwrap_or(named);
        let (label, index) = (Identity::of(kind, object).label, WorkloadIndex::of(snapshot));
        let work_kinds = WorkKinds::of(snapshot);
        let is_finished = |found: ObjectWithKind| work_kinds.progress(found).is_some_and(|it| it.is_finished());
        ensure!(!is_finished(found), "{label} has finished");
        if let Some((kind, owner)) = queued_owner(snapshot, &index, found) {
            bail!("{label} is queued as a part of {}; name that instead", Identity::of(kind, owner).label);
        }

        let workloads = if kind == WORKLOAD { vec![object] } else { index.all(object) };
        let group = match kind {
            POD => group_name(object).map(String::as_str),
            WORKLOAD => is_group_workload(object).then_some(&*object.metadata.name),
            _ => None,
        };
        let is_member = |pod: &&Verbatim| {
            pod.metadata.namespace == object.metadata.namespace
                && group_name(pod).map(String::as_str) == group
                && !pod.metadata.is_deleting()
                && !is_finished((POD, pod))
        };
        let is_labelled = object.metadata.labels.contains_key(QUEUE_NAME_LABEL);
        let can_be_queued = registry::is_queued_kind(kind) || is_set(found);
        let carriers = match kind {
            _ if group.is_some() => snapshot.of(POD).filter(is_member).map(|pod| (POD, pod)).collect(),
            WORKLOAD => Vec::new(),
            POD if is_managed_pod(object) => vec![found],
            _ if can_be_queued && (is_labelled || !workloads.is_empty()) => vec![found],
            _ if workloads.is_empty() => bail!("{label} is not queued"),
            _ => bail!("{label} is not queued itself; name one of its jobs or pods, which `kubectl berth tree` shows"),
        };
        let records = workloads.into_iter().filter_map(|it| it.read::<Workload>().ok()).map(WorkloadRecord::from);
        let workloads = records.filter(|record| record.finish.is_none() && record.deleted_at.is_none()).collect();
        Ok(Self { label: group.map_or(label, |name| format!("pod group {name}")), carriers, workloads })
    }

    pub(super) fn has_quota(&self) -> bool {
        self.workloads.iter().any(|workload| workload.is_reserved)
    }

    /// The Deployment, StatefulSet or LeaderWorkerSet that it is.
    pub(super) fn set(&self) -> Option<ObjectWithKind<'a>> {
        self.carriers.first().copied().filter(|found| is_set(*found))
    }

    pub(super) fn has_started_pods(&self) -> bool {
        let is_gated = |pod: Pod| pod.spec.scheduling_gates.iter().any(|gate| gate.name == ADMISSION_GATE);
        self.carriers.iter().any(|(kind, pod)| *kind == POD && !pod.read().is_ok_and(is_gated))
    }
}

fn is_set((kind, _): ObjectWithKind) -> bool {
    REPLICATED_KINDS.contains(&kind) && kind != REPLICA_SET
}

/// The topmost owner that is queued, and so decides how the object is.
fn queued_owner<'a>(
    snapshot: &'a Snapshot,
    index: &WorkloadIndex,
    found: ObjectWithKind<'a>,
) -> Option<ObjectWithKind<'a>> {
    let is_queued = |owner: &ObjectWithKind| {
        let is_labelled = owner.1.metadata.labels.contains_key(QUEUE_NAME_LABEL);
        (registry::is_queued_kind(owner.0) || is_set(*owner)) && (is_labelled || !index.own(owner.1).is_empty())
    };
    let of_workload = || snapshot.owners_of(found.1).find(|owner| found.0 == WORKLOAD && is_set(*owner));
    snapshot.owner_chain(found).skip(1).filter(is_queued).last().or_else(of_workload)
}
