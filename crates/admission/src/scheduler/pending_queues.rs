//! The pending Workloads of each ClusterQueue, in queue order.
//!
//! Kueue sets inadmissible Workloads aside so as not to try each in every cycle. Here a cycle tries only the first of
//! each [`EquivalenceClass`], and not even that while nothing has changed since it last failed.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::pending_reason::PendingReason;
use berth_workload::preemption_chain::ChainDepth;
use berth_workload::record::Second;
use berth_workload::requests::TotalRequests;
use foldhash::HashMap;

use super::capacity::Generation;
use super::queue_place::{LocalQueueRanks, QueuePlace, UsageRank};
use super::workload::{OrderingKey, PendingWorkload};

/// The pending queue of each ClusterQueue that has pending Workloads.
#[derive(Default)]
pub(super) struct PendingQueues(HashMap<Name, PendingQueue>);

impl PendingQueues {
    pub(super) fn get(&self, queue: &Name) -> Option<&PendingQueue> {
        self.0.get(queue)
    }

    pub(super) fn get_mut(&mut self, queue: &Name) -> Option<&mut PendingQueue> {
        self.0.get_mut(queue)
    }

    pub(super) fn insert(&mut self, pending: &PendingWorkload, ranks: &LocalQueueRanks) {
        self.0.entry(pending.queue.clone()).or_default().insert(ranks.place(pending), pending);
    }

    pub(super) fn remove(&mut self, pending: &PendingWorkload) {
        let Some(pending_queue) = self.0.get_mut(&pending.queue) else { return };
        pending_queue.remove(pending);
        if pending_queue.classes.is_empty() {
            self.0.remove(&pending.queue);
        }
    }

    /// Forgets why Workloads wait and which have failed, because the queues have changed.
    pub(super) fn forget_findings(&mut self) {
        for class in self.0.values_mut().flat_map(|pending_queue| pending_queue.classes.values_mut()) {
            (class.pending_reason, class.failed_in, class.can_ever_fit) = Default::default();
        }
    }
}

/// The pending Workloads of one ClusterQueue, and why they wait.
#[derive(Default)]
pub(super) struct PendingQueue {
    members: HashMap<ClassKey, Members>,
    /// The classes, by their first members.
    classes: BTreeMap<QueuePlace, EquivalenceClass>,
    /// In a StrictFIFO or backfilling queue, the Workload that all others were waiting behind after the last cycle.
    blocking_head: Option<Key>,
    /// The version of the nodes' empty room with which the reasons were last checked.
    pub empty_room_version: u64,
}

/// The Workloads with the same requests and the same chain depth. Under admission fair sharing they also have the same
/// LocalQueue, and under backfill the same time limit. Those further back have no more right to preempt than the first,
/// so if it cannot be admitted, neither can they.
pub(super) struct EquivalenceClass {
    pub requests: Arc<TotalRequests>,
    pub ranked_by: Option<Box<Key>>,
    pub time_limit: Option<Second>,
    /// The reason that was last recorded for its members.
    pub pending_reason: Option<Box<PendingReason>>,
    /// The generation in which its first member last could neither fit nor preempt.
    pub failed_in: Cell<Option<Generation>>,
    /// Whether its members would fit in an empty cluster, and the version of the nodes' empty room that this is for.
    pub can_ever_fit: Cell<Option<(bool, u64)>>,
}

