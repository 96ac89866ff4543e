//! The Workloads that wait for a write of the ledger, so that a crash loses no usage unnoticed.
//!
//! A Workload keeps its finalizer until its usage is booked. An unprotected one gets quota only once its record has
//! `incompleteSince`, which makes a new leader mark the gap as estimated. Both waits have a limit.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;

use berth_api::meta::Key;
use berth_workload::record::Second;

use crate::account_key::AccountKey;
use crate::accounts::Accounts;
use crate::summary_record::SummaryRecord;

/// A run that has ended and is not booked yet. Its Workload's finalizer waits for it.
#[derive(Clone)]
struct UnbookedRun {
    account_key: AccountKey,
    /// The `bookedThrough` at which the run is booked in full.
    due: Second,
    waiting_since: Second,
}

/// A reservation that has been assumed, and that the watch has not shown yet.
#[derive(Clone)]
struct ExpectedRun {
    account_key: AccountKey,
    is_unprotected: bool,
    assumed_at: Second,
}

/// The finalizers and reservations that wait, by Workload.
#[derive(Clone, Default)]
pub(crate) struct Waits {
    /// How long a reservation waits at most.
    max_reservation_wait: Second,
    unbooked: HashMap<Key, UnbookedRun>,
    /// The Workloads to check when an account's record changes. Some may have left `unbooked` since.
    unbooked_by_account: BTreeMap<AccountKey, Vec<Key>>,
    expected: HashMap<Key, ExpectedRun>,
    /// Those of `expected` whose reservation may not be written yet.
    delayed: Vec<Key>,
    /// The Workloads that have stopped waiting, and must be reconciled again.
    released: Vec<Key>,
    pruned_at: Second,
}

impl Waits {
    pub(crate) fn new(max_reservation_wait: Second) -> Self {
        Self { max_reservation_wait, ..Self::default() }
    }

    pub(crate) fn take_released(&mut self) -> Vec<Key> {
        take(&mut self.released)
    }

    /// Forgets a Workload that has been deleted.
    pub(crate) fn remove_workload(&mut self, workload: &Key, accounts: &mut Accounts) {
        self.stop_expecting(workload, accounts);
        self.unbooked.remove(workload);
    }
}

/// Finalizers.
impl Waits {
    /// Has a Workload's finalizer wait until its account is booked through `due`.
    pub(crate) fn await_booking(&mut self, workload: &Key, account_key: AccountKey, due: Second, now: Second) {
        self.unbooked_by_account.entry(account_key.clone()).or_default().push(workload.clone());
        self.unbooked.insert(workload.clone(), UnbookedRun { account_key, due, waiting_since: now });
    }

    pub(crate) fn finalizer_waiting_since(&self, workload: &Key) -> Option<Second> {
        self.unbooked.get(workload).map(|run| run.waiting_since)
    }

    /// The account and the `bookedThrough` that a Workload's finalizer waits for.
    pub(crate) fn awaited_booking(&self, workload: &Key) -> Option<(&AccountKey, Second)> {
        self.unbooked.get(workload).map(|run| (&run.account_key, run.due))
    }

    /// Releases the Workloads whose runs an account's record has now booked.
    pub(crate) fn release_finalizers(&mut self, account_key: &AccountKey, accounts: &Accounts) {
        let Some(booked_through) = accounts.get(account_key).map(|account| account.booked_through()) else { return };
        let mut still_waiting = Vec::new();
        for workload in self.unbooked_by_account.remove(account_key).unwrap_or_default() {
            match self.unbooked.get(&workload).filter(|run| run.account_key == *account_key) {
                Some(run) if booked_through < run.due => still_waiting.push(workload),
                Some(_) => {
                    self.unbooked.remove(&workload);
                    self.released.push(workload);
                }
                None => {}
            }
        }
        if !still_waiting.is_empty() {
            self.unbooked_by_account.insert(account_key.clone(), still_waiting);
        }
        berth_core::shrink_if_sparse(&mut self.unbooked);
    }

    /// Drops the deleted Workloads from an account's list, which otherwise grows while its record cannot be written.
    pub(crate) fn drop_deleted_workloads(&mut self, account_key: &AccountKey) {
        if let Some(workloads) = self.unbooked_by_account.get_mut(account_key) {
            workloads.retain(|workload| self.unbooked.contains_key(workload));
        }
    }
}

/// Reservations.
impl Waits {
    /// Notes that a reservation has been assumed, in place of any earlier one of its Workload.
    pub(crate) fn expect_run(
        &mut self,
        workload: &Key,
        account_key: AccountKey,
        is_unprotected: bool,
        accounts: &mut Accounts,
        summary: &SummaryRecord,
        now: Second,
    ) {
        self.stop_expecting(workload, accounts);
        accounts.activate(&account_key).expect_run(workload, now);
        self.expected.insert(workload.clone(), ExpectedRun { account_key, is_unprotected, assumed_at: now });
        if self.reservation_deadline(workload, accounts, summary, now).is_some() {
            self.delayed.push(workload.clone());
        }
    }

    pub(crate) fn stop_expecting(&mut self, workload: &Key, accounts: &mut Accounts) {
        let Some(run) = self.expected.remove(workload) else { return };
        berth_core::shrink_if_sparse(&mut self.expected);
        if let Some(account) = accounts.get_mut(&run.account_key) {
            account.stop_expecting(workload);
        }
    }

    /// Stops expecting the reservations that are no longer assumed, and releases those whose wait is over. It does so
    /// at most once a second, since it visits them all.
    pub(crate) fn prune_expected(
        &mut self,
        is_assumed: impl Fn(&Key) -> bool,
        accounts: &mut Accounts,
        summary: &SummaryRecord,
        now: Second,
    ) {
        if std::mem::replace(&mut self.pruned_at, now) != now {
            let withdrawn: Vec<_> = self.expected.keys().filter(|workload| !is_assumed(workload)).cloned().collect();
            withdrawn.iter().for_each(|workload| self.stop_expecting(workload, accounts));
            self.release_reservations(accounts, summary, now);
        }
    }

    /// If a Workload's assumed reservation must not be written yet, the time at which it stops waiting at the latest.
    pub(crate) fn reservation_deadline(
        &self,
        workload: &Key,
        accounts: &Accounts,
        summary: &SummaryRecord,
        now: Second,
    ) -> Option<Second> {
        let ExpectedRun { account_key, is_unprotected, assumed_at } = self.expected.get(workload)?;
        // After the clock has stepped back, a new run lies in a time that looks booked. So every reservation waits
        // until that time is stored as estimated.
        let must_wait = summary.has_unstored_estimates()
            || (*is_unprotected && !accounts.get(account_key).is_some_and(|account| account.is_stored_as_incomplete()));
        let deadline = assumed_at + self.max_reservation_wait;
        (must_wait && (*assumed_at..deadline).contains(&now)).then_some(deadline)
    }

    /// Releases the Workloads whose reservation may now be written.
    pub(crate) fn release_reservations(&mut self, accounts: &Accounts, summary: &SummaryRecord, now: Second) {
        let (delayed, released): (Vec<_>, Vec<_>) = take(&mut self.delayed)
            .into_iter()
            .partition(|workload| self.reservation_deadline(workload, accounts, summary, now).is_some());
        self.delayed = delayed;
        self.released.extend(released);
    }
}
