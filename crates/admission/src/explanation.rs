//! Why a Workload or a job has no quota, as `kubectl berth why` shows it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::kueue::WithinQueuePolicy;
use berth_api::meta::Key;
use berth_workload::pending_reason::{PendingKind, PendingReason};
use berth_workload::record::WorkloadRecord;
use berth_workload::resources::{FlavorResource, Usage, quantity};
use berth_workload::store::WorkloadStore;
use serde::{Deserialize, Serialize};

use crate::placement_overview::ClosestDomain;
use crate::queue_states::QueueState;
use crate::reconciler::AdmissionReconciler;
use crate::scheduler::diagnosis::shortfalls;
use crate::scheduler::workload::{PendingWorkload, ReservingWorkload};

/// The reason why a Workload is pending, with its place in the queue and the quota that it lacks.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingExplanation {
    #[serde(skip)]
    pub reason: &'static str,
    #[serde(skip)]
    pub message: String,
    /// What the message was made from, if it is one that the controller would store.
    #[serde(skip)]
    pub cause: Option<PendingReason>,
    pub place: Option<QueuePosition>,
    /// Whether its ClusterQueue lets short Workloads go ahead.
    #[serde(skip)]
    pub can_backfill: bool,
    /// The lowest priority among the Workloads that it could pass or preempt if its own were higher.
    #[serde(skip)]
    pub priority_to_beat: Option<i32>,
    pub shortfalls: Vec<Shortfall>,
    /// The Workloads in its cohort tree that hold what it lacks: first those of its own queue, then the largest.
    pub holders: Vec<QuotaHolder>,
    /// The Workloads that it preempts or would preempt.
    pub victims: Vec<QuotaHolder>,
    /// The domain that comes closest in each flavor for which it has quota, if room on nodes is what it lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub closest: Vec<ClosestDomain>,
}

/// A Workload's place among those that are queued in its ClusterQueue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueuePosition {
    pub cluster_queue: Name,
    /// Its position, counted from 1.
    pub position: usize,
    /// How many Workloads are queued there.
    pub waiting: usize,
}

/// A resource of a flavor of which a Workload needs more than is available.
#[derive(Debug, Serialize, Deserialize)]
pub struct Shortfall {
    pub flavor: Name,
    pub resource: Name,
    pub needs: String,
    pub missing: String,
}

/// A Workload that has quota, and how much.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaHolder {
    pub namespace: Name,
    pub workload: String,
    pub cluster_queue: Name,
    pub priority: i32,
    pub resources: BTreeMap<Name, String>,
    /// Whether an eviction would not stop its pods, as when they are orphaned.
    #[serde(skip)]
    pub cannot_be_preempted: bool,
}

impl From<&ReservingWorkload> for QuotaHolder {
    fn from(ReservingWorkload { ordering_key, queue, usage, is_preemptible, .. }: &ReservingWorkload) -> Self {
        Self {
            namespace: ordering_key.key.namespace.clone(),
            workload: ordering_key.key.name.to_string(),
            cluster_queue: queue.clone(),
            priority: ordering_key.priority.0,
            resources: by_resource(usage),
            cannot_be_preempted: !is_preemptible,
        }
    }
}

fn by_resource(usage: &Usage) -> BTreeMap<Name, String> {
    let mut sums = BTreeMap::<Name, i128>::new();
    usage
        .iter()
        .for_each(|(flavor_resource, amount)| *sums.entry(flavor_resource.resource.clone()).or_default() += amount);
    sums.into_iter().map(|(resource, sum)| (resource.clone(), quantity(&resource, sum).to_string())).collect()
}

/// Usage as text, such as `2 cpu of flavor spot`.
pub fn usage_in_words(usage: &Usage) -> String {
    let parts = usage
        .iter()
        .map(|(flavor_resource, amount)| format!("{} {flavor_resource}", quantity(&flavor_resource.resource, amount)));
    Some(parts.collect::<Vec<_>>().join(", ")).filter(|words| !words.is_empty()).unwrap_or("nothing".into())
}

impl PendingExplanation {
    pub fn new(reason: &'static str, message: String) -> Self {
        Self { reason, message, ..Self::default() }
    }

    fn of(reason: &PendingReason) -> Self {
        Self { cause: Some(reason.clone()), ..Self::new(reason.kind().name(), reason.to_string()) }
    }
}

/// Explains a Workload as of the last scheduling cycle. `None` if it has quota, has finished, or is about to be rewritten.
pub fn explain(workload: &WorkloadRecord, admission: &AdmissionReconciler) -> Option<PendingExplanation> {
    if workload.is_reserved || workload.finish.is_some() {
        return None;
    }
    match admission.states().get(&workload.revision.key) {
        Some(QueueState::Reserving(reserving)) => {
            let (queue, usage) = (&reserving.queue, usage_in_words(&reserving.usage));
            Some(PendingExplanation::new(
                "Admissible",
                format!("It fits: ClusterQueue {queue} can give it {usage} now"),
            ))
        }
        Some(QueueState::Queued { pending, .. }) => explain_queued(pending, admission),
        Some(QueueState::Inadmissible(inadmissible)) => inadmissible.reason.as_ref().map(PendingExplanation::of),
        None if !workload.is_active => Some(PendingExplanation::of(&PendingReason::Deactivated)),
        None | Some(QueueState::Finished(_)) => None,
    }
}

