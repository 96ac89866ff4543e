//! Who holds quota, with running totals.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::Name;
use berth_api::meta::Key;
use berth_workload::resources::Usage;
use foldhash::HashMap;
use jiff::Timestamp;

use super::pending_queue::OrderingKey;

/// A Workload that holds quota, or for which quota is booked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReservingWorkload {
    pub ordering_key: OrderingKey,
    pub queue: Name,
    pub local_queue: Key,
    pub usage: Usage,
    pub reserved_at: Timestamp,
    /// The reservation is booked, and not known to be stored. Queues report the Workload as pending until it is.
    pub is_assumed: bool,
    pub is_admitted: bool,
    pub is_evicted: bool,
    /// False if an eviction would not stop its pods, so that a preemptor would wait in vain.
    pub is_preemptible: bool,
    pub awaits_pods: bool,
}

/// The sums for one ClusterQueue or LocalQueue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub reserved: Usage,
    pub admitted: Usage,
    pub reserving_count: u32,
    pub admitted_count: u32,
    pub pending_count: u32,
    /// The pending ones that stand in a StrictFIFO line.
    pub strict_fifo_pending_count: u32,
    pub finished_count: u32,
}

/// How a Workload counts in its queues.
#[derive(Clone, Copy)]
pub(crate) enum CountedAs<'a> {
    Pending,
    PendingInStrictFifo,
    Reserving(&'a ReservingWorkload),
    Finished,
}

#[derive(Clone, Copy)]
pub(crate) enum CountChange {
    Add = 1,
    Remove = -1,
}

impl Totals {
    fn count(&mut self, counted_as: CountedAs, change: CountChange) {
        let step = |count: &mut u32| *count = count.saturating_add_signed(change as i32);
        let shift = |total: &mut Usage, workload: &ReservingWorkload| {
            workload
                .usage
                .iter()
                .for_each(|(flavor_resource, amount)| total.add(flavor_resource, amount * change as i128));
        };
        match counted_as {
            CountedAs::Pending => step(&mut self.pending_count),
            CountedAs::PendingInStrictFifo => {
                [&mut self.pending_count, &mut self.strict_fifo_pending_count].into_iter().for_each(step)
            }
            CountedAs::Finished => step(&mut self.finished_count),
            CountedAs::Reserving(workload) if workload.is_assumed => {
                step(&mut self.pending_count);
                shift(&mut self.reserved, workload);
            }
            CountedAs::Reserving(workload) => {
                step(&mut self.reserving_count);
                shift(&mut self.reserved, workload);
                if workload.is_admitted {
                    step(&mut self.admitted_count);
                    shift(&mut self.admitted, workload);
                }
            }
        }
    }
}

/// Kept by name, whether or not the queue exists: one that is deleted and made again finds its usage.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct QueueUsage {
    pub queues: HashMap<Name, Totals>,
    pub local_queues: HashMap<Key, Totals>,
    reserving_workloads: HashMap<Name, BTreeMap<Key, Arc<ReservingWorkload>>>,
    pub awaiting_pods: u32,
    /// Pending Workloads whose LocalQueue does not exist.
    pub without_queue: u32,
}

impl QueueUsage {
    pub(crate) fn count(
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

    pub(crate) fn count_reserving(&mut self, workload: &Arc<ReservingWorkload>, change: CountChange) {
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

    /// The present entry of the same Workload in the same queue.
    pub(crate) fn current(&self, earlier: &ReservingWorkload) -> Option<&Arc<ReservingWorkload>> {
        self.reserving_workloads
            .get(&earlier.queue)?
            .get(&earlier.ordering_key.key)
            .filter(|workload| workload.ordering_key.uid == earlier.ordering_key.uid)
    }
}
