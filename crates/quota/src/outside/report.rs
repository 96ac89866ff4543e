//! The pods that are reported as outside quota, and their sums.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::meta::Key;
use berth_core::after;
use berth_workload::record::WorkloadRecord;
use berth_workload::resource_rules::ResourceRules;
use berth_workload::resources::Amount;
use jiff::Timestamp;

use super::pod::{PodUse, SETTLING_TIME, counted_as, has_handed_over};
use super::rule::{OutsideReason, PodSetRoom};
use super::scope::is_extended;
use super::slices::CurrentSlices;

/// A pod that is outside quota.
#[derive(Debug, PartialEq, Eq)]
pub struct OutsidePod {
    pub key: Key,
    pub reason: OutsideReason,
    /// What it requests beyond any quota.
    pub excess: Vec<(Name, Amount)>,
}

impl OutsidePod {
    pub(super) fn add_to(&self, totals: &mut Totals) {
        for (resource, amount) in &self.excess {
            let total = totals.entry((self.key.namespace.clone(), resource.clone())).or_default();
            (total.pods, total.amount) = (total.pods + 1, total.amount + amount);
        }
    }
}

/// How many pods request how much of one resource outside quota.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Excess {
    pub pods: i64,
    pub amount: Amount,
}

/// What is outside quota, by namespace and resource.
pub type Totals = BTreeMap<(Name, Name), Excess>;

/// Finds which of the pods that name one Workload, or that name none, are outside quota. The oldest pods get its room.
/// Returns when the result may change though no object does.
pub(super) fn judge<'a>(
    pods: impl Iterator<Item = &'a PodUse>,
    workload: Option<&WorkloadRecord>,
    is_namespace_managed: bool,
    rules: &ResourceRules,
    now: Timestamp,
    mut report: impl FnMut(OutsidePod),
) -> Option<Timestamp> {
    let lost_at =
        workload.filter(|it| !it.is_reserved).and_then(|it| it.finish.as_ref().map_or(it.released_at, |it| it.time));
    if let Some(settled_at) = lost_at.map(|time| after(time, SETTLING_TIME)).filter(|time| now < *time) {
        return Some(settled_at);
    }
    let mut pods: Vec<_> = pods.collect();
    let bounds = pods.iter().flat_map(|pod| [pod.reportable.start, pod.reportable.end]);
    let valid_until = bounds.filter(|time| now < *time && *time < Timestamp::MAX).min();
    pods.retain(|pod| pod.reportable.contains(&now));
    pods.sort_by_key(|pod| (pod.reportable.start, &pod.key));

    let mut pod_sets = BTreeMap::new();
    for PodUse { key, claim, requests, .. } in pods {
        let (room, taken) = (pod_sets.entry(claim.as_ref().map(|claim| &claim.pod_set)))
            .or_insert_with(|| (PodSetRoom::claimed(claim.as_deref(), workload, rules), 0));
        let found = room.as_ref().map_or_else(|why| Some((*why, requests.to_vec())), |it| it.excess(requests, *taken));
        *taken += 1;
        let Some((reason, beyond)) = found else { continue };
        let mut excess = BTreeMap::<Name, Amount>::new();
        for (resource, amount) in beyond.iter().filter(|(it, _)| is_namespace_managed || is_extended(it)) {
            *excess.entry(counted_as(resource)).or_default() += *amount;
        }
        if !excess.is_empty() {
            report(OutsidePod { key: key.clone(), reason, excess: excess.into_iter().collect() });
        }
    }
    valid_until
}

/// Finds which of `pods` are outside quota. `workload` looks one up, and `is_managed` takes a namespace's name.
pub fn survey(
    pods: &[PodUse],
    workload: impl Fn(&Key) -> Option<WorkloadRecord>,
    slices: &CurrentSlices,
    is_managed: impl Fn(&Name) -> bool,
    rules: &ResourceRules,
    now: Timestamp,
) -> Vec<OutsidePod> {
    let mut by_workload = BTreeMap::<_, Vec<_>>::new();
    for pod in pods {
        let passed_on = pod.under_successor(slices).filter(|_| has_handed_over(workload(&pod.workload_key()).as_ref()));
        let pod = passed_on.unwrap_or_else(|| pod.clone());
        by_workload.entry(pod.workload_key()).or_default().push(pod);
    }
    let mut outside = Vec::new();
    for (key, pods) in by_workload {
        judge(pods.iter(), workload(&key).as_ref(), is_managed(&key.namespace), rules, now, |pod| outside.push(pod));
    }
    outside
}

pub fn totals(pods: &[OutsidePod]) -> Totals {
    let mut totals = Totals::new();
    pods.iter().for_each(|pod| pod.add_to(&mut totals));
    totals
}
