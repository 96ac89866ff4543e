//! Running sums of the quota that evictions could free, from which a search for targets is bounded.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use berth_workload::resources::{Amount, Usage};
use jiff::Timestamp;

use crate::scheduler::queue_usage::CountChange;
use crate::scheduler::workload::OrderingKey;

/// How hard a Workload is to preempt: first by priority, and then by age. A preemptor may evict the Workloads whose
/// standing is below a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::scheduler) struct Standing(i64, Reverse<Timestamp>);

impl Standing {
    /// The limit that no Workload is below.
    pub(in crate::scheduler) const LOWEST: Self = Self(i64::MIN, Reverse(Timestamp::MAX));
    /// The limit that every Workload is below.
    pub(in crate::scheduler) const HIGHEST: Self = Self(i64::MAX, Reverse(Timestamp::MAX));

    pub(in crate::scheduler) fn by_priority(workload: &OrderingKey) -> Self {
        Self(workload.priority.0.into(), Reverse(Timestamp::MAX))
    }

    pub(in crate::scheduler) fn by_priority_and_age(workload: &OrderingKey) -> Self {
        Self(workload.priority.0.into(), Reverse(workload.time))
    }
}

/// The quota that a set of preemptible Workloads hold, by their standing.
#[derive(Default)]
pub(in crate::scheduler) struct Evictable {
    by_standing: BTreeMap<Standing, Usage>,
    /// For each standing, the sum up to and including it. It is worked out when it is first needed after a change.
    sums: OnceCell<Vec<(Standing, Usage)>>,
}

impl Evictable {
    pub(in crate::scheduler) fn count(&mut self, standing: Standing, usage: &Usage, change: CountChange) {
        self.sums.take();
        let held = self.by_standing.entry(standing).or_default();
        usage.iter().for_each(|(flavor_resource, amount)| held.add(flavor_resource, amount * change as Amount));
        if let Entry::Occupied(entry) = self.by_standing.entry(standing)
            && *entry.get() == Usage::default()
        {
            entry.remove();
        }
    }

    pub(in crate::scheduler) fn has_any_below(&self, limit: Standing) -> bool {
        self.by_standing.first_key_value().is_some_and(|(lowest, _)| *lowest < limit)
    }

    /// The quota of the Workloads below a standing. `None` if there are none.
    pub(in crate::scheduler) fn below(&self, limit: Standing) -> Option<&Usage> {
        if !self.has_any_below(limit) {
            return None;
        }
        let sums = self.sums.get_or_init(|| {
            let add = |sum: &mut Usage, (standing, held): (&Standing, &Usage)| {
                held.iter().for_each(|(flavor_resource, amount)| sum.add(flavor_resource, amount));
                Some((*standing, sum.clone()))
            };
            self.by_standing.iter().scan(Usage::default(), add).collect()
        });
        sums[..sums.partition_point(|(standing, _)| *standing < limit)].last().map(|(_, sum)| sum)
    }
}
