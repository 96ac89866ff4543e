//! The cluster-scoped objects that Jobs refer to by name: Volcano's Queues, and PriorityClasses.

use std::collections::BTreeMap;

use berth_api::Name;
use berth_api::cluster::PriorityClass;
use berth_api::volcano::Queue;

#[derive(Default)]
pub(super) struct Catalog {
    queues: BTreeMap<Name, QueueRecord>,
    priorities: BTreeMap<Name, i32>,
}

/// The fields of a Volcano Queue that affect its Jobs.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct QueueRecord {
    state: Name,
    parent: Name,
    extend_clusters: usize,
}

impl Catalog {
    /// Stores a Queue, and returns whether it is new or has changed in a way that affects Jobs.
    pub(super) fn insert_queue(&mut self, queue: &Queue) -> bool {
        let record = QueueRecord {
            state: queue.status.state.clone(),
            parent: queue.spec.parent.clone(),
            extend_clusters: queue.spec.extend_clusters.len(),
        };
        self.queues.insert((*queue.metadata.name).into(), record.clone()) != Some(record)
    }

    pub(super) fn remove_queue(&mut self, name: &str) {
        self.queues.remove(name);
    }

    pub(super) fn queue(&self, name: &Name) -> Option<&QueueRecord> {
        self.queues.get(name)
    }

    /// Whether a Queue may hold Jobs, which the root and the parents of other Queues may not.
    pub(super) fn is_leaf_queue(&self, name: &Name) -> bool {
        *name != "root" && self.queues.values().all(|other| other.parent != *name)
    }

    pub(super) fn insert_priority_class(&mut self, class: &PriorityClass) {
        self.priorities.insert((*class.metadata.name).into(), class.value);
    }

    pub(super) fn remove_priority_class(&mut self, name: &str) {
        self.priorities.remove(name);
    }

    /// The value of each PriorityClass, by name.
    pub(super) fn priorities(&self) -> &BTreeMap<Name, i32> {
        &self.priorities
    }
}

impl QueueRecord {
    pub(super) fn is_open(&self) -> bool {
        self.state == "Open"
    }

    /// Whether the Queue forwards its Jobs to other clusters.
    pub(super) fn forwards_jobs(&self) -> bool {
        self.extend_clusters > 0
    }
}
