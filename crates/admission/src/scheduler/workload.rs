//! Workloads as the scheduler sees them: pending, or reserving quota. Kueue's `workload.Info` stands for both.

use std::cmp::Reverse;
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;
use berth_topology::PodSetToPlace;
use berth_workload::preemption_chain::ChainDepth;
use berth_workload::record::Second;
use berth_workload::requests::{PodSetRequests, TotalRequests};
use berth_workload::resources::Usage;
use berth_workload::topology::{Placements, TopologyRequest};
use jiff::Timestamp;

/// A Workload's identity and its position in queue order. The smaller key goes first: higher priority, then older.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OrderingKey {
    pub priority: Reverse<i32>,
    pub time: Timestamp,
    /// The tie-breaker, which makes the order total.
    pub uid: Arc<str>,
    pub key: Key,
    pub chain_depth: ChainDepth,
}

/// The time by which something is sure to have happened, going by maximum execution times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deadline {
    /// It is happening already, as the end of an evicted Workload is.
    Passed,
    At(Second),
    Never,
}

impl Deadline {
    pub(crate) fn after(start: Second, time_limit: Option<Second>) -> Self {
        time_limit.map_or(Self::Never, |limit| Self::At(start.saturating_add(limit)))
    }

    /// Whether this is sure to come no later than another. Of two that may never come, neither is.
    pub(crate) fn is_by(self, other: Self) -> bool {
        self != Self::Never && self <= other
    }
}

/// A Workload that can be admitted as soon as there is quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingWorkload {
    pub(crate) ordering_key: OrderingKey,
    pub(crate) queue: Name,
    pub(crate) requests: Arc<TotalRequests>,
    /// Its LocalQueue, if the ClusterQueue orders Workloads by the usage of those.
    pub(crate) ranked_by: Option<Box<Key>>,
    /// What is left of its maximum execution time. It is kept only while some ClusterQueue backfills, since it divides
    /// the equivalence classes.
    pub(crate) time_limit: Option<Second>,
}

/// A Workload with a quota reservation, stored or assumed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReservingWorkload {
    pub ordering_key: OrderingKey,
    pub queue: Name,
    pub local_queue: Key,
    pub usage: Usage,
    pub placements: Placements,
    pub reserved_at: Timestamp,
    /// When its maximum execution time is over. It is kept only while some ClusterQueue backfills.
    pub out_of_time: Deadline,
    /// Whether the reservation is decided but not known to be stored. Queues report the Workload as pending until it
    /// is.
    pub is_assumed: bool,
    pub is_admitted: bool,
    pub is_evicted: bool,
    /// Whether an eviction would stop its pods. If not, a preemptor would wait in vain.
    pub is_preemptible: bool,
    /// Whether it may start and its pods are not ready yet. `waitForPodsReady.blockAdmission` waits for such Workloads.
    pub awaits_pods: bool,
}

impl ReservingWorkload {
    /// By when it is sure to give up its quota.
    pub(crate) fn leaves_by(&self) -> Deadline {
        match (self.is_preemptible, self.is_evicted) {
            (false, _) => Deadline::Never,
            (true, true) => Deadline::Passed,
            (true, false) => self.out_of_time,
        }
    }

    pub(crate) fn is_stored_as_admitted(&self) -> bool {
        self.is_admitted && !self.is_assumed
    }

    /// Whether two versions of a Workload differ only in what its queues report, so that no decision changes.
    pub(crate) fn is_scheduled_like(&self, other: &Self) -> bool {
        let Self { is_assumed, is_admitted, awaits_pods, .. } = *other;
        Self { is_assumed, is_admitted, awaits_pods, ..self.clone() } == *other
    }
}

/// A pod set of which `count` pods are to be placed in a flavor.
pub(super) fn pod_set_to_place<'a>(set: &'a PodSetRequests, flavor: &'a Name, count: u32) -> PodSetToPlace<'a> {
    let request = set.topology.as_deref().unwrap_or(TopologyRequest::IMPLIED);
    PodSetToPlace {
        name: &set.name,
        flavor,
        count: set.count_to_place(count),
        per_pod: set.per_pod_on_node(),
        constraints: &set.constraints,
        request,
    }
}
