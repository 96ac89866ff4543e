//! The rule that says whether a Workload has room for a pod.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::kueue::PodSetAssignment;
use berth_core::quantity::Quantity;
use berth_core::requests::is_claim;
use berth_workload::conditions::StatusReadings;
use berth_workload::record::WorkloadRecord;
use berth_workload::resource_rules::{DeviceCharge, ResourceRules};
use berth_workload::resources::{Amount, amount, quantity};
use serde::Serialize;

use super::pod::{Claim, Requests};

/// Why a pod is outside quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum OutsideReason {
    /// It names no Workload.
    NotQueued,
    WorkloadNotFound,
    /// Its Workload waits, or has finished.
    WorkloadNotAdmitted,
    /// Its Workload was admitted without the pod set that it names.
    PodSetNotFound,
    /// Other pods take up its pod set.
    TooManyPods,
    /// It requests more than one pod of its pod set was admitted with.
    TooLarge,
}

/// What an admitted Workload holds for one pod set.
pub(super) struct PodSetRoom<'a> {
    pub pods: usize,
    /// What one pod may request.
    per_pod: BTreeMap<Name, Amount>,
    /// What one pod is charged.
    charged: BTreeMap<Name, Amount>,
    rules: &'a ResourceRules,
}

impl<'a> PodSetRoom<'a> {
    /// The room in the pod set that a pod claims. `workload` is the Workload of the claimed name, if there is one.
    pub(super) fn claimed(
        claim: Option<&Claim>,
        workload: Option<&WorkloadRecord>,
        rules: &'a ResourceRules,
    ) -> Result<Self, OutsideReason> {
        let claim = claim.ok_or(OutsideReason::NotQueued)?;
        let workload = workload.ok_or(OutsideReason::WorkloadNotFound)?;
        let status = workload.status();
        let admission = status.reservation().filter(|_| workload.is_reserved && status.is_admitted());
        let assignments = &admission.ok_or(OutsideReason::WorkloadNotAdmitted)?.pod_set_assignments;
        let assignment = assignments.iter().find(|it| it.name == claim.pod_set).ok_or(OutsideReason::PodSetNotFound)?;
        let set = workload.pod_sets.iter().find(|set| set.name == claim.pod_set);
        let Some(set) = set else {
            // Of an unreadable Workload only the total is known, so any one pod may take all of it.
            let charged: BTreeMap<_, _> = charged(assignment).collect();
            return Ok(Self { pods: usize::MAX, per_pod: charged.clone(), charged, rules });
        };
        let admitted = assignment.count.unwrap_or(set.count);
        let charged: BTreeMap<_, _> =
            charged(assignment).map(|(resource, total)| (resource, total / Amount::from(admitted.max(1)))).collect();
        let mut per_pod = charged.clone();
        per_pod.retain(|resource, _| !rules.is_derived(resource) && !is_claim(resource));
        // The template also has what the admitter's configuration leaves out of the charge.
        for (resource, quantity) in set.shape.iter().flat_map(|shape| shape.resources.requests_and_claims()) {
            per_pod.entry(resource.clone()).or_insert_with(|| amount(&resource, quantity));
        }
        let pods = admitted.min(set.count.saturating_sub(status.reclaimable(&set.name)));
        Ok(Self { pods: usize::try_from(pods).unwrap_or(usize::MAX), per_pod, charged, rules })
    }

    pub(super) fn per_pod(&self, resource: &Name) -> Amount {
        self.per_pod.get(resource).copied().unwrap_or(0)
    }

    /// What of a pod's requests is outside quota and why, when `taken` other pods come before it in the pod set.
    pub(super) fn excess(&self, requests: &[(Name, Amount)], taken: usize) -> Option<(OutsideReason, Requests)> {
        if taken >= self.pods {
            return Some((OutsideReason::TooManyPods, requests.to_vec()));
        }
        let beyond = requests.iter().map(|(resource, amount)| (resource.clone(), amount - self.per_pod(resource)));
        let beyond: Requests = beyond.filter(|(it, amount)| *amount > 0 && !self.is_paid_for(it, requests)).collect();
        (!beyond.is_empty()).then_some((OutsideReason::TooLarge, beyond))
    }

    /// Whether the pod set is charged enough of what replaces one of a pod's requests. The template lacks a request that
    /// a LimitRange adds, so only the outputs show it.
    fn is_paid_for(&self, resource: &Name, requests: &[(Name, Amount)]) -> bool {
        let Some(replacement) = self.rules.replacement(resource) else { return false };
        let requests = requests.iter().map(|(it, amount)| (it.clone(), quantity(it, *amount))).collect();
        let due = self.rules.charge(requests, DeviceCharge::default());
        let mut outputs = due.iter().filter(|(output, _)| replacement.outputs.contains_key(*output));
        outputs.all(|(output, due)| amount(output, *due) <= self.charged.get(output).copied().unwrap_or(0))
    }
}

/// What all the pods of a pod set are charged together.
fn charged(assignment: &PodSetAssignment) -> impl Iterator<Item = (Name, Amount)> {
    let usage = assignment.resource_usage.iter();
    usage.filter_map(|(resource, text)| Some((resource.clone(), amount(resource, Quantity::try_from(text).ok()?))))
}
