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
use berth_workload::requests::TotalRequests;
use foldhash::HashMap;

use super::capacity::Generation;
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

    pub(super) fn insert(&mut self, pending: &PendingWorkload) {
        self.0.entry(pending.queue.clone()).or_default().insert(pending.ordering_key.clone(), &pending.requests);
    }

    pub(super) fn remove(&mut self, pending: &PendingWorkload) {
        let Some(pending_queue) = self.0.get_mut(&pending.queue) else { return };
        pending_queue.remove(&pending.ordering_key, &pending.requests);
        if pending_queue.classes.is_empty() {
            self.0.remove(&pending.queue);
        }
    }

    /// Forgets why Workloads wait and which have failed, because the queues have changed.
    pub(super) fn forget_findings(&mut self) {
        for class in self.0.values_mut().flat_map(|pending_queue| pending_queue.classes.values_mut()) {
            (class.pending_reason, class.failed_in) = Default::default();
        }
    }
}

/// The pending Workloads of one ClusterQueue, and why they wait.
#[derive(Default)]
pub(super) struct PendingQueue {
    members: HashMap<ClassKey, BTreeSet<OrderingKey>>,
    /// The classes, by their first members.
    classes: BTreeMap<OrderingKey, EquivalenceClass>,
    /// In a StrictFIFO queue, the Workload that all others were waiting behind after the last cycle.
    blocking_head: Option<Key>,
    /// The version of the nodes' empty room with which the reasons were last checked.
    pub empty_room_version: u64,
}

/// The Workloads with the same requests and the same chain depth. Those further back have no more right to preempt
/// than the first, so if it cannot be admitted, neither can they.
pub(super) struct EquivalenceClass {
    pub requests: Arc<TotalRequests>,
    /// The reason that was last recorded for its members.
    pub pending_reason: Option<Box<PendingReason>>,
    /// The generation in which its first member last could neither fit nor preempt.
    pub failed_in: Cell<Option<Generation>>,
}

type ClassKey = (Arc<TotalRequests>, ChainDepth);

fn class_key(ordering_key: &OrderingKey, requests: &Arc<TotalRequests>) -> ClassKey {
    (requests.clone(), ordering_key.chain_depth)
}

impl PendingQueue {
    fn insert(&mut self, ordering_key: OrderingKey, requests: &Arc<TotalRequests>) {
        let members = self.members.entry(class_key(&ordering_key, requests)).or_default();
        if members.first().is_none_or(|head| ordering_key < *head) {
            let pending_reason =
                members.first().and_then(|former_head| self.classes.remove(former_head)?.pending_reason);
            let class = EquivalenceClass { requests: requests.clone(), pending_reason, failed_in: Cell::new(None) };
            self.classes.insert(ordering_key.clone(), class);
        }
        members.insert(ordering_key);
    }

    fn remove(&mut self, ordering_key: &OrderingKey, requests: &Arc<TotalRequests>) {
        let key = class_key(ordering_key, requests);
        let Some(members) = self.members.get_mut(&key) else { return };
        if members.remove(ordering_key)
            && let Some(class) = self.classes.remove(ordering_key)
        {
            if let Some(head) = members.first() {
                self.classes.insert(head.clone(), EquivalenceClass { failed_in: Cell::new(None), ..class });
            } else {
                self.members.remove(&key);
            }
            berth_core::shrink_if_sparse(&mut self.members);
        }
    }

    /// Each equivalence class with its first Workload, in queue order, starting at `from`.
    pub(super) fn classes(
        &self,
        from: Bound<&OrderingKey>,
    ) -> impl Iterator<Item = (&OrderingKey, &EquivalenceClass)> + use<'_> {
        self.classes.range((from, Bound::Unbounded))
    }

    /// The reason that was last recorded for a Workload's class.
    pub(super) fn pending_reason(
        &self,
        ordering_key: &OrderingKey,
        requests: &Arc<TotalRequests>,
    ) -> Option<&PendingReason> {
        self.classes.get(self.members.get(&class_key(ordering_key, requests))?.first()?)?.pending_reason.as_deref()
    }

    /// Records why a class waits. Returns the members whose status needs the new reason: all, or none if only its
    /// figures have changed.
    pub(super) fn set_pending_reason(
        &mut self,
        head: &OrderingKey,
        reason: PendingReason,
    ) -> impl Iterator<Item = &Key> {
        let members = self.classes.get_mut(head).and_then(|class| {
            let has_changed = class.pending_reason.as_ref().is_none_or(|earlier| reason.differs_from(earlier));
            class.pending_reason = Some(Box::new(reason));
            self.members.get(&class_key(head, &class.requests)).filter(|_| has_changed)
        });
        members.into_iter().flatten().map(|ordering_key| &ordering_key.key)
    }

    pub(super) fn blocking_head(&self) -> Option<&Key> {
        self.blocking_head.as_ref()
    }

    /// Records which Workload blocks a StrictFIFO queue. If that changes, returns the former and the new one, whose
    /// pending reasons change with it.
    pub(super) fn set_blocking_head(&mut self, head: Option<Key>) -> Vec<Key> {
        if self.blocking_head == head {
            return Vec::new();
        }
        std::mem::replace(&mut self.blocking_head, head.clone()).into_iter().chain(head).collect()
    }
}
