//! The capacity that Workloads compete for, and simulations of changes to its usage.
//!
//! Every change of usage goes through this module, in one of three ways:
//!
//! | Change | Calls | Lasts |
//! |---|---|---|
//! | A reservation | [`Capacity::reserve`], [`Capacity::release`] | While the Workload has quota |
//! | A pending preemption | [`Capacity::assume_preemption`], [`Capacity::forget_preemption`] | One cycle at most |
//! | A question of "what if" | [`Capacity::simulate`] | Until the [`Simulation`] is dropped |
//!
//! Quota is the only kind of capacity. Another kind, such as room on nodes, belongs behind the same calls.

use std::ops::Deref;

use berth_workload::resources::{Amount, FlavorResource, Usage};

use super::quota_tree::{QuotaNodeId, QuotaTree, SavedUsage};

/// The capacity that one Workload takes up, or would. Kueue's counterpart is `workload.Usage`.
#[derive(Clone, Copy)]
pub(super) struct WorkloadUsage<'a> {
    pub queue: QuotaNodeId,
    pub quota: &'a Usage,
}

/// The quota of all ClusterQueues and cohorts, with its usage as it is and as the scheduler plans it.
#[derive(Default)]
pub(super) struct Capacity {
    actual: QuotaTree,
    planned: QuotaTree,
    /// What the open simulations have overwritten in `planned`, oldest first. They share it so that none allocates.
    undo_log: Vec<SavedUsage>,
}

impl Capacity {
    /// `tree` must have no usage in it yet.
    pub(super) fn new(tree: QuotaTree) -> Self {
        Self { actual: tree.clone(), planned: tree, undo_log: Vec::new() }
    }

    /// The quota tree with the usage of the present reservations.
    pub(super) fn actual(&self) -> &QuotaTree {
        &self.actual
    }

    /// The quota tree as it will be once the assumed preemptions are over, with the changes of any open simulation.
    /// Between cycles it is the same as [`Self::actual`]. It plays the part of Kueue's snapshot, without the copying.
    pub(super) fn planned(&self) -> &QuotaTree {
        &self.planned
    }

    /// Whether a Workload fits beside the planned usage.
    pub(super) fn will_fit(&self, usage: WorkloadUsage) -> bool {
        self.planned.fits(usage.queue, usage.quota)
    }

    /// Whether a Workload fits beside the present reservations, whatever is planned.
    pub(super) fn fits_actual(&self, usage: WorkloadUsage) -> bool {
        self.actual.fits(usage.queue, usage.quota)
    }

    /// Whether a Workload can have a reservation at once: the capacity is unused, and no preemptor is waiting for it.
    pub(super) fn fits_now(&self, usage: WorkloadUsage) -> bool {
        self.will_fit(usage) && self.fits_actual(usage)
    }

    /// The largest amount of a resource for which [`Self::fits_now`] holds.
    pub(super) fn available_now(&self, queue: QuotaNodeId, flavor_resource: &FlavorResource) -> Amount {
        self.planned.available(queue, flavor_resource).min(self.actual.available(queue, flavor_resource))
    }

    pub(super) fn reserve(&mut self, usage: WorkloadUsage) {
        self.actual.add_usage(usage.queue, usage.quota, |_| {});
        self.planned.add_usage(usage.queue, usage.quota, |_| {});
    }

    pub(super) fn release(&mut self, usage: WorkloadUsage) {
        self.actual.remove_usage(usage.queue, usage.quota, |_| {});
        self.planned.remove_usage(usage.queue, usage.quota, |_| {});
    }

    /// Plans as if a preemption were over: its targets have left, and the preemptor has its quota.
    pub(super) fn assume_preemption<'a>(
        &mut self,
        preemptor: WorkloadUsage,
        targets: impl Iterator<Item = WorkloadUsage<'a>>,
    ) {
        self.planned.add_usage(preemptor.queue, preemptor.quota, |_| {});
        targets.for_each(|target| self.planned.remove_usage(target.queue, target.quota, |_| {}));
    }

    /// Undoes [`Self::assume_preemption`], given the same arguments.
    pub(super) fn forget_preemption<'a>(
        &mut self,
        preemptor: WorkloadUsage,
        targets: impl Iterator<Item = WorkloadUsage<'a>>,
    ) {
        self.planned.remove_usage(preemptor.queue, preemptor.quota, |_| {});
        targets.for_each(|target| self.planned.add_usage(target.queue, target.quota, |_| {}));
    }

    pub(super) fn simulate(&mut self) -> Simulation<'_> {
        Simulation { undo_from: self.undo_log.len(), capacity: self }
    }
}

