//! The meter, which wires the parts of the usage history together.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::ledger::{SUMMARY_RECORD, UsageRecord};
use berth_api::meta::{Key, Revision};
use berth_core::write::Outcome;
use berth_workload::action::Action;
use berth_workload::record::Second;
use berth_workload::resources::FlavorResource;

use crate::account_key::AccountKey;
use crate::accounts::Accounts;
use crate::early_writes::EarlyWrites;
use crate::record_names::RecordNames;
use crate::record_writer::RecordWriter;
use crate::rounds::Rounds;
use crate::runs::{RunEffect, Runs, SeenAt, WorkloadUsage};
use crate::settings::{LedgerSettings, MAX_FINALIZER_WAIT};
use crate::summary_record::SummaryRecord;
use crate::units::CLOCK_JITTER;
use crate::waits::Waits;
use crate::watch_gaps::WatchGaps;

/// The usage history: it is told what Workloads hold, and gives the writes of UsageRecords that book it exactly once.
///
/// Every replica tells it of UsageRecords. Only a leader starts it, tells it of Workloads and asks it for writes.
#[derive(Clone)]
pub struct Meter {
    settings: LedgerSettings,
    now: Second,
    is_running: bool,
    accounts: Accounts,
    summary: SummaryRecord,
    names: RecordNames,
    runs: Runs,
    rounds: Rounds,
    early_writes: EarlyWrites,
    waits: Waits,
    watch_gaps: WatchGaps,
}

/// Time, terms and the state of the watches.
impl Meter {
    pub fn new(settings: LedgerSettings) -> Self {
        Self {
            settings,
            now: 0,
            is_running: false,
            accounts: Accounts::default(),
            summary: SummaryRecord::default(),
            names: RecordNames::default(),
            runs: Runs::default(),
            rounds: Rounds::default(),
            early_writes: EarlyWrites::default(),
            waits: Waits::new(settings.max_reservation_wait),
            watch_gaps: WatchGaps::default(),
        }
    }

    pub fn settings(&self) -> LedgerSettings {
        self.settings
    }

    /// The time of the last [`Self::tick`].
    pub fn now(&self) -> Second {
        self.now
    }

    /// Sets the time. If the clock has stepped back, the time that it repeats is marked as estimated for all accounts.
    pub fn tick(&mut self, now: Second) {
        if now < self.now - CLOCK_JITTER {
            self.summary.mark_estimated(now, self.now);
            self.rounds.schedule_at(now);
        }
        self.now = now;
    }

    /// Whether usage is being booked, which it is from [`Self::start`] until [`Self::stop`].
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// Starts booking. The time since each record's last write is rebuilt from `workloads`, which must be all that
    /// exist.
    pub fn start<'a>(&mut self, workloads: impl Iterator<Item = WorkloadUsage<'a>>) {
        self.stop();
        self.summary.mark_long_standstill_estimated(self.now);
        self.is_running = true;
        self.rebuild(workloads, |_| true);
        let latest_booked = self.accounts.begin_term(&self.summary, self.now);
        // Records that are booked into the future show that the clock has stepped back.
        if latest_booked > self.now + CLOCK_JITTER {
            self.summary.mark_estimated(self.now, latest_booked);
        }
    }

    /// Stops booking, and forgets all that is not stored.
    pub fn stop(&mut self) {
        self.is_running = false;
        self.accounts.end_term();
        self.summary.forget_unstored();
        self.watch_gaps.forget_unwatched();
        (self.runs, self.rounds, self.early_writes) = Default::default();
        self.waits = Waits::new(self.settings.max_reservation_wait);
    }

    /// Whether a record has gone back to an older state, so that [`Self::rebuild_restored`] must be called.
    pub fn has_restored_records(&self) -> bool {
        self.is_running && (self.accounts.has_restored() || self.summary.is_restored())
    }

    /// Rebuilds the accounts whose records have been restored, as a new leader would. `workloads` must be all that
    /// exist.
    pub fn rebuild_restored<'a>(&mut self, workloads: impl Iterator<Item = WorkloadUsage<'a>>) {
        let restored = self.accounts.take_restored();
        self.runs.forget_runs_of(&restored);
        self.rebuild(workloads, |account_key| restored.contains(account_key));
        self.rounds.schedule_at(self.now);
    }

    /// Fills the chosen accounts' time since `bookedThrough` from the timestamps of Workloads.
    fn rebuild<'a>(
        &mut self,
        workloads: impl Iterator<Item = WorkloadUsage<'a>>,
        is_chosen: impl Fn(&AccountKey) -> bool,
    ) {
        let default_start = self.summary.stored_booked_through().unwrap_or(0);
        self.summary.accept_restore(self.now);
        self.accounts.begin_rebuild(&is_chosen, default_start);
        for workload in workloads {
            if let Some(account_key) = workload.account_key.as_ref().filter(|key| is_chosen(key)) {
                let effects = self.runs.rebuild(&workload, account_key, default_start, self.now, &mut self.accounts);
                self.apply(workload.key, effects);
            }
        }
        self.accounts.finish_rebuild(&is_chosen, &self.summary, self.now);
        self.runs.note_rebuilt(self.now);
    }

    /// Notes that the watches have failed, so that changes may be seen long after they happened.
    pub fn note_watches_incomplete(&mut self) {
        self.watch_gaps.begin_outage(self.now);
    }

    /// Notes that the watches are complete. If that ends an outage while the meter is running, returns its start.
    pub fn note_watches_complete(&mut self) -> Option<Second> {
        if !self.is_running {
            // The rebuild at the start covers the outage.
            self.watch_gaps.forget_outage();
        }
        self.watch_gaps.end_outage(self.now)
    }

    /// Has the time from `since` until now marked as estimated for all accounts. It is for an observer, which cannot
    /// keep Workloads from coming and going while it is not watching.
    pub fn note_unwatched(&mut self, since: Second) {
        self.watch_gaps.note_unwatched(since, self.now);
    }
}

