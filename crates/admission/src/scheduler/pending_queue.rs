//! The Workloads that wait in one ClusterQueue.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::ops::Bound;
use std::sync::Arc;

use berth_api::meta::Key;
use berth_workload::pending_reason::PendingReason;
use berth_workload::preemption_chain::ChainDepth;
use berth_workload::requests::TotalRequests;
use foldhash::HashMap;
use jiff::Timestamp;

/// A Workload's place in queue order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OrderingKey {
    pub priority: Reverse<i32>,
    pub time: Timestamp,
    pub uid: Arc<str>,
    pub key: Key,
    pub chain_depth: ChainDepth,
}

/// The Workloads with one demand and the same rights to preempt. If the first cannot be admitted, neither can the others.
#[derive(Default)]
struct EquivalenceClass {
    members: BTreeSet<OrderingKey>,
    pending_reason: Option<PendingReason>,
}

type ClassKey = (Arc<TotalRequests>, ChainDepth);

fn class_key(ordering_key: &OrderingKey, requests: &Arc<TotalRequests>) -> ClassKey {
    (requests.clone(), ordering_key.chain_depth)
}

#[derive(Default)]
pub(crate) struct PendingQueue {
    classes: HashMap<ClassKey, EquivalenceClass>,
    /// The first member of each class.
    heads: BTreeMap<OrderingKey, Arc<TotalRequests>>,
    /// The Workload that blocked a StrictFIFO queue after the last pass.
    blocker: Option<Key>,
}

impl PendingQueue {
    pub(crate) fn insert(&mut self, ordering_key: OrderingKey, requests: &Arc<TotalRequests>) {
        let members = &mut self.classes.entry(class_key(&ordering_key, requests)).or_default().members;
        if members.first().is_none_or(|head| ordering_key < *head) {
            members.first().and_then(|head| self.heads.remove(head));
            self.heads.insert(ordering_key.clone(), requests.clone());
        }
        members.insert(ordering_key);
    }

    pub(crate) fn remove(&mut self, ordering_key: &OrderingKey, requests: &Arc<TotalRequests>) {
        let key = class_key(ordering_key, requests);
        let Some(EquivalenceClass { members, .. }) = self.classes.get_mut(&key) else { return };
        if members.remove(ordering_key) && self.heads.remove(ordering_key).is_some() {
            match members.first() {
                Some(head) => drop(self.heads.insert(head.clone(), requests.clone())),
                None => drop(self.classes.remove(&key)),
            }
            berth_core::shrink_if_sparse(&mut self.classes);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// The heads of the classes, in queue order.
    pub(crate) fn heads(
        &self,
        from: Bound<&OrderingKey>,
    ) -> impl Iterator<Item = (&OrderingKey, &Arc<TotalRequests>)> + use<'_> {
        self.heads.range((from, Bound::Unbounded))
    }

    pub(crate) fn pending_reason(
        &self,
        ordering_key: &OrderingKey,
        requests: &Arc<TotalRequests>,
    ) -> Option<&PendingReason> {
        self.classes.get(&class_key(ordering_key, requests))?.pending_reason.as_ref()
    }

    pub(crate) fn clear_pending_reasons(&mut self) {
        self.classes.values_mut().for_each(|class| class.pending_reason = None);
    }

    /// Records why a class waits. Returns its members if they should be told, which they are not for new figures.
    pub(crate) fn set_pending_reason(
        &mut self,
        head: &OrderingKey,
        requests: &Arc<TotalRequests>,
        pending_reason: PendingReason,
    ) -> impl Iterator<Item = &Key> {
        let class = self.classes.get_mut(&class_key(head, requests)).and_then(|class| {
            let is_news = class.pending_reason.as_ref().is_none_or(|earlier| pending_reason.differs_from(earlier));
            class.pending_reason = Some(pending_reason);
            is_news.then_some(&class.members)
        });
        class.into_iter().flatten().map(|ordering_key| &ordering_key.key)
    }

    /// Records who blocks a StrictFIFO queue. Returns the former blocker and the new one, whose reasons change.
    pub(crate) fn set_blocker(&mut self, blocker: Option<Key>) -> Vec<Key> {
        if self.blocker == blocker {
            return Vec::new();
        }
        std::mem::replace(&mut self.blocker, blocker.clone()).into_iter().chain(blocker).collect()
    }

    pub(crate) fn blocker(&self) -> Option<&Key> {
        self.blocker.as_ref()
    }
}
