//! The link between the ledger and the cluster: it tells the meter what Workloads hold, and the Budgets who holds
//! quota.

use std::collections::HashMap;

use berth_admission::{Allowances, Catalog, QueueStates, ReservingWorkload};
use berth_api::Name;
use berth_api::frameworks::POD;
use berth_api::ledger::{BUDGET, BudgetSpec};
use berth_api::meta::Key;
use berth_core::action::WriteHandle;
use berth_core::ownership::ControllerRef;
use berth_core::write::{Outcome, Rank};
use berth_integrations::{JobSettings, Owner, pods_ended_at};
use berth_ledger::{
    AccountKey, BudgetReview, Budgets, HeldQuota, LedgerSettings, Meter, MissingTarget, UsageLabel, WorkloadUsage,
    to_timestamp,
};
use berth_workload::action::{Action, HasRoom};
use berth_workload::record::{Reservation, Second, WorkloadRecord};
use berth_workload::requests::{BudgetRefusal, TotalRequests};
use berth_workload::resources::Usage;
use jiff::Timestamp;

use crate::budget_targets::budgeted_queues;
use crate::cluster::Cluster;
use crate::engine::Observations;

/// How far a LocalQueue's status is assumed to lag behind its Workloads, at most.
const STATUS_LAG: Second = 60;
/// How long after its Workload a job of an unwatched kind may finish, as when it waits for its pods to be deleted.
const UNWATCHED_JOB_LAG: Second = 30;

/// A test of whether a Workload can be deleted before its usage is booked. Its reservation then waits until its
/// UsageRecord has `incompleteSince`.
pub(crate) type IsUnprotected = fn(&WorkloadRecord, &JobSettings) -> bool;

/// The meter and the Budgets of one engine.
pub(crate) struct Metering {
    pub meter: Meter,
    pub budgets: Budgets,
    is_unprotected: IsUnprotected,
}

impl Metering {
    pub(crate) fn new(settings: LedgerSettings, is_unprotected: IsUnprotected) -> Self {
        Self { meter: Meter::new(settings), budgets: Budgets::default(), is_unprotected }
    }

    /// Forgets what an earlier term had not stored. The meter starts again once the watches are complete.
    pub(crate) fn begin_term(&mut self) {
        self.meter.stop();
        self.budgets.begin_term();
    }

    /// Starts the meter if the API server serves UsageRecords, and stops it if not. Returns whether it has just
    /// started.
    pub(crate) fn start_or_stop_meter(&mut self, serves_usage_records: bool, cluster: &Cluster) -> bool {
        if serves_usage_records == self.meter.is_running() {
            return false;
        }
        self.budgets.mark_stale();
        if serves_usage_records {
            self.meter.start(all_usage(cluster, self.is_unprotected));
        } else {
            self.meter.stop();
        }
        serves_usage_records
    }

    /// Marks a LocalQueue's usage as estimated if its status counts more reserving Workloads than can be found. That is
    /// the only trace of a Workload whose finalizer was removed by hand while there was no leader.
    pub(crate) fn mark_vanished_workloads_estimated(&mut self, cluster: &Cluster) {
        let Some(booked) = self.meter.booked_through().filter(|time| *time > 0) else { return };
        let mut counts = HashMap::<Key, u32>::new();
        for workload in cluster.workloads.records() {
            let usage = usage_of(workload, cluster, self.is_unprotected);
            if (usage.reservation.is_some() || usage.was_evicted)
                && usage.ended_at.is_none_or(|end| end > booked - STATUS_LAG)
            {
                *counts.entry(workload.local_queue()).or_default() += 1;
            }
        }
        for (key, stored) in &cluster.catalog.local_queues {
            if let Some(queue) = cluster.catalog.cluster_queue_of(key)
                && stored.object_state.status.reserving_workloads > counts.get(key).copied().unwrap_or(0)
            {
                self.meter.mark_estimated_since(
                    &AccountKey { cluster_queue: queue.clone(), local_queue: key.clone() },
                    booked,
                );
            }
        }
    }