/// A scope in which the planned usage can be changed for trial. Dropping it undoes all of its changes.
///
/// It reads like the [`Capacity`] that it borrows, and offers no way to make a change that lasts. Kueue's counterpart
/// is `SimulateWorkloadRemoval`, with the function that it returns.
#[must_use]
pub(super) struct Simulation<'a> {
    capacity: &'a mut Capacity,
    /// Where this simulation's part of the undo log begins.
    undo_from: usize,
}

impl Simulation<'_> {
    pub(super) fn add(&mut self, usage: WorkloadUsage) {
        let Capacity { planned, undo_log, .. } = &mut *self.capacity;
        planned.add_usage(usage.queue, usage.quota, |saved| undo_log.push(saved));
    }

    pub(super) fn remove(&mut self, usage: WorkloadUsage) {
        let Capacity { planned, undo_log, .. } = &mut *self.capacity;
        planned.remove_usage(usage.queue, usage.quota, |saved| undo_log.push(saved));
    }

    /// Opens a nested simulation, which starts from this one's changes and undoes only its own.
    pub(super) fn simulate(&mut self) -> Simulation<'_> {
        self.capacity.simulate()
    }

    /// Opens a nested simulation with one Workload added.
    pub(super) fn with(&mut self, usage: WorkloadUsage) -> Simulation<'_> {
        let mut nested = self.simulate();
        nested.add(usage);
        nested
    }

    /// Opens a nested simulation with some Workloads removed.
    pub(super) fn without<'u>(&mut self, usages: impl IntoIterator<Item = WorkloadUsage<'u>>) -> Simulation<'_> {
        let mut nested = self.simulate();
        usages.into_iter().for_each(|usage| nested.remove(usage));
        nested
    }
}

impl Deref for Simulation<'_> {
    type Target = Capacity;

    fn deref(&self) -> &Capacity {
        self.capacity
    }
}

impl Drop for Simulation<'_> {
    fn drop(&mut self) {
        let Capacity { planned, undo_log, .. } = &mut *self.capacity;
        undo_log.drain(self.undo_from..).rev().for_each(|saved| planned.restore(saved));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduler::quota_tree::builder::{QuotaNodeSpec, QuotaTreeBuilder};
    use crate::scheduler::quota_tree::entries::Quota;

    fn cpu(flavor: &str) -> FlavorResource {
        FlavorResource { flavor: flavor.into(), resource: "cpu".into() }
    }

    /// A cohort, and its one queue, which has 10 of flavor `spot` and lends 6 of them.
    fn capacity() -> (Capacity, QuotaNodeId, QuotaNodeId) {
        let spec = |name: &str, is_queue, quotas| QuotaNodeSpec { name: name.into(), is_queue, weight: 1.0, quotas };
        let quota = Quota { nominal: 10, borrowing_limit: None, lending_limit: Some(6) };
        let mut builder = QuotaTreeBuilder::default();
        let cohort = builder.add(spec("cohort", false, [].into()), None);
        let queue = builder.add(spec("queue", true, [(cpu("spot"), quota)].into()), Some(cohort));
        (Capacity::new(builder.finish()), cohort, queue)
    }

    #[test]
    fn a_simulation_undoes_its_own_changes_and_no_others() {
        let (mut capacity, cohort, queue) = capacity();
        let three = Usage::from_iter([(&cpu("spot"), 3)]);
        let workload = WorkloadUsage { queue, quota: &three };
        let planned = |capacity: &Capacity| [queue, cohort].map(|node| capacity.planned().usage(node, &cpu("spot")));
        capacity.reserve(workload);

        let mut outer = capacity.simulate();
        outer.add(workload);
        assert_eq!(planned(&outer), [6, 2]);
        let mut inner = outer.with(workload);
        assert_eq!(planned(&inner), [9, 5]);
        assert!(!inner.will_fit(workload) && inner.fits_actual(workload));
        assert_eq!(planned(&inner.without([workload; 3])), [0, 0]);
        assert_eq!(planned(&inner), [9, 5]);
        drop(inner);
        assert_eq!(planned(&outer), [6, 2]);
        drop(outer);
        assert_eq!(planned(&capacity), [3, 0]);
    }

    #[test]
    fn a_simulation_is_undone_after_it_has_used_a_flavor_without_quota() {
        let (mut capacity, cohort, queue) = capacity();
        // The unknown flavor sorts first, and is added last.
        let flavors = [cpu("spot"), cpu("removed")];
        let mut simulation = capacity.simulate();
        for flavor in &flavors {
            simulation.add(WorkloadUsage { queue, quota: &Usage::from_iter([(flavor, 5)]) });
            assert_eq!(simulation.planned().usage(queue, flavor), 5);
        }
        drop(simulation);
        for flavor in &flavors {
            assert_eq!([queue, cohort].map(|node| capacity.planned().usage(node, flavor)), [0, 0]);
        }
    }
}
