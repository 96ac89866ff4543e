//! What the engine makes of one Workload or job that has no quota, for a person who asks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::meta::{Key, Kind};
use serde::Serialize;

use super::Engine;
use super::queue_state::QueueState;
use crate::flavor_assignment::{diagnose, shortfalls};
use crate::pending_reason::{PendingReason, kind_of_wait};
use crate::queue_usage::ReservingWorkload;
use crate::resources::{FlavorResource, Usage, quantity};
use crate::scheduler::PendingWorkload;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingExplanation {
    #[serde(skip)]
    pub reason: &'static str,
    #[serde(skip)]
    pub message: String,
    pub place: Option<QueuePosition>,
    pub shortfalls: Vec<Shortfall>,
    /// Of what it is short of, within its cohort tree: its own queue first, then the largest.
    pub holders: Vec<QuotaHolder>,
    pub victims: Vec<QuotaHolder>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueuePosition {
    pub cluster_queue: Name,
    /// From 1.
    pub position: usize,
    pub waiting: usize,
}

#[derive(Debug, Serialize)]
pub struct Shortfall {
    pub flavor: Name,
    pub resource: Name,
    pub needs: String,
    pub missing: String,
}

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
    usage.iter().for_each(|(pair, amount)| *sums.entry(pair.resource.clone()).or_default() += amount);
    sums.into_iter().map(|(resource, sum)| (resource.clone(), quantity(&resource, sum).to_string())).collect()
}

/// As in `2 cpu of flavor spot`.
pub(super) fn in_words(usage: &Usage) -> String {
    let parts = usage.iter().map(|(pair, amount)| format!("{} {pair}", quantity(&pair.resource, amount)));
    Some(parts.collect::<Vec<_>>().join(", ")).filter(|words| !words.is_empty()).unwrap_or("nothing".into())
}

impl PendingExplanation {
    fn new(reason: &'static str, message: String) -> Self {
        Self { reason, message, ..Self::default() }
    }

    fn of(wait: &PendingReason) -> Self {
        let message = wait.to_string();
        Self::new(kind_of_wait(&message).unwrap_or("Pending"), message)
    }
}

impl Engine {
    /// As of the last pass. `None` for a Workload that has quota, has finished, or is about to be rewritten.
    pub(super) fn outlook(&self, key: &Key) -> Option<PendingExplanation> {
        let entry = self.workloads.get(key).filter(|it| !it.record.is_reserved && it.record.finish.is_none())?;
        match &entry.queue_state {
            QueueState::Holding(holder) => {
                let (queue, usage) = (&holder.queue, in_words(&holder.usage));
                Some(PendingExplanation::new(
                    "Admissible",
                    format!("It fits: ClusterQueue {queue} can give it {usage} now"),
                ))
            }
            QueueState::InLine { pending, .. } => self.outlook_in_line(pending),
            QueueState::Aside(_, wait) => wait.as_deref().map(PendingExplanation::of),
            QueueState::Nowhere if !entry.record.is_active => Some(PendingExplanation::of(&PendingReason::Deactivated)),
            QueueState::Nowhere | QueueState::Finished(_) => None,
        }
    }

    fn outlook_in_line(&self, pending: &PendingWorkload) -> Option<PendingExplanation> {
        let (queue, tree) = (self.cache.queues.by_name.get(&pending.queue)?, &self.cache.actual);
        let victims = self.cache.victims(pending);
        let is_untold = |key| self.workloads.get(key).is_some_and(|entry| entry.eviction.is_some());
        let mut outlook = match victims.iter().any(|victim| is_untold(&victim.holder.ordering_key.key)) {
            true => PendingExplanation::new(
                "WouldPreempt",
                format!("It fits once it has preempted {}", workloads(victims.len())),
            ),
            false => PendingExplanation::of(&match self.cache.wait(pending)? {
                // The stored reason leaves out whether it would fit, which changes too often to write.
                behind @ PendingReason::Behind { .. } => diagnose(&pending.requests, queue, tree).unwrap_or(behind),
                wait => wait,
            }),
        };
        outlook.victims = victims.iter().map(|victim| (&*victim.holder).into()).collect();

        let (mut position, mut waiting) = (0, 0);
        for entry in self.workloads.values() {
            if let QueueState::InLine { pending: other, .. } = &entry.queue_state
                && other.queue == pending.queue
            {
                (position, waiting) = (position + usize::from(other.ordering_key <= pending.ordering_key), waiting + 1);
            }
        }
        outlook.place = Some(QueuePosition { cluster_queue: queue.name.clone(), position, waiting });

        let lacking = shortfalls(&pending.requests, queue, tree);
        let held = |holder: &ReservingWorkload| lacking.iter().map(|(pair, _)| holder.usage.get(pair)).sum::<i128>();
        let can_ever_fit = lacking.iter().any(|(pair, need)| *need <= tree.ceiling(queue.node, pair));
        let neighbours = tree.queues_under(tree.root(queue.node)).iter().copied().filter(|_| can_ever_fit);
        let mut holders: Vec<_> = neighbours.flat_map(|node| self.cache.queue_usage.holders(tree.name(node))).collect();
        holders.retain(|holder| held(holder) > 0);
        holders.sort_by_key(|holder| (holder.queue != queue.name, Reverse(held(holder))));
        outlook.holders = holders.into_iter().map(|holder| (&**holder).into()).collect();
        let shortfall = |(pair, need): (FlavorResource, i128)| Shortfall {
            needs: quantity(&pair.resource, need).to_string(),
            missing: quantity(&pair.resource, need - tree.free(queue.node, &pair)).to_string(),
            flavor: pair.flavor,
            resource: pair.resource,
        };
        outlook.shortfalls = lacking.into_iter().map(shortfall).collect();
        Some(outlook)
    }

    /// For a job that has no Workload. `None` if it is not to be queued.
    pub(super) fn job_outlook(&self, kind: Kind, key: &Key) -> Option<PendingExplanation> {
        let job = &self.job_index.job(kind, key)?.record;
        let live = job.live()?;
        let queue = self.queue_of(job, live)?;
        Some(
            match (
                &live.prebuilt,
                self.catalog.priority(live.priority_class.as_ref(), live.pod_priority_class.as_ref()),
            ) {
                (Some(name), _) => {
                    PendingExplanation::new("NoWorkload", format!("It has not got its prebuilt Workload, {name}"))
                }
                (None, Err(why)) => {
                    PendingExplanation::new("PriorityClassNotFound", format!("It is not queued, because {why}"))
                }
                (None, Ok(_)) => PendingExplanation::new(
                    "NoWorkload",
                    format!("It belongs in LocalQueue {queue}, and has no Workload yet"),
                ),
            },
        )
    }
}

fn workloads(count: usize) -> String {
    format!("{count} Workload{}", if count == 1 { "" } else { "s" })
}