    /// Takes in a new version of a Workload. `earlier` is the last version under that name, which may be another
    /// object's.
    pub(crate) fn observe_workload(&mut self, key: &Key, earlier: Option<&WorkloadRecord>, cluster: &Cluster) {
        let Some(workload) = cluster.workloads.record(key) else { return };
        if earlier.is_some_and(|earlier| !earlier.is_same_object(workload)) {
            self.meter.forget_finish(key);
        }
        if let Some(time) = workload.finish.as_ref().and_then(|finish| finish.time) {
            let lag = if has_foreign_job(workload, cluster.job_view().settings) { UNWATCHED_JOB_LAG } else { 0 };
            self.meter.await_finish(time.as_second(), lag);
        }
        self.meter_workload(key, cluster);
        self.meter_successors(workload, cluster);
        // A reservation is assumed for one version only, so this version either shows it or voids it.
        self.meter.stop_expecting(key);
    }

    /// Tells the meter of the slices that are to replace one which has changed or gone. Their runs begin as its ends.
    pub(crate) fn meter_successors(&mut self, slice: &WorkloadRecord, cluster: &Cluster) {
        for successor in cluster.job_view().successors(slice) {
            self.meter_workload(&successor.revision.key, cluster);
        }
    }

    /// Tells the meter what a Workload holds now.
    pub(crate) fn meter_workload(&mut self, key: &Key, cluster: &Cluster) {
        self.budgets.mark_stale();
        let Some(workload) = cluster.workloads.record(key).filter(|_| self.meter.is_running()) else { return };
        // A run can end by its job's finish before its Workload is marked as finished. If that job has been deleted
        // since, the Workload looks as if it ran, and its run must not begin again.
        if !(self.meter.has_finished(key) && cluster.job_view().is_known_to_end(key)) {
            self.meter.observe_workload(&usage_of(workload, cluster, self.is_unprotected));
        }
        if workload.deleted_at.is_some() {
            self.meter.request_early_write(key);
        }
    }

    /// Brings the meter up to now, and starts a round of writes if one is due. Returns the Workloads that no longer wait
    /// for the ledger.
    pub(crate) fn refresh(&mut self, cluster: &Cluster, is_assumed: impl Fn(&Key) -> bool, now: Timestamp) -> Vec<Key> {
        self.advance_meter(cluster, now);
        self.meter.prune_expected(is_assumed);
        let released = self.meter.take_released();
        if self.meter.begin_round_if_due() {
            self.budgets.report_all();
        }
        released
    }

    /// Sets the meter's time, and rebuilds the accounts whose records have been restored.
    fn advance_meter(&mut self, cluster: &Cluster, now: Timestamp) {
        self.meter.tick(now.as_second());
        if self.meter.has_restored_records() {
            self.meter.rebuild_restored(all_usage(cluster, self.is_unprotected));
        }
    }

    /// Brings the Budgets' balances up to now. Every queue state must be up to date.
    pub(crate) fn review_budgets(
        &mut self,
        cluster: &Cluster,
        states: &mut QueueStates,
        check: fn(&BudgetSpec, &Catalog) -> Result<(), MissingTarget>,
        now: Timestamp,
    ) -> BudgetReview {
        if states.take_has_usage_changed() {
            self.budgets.mark_stale();
        }
        let (catalog, queue_usage) = (&cluster.catalog, states.queue_usage());
        let held_under = |spec: &BudgetSpec| {
            let mut queues = budgeted_queues(spec, catalog).unwrap_or_default();
            if let Some(namespace) = &spec.namespace {
                // Workloads keep their quota when their LocalQueue is deleted.
                let accounts = self.meter.active_accounts().filter(|it| it.local_queue.namespace == *namespace);
                queues.extend(accounts.map(|it| it.cluster_queue.clone()));
            }
            let held = queues.iter().flat_map(|queue| queue_usage.reserving_workloads(queue)).filter_map(|reserving| {
                let ReservingWorkload { queue, local_queue, usage, is_evicted, .. } = &**reserving;
                let workload = cluster.workloads.record(&reserving.ordering_key.key)?;
                Some(HeldQuota { workload, cluster_queue: queue, local_queue, usage, is_evicted: *is_evicted })
            });
            held.collect()
        };
        self.budgets.review(&self.meter, now, |spec| check(spec, catalog), held_under)
    }

