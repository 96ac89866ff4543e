//! Writes the records. A round books every account that owes anything up to one time, and then the head. An account
//! that something waits for is also written early, by itself.

use std::collections::{BTreeSet, VecDeque};

use berth_api::ledger::{SUMMARY_RECORD, USAGE_RECORD};
use berth_api::meta::{Key, Revision};
use berth_core::action::{Request, WriteHandle};
use berth_core::delay_queue::DelayQueue;
use berth_core::write::{Change, Write};
use berth_workload::action::{Action, Effects};
use berth_workload::record::Second;
use serde_json::{Value, json};

use super::Meter;
use crate::archive::WriteTarget;
use crate::units::{AccountKey, to_timestamp};

/// How far the books stay behind the clock, so that a change is seen before its time is booked.
const ROUND_LAG: Second = 5;
/// What an account may gather while its record cannot be written.
const MAX_UNBOOKED_SPANS: usize = 100_000;

#[derive(Default)]
pub(super) struct Schedule {
    /// How far the latest round books.
    pub round_through: Second,
    pub next_round_at: Second,
    unwritten: BTreeSet<AccountKey>,
    to_write: VecDeque<AccountKey>,
    /// The head has yet to follow.
    is_open: bool,
    is_final: bool,
    early_timers: DelayQueue<AccountKey>,
    to_write_early: VecDeque<AccountKey>,
    to_archive: BTreeSet<AccountKey>,
}

impl Meter {
    /// Starts a round if one is due, and says so.
    pub fn begin_round_if_due(&mut self) -> bool {
        let interval = self.settings.interval.as_secs().max(1);
        self.take_due_early_writes();
        let is_due = self.is_running && !self.schedule.is_final && self.schedule.next_round_at <= self.now;
        if is_due {
            self.schedule.next_round_at = self.now + interval;
            // Cutting a long round short would starve the accounts at its end.
            if self.schedule.to_write.is_empty() {
                self.begin_round(self.now - ROUND_LAG.min(interval));
            }
        }
        is_due
    }

    /// Starts the last round. Returns whether it has yet to end.
    pub fn begin_final_round(&mut self) -> bool {
        if self.is_running && !std::mem::replace(&mut self.schedule.is_final, true) {
            self.begin_round(self.now - 1);
        }
        self.schedule.is_open
    }

    fn begin_round(&mut self, target: Second) {
        let (target, mut unwritten) = (target.max(self.schedule.round_through), BTreeSet::new());
        self.active.retain(|account_key| {
            let Some(account) = self.accounts.get_mut(account_key) else { return false };
            if account.unbooked.closed.len() > MAX_UNBOOKED_SPANS {
                let lost = account.unbooked.closed.drain(..MAX_UNBOOKED_SPANS / 2).map(|span| span.from).min();
                account.mark_estimated(lost.unwrap_or(target).min(target), target);
                account.unbooked.corrections.clear();
                account.unbooked.awaiting.retain(|key| self.waiting.is_unstored(key));
            }
            unwritten.extend(account.has_entries_through(target).then(|| account_key.clone()));
            !account.is_fully_booked()
        });
        self.schedule.is_open |= !unwritten.is_empty() || self.is_summary_outdated();
        (self.schedule.to_write, self.schedule.unwritten) = (unwritten.iter().cloned().collect(), unwritten);
        (self.schedule.round_through, self.cutoff) = (target, self.cutoff.max(target + 1));
    }

    fn is_idle(&self) -> bool {
        self.active.is_empty()
    }

    fn is_summary_outdated(&self) -> bool {
        self.summary.is_idle != Some(self.is_idle()) || self.summary.booked_through < self.awaited
    }

    /// `None` while there is nothing to book.
    pub fn next_time(&self) -> Option<Second> {
        let is_behind = self.schedule.is_open || self.is_summary_outdated() || self.summary.has_unstored_estimates();
        let round = (is_behind || !self.is_idle()).then_some(self.schedule.next_round_at);
        let early = self.schedule.early_timers.next_time().map(|time| time.as_second());
        round.into_iter().chain(early).min().filter(|_| self.is_running)
    }

