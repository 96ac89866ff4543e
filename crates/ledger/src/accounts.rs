//! All accounts, which of them have something to book, and sums over them.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use berth_api::ledger::UsageRecord;
use berth_api::meta::Key;
use berth_workload::record::Second;
use berth_workload::resources::FlavorResource;
use jiff::civil::Date;

use crate::account::Account;
use crate::account_key::AccountKey;
use crate::archive::Archive;
use crate::summary_record::SummaryRecord;
use crate::units::date;

/// Every account that has a UsageRecord or has had a run.
#[derive(Clone, Default)]
pub(crate) struct Accounts {
    all: BTreeMap<AccountKey, Account>,
    /// The accounts that may have something to book. Rounds visit only these, so past queues cost nothing.
    active: BTreeSet<AccountKey>,
    /// The accounts whose record has been restored during this term. They are not written until they are rebuilt.
    restored: BTreeSet<AccountKey>,
    /// The accounts whose metrics are out of date.
    changed: BTreeSet<AccountKey>,
    /// The first second that no round books, whether of this leader or of a former one.
    round_cutoff: Second,
    /// A number that rises whenever a record or a queue changes, so that sums over the records can be cached.
    version: u64,
    /// How many stored lines and sums have been read, by which tests show that the work does not grow with history.
    lines_visited: Cell<u64>,
}

impl Accounts {
    pub(crate) fn get(&self, key: &AccountKey) -> Option<&Account> {
        self.all.get(key)
    }

    /// An account, for a change that gives it nothing new to book. Any other change needs [`Self::activate`].
    pub(crate) fn get_mut(&mut self, key: &AccountKey) -> Option<&mut Account> {
        self.all.get_mut(key)
    }

    /// Has rounds visit an account, and returns it. It is created if need be.
    pub(crate) fn activate(&mut self, key: &AccountKey) -> &mut Account {
        self.active.insert(key.clone());
        self.all.entry(key.clone()).or_default()
    }

    /// Whether no account has anything to book.
    pub(crate) fn is_idle(&self) -> bool {
        self.active.is_empty()
    }

    /// The accounts that may have something to book.
    pub(crate) fn active(&self) -> impl Iterator<Item = &AccountKey> {
        self.active.iter()
    }

    /// The first second that no write of an account's record books, not even one that is still in flight.
    pub(crate) fn cutoff_of(&self, key: &AccountKey) -> Second {
        self.all.get(key).map_or(0, Account::cutoff).max(self.round_cutoff)
    }

    /// Marks an account's usage from a time until now as estimated.
    pub(crate) fn mark_estimated_since(&mut self, key: &AccountKey, time: Second, now: Second) {
        self.activate(key).mark_estimated(time.min(now), now);
    }

    /// Takes in a version of an account's record or of its archive.
    pub(crate) fn store_record(&mut self, key: &AccountKey, record: &UsageRecord, booked_through: Second) {
        let UsageRecord { metadata, spec } = record;
        *self.lines_visited.get_mut() += spec.usage.len() as u64;
        let account = self.all.entry(key.clone()).or_default();
        if metadata.key() == key.archive_name() {
            account.store_archive(Archive::read(metadata.revision(), spec));
        } else {
            account.store(metadata.revision(), spec, booked_through);
        }
        self.note_changed(key);
    }

    /// Notes that an account's record or archive, whichever has this name, has been deleted.
    pub(crate) fn remove_record(&mut self, key: &AccountKey, name: &Key, summary: &SummaryRecord) {
        let Some(account) = self.all.get_mut(key) else { return };
        if *name == key.archive_name() {
            account.store_archive(Archive::default());
        } else {
            account.reset_record(account.booked_through().min(summary.booked_through()));
        }
        self.note_changed(key);
    }

    fn note_changed(&mut self, key: &AccountKey) {
        self.changed.insert(key.clone());
        self.advance_version();
    }

    /// Works out whether an account is active, and whether it has been restored, after its record has changed.
    pub(crate) fn classify(&mut self, key: &AccountKey) {
        let Some(account) = self.all.get(key) else { return };
        if account.is_restored() {
            self.restored.insert(key.clone());
        }
        if account.is_fully_booked() {
            self.active.remove(key);
        } else {
            self.active.insert(key.clone());
        }
    }

    /// Bounds the memory of accounts whose records cannot be written. Returns those that had to drop spans.
    pub(crate) fn drop_excess_spans(&mut self, until: Second) -> Vec<AccountKey> {
        let has_dropped = |key: &&AccountKey| self.all.get_mut(key).is_some_and(|it| it.drop_excess_spans(until));
        self.active.iter().filter(has_dropped).cloned().collect()
    }

    /// Moves the cutoff past the time that a new round books through. Returns the accounts that the round must write.
    pub(crate) fn begin_round(&mut self, booked_through: Second) -> BTreeSet<AccountKey> {
        let mut to_write = BTreeSet::new();
        self.active.retain(|key| {
            let Some(account) = self.all.get(key) else { return false };
            if account.has_entries_through(booked_through) {
                to_write.insert(key.clone());
            }
            !account.is_fully_booked()
        });
        self.round_cutoff = self.round_cutoff.max(booked_through + 1);
        to_write
    }
}