/// UsageRecords and queues, as the watches show them.
impl Meter {
    /// Takes in a version of a UsageRecord. The error says why it counts as unreadable.
    pub fn store_record(&mut self, record: &UsageRecord) -> Result<(), &'static str> {
        let UsageRecord { metadata, spec } = record;
        let name = metadata.key();
        let booked_through = spec.booked_through.get().ok_or("spec.bookedThrough is not a valid time")?.as_second();
        if &*metadata.name == SUMMARY_RECORD {
            self.names.mark_readable(&name);
            self.summary.store(metadata.revision(), spec, booked_through);
            self.waits.release_reservations(&self.accounts, &self.summary, self.now);
            return Ok(());
        }
        let local_queue = Key::new(&spec.namespace, &spec.local_queue);
        let account_key = AccountKey { cluster_queue: spec.cluster_queue.clone(), local_queue };
        if name != account_key.record_name() && name != account_key.archive_name() {
            return Err("its name does not match the clusterQueue, namespace and localQueue in its spec");
        }
        self.names.mark_readable(&name);
        self.names.insert(name, account_key.clone());
        self.accounts.store_record(&account_key, record, booked_through);
        self.follow_record_change(&account_key);
        Ok(())
    }

    /// Notes that a UsageRecord cannot be read, so that it is not overwritten.
    pub fn note_unreadable_record(&mut self, name: Key) {
        self.names.mark_unreadable(name);
    }

    /// Notes that a UsageRecord has been deleted.
    pub fn remove_record(&mut self, name: &Key) {
        let account_key = self.names.remove(name);
        if &*name.name == SUMMARY_RECORD {
            self.summary.note_deleted();
        } else if let Some(account_key) = account_key {
            self.accounts.remove_record(&account_key, name, &self.summary);
            self.follow_record_change(&account_key);
        }
    }

    /// Releases what waited for an account's record or archive, and schedules its next writes.
    fn follow_record_change(&mut self, account_key: &AccountKey) {
        if self.is_running {
            self.accounts.classify(account_key);
            self.waits.release_finalizers(account_key, &self.accounts);
            self.waits.release_reservations(&self.accounts, &self.summary, self.now);
            self.rounds.note_record_changed(account_key, &self.accounts);
            self.early_writes.reschedule(account_key, &self.accounts, self.now);
        }
    }

    /// Notes that a ClusterQueue or LocalQueue has been created, changed or deleted, which bears on metrics and
    /// budgets.
    pub fn note_queue_changed(&mut self, queue: &Key) {
        if self.is_running {
            self.accounts.mark_queue_changed(queue);
        }
        self.accounts.advance_version();
    }
}

/// Workloads.
impl Meter {
    /// Takes in a version of a Workload. The meter must be running.
    pub fn observe_workload(&mut self, workload: &WorkloadUsage) {
        let effects = self.runs.observe(workload, self.seen_at(), &mut self.accounts);
        self.apply(workload.key, effects);
    }

    /// Notes that a Workload has been deleted. If it still had a run, that ends now.
    pub fn remove_workload(&mut self, workload: &Key) {
        let ended = self.runs.end(workload, None, self.seen_at(), &mut self.accounts);
        self.apply(workload, ended);
        self.request_early_write(workload);
        self.waits.remove_workload(workload, &mut self.accounts);
        self.runs.forget_finish(workload);
    }

    /// Whether a Workload has finished with a reservation, and the end of that run has been taken in.
    pub fn has_finished(&self, workload: &Key) -> bool {
        self.runs.has_finished(workload)
    }

