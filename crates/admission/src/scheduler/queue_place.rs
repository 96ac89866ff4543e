//! The order of the Workloads of one ClusterQueue, which admission fair sharing may change.

use berth_api::meta::Key;
use foldhash::HashMap;

use super::workload::{OrderingKey, PendingWorkload};

/// How much a LocalQueue has used, in a form that sorts. The default is that of a queue which has used nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UsageRank(u64);

impl UsageRank {
    pub(crate) fn of(usage: f64) -> Self {
        // The bits of floats that are not negative sort as their values do.
        Self(if usage > 0.0 { usage.to_bits() } else { 0 })
    }
}

/// A pending Workload's place in its ClusterQueue. The smaller goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueuePlace {
    pub usage: UsageRank,
    pub ordering_key: OrderingKey,
}

/// The rank of each LocalQueue whose ClusterQueue uses admission fair sharing.
#[derive(Default)]
pub(crate) struct LocalQueueRanks(HashMap<Key, UsageRank>);

impl LocalQueueRanks {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, local_queue: &Key) -> UsageRank {
        self.0.get(local_queue).copied().unwrap_or_default()
    }

    /// Sets or removes a rank. Returns whether that changes it.
    pub(super) fn set(&mut self, local_queue: &Key, rank: Option<UsageRank>) -> bool {
        let earlier = match rank {
            Some(rank) => self.0.insert(local_queue.clone(), rank),
            None => self.0.remove(local_queue),
        };
        earlier.unwrap_or_default() != rank.unwrap_or_default()
    }

    pub(crate) fn place(&self, pending: &PendingWorkload) -> QueuePlace {
        let usage = pending.ranked_by.as_deref().map(|local_queue| self.get(local_queue)).unwrap_or_default();
        QueuePlace { usage, ordering_key: pending.ordering_key.clone() }
    }
}