/// Terms and rebuilds.
impl Accounts {
    /// Puts the cutoff after all that a former leader can have booked, and has all metrics reported. Returns the latest
    /// `bookedThrough` of any record.
    pub(crate) fn begin_term(&mut self, summary: &SummaryRecord, now: Second) -> Second {
        let latest = self.all.values().map(Account::booked_through).fold(summary.booked_through(), Second::max);
        self.round_cutoff = now.max(latest) + 1;
        self.changed = self.all.keys().cloned().collect();
        latest
    }

    /// Forgets all that is not stored.
    pub(crate) fn end_term(&mut self) {
        self.all.values_mut().for_each(Account::forget_unbooked);
        (self.active, self.restored) = Default::default();
    }

    pub(crate) fn has_restored(&self) -> bool {
        !self.restored.is_empty()
    }

    pub(crate) fn awaits_rebuild(&self, key: &AccountKey) -> bool {
        self.restored.contains(key)
    }

    /// Forgets the unbooked usage of the restored accounts, and returns them to be rebuilt.
    pub(crate) fn take_restored(&mut self) -> BTreeSet<AccountKey> {
        let restored = take(&mut self.restored);
        for (_, account) in self.all.iter_mut().filter(|(key, _)| restored.contains(key)) {
            account.forget_unbooked_but_expected();
        }
        restored
    }

    /// Begins a rebuild of the chosen accounts. Those that have no record are rebuilt from `default_start` on.
    pub(crate) fn begin_rebuild(&mut self, is_chosen: impl Fn(&AccountKey) -> bool, default_start: Second) {
        for (key, account) in &mut self.all {
            if is_chosen(key) && !account.record().write_target.exists() {
                account.reset_record(default_start);
            }
        }
    }

    /// Ends a rebuild of the chosen accounts, once the runs of all their Workloads have been added.
    pub(crate) fn finish_rebuild(
        &mut self,
        is_chosen: impl Fn(&AccountKey) -> bool,
        summary: &SummaryRecord,
        now: Second,
    ) {
        for (key, account) in self.all.iter_mut().filter(|(key, _)| is_chosen(key)) {
            account.finish_rebuild(summary, now);
            if !account.is_fully_booked() {
                self.active.insert(key.clone());
            }
        }
        self.advance_version();
    }
}

/// Sums, for budgets and metrics.
impl Accounts {
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn advance_version(&mut self) {
        self.version += 1;
    }

    pub(crate) fn lines_visited(&self) -> u64 {
        self.lines_visited.get()
    }

    /// Has the metrics of a ClusterQueue's or LocalQueue's accounts reported again.
    pub(crate) fn mark_queue_changed(&mut self, queue: &Key) {
        let is_of_queue = |key: &&AccountKey| {
            key.local_queue == *queue || (queue.namespace.is_empty() && *key.cluster_queue == *queue.name)
        };
        self.changed.extend(self.all.keys().filter(is_of_queue).cloned());
    }

    pub(crate) fn take_changed(&mut self) -> BTreeSet<AccountKey> {
        take(&mut self.changed)
    }

    /// The booked usage from the midnight `start` on, in the accounts and flavor-resources that the filters accept.
    pub(crate) fn booked_since(
        &self,
        covers: impl Fn(&AccountKey) -> bool,
        counts: impl Fn(&FlavorResource) -> bool,
        start: Second,
    ) -> i128 {
        let (first_day, mut total) = (date(start), 0_i128);
        let accounts = self.all.iter().filter(|(key, _)| covers(key));
        for (flavor_resource, used) in accounts.flat_map(|(_, account)| account.record().used_since(first_day)) {
            self.lines_visited.set(self.lines_visited.get() + 1);
            if counts(flavor_resource) {
                total = total.saturating_add(used);
            }
        }
        total
    }

    /// As [`Self::booked_since`], for the usage until now that is not booked yet.
    pub(crate) fn unbooked_since(
        &self,
        covers: impl Fn(&AccountKey) -> bool,
        counts: impl Fn(&FlavorResource) -> bool,
        start: Second,
        now: Second,
    ) -> i128 {
        let accounts = self.active.iter().filter(|key| covers(key)).filter_map(|key| self.all.get(key));
        accounts.map(|account| account.unbooked_since(&counts, start, now)).fold(0, i128::saturating_add)
    }

    /// All usage that an account's record and archive hold.
    pub(crate) fn booked_totals(&self, key: &AccountKey) -> BTreeMap<FlavorResource, i128> {
        let mut totals = BTreeMap::<FlavorResource, i128>::new();
        for (flavor_resource, used) in self.all.get(key).into_iter().flat_map(|it| it.record().used_since(Date::MIN)) {
            let total = totals.entry(flavor_resource.clone()).or_default();
            *total = total.saturating_add(used);
        }
        totals
    }
}
