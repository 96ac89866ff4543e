//! Why a Workload or a job has no quota, as `kubectl berth why` shows it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_api::Name;
use berth_workload::pending_reason::{PendingKind, PendingReason};
use berth_workload::record::WorkloadRecord;
use berth_workload::resources::{FlavorResource, Usage, quantity};
use serde::Serialize;

use crate::placement_overview::ClosestDomain;
use crate::queue_states::QueueState;
use crate::reconciler::AdmissionReconciler;
use crate::scheduler::diagnosis::shortfalls;
use crate::scheduler::workload::{PendingWorkload, ReservingWorkload};

/// The reason why a Workload is pending, with its place in the queue and the quota that it lacks.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingExplanation {
    #[serde(skip)]
    pub reason: &'static str,
    #[serde(skip)]
    pub message: String,
    pub place: Option<QueuePosition>,
    /// Whether its ClusterQueue lets short Workloads go ahead.
    #[serde(skip)]
    pub can_backfill: bool,
    pub shortfalls: Vec<Shortfall>,
    /// The Workloads in its cohort tree that hold what it lacks: first those of its own queue, then the largest.
    pub holders: Vec<QuotaHolder>,
    /// The Workloads that it preempts or would preempt.
    pub victims: Vec<QuotaHolder>,
    /// The domain that comes closest in each flavor for which it has quota, if room on nodes is what it lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub closest: Vec<ClosestDomain>,
}

/// A Workload's place among those that are queued in its ClusterQueue.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueuePosition {
    pub cluster_queue: Name,
    /// Its position, counted from 1.
    pub position: usize,
    /// How many Workloads are queued there.
    pub waiting: usize,
}

/// A resource of a flavor of which a Workload needs more than is available.
#[derive(Debug, Serialize)]
pub struct Shortfall {
    pub flavor: Name,
    pub resource: Name,
    pub needs: String,
    pub missing: String,
}

/// A Workload that has quota, and how much.
#[derive(Debug, Serialize)]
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
        Self::new(reason.kind().name(), reason.to_string())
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

pub(crate) fn explain_queued(pending: &PendingWorkload, admission: &AdmissionReconciler) -> Option<PendingExplanation> {
    let cache = &admission.states().cache;
    let (queue, tree) = (cache.cluster_queues().by_name.get(&pending.queue)?, cache.quota_tree());
    let victims = cache.targets(pending);
    let has_unwritten_eviction = |key| admission.reservations().eviction(key).is_some();
    let mut explanation = match victims.iter().any(|victim| has_unwritten_eviction(&victim.workload.ordering_key.key)) {
        true => PendingExplanation::new(
            "WouldPreempt",
            format!("It fits once it has preempted {}", workloads(victims.len())),
        ),
        false => PendingExplanation::of(&match cache.pending_reason(pending)? {
            // The stored reason leaves out whether it would fit, which changes too often to write.
            behind if behind.kind() == PendingKind::BehindInQueue => {
                cache.outlook().diagnose(&pending.requests, queue).unwrap_or(behind)
            }
            reason => reason,
        }),
    };
    explanation.can_backfill = queue.backfills;
    explanation.victims = victims.iter().map(|victim| (&*victim.workload).into()).collect();
    // A preemptor has its domain already, which need not be the one that is emptiest now.
    if victims.is_empty() {
        explanation.closest = ClosestDomain::all_for(pending, admission.states());
    }

    let (ranks, mut position, mut waiting) = (cache.local_queue_ranks(), 0, 0);
    for state in admission.states().all() {
        if let QueueState::Queued { pending: other, .. } = state
            && other.queue == pending.queue
        {
            (position, waiting) = (position + usize::from(ranks.place(other) <= ranks.place(pending)), waiting + 1);
        }
    }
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
