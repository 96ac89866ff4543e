//! What waits for the ledger, so that a crash loses nothing that goes unnoticed.
//!
//! A Workload keeps its finalizer until its usage is stored. One that has no finalizer gets quota only once its record
//! says that it is incomplete, which makes a new leader mark the gap.

use std::collections::HashMap;

use berth_api::meta::Key;
use berth_workload::record::Second;

use super::Meter;
use crate::settings::FINALIZER_PATIENCE;
use crate::units::Payer;

/// A run that has ended, and is not stored yet.
struct UnstoredRun {
    payer: Payer,
    /// It is stored once its record reaches this time.
    due: Second,
    since: Second,
}

/// Quota that is booked for a Workload, whose reservation has yet to be seen.
struct ExpectedRun {
    payer: Payer,
    is_exposed: bool,
    since: Second,
}

#[derive(Default)]
pub(super) struct Waiting {
    unstored: HashMap<Key, UnstoredRun>,
    expected: HashMap<Key, ExpectedRun>,
    /// Those of `expected` that may not be written yet.
    put_off: Vec<Key>,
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
    pub fn keeps_until(&self, key: &Key) -> Option<Second> {
        let since = if self.runs.contains_key(key) { self.now } else { self.waiting.unstored.get(key)?.since };
        Some(since + self.settings.finalizer_patience).filter(|deadline| self.now < *deadline)
    }

    /// Until when, at most, a Workload's reservation must not be written.
    pub fn puts_off_until(&self, key: &Key) -> Option<Second> {
        let ExpectedRun { payer, is_exposed, since } = self.waiting.expected.get(key)?;
        // A run in a time that the clock repeats looks booked, so the mark of that time comes first.
        let is_unsafe = self.head.has_unstored_doubts()
            || (*is_exposed && !self.accounts.get(payer).is_some_and(|account| account.is_stored_as_incomplete()));
        let deadline = since + self.settings.reservation_patience;
        (is_unsafe && (*since..deadline).contains(&self.now)).then_some(deadline)
    }

    pub fn take_released(&mut self) -> Vec<Key> {
        std::mem::take(&mut self.waiting.released)
    }

    /// Quota has been booked for a Workload.
    pub fn expect_run(&mut self, key: &Key, payer: Payer, is_exposed: bool) {
        self.stop_expecting(key);
        let now = self.now;
        self.busy_account(&payer).unbooked.expected.insert(key.clone(), now);
        if is_exposed {
            self.expose(&payer, now.max(self.horizon_of(&payer)));
        }
        self.waiting.expected.insert(key.clone(), ExpectedRun { payer, is_exposed, since: now });
        if self.puts_off_until(key).is_some() {
            self.waiting.put_off.push(key.clone());
        }
    }

    pub fn stop_expecting(&mut self, key: &Key) {
        let Some(ExpectedRun { payer, .. }) = self.waiting.expected.remove(key) else { return };
        berth_core::shrink_if_sparse(&mut self.waiting.expected);
        self.accounts.entry(payer).and_modify(|account| _ = account.unbooked.expected.remove(key));
    }

    /// Stops expecting the runs whose bookings have been taken back. It looks once a second.
    pub fn prune_expected(&mut self, is_booked: impl Fn(&Key) -> bool) {
        if std::mem::replace(&mut self.waiting.pruned_at, self.now) != self.now {
            let gone: Vec<_> = self.waiting.expected.keys().filter(|key| !is_booked(key)).cloned().collect();
            gone.iter().for_each(|key| self.stop_expecting(key));
            self.release_bookings();
        }
    }

    /// A run that nothing keeps is in the checksum of holders only from `until` on.
    pub(super) fn expose(&mut self, payer: &Payer, until: Second) {
        let unbooked = &mut self.busy_account(payer).unbooked;
        unbooked.exposed_until = unbooked.exposed_until.max(until);
        self.schedule_early_write(payer);
    }

    pub(super) fn await_booking(&mut self, key: &Key, payer: &Payer, due: Second) {
        self.busy_account(payer).unbooked.awaiting.push(key.clone());
        self.waiting.unstored.insert(key.clone(), UnstoredRun { payer: payer.clone(), due, since: self.now });
        // However long the interval is.
        self.schedule.next_round_at = self.schedule.next_round_at.min(self.now + FINALIZER_PATIENCE / 2);
    }

    /// Has a Workload's ended run stored without waiting for a round.
    pub fn hurry_for(&mut self, key: &Key) {
        let Some((payer, due)) = self.waiting.unstored.get(key).map(|it| (it.payer.clone(), it.due)) else { return };
        self.busy_account(&payer).want_through(due);
        self.schedule_early_write(&payer);
    }

    pub(super) fn forget_workload(&mut self, key: &Key) {
        self.stop_expecting(key);
        self.waiting.unstored.remove(key);
        self.forget_end(key);
    }

    /// A record has moved on.
    pub(super) fn release_workloads(&mut self, payer: &Payer) {
        let (Some(account), waiting) = (self.accounts.get_mut(payer), &mut self.waiting) else { return };
        let through = account.through();
        for key in std::mem::take(&mut account.unbooked.awaiting) {
            match waiting.unstored.get(&key).filter(|run| run.payer == *payer) {
                Some(run) if through < run.due => account.unbooked.awaiting.push(key),
                Some(_) => waiting.released.extend(waiting.unstored.remove_entry(&key).map(|(key, _)| key)),
                None => {}
            }
        }
        berth_core::shrink_if_sparse(&mut waiting.unstored);
    }

    pub(super) fn release_bookings(&mut self) {
        let (put_off, released): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.waiting.put_off).into_iter().partition(|key| self.puts_off_until(key).is_some());
        self.waiting.put_off = put_off;
        self.waiting.released.extend(released);
    }
}