    /// The ledger as admission sees it: asked before each reservation, and told of it afterwards.
    pub(crate) fn allowances<'a>(&'a mut self, cluster: &'a Cluster) -> impl Allowances + 'a {
        LedgerAllowances { metering: self, job_settings: cluster.job_view().settings }
    }

    /// The ledger's next write of a rank, which is that of a UsageRecord or of a Budget's status.
    pub(crate) fn next_action(&mut self, rank: Rank, now: Timestamp, has_room: HasRoom) -> Option<Action> {
        match rank {
            _ if !has_room(&Name::default()) => None,
            Rank::Ledger => self.meter.next_write(),
            Rank::Report => self.budgets.next_action(&self.meter, now),
            Rank::Decision | Rank::Explanation => None,
        }
    }

    /// Takes in the outcome of a write of a UsageRecord or a Budget.
    pub(crate) fn complete(&mut self, handle: &WriteHandle, outcome: Outcome, now: Timestamp) {
        if handle.kind == BUDGET {
            self.budgets.complete(&handle.target, outcome, now);
        } else {
            self.meter.tick(now.as_second());
            self.meter.complete_write(&handle.target, outcome);
        }
    }

    pub(crate) fn next_time(&self) -> Option<Timestamp> {
        self.meter.next_time().map(to_timestamp).into_iter().chain(self.budgets.next_time()).min()
    }

    /// Adds the booked totals and the balances that have changed to the observations, for metrics.
    pub(crate) fn observe(&mut self, catalog: &Catalog, observations: &mut Observations) {
        for account_key in self.meter.take_changed_accounts() {
            let exists = catalog.local_queues.contains_key(&account_key.local_queue)
                && catalog.cluster_queues.contains_key(&Key::clusterwide(&account_key.cluster_queue));
            let sums = self.meter.booked_totals(&account_key).into_iter();
            observations
                .usage
                .extend(sums.map(|(it, used)| (account_key.clone(), it.flavor, it.resource, exists.then_some(used))));
        }
        observations.budgets = self.budgets.take_reported_balances();
    }

    /// The writes that book all usage before the program ends, and whether any is still to be sent or stored.
    pub(crate) fn final_writes(&mut self, cluster: &Cluster, now: Timestamp) -> (Vec<Action>, bool) {
        self.advance_meter(cluster, now);
        self.meter.begin_final_round();
        (std::iter::from_fn(|| self.meter.next_write()).collect(), self.meter.is_round_open())
    }
}

/// The ledger's implementation of [`Allowances`].
struct LedgerAllowances<'a> {
    metering: &'a mut Metering,
    job_settings: &'a JobSettings,
}

impl Allowances for LedgerAllowances<'_> {
    fn refusals(
        &self,
        workload: &WorkloadRecord,
        cluster_queue: &Name,
        requests: &TotalRequests,
    ) -> Vec<BudgetRefusal> {
        self.metering.budgets.refusals(workload, cluster_queue, requests, self.metering.meter.now())
    }

    fn commit(&mut self, workload: &WorkloadRecord, cluster_queue: &Name, usage: &Usage) {
        let Metering { meter, budgets, is_unprotected } = self.metering;
        let account_key = AccountKey { cluster_queue: cluster_queue.clone(), local_queue: workload.local_queue() };
        budgets.commit(workload, &account_key, usage, meter.now());
        if meter.is_running() {
            meter.expect_run(&workload.revision.key, account_key, is_unprotected(workload, self.job_settings));
        }
    }
}

