//! What would become of the Workloads that a tenant has in mind. The plugin makes them from the tenant's files.

use std::collections::{BTreeMap, BTreeSet};

use berth_admission::{PlacementOverview, QuotaHolder};
use berth_api::Name;
use berth_api::kueue::{WORKLOAD, Workload};
use berth_api::meta::{Key, Metadata};
use berth_workload::draft::Eviction;
use berth_workload::record::WorkloadRecord;
use serde::{Deserialize, Serialize};

use super::other_namespaces::Total;
use super::waits::Reason;
use crate::engine::Engine;
use crate::input::Input;
use crate::simulation::{Grant, Simulation};

const MOST_WORKLOADS: usize = 1000;
/// The most that the CRD allows.
const MOST_POD_SETS: usize = 18;

/// The body of an AdmissionPlan.
#[derive(Debug, Deserialize)]
pub struct PlanQuestion {
    /// The Workloads to submit, in order. One that has the name of a stored Workload replaces its spec.
    workloads: Vec<Workload>,
    /// The names of stored Workloads that are deleted first.
    #[serde(default)]
    removed: Vec<Name>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanAnswer {
    /// What happens to the Workloads that were asked about, and to any other of the namespace.
    pub verdicts: Vec<Verdict>,
    pub preempted_in_other_namespaces: Option<Total>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub workload: Name,
    /// Admit, Reserve, Wait, Preempt or Evict.
    pub action: String,
    #[serde(flatten)]
    pub reason: Reason,
    pub placements: Vec<PlacementOverview>,
}

impl PlanQuestion {
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let question: Self = serde_json::from_slice(body).map_err(|error| format!("this is not a plan: {error}"))?;
        if question.workloads.len() + question.removed.len() > MOST_WORKLOADS {
            return Err(format!("a plan may have at most {MOST_WORKLOADS} Workloads"));
        }
        let is_malformed = |it: &&Workload| !(1..=MOST_POD_SETS).contains(&it.spec.pod_sets.len());
        match question.workloads.iter().find(is_malformed) {
            Some(it) => Err(format!("Workload {:?} must have 1 to {MOST_POD_SETS} pod sets", it.metadata.name)),
            None => Ok(question),
        }
    }
}

/// A copy of a cluster, in which preempted Workloads leave at once.
struct Trial<'a, F> {
    simulation: Simulation,
    is_overdue: &'a F,
    /// Each Workload that has lost its quota, with what it held and why.
    losses: BTreeMap<Key, (QuotaHolder, Option<Eviction>)>,
}

pub(super) fn answer(
    simulation: Simulation,
    namespace: &Name,
    PlanQuestion { workloads, removed }: PlanQuestion,
    is_overdue: impl Fn() -> bool,
) -> Result<PlanAnswer, String> {
    let stored = simulation.admitter.cluster.workloads.records().filter(|it| it.revision.key.namespace == *namespace);
    let had_quota: BTreeMap<_, _> = stored.map(|it| (it.revision.key.clone(), it.is_reserved)).collect();
    let mut trial = Trial { simulation, is_overdue: &is_overdue, losses: BTreeMap::new() };
    trial.end_stored_evictions();
    trial.settle()?;
    // What would happen to other namespaces in any case is no part of the plan.
    trial.losses.retain(|key, _| key.namespace == *namespace);
    removed.iter().for_each(|name| trial.remove(&Key::new(namespace, name)));
    trial.settle()?;
    let mut asked = BTreeSet::new();
    for (index, workload) in workloads.into_iter().enumerate() {
        asked.insert(trial.submit(workload, namespace, index));
        trial.settle()?;
    }

    let Trial { mut simulation, losses, .. } = trial;
    let (own, others): (BTreeMap<_, _>, _) = losses.into_iter().partition(|(key, _)| key.namespace == *namespace);
    let was_reserved = |key: &Key| had_quota.get(key) == Some(&true);
    let lost = own.iter().filter(|(key, _)| was_reserved(key));
    let mut verdicts: Vec<_> = lost.filter_map(|(key, (_, eviction))| Some(loss(key, eviction.as_ref()?))).collect();
    for key in had_quota.keys().chain(&asked).collect::<BTreeSet<_>>() {
        if was_reserved(key) && !own.contains_key(key) {
            continue;
        }
        if let Some(Grant { action, reason, message, placements }) = simulation.grant(key) {
            verdicts
                .push(Verdict { placements, ..Verdict::new(key, action, Reason { reason: reason.into(), message }) });
        } else if asked.contains(key) {
            trial_may_go_on(&is_overdue)?;
            let explanation = simulation.explain(WORKLOAD, key);
            verdicts.extend(explanation.map(|it| Verdict::new(key, "Wait", Reason::of(&it, namespace))));
        }
    }
    let preempted_in_other_namespaces = Total::of(others.into_values().map(|(holder, _)| holder.resources));
    Ok(PlanAnswer { verdicts, preempted_in_other_namespaces })
}

