//! The Workloads that reserve quota in each ClusterQueue, and the totals that queues report in their status.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::resources::Usage;
use foldhash::HashMap;

use super::workload::ReservingWorkload;

/// The usage and the Workload counts of one ClusterQueue or LocalQueue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The usage of all reservations, including those that are only assumed.
    pub reserved: Usage,
    pub admitted: Usage,
    pub reserving_count: u32,
    pub admitted_count: u32,
    pub pending_count: u32,
    /// The number of pending Workloads that are queued in a StrictFIFO ClusterQueue.
    pub strict_fifo_pending_count: u32,
    pub finished_count: u32,
}

/// The state under which a Workload counts in its queues' totals.
#[derive(Clone, Copy)]
pub(crate) enum CountedAs<'a> {
    Pending,
    PendingInStrictFifo,
    Reserving(&'a ReservingWorkload),
    Finished,
}

/// The direction in which a Workload changes the totals. The value is the sign.
#[derive(Clone, Copy)]
pub(crate) enum CountChange {
    Add = 1,
    Remove = -1,
}

impl CountChange {
    pub(super) fn opposite(self) -> Self {
        match self {
            Self::Add => Self::Remove,
            Self::Remove => Self::Add,
        }
    }
}

impl Totals {
    fn count(&mut self, counted_as: CountedAs, change: CountChange) {
        let change_count = |count: &mut u32| *count = count.saturating_add_signed(change as i32);
        let change_usage = |total: &mut Usage, workload: &ReservingWorkload| {
            for (flavor_resource, amount) in workload.usage.iter() {
                total.add(flavor_resource, amount * change as i128);
            }
        };
        match counted_as {
            CountedAs::Pending => change_count(&mut self.pending_count),
            CountedAs::PendingInStrictFifo => {
                change_count(&mut self.pending_count);
                change_count(&mut self.strict_fifo_pending_count);
            }
            CountedAs::Finished => change_count(&mut self.finished_count),
            CountedAs::Reserving(workload) if workload.is_assumed => {
                change_count(&mut self.pending_count);
                change_usage(&mut self.reserved, workload);
            }
            CountedAs::Reserving(workload) => {
                change_count(&mut self.reserving_count);
                change_usage(&mut self.reserved, workload);
                if workload.is_admitted {
                    change_count(&mut self.admitted_count);
                    change_usage(&mut self.admitted, workload);
                }
            }
        }
    }
}

/// The totals of all queues, and the reserving Workloads of each ClusterQueue.
///
/// They are kept by name, whether or not the queue exists, so a queue that is deleted and created again finds its
/// usage.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct QueueUsage {
    /// The totals of each ClusterQueue.
    pub queues: HashMap<Name, Totals>,
    pub local_queues: HashMap<Key, Totals>,
    reserving_workloads: HashMap<Name, BTreeMap<Key, Arc<ReservingWorkload>>>,
    /// The number of Workloads that may start and whose pods are not ready yet.
    pub awaiting_pods: u32,
    /// The number of pending Workloads whose LocalQueue does not exist.
    pub without_queue: u32,
}

impl QueueUsage {
    /// Adds a Workload to the totals of its queues, or removes it. `queue` is `None` if its LocalQueue does not exist.
    pub(super) fn count(
        &mut self,
        queue: Option<&Name>,
        local_queue: &Key,
        counted_as: CountedAs,
        change: CountChange,
    ) {
        fn count_in<K: Clone + Eq + std::hash::Hash>(
            all: &mut HashMap<K, Totals>,
            key: &K,
            counted_as: CountedAs,
            change: CountChange,
        ) {
            let totals = all.entry(key.clone()).or_default();
            totals.count(counted_as, change);
            if *totals == Totals::default() {
                all.remove(key);
            }
        }
        match (queue, counted_as) {
            (Some(queue), _) => count_in(&mut self.queues, queue, counted_as, change),
            (None, CountedAs::Pending) => self.without_queue = self.without_queue.saturating_add_signed(change as i32),
            (None, _) => {}
        }
        count_in(&mut self.local_queues, local_queue, counted_as, change);
    }

    /// Adds or removes a reserving Workload, in the totals and in the list of its ClusterQueue.
    pub(super) fn count_reserving(&mut self, workload: &Arc<ReservingWorkload>, change: CountChange) {
        self.count(Some(&workload.queue), &workload.local_queue, CountedAs::Reserving(workload), change);
        self.awaiting_pods = self.awaiting_pods.saturating_add_signed(i32::from(workload.awaits_pods) * change as i32);
        let reserving_workloads = self.reserving_workloads.entry(workload.queue.clone()).or_default();
        match change {
            CountChange::Add => reserving_workloads.insert(workload.ordering_key.key.clone(), workload.clone()),
            CountChange::Remove => reserving_workloads.remove(&workload.ordering_key.key),
        };
        if reserving_workloads.is_empty() {
            self.reserving_workloads.remove(&workload.queue);
        }
    }

    pub fn reserving_workloads(&self, queue: &Name) -> impl Iterator<Item = &Arc<ReservingWorkload>> {
        self.reserving_workloads.get(queue).into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn all_reserving(&self) -> impl Iterator<Item = &Arc<ReservingWorkload>> {
        self.reserving_workloads.values().flat_map(BTreeMap::values)
    }

    /// The present state of a Workload, if the same object still reserves quota in the same ClusterQueue.
    pub(super) fn current(&self, earlier: &ReservingWorkload) -> Option<&Arc<ReservingWorkload>> {
        self.reserving_workloads
            .get(&earlier.queue)?
            .get(&earlier.ordering_key.key)
            .filter(|workload| workload.ordering_key.uid == earlier.ordering_key.uid)
    }
}