/// The [`IsUnprotected`] of an admitter. A Workload is unprotected if it has no finalizer, or if another program
/// manages its job and so removes the finalizer without waiting for the ledger.
pub(crate) fn can_be_deleted_unbooked(workload: &WorkloadRecord, settings: &JobSettings) -> bool {
    !workload.has_finalizer() || has_foreign_job(workload, settings)
}

/// Whether a Workload belongs to a job of a kind that this program does not queue.
fn has_foreign_job(workload: &WorkloadRecord, settings: &JobSettings) -> bool {
    let is_own =
        |job: &ControllerRef| settings.enabled_kind(job).is_some() || (job.is_a(POD) && settings.manages_pods());
    workload.controller.as_deref().is_some_and(|job| !is_own(job))
}

fn all_usage(cluster: &Cluster, is_unprotected: IsUnprotected) -> impl Iterator<Item = WorkloadUsage<'_>> {
    cluster.workloads.records().map(move |workload| usage_of(workload, cluster, is_unprotected))
}

/// What the ledger needs to know of a Workload. Its run ends at its own finish or its job's, whichever is earlier. But
/// if its job leaves pods running, the run ends only at its own finish, which waits for those pods.
fn usage_of<'a>(workload: &'a WorkloadRecord, cluster: &Cluster, is_unprotected: IsUnprotected) -> WorkloadUsage<'a> {
    let (view, controller) = (cluster.job_view(), workload.controller.as_deref());
    let job = controller.and_then(|controller| view.index.controlling(controller));
    let pods = if let Owner::Pods(group) = view.owner(workload) { Some(group) } else { None };
    let leaves_pods_running = job.is_some_and(|job| job.record.leaves_pods_running());
    let job_end = job.filter(|_| !leaves_pods_running).and_then(|job| job.record.finished_at());
    let job_end = job_end.or_else(|| pods_ended_at(pods?, workload));
    let finished_at = workload.finish.as_ref().and_then(|finish| finish.time);
    // Only one slice of a job is booked at a time. The run of the next begins at its admission.
    let is_booked =
        |it: &&Reservation| !it.is_replacement || (it.admitted_at.is_some() && view.replaced_slice(workload).is_none());
    let reservation = workload.reservation.as_deref().filter(is_booked);
    let successors = view.successors(workload).filter(|_| workload.is_superseded());
    let replaced_at = successors.filter_map(|it| it.reservation.as_ref()?.admitted_at).map(to_timestamp);
    let job_end = job_end.into_iter().chain(replaced_at).min();
    let queue = reservation.map(|it| &it.queue).or_else(|| cluster.catalog.cluster_queue_of(&workload.local_queue()));
    let ended_at = match (reservation, &workload.finish) {
        (None, _) => workload.released_at.or(finished_at).map(|time| time.as_second()),
        (Some(reservation), Some(_)) => {
            Some(finished_at.into_iter().chain(job_end).min().map_or(reservation.reserved_at, |time| time.as_second()))
        }
        (Some(_), None) => job_end.map(|time| time.as_second()),
    };
    let has_lost_job = controller.is_some_and(|it| view.settings.enabled_kind(it).is_some()) && job.is_none();
    let has_lost_pods = leaves_pods_running && workload.finish.is_none() && !view.has_pods(workload);
    let has_lost_group = pods.is_some_and(|group| group.members().is_empty() && !workload.has_parent());
    WorkloadUsage {
        key: &workload.revision.key,
        uid: &workload.revision.uid,
        account_key: queue
            .map(|queue| AccountKey { cluster_queue: queue.clone(), local_queue: workload.local_queue() }),
        reservation,
        label: (view.settings.ledger_label.as_ref())
            .and_then(|key| Some(UsageLabel { key: key.clone(), value: workload.label(key)?.clone() })),
        ended_at,
        deleted_at: workload.deleted_at.map(|time| time.as_second()),
        is_end_unknown: has_lost_job || has_lost_pods || has_lost_group,
        is_unprotected: is_unprotected(workload, view.settings),
        was_evicted: workload.was_evicted,
        is_preempted: workload.is_preempted,
    }
}
