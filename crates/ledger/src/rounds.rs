//! The regular writes. A round books every account that has usage through one time, and then the summary record.

use std::collections::{BTreeSet, VecDeque};

use berth_workload::action::Action;
use berth_workload::record::Second;

use crate::account_key::AccountKey;
use crate::accounts::Accounts;
use crate::record_writer::RecordWriter;
use crate::summary_record::SummaryRecord;

/// How far a round stays behind the clock, so that a change is usually seen before its time is booked.
const ROUND_LAG: Second = 5;

/// The progress of the latest round, and when the next begins.
#[derive(Clone, Default)]
pub(crate) struct Rounds {
    /// The time that the latest round books through.
    booked_through: Second,
    next_round_at: Second,
    /// The time that the summary record must reach to end the oldest round that had anything to write.
    awaited_through: Option<Second>,
    /// The accounts whose stored record has not reached that time yet. The summary record waits for them.
    unwritten: BTreeSet<AccountKey>,
    /// Those of `unwritten` whose write is to be tried next.
    to_write: VecDeque<AccountKey>,
    /// Whether the round has yet to end with the summary record.
    is_open: bool,
    /// Whether the program is shutting down, so that no other round follows.
    is_final: bool,
    /// The accounts that may have past days to copy to their archive.
    to_archive: BTreeSet<AccountKey>,
}

impl Rounds {
    pub(crate) fn booked_through(&self) -> Second {
        self.booked_through
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_open
    }

    pub(crate) fn is_due(&self, now: Second) -> bool {
        !self.is_final && self.next_round_at <= now
    }

    pub(crate) fn schedule_at(&mut self, time: Second) {
        self.next_round_at = time;
    }

    pub(crate) fn schedule_no_later_than(&mut self, time: Second) {
        self.next_round_at = self.next_round_at.min(time);
    }

    /// When the next round is due, unless it would have nothing to write.
    pub(crate) fn next_time(&self, accounts: &Accounts, summary: &SummaryRecord) -> Option<Second> {
        let is_idle = accounts.is_idle();
        (self.is_open || !is_idle || summary.is_outdated(is_idle) || summary.has_unstored_estimates())
            .then_some(self.next_round_at)
    }

    /// When the oldest round that is not stored yet was or will be due. There is none while nothing is left to book.
    pub(crate) fn due_at(&self, accounts: &Accounts, summary: &SummaryRecord) -> Option<Second> {
        self.unstored_through(summary).or_else(|| self.next_time(accounts, summary))
    }

    fn unstored_through(&self, summary: &SummaryRecord) -> Option<Second> {
        self.awaited_through.filter(|time| summary.booked_through() < *time)
    }

    /// Sets the timer for the next interval, and returns the time that a round which begins now books through. None
    /// begins while the last still has writes to send, since that would starve the accounts at its end.
    pub(crate) fn start_interval(&mut self, interval: Second, now: Second) -> Option<Second> {
        self.next_round_at = now + interval;
        self.to_write.is_empty().then_some(self.booked_through.max(now - ROUND_LAG.min(interval)))
    }

    /// Ends the regular rounds. The first call returns the time that the final round books through.
    pub(crate) fn start_shutdown(&mut self, now: Second) -> Option<Second> {
        let was_final = std::mem::replace(&mut self.is_final, true);
        (!was_final).then_some(self.booked_through.max(now - 1))
    }

    /// Begins a round, which replaces the last.
    pub(crate) fn begin(&mut self, booked_through: Second, accounts: &mut Accounts, summary: &SummaryRecord) {
        // The first round of a term takes over what a former leader left unbooked, so a failover hides no stall.
        let is_taken_over = self.booked_through == 0 && summary.has_idle(false);
        let awaited_through =
            if is_taken_over { booked_through.min(summary.booked_through() + 1) } else { booked_through };
        self.booked_through = booked_through;
        self.unwritten = accounts.begin_round(booked_through);
        self.to_write = self.unwritten.iter().cloned().collect();
        self.is_open |= !self.unwritten.is_empty() || summary.is_outdated(accounts.is_idle());
        self.awaited_through = self.unstored_through(summary).or(self.is_open.then_some(awaited_through));
    }

    /// Notes that an account's record or archive has changed. If it is still behind the round, it is written again.
    pub(crate) fn note_record_changed(&mut self, key: &AccountKey, accounts: &Accounts) {
        let Some(account) = accounts.get(key) else { return };
        if !account.has_entries_through(self.booked_through) {
            self.unwritten.remove(key);
        } else if self.unwritten.contains(key) {
            self.to_write.push_back(key.clone());
        }
        // Archiving only keeps later writes small, so a record that will not be written again needs none.
        if !account.is_fully_booked() {
            self.to_archive.insert(key.clone());
        }
    }

    /// The next write: the round's records first, then the summary record, then archives.
    pub(crate) fn next_write(&mut self, writer: &mut RecordWriter) -> Option<Action> {
        (self.next_record_write(writer))
            .or_else(|| self.next_summary_write(writer))
            .or_else(|| self.next_archive_write(writer))
    }

    fn next_record_write(&mut self, writer: &mut RecordWriter) -> Option<Action> {
        while let Some(key) = self.to_write.pop_front() {
            if !writer.accounts.get(&key).is_some_and(|account| account.has_entries_through(self.booked_through)) {
                self.unwritten.remove(&key);
            } else if let Some(action) = writer.write_record(key, self.booked_through) {
                return Some(action);
            }
        }
        None
    }

    /// The write that ends the round or clears `idle`. The round is closed once no such write is needed or possible.
    fn next_summary_write(&mut self, writer: &mut RecordWriter) -> Option<Action> {
        let (summary, is_idle) = (&*writer.summary, writer.accounts.is_idle());
        // Clean-up does not wait for a ledger that says it is idle, so a wrong `idle` is cleared at once.
        let must_clear_idle = summary.has_idle(true) && !is_idle;
        if summary.write_target().is_blocked(writer.now) || !(self.is_open || must_clear_idle) {
            return None;
        }
        let stored_through = summary.booked_through();
        if !self.unwritten.is_empty() {
            return if must_clear_idle { writer.write_summary(stored_through) } else { None };
        }
        let is_current = stored_through >= self.booked_through && summary.has_idle(is_idle);
        let action = if is_current { None } else { writer.write_summary(self.booked_through) };
        if action.is_none() {
            self.is_open = false;
        }
        action
    }

    fn next_archive_write(&mut self, writer: &mut RecordWriter) -> Option<Action> {
        if self.is_final {
            self.to_archive.clear();
        }
        std::iter::from_fn(|| self.to_archive.pop_first()).find_map(|key| writer.write_archive(key))
    }
}