/// Why a queued Workload waits, with none of the details.
fn reason_of_queued(pending: &PendingWorkload, admission: &AdmissionReconciler) -> Option<PendingExplanation> {
    let cache = &admission.states().cache;
    let (queue, victims) = (cache.cluster_queues().by_name.get(&pending.queue)?, cache.targets(pending));
    let has_unwritten_eviction = |key| admission.reservations().eviction(key).is_some();
    if victims.iter().any(|victim| has_unwritten_eviction(&victim.workload.ordering_key.key)) {
        let message = format!("It fits once it has preempted {}", workloads(victims.len()));
        return Some(PendingExplanation::new("WouldPreempt", message));
    }
    Some(PendingExplanation::of(&match cache.pending_reason(pending)? {
        // The stored reason leaves out whether it would fit, which changes too often to write.
        behind if behind.kind() == PendingKind::BehindInQueue => {
            cache.outlook().diagnose(&pending.requests, queue).unwrap_or(behind)
        }
        reason => reason,
    }))
}

/// The reason and the place of every pending Workload, which costs far less than to [`explain`] each.
pub fn explain_briefly(workloads: &WorkloadStore, admission: &AdmissionReconciler) -> Vec<(Key, PendingExplanation)> {
    let (states, mut by_queue) = (admission.states(), BTreeMap::<&Name, Vec<_>>::new());
    let mut all = Vec::new();
    for record in workloads.records() {
        match states.get(&record.revision.key).and_then(QueueState::pending) {
            Some(pending) => by_queue.entry(&pending.queue).or_default().push(pending),
            None => all.extend(explain(record, admission).map(|it| (record.revision.key.clone(), it))),
        }
    }
    for (queue, mut queued) in by_queue {
        queued.sort_by_cached_key(|pending| states.cache.local_queue_ranks().place(pending));
        all.extend(queued.iter().zip(1..).filter_map(|(pending, position)| {
            let place = Some(QueuePosition { cluster_queue: queue.clone(), position, waiting: queued.len() });
            Some((
                pending.ordering_key.key.clone(),
                PendingExplanation { place, ..reason_of_queued(pending, admission)? },
            ))
        }));
    }
    all
}

pub(crate) fn explain_queued(pending: &PendingWorkload, admission: &AdmissionReconciler) -> Option<PendingExplanation> {
    let cache = &admission.states().cache;
    let (queue, tree) = (cache.cluster_queues().by_name.get(&pending.queue)?, cache.quota_tree());
    let (victims, mut explanation) = (cache.targets(pending), reason_of_queued(pending, admission)?);
    explanation.can_backfill = queue.backfills;
    explanation.victims = victims.iter().map(|victim| (&*victim.workload).into()).collect();
    // A preemptor has its domain already, which need not be the one that is emptiest now.
    if victims.is_empty() {
        explanation.closest = ClosestDomain::all_for(pending, admission.states());
    }

    let ranks = cache.local_queue_ranks();
    let queued = admission.states().all().filter_map(QueueState::pending).filter(|other| other.queue == pending.queue);
    let (ahead, behind): (Vec<_>, Vec<_>) = queued.partition(|other| ranks.place(other) < ranks.place(pending));
    let (position, waiting) = (ahead.len() + 1, ahead.len() + behind.len());
    explanation.place = Some(QueuePosition { cluster_queue: queue.name.clone(), position, waiting });

    let lacking = shortfalls(&pending.requests, queue, tree);
    let held = |holder: &ReservingWorkload| {
        lacking.iter().map(|(flavor_resource, _)| holder.usage.get(flavor_resource)).sum::<i128>()
    };
    let can_ever_fit =
        lacking.iter().any(|(flavor_resource, need)| *need <= tree.potential_available(queue.node, flavor_resource));
    let neighbours = tree.queues_under(tree.root(queue.node)).iter().copied().filter(|_| can_ever_fit);
    let mut holders: Vec<_> =
        neighbours.flat_map(|node| cache.queue_usage().reserving_workloads(tree.name(node))).collect();
    holders.retain(|holder| held(holder) > 0);
    holders.sort_by_key(|holder| (holder.queue != queue.name, Reverse(held(holder))));
    let may_preempt = queue.spec.preemption.within_cluster_queue != WithinQueuePolicy::Never;
    let preemptible = holders.iter().filter(|it| may_preempt && it.queue == queue.name && it.is_preemptible);
    let passable = ahead.iter().filter(|other| ranks.place(other).usage == ranks.place(pending).usage);
    let rivals = passable.map(|it| &it.ordering_key).chain(preemptible.map(|it| &it.ordering_key));
    let priorities = rivals.map(|rival| rival.priority.0).filter(|it| *it >= pending.ordering_key.priority.0);
    explanation.priority_to_beat = priorities.min();
    explanation.holders = holders.into_iter().map(|holder| (&**holder).into()).collect();
    let shortfall = |(flavor_resource, need): (FlavorResource, i128)| Shortfall {
        needs: quantity(&flavor_resource.resource, need).to_string(),
        missing: quantity(&flavor_resource.resource, need - tree.available(queue.node, &flavor_resource)).to_string(),
        flavor: flavor_resource.flavor,
        resource: flavor_resource.resource,
    };
    explanation.shortfalls = lacking.into_iter().map(shortfall).collect();
    Some(explanation)
}

fn workloads(count: usize) -> String {
    format!("{count} Workload{}", if count == 1 { "" } else { "s" })
}
