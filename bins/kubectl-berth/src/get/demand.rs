//! What one piece of work holds or asks for: its resources, its GPUs and their flavors.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::kueue::Workload;
use berth_api::{Document, Name};
use berth_core::quantity::Quantity;
use berth_integrations::{JobRecord, registry};
use berth_workload::conditions::StatusReadings;
use berth_workload::pod_sets::PodSet;
use berth_workload::record::WorkloadRecord;
use berth_workload::requests::{RequestDefaults, on_node};
use berth_workload::resources::{Amount, amount, quantity};
use serde::Serialize;

use crate::snapshot::ObjectWithKind;
use crate::workload_index::Standing;

#[derive(Clone, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Demand {
    /// `None` if what the work needs is not known.
    pub gpus: Option<u64>,
    /// The flavors in which it has its GPUs, or its other resources if it has no GPUs.
    pub flavors: BTreeSet<Name>,
    pub resources: BTreeMap<Name, String>,
}

/// An amount of a resource, with its flavor if it is held.
type Share = (Name, Option<Name>, Amount);

impl Demand {
    /// What an object's Workloads hold. If none holds anything, it is what they ask for, or else what the last one held.
    /// A job that has no Workload is read for its pods.
    pub(super) fn of(object: ObjectWithKind, mut workloads: Vec<Workload>) -> Self {
        let is = |workload: &Workload, wanted: &[Standing]| wanted.contains(&Standing::of(workload));
        let stages = [&[Standing::Admitted, Standing::Unsettled][..], &[Standing::Waiting]];
        match stages.into_iter().find(|stage| workloads.iter().any(|workload| is(workload, stage))) {
            Some(stage) => workloads.retain(|workload| is(workload, stage)),
            None => workloads = workloads.pop().into_iter().collect(),
        }
        let shares = match workloads.is_empty() {
            true => shares_of_job(object),
            false => Some(workloads.into_iter().flat_map(shares_of_workload).collect()),
        };
        shares.map(|shares| Self::sum(&shares)).unwrap_or_default()
    }

    fn sum(shares: &[Share]) -> Self {
        let mut totals = BTreeMap::<&Name, Amount>::new();
        shares.iter().for_each(|(resource, _, amount)| *totals.entry(resource).or_default() += amount);
        let gpus: Amount = totals.iter().filter(|(resource, _)| is_gpu(resource)).map(|(_, amount)| amount).sum();
        let telling = shares.iter().filter(|(resource, ..)| gpus == 0 || is_gpu(resource));
        let text = |(resource, amount): (&Name, Amount)| (resource.clone(), quantity(resource, amount).to_string());
        Self {
            gpus: u64::try_from(gpus).ok(),
            flavors: telling.filter_map(|(_, flavor, _)| flavor.clone()).collect(),
            resources: totals.into_iter().map(text).collect(),
        }
    }
}

/// Whether a resource counts whole GPUs, by the names that the vendors' device plugins give.
fn is_gpu(resource: &str) -> bool {
    resource.rsplit('/').next() == Some("gpu") || ["gpu.intel.com/i915", "gpu.intel.com/xe"].contains(&resource)
}

fn shares_of_workload(workload: Workload) -> Vec<Share> {
    let status = workload.status.clone();
    let record = WorkloadRecord::from(workload);
    if let Some(admission) = &status.admission {
        let usage = record.usage(admission, |set| status.reclaimable(&set.name), RequestDefaults::bare());
        return usage.iter().map(|(it, amount)| (it.resource.clone(), Some(it.flavor.clone()), amount)).collect();
    }
    // The status may be older than the pod sets, but only it has what the controller adds, such as the devices of DRA.
    let mut shares = shares_of_pods(&record.pod_sets);
    let declared: BTreeSet<_> = shares.iter().map(|(resource, ..)| resource.clone()).collect();
    let added = status.resource_requests.iter().flat_map(|set| &set.resources).filter(|it| !declared.contains(it.0));
    shares.extend(added.filter_map(|(resource, text)| {
        Some((resource.clone(), None, amount(resource, Quantity::try_from(text).ok()?)))
    }));
    shares
}

fn shares_of_job((kind, job): ObjectWithKind) -> Option<Vec<Share>> {
    let record = JobRecord::read(registry::job_kind(kind)?, &job.read::<Document>().ok()?).ok()?;
    let pod_sets = &record.active()?.pod_sets;
    (!pod_sets.is_empty()).then(|| shares_of_pods(pod_sets))
}

fn shares_of_pods(pod_sets: &[PodSet]) -> Vec<Share> {
    let of_set = |set: &PodSet| {
        let per_pod = set.shape.as_ref().map(|shape| on_node(&RequestDefaults::bare().complete(shape)));
        let count = Amount::from(set.count);
        per_pod.unwrap_or_default().into_iter().map(move |(resource, each)| (resource, None, each * count))
    };
    pod_sets.iter().flat_map(of_set).collect()
}
