//! The answers of the visibility API: one page of the Workloads that wait in a queue.

use std::collections::HashMap;

use berth_admission::{fed_cluster_queue, queue_order};
use berth_api::Name;
use berth_api::kueue::visibility::{PendingMetadata, PendingOwner, PendingWorkload};
use berth_api::meta::{Key, OwnerReference};
use berth_workload::record::WorkloadRecord;
use jiff::Timestamp;

use crate::admitter::Admitter;

const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 100_000;

/// A question about the pending Workloads of a queue.
#[derive(Debug)]
pub struct PendingQuery {
    /// A LocalQueue, or a ClusterQueue if it has no namespace.
    queue: Key,
    offset: usize,
    limit: usize,
}

/// Why a queue has no list of pending Workloads.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoQueue {
    #[error("not found")]
    NotFound,
    #[error("is stopped or invalid, so its Workloads are in no queue")]
    Stopped,
}

impl PendingQuery {
    /// Reads `offset` and `limit` from the query of a URL. As in Kueue, a negative number counts as 0, and a limit of 0
    /// as none given. The error names the parameter that is not a number.
    pub fn parse(queue: Key, query: &str) -> Result<Self, String> {
        let number = |name: &str| match form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name) {
            Some((_, text)) => {
                text.parse::<i64>().map_err(|_| format!("{name} must be a 64-bit integer, not {text:?}"))
            }
            None => Ok(0),
        };
        let count = |number: i64| usize::try_from(number.max(0)).unwrap_or(usize::MAX);
        let limit = match number("limit")? {
            0 => DEFAULT_LIMIT,
            limit => count(limit).min(MAX_LIMIT),
        };
        Ok(Self { queue, offset: count(number("offset")?), limit })
    }

    /// Answers from what the engine has received, and changes nothing in it. The engine need not lead.
    pub fn answer(&self, admitter: &Admitter, now: Timestamp) -> Result<Vec<PendingWorkload>, NoQueue> {
        let (catalog, workloads) = (&admitter.cluster.catalog, &admitter.cluster.workloads);
        let is_local = !self.queue.namespace.is_empty();
        let cluster_queue = if is_local {
            catalog.local_queues.get(&self.queue).ok_or(NoQueue::NotFound)?;
            let fed = fed_cluster_queue(&self.queue, catalog).ok_or(NoQueue::Stopped)?;
            if !catalog.cluster_queues.contains_key(&Key::clusterwide(fed)) {
                return Ok(Vec::new());
            }
            fed.clone()
        } else {
            catalog.cluster_queues.get(&self.queue).ok_or(NoQueue::NotFound)?;
            Name::from(&*self.queue.name)
        };
        let mut counts = HashMap::<Key, usize>::new();
        let order =
            admitter.cluster.with_view(now, |view| queue_order(&cluster_queue, view, admitter.admission.states()));
        let placed =
            order.iter().filter_map(|key| workloads.record(key)).enumerate().filter_map(|(position, record)| {
                let local_queue = record.local_queue();
                let is_asked_for = !is_local || local_queue == self.queue;
                let count = counts.entry(local_queue).or_default();
                *count += 1;
                is_asked_for.then_some((record, position, *count - 1))
            });
        Ok(placed.skip(self.offset).take(self.limit).map(item).collect())
    }
}

fn item((record, in_cluster_queue, in_local_queue): (&WorkloadRecord, usize, usize)) -> PendingWorkload {
    let Key { namespace, name } = record.revision.key.clone();
    let owner = |OwnerReference { api_version, kind, name, uid, .. }| PendingOwner { api_version, kind, name, uid };
    PendingWorkload {
        metadata: PendingMetadata {
            name,
            namespace,
            creation_timestamp: record.created_at.to_string(),
            owner_references: record.owner_references().iter().cloned().map(owner).collect(),
        },
        priority: record.priority,
        local_queue_name: record.queue.clone(),
        position_in_cluster_queue: in_cluster_queue,
        position_in_local_queue: in_local_queue,
    }
}