    /// Forgets that a Workload has finished, because another Workload has taken its name.
    pub fn forget_finish(&mut self, workload: &Key) {
        self.runs.forget_finish(workload);
    }

    /// Marks an account's usage from a time until now as estimated.
    pub fn mark_estimated_since(&mut self, account_key: &AccountKey, time: Second) {
        self.accounts.mark_estimated_since(account_key, time, self.now);
    }

    fn seen_at(&self) -> SeenAt {
        let (round_through, late_since) = (self.rounds.booked_through(), self.watch_gaps.late_since(self.now));
        SeenAt { now: self.now, round_through, late_since }
    }

    /// Passes the effects of a change to a Workload's run on to the waits and the write schedule.
    fn apply(&mut self, workload: &Key, effects: impl IntoIterator<Item = RunEffect>) {
        for effect in effects {
            match effect {
                RunEffect::Ended { account_key, due } => {
                    self.accounts.activate(&account_key);
                    self.waits.await_booking(workload, account_key, due, self.now);
                    // A round must come before the finalizer stops waiting, however long the interval is.
                    self.rounds.schedule_no_later_than(self.now + MAX_FINALIZER_WAIT / 2);
                }
                RunEffect::Unprotected { account_key, until } => self.note_unprotected(&account_key, until),
                RunEffect::NeedsEarlyWrite => self.request_early_write(workload),
            }
        }
    }

    /// Has an account's record say `incompleteSince` at once, and for as long as it is not booked through `until`.
    fn note_unprotected(&mut self, account_key: &AccountKey, until: Second) {
        self.accounts.activate(account_key).note_unprotected(until);
        self.early_writes.reschedule(account_key, &self.accounts, self.now);
    }
}

/// What waits for the ledger.
impl Meter {
    /// Notes that a reservation has been assumed for a Workload, and is about to be written. The meter must be running.
    pub fn expect_run(&mut self, workload: &Key, account_key: AccountKey, is_unprotected: bool) {
        if is_unprotected {
            self.note_unprotected(&account_key, self.now.max(self.accounts.cutoff_of(&account_key)));
        }
        self.waits.expect_run(workload, account_key, is_unprotected, &mut self.accounts, &self.summary, self.now);
    }

    /// Notes that a Workload's reservation is no longer assumed, because it has been either seen or withdrawn.
    pub fn stop_expecting(&mut self, workload: &Key) {
        self.waits.stop_expecting(workload, &mut self.accounts);
    }

    /// Stops expecting the reservations that are no longer assumed, and releases those whose wait is over.
    pub fn prune_expected(&mut self, is_assumed: impl Fn(&Key) -> bool) {
        self.waits.prune_expected(is_assumed, &mut self.accounts, &self.summary, self.now);
    }

    /// If a Workload's assumed reservation must not be written yet, the time at which it stops waiting at the latest.
    pub fn reservation_deadline(&self, workload: &Key) -> Option<Second> {
        self.waits.reservation_deadline(workload, &self.accounts, &self.summary, self.now)
    }

    /// If a Workload must keep its finalizer, the time at which it stops waiting at the latest. The wait counts from
    /// the end of its run, so the deadline of a Workload that still runs keeps moving.
    pub fn finalizer_deadline(&self, workload: &Key) -> Option<Second> {
        let since =
            if self.runs.is_running(workload) { self.now } else { self.waits.finalizer_waiting_since(workload)? };
        Some(since + self.settings.max_finalizer_wait).filter(|deadline| self.now < *deadline)
    }

    /// Has a Workload's ended run booked without waiting for a round.
    pub fn request_early_write(&mut self, workload: &Key) {
        let Some((account_key, due)) = self.waits.awaited_booking(workload) else { return };
        self.accounts.activate(account_key).request_early_write(due);
        self.early_writes.reschedule(account_key, &self.accounts, self.now);
    }

    /// The Workloads that have stopped waiting since the last call.
    pub fn take_released(&mut self) -> Vec<Key> {
        self.waits.take_released()
    }

    /// Has the summary record pass a job's finish, which is at most `lag` after `time`. Clean-up waits for that.
    pub fn await_finish(&mut self, time: Second, lag: Second) {
        self.summary.await_through(time.min(self.now + CLOCK_JITTER) + lag);
    }
}

/// Writes.
impl Meter {
    /// Begins a round if one is due and the last has sent its writes. Returns whether one was due.
    pub fn begin_round_if_due(&mut self) -> bool {
        self.early_writes.queue_due(self.now);
        let (interval, is_due) =
            (self.settings.interval.as_secs().max(1), self.is_running && self.rounds.is_due(self.now));
        if is_due && let Some(booked_through) = self.rounds.start_interval(interval, self.now) {
            self.begin_round(booked_through);
        }
        is_due
    }