fn trial_may_go_on(is_overdue: &impl Fn() -> bool) -> Result<(), String> {
    if is_overdue() { Err("the plan takes too long; try it with fewer jobs".into()) } else { Ok(()) }
}

/// The verdict on an evicted Workload. The message is the one that would be stored on it, so its owner may read it.
fn loss(workload: &Key, eviction: &Eviction) -> Verdict {
    let (action, reason, message) = match eviction {
        Eviction::Preempted { message, .. } => ("Preempt", "Preempted", message.clone()),
        Eviction::OverBudget(message) => ("Evict", "BudgetExhausted", message.clone()),
        Eviction::NodeFailures(message) => ("Evict", "NodeFailures", message.clone()),
        Eviction::QuotaExceeded(message) => ("Evict", "QuotaExceeded", (*message).into()),
    };
    Verdict::new(workload, action, Reason { reason: reason.into(), message })
}

impl Verdict {
    fn new(workload: &Key, action: &str, reason: Reason) -> Self {
        Self { workload: Name::from(&*workload.name), action: action.into(), reason, placements: Vec::new() }
    }
}

impl<F: Fn() -> bool> Trial<'_, F> {
    /// Adds a Workload, or changes a stored one. Whatever the question says, it is in `namespace`, has no owner and brings
    /// no status.
    fn submit(&mut self, Workload { metadata, spec, .. }: Workload, namespace: &Name, index: usize) -> Key {
        let key = Key::new(namespace, &metadata.name);
        let stored = self.simulation.admitter.cluster.workloads.record(&key).filter(|it| it.finish.is_none());
        let metadata = Metadata {
            name: metadata.name,
            namespace: namespace.clone(),
            // Those made at one instant queue in the order of their UIDs.
            uid: stored.map_or_else(|| format!("planned-{index:08}").into(), |it| it.revision.uid.clone()),
            resource_version: format!("planned-{index}").into(),
            creation_timestamp: Some(stored.map_or(self.simulation.now, |it| it.created_at).into()),
            annotations: metadata.annotations,
            ..Metadata::default()
        };
        let status = stored.map(WorkloadRecord::status).unwrap_or_default();
        self.store(Workload { metadata, spec, status }.into());
        key
    }

    /// Stores a Workload as one that has no job, since no job here would follow it.
    fn store(&mut self, mut record: WorkloadRecord) {
        (record.controller, record.group_owners, record.set_link, record.slice) = (None, None, None, None);
        record.is_orphan = false;
        self.simulation.admitter.receive(Input::Workload(Box::new(record)));
    }

    fn remove(&mut self, key: &Key) {
        self.simulation.unbind_pods(key);
        self.simulation.admitter.receive(Input::Removed(WORKLOAD, key.clone()));
    }

    /// Ends the evictions that were under way when the copy was made.
    fn end_stored_evictions(&mut self) {
        let admitter = &mut self.simulation.admitter;
        admitter.update_accounts(self.simulation.now);
        let is_leaving = |key: &&Key| {
            admitter.admission.states().reserving(key).is_some_and(|it| it.is_evicted && it.is_preemptible)
        };
        let leaving: Vec<_> = admitter.cluster.workloads.keys().filter(is_leaving).cloned().collect();
        leaving.iter().for_each(|key| self.evict(key, None));
    }

    /// Runs the scheduler until it evicts nothing more.
    fn settle(&mut self) -> Result<(), String> {
        loop {
            trial_may_go_on(self.is_overdue)?;
            let admitter = &mut self.simulation.admitter;
            admitter.refresh(self.simulation.now);
            let evictions = admitter.admission.reservations().evictions();
            let evictions: BTreeMap<_, _> = evictions.map(|(key, why)| (key.clone(), why.clone())).collect();
            if evictions.is_empty() {
                return Ok(());
            }
            evictions.into_iter().for_each(|(key, why)| self.evict(&key, Some(why)));
        }
    }

    /// Frees a Workload's quota, and queues it again. It is not queued a second time, so every trial ends.
    fn evict(&mut self, key: &Key, why: Option<Eviction>) {
        let admitter = &self.simulation.admitter;
        let holder = admitter.admission.states().reserving(key).map(|it| QuotaHolder::from(&**it));
        let record = admitter.cluster.workloads.record(key).filter(|_| !self.losses.contains_key(key));
        let requeued = record.filter(|it| it.deleted_at.is_none()).map(WorkloadRecord::without_reservation);
        if let Some(holder) = holder {
            self.losses.entry(key.clone()).or_insert((holder, why));
        }
        self.remove(key);
        requeued.into_iter().for_each(|record| self.store(record));
    }
}