impl EquivalenceClass {
    /// Its first member, which has this place in this ClusterQueue.
    pub(super) fn first(&self, place: &QueuePlace, queue: &Name) -> PendingWorkload {
        PendingWorkload {
            ordering_key: place.ordering_key.clone(),
            queue: queue.clone(),
            requests: self.requests.clone(),
            ranked_by: self.ranked_by.clone(),
            time_limit: self.time_limit,
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct ClassKey {
    requests: Arc<TotalRequests>,
    chain_depth: ChainDepth,
    ranked_by: Option<Box<Key>>,
    time_limit: Option<Second>,
}

impl ClassKey {
    fn of(PendingWorkload { ordering_key, requests, ranked_by, time_limit, .. }: &PendingWorkload) -> Self {
        let (requests, ranked_by) = (requests.clone(), ranked_by.clone());
        Self { requests, chain_depth: ordering_key.chain_depth, ranked_by, time_limit: *time_limit }
    }
}

/// The Workloads of one class, and the rank that they share.
struct Members {
    usage: UsageRank,
    in_order: BTreeSet<OrderingKey>,
}

impl Members {
    fn head(&self) -> Option<QueuePlace> {
        Some(QueuePlace { usage: self.usage, ordering_key: self.in_order.first()?.clone() })
    }
}

impl PendingQueue {
    fn insert(&mut self, place: QueuePlace, pending: &PendingWorkload) {
        let none = || Members { usage: place.usage, in_order: BTreeSet::new() };
        let members = self.members.entry(ClassKey::of(pending)).or_insert_with(none);
        if members.in_order.first().is_none_or(|head| place.ordering_key < *head) {
            let class = EquivalenceClass {
                requests: pending.requests.clone(),
                ranked_by: pending.ranked_by.clone(),
                pending_reason: members.head().and_then(|former| self.classes.remove(&former)?.pending_reason),
                time_limit: pending.time_limit,
                failed_in: Cell::new(None),
                can_ever_fit: Cell::new(None),
            };
            self.classes.insert(QueuePlace { usage: members.usage, ..place.clone() }, class);
        }
        members.in_order.insert(place.ordering_key);
    }

    fn remove(&mut self, pending: &PendingWorkload) {
        let key = ClassKey::of(pending);
        let Some(members) = self.members.get_mut(&key) else { return };
        if let Some(ordering_key) = members.in_order.take(&pending.ordering_key)
            && let Some(class) = self.classes.remove(&QueuePlace { usage: members.usage, ordering_key })
        {
            if let Some(head) = members.head() {
                self.classes.insert(head, EquivalenceClass { failed_in: Cell::new(None), ..class });
            } else {
                self.members.remove(&key);
            }
            berth_core::shrink_if_sparse(&mut self.members);
        }
    }

    /// Moves the Workloads of a LocalQueue to the places of its new rank.
    pub(super) fn move_local_queue(&mut self, local_queue: &Key, usage: UsageRank) {
        for (_, members) in self.members.iter_mut().filter(|(key, _)| key.ranked_by.as_deref() == Some(local_queue)) {
            let class = members.head().and_then(|head| self.classes.remove(&head));
            members.usage = usage;
            self.classes.extend(members.head().zip(class));
        }
    }

    /// Each equivalence class with the place of its first Workload, in queue order, starting at `from`.
    pub(super) fn classes(
        &self,
        from: Bound<&QueuePlace>,
    ) -> impl Iterator<Item = (&QueuePlace, &EquivalenceClass)> + use<'_> {
        self.classes.range((from, Bound::Unbounded))
    }

    pub(super) fn class_count(&self) -> usize {
        self.classes.len()
    }

    /// The reason that was last recorded for a Workload's class.
    pub(super) fn pending_reason(&self, pending: &PendingWorkload) -> Option<&PendingReason> {
        self.classes.get(&self.members.get(&ClassKey::of(pending))?.head()?)?.pending_reason.as_deref()
    }

    /// Records why a class waits. Returns the members whose status needs the new reason: all, or none if only its
    /// figures have changed.
    pub(super) fn set_pending_reason(
        &mut self,
        head: &QueuePlace,
        reason: PendingReason,
    ) -> impl Iterator<Item = &Key> {
        let members = self.classes.get_mut(head).and_then(|class| {
            let has_changed = class.pending_reason.as_ref().is_none_or(|earlier| reason.differs_from(earlier));
            class.pending_reason = Some(Box::new(reason));
            let (requests, ranked_by) = (class.requests.clone(), class.ranked_by.clone());
            let (chain_depth, time_limit) = (head.ordering_key.chain_depth, class.time_limit);
            let key = ClassKey { requests, chain_depth, ranked_by, time_limit };
            self.members.get(&key).filter(|_| has_changed)
        });
        members.into_iter().flat_map(|members| &members.in_order).map(|ordering_key| &ordering_key.key)
    }

    pub(super) fn blocking_head(&self) -> Option<&Key> {
        self.blocking_head.as_ref()
    }

    /// Records which Workload the others wait behind. If that changes, returns the former and the new one, whose
    /// pending reasons change with it.
    pub(super) fn set_blocking_head(&mut self, head: Option<Key>) -> Vec<Key> {
        if self.blocking_head == head {
            return Vec::new();
        }
        std::mem::replace(&mut self.blocking_head, head.clone()).into_iter().chain(head).collect()
    }
}