    /// Begins the last round before the program ends, unless that has begun already.
    pub fn begin_final_round(&mut self) {
        if self.is_running
            && let Some(booked_through) = self.rounds.start_shutdown(self.now)
        {
            self.begin_round(booked_through);
        }
    }

    fn begin_round(&mut self, booked_through: Second) {
        for account_key in self.accounts.drop_excess_spans(booked_through) {
            self.waits.drop_deleted_workloads(&account_key);
        }
        self.rounds.begin(booked_through, &mut self.accounts, &self.summary);
    }

    /// Whether the latest round still has writes to send, or to see stored.
    pub fn is_round_open(&self) -> bool {
        self.rounds.is_open()
    }

    /// The next write of a UsageRecord: estimated intervals for all accounts first, then early writes, then the
    /// round's.
    pub fn next_write(&mut self) -> Option<Action> {
        if !self.is_running {
            return None;
        }
        let Self { accounts, summary, names, .. } = self;
        let will_write_summary = !summary.has_idle(true) || summary.is_outdated(accounts.is_idle());
        if will_write_summary && let Some((from, to)) = self.watch_gaps.take_unwatched() {
            summary.mark_estimated(from, to);
        }
        let mut writer = RecordWriter { accounts, summary, names, now: self.now };
        (writer.write_summary_estimates())
            .or_else(|| self.early_writes.next_write(&mut writer, self.rounds.booked_through()))
            .or_else(|| self.rounds.next_write(&mut writer))
    }

    /// Takes in the outcome of a write. A failed one is made again in the next round, or after a backoff if something
    /// waits for it.
    pub fn complete_write(&mut self, target: &Revision, outcome: Outcome) {
        if &*target.key.name == SUMMARY_RECORD {
            self.summary.complete_write(target, outcome, self.now);
        } else if let Some(account_key) = self.names.account_of(&target.key)
            && let Some(account) = self.accounts.get_mut(account_key)
        {
            account.complete_write(account_key, target, outcome, self.now);
            if self.is_running {
                self.early_writes.reschedule(account_key, &self.accounts, self.now);
            }
        }
    }

    /// When the next round or early write is due. There is none while nothing is left to book.
    pub fn next_time(&self) -> Option<Second> {
        let round = self.rounds.next_time(&self.accounts, &self.summary);
        round.into_iter().chain(self.early_writes.next_time()).min().filter(|_| self.is_running)
    }
}

/// What has been booked.
impl Meter {
    /// The time that every account is booked through, if the meter is running.
    pub fn booked_through(&self) -> Option<Second> {
        self.is_running.then_some(self.summary.booked_through())
    }

    /// When the oldest round that is not stored yet was or will be due. A time long past means that the ledger has
    /// stalled. There is none while nothing is left to book, or while the meter is not running.
    pub fn round_due_at(&self) -> Option<Second> {
        self.rounds.due_at(&self.accounts, &self.summary).filter(|_| self.is_running)
    }

    /// The time that the last round of any leader has booked through, if the summary record exists.
    pub fn last_round_booked_through(&self) -> Option<Second> {
        self.summary.stored_booked_through()
    }

    /// The accounts whose records or queues have changed since the last call.
    pub fn take_changed_accounts(&mut self) -> BTreeSet<AccountKey> {
        self.accounts.take_changed()
    }

    /// The accounts that may have something to book, among which are all that hold quota.
    pub fn active_accounts(&self) -> impl Iterator<Item = &AccountKey> {
        self.accounts.active()
    }

    /// All usage that an account's record and archive hold.
    pub fn booked_totals(&self, account_key: &AccountKey) -> BTreeMap<FlavorResource, i128> {
        self.accounts.booked_totals(account_key)
    }

    /// How many stored lines and sums have been read, by which tests show that the work does not grow with history.
    pub fn lines_visited(&self) -> u64 {
        self.accounts.lines_visited()
    }

    /// A number that rises whenever a record or a queue changes. [`Self::booked_since`] stays the same until it does.
    pub(crate) fn records_version(&self) -> u64 {
        self.accounts.version()
    }

    /// The booked usage from the midnight `start` on, in the accounts and flavor-resources that the filters accept.
    pub(crate) fn booked_since(
        &self,
        covers: impl Fn(&AccountKey) -> bool,
        counts: impl Fn(&FlavorResource) -> bool,
        start: Second,
    ) -> i128 {
        self.accounts.booked_since(covers, counts, start)
    }

    /// As [`Self::booked_since`], for the usage until now that is not booked yet. Corrections can make it negative.
    pub(crate) fn unbooked_since(
        &self,
        covers: impl Fn(&AccountKey) -> bool,
        counts: impl Fn(&FlavorResource) -> bool,
        start: Second,
    ) -> i128 {
        self.accounts.unbooked_since(covers, counts, start, self.now)
    }
}
