//! The Workloads that wait in one ClusterQueue.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use berth_api::meta::Key;
use foldhash::HashMap;
use jiff::Timestamp;

use crate::preemption::Link;
use crate::wait::Wait;
use crate::workload::Demand;

/// A Workload's place in queue order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket {
    pub priority: Reverse<i32>,
    pub time: Timestamp,
    pub uid: Arc<str>,
    pub key: Key,
    pub link: Link,
}

/// The Workloads with one demand and the same rights to preempt. If the first cannot be admitted, neither can the others.
#[derive(Default)]
struct Class {
    members: BTreeSet<Ticket>,
    wait: Option<Wait>,
}

type ClassKey = (Arc<Demand>, Link);

fn class_key(ticket: &Ticket, demand: &Arc<Demand>) -> ClassKey {
    (demand.clone(), ticket.link)
}

#[derive(Default)]
pub(crate) struct Line {
    classes: HashMap<ClassKey, Class>,
    /// The first member of each class.
    heads: BTreeMap<Ticket, Arc<Demand>>,
    /// The Workload that blocked a StrictFIFO queue after the last pass.
    blocker: Option<Key>,
}

impl Line {
    pub(crate) fn insert(&mut self, ticket: Ticket, demand: &Arc<Demand>) {
        let members = &mut self.classes.entry(class_key(&ticket, demand)).or_default().members;
        if members.first().is_none_or(|head| ticket < *head) {
            members.first().and_then(|head| self.heads.remove(head));
            self.heads.insert(ticket.clone(), demand.clone());
        }
        members.insert(ticket);
    }

    pub(crate) fn remove(&mut self, ticket: &Ticket, demand: &Arc<Demand>) {
        let key = class_key(ticket, demand);
        let Some(Class { members, .. }) = self.classes.get_mut(&key) else { return };
        if members.remove(ticket) && self.heads.remove(ticket).is_some() {
            match members.first() {
                Some(head) => drop(self.heads.insert(head.clone(), demand.clone())),
                None => drop(self.classes.remove(&key)),
            }
            berth_core::shrink_if_sparse(&mut self.classes);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// The heads of the classes, in queue order.
    pub(crate) fn heads(&self, from: Bound<&Ticket>) -> impl Iterator<Item = (&Ticket, &Arc<Demand>)> + use<'_> {
        self.heads.range((from, Bound::Unbounded))
    }

    pub(crate) fn wait(&self, ticket: &Ticket, demand: &Arc<Demand>) -> Option<&Wait> {
        self.classes.get(&class_key(ticket, demand))?.wait.as_ref()
    }

    pub(crate) fn forget_waits(&mut self) {
        self.classes.values_mut().for_each(|class| class.wait = None);
    }

    /// Records why a class waits. Returns its members if they should be told, which they are not for new figures.
    pub(crate) fn set_wait(&mut self, head: &Ticket, demand: &Arc<Demand>, wait: Wait) -> impl Iterator<Item = &Key> {
        let class = self.classes.get_mut(&class_key(head, demand)).and_then(|class| {
            let is_news = class.wait.as_ref().is_none_or(|earlier| !wait.is_told_by(&earlier.to_string()));
            class.wait = Some(wait);
            is_news.then_some(&class.members)
        });
        class.into_iter().flatten().map(|ticket| &ticket.key)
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
