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
    pub lined_up_count: u32,
    pub finished_count: u32,
}

/// How a Workload counts in its queues.
#[derive(Clone, Copy)]
pub(crate) enum Item<'a> {
    Pending,
    LinedUp,
    Holding(&'a ReservingWorkload),
    Finished,
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    In = 1,
    Out = -1,
}

impl Totals {
    fn count(&mut self, item: Item, direction: Direction) {
        let step = |count: &mut u32| *count = count.saturating_add_signed(direction as i32);
        let shift = |total: &mut Usage, holder: &ReservingWorkload| {
            holder.usage.iter().for_each(|(pair, amount)| total.add(pair, amount * direction as i128));
        };
        match item {
            Item::Pending => step(&mut self.pending_count),
            Item::LinedUp => [&mut self.pending_count, &mut self.lined_up_count].into_iter().for_each(step),
            Item::Finished => step(&mut self.finished_count),
            Item::Holding(holder) if holder.is_assumed => {
                step(&mut self.pending_count);
                shift(&mut self.reserved, holder);
            }
            Item::Holding(holder) => {
                step(&mut self.reserving_count);
                shift(&mut self.reserved, holder);
                if holder.is_admitted {
                    step(&mut self.admitted_count);
                    shift(&mut self.admitted, holder);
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
    holders: HashMap<Name, BTreeMap<Key, Arc<ReservingWorkload>>>,
    pub awaiting_pods: u32,
    /// Pending Workloads whose LocalQueue does not exist.
    pub without_queue: u32,
}

impl QueueUsage {
    pub(crate) fn count(&mut self, queue: Option<&Name>, local_queue: &Key, item: Item, direction: Direction) {
        fn count_in<K: Clone + Eq + std::hash::Hash>(
            all: &mut HashMap<K, Totals>,
            key: &K,
            item: Item,
            direction: Direction,
        ) {
            let totals = all.entry(key.clone()).or_default();
            totals.count(item, direction);
            if *totals == Totals::default() {
                all.remove(key);
            }
        }
        match (queue, item) {
            (Some(queue), _) => count_in(&mut self.queues, queue, item, direction),
            (None, Item::Pending) => self.without_queue = self.without_queue.saturating_add_signed(direction as i32),
            (None, _) => {}
        }
        count_in(&mut self.local_queues, local_queue, item, direction);
    }

    pub(crate) fn hold(&mut self, holder: &Arc<ReservingWorkload>, direction: Direction) {
        self.count(Some(&holder.queue), &holder.local_queue, Item::Holding(holder), direction);
        self.awaiting_pods = self.awaiting_pods.saturating_add_signed(i32::from(holder.awaits_pods) * direction as i32);
        let holders = self.holders.entry(holder.queue.clone()).or_default();
        match direction {
            Direction::In => holders.insert(holder.ordering_key.key.clone(), holder.clone()),
            Direction::Out => holders.remove(&holder.ordering_key.key),
        };
        if holders.is_empty() {
            self.holders.remove(&holder.queue);
        }
    }

    pub fn holders(&self, queue: &Name) -> impl Iterator<Item = &Arc<ReservingWorkload>> {
        self.holders.get(queue).into_iter().flat_map(BTreeMap::values)
    }

    /// The present entry of the same Workload in the same queue.
    pub(crate) fn current(&self, earlier: &ReservingWorkload) -> Option<&Arc<ReservingWorkload>> {
        self.holders
            .get(&earlier.queue)?
            .get(&earlier.ordering_key.key)
            .filter(|holder| holder.ordering_key.uid == earlier.ordering_key.uid)
    }
}