    /// A payer's record or archive has changed.
    pub(super) fn schedule_after_change(&mut self, account_key: &AccountKey) {
        let (Some(account), schedule) = (self.accounts.get(account_key), &mut self.schedule) else { return };
        if !account.has_entries_through(schedule.round_through) {
            schedule.unwritten.remove(account_key);
        } else if schedule.unwritten.contains(account_key) {
            schedule.to_write.push_back(account_key.clone());
        }
        // A record that is not written again costs nothing, whatever its size.
        if !account.is_fully_booked() {
            schedule.to_archive.insert(account_key.clone());
        }
        self.schedule_early_write(account_key);
    }

    /// `None` if there is to be none, or while it depends on how a write ends.
    fn early_write_at(&self, account_key: &AccountKey) -> Option<Second> {
        let account = self.accounts.get(account_key).filter(|_| self.is_running)?;
        let (time, pending_write) =
            (account.early_write_at()?.max(self.now), account.record.write_target.pending_write);
        if pending_write.blocks_writes(to_timestamp(self.now)) {
            Some(time.max(pending_write.retry_at()?.as_second() + 1))
        } else {
            Some(time)
        }
    }

    pub(super) fn schedule_early_write(&mut self, account_key: &AccountKey) {
        self.schedule.early_timers.cancel(account_key);
        if let Some(time) = self.early_write_at(account_key) {
            self.schedule.early_timers.schedule(account_key.clone(), to_timestamp(time));
        }
    }

    fn take_due_early_writes(&mut self) {
        let (now, schedule) = (to_timestamp(self.now), &mut self.schedule);
        while let Some(account_key) = schedule.early_timers.pop_due(now) {
            if !schedule.to_write_early.contains(&account_key) {
                schedule.to_write_early.push_back(account_key);
            }
        }
    }

    pub fn next_write(&mut self) -> Option<Action> {
        if !self.is_running {
            return None;
        }
        (self.next_estimates_write())
            .or_else(|| self.next_early_write())
            .or_else(|| self.next_record_of_round())
            .or_else(|| self.end_of_round())
            .or_else(|| self.next_archive())
    }

    /// It cannot wait for the books to move on: by then a new leader would see no sign of what it marks.
    fn next_estimates_write(&mut self) -> Option<Action> {
        if (self.summary.is_idle != Some(true) || self.is_summary_outdated())
            && let Some((from, to)) = self.unwatched.take()
        {
            self.summary.mark_estimated(from, to);
        }
        (self.summary.exists() && self.summary.has_unstored_estimates() && self.can_write_summary())
            .then(|| self.write_summary(self.summary.booked_through))
    }

    fn next_early_write(&mut self) -> Option<Action> {
        self.take_due_early_writes();
        while let Some(account_key) = self.schedule.to_write_early.pop_front() {
            if self.early_write_at(&account_key) != Some(self.now) {
                self.schedule_early_write(&account_key);
                continue;
            }
            let Some(account) = self.accounts.get_mut(&account_key) else { continue };
            let mut until = self.schedule.round_through.max(self.summary.booked_through);
            if account.wanted_at().is_some_and(|time| time <= self.now) {
                (until, account.unbooked.last_early_write) = (until.max(self.now - 1), self.now);
            }
            if let Some(action) = self.write_record(account_key, until) {
                return Some(action);
            }
        }
        None
    }

    fn next_record_of_round(&mut self) -> Option<Action> {
        while let Some(account_key) = self.schedule.to_write.pop_front() {
            if !self
                .accounts
                .get(&account_key)
                .is_some_and(|account| account.has_entries_through(self.schedule.round_through))
            {
                self.schedule.unwritten.remove(&account_key);
            } else if let Some(action) = self.write_record(account_key, self.schedule.round_through) {
                return Some(action);
            }
        }
        None
    }

