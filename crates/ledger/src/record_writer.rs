//! Whether a UsageRecord may be written now, and its write if so. Rounds and early writes decide which one to ask for.

use berth_workload::action::Action;
use berth_workload::record::Second;

use crate::account_key::AccountKey;
use crate::accounts::Accounts;
use crate::record_names::RecordNames;
use crate::summary_record::SummaryRecord;

/// The stored records, borrowed to begin one write. A write that is returned has been noted as sent.
pub(crate) struct RecordWriter<'a> {
    pub accounts: &'a mut Accounts,
    pub summary: &'a mut SummaryRecord,
    pub names: &'a mut RecordNames,
    pub now: Second,
}

impl RecordWriter<'_> {
    /// The write that books an account through `until`, if its record may be written now.
    pub(crate) fn write_record(&mut self, key: AccountKey, until: Second) -> Option<Action> {
        if !self.is_writable(&key) {
            return None;
        }
        let action = self.accounts.get_mut(&key)?.begin_write(&key, until, self.now)?;
        self.names.insert(action.handle.target.key.clone(), key);
        Some(action)
    }

    /// The write that copies an account's past days to its archive, if one is due and the archive may be written now.
    pub(crate) fn write_archive(&mut self, key: AccountKey) -> Option<Action> {
        if !self.is_writable(&key) {
            return None;
        }
        let action = self.accounts.get_mut(&key)?.begin_archive_write(&key, self.now)?;
        self.names.insert(action.handle.target.key.clone(), key);
        Some(action)
    }

    /// The write that brings the summary record up to date, if that may be written now. Its `bookedThrough` advances
    /// to `until`, and never goes back.
    pub(crate) fn write_summary(&mut self, until: Second) -> Option<Action> {
        let is_writable = !self.summary.write_target().is_blocked(self.now) && self.names.is_summary_readable();
        is_writable.then(|| self.summary.begin_write(until.max(self.summary.booked_through()), self.accounts.is_idle()))
    }

    /// The write that stores the summary record's new estimated intervals, if it has any. They cannot wait for the end
    /// of a round: once other records have advanced, a new leader would see no sign of what they mark.
    pub(crate) fn write_summary_estimates(&mut self) -> Option<Action> {
        let booked_through = self.summary.stored_booked_through().filter(|_| self.summary.has_unstored_estimates())?;
        self.write_summary(booked_through)
    }

    fn is_writable(&self, key: &AccountKey) -> bool {
        !self.accounts.awaits_rebuild(key) && self.names.is_account_readable(key)
    }
}
