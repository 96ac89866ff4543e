//! Explains a ClusterQueue or a LocalQueue: whether it admits, and what its Workloads wait for.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use berth_admission::PendingExplanation;
use berth_admission::asks_for_backfill;
use berth_api::Name;
use berth_api::kueue::{CLUSTER_QUEUE, LOCAL_QUEUE, LocalQueue, WORKLOAD, Workload};
use berth_api::meta::{Key, Kind};
use berth_core::conditions::find_false;
use berth_quota_rules::tenant::{WaitsReport, WorkloadWait};

use super::Explanation;
use super::explain::{Explainer, sentences};
use crate::job_names::{JobNames, job_of};
use crate::reader::{ClusterReader, within};
use crate::snapshot::Snapshot;
use crate::work::Identity;
use crate::workload_index::Standing;
use crate::{admission, tenant};

impl Explainer<'_> {
    pub(super) fn explain_queue(&self, kind: Kind, key: &Key) -> Result<Explanation> {
        ensure!(self.snapshot.get(kind, key).is_some(), "there is no {} {key}", kind.name);
        let (inactivity, mut waits) = match &self.snapshot.tenant.waits {
            Some((namespace, report)) => (stored_inactivity(self.snapshot, key), reported(namespace, report)),
            None => {
                let mut simulation = admission::simulation(self.snapshot, self.admission.clone(), self.now);
                let inactivity = simulation.queue_inactivity(kind, key);
                (inactivity.map(|why| format!("It admits nothing, because it {why}")), simulation.explain_briefly())
            }
        };
        let own: BTreeMap<_, _> =
            self.workloads_in(kind, key).map(|it| (it.metadata.key(), Standing::of(&it))).collect();
        let holding = own.values().filter(|it| matches!(it, Standing::Admitted | Standing::Unsettled)).count();
        waits.retain(|(workload, _)| own.contains_key(workload));
        let mut by_reason = BTreeMap::<_, usize>::new();
        waits.iter().for_each(|(_, wait)| *by_reason.entry(wait.reason).or_default() += 1);
        let reasons: Vec<_> = by_reason.into_iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        let counts = format!("Of its Workloads, {holding} with quota and {} waiting", waits.len());
        let counts = if reasons.is_empty() { counts } else { format!("{counts}: {}", reasons.join(", ")) };

        let annotated = self.snapshot.get(kind, key).filter(|_| kind == CLUSTER_QUEUE);
        let remark = annotated.and_then(|queue| asks_for_backfill(&queue.metadata).err()).unwrap_or_default();
        let counts = sentences([&remark, &counts]);

        let blank = self.blank(kind, key);
        let first = first_of(&waits);
        let (first, _) = match (inactivity, first) {
            (Some(why), _) => {
                let advice =
                    vec![format!("Correct what the message names: kubectl describe {}", named(&blank.identity))];
                let message = sentences([&why, &counts]);
                return Ok(Explanation { reason: "QueueInactive", message, advice, ..blank });
            }
            (None, None) => return Ok(Explanation { reason: "Active", message: counts, ..blank }),
            (None, Some(first)) => first,
        };
        let of_first = self.explain(WORKLOAD, first)?;
        let name = JobNames { snapshot: self.snapshot, namespace: &key.namespace }.of(first);
        Ok(Explanation {
            message: sentences([&counts, &format!("The first is {name}"), &of_first.message]),
            job: Some(self.snapshot.get(WORKLOAD, first).and_then(job_of).unwrap_or(of_first.identity)),
            identity: blank.identity,
            ..of_first
        })
    }

    /// The Workloads that have their quota from a queue, or ask it for some.
    fn workloads_in(&self, kind: Kind, key: &Key) -> impl Iterator<Item = Workload> {
        let is_own = move |workload: &Workload| {
            let local_queue = Key::new(&workload.metadata.namespace, &workload.spec.queue_name);
            let fed =
                || Some(self.snapshot.get(LOCAL_QUEUE, &local_queue)?.read::<LocalQueue>().ok()?.spec.cluster_queue);
            let admitting = workload.status.admission.as_ref().map(|it| it.cluster_queue.clone());
            match kind {
                CLUSTER_QUEUE => admitting.or_else(fed).is_some_and(|queue| *queue == *key.name),
                _ => local_queue == *key,
            }
        };
        self.snapshot.of(WORKLOAD).filter_map(|workload| workload.read().ok()).filter(is_own)
    }
}

/// Loads what the tenant API says of a LocalQueue's Workloads, and of the first in full.
pub(super) async fn load_as_tenant(reader: &mut ClusterReader, queue: &Key) {
    reader.load([within(WORKLOAD, &queue.namespace)]).await;
    tenant::load_waits(reader, &queue.namespace).await;
    let Some((namespace, report)) = &reader.snapshot.tenant.waits else { return };
    let mut waits = reported(namespace, report);
    let stored = |key: &Key| reader.snapshot.get(WORKLOAD, key)?.read::<Workload>().ok();
    waits.retain(|(key, _)| stored(key).is_some_and(|it| *it.spec.queue_name == *queue.name));
    reader.snapshot.excuse_failures_across_the_cluster();
    if let Some((first, _)) = first_of(&waits) {
        tenant::load_explanation(reader, first).await;
    }
}

fn reported(namespace: &Name, report: &WaitsReport) -> Vec<(Key, PendingExplanation)> {
    let brief = |WorkloadWait { name, reason, place, .. }: &WorkloadWait| {
        let explanation = PendingExplanation::new(reason.name(), reason.message.clone());
        (Key::new(namespace, name), PendingExplanation { place: place.clone(), ..explanation })
    };
    report.workloads.iter().map(brief).collect()
}

fn first_of(waits: &[(Key, PendingExplanation)]) -> Option<&(Key, PendingExplanation)> {
    waits.iter().min_by_key(|(_, wait)| wait.place.as_ref().map_or(usize::MAX, |it| it.position))
}

/// Why a LocalQueue admits nothing, as its status says.
fn stored_inactivity(snapshot: &Snapshot, queue: &Key) -> Option<String> {
    let LocalQueue { status, .. } = snapshot.get(LOCAL_QUEUE, queue)?.read().ok()?;
    find_false(&status.conditions, "Active").map(|it| sentences(["It admits nothing", &it.message]))
}

/// An object as kubectl's arguments.
fn named(Identity { label, namespace, .. }: &Identity) -> String {
    if namespace.is_empty() { label.clone() } else { format!("{label} -n {namespace}") }
}