    fn end_of_round(&mut self) -> Option<Action> {
        // Clean-up does not wait while the head says that it is idle, so that is put right at once.
        let has_woken = self.summary.is_idle == Some(true) && !self.is_idle();
        let (schedule, is_locked) =
            (&self.schedule, self.summary.write_target.pending_write.blocks_writes(to_timestamp(self.now)));
        if is_locked || !(schedule.is_open || has_woken) {
            return None;
        }
        if !schedule.unwritten.is_empty() {
            return (has_woken && self.can_write_summary()).then(|| self.write_summary(self.summary.booked_through));
        }
        let is_current =
            self.summary.booked_through >= schedule.round_through && self.summary.is_idle == Some(self.is_idle());
        if is_current || !self.can_write_summary() {
            self.schedule.is_open = false;
            return None;
        }
        Some(self.write_summary(schedule.round_through.max(self.summary.booked_through)))
    }

    fn next_archive(&mut self) -> Option<Action> {
        while let Some(account_key) = self.schedule.to_archive.pop_first() {
            let is_allowed = self.is_writable(&account_key) && !self.schedule.is_final;
            if let Some(record) = self.accounts.get_mut(&account_key).map(|it| &mut it.record).filter(|_| is_allowed)
                && !record.archive.write_target.pending_write.blocks_writes(to_timestamp(self.now))
                && let Some(spec) = record.next_archive(&account_key)
            {
                let name = account_key.archive_name();
                self.names.insert(name.clone(), account_key);
                return Some(write_action(&mut record.archive.write_target, name, json!(spec)));
            }
        }
        None
    }

    /// A record's lines depend on those of its archive, so both must have been read.
    fn is_writable(&self, account_key: &AccountKey) -> bool {
        let is_unreadable = |name: Key| self.unreadable.contains(&name);
        !self.to_rebuild.contains(account_key)
            && (self.unreadable.is_empty()
                || !(is_unreadable(account_key.record_name()) || is_unreadable(account_key.archive_name())))
    }

    fn write_record(&mut self, account_key: AccountKey, until: Second) -> Option<Action> {
        let is_writable = self.is_writable(&account_key);
        let account = self.accounts.get_mut(&account_key)?;
        if !is_writable || account.record.write_target.pending_write.blocks_writes(to_timestamp(self.now)) {
            return None;
        }
        let until = until.max(account.booked_through());
        let (name, spec) = (account_key.record_name(), account.next_version(&account_key, until));
        account.cutoff = account.cutoff.max(until + 1);
        account.unbooked.is_clearing_incomplete_since |= spec.incomplete_since.is_none();
        self.names.insert(name.clone(), account_key);
        Some(write_action(&mut account.record.write_target, name, json!(spec)))
    }

    fn can_write_summary(&self) -> bool {
        !self.summary.write_target.pending_write.blocks_writes(to_timestamp(self.now))
            && !self.unreadable.contains(&Key::new("", SUMMARY_RECORD))
    }

    fn write_summary(&mut self, booked_through: Second) -> Action {
        let spec = self.summary.next_version(booked_through, self.is_idle());
        write_action(&mut self.summary.write_target, Key::new("", SUMMARY_RECORD), spec)
    }
}

fn write_action(write_target: &mut WriteTarget, key: Key, spec: Value) -> Action {
    write_target.pending_write.mark_sent();
    let (kind, stored) = (USAGE_RECORD, write_target.revision.clone());
    let target = stored.clone().unwrap_or(Revision { key, uid: "".into(), version: "".into() });
    let request = match stored {
        Some(target) => Request::Write(Write { kind, target, change: Change::Merge(json!({"spec": spec})) }),
        None => Request::Create(
            kind,
            json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": target.key.name}, "spec": spec}),
        ),
    };
    Action { request, handle: WriteHandle { kind, target, is_creation: false }, effects: Effects::default() }
}
