//! What waits for the ledger, so that a crash loses nothing that goes unnoticed.
//!
//! A Workload keeps its finalizer until its usage is stored. One that has no finalizer gets quota only once its record
//! says that it is incomplete, which makes a new leader mark the gap.

use std::collections::HashMap;

use berth_api::meta::Key;
use berth_workload::record::Second;

use super::Meter;
use crate::settings::MAX_FINALIZER_WAIT;
use crate::units::AccountKey;

/// A run that has ended, and is not stored yet.
struct UnstoredRun {
    account_key: AccountKey,
    /// It is stored once its record reaches this time.
    due: Second,
    since: Second,
}

/// Quota that is booked for a Workload, whose reservation has yet to be seen.
struct ExpectedRun {
    account_key: AccountKey,
    is_unprotected: bool,
    since: Second,
}

#[derive(Default)]
pub(super) struct Waiting {
    unstored: HashMap<Key, UnstoredRun>,
    expected: HashMap<Key, ExpectedRun>,
    /// Those of `expected` that may not be written yet.
    delayed: Vec<Key>,
    /// Workloads that no longer wait.
    released: Vec<Key>,
    pruned_at: Second,
}

impl Waiting {
    pub(super) fn is_unstored(&self, key: &Key) -> bool {
        self.unstored.contains_key(key)
    }
}

impl Meter {
    /// Until when, at most, a Workload must keep its finalizer. One that still runs has to be finished first.
    pub fn finalizer_deadline(&self, key: &Key) -> Option<Second> {
        let since = if self.runs.contains_key(key) { self.now } else { self.waiting.unstored.get(key)?.since };
        Some(since + self.settings.max_finalizer_wait).filter(|deadline| self.now < *deadline)
    }

    /// Until when, at most, a Workload's reservation must not be written.
    pub fn reservation_deadline(&self, key: &Key) -> Option<Second> {
        let ExpectedRun { account_key, is_unprotected, since } = self.waiting.expected.get(key)?;
        // A run in a time that the clock repeats looks booked, so the mark of that time comes first.
        let is_unsafe = self.summary.has_unstored_estimates()
            || (*is_unprotected
                && !self.accounts.get(account_key).is_some_and(|account| account.is_stored_as_incomplete()));
        let deadline = since + self.settings.max_reservation_wait;
        (is_unsafe && (*since..deadline).contains(&self.now)).then_some(deadline)
    }

    pub fn take_released(&mut self) -> Vec<Key> {
        std::mem::take(&mut self.waiting.released)
    }

    /// Quota has been booked for a Workload.
    pub fn expect_run(&mut self, key: &Key, account_key: AccountKey, is_unprotected: bool) {
        self.stop_expecting(key);
        let now = self.now;
        self.activate(&account_key).unbooked.expected.insert(key.clone(), now);
        if is_unprotected {
            self.note_unprotected(&account_key, now.max(self.cutoff_of(&account_key)));
        }
        self.waiting.expected.insert(key.clone(), ExpectedRun { account_key, is_unprotected, since: now });
        if self.reservation_deadline(key).is_some() {
            self.waiting.delayed.push(key.clone());
        }
    }

    pub fn stop_expecting(&mut self, key: &Key) {
        let Some(ExpectedRun { account_key, .. }) = self.waiting.expected.remove(key) else { return };
        berth_core::shrink_if_sparse(&mut self.waiting.expected);
        self.accounts.entry(account_key).and_modify(|account| _ = account.unbooked.expected.remove(key));
    }

    /// Stops expecting the runs whose bookings have been taken back. It looks once a second.
    pub fn prune_expected(&mut self, is_booked: impl Fn(&Key) -> bool) {
        if std::mem::replace(&mut self.waiting.pruned_at, self.now) != self.now {
            let gone: Vec<_> = self.waiting.expected.keys().filter(|key| !is_booked(key)).cloned().collect();
            gone.iter().for_each(|key| self.stop_expecting(key));
            self.release_reservations();
        }
    }

    /// A run that nothing keeps is in the checksum of holders only from `until` on.
    pub(super) fn note_unprotected(&mut self, account_key: &AccountKey, until: Second) {
        let unbooked = &mut self.activate(account_key).unbooked;
        unbooked.unprotected_until = unbooked.unprotected_until.max(until);
        self.schedule_early_write(account_key);
    }

    pub(super) fn await_booking(&mut self, key: &Key, account_key: &AccountKey, due: Second) {
        self.activate(account_key).unbooked.awaiting.push(key.clone());
        self.waiting
            .unstored
            .insert(key.clone(), UnstoredRun { account_key: account_key.clone(), due, since: self.now });
        // However long the interval is.
        self.schedule.next_round_at = self.schedule.next_round_at.min(self.now + MAX_FINALIZER_WAIT / 2);
    }

    /// Has a Workload's ended run stored without waiting for a round.
    pub fn request_early_write(&mut self, key: &Key) {
        let Some((account_key, due)) = self.waiting.unstored.get(key).map(|it| (it.account_key.clone(), it.due)) else {
            return;
        };
        self.activate(&account_key).want_through(due);
        self.schedule_early_write(&account_key);
    }

    pub(super) fn forget_workload(&mut self, key: &Key) {
        self.stop_expecting(key);
        self.waiting.unstored.remove(key);
        self.forget_end(key);
    }

    /// A record has moved on.
    pub(super) fn release_workloads(&mut self, account_key: &AccountKey) {
        let (Some(account), waiting) = (self.accounts.get_mut(account_key), &mut self.waiting) else { return };
        let booked_through = account.booked_through();
        for key in std::mem::take(&mut account.unbooked.awaiting) {
            match waiting.unstored.get(&key).filter(|run| run.account_key == *account_key) {
                Some(run) if booked_through < run.due => account.unbooked.awaiting.push(key),
                Some(_) => waiting.released.extend(waiting.unstored.remove_entry(&key).map(|(key, _)| key)),
                None => {}
            }
        }
        berth_core::shrink_if_sparse(&mut waiting.unstored);
    }

    pub(super) fn release_reservations(&mut self) {
        let (delayed, released): (Vec<_>, Vec<_>) = std::mem::take(&mut self.waiting.delayed)
            .into_iter()
            .partition(|key| self.reservation_deadline(key).is_some());
        self.waiting.delayed = delayed;
        self.waiting.released.extend(released);
    }
}
